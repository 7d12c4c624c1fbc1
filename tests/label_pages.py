"""Driving the labelling page in a real browser."""

from contextlib import contextmanager, suppress

import pytest
from browser import DESKTOP, PHONE, visit
from playwright.sync_api import expect
from tiny_runs import read_rows

import twinlens
from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page

TILES = "#tiles [role=checkbox]"
BOTH_WIDTHS = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


class Unsaved(Exception):
    """Ends the page without the time that saving its model takes."""


@contextmanager
def labelling(browser, colours, labels=None, size=DESKTOP, tags=False, touch=False, **settings):
    if labels:
        twinlens.refit(colours.run, labels=labels, tags=tags)
    with (
        suppress(Unsaved),
        open_page(LabelSettings(colours.run, **settings)) as (_, address),
        visit(browser, address, size, has_touch=touch, is_mobile=touch) as seen,
    ):
        if seen.page.is_visible("#choosing"):
            seen.page.click("[value=classes]")
        seen.page.wait_for_selector("#name:not(:empty), #draw:visible")
        yield seen.page
        assert not seen.faults
        raise Unsaved


def first(colours, count):
    return dict(list(colours.truth.items())[:count])


def held(colours, table="labels.csv"):
    rows = read_rows(colours.run / table)
    return {row["path"].lstrip("'"): row["label"] for row in rows if row["label"]}


def press(page, *keys):
    """A letter takes effect after a pause, or at the next key that is no letter."""
    for key in keys:
        page.keyboard.press(key)
        if len(key) == 1 and key.isalpha():
            page.keyboard.press("Control")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def find(page, text, *keys):
    press(page, "n")
    page.keyboard.type(text)
    press(page, *keys)


def tiles(page):
    expect(page.locator(TILES).first).to_be_focused()
    return page.locator(TILES).evaluate_all("all => all.map(each => each.ariaLabel)")


def confirm(page):
    """Enter first brings into view what has not been seen."""
    shown = page.locator(TILES).first.element_handle()
    for _ in range(50):
        press(page, "Enter")
        page.wait_for_timeout(150)
        if not shown.evaluate("tile => tile.isConnected"):
            return
    pytest.fail("The grid was not confirmed.")


def keys_of(page):
    pairs = "all => all.map(b => ['.name', 'kbd'].map(part => b.querySelector(part)?.textContent))"
    return dict(page.locator("#classes button").evaluate_all(pairs))
