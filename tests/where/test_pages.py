"""The reports of defects and regions, in a real browser."""

import re

import pytest
from browser import PHONE, chromium, visit
from tiny_runs import read_rows

import twinlens


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.mark.parametrize(
    ("name", "column", "sign"), [("fabric", "score", -1), ("cells", "confidence", 1)]
)
def test_the_worst_come_first_and_the_slider_fades_their_maps(browser, request, name, column, sign):
    run = request.getfixturevalue(name).run
    rows = sorted(read_rows(run / "predictions.csv"), key=lambda row: sign * float(row[column]))
    with visit(browser, (run / "report.html").as_uri(), PHONE) as seen:
        page = seen.page
        assert page.locator(".overlays code").all_inner_texts()[:3] == [r["path"] for r in rows[:3]]
        picture, layer = (page.locator(".layered img").nth(at) for at in (0, 1))
        assert picture.bounding_box() == layer.bounding_box()
        for value, opacity in (("0", "0"), ("100", "1")):
            page.locator("main .slider input").last.fill(value)
            assert layer.evaluate("each => getComputedStyle(each).opacity") == opacity
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert not seen.faults


def test_class_names_stay_text(browser, cells, copy, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "=1+1", 'a,"b"']
    (tmp_path / "classes.txt").write_text("\n".join(names))
    twinlens.refit(run := copy(cells), masks=cells.masks, classes=tmp_path / "classes.txt")
    columns = list(read_rows(run / "predictions.csv")[0])[3:]
    assert [re.fullmatch(r"area\((.*)\)", each)[1] for each in columns] == names
    with visit(browser, (run / "report.html").as_uri()) as seen:
        assert seen.page.locator("#regions .key bdi").all_inner_texts() == names
        assert not seen.faults


def test_the_viewer_names_each_map_has_its_key_and_slider_and_suits_a_phone(browser, cells):
    on_its_side = {"width": PHONE["height"], "height": PHONE["width"]}
    with visit(browser, (cells.run / "report.html").as_uri(), on_its_side) as seen:
        page, viewer = seen.page, seen.page.locator("#viewer")
        page.locator("#overlap .layered img").first.click()
        assert "Your marks" in viewer.inner_text() and "nucleus" in viewer.inner_text()
        page.keyboard.press("ArrowRight")
        assert "Its answer" in viewer.inner_text()
        assert viewer.locator("img").first.bounding_box()["height"] > 300
        viewer.locator("input").fill("0")
        assert viewer.locator(".layer").evaluate("each => getComputedStyle(each).opacity") == "0"
        page.go_back()
        assert not viewer.is_visible() and page.url.endswith("report.html") and not seen.faults


def test_the_scores_can_be_read_on_a_phone(browser, fabric):
    with visit(browser, (fabric.run / "report.html").as_uri(), PHONE) as seen:
        boxes = [each.bounding_box() for each in seen.page.locator(".scores text").all()]
    assert all(box["height"] >= 12 and box["x"] + box["width"] <= PHONE["width"] for box in boxes)
