"""What `fit` leaves out to save time: measurements that it has, a losing pass, useless steps."""

import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from tiny_runs import colour_images, read_rows, write_labels

import twinlens
from twinlens.adaptation import measuring, plateau
from twinlens.adaptation.budget import Budget
from twinlens.adaptation.plateau import UntilPlateau
from twinlens.adaptation.start import Start
from twinlens.datasets.discovery import find_images
from twinlens.encoders.frozen import freeze
from twinlens.images.preprocessing import Preprocessing
from twinlens.pipeline import start_trial
from twinlens.questions.classes.question import Classes
from twinlens.runs.fit_run import FitRun
from twinlens.settings.reading import ReadingSettings
from twinlens.system.hardware import choose_hardware


def test_measurements_are_remembered_for_what_they_depend_on(colours, tmp_path, monkeypatch):
    monkeypatch.setenv("TWINLENS_CACHE", str(tmp_path / "cache"))
    pool, hardware = shutil.copytree(colours.pool, tmp_path / "pool"), choose_hardware("fp32")
    encoder, reading = twinlens.load(colours.encoder).encoder, ReadingSettings()

    def measure(seconds):
        """On a machine on which any pass takes so long."""
        start = Start(encoder, freeze(encoder, hardware), hardware, hardware)
        images = find_images([pool], reading).images
        found = measuring.Measurements(start, images, Preprocessing(16), reading, (16, 32))
        with mock.patch.object(measuring, "timed", lambda work, _: (work(), seconds)):
            return found.frozen_seconds(32), found.likeness(), found.symmetries()

    first = measure(1.0)
    with mock.patch.object(measuring, "stream_pixels", side_effect=AssertionError):
        assert measure(2.0) == (2 * first[0], *first[1:])  # the machine has slowed down
    with mock.patch.object(
        measuring, "stream_pixels", wraps=measuring.stream_pixels
    ) as reading_again:
        assert measure(4.0) == (4 * first[0], *first[1:]) and reading_again.called  # it is busy
    colour_images(pool, seed=5)
    other_images = measure(2.0)[1]
    with torch.no_grad():
        encoder.backbone.norm.bias += 1
    assert len({first[1], other_images, (last := measure(2.0))[1]}) == 3
    for file in (tmp_path / "cache").rglob("*.json"):
        file.write_text("{")
    assert measure(2.0) == last
    monkeypatch.setenv("TWINLENS_CACHE", str(colours.labels))  # nothing can be written there
    assert measure(2.0) == last


def test_a_fit_plans_before_it_imports_what_only_its_results_need():
    code = "import sys, twinlens.jobs.fit as fit, twinlens.questions.regions.question"
    code += "; sys.exit(any(name in sys.modules for name in ('sklearn', 'scipy.stats')))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("levels_at", "ends"), [(40, range(240, 600)), (10**6, [2000])])
def test_training_ends_once_its_loss_is_level(levels_at, ends):
    """The loss falls as measured on real sets: by 0.6 of its noise with each doubling."""
    noise, told, done, steps = np.random.default_rng(0), [], 0, 2000

    def loss():
        return torch.tensor(noise.normal(-0.6 * np.log2(min(done, levels_at))))

    pace = UntilPlateau(lambda _, steps: steps, loss, told.append)
    while done < steps:
        done += 1
        steps = pace(done, steps)
    assert done in ends and told == [done // 2] * (done < 2000)


def test_a_fit_that_ends_early_says_so_and_its_steps_repeat_it(colours, tmp_path):
    flags = {"keep": "adapted", "start_size": 16, "precision": "fp32"}
    with mock.patch.multiple(plateau, _FEWEST_STEPS=20, _LEAST_GAIN=1e9):
        summary = colours.fit(tmp_path / "early", steps=None, time="1h", **flags)
    assert summary["steps"] == 40 and "stopped helping by step 20" in summary["notices"][0]
    colours.fit(tmp_path / "exact", steps=40, **flags)
    early, exact = (np.load(tmp_path / n / "embeddings/adapted.npy") for n in ("early", "exact"))
    np.testing.assert_array_equal(early, exact)


@pytest.fixture
def larger_start(colours, tmp_path, monkeypatch):
    """A fit whose plan gives the start 32 px beside the training's 16."""
    monkeypatch.setattr(start_trial, "_UNLABELLED", 8)
    monkeypatch.setattr(Budget, "_start", lambda *_: 32)
    monkeypatch.setattr("twinlens.adaptation.resolution.size_ladder", lambda _: [16, 32])
    monkeypatch.setattr("twinlens.adaptation.probes.is_familiar", lambda _: False)
    monkeypatch.setattr("twinlens.adaptation.planning.Planner._try_sizes", lambda *_: None)
    real = Budget.with_training
    monkeypatch.setattr(Budget, "with_training", lambda b, sizes, *rest: real(b, [16], *rest))
    labels = dict(list(colours.truth.items())[:16]) | {colours.test / "red/000.png": "red"}

    def fit(more_labels=()):
        rows = [(colours.pool / name, label) for name, label in [*labels.items(), *more_labels]]
        table = write_labels(tmp_path / "labels.csv", rows)
        return colours.fit(tmp_path / "run", labels=table, size=None, precision="fp32")

    return fit


def start_is_whole(run, colours, size):
    model = twinlens.load(run / "encoders/start", precision="fp32")
    assert model.branches[0].preprocessing.size == size == FitRun.open(run).start.preprocessing.size
    expected = model.embed([colours.pool / name for name in colours.truth])
    np.testing.assert_allclose(np.load(run / "embeddings/start.npy")[:60], expected, atol=1e-4)


def test_a_start_that_holds_its_own_embeds_every_image(larger_start, colours, tmp_path, capsys):
    with (
        mock.patch("twinlens.jobs.fit.cache_tokens", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        larger_start()
    assert larger_start([("017.png", "blue")])["start_size"] == 32  # with another sample
    assert "Trying the starting encoder" in capsys.readouterr().err
    start_is_whole(tmp_path / "run", colours, 32)


def test_a_start_that_loses_stays_small_and_can_still_be_kept(
    larger_start, colours, tmp_path, capsys
):
    run = tmp_path / "run"
    with mock.patch.object(Classes, "best_untuned", return_value="adapted"):
        with (
            mock.patch.object(FitRun, "save_encoder", autospec=True) as saving,
            pytest.raises(KeyboardInterrupt),
        ):
            saving.side_effect = stop_at_the_third(saving)
            larger_start()
        summary = larger_start()
    assert summary["start_size"] == 16 and "--start-size 16" in summary["command"]
    assert "Embedding with the starting encoder" not in capsys.readouterr().err
    start_is_whole(run, colours, 16)
    for keep in ("start", "both"):
        assert twinlens.refit(run, keep=keep)["verdict"]["kept"] == keep
        assert {r["path"]: r["label"] for r in read_rows(run / "predictions.csv")} == colours.truth


def stop_at_the_third(saving, save=FitRun.save_encoder):
    """The start, the adapted encoder, and the start again, half-way through the change."""

    def save_or_stop(*arguments):
        save(*arguments)
        if saving.call_count == 3:
            raise KeyboardInterrupt

    return save_or_stop
