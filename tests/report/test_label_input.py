"""An answer on the labelling page is the one that the user meant: by keys, mouse, pen or touch."""

import re

import pytest
from browser import PHONE, chromium
from colour_run import copy_of_colour_run
from label_pages import TILES, confirm, first, held, labelling, press, tiles
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as opened:
        yield opened


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


def answered(page, action):
    """The name of the image that it answered, once the next one has been seen."""
    name = page.inner_text("#name")
    action()
    expect(page.locator("#name")).not_to_have_text(re.compile(f"^({re.escape(name)})?$"))
    return name


def test_a_word_runs_no_command_and_is_never_completed_silently(browser, colours):
    with labelling(browser, colours) as page:
        given = {}

        def give(label, text, delay=0):
            given[answered(page, lambda: page.keyboard.type(text, delay=delay))] = label

        give("unripe", "unripe\n")
        give("ripe", "ripe\n")
        give("us", "us\n", delay=450)  # slowly, and both letters are commands
        give("normal", "normal\n")
        give("1st", "1st\n")
        give("2", "2\n")  # no key, now that a name begins with a digit
        press(page, "Escape")
        give("ripe", "2")
        give("sun", "sun\n")  # with no N first
        press(page, "Escape")
        give("unripe", "nUNRIPE\n")
        give("Unrip", "Unrip\n")
        given[answered(page, lambda: press(page, "o", "r", "m", "Tab"))] = "normal"
        assert held(colours) == given and page.is_hidden("#unskip")

        press(page, "Escape")
        page.keyboard.type("uu")
        expect(page.locator("#saved")).to_have_text(f"Undid labelling {[*given][-2]} as Unrip.")
        press(page, "Shift+U", "Control+y")
        expect(page.locator("#saved")).to_have_text(f"Redid labelling {[*given][-1]} as normal.")
        assert held(colours) == given


def test_the_picture_and_the_steps_stay_in_view_for_a_finger_and_a_pen(browser, colours):
    labels = {name: f"kind {number:02d}" for number, name in enumerate(first(colours, 43))}
    with labelling(browser, colours, labels, PHONE, touch=True) as page:

        def assert_in_view():
            for part in ("#stage", "#skip", "#undo"):
                expect(page.locator(part)).to_be_in_viewport(ratio=0.99, timeout=5000)

        def with_a_pen(selector):
            box, tools = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
            at = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": 1}
            for kind in ("mousePressed", "mouseReleased"):
                tools.send("Input.dispatchMouseEvent", at | {"type": kind, "pointerType": "pen"})

        name = answered(page, lambda: page.tap("#classes button >> nth=42"))
        assert_in_view()
        answered(page, lambda: page.tap("#recent button"))
        assert_in_view()
        assert answered(page, lambda: with_a_pen("#classes button >> nth=0")) == name
        assert held(colours) == labels | {name: "kind 00"}

        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        expect(page.locator("#stage")).not_to_be_in_viewport(ratio=0.5)
        answered(page, lambda: page.tap("#undo"))
        assert_in_view()
        assert held(colours)[name] == "kind 42"


def test_the_grid_keeps_its_ticks_and_a_save_disables_the_page(browser, colours):
    known = first(colours, 15)
    with labelling(browser, colours, known) as page:
        name = answered(page, lambda: press(page, "Enter"))
        expect(page.locator("#updating")).to_be_hidden()
        estimate = page.inner_text("#quality p")
        press(page, "g", "1")
        expect(page.locator("#grid-title")).to_have_text("Likely blue")
        offered = tiles(page)
        press(page, "Space", "1")
        page.keyboard.type("Canal\n")
        expect(page.locator("#confirm")).to_contain_text("Label 19 as Canal")

        waiting = []
        page.route("**/actions/save*", lambda route: waiting.append(route))
        page.click("#save")
        for part in ("#classes button", "#undo", "#confirm", "#new-class", TILES):
            expect(page.locator(part).first).to_be_disabled()
        press(page, "u", "Enter")
        waiting[0].continue_()
        expect(page.locator("#saved")).to_contain_text("are saved")
        said = page.inner_text("#estimating")
        assert re.findall(r".*of its answers.*", said) == [estimate] and "picked" not in said

        confirm(page)
        given = known | {name: colours.truth[name]}
        assert held(colours) == given | dict.fromkeys(offered[1:], "Canal")
        press(page, "u")
        expect(page.locator("#saved")).to_have_text("Undid labelling 19 images as Canal.")
        assert held(colours) == given


def test_a_tag_that_was_typed_by_mistake_is_taken_back_before_any_answer(browser, colours):
    with labelling(browser, colours, first(colours, 12), tags=True) as page:
        answered(page, lambda: press(page, "Enter"))
        before, guess = held(colours), page.inner_text("#guess strong")
        page.keyboard.type("oops\n")
        expect(page.locator("#guess strong")).to_contain_text("oops")
        press(page, "Escape", "u")
        expect(page.locator("#saved")).to_have_text("Undid ticking oops.")
        expect(page.locator("#guess strong")).to_have_text(guess)
        page.click("#redo")
        page.click("#classes button:has-text('oops')")
        expect(page.locator("#guess strong")).to_have_text(guess)
        assert held(colours) == before
