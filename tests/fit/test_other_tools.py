"""Predictions for Label Studio and CVAT, and their corrections coming back."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from tiny_runs import colour_images

import twinlens
from twinlens.core.settings.refit import RefitSettings
from twinlens.questions.base import ExampleSource, question_named
from twinlens.runs.fit_run import FitRun


def labels(run):
    return {item.image.name: item.answer for item in FitRun.open(run).said.train}


def test_label_studio_gets_tasks_whose_annotations_come_back(colours, run, tmp_path, capsys):
    for _ in range(2):
        twinlens.predict(run, colours.pool, out=(out := tmp_path / "t.json"), format="label-studio")
    interface = ElementTree.fromstring(capsys.readouterr().err.rpartition("interface:")[2].strip())
    assert [each.get("value") for each in interface.iter("Choice")] == ["blue", "green", "red"]
    with pytest.raises(twinlens.InputError, match="no rows with both"):
        twinlens.refit(run, add=out)

    tasks = json.loads(out.read_text())
    assert tasks[0]["data"]["image"] == "/data/local-files/?d=pool/000.png"
    exported = [
        {"id": 1, "annotations": each["predictions"], "data": each["data"]} for each in tasks
    ]
    (result,) = exported[30]["annotations"][0]["result"]
    assert result["from_name"] == interface.find("Choices").get("name")
    result["value"]["choices"] = ["pink"]
    out.write_text(json.dumps(exported))
    with pytest.raises(twinlens.InputError, match="holds something else"):
        twinlens.predict(run, colours.pool, out=out, format="label-studio")
    before = labels(run)
    twinlens.refit(run, add=out)
    assert labels(run) == before | {"030.png": "pink"}


def test_cvat_gets_tags_that_stay_text(colours, run, tmp_path):
    odd = '<r & "d">'
    twinlens.refit(run, rename={"red": odd})
    twinlens.predict(run, colours.pool, out=(out := tmp_path / "a.xml"), format="cvat")
    root = ElementTree.parse(out).getroot()
    wanted = {name: odd if label == "red" else label for name, label in colours.truth.items()}
    assert {each.get("name"): each[0].get("label") for each in root.iter("image")} == wanted
    assert odd in [each.text for each in root.iterfind("meta/task/labels/label/name")]
    twinlens.refit(run, labels=out)
    assert labels(run) == wanted


def through_cvat(path, old, new, keeps_groups=True):
    """CVAT keeps an uploaded tag's label and group. The tags `old` are deleted and made anew."""
    root = ElementTree.Element("annotations")
    for number, image in enumerate(ElementTree.parse(path).iter("image")):
        assert int(image.get("id")) < 0  # or a name that fits no frame would go by its place
        frame = ElementTree.SubElement(root, "image", id=str(number), name=image.get("name"))
        for tag in image:
            kept = {"label": tag.get("label"), "source": "file"}
            kept |= {"group_id": str(int(tag.get("group_id")))} if keeps_groups else {}
            is_old = tag.get("label") in old
            frame.append(
                ElementTree.Element("tag", {"label": new, "source": "manual"} if is_old else kept)
            )
    path.write_bytes(ElementTree.tostring(root))


@pytest.fixture
def new(colours, tmp_path):
    colour_images(tmp_path / "day/new", each=1, seed=3)
    assert {path.name for path in (tmp_path / "day/new").iterdir()} <= colours.truth.keys()
    return tmp_path / "day/new"


def added(run, table):
    """What `refit --add` would be told, by each image's folder."""
    source = ExampleSource([table], "--add", FitRun.open(run).images, RefitSettings(run))
    found = question_named("classes").read(source)
    return [(Path(each.image.path).parent.name, each.answer) for each in found]


def test_label_studios_corrections_follow_images_that_were_moved(run, new, tmp_path):
    twinlens.predict(run, new, out=(out := tmp_path / "t.json"), format="label-studio")
    out.write_text(out.read_text().replace("predictions", "annotations").replace('"red"', '"x"'))
    assert added(run, out) == [("new", "x"), ("new", "green"), ("new", "blue")]
    done = new.rename(new.with_name("done"))
    with pytest.raises(twinlens.InputError, match=r"another picture.*folder of the images"):
        added(run, out)
    assert added(run, out.rename(done / "t.json"))[0] == ("done", "x")


@pytest.mark.parametrize(
    ("old", "keeps_groups"), [(["red"], True), (["red"], False), (["red", "green", "blue"], True)]
)
def test_cvats_corrections_never_reach_the_runs_namesakes(run, new, tmp_path, old, keeps_groups):
    twinlens.predict(run, new, out=(out := tmp_path / "a.xml"), format="cvat")
    through_cvat(out, old, "x", keeps_groups)
    wanted = [("new", "x" if name in old else name) for name in ("red", "green", "blue")]
    assert added(run, out) == wanted
    out = out.rename(tmp_path / "export.xml")
    if keeps_groups and len(old) == 1:  # the other tags show which folder it is
        assert added(run, out) == wanted
    else:
        with pytest.raises(twinlens.InputError, match="folder of the images"):
            added(run, out)
    assert added(run, out.rename(new / "a.xml")) == wanted


def test_nor_do_those_in_a_table_of_predictions(run, new, tmp_path):
    twinlens.predict(run, new, out=(out := tmp_path / "new.csv"))
    out.write_text(out.read_text().replace("red", "x"))
    for table in (out, shutil.copy(out, tmp_path / "fixed.csv")):
        assert added(run, table) == [("new", "x"), ("new", "green"), ("new", "blue")]
    done = new.rename(new.with_name("done"))
    for table in (out, shutil.copy(out, tmp_path / "day/fixed.csv"), pd.read_csv(out)):
        for flag in ("add", "labels"):
            with pytest.raises(twinlens.InputError, match="folder of the images"):
                twinlens.refit(run, **{flag: table})
    assert {folder for folder, _ in added(run, out.rename(done / "new.csv"))} == {"done"}


def test_a_copy_of_the_runs_own_predictions_corrects_it(colours, run, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        (run / "predictions.csv").read_text().replace("red", "x")
    )
    for _ in range(2):
        twinlens.refit(run, add=table)
    truth = {name: own.replace("red", "x") for name, own in colours.truth.items()}
    assert labels(run) == truth


def test_unchecked_predictions_neither_score_the_model_nor_join_its_labels(colours, run, tmp_path):
    xml, tasks, table, folders = (
        tmp_path / name for name in ("a.xml", "t.json", "p.csv", "sorted")
    )
    twinlens.predict(run, colours.pool, out=xml, format="cvat")
    twinlens.predict(run, colours.pool, out=tasks, format="label-studio")
    twinlens.predict(run, colours.pool, out=table, sort_into=folders)
    through_cvat(shutil.copy(xml, tmp_path / "b.xml"), ["red"], "red")
    for each in (xml, tmp_path / "b.xml", tasks, table, folders):
        for flag in ("audit", "test"):
            with pytest.raises(twinlens.InputError, match=f"--{flag}"):
                twinlens.refit(run, **{flag: each})
    before = labels(run)
    moved = next(path for path in sorted(folders.glob("red/*")) if path.name not in before)
    moved.rename(folders / "blue" / moved.name)
    for each in (xml, table, folders):
        twinlens.refit(run, add=each)
    assert labels(run) == before | {moved.name: "blue"}


def test_many_corrections_are_balanced_by_guesses_and_a_stale_table_is_refused(run, tmp_path):
    frame, before = pd.read_csv(run / "predictions.csv"), labels(run)
    guessed = frame.index[(frame.confidence < 1) & (frame.label == "red")]
    frame.loc[guessed[:2], "label"] = "blue"
    frame.to_csv(table := tmp_path / "few.csv", index=False)
    assert twinlens.refit(run, add=table)["estimate"]["images"] == len(before)
    assert len(labels(run)) == len(before) + 2

    frame.loc[guessed[2], "label"] = "blue"
    frame.to_csv(table, index=False)
    with pytest.raises(twinlens.InputError, match=r"another model|not the run's"):
        twinlens.refit(run, add=table)

    frame = pd.read_csv(run / "predictions.csv")
    guessed = frame.index[(frame.confidence < 1) & (frame.label == "green")]
    frame.loc[guessed[:5], "label"] = "blue"
    frame.to_csv(table, index=False)
    summary = twinlens.refit(run, add=table)
    assert summary["labels"] == len(before) + 7 + 21 and summary["estimate"] is None


def corrected(run, label, count, to):
    frame = pd.read_csv(run / "predictions.csv")
    frame.loc[frame.index[(frame.confidence < 1) & (frame.label == label)][:count], "label"] = to
    frame.to_csv(table := run.with_name("corrected.csv"), index=False)
    return table


def test_guesses_stay_guesses_through_the_run_s_own_tables(run):
    before = len(labels(run))
    twinlens.refit(run, add=corrected(run, "green", 7, "blue"))
    assert twinlens.refit(run, labels=run / "labels.csv")["estimate"] is None
    frame = pd.read_csv(run / "predictions.csv")
    assert (frame.confidence == 1).sum() == before + 7 and frame.confidence.isna().sum() == 21
    summary = twinlens.refit(run, add=corrected(run, "red", 1, "blue"))
    assert summary["labels"] == before + 8 + 24 and FitRun.open(run).said.guesses == 24


def test_checked_guesses_are_scored_only_together_with_the_corrections(run):
    before = labels(run)
    twinlens.refit(run, add=corrected(run, "green", 7, "blue"))
    frame, other = pd.read_csv(run / "labels.csv"), shutil.copytree(run, run.with_name("other"))
    right = frame[frame.confidence.isna()]
    assert twinlens.refit(other, add=right[["path", "label"]])["estimate"]["images"] == len(before)
    assert twinlens.refit(run, add=frame[["path", "label"]])["estimate"]["images"] == len(frame)


def test_correcting_the_test_s_mistakes_does_not_take_them_out_of_it(colours, run):
    test = dict(list(colours.truth.items())[30:])
    test |= dict.fromkeys([name for name in test if test[name] == "red"][:6], "green")
    first, before = twinlens.refit(run, test=test)["test"], labels(run)
    frame = pd.read_csv(run / "predictions.csv")
    is_wrong = frame.path.isin(test) & (frame.label != frame.path.map(test))
    frame.loc[is_wrong, "label"] = "green"
    for table in (frame, frame.loc[is_wrong, ["path", "label"]]):
        assert twinlens.refit(run, add=table)["test"]["accuracy"] == first["accuracy"] == 24 / 30
    assert twinlens.refit(run, labels=before | {frame.path[is_wrong].iloc[0]: "green"})["test"]
    assert labels(run) == before
    assert twinlens.refit(run, add=test)["labels"] == len(before | test)


@pytest.mark.parametrize("names", [{"red": "rose"}, {"red": "blue", "blue": "red"}])
def test_predictions_from_before_a_renaming_are_refused(run, names):
    table = corrected(run, "green", 1, "red")
    twinlens.refit(run, rename=names)
    with pytest.raises(twinlens.InputError, match="another model"):
        twinlens.refit(run, add=table)


def test_predictions_as_labels_teach_and_give_no_figure_until_they_are_checked(run, tmp_path):
    frame = pd.read_csv(run / "predictions.csv").assign(review=False, unlike=True)
    audit = frame[["path", "label"]].sample(30, random_state=0)
    summary = twinlens.refit(run, labels=frame, audit=audit, max_error=0.2)
    assert summary["labels"] == 60 and summary["estimate"] is None and summary["test"]["images"]
    assert "accuracy" not in summary["audit"] and not summary["decisions"]["max_error"]["promised"]
    assert twinlens.refit(run)["estimate"] is None
    summary = twinlens.refit(
        run, labels=frame.drop(columns="confidence").rename(columns={"label": "x"})
    )
    assert summary["estimate"]["accuracy"] > 0.9 and summary["audit"]["accuracy"] > 0.9
