"""With many exact copies, predictions count files, and all else counts each image once."""

import re
import shutil
from collections import Counter

import pytest
from audited_runs import tinted_images
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.jobs.stages.demo_images import write_fabric


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    encoder = tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny", width=32)
    return {"encoder": encoder, "precision": "fp32"}


def copy_thrice(folder, names):
    for name in names:
        for number in range(3):
            shutil.copy(folder / name, folder / f"{name[:3]}-{number}.png")


def audit_step(summary):
    return next(
        (each["arguments"] for each in summary["next"] if "--audit" in each["arguments"]), ""
    )


def audited(run, count, truth):
    names = [each.path for each in twinlens.suggest(run, audit=True, count=count, seed=0)]
    return write_labels(run.parent / "audit.csv", [(name, truth(name[:3])) for name in names])


@pytest.mark.parametrize("tags", [False, True])
def test_the_counts_of_classes_and_tags(flags, tmp_path, tags):
    truth, run = tinted_images(images := tmp_path / "images", 100, 0), tmp_path / "run"
    blue = [name for name, colour in truth.items() if colour == "blue"]
    copy_thrice(images, blue)
    taught, tested = list(truth.items())[:20], list(truth.items())[20:40]
    again = [(f"{name[:3]}-0.png", "blue") for name, colour in taught if colour == "blue"]
    labels = write_labels(tmp_path / "labels.csv", taught + again)
    test = write_labels(tmp_path / "test.csv", tested)
    summary = twinlens.fit(images, out=run, labels=labels, tags=tags, test=test, steps=0, **flags)
    assert again and (summary["images"], summary["labels"]) == (100 + 3 * len(blue), 20)
    assert summary["test"]["images"] == 20 and "--count 80 " in audit_step(summary)
    assert f"{3 * len(blue)} of the files are exact copies" in summary["verdict"]["text"]
    labelled = {name: each["labelled"] for name, each in summary["classes"].items()}
    assert labelled == Counter(colour for _, colour in taught)
    assert ("--tags" in summary["command"]) == tags and "--no-tags" not in summary["command"]

    for count in (50, 30):
        table = audited(run, count, lambda number: truth[f"{number}.png"])
        summary = twinlens.refit(run, audit=table, max_error=0.01)
        rows, classes = read_rows(run / "predictions.csv"), summary["classes"]
        predicted = Counter(name for row in rows for name in row["label"].split(";") if name)
        assert len(rows) == summary["images"]
        assert {name: each["predicted"] for name, each in classes.items()} == predicted
        review = sum(row["review"].lower() in ("true", "yes", "1") for row in rows)
        assert summary["decisions"]["max_error"]["review"] == review > 0
        assert "--count 30 " in audit_step(summary) if count == 50 else not audit_step(summary)
    assert summary["audit"]["images"] == 80
    assert classes["blue"]["share"] == pytest.approx(len(blue) / 100)


def test_the_counts_and_galleries_of_defects(flags, tmp_path):
    write_fabric(tmp_path, count=48, side=64)
    copy_thrice(images := tmp_path / "images", [f"{at:03d}.png" for at in range(2, 48, 6)])
    summary = twinlens.fit(
        images, out=(run := tmp_path / "run"), good=tmp_path / "good.csv", **flags
    )
    predicted = Counter(row["label"] for row in read_rows(run / "predictions.csv"))
    assert {name: each["predicted"] for name, each in summary["classes"].items()} == predicted
    assert f"{predicted['anomalous']} of 72 images" in summary["verdict"]["text"]
    assert "--count 48 " in audit_step(summary)
    page = (run / "report.html").read_text(encoding="utf-8")
    shown = re.findall(r'<div class="layered"><img [^>]*alt="(\d+)', page)
    assert len(shown) == len(set(shown)) > 4

    table = audited(run, 48, lambda number: "anomalous" if int(number) % 6 == 2 else "good")
    summary = twinlens.refit(run, audit=table)
    assert summary["classes"]["anomalous"]["share"] == pytest.approx(1 / 6)
    assert not audit_step(summary)
