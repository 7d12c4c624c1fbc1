"""Predictions for Label Studio and CVAT, and their corrections coming back."""

import json
from xml.etree import ElementTree

import pytest
from tiny_runs import colour_images

import twinlens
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
    assert tasks[0]["data"] == {
        "image": "/data/local-files/?d=000.png",
        "path": str(colours.pool / "000.png"),
    }
    exported = [
        {"id": 1, "annotations": each["predictions"], "data": each["data"]} for each in tasks
    ]
    (result,) = exported[30]["annotations"][0]["result"]
    assert result["from_name"] == interface.find("Choices").get("name")
    result["value"]["choices"] = ["pink"]
    out.write_text(json.dumps(exported))
    with pytest.raises(twinlens.InputError, match="holds something else"):
        twinlens.predict(run, colours.pool, out=out, format="label-studio")
    twinlens.refit(run, add=out)
    assert labels(run) == colours.truth | {"030.png": "pink"}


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


def test_new_images_are_not_taken_for_the_runs_namesakes(run, tmp_path):
    colour_images(new := tmp_path / "new", each=1, seed=3)
    before = labels(run)
    twinlens.predict(run, new, out=(tasks := tmp_path / "t.json"), format="label-studio")
    tasks.write_text(
        tasks.read_text().replace("predictions", "annotations").replace('"red"', '"x"')
    )
    twinlens.refit(run, add=tasks)
    twinlens.add(run, new)
    twinlens.predict(run, new, out=(out := tmp_path / "a.xml"), format="cvat")
    out.write_text(out.read_text().replace('"green"', '"y"'))
    with pytest.raises(twinlens.InputError, match=r"fits 2 images.*folder of its images"):
        twinlens.refit(run, add=out)
    twinlens.refit(run, add=out.rename(new / "a.xml"))
    assert before.items() <= labels(run).items()
    assert [label for name, label in sorted(labels(run).items()) if "/new/" in name] == [
        "x",
        "y",
        "blue",
    ]
