from types import SimpleNamespace

import pytest
import torch
from sklearn.datasets import load_digits

from twinlens.core.system.hardware import Hardware
from twinlens.training.adapt.budget import Budget, Disk, Speeds, disk_bytes, training_bytes
from twinlens.training.adapt.start import settled_views
from twinlens.training.timed import Clock, Pace, timed

SIZES = [70, 98, 126, 168, 224]
# A pass costs a microsecond a pixel.
SPEEDS = Speeds((70, 70**2 / 1e6), (224, 224**2 / 1e6), 0.006, 0.0, trained_share=1 / 3)


def split(seconds, images=10_000, side=64):
    return Budget(SPEEDS, seconds, images, 32, side).with_training(SIZES, SIZES, None, None)


def test_more_time_buys_steps_and_then_pixels():
    splits = [split(seconds) for seconds in (150, 220, 2000, 36000)]
    assert [each.size for each in splits[:2]] == [70, 70]
    assert splits[0].steps < splits[1].steps
    assert 70 < splits[2].size < splits[3].size == 224


def test_images_with_more_detail_get_more_pixels_sooner():
    assert split(1000, side=500).size > split(1000, side=64).size


def test_the_start_holds_the_detail_if_half_the_time_allows():
    # One pass at 224 px takes 251 s, which is more than the quarter that small images would get.
    assert split(600, images=5000, side=300).start_size == 224
    assert split(600, images=5000, side=64).start_size < 224
    assert split(450, images=5000, side=300).start_size == 168


def test_the_plan_fills_the_time_and_no_more():
    chosen = Budget(SPEEDS, 400, 10_000, 32, 64).with_training([70], [70], None, None)
    planned = 10_000 * 70**2 / 1e6 + chosen.steps * SPEEDS.step(70, 32) + chosen.finishing_seconds
    assert 399 < planned <= 400


def test_without_training_the_largest_affordable_size_is_taken():
    # One pass takes 282 s at 168 px and 502 s at 224 px.
    assert Budget(SPEEDS, 400, 10_000, 32, 64).frozen_only(SIZES).size == 168
    assert Budget(SPEEDS, 700, 10_000, 32, 64).frozen_only(SIZES).size == 224


def test_a_huge_set_trains_on_a_sample_and_keeps_time_for_the_rest():
    chosen = split(9000, images=1_000_000)
    assert chosen.train_images < 1_000_000
    assert chosen.finishing_seconds > (1_000_000 - chosen.train_images) * 70**2 / 1e6


@pytest.mark.parametrize(("gigabytes", "size"), [(500, 224), (50, 224), (30, 168), (5, 70)])
def test_a_fast_device_plans_no_more_than_the_disk_holds(gigabytes, size):
    def tokens(side):
        return 2 * 384 * ((side // 14) ** 2 + 1)

    fast = Speeds((70, 1e-5), (224, 1e-4), 1e-5, 0.0, trained_share=1 / 3)
    disk = Disk(gigabytes * 1e9, lambda side: training_bytes(tokens(side), 768), 200_000)
    found = Budget(fast, 3600, 200_000, 48, 500, disk).with_training(SIZES, SIZES, None, None)
    sizes = found.size, found.start_size
    assert (
        disk_bytes(200_000, sizes, found.train_images, tokens(found.size), 768)[0]
        <= disk.most_bytes
    )
    assert found.size == size and found.train_images >= 20_000
    assert (found.train_images == 200_000) == (gigabytes == 500)


def test_a_gpu_is_timed_without_its_earlier_work_or_its_first_call(monkeypatch):
    gpu = SimpleNamespace(now=0.0, queued=50.0, costs=[7.0, 1.0, 1.0])

    def synchronize():
        gpu.now, gpu.queued = gpu.now + gpu.queued, 0.0

    def work():
        gpu.queued += gpu.costs.pop(0)

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(
        "twinlens.training.timed.time", SimpleNamespace(perf_counter=lambda: gpu.now)
    )
    assert timed(work, Hardware(torch.device("cuda")))[1] == 1.0


@pytest.mark.parametrize(("first_guess", "slows_at"), [(30, None), (500, None), (100, 70)])
def test_the_pace_ends_training_on_time(first_guess, slows_at):
    now, done, steps = 0.0, 0, first_guess
    pace = Pace(Clock(lambda: now, lambda: None, allowed=100, kept_back=0), most=10_000)
    while done < steps:
        now += 3 if slows_at and done >= slows_at else 1
        done += 1
        steps = pace(done, steps)
    assert 98 <= now <= 110
    assert pace.was_cut == bool(slows_at)


def flat(images):
    return images.flatten(1)


def test_digits_may_not_be_turned_or_flipped_and_blobs_may():
    digits = torch.tensor(load_digits().images[:96] / 16).float()[:, None].expand(-1, 3, -1, -1)
    noise = torch.rand(600, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    stained = noise * torch.tensor([1.0, 0.2, 0.6]).view(1, 3, 1, 1)

    def settled(images, asked=(None, None, None)):
        return settled_views(asked, images, flat(images), flat)

    assert settled(digits) == (False, False, "mild")
    assert settled(noise) == (True, True, "strong")
    assert settled(stained) == (True, True, "mild")
    assert settled(noise, (False, None, "none")) == (False, True, "none")
