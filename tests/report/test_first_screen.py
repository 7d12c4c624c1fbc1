"""The report's first screen: its words against its figures, and its use by keyboard and phone."""

import json
import re
import shlex

import numpy as np
import pytest
import tyro
from audited_runs import SHARES, tinted
from browser import DESKTOP, PHONE, chromium, visit
from PIL import Image
from tiny_runs import QUICK, read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.verbs import settings_class

JARGON = r"encoder|embedding|prototype|adapt|cross-valid|logistic|MSN|\bviews?\b|\bloss\b|\bsteps\b"
KINDS = ["good", "weak", "chance", "few", "unlabelled"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made, generator = tinted(tmp_path_factory), np.random.default_rng(0)
    found = {kind: made.copy(tmp_path_factory.mktemp(kind)) for kind in KINDS}
    asked = {"audit": made.drawn(found["good"], 250), "max_error": 0.05, "recall": "blue=0.9"}
    twinlens.refit(found["good"], labels=made.root / "labels.csv", **asked)
    for kind, noise in (("weak", 0.45), ("chance", 1)):
        rows = [
            (name, generator.choice(list(SHARES)) if generator.random() < noise else label)
            for name, label in list(made.truth.items())[:120]
        ]
        twinlens.refit(found[kind], labels=write_labels(found[kind].parent / "l.csv", rows))
    twinlens.refit(
        found["few"], labels=made.table(found["few"].parent / "l.csv", made.few_of_each(1))
    )
    return found


def numbers(text):
    return set(re.findall(r"\d[\d,.]*\d%?|\d%?", text))


def numbers_in(value):
    """Every way in which the page may spell a figure of the summary."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return {*(n for part in parts for n in numbers_in(part)), str(len(value))}
    if isinstance(value, float):
        return {f"{value:.0%}", f"{value:.1%}"}
    return {f"{value:,}"} if isinstance(value, int) else set()


@pytest.mark.parametrize("kind", KINDS)
def test_the_words_follow_from_the_figures(browser, runs, kind):
    summary = json.loads((runs[kind] / "summary.json").read_text())
    with visit(browser, (runs[kind] / "report.html").as_uri()) as seen:
        page = seen.page
        headline, quality, wrong = map(page.inner_text, ("h1", "#quality", "#wrong"))
        cards = [text.split("\n") for text in page.locator(".figures .card").all_inner_texts()]
        figures = page.inner_text(".figures")
        commands = page.locator("#next code").all_text_contents()
        words = " ".join([page.inner_text("nav"), headline, quality, wrong, figures])
        below = page.evaluate("document.querySelector('.answers').getBoundingClientRect().bottom")
        rest = " ".join(page.locator("section:not(#verdict)").all_text_contents())
        assert not seen.faults
    assert below <= DESKTOP["height"] and not re.search(JARGON, words, re.I)
    for verb, *flags in (shlex.split(command)[1:] for command in commands):
        assert tyro.cli(settings_class(verb), args=flags)
    assert commands and numbers(quality + wrong) <= numbers(figures + rest)
    shown = {
        key: summary.get(key) for key in ("audit", "estimate", "mistakes", "decisions", "findings")
    }
    if kind == "good":
        shown["to review"] = summary["decisions"]["max_error"]["review"] / summary["images"]
    assert numbers(re.sub(r"\d+\.png", "", quality + wrong)) <= numbers_in(shown)
    assert ("no better than" in headline + quality) == (kind == "chance")
    assert any("predict" in command for command in commands) == (kind in ("good", "weak", "few"))
    if kind in ("few", "unlabelled"):
        assert (
            re.search("unknown|too few labels", quality)
            and "%" not in words
            and "none of" not in wrong
        )
        return
    scores, figure = summary.get("audit") or summary["estimate"], {name: v for name, v, _ in cards}
    own, baseline = re.search(r"(\d+%) of its answers.*gets (\d+%), which", quality, re.S).groups()
    assert (own, baseline) == (cards[0][1], figure["The usual method"])
    assert (own, baseline) == (f"{scores['accuracy']:.0%}", f"{scores['baseline_accuracy']:.0%}")
    if abs(scores["accuracy"] - scores["baseline_accuracy"]) < 0.025:
        assert "no clear difference" in quality
    count, among = map(int, re.search(r"gets (\d+) of (\d+)", wrong).groups())
    assert f"{1 - count / among:.0%}" == own
    low, high = {"good": (0.75, 1), "weak": (0.45, 0.75), "chance": (0.15, 0.45)}[kind]
    assert low < scores["accuracy"] < high
    assert ("Counts of the predictions" in rest) == (kind != "good")
    if kind == "weak":  # no all-clear
        assert re.search(r"\d+ \w+ images are called \w+", wrong) and "commonest mistakes" in rest


def test_the_plots_and_shares_show_the_summarys_figures(browser, runs):
    summary = json.loads((runs["good"] / "summary.json").read_text())
    with visit(browser, (runs["good"] / "report.html").as_uri()) as seen:
        page = seen.page
        for row in page.locator(".shares tbody tr").all():
            own = summary["classes"][row.locator("th").inner_text()]
            spelled = (f"{share:.1%}" for share in (own["share"], *own["share_interval"]))
            assert numbers(" ".join(row.locator("td").all_inner_texts()).replace("%", "% ")) == {
                str(own["predicted"]),
                *spelled,
            }
        for figure in page.locator("#decisions .curves figure").all():
            name, dot = figure.locator("h3").inner_text(), figure.locator(".chosen")
            x, y = (float(dot.get_attribute(each)) for each in ("cx", "cy"))
            assert (x - 52) / 270 == pytest.approx(summary["audit"]["recall"][name], abs=0.002)
            assert (158 - y) / 148 == pytest.approx(summary["audit"]["precision"][name], abs=0.002)
        assert page.locator("#decisions .curves figure").count() == 3
        dot, limit = (
            page.locator(f"#review-plot .{e}").bounding_box() for e in ("chosen", "limit")
        )
        assert dot["y"] + dot["height"] / 2 > limit["y"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_fits_a_phone(browser, runs, kind):
    with visit(browser, (runs[kind] / "report.html").as_uri(), PHONE) as seen:
        assert seen.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Trained by the clock, on 43 classes of 300 px images with long names."""
    root, generator, rows = tmp_path_factory.mktemp("large"), np.random.default_rng(0), []
    (root / "images").mkdir()
    for number, colour in enumerate(generator.integers(0, 256, (43, 3)).repeat(3, axis=0)):
        rows.append((f"{'long name ' * 12}{number:03d}.png", f"class number {number // 3}"))
        image = Image.new("RGB", (300, 300), tuple(colour))
        image.putpixel((number, 0), tuple(255 - colour))  # or a class's images would be one
        image.save(root / "images" / rows[-1][0])
    labels, encoder = write_labels(root / "labels.csv", rows[::3]), tiny_encoder(root / "encoder")
    flags = QUICK | {"steps": None, "time": 6, "keep": "both"}
    twinlens.fit(root / "images", out=root / "run", labels=labels, encoder=encoder, **flags)
    return root / "run"


def test_a_gallery_opens_large_by_keyboard_and_its_name_can_be_copied(browser, large):
    names = {row["path"] for row in read_rows(large / "predictions.csv")}
    permissions = ["clipboard-read", "clipboard-write"]
    with visit(browser, (large / "report.html").as_uri(), permissions=permissions) as seen:
        page, keys = seen.page, seen.page.keyboard
        for _ in range(30):
            keys.press("Tab")
            if page.evaluate("document.activeElement.matches('.class img')"):
                break
        first = page.evaluate("document.activeElement.dataset.name")
        keys.press("ArrowRight")
        keys.press("Enter")
        second, picture = page.inner_text("#viewer code"), page.locator("#viewer img")
        assert {first, second} <= names and first != second
        assert (
            picture.evaluate("i => i.naturalWidth") == 300
            and picture.bounding_box()["height"] > 400
        )
        keys.press("ArrowLeft")
        keys.press("Enter")  # on Copy
        page.wait_for_selector("#viewer >> text=Copied")
        assert page.evaluate("navigator.clipboard.readText()") == first
        keys.press("Escape")
        assert page.evaluate("document.activeElement.matches('.class img')")
        page.focus(".plane > svg")
        keys.press("ArrowRight")
        keys.press("Enter")
        assert page.inner_text("#viewer code") in names and not seen.faults


def test_every_class_of_the_legend_shows_on_a_phone(browser, large):
    with visit(browser, (large / "report.html").as_uri(), PHONE) as seen:
        frame = seen.page.locator(".legend").bounding_box()
        boxes = [each.bounding_box() for each in seen.page.locator(".legend button").all()]
    assert len(boxes) == 43
    assert all(box["y"] + box["height"] <= frame["y"] + frame["height"] + 1 for box in boxes)
    assert all(0 <= box["x"] <= PHONE["width"] - box["width"] for box in boxes)


def test_steps_and_times_have_one_figure_each(browser, large):
    summary = json.loads((large / "summary.json").read_text())
    with visit(browser, (large / "report.html").as_uri()) as seen:
        text = seen.page.inner_text("main")
        times = seen.page.locator(".stages td:nth-child(2)").all_inner_texts()
    assert set(re.findall(r"([\d,]+) (?:training )?steps", text)) == {f"{summary['steps']:,}"}
    *stages, total = (int(each.removesuffix("s")) for each in times)
    assert sum(stages) == total == round(summary["seconds"])
