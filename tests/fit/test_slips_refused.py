"""A slip in the labels is refused at every door, and --as-written lets it in for good."""

import shutil

import pytest
from tiny_runs import contents, write_labels

import twinlens


def test_no_door_lets_a_slip_in(colours, run, tmp_path):
    rows = [*colours.truth.items()][20:32]
    table = write_labels(tmp_path / "t.csv", [*rows, ("040.png", "red;blue")])
    folders = shutil.copytree(colours.test, tmp_path / "folders")
    (folders / "red").rename(folders / "todo")
    calls = [
        *(lambda f=f: twinlens.refit(run, **{f: table}) for f in ("labels", "add", "audit")),
        lambda: twinlens.refit(run, test=folders),
        lambda: twinlens.refit(run, add={"040.png": "Red"}),
        lambda: colours.fit(tmp_path / "new", labels=folders),
        lambda: twinlens.evaluate(run, train=folders, test=colours.test),
    ]
    before = contents(run)
    for call in calls:
        with pytest.raises(twinlens.InputError, match="--as-written"):
            call()
    assert contents(run) == before and not (tmp_path / "new").exists()
    assert "todo" in twinlens.inspect(folders, labels=folders)["labels"]["problems"][0]
    summary = twinlens.refit(run, add={"042.png": "Red"}, rename="Red=red")
    assert set(summary["classes"]) == {"red", "green", "blue"}


def test_a_run_that_insisted_once_keeps_its_names(colours, tmp_path):
    names = {"red": "red", "green": "Red", "blue": "unknown"}
    rows = [(path, names[label]) for path, label in colours.truth.items()]
    table, run = write_labels(tmp_path / "t.csv", rows[:12]), tmp_path / "run"
    colours.fit(run, labels=table, as_written=True, steps=0)
    assert "--as-written" in (run / "report.html").read_text(encoding="utf-8")
    colours.fit(run, labels=table, steps=0)
    summary = twinlens.refit(run, labels=rows[:15], test=rows[15:24], audit=rows[24:33])
    assert set(summary["classes"]) == {*names.values()} and summary["audit"]["images"] == 9
    with pytest.raises(twinlens.InputError, match="todo"):
        twinlens.refit(run, add={"040.png": "todo"})
