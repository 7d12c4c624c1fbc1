"""Undo and redo of every kind of answer, and what one answer leaves as it is."""

import pytest
from colour_run import copy_of_colour_run
from label_pages import first, held
from tiny_runs import page_of

import twinlens


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


def snapshot(page):
    said = page.run.said
    keys = [(each["name"], each["key"]) for each in page.view()["classes"]]
    return dict(said.teach), set(said.skipped), list(said.refused), keys


def test_every_kind_of_answer_is_undone_and_redone_by_name_after_a_restart(colours):
    steps = {
        "labelling 000.png as red": lambda page: page.answer(0, "red"),
        "labelling 3 images as lime": lambda p: p.relabel(dict.fromkeys([1, 4, 7], "lime"), "lime"),
        "passing over 2 images for lime": lambda page: page.relabel({}, "lime", [2, 3]),
        "taking lime from 007.png": lambda page: page.relabel({7: None}, "lime"),
        "skipping 005.png": lambda page: page.answer(5, None),
        "bringing back 1 skipped image": lambda page: page.offer_skipped_again(),
        "renaming lime to green": lambda page: page.rename("lime", "green"),
        "merging red into green": lambda page: page.rename("red", "green"),
        "removing green, with its 3 labels": lambda page: page.remove("green"),
    }
    with page_of(colours.run) as page:
        states = [snapshot(page)]
        for step in steps.values():
            step(page)
            states.append(snapshot(page))
    with page_of(colours.run) as page:
        assert page.redo() is None
        for words, state in reversed(list(zip(steps, states, strict=False))):
            assert (page.undo(), snapshot(page)) == (f"Undid {words}.", state)
        assert page.undo() is None
    with page_of(colours.run) as page:
        for words, state in zip(steps, states[1:], strict=True):
            assert (page.redo(), snapshot(page)) == (f"Redid {words}.", state)
        assert [page.undo(), page.redo(), page.undo()][1] and page.view()["can_redo"]
        page.answer(2, "blue")
        assert not page.view()["can_redo"]
        assert [page.undo(), page.redo(), page.redo()][1:] == [
            "Redid labelling 002.png as blue.",
            None,
        ]


def test_the_guess_behind_enter_stays_whatever_is_learnt(colours):
    with page_of(colours.run) as page:
        page.relabel({0: "warm", 1: "cold"}, None)
        page.wait()
        page.show(3)
        assert page.view()["current"]["guess"] == "warm"
        page.relabel({0: "cold", 1: "warm"}, None)
        page.wait()
        assert page.view()["current"]["guess"] == "warm"
        page.show(6)
        assert page.view()["current"]["guess"] == "cold"


def test_a_screenful_of_one_tag_says_nothing_of_the_others(colours):
    tags = {n: [c, "warm"][: 1 + (c == "red")] for n, c in first(colours, 12).items()}
    twinlens.refit(colours.run, labels=tags, tags=True)
    with page_of(colours.run) as page:
        page.relabel({12: "warm", 15: "warm"}, "warm")
        page.relabel({18: "warm"}, "warm")
        assert held(colours)["012.png"] == "warm;blue?;green?;red?"
        assert {12, 15, 18} <= {tile["id"] for tile in page.likely("red", None, 12)["tiles"]}
        page.relabel({12: "red;warm"}, "red", [15])
        assert 15 not in {tile["id"] for tile in page.likely("red", None, 40)["tiles"]}
        page.relabel({12: "red"}, "warm")
        assert held(colours)["012.png"] == "red;blue?;green?"
        page.remove("warm")
        assert held(colours).keys() == {*tags, "012.png"}
        page.undo()
    assert twinlens.refit(colours.run)["estimate"]["images"] == 12
