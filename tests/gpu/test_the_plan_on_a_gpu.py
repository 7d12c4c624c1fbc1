"""What a default `fit` chooses on a GPU. Tiny encoders go by the default names."""

import json
import shlex
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from tiny_runs import QUICK, colour_images, tiny_encoder, write_labels

import twinlens
from twinlens.core.settings.fit import FitSettings
from twinlens.core.system import distributed
from twinlens.core.system.hardware import choose_hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.jobs import fit
from twinlens.jobs.stages.demo_images import write_fabric
from twinlens.jobs.stages.planning import read_inputs
from twinlens.jobs.stages.starting import load_start
from twinlens.pages.plan import choices
from twinlens.training.adapt import planning
from twinlens.training.timed import Clock, Pace

SMALL, BASE = "facebook/dinov2-small", "facebook/dinov2-base"
WIDTHS = {SMALL: 16, BASE: 32}
SHORT = {**QUICK, "replay": "off"}


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    truth = colour_images(root / "images", each=12)
    return SimpleNamespace(
        images=root / "images",
        labels=write_labels(root / "images" / "labels.csv", list(truth.items())[:12]),
        encoders={name: tiny_encoder(root / str(width), width) for name, width in WIDTHS.items()},
    )


@pytest.fixture(autouse=True)
def hub(colours, monkeypatch):
    """The encoders that can be had."""
    offered = dict(colours.encoders)

    def load_encoder(name):
        if name not in offered:
            raise twinlens.InputError(f"Could not download the encoder {name}.")
        return twinlens.load(offered[name]).encoder

    monkeypatch.setattr("twinlens.model.loading.load_encoder", load_encoder)
    return offered


@pytest.fixture
def card(gpu):
    @contextmanager
    def with_free(gigabytes=80):
        memory = int(gigabytes * 1e9), int(80e9)
        with gpu(), mock.patch.object(torch.cuda, "mem_get_info", lambda *_: memory):
            yield

    return with_free


def width_of(run):
    return twinlens.load(run).encoder.spec.options["embed_dim"]


def planned(colours, step_seconds=0.03, each=4, count=10_000, likeness=0.4, **flags):
    """For ten classes of 64 px tiles, on a device that embeds 5,000 of 224 px a second."""
    settings = FitSettings(colours.images, out="unused", labels=colours.labels, **flags)
    inputs, real = read_inputs(settings, None), planning.frozen_pass
    start = load_start(settings, inputs.examples.question, None, choose_hardware())[0]
    seen = SimpleNamespace(shown=inputs.survey.shown, median_size=(64, 64), seconds_per_image=1e-4)

    def frozen_pass(frozen, images, hardware):
        return real(frozen, images, hardware)[0], (images.shape[2] / 224) ** 2 / 5000

    planted = {
        "size_ladder": lambda _: [72, 128, 224],
        "frozen_pass": frozen_pass,
        "mean_likeness": lambda _: likeness,
        "training_seconds": lambda *_: step_seconds / 48 * (72 / 224) ** 2,
        "read_sample": lambda images, _, *how, real=planning.read_sample: real(images, 2, *how),
    }
    images = [inputs.found.images[at % 36] for at in range(count)]
    with mock.patch.multiple(planning, **planted):
        planner = planning.Planner(settings, start, seen, images)
        return planner.choose([*range(10)] * each, count, count, Stopwatch())


@pytest.mark.parametrize("step_seconds", [0.012, 0.165])  # replayed and small; ordinary and large
def test_a_default_plan_is_the_one_that_paid(colours, card, step_seconds):
    with card():
        plan = planned(colours, step_seconds)
    assert (plan.size, plan.start_size, plan.steps, plan.tuning_seconds) == (224, 224, 600, 0)
    assert "the run ends when these are done" in " ".join(choices(plan))


def test_flags_and_more_labels_or_images_change_it(colours, card):
    with card():
        assert planned(colours, each=100).tuning_seconds
        assert planned(colours, tuning_steps=5).tuning_seconds
        assert planned(colours, count=100_000).train_images == 600 * 48
        assert planned(colours, count=960).steps == 20 * 960 / 48
        assert (familiar := planned(colours, likeness=0.15)).size == 224 and not familiar.steps
        assert planned(colours, steps=900).steps == 900
        assert (sized := planned(colours, size=128)).size == 128 and sized.steps == 600
        timed = planned(colours, time="10m")
    assert timed.steps == 4167 and timed.tuning_seconds  # 20 passes


def test_a_cpu_of_the_same_speed_uses_its_time(colours, monkeypatch):
    monkeypatch.setenv("TWINLENS_DEVICE", "cpu")
    plan = planned(colours)
    assert plan.steps == 4167 and plan.tuning_seconds


def test_a_default_fit_takes_the_larger_encoder_and_ends(colours, card, tmp_path, monkeypatch):
    for module in ("planning", "adapting"):
        monkeypatch.setattr(f"twinlens.training.adapt.{module}.BRIEF_ADAPTING", 21 * 4)
    monkeypatch.setattr(fit, "BRIEF_TUNING", 22 * 4)
    monkeypatch.setattr("twinlens.training.tune.work._BATCH", 4)
    flags = {"out": tmp_path, "labels": colours.labels, "keep": "tuned", "batch_size": 4}
    with card():
        summary = twinlens.fit(colours.images, **flags)
    assert (summary["steps"], summary["tuning"]["steps"], summary["notices"]) == (21, 22, [])
    assert width_of(tmp_path) == WIDTHS[BASE] and BASE in " ".join(summary["choices"])
    assert f"--encoder {BASE} --steps 21" in summary["command"]
    closing = fit.describe(FitSettings(colours.images, **flags), summary)
    assert f"twinlens distill {shlex.quote(str(tmp_path))} --out student" in closing


@pytest.mark.parametrize("cause", ["flag", "memory", "offline", "other process", "defects"])
def test_what_keeps_the_small_encoder(colours, card, hub, tmp_path, monkeypatch, cause):
    images, flags = colours.images, {"encoder": SMALL} if cause == "flag" else {}
    if cause == "offline":
        del hub[BASE]
    elif cause == "other process":
        real = distributed.gather_objects
        monkeypatch.setattr(
            distributed, "gather_objects", lambda own: [own, False] if own is True else real(own)
        )
    elif cause == "defects":
        write_fabric(tmp_path, count=24, side=32)
        images, flags = tmp_path / "images", {"good": tmp_path / "good.csv"}
    with card(8 if cause == "memory" else 80):
        summary = twinlens.fit(images, out=tmp_path / "run", steps=0, size=16, **flags)
    assert width_of(tmp_path / "run") == WIDTHS[SMALL] and summary["settings"]["encoder"] == SMALL
    assert (BASE in " ".join(summary["choices"])) == (cause not in ("flag", "defects"))
    assert "distill" not in json.dumps(summary["next"])


@pytest.mark.parametrize("first", [BASE, SMALL])
def test_a_run_keeps_its_encoder_on_another_device(colours, card, hub, tmp_path, first):
    def fit_on(name, **flags):
        with card() if name == BASE else mock.patch.dict("os.environ", TWINLENS_DEVICE="cpu"):
            return twinlens.fit(colours.images, out=tmp_path, **SHORT, **flags)

    other = SMALL if first == BASE else BASE
    stop = mock.patch.object(fit, "adapt", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        fit_on(first)
    hub.clear()
    summary = fit_on(other)
    assert width_of(tmp_path) == WIDTHS[first] and summary["settings"]["encoder"] == first
    assert twinlens.fit(colours.images, out=tmp_path, encoder=first, **SHORT) == summary
    with pytest.raises(twinlens.InputError, match="--encoder was"):
        twinlens.fit(colours.images, out=tmp_path, encoder=other, **SHORT)
    steps = [each["verb"] for each in twinlens.refit(tmp_path, labels=colours.labels)["next"]]
    assert ("distill" in steps) == (first == BASE)


def test_leaving_out_the_encoder_repeats_only_a_default(colours, gpu, tmp_path):
    """Earlier releases stored the small one's name where none was given."""
    flags = {"steps": 0, "size": 16}
    summary = twinlens.fit(colours.images, out=tmp_path / "old", encoder=SMALL, **flags)
    assert twinlens.fit(colours.images, out=tmp_path / "old", **flags) == summary
    twinlens.fit(colours.images, out=tmp_path / "own", encoder=colours.encoders[BASE], **flags)
    with pytest.raises(twinlens.InputError, match="now not given"):
        twinlens.fit(colours.images, out=tmp_path / "own", **flags)


@pytest.mark.parametrize(("most", "expected"), [(600, 600), (10_000, 3000)])
def test_the_pace_follows_steps_that_are_queued_after_a_rehearsal(most, expected):
    """Planned at 55 ms, they take 12. The host learns that only at every tenth."""
    now, done, steps = 4.0, 0, min(int(40 / 0.055), most)
    pace = Pace(Clock(lambda: now, lambda: None, allowed=40, kept_back=0), most)
    while done < steps:
        done, now = done + 1, now + 3e-4
        steps = pace(done, steps)
        now = 4 + 0.012 * done if done == 1 or done % 10 == 0 else now
    assert done == pytest.approx(expected, rel=0.05) and not pace.was_cut
