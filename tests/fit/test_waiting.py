"""What `fit` leaves out to save time: measurements that it has, useless steps."""

import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from tiny_runs import colour_images

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.frozen import freeze
from twinlens.training.adapt import measuring, plateau
from twinlens.training.adapt.plateau import UntilPlateau
from twinlens.training.adapt.start import Start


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
