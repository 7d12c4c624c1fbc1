"""Through fit and refit: like is compared with like, and the size follows the evidence."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from tiny_runs import read_rows, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.fit import FitSettings
from twinlens.jobs import demo
from twinlens.jobs.stages.demo_images import write_digits


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    root = tmp_path_factory.mktemp("digits")
    write_digits(root)
    return root


@pytest.mark.parametrize("start_size", [8, 32])
def test_training_that_changes_no_weight_does_not_help(colours, digits, tmp_path, start_size):
    summary = twinlens.fit(
        digits / "images",
        out=tmp_path,
        labels=digits / "labels.csv",
        test=digits / "test",
        encoder=colours.encoder,
        **{"steps": 1, "lr": 1e-12, "size": 8, "start_size": start_size, "precision": "fp32"},
    )
    assert summary["verdict"]["learning"] == "unclear"
    assert "helped" not in summary["verdict"]["text"] + (tmp_path / "report.html").read_text()
    for scores in (summary["estimate"], summary["test"]):
        assert scores["adapted_accuracy"] == pytest.approx(scores["unadapted_accuracy"], abs=0.01)
        assert scores["baseline_size"] == start_size
    if start_size == 32:  # the size alone would have passed for learning
        assert summary["test"]["adapted_accuracy"] > summary["test"]["start_accuracy"] + 0.05


def test_a_released_run_with_two_sizes_claims_nothing_about_learning(colours, tmp_path):
    colours.fit(tmp_path, start_size=32)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["encoders"].pop()["name"] == "unadapted"
    (tmp_path / "run.json").write_text(json.dumps(record))
    summary = twinlens.refit(tmp_path, labels=colours.labels, test=colours.test)
    assert summary["verdict"]["learning"] is summary["test"]["unadapted_accuracy"] is None
    assert "the sizes differ" in summary["verdict"]["text"]


def test_the_baseline_is_the_frozen_class_token_and_is_always_shown(
    colours, digits, tmp_path, capsys
):
    words = ["fit", digits / "images", "--labels", digits / "labels.csv", "--test", digits / "test"]
    words += ["--encoder", colours.encoder, "--out", tmp_path, "--steps", 0, "--size", 32]
    assert main([*map(str, words), "--precision", "fp32", "--features", "cls+mean"]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())

    frozen, rows = (
        twinlens.load(colours.encoder, precision="fp32"),
        read_rows(digits / "labels.csv"),
    )
    known, test = [digits / row["path"] for row in rows], sorted(digits.glob("test/*/*"))
    plain = LogisticRegression(C=30).fit(normalize(frozen.embed(known)), [r["label"] for r in rows])
    expected = plain.score(normalize(frozen.embed(test)), [path.parent.name for path in test])
    assert summary["test"]["baseline_accuracy"] == pytest.approx(expected, abs=0.011)
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    baselines = re.findall(r"The usual method gets ([\d.]+%)", printed + page)
    assert baselines == [f"{summary['test']['baseline_accuracy']:.1%}"] * 2
    assert "<dt>The usual method</dt>" in page and "frozen encoder at 32 px" in page


def test_test_images_overrule_a_doubt_that_the_labels_left(colours, tmp_path, monkeypatch):
    monkeypatch.setattr("twinlens.model.classify.assessment.find_signal", lambda *_: "unproven")
    assert "beats guessing" in colours.fit(tmp_path, steps=0)["verdict"]["text"]
    tested = twinlens.refit(tmp_path, test=colours.test)
    assert "beats guessing" not in tested["verdict"]["text"] and tested["beats_guessing"]


def test_predict_gives_a_corrected_image_its_label(colours, run, tmp_path):
    labels = dict(list(colours.truth.items())[:12]) | {"030.png": "blue"}
    assert colours.truth["030.png"] == "red"
    twinlens.refit(run, labels=write_labels(tmp_path / "corrected.csv", labels.items()))
    found = twinlens.load(run).predict([colours.pool / name for name in labels])
    assert [each.label for each in found] == list(labels.values())


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """Two classes of stripes one pixel wide, which any shrinking turns to the same grey."""
    root, generator = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    (root / "pool").mkdir()
    lines = 60 * (np.arange(32) % 2 * 2 - 1) * np.hanning(32)  # faded, or their ends would show
    for number in range(60):
        pixels = generator.normal(128, 6, (32, 32)) + (lines if number % 2 else lines[:, None])
        pixels += generator.normal(0, 8, (4, 4)).repeat(8, 0).repeat(8, 1)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"pool/{number:02d}.png")
    write_labels(root / "labels.csv", [(f"{n:02d}.png", "ab"[n % 2]) for n in range(32)])
    return root


def test_a_run_says_when_its_size_loses_details(colours, stripes, tmp_path):
    flags = {"labels": stripes / "labels.csv", "steps": 0}
    small = colours.fit(tmp_path / "small", stripes / "pool", size=8, **flags)
    assert "small details are lost" in small["detail"]["text"]
    large = colours.fit(tmp_path / "large", stripes / "pool", size=32, **flags)
    assert large["detail"]["text"] is None
    assert small["estimate"]["accuracy"] < 0.8 < 0.9 < large["estimate"]["accuracy"]


def test_a_default_time_that_is_too_short_grows(colours, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(FitSettings, "default_time", "0.001s")
    summary = colours.fit(tmp_path / "run", steps=None)
    assert "so the run will take about" in capsys.readouterr().err
    assert summary["estimate"]["accuracy"] == 1

    assert colours.fit(tmp_path / "trained", steps=None, keep="adapted")["steps"] > 0

    monkeypatch.setattr(demo._QuickFit, "default_time", "0.001s")
    call = ["demo", "--encoder", str(colours.encoder), "--out"]
    assert main([*call, str(tmp_path / "demo")]) == 0
    assert main([*call, str(tmp_path / "chosen"), "--time", "0.001s"]) == 2
