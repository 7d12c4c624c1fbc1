"""Driving the page for regions, objects and defects."""

from contextlib import contextmanager, suppress
from functools import partial

from browser import DESKTOP, visit

from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page, page_state
from twinlens.pages.marking.desk import Desk
from twinlens.runs.fit_run import FitRun

_TO_SCREEN = """async (places) => {
  const { src } = document.querySelector("script[type=module]");
  const { map } = await import(new URL("viewer.js", src));
  const corner = map.getContainer().getBoundingClientRect();
  const points = places.map(([x, y]) => map.latLngToContainerPoint([y, x]));
  return points.map(({ x, y }) => [x + corner.x, y + corner.y]);
}"""


class Killed(Exception):
    """Stops the server without letting it save the model."""


@contextmanager
def marking(browser, run, question=None, size=DESKTOP, refusals=0, **options):
    """The page, whose server is killed in the end. The browser logs each refusal as a fault."""
    with (
        suppress(Killed),
        open_page(LabelSettings(run)) as (_, address),
        visit(browser, address, size, question, **options) as seen,
    ):
        if seen.page.query_selector("#viewer"):
            settle(seen.page)
        yield seen.page
        assert seen.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert len(seen.faults) == refusals, seen.faults
        raise Killed


def ask(run, question):
    """As the first page does."""
    with FitRun.changing(run) as fitted:
        Desk(partial(page_state, fitted, LabelSettings(run))).choose(question)


def settle(page):
    page.wait_for_selector("#viewer[aria-busy=false]", state="attached", timeout=120_000)


def on_screen(page, *places):
    """Of places in the image."""
    return page.evaluate(_TO_SCREEN, places)


def drag(page, *places, button="left"):
    first, *others = on_screen(page, *places)
    page.mouse.move(*first)
    page.mouse.down(button=button)
    for each in others:
        page.mouse.move(*each, steps=2)
    page.mouse.up(button=button)
    settle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def add_name(page, name):
    page.fill("#new-class", name)
    press(page, "Enter", "Escape")


def shown(page):
    return page.inner_text("#name").split(" · ")[0]


def taught(run):
    return {each.image.name: each.answer for each in FitRun.open(run).said.train}
