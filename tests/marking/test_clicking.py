"""Objects, clicked in a real browser."""

import numpy as np
import pytest
from browser import PHONE
from marking_pages import add_name, drag, marking, on_screen, press, settle, shown, taught
from PIL import Image, ImageDraw
from tiny_runs import page_of, read_rows

import twinlens
from twinlens.data.marks.objects import UNKNOWN, Spot
from twinlens.questions.objects import question
from twinlens.runs.fit_run import FitRun

BRIEFLY = {"STEPS": 2, "QUICK_STEPS": 60, "VIEWS": (4, 4), "QUICK_VIEWS": (8, 8)}


@pytest.fixture
def discs(cells, tmp_path, monkeypatch):
    """A run without examples, and the six discs' centres in each of its images."""
    for name, value in BRIEFLY.items():
        monkeypatch.setattr(question, name, value)
    rng, centres = np.random.default_rng(0), {}
    places = [(x, y) for x in (12, 32, 52) for y in (12, 32, 52)]
    for folder in "discs", "outlines":
        (tmp_path / folder).mkdir()
    for name in (f"{number}.png" for number in range(6)):
        centres[name] = (rng.permutation(places)[:6] + rng.integers(-3, 4, (6, 2)) + 0.5).tolist()
        draw = ImageDraw.Draw(numbered := Image.new("L", (64, 64)))
        for number, (x, y) in enumerate(centres[name], 1):
            draw.circle((int(x), int(y)), 4, number)
        pixels = rng.integers(0, 40, (64, 64, 3)) + 180 * (np.asarray(numbered)[..., None] > 0)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "discs" / name)
        if name < "2":
            numbered.save(tmp_path / "outlines" / name)
    cells.fit(tmp_path / "discs", out=tmp_path / "run")
    return tmp_path / "run", centres


def click(page, *places):
    for each in on_screen(page, *places):
        page.mouse.click(*each)
    settle(page)


def places_of(objects):
    return np.array(sorted((round(spot.x, 1), round(spot.y, 1)) for spot in objects.spots))


def test_only_what_is_confirmed_teaches(browser, discs):
    from playwright.sync_api import expect

    run, centres = discs
    with marking(browser, run, "objects") as page:
        first = shown(page)
        click(page, *centres[first], (2, 2))
        click(page, (2, 2))
        expect(page.locator("#back")).to_be_hidden()
    assert not taught(run)

    with marking(browser, run, size=PHONE, has_touch=True, is_mobile=True) as page:
        expect(page.locator("#name")).to_have_text(f"{first} · not confirmed")
        press(page, "u")
        expect(page.locator("#confirm")).to_contain_text("7 objects")
        page.touchscreen.tap(*on_screen(page, (3, 3))[0])
        expect(page.locator("#confirm")).to_contain_text("6 objects")
        assert page.is_disabled("#save")
        page.tap("#confirm")
        expect(page.locator("#status")).to_contain_text("Rings are its finds", timeout=60_000)
        settle(page)
    assert [*taught(run)] == [first] and not FitRun.open(run).said.drafts
    assert np.abs(places_of(taught(run)[first]).sum(0) - np.sum(centres[first], 0)).max() < 2

    with marking(browser, run) as page:
        second = shown(page)
        press(page, "o")
        assert page.is_disabled("#confirm")  # of finds that are hidden
        press(page, "o", "b")
        drag(page, (42, 0.3), (-5, 70))
        add_name(page, "dust")
        click(page, (22, 22), (60, 22))  # the second is outside the box
        assert [*taught(run)] == [first]
        press(page, "Enter")
        third = shown(page)
        page.click("#wipe")
        expect(page.locator("#confirm")).to_contain_text("there is none")
        press(page, "a")
        expect(page.locator("#confirm")).to_contain_text("objects")
        press(page, "u", "Enter")
        page.click("#save")
        expect(page.locator("#verdict")).to_be_visible(timeout=60_000)
    boxed = taught(run)[second]
    assert boxed.within == ((0, 0, 42, 64),) and taught(run)[third].spots == ()
    assert [spot.kind for spot in boxed.spots].count("dust") == 1
    for x, y in ((spot.x, spot.y) for spot in boxed.spots if spot.kind == "object"):
        assert x <= 42 and np.hypot(*(np.array(centres[second]) - (x, y)).T).min() < 4
    assert len(boxed.spots) > 1 and "count" in read_rows(run / "predictions.csv")[0]


def test_objects_that_stay_keep_their_outlines(discs):
    run, centres = discs
    twinlens.refit(run, points=run.parent / "outlines")
    earlier = taught(run)["0.png"]
    gone, *staying = earlier.spots
    with page_of(run) as page:
        page.wait()
        kind = gone.kind
        spots = [Spot(kind, 22, 22), *(spot._replace(sides=None) for spot in staying[::-1])]
        page.mark(0, spots, [], confirm=True)
        with pytest.raises(twinlens.InputError, match=r"outside 0\.png"):
            page.mark(0, [Spot(kind, 70, 2)], [], confirm=False)
        page.rename(kind, "disc")
    now = taught(run)["0.png"]
    before, after = earlier.outlines(), now.outlines()
    assert now.spots[1:] == tuple(spot._replace(kind="disc") for spot in staying[::-1])
    assert all(np.array_equal(after == 8 - number, before == number) for number in range(2, 7))
    assert after[22, 22] == UNKNOWN and {*after[before == 1].tolist()} <= {0, UNKNOWN}
    assert len(centres) == len(read_rows(run / "predictions.csv"))
