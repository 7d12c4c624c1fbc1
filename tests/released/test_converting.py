"""Reading a released run changes nothing, and killing its conversion loses nothing."""

import os
import shutil
from pathlib import Path

from released import observing
from released.projects import cases
from tiny_runs import contents

import twinlens


@cases("answered", second=["converted"])
def test_verbs_that_only_read_leave_a_read_only_run_as_it_is(then, name):
    """Its folders are listed too, since the superuser may write in spite of the modes."""
    run, truth = Path("runs", name), then["truth"]
    paths = sorted(run.rglob("*"))
    before = contents(run)
    for path in (run, *paths):
        path.chmod(0o555)
    try:
        labels = {each.path: each.label for each in twinlens.predict(run, "new")}
        assert [labels[Path(path).name] for path in then["probes"]] == then["models"][name]["says"][
            "labels"
        ]
        twinlens.embed(run, "new", out="new.npz")
        assert truth[twinlens.similar(run, "new/new-000.png")[0].path] == "red"
        assert twinlens.duplicates(run, test="new") == []
    finally:
        for path in (run, *paths):
            path.chmod(0o755)
    assert contents(run) == before and sorted(run.rglob("*")) == paths


def all_that_it_knows(run):
    """The refit needs the test images, and the embeddings of the images whose files are gone."""
    steps = observing.undoing(run)
    return steps, observing.refitted(run)


@cases("answered")
def test_a_conversion_killed_at_any_write_loses_nothing(then, monkeypatch):
    """A copy of the folder from just before a write takes effect is what a kill there leaves."""
    run, moments = Path("runs/answered"), {}
    shutil.rmtree("outside")
    shutil.rmtree("test")

    def after_a_copy(action):
        def act(*arguments, **options):
            # Moments that differ only in scratch files count once.
            files = frozenset(
                each for each in contents(run).items() if ".partial" not in str(each[0])
            )
            if files not in moments:
                moments[files] = shutil.copytree(run, f"killed/{len(moments)}")
            return action(*arguments, **options)

        return act

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        with observing.page_of(run):
            pass
    steps, refitted = unbroken = all_that_it_knows(run)
    assert [each["labels"] for each in steps] == [
        each["labels"] for each in then["pages"]["answered"]
    ]
    assert refitted["tested"] == then["refits"]["answered"]["tested"]
    assert moments
    for moment in moments.values():
        shutil.rmtree(run)
        Path(moment).rename(run)
        assert all_that_it_knows(run) == unbroken
