"""--tags, on images whose colour channels are each bright or not."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from audited_runs import onnx_outputs
from PIL import Image
from sklearn import metrics
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens

TAGS = np.array(["blue", "green", "red"])


def tagged_images(folder, count, seed):
    generator = np.random.default_rng(seed)
    marks = generator.random((count, 3)) < [0.3, 0.4, 0.5]
    folder.mkdir()
    for number, own in enumerate(marks):
        colour = 90 + 70 * own[::-1] + generator.normal(0, 22, 3)
        pixels = np.clip(colour + generator.normal(0, 4, (16, 16, 3)), 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:03d}.png")
    return {f"{number:03d}.png": ";".join(TAGS[own]) for number, own in enumerate(marks)}


def marks_of(labels):
    return np.array([np.isin(TAGS, label.split(";")) for label in labels])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("tags")
    truth, new = tagged_images(root / "images", 400, 0), tagged_images(root / "new", 200, 1)
    labels = write_labels(root / "tags.csv", [(n, t or "none") for n, t in truth.items()][:50])
    test = write_labels(root / "test.csv", [(f"new/{n}", t or "none") for n, t in new.items()])
    flags = {"encoder": tiny_encoder(root / "encoder"), "steps": 0, "size": 16, "precision": "fp32"}
    summary = twinlens.fit(
        root / "images", out=root / "run", labels=labels, tags=True, test=test, **flags
    )
    return SimpleNamespace(root=root, truth=truth, new=new, summary=summary)


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made.root / "run", tmp_path / "run")


def test_each_tag_is_learnt_and_scored_as_scikit_learn_scores_it(made):
    rows = read_rows(made.root / "run/predictions.csv")
    assert [row["label"] for row in rows[:50]] == list(made.truth.values())[:50]
    assert {"", "blue;green;red"} <= {row["label"] for row in rows[50:]}
    found = twinlens.predict(
        made.root / "run", made.root / "new", probabilities=True, precision="fp32"
    )
    truth, test = marks_of(made.new.values()), made.summary["test"]
    f1 = metrics.f1_score(truth, marks_of(p.label for p in found), average="macro")
    chances = [list(p.probabilities.values()) for p in found]
    assert test["mean_f1"] == pytest.approx(f1) and f1 > 0.75
    assert test["mean_average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, chances), abs=1e-3
    )
    low, high = made.summary["estimate"]["interval"]
    assert low <= test["accuracy"] <= high and made.summary["beats_guessing"]


def test_shuffled_tags_are_not_said_to_work(made, run, tmp_path):
    rows = zip(list(made.truth)[:60], list(made.truth.values())[100:], strict=False)
    summary = twinlens.refit(run, labels=write_labels(tmp_path / "t.csv", rows), tags=True)
    assert not summary["beats_guessing"] and "does not yet show" in summary["verdict"]["text"]


def test_other_spellings_of_a_table_give_the_same_predictions(made, run, tmp_path):
    before = (run / "predictions.csv").read_text()
    rows = [(n, " ; ".join(t.split(";")[::-1]) or "None") for n, t in list(made.truth.items())[:50]]
    twinlens.refit(run, labels=write_labels(tmp_path / "t.csv", rows[::-1]), tags=True)
    assert (run / "predictions.csv").read_text() == before


@pytest.mark.parametrize("separator", [",", " ", "|"])
def test_tags_that_are_joined_otherwise_are_refused(made, run, tmp_path, separator):
    rows = [(name, tags.replace(";", separator)) for name, tags in list(made.truth.items())[:50]]
    with pytest.raises(twinlens.InputError, match="Join tags with semicolons"):
        twinlens.refit(run, labels=write_labels(tmp_path / "t.csv", rows), tags=True)


def test_an_empty_row_teaches_nothing_and_the_run_keeps_its_question(made, run, tmp_path):
    before = (run / "predictions.csv").read_text()
    rows = [(name, (tags or "none") if name < "050" else "") for name, tags in made.truth.items()]
    summary = twinlens.refit(run, labels=write_labels(tmp_path / "t.csv", rows))
    assert (summary["question"], summary["labels"]) == ("tags", 50)
    assert (run / "predictions.csv").read_text() == before
    single = {name: tags for name, tags in rows if tags in TAGS}
    assert twinlens.refit(run, labels=single)["question"] == "tags"
    with pytest.raises(twinlens.InputError, match=r"several tags.*--tags"):
        twinlens.refit(run, labels=tmp_path / "t.csv", tags=False)
    assert twinlens.refit(run, labels=single, tags=False)["question"] == "classes"


@pytest.mark.parametrize("only_members", [False, True])
def test_labels_from_before_a_tag_neither_teach_nor_score_it(made, run, tmp_path, only_members):
    def without_red(rows):
        return {n: [tag for tag in tags.split(";") if tag not in ("red", "")] for n, tags in rows}

    rows = list(made.truth.items())
    tested = ((str(made.root / "new" / name), tags) for name, tags in made.new.items())
    twinlens.refit(run, labels=without_red(rows[:80]), test=without_red(tested))
    later = [(n, t or "none") for n, t in rows[80:104] if "red" in t or not only_members]
    summary = twinlens.refit(run, add=later)
    assert summary["classes"]["red"]["labelled"] == sum("red" in tags for _, tags in later)
    assert summary["test"]["precision"]["red"] is None
    found = read_rows(run / "predictions.csv")
    right = marks_of(row["label"] for row in found) == marks_of(made.truth.values())
    assert right[:80, :2].all() and min(right[:80, 2].mean(), right[104:, 2].mean()) > 0.7
    assert all(float(row["confidence"]) < 1 for row in found[:80])

    # The run's table says what is open, and gives the same model.
    table = shutil.copy(run / "labels.csv", tmp_path / "own.csv")
    assert [row["label"].endswith(";red?") for row in read_rows(tmp_path / "own.csv")].count(
        True
    ) == 80
    twinlens.refit(run, labels=table)
    assert read_rows(run / "predictions.csv") == found


def test_a_table_of_predictions_is_read_as_it_was_written(run, tmp_path):
    table = shutil.copy(run / "predictions.csv", tmp_path / "corrected.csv")
    assert twinlens.refit(run, labels=table)["labels"] == 400


def test_a_misspelt_tag_that_is_merged_leaves_nothing_open(made, run):
    twinlens.refit(run, add={"060.png": ["gren"]})
    twinlens.refit(run, rename="gren=green")
    assert "?" not in (run / "labels.csv").read_text()


def test_an_empty_answer_to_suggest_is_no_answer(made, run, tmp_path):
    asked = [each.path for each in twinlens.suggest(run, count=8)]
    rows = [(name, (made.truth[name] or "none") if at < 3 else "") for at, name in enumerate(asked)]
    table = write_labels(tmp_path / "t.csv", rows)
    assert twinlens.refit(run, add=table)["labels"] == 53
    assert twinlens.refit(run, labels=table, tags=True)["labels"] == 3
    assert twinlens.refit(run)["question"] == "tags"


def test_recall_review_and_shares_serve_a_tag_everywhere(made, run, tmp_path):
    names = [each.path for each in twinlens.suggest(run, audit=True, count=250, seed=2)]
    table = write_labels(tmp_path / "a.csv", [(n, made.truth[n] or "none") for n in names])
    summary = twinlens.refit(run, audit=table, recall="blue=0.93", max_error=0.2)
    recall = summary["decisions"]["recall"]["blue"]
    assert recall["promised"] and recall["false_alarms"] > recall["false_alarms_before"]
    paths = sorted((made.root / "new").iterdir())
    found, truth = twinlens.load(run, precision="fp32").predict(paths), marks_of(made.new.values())
    said, review = marks_of(p.label for p in found), np.array([p.review for p in found])
    assert said[truth[:, 0], 0].mean() >= 0.93
    assert (said == truth).all(axis=1)[~review].mean() >= 0.8
    outputs = onnx_outputs(run, paths, tmp_path)
    assert (outputs["label"] == said).all() and (outputs["review"] == review).all()
    for tag, share in zip(TAGS, marks_of(made.truth.values()).mean(axis=0), strict=True):
        low, high = summary["classes"][tag]["share_interval"]
        assert low <= share <= high


def test_a_tag_has_an_evidence_map(made):
    ((_, drawn),) = twinlens.load(made.root / "run").predict_maps(made.root / "new/000.png")
    assert drawn.shape == (16, 16) and drawn.std() > 0


@pytest.mark.parametrize("flag", ["add", "labels"])
def test_after_a_new_tag_the_audit_serves_the_others(made, run, tmp_path, flag):
    rows = [(name, tags or "none") for name, tags in made.truth.items()]
    table = write_labels(tmp_path / "a.csv", rows[40:160] + [(name, "") for name, _ in rows[160:]])
    twinlens.refit(run, audit=table, recall="red=0.8", max_error=0.4)

    def with_odd(rows):
        return [(n, t.replace("none", "") + ";odd" if int(n[:3]) % 2 else t) for n, t in rows]

    more = write_labels(tmp_path / "t.csv", with_odd(rows[:50]))
    summary = twinlens.refit(run, **{flag: more}, recall="odd=0.5")
    assert (
        summary["classes"]["odd"]["labelled"] == 25 and summary["classes"]["odd"]["share"] is None
    )
    assert (summary["audit"]["images"], summary["audit"]["unasked"]) == (120, ["odd"])
    low, high = summary["classes"]["red"]["share_interval"]
    assert low <= marks_of(made.truth.values())[:, 2].mean() <= high
    decisions = summary["decisions"]
    assert decisions["recall"]["red"]["promised"]
    assert {decisions["recall"]["odd"]["obstacle"], decisions["max_error"]["obstacle"]} == {
        "outdated"
    }
    summary = twinlens.refit(run, audit=write_labels(table, with_odd(rows[40:160])))
    assert summary["decisions"]["recall"]["odd"]["promised"] and not summary["audit"]["unasked"]
