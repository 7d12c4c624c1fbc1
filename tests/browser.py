"""Real Chromium for the tests of the pages."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pytest

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 390, "height": 844}
_QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Visit:
    page: object
    errors: list[str] = field(default_factory=list)  # on the console, or uncaught
    dialogs: list[str] = field(default_factory=list)  # alert() and the like
    foreign_requests: list[str] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        return self.errors + self.dialogs + self.foreign_requests


@contextmanager
def chromium():
    """The browser on PATH. Without one, the test is skipped."""
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("There is no chromium or google-chrome on PATH, so the pages are not tested.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(browser, url: str, viewport=DESKTOP, question="classes", **options):
    """Open `url`. `options` are those of Playwright's `new_context`, such as `color_scheme`.

    If the labelling page asks what to do, the answer is `question`, unless that is None.
    A request to another host, or from a file to any other file, is recorded and never sent.
    """
    with browser.new_context(viewport=viewport, **options) as context:
        seen, home = Visit(context.new_page()), urlsplit(url)

        def is_foreign(address: str) -> bool:
            asked = urlsplit(address)
            other_file = asked.scheme == "file" and asked.path != home.path
            return asked.scheme not in ("data", "blob") and (asked[:2] != home[:2] or other_file)

        def refuse(route):
            seen.foreign_requests.append(route.request.url)
            route.abort()

        def dismiss(dialog):
            seen.dialogs.append(dialog.message)
            dialog.dismiss()

        context.route(is_foreign, refuse)
        seen.page.on("console", lambda line: line.type == "error" and seen.errors.append(line.text))
        seen.page.on("pageerror", lambda error: seen.errors.append(str(error)))
        seen.page.on("dialog", dismiss)
        seen.page.goto(url)
        if question and seen.page.query_selector("#questions"):
            with seen.page.expect_navigation():
                seen.page.click(f"#questions [value={question}]")
        yield seen
