"""A released run with answers, undo history, suggestions, and labelled and test images from
elsewhere. `overwritten` is the same run, killed late in a fit --overwrite."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import contents, read_rows, write_labels

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = [("006.png", "red"), ("007.png", None), ("001.png", "lime"), ("008.png", "blue")]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "labels-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def table(name):
    return {(row["path"], row["label"]) for row in read_rows(Path(name))}


def as_listed(items):
    return {(os.path.normpath(f"images/{item.image.name}"), item.label) for item in items}


def assert_whole(run, expected):
    assert as_listed(run.labels.train) == table("labels.csv")
    assert as_listed(run.labels.test) == table("test.csv")
    assert [image.name for image in run.labels.last_suggested] == expected["suggested"]
    assert [(each.image.name, each.label) for each in run.labels.answers] == ANSWERS
    assert [each.label for each in run.labels.undo] == [None, None, "green", None]
    held_out = [each.image.name for each in run.manifest.entries if each.role == "held out"]
    assert held_out == ["017.png"]


def test_everything_comes_over_though_no_image_is_where_it_was(expected):
    assert_whole(FitRun.open("labelled"), expected)
    with np.load("labelled/embeddings/outside-start.npz") as stored:
        before = {key.split("\n")[0]: row for key, row in zip(*stored.values(), strict=True)}
    with FitRun.changing("labelled") as run:
        assert_whole(FitRun.open("labelled"), expected)
        outside = run.manifest.entries[18:]
        rows = run.embeddings("start").read(slice(18, None))
        np.testing.assert_array_equal(rows, [before[each.image.key] for each in outside])
        answers = Answers(run, ReadingSettings())
        assert answers.table.name == "labels.csv"
        assert [answers.undo()[0].name for _ in range(2)] == ["008.png", "001.png"]
        assert {i.image.name: i.label for i in answers.labels()}["001.png"] == "green"
    assert json.loads(Path("labelled/run.json").read_text())["format_version"] == 6
    assert not Path("labelled/labelling.json").exists()

    rows = [(name, expected["truth"][name]) for name in expected["suggested"]]
    assert twinlens.refit("labelled", labels=write_labels(Path("more.csv"), rows))["labels"] == 11


def test_a_migration_killed_at_any_point_loses_nothing(expected, monkeypatch):
    moments = []

    def after_a_snapshot(action):
        def act(*args, **options):
            moments.append(shutil.copytree("labelled", f"killed-{len(moments)}"))
            return action(*args, **options)

        return act

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, after_a_snapshot(getattr(os, name)))
        with FitRun.changing("labelled") as run:
            whole = run.embeddings("adapted").read(slice(None))
    assert len(moments) > 15 and len(whole) == 18 + 3 + 6
    for moment in moments:
        assert_whole(FitRun.open(moment), expected)
        with FitRun.changing(moment) as run:
            assert_whole(run, expected)
            np.testing.assert_array_equal(run.embeddings("adapted").read(slice(None)), whole)


def test_verbs_that_only_read_write_nothing(expected):
    before = contents(Path("labelled"))
    predicted = {each.path: each.label for each in twinlens.predict("labelled", "images")}
    assert predicted == expected["truth"]
    assert expected["truth"][twinlens.similar("labelled", "other/000.png")[0].path] == "red"
    assert twinlens.duplicates("labelled", test="test") == []
    assert contents(Path("labelled")) == before


def test_an_unfinished_run_continues_and_keeps_the_answers_of_the_run_it_replaced(expected, capsys):
    summary = twinlens.fit("images", out="overwritten", **expected["settings"])
    said = capsys.readouterr().err
    assert "frozen blocks:" not in said and "Training:" not in said
    assert summary["test"]["images"] == expected["test_images"]
    run = FitRun.open("overwritten")
    assert [(each.image.name, each.label) for each in run.labels.answers] == ANSWERS
    assert all(each.image.key in run.manifest.own_id for each in run.labels.answers)
    unbroken, continued = (
        np.load(f"{n}/embeddings/adapted.npy") for n in ("labelled", run.folder.path)
    )
    np.testing.assert_allclose(continued[:18], unbroken, atol=1e-4)


def test_the_same_command_finds_a_finished_runs_images_in_their_new_place(expected, capsys):
    twinlens.fit("images", out="labelled", **expected["settings"])
    assert "already trained" in capsys.readouterr().err
    answered = [each.image.path for each in FitRun.open("labelled").labels.answers]
    assert answered == [str(Path("images", name).resolve()) for name, _ in ANSWERS]
