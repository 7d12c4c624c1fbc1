"""The labelling page's grid, classes and guards, in a real browser."""

import pytest
from browser import DESKTOP, PHONE, chromium, visit
from colour_run import copy_of_colour_run
from label_pages import (
    BOTH_WIDTHS,
    TILES,
    confirm,
    find,
    first,
    held,
    keys_of,
    labelling,
    press,
    tiles,
)
from playwright.sync_api import expect

import twinlens
from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page
from twinlens.pages.labelling.base import KEYS, placed


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as opened:
        yield opened


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


@BOTH_WIDTHS
def test_a_class_is_found_browsed_and_mended_by_keyboard(browser, colours, size):
    known = first(colours, 6) | {"007.png": "red"}  # which is green
    with labelling(browser, colours, known, size) as page:
        press(page, "g", "1")
        expect(page.locator("#grid-title")).to_have_text("Likely blue")
        offered = tiles(page)
        assert len(offered) == (20 if size is DESKTOP else 12)
        assert {colours.truth[name] for name in offered[:10]} == {"blue"}
        members = [name for name in offered[1:] if colours.truth[name] == "blue"]
        for name in offered:
            press(page, *["Space"] * (name not in members), "ArrowRight")
        expect(page.locator("#confirm")).to_contain_text(f"Label {len(members)} as blue")
        confirm(page)
        assert held(colours) == known | dict.fromkeys(members, "blue")
        assert not set(tiles(page)) & set(offered)

        press(page, "u")
        expect(page.locator(TILES).first).to_have_attribute("aria-label", offered[0])
        assert held(colours) == known

        press(page, "b", "3")
        expect(page.locator("#grid-range")).to_have_text("1 to 3 of 3")
        assert tiles(page)[0] == "007.png"
        press(page, "z")
        expect(page.locator("#zoom-name")).to_have_text("007.png")
        expect(page.locator("#zoomed")).to_be_visible()
        width = page.locator("#zoomed").bounding_box()["width"]
        press(page, "+", "2")
        assert page.locator("#zoomed").bounding_box()["width"] == pytest.approx(1.5 * width, abs=2)
        press(page, "Escape", "Space", "2")
        expect(page.locator("#grid-range")).to_have_text("1 to 2 of 2")
        removed = tiles(page)[0]
        press(page, "Space", "Enter")
        expect(page.locator("#grid-range")).to_have_text("1 to 1 of 1")
        assert held(colours) == {n: colours.truth[n] for n in known if n != removed}

        press(page, "Escape")
        expect(page.locator("#name")).to_have_text(removed)
        press(page, "l")
        alike = tiles(page)
        assert alike[0] == removed and colours.truth[alike[1]] == "red"
        press(page, "a", "Space", "ArrowRight", "Space")
        find(page, "crimson", "Enter")
        confirm(page)
        assert [name for name, label in held(colours).items() if label == "crimson"] == alike[:2]


@BOTH_WIDTHS
def test_classes_are_renamed_merged_and_removed_and_keep_their_keys(browser, colours, size):
    with labelling(browser, colours, first(colours, 9), size) as page:

        def answered(name):
            expect(page.locator("#recent button").first).to_have_text(f"✓ {name}")
            expect(page.locator("#name")).to_be_visible()

        def manage(name, typed, *keys):
            press(page, "m")
            page.keyboard.type(name)
            press(page, "Tab")
            page.keyboard.type(typed)
            press(page, *keys)

        find(page, "REE", "Tab")
        answered("green")
        find(page, "gre", "Enter")
        answered("gre")
        find(page, "grene", "ArrowDown", "Enter")
        answered("green")
        assert keys_of(page) == {"blue": "1", "green": "2", "red": "3", "gre": "4"}

        manage("blue", "azure", "Enter")
        expect(page.locator("#saved")).to_contain_text("blue is now azure")
        manage("red", "green", "Enter")
        expect(page.locator("#classes button")).to_have_count(3)
        assert keys_of(page) == {"azure": "1", "green": "2", "gre": "4"}
        press(page, "u")
        expect(page.locator("#classes button")).to_have_count(4)
        manage("gre ", "", "Tab", "Tab", "Enter")
        expect(page.locator("#saved")).to_contain_text("gre is removed")
        assert keys_of(page) == {"azure": "1", "green": "2", "red": "3"}
    assert list(twinlens.refit(colours.run)["classes"]) == ["azure", "green", "red"]
    twinlens.refit(colours.run, add={"020.png": "amber"}, rename="green=lime")
    with open_page(LabelSettings(colours.run)) as (state, _):
        keys = {each["name"]: each["key"] for each in state.view()["classes"]}
    assert keys == {"azure": "1", "lime": "2", "red": "3", "amber": "5"}


@BOTH_WIDTHS
def test_pages_of_labels_an_empty_grid_and_an_edit_by_hand(browser, colours, size):
    labels = {name: "one" if at < 24 else "two" for at, name in enumerate(colours.truth)}
    count, table = 20 if size is DESKTOP else 12, colours.run / "labels.csv"
    del labels["040.png"]
    with labelling(browser, colours, labels, size) as page:
        press(page, "s")
        expect(page.locator("#empty")).to_have_text("Every image is labelled or skipped.")
        press(page, "g")
        expect(page.locator("#grid-empty")).to_have_text("There are no more to offer.")
        press(page, "b", "1")
        seen = tiles(page)
        press(page, "PageDown")
        expect(page.locator("#grid-range")).to_have_text(f"{count + 1} to 24 of 24")
        assert sorted(seen + tiles(page)) == list(labels)[:24]

        written = table.read_text()
        table.write_text(written.replace("001.png", "nowhere.png"))
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#problem")).to_contain_text("nowhere.png")
        table.write_text(written.replace(",two", ",deux"))
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#problem")).to_be_hidden()
        assert keys_of(page) == {"one": "1", "deux": "2"}


def test_no_image_is_labelled_unseen_or_from_a_stale_tab(browser, colours):
    known = first(colours, 6)
    with labelling(browser, colours, known) as page:
        page.dblclick("#classes button >> nth=0", delay=60)
        expect(page.locator("#progress")).to_contain_text("7 labels")
        expect(page.locator("#name")).to_be_visible()
        assert len(held(colours)) == 7

        with visit(browser, page.url) as other:
            expect(other.page.locator("#name")).to_have_text(name := page.inner_text("#name"))
            other.page.route("**/state*", lambda route: None)  # it hears nothing more
            waiting = []
            page.route("**/images/*", lambda route: waiting.append(route))
            press(page, "2")
            expect(page.locator("#progress")).to_contain_text("8 labels")
            page.reload(wait_until="commit")
            expect(page.locator("#progress")).to_contain_text("8 labels")
            page.wait_for_timeout(300)
            press(page, "1", "Enter")
            press(other.page, "3")
            expect(other.page.locator("#problem")).to_contain_text("has now caught up")
            expect(other.page.locator("#progress")).to_contain_text("8 labels")
            assert len(held(colours)) == 8 and held(colours)[name] == "green"
        page.unroute_all(behavior="ignoreErrors")


@BOTH_WIDTHS
def test_all_of_43_classes_can_be_reached(browser, colours, size):
    labels = {name: f"kind {number:02d}" for number, name in enumerate(first(colours, 43))}
    with labelling(browser, colours, labels, size) as page:
        assert list(keys_of(page)) == list(labels.values())
        assert page.locator("#classes").evaluate("list => list.scrollHeight <= list.clientHeight")
        name = page.inner_text("#name")
        find(page, "42", "Tab")
        expect(page.locator("#progress")).to_contain_text("44 labels · 43 classes")
        assert held(colours)[name] == "kind 42"


@pytest.mark.parametrize(("size", "audit"), [(DESKTOP, False), (PHONE, True)])
def test_tags_are_ticked_and_confirmed(browser, colours, size, audit):
    tags = {
        name: [label, "warm"][: 1 + (label == "red")] for name, label in first(colours, 12).items()
    }
    with labelling(browser, colours, tags, size, tags=True, audit=audit) as page:
        name = page.inner_text("#name")
        guessed = (
            set() if audit else {colours.truth[name], *["warm"] * (colours.truth[name] == "red")}
        )
        expect(page.locator("#guess strong")).to_have_text(", ".join(sorted(guessed)) or "no tag")
        press(page, "1")
        find(page, "odd", "Enter")
        expect(page.locator("#guess strong")).to_contain_text("odd")
        press(page, "Enter")
        expect(page.locator("#classes kbd")).to_have_count(5)
        table = "audit.csv" if audit else "labels.csv"
        assert held(colours, table)[name] == ";".join(sorted(guessed ^ {"blue", "odd"}))
        if not audit:
            press(page, "g", "4")
            expect(page.locator("#grid-title")).to_have_text("Likely warm")
            chosen = tiles(page)[0]
            press(page, "a", "Space")
            confirm(page)
            assert (
                held(colours)[chosen] == "warm;blue?;green?;odd?;red?" and len(held(colours)) == 14
            )


def test_a_key_goes_to_another_class_only_when_they_run_short():
    names = [f"{number:02d}" for number in range(len(KEYS))]
    assert placed(names[:3], names[1:3], [*names[1:3], "new"]) == [*names[:3], "new"]
    assert placed(names, names[1:], [*names[1:], "new"]) == ["new", *names[1:]]
