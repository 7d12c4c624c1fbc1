"""Regions, painted in a real browser."""

import base64
import io
import shutil

import numpy as np
import pytest
from browser import PHONE
from marking_pages import add_name, ask, drag, marking, on_screen, press, settle, shown, taught
from PIL import Image
from tiny_runs import page_of, read_rows

import twinlens
from twinlens.data.marks.marks import UNMARKED

OVERLAY = ".leaflet-answer-pane img"
ODD = "<b>=cell</b>"


def names_at(marks, *places):
    names = {each.number: each.name for each in marks.legend}
    return [names.get(marks.numbers()[y, x]) for x, y in places]


def overlay(page):
    png = base64.b64decode(page.get_attribute(OVERLAY, "src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


@pytest.fixture
def halves(cells, tmp_path):
    """Large images that are red on the left and green on the right, read in tiles."""
    (images := tmp_path / "halves").mkdir()
    for number in range(3):
        pixels = np.random.default_rng(number).integers(0, 60, (600, 1100, 3), np.uint8)
        pixels[:, :550, 0] += 150
        pixels[:, 550:, 1] += 150
        Image.fromarray(pixels).save(images / f"{number}.png")
    cells.fit(images, out=tmp_path / "tiled", tile=320)
    return tmp_path / "tiled"


def test_strokes_survive_a_kill_and_make_a_model(browser, run):
    from playwright.sync_api import expect

    with marking(browser, run, "regions") as page:
        page.keyboard.type(f"{ODD}\nsure\n")  # whose letters are no commands
        expect(page.locator("#classes .name")).to_have_text(["background", ODD, "sure"])
        press(page, "Escape", "u", "2", *"]" * 8)
        name = shown(page)
        drag(page, (10, 10), (10, 50))
        expect(page.locator(OVERLAY)).to_have_count(0)
        press(page, "1")
        drag(page, (50, 10), (50, 50))
        before = overlay(page)
        assert before[30, 10].tolist() != before[30, 50].tolist()
        press(page, "e")
        drag(page, (5, 30), (15, 30))
        press(page, "o")
        expect(page.locator(".leaflet-answer-pane")).to_have_css("opacity", "0")
    marks = taught(run)[name]
    assert marks.numbers().shape == (64, 64) and np.mean(marks.numbers() == UNMARKED) > 0.8
    places = (10, 20), (10, 30), (50, 30), (30, 30)
    assert names_at(marks, *places) == [ODD, None, "background", None]

    with marking(browser, run) as page:
        assert shown(page) != name
        press(page, "u")
        assert shown(page) == name and np.array_equal(overlay(page), before)
        press(page, "Control+z", "Control+y")
        page.click("#manage")
        page.fill("#new-name", "ground")
        press(page, "Enter")
        page.click("#save")
        expect(page.locator("#verdict")).to_be_visible(timeout=60_000)
        expect(page.locator("#next")).to_contain_text("in the browser")
    assert names_at(taught(run)[name], *places) == [ODD, ODD, "ground", None]
    assert {"area(ground)", f"area({ODD})"} < read_rows(run / "predictions.csv")[0].keys()


def test_strokes_lie_on_masks_and_test_images_are_never_shown(browser, cells, run, tmp_path):
    from playwright.sync_api import expect

    masks = shutil.copytree(cells.masks["masks"], tmp_path / "masks")
    (test := tmp_path / "test").mkdir()
    tested = min(masks.iterdir())
    tested.rename(test / tested.name)
    twinlens.refit(run, **cells.masks | {"masks": masks}, test=test)
    name, earlier = next(iter(taught(run).items()))
    with marking(browser, run, refusals=1) as page:
        expect(page.locator(OVERLAY)).to_have_count(1)
        expect(page.locator("#verdict")).to_be_visible()
        press(page, "i")
        expect(page.locator("#listed button")).to_have_count(11)
        expect(page.locator(f"#listed [title^='{tested.stem}']")).to_have_count(0)
        page.check("#only-marked")
        expect(page.locator("#listed button")).to_have_count(4)
        page.click(f"#listed [title='{name}']")
        page.click("#manage")
        page.click("#remove")
        expect(page.locator("#problem")).to_contain_text("The run's test has")
        add_name(page, "dust")
        drag(page, (20.5, 20.5), (40.5, 20.5))
        expect(page.locator("#verdict")).to_be_hidden()
    changed = taught(run)[name].numbers() != earlier.numbers()
    assert changed[20, 20:41].all() and not changed[23:].any()
    assert names_at(taught(run)[name], (30, 20)) == ["dust"]

    twinlens.refit(run, masks=masks, classes=cells.masks["classes"])
    assert taught(run)[name] == earlier
    assert any("dust" in each.read_text() for each in run.glob("earlier-tables/*/classes.txt"))


def test_a_large_image_by_touch_and_pen(browser, halves):
    from playwright.sync_api import expect

    with marking(browser, halves, "regions", PHONE, has_touch=True, is_mobile=True) as page:
        device, name = page.context.new_cdp_session(page), shown(page)

        def touch(*frames):
            for at, frame in enumerate([*frames, []]):
                kind = "touchEnd" if not frame else "touchMove" if at else "touchStart"
                points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(frame)]
                device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            settle(page)

        def pen(*places):
            points = on_screen(page, *places)
            for kind, (x, y) in zip(("Pressed", "Moved", "Released"), points, strict=True):
                event = {"type": f"mouse{kind}", "x": x, "y": y, "button": "left", "clickCount": 1}
                device.send("Input.dispatchMouseEvent", event | {"pointerType": "pen"})
            settle(page)

        touch(*([each] for each in on_screen(page, (200, 100), (200, 300), (200, 500))))
        add_name(page, "green")
        pen((900, 100), (900, 500), (900, 500))
        expect(page.locator(OVERLAY)).to_have_count(15)
        sides = page.locator(OVERLAY).evaluate_all("all => all.map(e => e.width * e.height)")
        (left, top), (right, bottom) = on_screen(page, (0, 0), (1100, 600))
        assert sum(sides) == pytest.approx((right - left) * (bottom - top), rel=0.02)

        painted, (x, y) = taught(halves), on_screen(page, (550, 300))[0]
        touch(*([(x + d - 20 - 5 * d, y), (x + d + 20 + 5 * d, y)] for d in (0, 8, 16)))
        (left_now, _), (right_now, _) = on_screen(page, (0, 0), (1100, 600))
        assert right_now - left_now == pytest.approx(5 * (right - left), rel=0.05)
        assert on_screen(page, (550, 300))[0][0] == pytest.approx(x + 16, abs=4)
        touch([(x, y)], [(x - 30, y)], [(x - 60, y)])  # beside a pen, a finger moves the image
        assert on_screen(page, (0, 0))[0][0] == pytest.approx(left_now - 60, abs=2)
        assert taught(halves) == painted
        tile = page.get_attribute("[data-path^='/pixels'][data-path$='/0/1/0']", "src")
        sent = page.request.get(page.url.partition("/?")[0] + tile).body()
        original = np.asarray(Image.open(halves.parent / "halves" / name))
        assert np.array_equal(np.asarray(Image.open(io.BytesIO(sent))), original[:512, 512:1024])
    places = (200, 300), (900, 300), (550, 300)
    assert names_at(painted[name], *places) == ["background", "green", None]


def test_quick_strokes_all_count_and_bad_ones_are_refused(browser, run):
    with marking(browser, run, "regions") as page:
        name, home = shown(page), page.url.replace("/?", "/actions/paint?")
        for x, y in on_screen(page, *((5.5 + 5 * n, 30.5) for n in range(10))):
            page.mouse.click(x, y)
        settle(page)
        painted = taught(run)
        drag(page, (10, 10), (30, 30), button="right")
        stroke = {"id": 0, "name": "background", "width": 3, "path": [[1, 1]]}
        for bad in {"name": "x"}, {"width": 0}, {"path": []}, {"path": [[1, "2"]]}, {"id": 99}:
            assert page.request.post(home, data=stroke | bad).status in (400, 404)
    assert taught(run) == painted
    assert {*names_at(painted[name], *((5 + 5 * n, 30) for n in range(10)))} == {"background"}


def test_other_verbs_keep_the_marks(cells, tmp_path):
    cells.fit(cells.images, out=(run := tmp_path / "run"))
    ask(run, "regions")
    with page_of(run) as page:
        across = np.array([[5.0, 5], [60, 5]])
        page.add_name("cytoplasm")
        for position in 0, 1:
            page.stroke(position, "background", across, 3)
            page.stroke(position, "cytoplasm", across + 30, 3)
    painted = taught(run)
    assert cells.fit(cells.images, out=run)["question"] == "regions"
    assert not {each.path for each in twinlens.suggest(run, count=5)} & painted.keys()
    twinlens.add(run, cells.root / "test")
    cells.fit(cells.images, out=run, overwrite=True)
    summary = twinlens.refit(run)
    assert taught(run) == painted and summary["settings"]["masks"] == str(run)
    cells.fit(cells.images, out=tmp_path / "again", masks=run)
    assert taught(tmp_path / "again") == painted
