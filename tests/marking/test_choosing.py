"""A run without examples asks what the user wants to do."""

import pytest
from browser import PHONE
from marking_pages import ask, marking, press, settle, shown, taught
from tiny_runs import read_rows

import twinlens
from twinlens.cli import main
from twinlens.jobs import label
from twinlens.runs.fit_run import FitRun


def test_one_can_go_back_until_something_is_marked(browser, run):
    from playwright.sync_api import expect

    with marking(browser, run, size=PHONE) as page:
        for question, part in {"tags": "#views", "regions": "#brush", "classes": "#views"}.items():
            page.click(f"#questions [value={question}]")
            expect(page.locator(part)).to_be_visible()
            assert FitRun.open(run).said.question == question
            assert (run / "labels.csv").exists() == (question != "regions")
            page.click("#back")
        (other := page.context.new_page()).goto(page.url)
        page.keyboard.press("3")
        settle(page)
        press(page, "g")
        expect(page.locator("#back")).to_be_hidden()
        page.goto(other.url)
        expect(page.locator("#good")).to_be_visible()
        other.click("#questions [value=regions]")
        expect(other.locator("#problem")).to_contain_text("has examples for defects")
    assert [*taught(run).values()] == ["good"]


def test_defects_from_no_examples(browser, run):
    from playwright.sync_api import expect

    heat = ".leaflet-answer-pane img"
    with marking(browser, run, "defects") as page:
        names = []
        for key in "gdsggg":
            expect(page.locator(heat)).to_have_count(0)
            assert page.is_disabled("#save")
            names.append(shown(page))
            press(page, key)
        expect(page.locator(heat)).to_have_count(1)
        assert len({*names, shown(page)}) == 7
        page.click(f"#recent [title='{names[1]}']")
        settle(page)
        assert page.get_attribute("#anomalous", "aria-pressed") == "true"
        press(page, "g")
    assert taught(run) == dict.fromkeys({*names} - {names[2]}, "good")

    with marking(browser, run, size=PHONE, has_touch=True, is_mobile=True) as page:
        page.tap("#undo")
        expect(page.locator("#name")).to_have_text(f"{names[1]} · defective")
        page.tap("#save")
        expect(page.locator("#verdict")).to_be_visible(timeout=60_000)
        expect(page.locator("#quality")).to_contain_text("good images")
        settle(page)
        press(page, *"s" * 7)
        expect(page.locator("#empty")).to_contain_text("Every image")
        page.tap("#unskip")
        expect(page.locator("#viewer")).to_be_visible()
    rows = {row["path"]: row["label"] for row in read_rows(run / "labels.csv")}
    assert rows == taught(run) and rows[names[1]] == "anomalous"
    assert twinlens.load(run / "model").head.question == "defects"


@pytest.mark.parametrize("question", ["regions", "defects"])
def test_the_command_says_what_a_model_lacks(run, question, monkeypatch, capsys):
    def interrupt():
        raise KeyboardInterrupt

    ask(run, question)
    monkeypatch.setattr(label, "_wait_for_interrupt", interrupt)
    assert main(["label", str(run)]) == 0
    lack = {"regions": "regions need two classes", "defects": "at least 4"}[question]
    assert lack in capsys.readouterr().out
