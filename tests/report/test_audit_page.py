"""An audit on the labelling page."""

import pytest
from browser import PHONE, chromium, visit
from colour_run import copy_of_colour_run
from label_pages import first, held, labelling
from playwright.sync_api import expect
from tiny_runs import contents, page_of, read_rows, write_labels

import twinlens
from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page
from twinlens.runs.fit_run import FitRun


class Killed(Exception):
    """Stops the server without letting it save the model."""


@pytest.fixture
def colours(tmp_path_factory, tmp_path):
    made = copy_of_colour_run(tmp_path_factory)
    twinlens.refit(made.run, labels=made.table(tmp_path / "labels.csv", list(made.truth)[:6]))
    return made


def test_an_audit_by_keyboard_shows_no_guess_and_survives_a_kill(colours):
    drawn = [each.path for each in twinlens.suggest(colours.run, audit=True, count=12)]
    settings = LabelSettings(colours.run, audit=True)
    with chromium() as browser:

        def answer(page, names):
            for name in names:
                expect(page.locator("#name")).to_have_text(name, timeout=30_000)
                assert page.is_hidden("#guess") and page.is_hidden("#near")
                page.keyboard.press(str(["blue", "green", "red"].index(colours.truth[name]) + 1))
            expect(page.locator("#name")).not_to_have_text(name)

        with pytest.raises(Killed), open_page(settings) as (_, url), visit(browser, url) as seen:
            answer(seen.page, drawn[:6])
            seen.page.keyboard.press("u")
            expect(seen.page.locator("#progress")).to_have_text("Audit: 5 of 12 images")
            raise Killed
        assert twinlens.refit(colours.run)["audit"]["images"] == 5
        with open_page(settings) as (state, url), visit(browser, url, PHONE) as seen:
            answer(seen.page, drawn[5:])
            expect(seen.page.locator("#empty")).to_contain_text("last image of the audit")
            assert seen.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            assert not seen.faults
    assert state.summary["audit"]["images"] == 12 and state.summary["audit"]["is_random"]
    rows = [(row["path"].lstrip("'"), row["label"]) for row in read_rows(colours.run / "audit.csv")]
    assert rows == [(name, colours.truth[name]) for name in drawn]
    assert not FitRun.open(colours.run).said.suggested


def test_the_page_draws_its_own_audit_and_takes_edits_of_its_table(colours):
    with open_page(LabelSettings(colours.run, audit=True)) as (state, _):
        first = state.view()["current"]
        state.answer(first["id"], colours.truth[first["name"]])
        names = [image.name for image in state.run.said.sample]
        write_labels(state.table, [(name, colours.truth[name]) for name in names[:4]])
        state.answer(4, None)
        assert state.view()["current"]["name"] == names[5]
    assert len(names) == len(colours.truth) and state.summary["audit"]["images"] == 4


def test_labelling_keeps_the_audit_and_its_decisions(colours, tmp_path):
    drawn = [each.path for each in twinlens.suggest(colours.run, audit=True, count=30, seed=0)]
    twinlens.refit(colours.run, audit=colours.table(tmp_path / "a.csv", drawn), max_error=0.2)
    with open_page(LabelSettings(colours.run)) as (state, _):
        shown = state.view()["current"]
        assert shown["name"] not in drawn
        state.answer(shown["id"], colours.truth[shown["name"]])
    assert state.summary["audit"]["images"] == 30
    assert state.summary["decisions"]["max_error"]["promised"]


def test_the_page_does_not_bring_back_a_dropped_audit(colours):
    with open_page(LabelSettings(colours.run, audit=True)) as (state, _):
        for _ in range(5):
            shown = state.view()["current"]
            state.answer(shown["id"], colours.truth[shown["name"]])
    twinlens.refit(colours.run, drop_audit=True)
    with open_page(LabelSettings(colours.run, audit=True)) as (state, _):
        assert state.view()["labels"] == 0
    assert len(read_rows(colours.run / "earlier-tables/audit-1.csv")) == 5


def audited(colours, count, **flags):
    twinlens.refit(colours.run, labels=first(colours, 12), **flags)
    twinlens.suggest(colours.run, audit=True, count=count, seed=0)
    with page_of(colours.run, audit=True) as page:
        for at in range(count):
            page.answer(at, colours.truth[page.image_at(at).name])
        page.save_model()
    return held(colours, "audit.csv")


def test_any_answer_can_be_corrected_after_a_restart_and_more_are_drawn_only_if_asked(colours):
    answers = audited(colours, 12)
    earliest = next(iter(answers))
    with chromium() as browser, labelling(browser, colours, audit=True) as page:
        expect(page.locator("#progress")).to_have_text("Audit: 12 of 12 images")
        page.click("#recent button >> nth=11")
        expect(page.locator("#name")).to_have_text(earliest)
        page.click(f"#classes button:not(:has-text('{answers[earliest]}'))")
        expect(page.locator("#empty")).to_contain_text("last image of the audit")
        assert held(colours, "audit.csv")[earliest] != answers[earliest]
        page.click("text=Draw 36 more images")
        expect(page.locator("#progress")).to_have_text("Audit: 12 of 48 images")
    with page_of(colours.run, audit=True) as page:
        assert page.undo().startswith(f"Undid labelling {earliest} as ")
        assert held(colours, "audit.csv") == answers
        page.answer(12, None)
        assert page.undo() == f"Undid skipping {page.view()['current']['name']}."
        assert page.redo() and (page.view()["skipped"], page.view()["current"]["id"]) == (1, 13)


def test_opening_the_audit_changes_nothing_after_a_merge_or_a_new_class(colours):
    answers = audited(colours, 20)
    with page_of(colours.run) as page:
        page.rename("red", "green")
        page.answer(page.view()["current"]["id"], "slip")
        page.save_model()
    before = contents(colours.run)
    with open_page(LabelSettings(colours.run, audit=True)) as (state, _):
        assert state.view()["newer"] == ["slip"]
    assert contents(colours.run) == before
    assert held(colours, "audit.csv") == {n: c.replace("red", "green") for n, c in answers.items()}
    with page_of(colours.run, audit=True) as page:
        page.draw_more()
        assert not page.labels and answers.keys() <= held(colours).keys()
        assert page.view()["current"]["id"] in range(48) and not page.view()["newer"]


def test_a_new_tag_leaves_the_audit_to_the_others(colours):
    audited(colours, 20, tags=True)
    with open_page(LabelSettings(colours.run)) as (state, _):
        shown = state.view()["current"]
        state.answer(shown["id"], f"{colours.truth[shown['name']]};boat")
    assert state.summary["audit"]["images"] == 20 and state.summary["audit"]["is_random"]
    assert "of a random audit" in state.view()["verdict"][0][0]
