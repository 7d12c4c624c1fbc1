"""refit --add and --rename, and the search of suggest --like."""

import pytest
from colour_run import copy_of_colour_run
from tiny_runs import contents, read_rows, write_labels

import twinlens
from twinlens.cli import main
from twinlens.runs.fit_run import FitRun


def labels(run):
    return {item.image.name: item.answer for item in FitRun.open(run).said.train}


def test_corrections_are_laid_over_the_labels_and_a_blank_is_ignored(run, tmp_path, capsys):
    before = labels(run)
    rows = [("000.png", "blue"), ("001.png", ""), ("002.png", "blue"), ("030.png", "red")]
    summary = twinlens.refit(run, add=write_labels(tmp_path / "c.csv", rows))
    assert "1 corrected, 1 unchanged, 1 new" in capsys.readouterr().err
    assert labels(run) == before | {"000.png": "blue", "030.png": "red"}
    assert summary["test"]["images"] == 15
    for table, wanted in (("labels.csv", labels(run)), ("earlier-tables/labels-1.csv", before)):
        assert {row["path"]: row["label"] for row in read_rows(run / table)} == wanted


def test_renaming_reaches_the_audit_the_test_and_the_promises(colours, run):
    drawn = [each.path for each in twinlens.suggest(run, audit=True, count=30, seed=0)]
    twinlens.refit(run, audit={name: colours.truth[name] for name in drawn}, recall="red=0.5")
    assert main(["refit", str(run), "--rename", "red=a=b", "--rename", "green=blue"]) == 0
    for summary in (colours.fit(run, test=colours.test), twinlens.refit(run)):
        assert list(summary["classes"]) == ["a=b", "blue"]
        assert summary["audit"]["images"] == 30 and summary["test"]["accuracy"] == 1
        assert list(summary["decisions"]["recall"]) == ["a=b"]
    twinlens.refit(run, rename=["a=b=blue", "blue=a=b"])
    assert twinlens.predict(run, colours.pool / "000.png")[0].label == "blue"


def test_tags_are_corrected_and_merged(colours, run):
    tagged = {name: [label, "any"] for name, label in list(colours.truth.items())[:12]}
    twinlens.refit(run, labels=tagged, tags=True)
    twinlens.refit(run, add={"000.png": [], "001.png": None}, rename={"blue": "any"})
    assert [labels(run)[f"00{n}.png"] for n in range(4)] == [
        (),
        ("any", "green"),
        ("any",),
        ("any", "red"),
    ]
    with pytest.raises(twinlens.InputError, match="looks like several"):
        twinlens.refit(run, add={"020.png": "any red"})
    assert all(
        colours.truth[each.path] == "red" for each in twinlens.suggest(run, like="red", count=8)
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"rename": "rde=pink"}, "Did you mean red"),
        ({"rename": "red"}, "an old and a new name"),
        ({"rename": "blue=Red"}, "differ only in how they are written"),
        ({"rename": ["red=a", "red=b"]}, "two names"),
        ({"rename": ["red=blue", "green=blue"]}, "only the class blue"),
        ({"add": {"000.png": "x"}, "labels": "l.csv"}, "Give one of the two"),
        ({"add": {"000.png": "x"}, "tags": True}, "keeps the question"),
        ({"add": {"nowhere.png": "x"}}, "Row 2 of the table given as add names nowhere.png"),
    ],
)
def test_a_refusal_changes_nothing(run, flags, message):
    before = contents(run)
    with pytest.raises(twinlens.InputError, match=message):
        twinlens.refit(run, **flags)
    assert contents(run) == before


def test_a_search_goes_on_from_one_example_and_never_repeats_itself(tmp_path_factory):
    colours = copy_of_colour_run(tmp_path_factory)
    first = [each.path for each in twinlens.suggest(colours.run, like="000.png", count=6)]
    assert first == [each.path for each in twinlens.suggest(colours.run, like="000.png", count=6)]
    assert "000.png" not in first and {colours.truth[name] for name in first} == {"red"}
    twinlens.refit(colours.run, add=dict.fromkeys(first[:4], "red") | dict.fromkeys(first[4:]))
    second = [each.path for each in twinlens.suggest(colours.run, like="red", count=4)]
    assert not set(first) & set(second) and {colours.truth[name] for name in second} == {"red"}
    assert twinlens.refit(colours.run, add={"001.png": "other"})["labels"] == 5
    with pytest.raises(twinlens.InputError, match="Did you mean red"):
        twinlens.suggest(colours.run, like="rde")


def test_an_example_may_lie_elsewhere(colours, run):
    found = twinlens.suggest(run, like=next((colours.test / "green").iterdir()), count=10)
    assert {colours.truth[each.path] for each in found} == {"green"}


@pytest.mark.parametrize("like", ["green", "040.png"])
def test_a_round_without_a_member_moves_the_search_on(run, like):
    first = [each.path for each in twinlens.suggest(run, like=like, count=5)]
    assert twinlens.refit(run, add=dict.fromkeys(first))["labels"] == 12
    assert not set(first) & {each.path for each in twinlens.suggest(run, like=like, count=5)}
