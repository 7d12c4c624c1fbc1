"""The console, the report and the labelling page give one figure for each thing, in plain words."""

import html
import json
import re
import shutil
from pathlib import Path

import pytest
from audited_runs import tinted
from browser import chromium, visit
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.label import LabelSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import percent
from twinlens.jobs.label import open_page
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.demo_images import write_cells, write_fabric
from twinlens.jobs.stages.publishing import publish
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Basis, Finding, Measure, Metric, NextStep, Scorecard
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.runs.summary import Advice

HEADINGS = ["How good is it?", "What does it get wrong?", "What should I do next?"]
JARGON = r"encoder|embedding|patch|\bIoU|AUROC|bf16|held.out|cross-valid|baseline|threshold|is true"
SHARE = r"([\d.]+%)"
SAYINGS = {  # every way in which a sentence, a card or a table gives the thing's value
    "accuracy": rf"{SHARE} of its answers|tags are right in {SHARE}|(?<!ed )accuracy\s+{SHARE}",
    "false_alarms": rf"{SHARE} of (?:the )?(?:good|other) images|false alarms\s+{SHARE}",
    "caught": rf"{SHARE} of the defects|defects caught\s+{SHARE}",
    "mean_iou": rf"overlap(?: by)?\s+{SHARE}|\bmean\s+{SHARE}",
    "baseline": rf"usual method(?: gets)?\s+{SHARE}",
}
BASES = {"audit": "of a random audit", "test": "test images", "estimate": "of your "}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def values_of(thing, text):
    return {"".join(each) for each in re.findall(SAYINGS[thing], text, re.I)}


def three_parts(text):
    """The words under each heading."""
    _, *parts = re.split("|".join(map(re.escape, HEADINGS)), text)
    assert re.findall("|".join(map(re.escape, HEADINGS)), text) == HEADINGS
    return [" ".join(part.replace("See them", "").split()) for part in parts]


def assert_one_figure(browser, capsys, run, flags, expected, has_page=False):
    """`expected` has the part of summary.json, and the key in it, for each thing."""
    capsys.readouterr()
    assert main(["refit", str(run), *map(str, flags)]) == 0
    printed, summary = capsys.readouterr().out, json.loads((run / "summary.json").read_text())
    is_outranked = "test" in summary and all(basis != "test" for basis, _ in expected.values())
    with visit(browser, (run / "report.html").as_uri()) as seen:
        page, first = seen.page, seen.page.inner_text(".answers")
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        texts = [printed, page.inner_text("main")]
        if is_outranked:  # a test beside an audit has its own section and sentence, which say so
            texts[1] = texts[1].replace("".join(page.locator("#test").all_inner_texts()), "")
            texts[1] = re.sub(r"On \d+ test images: .*?\. ", "", texts[1])
        assert not seen.faults
    leads = [printed, first]
    if has_page:
        with open_page(LabelSettings(run)) as (state, address), visit(browser, address) as seen:
            state.wait()
            seen.page.wait_for_selector("#next p")
            texts.append(seen.page.inner_text("body"))
            leads.append(seen.page.inner_text("#estimating"))
    for thing, (basis, key) in expected.items():
        value = percent(summary[basis][key], int(basis == "test"))
        assert [values_of(thing, text) for text in texts] == [{value}] * len(texts), thing
        assert thing == "baseline" or re.search(rf"{value}.*going by .*{BASES[basis]}", printed)
    parts = [three_parts(text.replace(str(run), "RUN")) for text in leads]
    for quality, wrong, steps in parts:
        assert quality == parts[0][0] and wrong.startswith(parts[0][1])
        assert all(each["text"] in steps for each in summary["next"])
        assert not re.search(JARGON, quality + wrong + steps, re.I)
    counts = re.findall(r"gets (\w+) of (\d+)", " ".join(texts))
    assert len(set(counts)) <= 1
    return summary


@pytest.mark.parametrize("tags", [[], ["--tags"]])
def test_whole_images_go_by_the_audit_then_the_test_then_the_labels(
    browser, tmp_path_factory, tmp_path, capsys, tags
):
    made = tinted(tmp_path_factory)
    run, test = made.copy(tmp_path), ["--test", made.root / "test.csv"]
    promises = ["--max-error", 0.1, "--recall", "red=0.8"]
    for basis, flags in (
        ("estimate", lambda: ["--labels", made.root / "labels.csv", *tags]),
        ("test", lambda: [*test, "--audit", made.drawn(run, 10)]),  # too few to tell
        ("audit", lambda: [*test, "--audit", made.drawn(run, 150), *promises]),
    ):
        expected = {"accuracy": (basis, "accuracy"), "baseline": (basis, "baseline_accuracy")}
        summary = assert_one_figure(browser, capsys, run, flags(), expected, basis != "test")
    assert len({summary[basis]["accuracy"] for basis in BASES}) > 1
    assert f"test images: accuracy {summary['test']['accuracy']:.1%}" in summary["verdict"]["text"]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    encoder = tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny", width=32)
    return {"encoder": encoder, "precision": "fp32"}


def test_defects_have_one_rate_of_false_alarms(browser, flags, tmp_path, capsys):
    write_fabric(tmp_path, count=48, side=64)
    twinlens.fit(
        tmp_path / "images", out=(run := tmp_path / "run"), good=tmp_path / "good.csv", **flags
    )
    assert_one_figure(browser, capsys, run, [], {"false_alarms": ("estimate", "false_alarms")})
    test, rates = ["--test", tmp_path / "test"], ("false_alarms", "caught")
    summary = assert_one_figure(browser, capsys, run, test, {e: ("test", e) for e in rates})
    assert summary["test"]["false_alarms"] != summary["estimate"]["false_alarms"]

    twinlens.suggest(run, audit=True, count=40, out=tmp_path / "audit.csv")
    names = [row["path"] for row in read_rows(tmp_path / "audit.csv")]
    rows = [(name, "anomalous" if int(Path(name).stem) % 6 == 2 else "good") for name in names]
    audit = ["--audit", write_labels(tmp_path / "audit.csv", rows), "--recall", "anomalous=0.5"]
    assert_one_figure(browser, capsys, run, test + audit, {e: ("audit", e) for e in rates})


def test_regions_have_one_overlap_and_one_baseline(browser, flags, tmp_path, capsys):
    write_cells(tmp_path, count=12, side=64)
    taught = {"masks": tmp_path / "masks", "classes": tmp_path / "classes.txt"}
    twinlens.fit(tmp_path / "images", out=tmp_path / "run", **taught, **flags)
    test = ["--test", tmp_path / "test-masks", "--test-images", tmp_path / "test"]
    for basis, given in (("estimate", []), ("test", test)):
        expected = {"mean_iou": (basis, "mean_iou"), "baseline": (basis, "baseline_mean_iou")}
        assert_one_figure(browser, capsys, tmp_path / "run", given, expected)


@pytest.mark.parametrize(
    ("share", "digits", "spelled"),
    [
        *((1, 0, "100%"), (0, 1, "0.0%"), (0.994, 0, "99%"), (0.996, 0, "99.6%")),
        *((0.004, 0, "0.4%"), (0.9996, 1, "99.96%"), (1e-7, 0, "0.01%"), (1 - 1e-15, 0, "100%")),
    ],
)
def test_no_share_is_rounded_to_all_or_none(share, digits, spelled):
    assert percent(share, digits) == spelled


def first_screen(run):
    """Its words, and its cards' values by name."""
    page = (run / "report.html").read_text(encoding="utf-8")
    top = page.split('<section id="verdict"')[1].split("</section>")[0]
    cards = re.findall(r'<dt>(.*?)</dt><dd class="value">(.*?)</dd>', top)
    return html.unescape(re.sub("<[^>]*>", "", top)), cards


class Counting:
    """A question that the pages have never heard of. Its `fitted` is its results."""

    def results(self, fitted):
        return fitted


def test_a_question_whose_answer_is_a_count_needs_nothing_of_the_pages(tmp_path_factory, tmp_path):
    run, reading = FitRun.open(tinted(tmp_path_factory).copy(tmp_path)), ReadingSettings()
    error = Metric("mean_error", "Mean error", "A count is off by {} on average", spelling=".1f")
    card = Scorecard(
        headline="12,345 cells counted.",
        kept="start",
        images=600,
        examples=5,
        example_name="dotted images",
        baseline="the mean count",
        leading=[error],
        measures=[
            Measure(error, Basis.HELD_OUT, 5, 9.75, (7.0, 12.0), baseline=30.0),
            Measure(error, Basis.TEST, 40, 3.21, (2.5, 4.0), baseline=11.0),
        ],
        findings=[Finding("{number} images are too crowded, such as {names}.", 2, ["{a}.png"])],
        steps=[Advice("Dot more cells.", "refit", "--points DOTS"), NextStep.PREDICT],
        further={"test": {"cells": 812}},
    )
    counts = [(image.name, at) for at, image in enumerate(run.manifest.own)]
    results = Results(card, predictions=(("path", "count"), counts))
    summary = publish(run, Counting(), results, load_points(run, [], reading, []), reading)

    folder = run.folder.path
    assert summary == json.loads((folder / "summary.json").read_text())
    assert summary["test"] == {
        **{"images": 40, "cells": 812, "baseline_mean_error": 11.0},
        **{"mean_error": 3.21, "mean_error_interval": [2.5, 4.0]},
    }
    assert summary["estimate"]["mean_error"] == 9.75 and summary["labels"] == 5
    printed, (words, cards) = closing_lines(summary, folder), first_screen(folder)
    assert cards == [("Mean error", "3.2"), ("The usual method", "11.0"), ("Dotted images", "5")]
    for text in (printed, words):
        assert "12,345 cells counted." in text and "9.8" not in text
        assert "A count is off by 3.2 on average (probably 2.5 to 4.0), going by 40 test" in text
        assert "The usual method gets 11.0." in text
        assert "2 images are too crowded, such as {a}.png." in text
        assert f"twinlens refit {folder} --points DOTS" in text
    assert list(read_rows(folder / "predictions.csv")[7].items())[1] == ("count", "7")


def test_the_closing_lines_follow_a_run_that_has_moved(tmp_path_factory, tmp_path):
    made = tinted(tmp_path_factory)
    twinlens.refit(made.copy(tmp_path), labels=made.root / "labels.csv")
    moved = Path(shutil.move(tmp_path / "run", tmp_path / "moved"))
    printed = closing_lines(json.loads((moved / "summary.json").read_text()), moved)
    assert (
        f"twinlens predict {moved} NEW_IMAGES" in printed and str(tmp_path / "run") not in printed
    )
