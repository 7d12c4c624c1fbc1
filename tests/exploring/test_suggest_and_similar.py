import csv
import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from colour_run import copy_of_colour_run
from tiny_runs import colour_images, read_rows, write_labels

import twinlens
from twinlens.cli import main
from twinlens.runs.fit_run import FitRun


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


def test_rounds_of_suggestions_cover_the_classes_and_add_up(colours, tmp_path):
    offered = []
    for number in range(2):
        out = tmp_path / f"round-{number}.csv"
        names = [each.path for each in twinlens.suggest(colours.run, count=4, out=out)]
        assert [row["label"] for row in read_rows(out)] == [""] * 4
        assert not set(names) & set(offered)
        offered += names
        summary = twinlens.refit(colours.run, add=colours.table(out, names))
    assert {colours.truth[name] for name in offered[:3]} == {"red", "green", "blue"}
    assert summary["labels"] == 8
    store = FitRun.open(colours.run).said
    assert [image.name for image in store.suggested.values()] == offered
    assert [Path(item.origin).stem for item in store.train] == ["round-0"] * 4 + ["round-1"] * 4
    # No one table holds both rounds, so the command that repeats the run names the export.
    assert f"--labels {colours.run / 'labels.csv'}" in summary["command"]
    assert {row["path"] for row in read_rows(colours.run / "labels.csv")} == set(offered)


def test_no_labelled_test_or_outside_image_is_suggested(colours, tmp_path, capsys):
    names = list(colours.truth)
    outside = colour_images(tmp_path / "other", each=1, seed=5)
    rows = [(tmp_path / "other" / name, label) for name, label in outside.items()]
    labels = write_labels(tmp_path / "l.csv", rows + [(n, colours.truth[n]) for n in names[:3]])
    twinlens.refit(colours.run, labels=labels, test=colours.table(tmp_path / "t.csv", names[3:30]))
    twinlens.refit(colours.run, labels=labels)  # the test images stay test images
    frame = pd.DataFrame(twinlens.suggest(colours.run, count=100))
    assert list(frame.columns) == ["path", "label"]
    assert len(frame) and frame.path.is_unique and set(frame.path) <= set(names[30:])
    assert f"Found {len(frame)} images to suggest, not 100" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content", ["path,label\n000.png,red\n", "path,label\n000.png,,ask Ann\n", "my notes\n"]
)
def test_suggest_writes_over_nobodys_work(colours, tmp_path, capsys, content):
    out = tmp_path / "next.csv"
    command = ["suggest", str(colours.run), "--count", "2", "--out", str(out)]
    assert main(command) == main(command) == 0
    out.write_text(content)
    assert main(command) == 2
    assert out.read_text() == content and "Choose another name" in capsys.readouterr().err


def test_similar_lists_the_same_class_first_and_not_the_image_itself(colours):
    frame = pd.DataFrame(twinlens.similar(colours.run, "000.png", count=100))
    assert set(frame.path) == set(colours.truth) - {"000.png"}
    assert frame.score.is_monotonic_decreasing
    assert {colours.truth[name] for name in frame.path[:8]} == {"red"}
    by_path = twinlens.similar(colours.run, colours.images / "000.png", count=3)
    assert [each.path for each in by_path] == list(frame.path[:3])


def test_similar_finds_the_original_of_a_file_from_elsewhere(colours, tmp_path, capsys):
    query = shutil.copy(colours.images / "=1+1.png", tmp_path / "query.png")
    assert main(["similar", str(colours.run), str(query), "--count", "2"]) == 0
    first, _ = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert first["path"] == "'=1+1.png" and float(first["score"]) > 0.99
    assert len(FitRun.open(colours.run).manifest.entries) == len(colours.truth)


def test_similar_explains_an_image_that_it_cannot_use(colours, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    with pytest.raises(twinlens.InputError, match=r"Cannot read .*broken\.jpg"):
        twinlens.similar(colours.run, tmp_path / "broken.jpg")
    with pytest.raises(twinlens.InputError, match=r"Did you mean 000\.png"):
        twinlens.similar(colours.run, "000.jpg")
