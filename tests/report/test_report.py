"""The report of whole runs, read as a file and in Chromium."""

import base64
import io
import json
import re
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest
from browser import PHONE, chromium, visit
from PIL import Image
from systems import file_name
from tiny_runs import COLOURS, QUICK, colour_images, read_rows, tiny_encoder, write_labels

import twinlens
from twinlens import cli
from twinlens.pages.report import fit as fit_report

SCRIPT = "<script>alert(1)</script>"
CLASS_OF = {"red": SCRIPT, "green": "\"'><img src=x onerror=alert(2)>", "blue": "{{ 7 * 7 }} &lt;"}
ODD_FILE = file_name("<!--<img src=x onerror=alert(3)> &amp;.png")
BROKEN_FILE = file_name("<b>broken.png")
TINY_VIT = ["encoder.width=16", "encoder.depth=1", "encoder.heads=2", "encoder.patch_size=8"]


def text_of(run):
    return (run / "report.html").read_text(encoding="utf-8")


def sections(run):
    return re.findall(r'<section id="(\w+)"', text_of(run))


def colour_of(address):
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))
    return list(COLOURS)[pixels.mean(axis=(0, 1)).argmax()]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder") / "model")


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, encoder):
    """A run with awkward names, a broken file, a wrong label (003.png is red) and a test."""
    root = tmp_path_factory.mktemp("labelled")
    truth = colour_images(root / "images", each=30)
    (root / "images" / "088.png").rename(root / "images" / ODD_FILE)
    (root / "images" / BROKEN_FILE).write_bytes(b"not an image")
    given = dict(list(truth.items())[:18]) | {"003.png": "blue"}
    write_labels(root / "labels.csv", [(name, CLASS_OF[c]) for name, c in given.items()])
    tested = colour_images(root / "test", each=4, seed=1) | {"000.png": "green"}
    write_labels(root / "test.csv", [(f"test/{n}", CLASS_OF[c]) for n, c in tested.items()])
    tables = {"labels": root / "labels.csv", "test": root / "test.csv"}
    twinlens.fit(root / "images", out=root / "run", encoder=str(encoder), **tables, **QUICK)
    return root / "run"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def opened(browser, labelled):
    with visit(browser, (labelled / "report.html").as_uri()) as seen:
        yield seen
        assert not seen.faults


def test_the_verdict_comes_first_and_every_part_follows(opened, labelled):
    summary = json.loads((labelled / "summary.json").read_text())
    assert sections(labelled) == [
        *("verdict", "mistakes", "decisions", "findings", "classes", "test", "map", "prototypes"),
        *("views", "curves", "skipped", "settings"),
    ]
    top = opened.page.text_content("#verdict")
    assert all(line in top for line in summary["verdict"]["text"].splitlines())
    assert f"{summary['test']['accuracy']:.1%}" in top
    assert opened.page.text_content("#settings .command code") == summary["command"]
    assert opened.page.evaluate("[...document.images].every(i => !i.src || i.naturalWidth > 0)")
    assert not opened.faults


def test_each_class_shows_its_own_images_and_its_least_sure_ones(opened, labelled):
    predictions = read_rows(labelled / "predictions.csv")
    counts = Counter(row["label"] for row in predictions)
    shown = opened.page.eval_on_selector_all(
        ".class",
        """rows => rows.map(row => [row.querySelector("h3").textContent, row.innerText,
            ...[...row.querySelectorAll(".strip")].map(strip =>
                [...strip.querySelectorAll("img")].map(image => [image.alt, image.src]))])""",
    )
    assert [name for name, *_ in shown] == sorted(CLASS_OF.values())
    for name, text, typical, doubtful in shown:
        assert f"{counts[name]} images" in text
        assert {CLASS_OF[colour_of(address)] for _, address in typical} == {name}
        sure = {
            row["path"]: float(row["confidence"]) for row in predictions if row["label"] == name
        }
        assert [sure[path] for path, _ in doubtful] == sorted(sure.values())[:6]


def test_the_wrong_label_the_test_mistake_and_the_broken_file_are_named(opened):
    suspects = opened.page.inner_text("#findings .suspects")
    assert "003.png" in suspects and f"Looks like {SCRIPT}" in suspects
    cells = opened.page.locator(".confusion :is(.right, .wrong)").all_inner_texts()
    assert cells == ["4", "1", "·", "·", "3", "·", "·", "·", "4"]  # green, red, blue
    assert BROKEN_FILE in opened.page.inner_text("#skipped")


def test_pointing_at_a_mark_shows_its_image_and_name_as_text(opened):
    page = opened.page
    page.locator(".legend button", has_text=CLASS_OF["green"]).click()
    assert 25 <= page.locator(".marks").first.locator("use:not(.faded)").count() <= 35
    page.locator(".marks").last.locator("use").last.hover(force=True)
    assert page.inner_text("#tip code") == ODD_FILE
    assert page.inner_text("#tip strong") == CLASS_OF["green"]
    assert colour_of(page.get_attribute("#tip img", "src")) == "green"
    page.click("[data-show=pictures]")
    pictures = page.eval_on_selector_all(".mosaic img", "all => all.map(image => image.src)")
    assert {colour_of(address) for address in pictures} == {"green"}
    assert not opened.faults


def test_the_page_fits_a_phone_and_has_a_dark_look(browser, labelled):
    address = (labelled / "report.html").as_uri()
    with visit(browser, address, PHONE, color_scheme="dark", has_touch=True) as seen:
        assert seen.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        background = seen.page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 40
        seen.page.locator(".class img").first.tap()
        assert seen.page.is_visible("#viewer img")
        assert not seen.faults


def test_the_policy_stops_a_script_that_got_into_the_page(browser, labelled, tmp_path):
    tampered = tmp_path / "report.html"
    tampered.write_text(text_of(labelled).replace("<main>", f"<main>{SCRIPT}"), encoding="utf-8")
    with visit(browser, tampered.as_uri()) as seen:
        assert not seen.dialogs
        assert any("Content Security Policy" in error for error in seen.errors)


def test_refit_needs_neither_the_images_nor_a_new_layout(tmp_path, encoder, monkeypatch):
    truth = colour_images(tmp_path / "images", each=7)
    (tmp_path / "images" / "020.png").unlink()
    run = tmp_path / "run"
    twinlens.fit(tmp_path / "images", out=run, encoder=str(encoder), **QUICK)
    assert sections(run) == [
        "verdict",
        "groups",
        "map",
        "prototypes",
        "views",
        "curves",
        "settings",
    ]
    assert "20 images are ready to be labelled" in text_of(run)

    shutil.rmtree(tmp_path / "images")
    monkeypatch.setattr(fit_report, "lay_out", lambda *_: pytest.fail("The map was not kept."))
    twinlens.refit(run, labels=write_labels(tmp_path / "labels.csv", list(truth.items())[:3]))
    assert "too few labels to tell" in text_of(run)
    pictures = re.findall(r'<img src="([^"]+)" alt="(\d+\.png)"', text_of(run))
    assert len(pictures) > 10 and all(colour_of(src) == truth[name] for src, name in pictures)


def test_without_training_there_is_one_map_and_outside_labels_are_on_it(tmp_path, encoder):
    colour_images(tmp_path / "images", each=20)
    colour_images(tmp_path / "labels", each=4, seed=2, in_classes=True)
    shutil.rmtree(tmp_path / "labels" / "blue")
    run, labels = tmp_path / "run", tmp_path / "labels"
    twinlens.fit(tmp_path / "images", out=run, labels=labels, encoder=str(encoder), steps=0)
    page = text_of(run)
    assert sections(run) == ["verdict", "decisions", "findings", "classes", "map", "settings"]
    assert page.count('class="marks"') == 1
    marks = json.loads(re.search(r'id="marks">(.*?)</script>', page, re.S)[1])
    own = [(["green", "red"][kind], colour_of(src)) for kind, note, _, src in marks[60:]]
    assert len(own) == 8 and all(label == colour for label, colour in own)
    findings = page.split('<section id="findings">')[1].split("</section>")[0]
    assert {colour_of(src) for src in re.findall(r'<img src="([^"]+)"', findings)} == {"blue"}


def test_labels_without_signal_give_a_warning_and_no_advice_to_use_the_model(tmp_path, encoder):
    names = list(colour_images(tmp_path / "images", each=12))
    rows = [(name, "abc"[number // 12]) for number, name in enumerate(names)]
    labels, run = write_labels(tmp_path / "labels.csv", rows), tmp_path / "run"
    twinlens.fit(tmp_path / "images", out=run, labels=labels, encoder=str(encoder), steps=0)
    top = text_of(run).split('<section id="verdict"')[1].split("</section>")[0]
    assert "<h1>It does no better than guessing" in top and "no better than chance" in top
    assert "predict" not in top and "findings" not in sections(run)


def test_hundreds_of_classes_of_noise_with_long_names_stay_under_10_mb(tmp_path, encoder):
    generator, rows = np.random.default_rng(0), []
    (tmp_path / "images").mkdir()
    for number in range(1300):
        name = f"{'&' * 150}{number}.bmp"
        noise = generator.integers(0, 256, (96, 96, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / "images" / name)
        rows.append((name, f"{'<' * 150}{number}"))
    labels, run = write_labels(tmp_path / "labels.csv", rows[:300]), tmp_path / "run"
    twinlens.fit(tmp_path / "images", out=run, labels=labels, encoder=str(encoder), steps=0)
    assert (run / "report.html").stat().st_size < 10_000_000
    assert text_of(run).count('<article class="class">') == 300
    assert "of the 1,300 images" in text_of(run)


def test_pretrain_has_a_report_whose_command_repeats_the_run(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_images(tmp_path / "images", each=8, in_classes=True)
    colour_images(tmp_path / "others", each=3, seed=1, in_classes=True)
    run, knn = tmp_path / "run", {"knn_train": "images", "knn_test": "others"}
    options = {"steps": 2, "batch_size": 8, "set": TINY_VIT, "seed": 3, "me_max": False}
    twinlens.pretrain("images", recipe="msn-cifar", out=run, **options, **knn)
    assert sections(run) == [
        "verdict",
        "groups",
        "map",
        "prototypes",
        "views",
        "curves",
        "settings",
    ]
    with visit(browser, (run / "report.html").as_uri()) as seen:
        assert seen.page.locator(".mosaic").count() == 2
        assert seen.page.locator(".prototypes figure").count() >= len(COLOURS)
        assert "Masked view" in seen.page.inner_text("#views")
        assert "kNN accuracy" in seen.page.inner_text("#curves")
        assert not seen.faults
        command = seen.page.text_content("#settings .command code")
    assert cli.main(shlex.split(command)[1:]) == 0
    weights = [folder / "model" / "model.safetensors" for folder in (run, tmp_path / "NEW")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
