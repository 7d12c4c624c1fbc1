"""A recorded step repeats the ordinary one, and a step that it would not repeat is not recorded."""

import random
import shutil

import numpy as np
import pytest
import torch
from tiny_runs import colour_images, tiny_encoder, tiny_resnet
from tiny_training import (
    METHODS,
    VIEW,
    ArrayPixels,
    Panoramas,
    TinyEncoder,
    logged,
    relative_error,
    run,
    tiny_method,
    tiny_plan,
)
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import twinlens
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.cache import resident
from twinlens.errors import TwinlensError
from twinlens.methods.base import Method, make_teacher, update_teacher
from twinlens.methods.simsiam import simsiam_loss
from twinlens.training import batches, replay
from twinlens.training.batches import PixelBatches
from twinlens.training.loop import train
from twinlens.training.optimisers import Optimiser
from twinlens.training.tracing import NotReplayable, Trace

HAS_CARD = torch.cuda.is_available()
CLOSE = 5e-3 if HAS_CARD else 0  # a card's kernels add in no fixed order
stand_in_only = pytest.mark.skipif(HAS_CARD, reason="would ruin a real card's process")


@pytest.fixture
def replays(monkeypatch):
    """The steps of the run that a graph took."""
    taken, real = [], replay.Replay.__call__

    def noting(self, step, rates):
        taken.append(step)
        return real(self, step, rates)

    monkeypatch.setattr(replay.Replay, "__call__", noting)
    return taken


def trained(method, folder, plan, pixels=None, precision="fp32", **flags):
    with choose_hardware(precision).in_use() as hardware:
        source = PixelBatches(pixels or ArrayPixels(), method.views, 16, 0, hardware.device)
        run(method, folder, plan, source=source, hardware=hardware, **flags)
    return {key: value.cpu() for key, value in method.state_dict().items()}


def stop_at_7(done, _steps):
    if done == 7:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "changes"),
    [*((name, {}) for name in METHODS), ("simsiam", {"direct_predictor": True})],
    ids=str,
)
def test_twelve_replayed_steps_are_the_ordinary_ones(name, changes, gpu, replays, tmp_path):
    plan = tiny_plan(name, 12, warmup_steps=2, ema=0.9, ema_schedule="cosine")

    def weights(folder, **flags):
        return trained(tiny_method(name, dropout=0.2, **changes), tmp_path / folder, plan, **flags)

    with gpu():
        expected = weights("ordinary", replay="off")
        assert replays == []
        found = weights("replayed")
        with pytest.raises(KeyboardInterrupt):
            weights("restarted", checkpoint_every=5, observers=[stop_at_7])
        restarted = weights("restarted")
    assert replays == [*range(12), *range(7), *range(5, 12)]
    assert relative_error(found, expected) <= CLOSE and relative_error(restarted, expected) <= CLOSE
    for folder in ("replayed", "restarted"):
        for line, wanted in zip(
            logged(tmp_path / folder), logged(tmp_path / "ordinary"), strict=True
        ):
            assert line == pytest.approx(wanted, rel=10 * CLOSE, abs=CLOSE)


@pytest.mark.parametrize("held", [True, False], ids=["on the card", "read ahead"])
def test_adapting_tuning_and_distilling_are_replayed(held, gpu, replays, tmp_path, monkeypatch):
    if not held:
        monkeypatch.setattr(resident, "fits_on", lambda *_: False)
    truth = colour_images(tmp_path / "images", each=16)
    given = {"encoder": tiny_encoder(tmp_path / "tiny"), "labels": dict([*truth.items()][:12])}
    given |= {"size": 16, "turns": True, "flips": True, "colour": "strong", "keep": "adapted"}
    student = {"encoder": tiny_resnet(tmp_path / "resnet"), "size": 16}
    weights = []

    def keeping(method, *others):
        result = train(method, *others)
        weights.append({key: each.cpu().clone() for key, each in method.state_dict().items()})
        return result

    monkeypatch.setattr("twinlens.training.timed.train", keeping)
    for way in ("off", "auto"):
        flags = {"steps": 12, "batch_size": 8, "precision": "fp32", "replay": way}
        with gpu():
            twinlens.fit(tmp_path / "images", out=tmp_path / way, **given, **flags)
            # Both from one parent, since a difference in its rounding would grow.
            parent = shutil.copytree(tmp_path / "off", tmp_path / f"copy-{way}")
            twinlens.distill(parent, out=tmp_path / f"student-{way}", **student, **flags)
            twinlens.refit(parent, size=16, keep="tuned", **flags)
    assert replays == [*range(12)] * 3
    assert max(map(relative_error, weights[3:], weights[:3])) <= CLOSE


@pytest.mark.parametrize("optimiser", ["nesterov", "larc", "lars-simclr"])
def test_a_scheduled_decay_is_replayed(optimiser, gpu, replays, tmp_path):
    plan = tiny_plan("simsiam", 4, optimiser=optimiser, final_weight_decay=0.5)
    with gpu():
        expected = trained(tiny_method("simsiam"), tmp_path / "ordinary", plan, replay="off")
        found = trained(tiny_method("simsiam"), tmp_path / "replayed", plan)
    assert len(replays) == 4 and relative_error(found, expected) <= CLOSE


def test_mixed_sizes_that_stay_on_the_host_are_replayed(gpu, replays, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_HELD_SHARE", 0)
    plan = tiny_plan("msn", 4)
    expected = trained(tiny_method("msn"), tmp_path / "cpu", plan, Panoramas())
    with gpu():
        found = trained(tiny_method("msn"), tmp_path / "gpu", plan, Panoramas())
    assert len(replays) == 4 and relative_error(found, expected) < 5e-3


def test_one_large_image_does_not_pad_all_the_small_ones(gpu, replays, tmp_path, capsys):
    class OneLarge(ArrayPixels):
        def images(self, rows):
            rows = np.arange(len(self))[rows]
            return [np.tile(self.array[row], (9, 9, 1) if row == 7 else 1) for row in rows]

    with gpu():
        trained(tiny_method("simsiam"), tmp_path, tiny_plan(), OneLarge())
    assert replays == [] and "sizes differ too much" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("name", "count"), [("msn", 4), ("simsiam", 4), ("byol", 0)])
def test_loss_scaling_is_replayed_unless_its_optimiser_waits(name, count, gpu, replays, tmp_path):
    plan = tiny_plan(name, 4)
    with gpu():
        expected = trained(tiny_method(name), tmp_path / "a", plan, precision="fp16", replay="off")
        found = trained(tiny_method(name), tmp_path / "b", plan, precision="fp16")
    assert len(replays) == count and relative_error(found, expected) <= CLOSE


@pytest.mark.parametrize("flags", [{"micro_batch": 8}, {"activation_checkpointing": True}], ids=str)
def test_repeated_passes_are_not_recorded(flags, gpu, replays, tmp_path):
    with gpu():
        trained(tiny_method("msn"), tmp_path, tiny_plan("msn", 2), **flags)
    assert replays == [] and logged(tmp_path, "step") == [1, 2]


class Mine(Method):
    """A user's method, with a teacher."""

    def __init__(self):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            super().__init__(TinyEncoder(), [VIEW, VIEW])
            self.predictor = nn.Linear(16, 16)
        self.teacher, self.calls, self.weight = make_teacher(self.encoder), 0, 1.0
        self.register_buffer("centre", torch.zeros(16))

    def forward(self, batch):
        return {
            "p": self.predictor(self.encoder(batch.views[0])),
            "z": self.teacher(batch.views[1]),
        }

    def loss(self, outputs):
        p, z = outputs["p"], outputs["z"] - self.centre
        return self.weight * simsiam_loss(p, p, z, z)

    def before_step(self, step, ema):
        update_teacher(self.teacher, self.encoder, ema)


class PythonMomentum(Mine):
    def after_step(self, outputs, ema):
        self.centre.lerp_(outputs["z"].mean(dim=0), 1 - ema)


class Item(Mine):
    def loss(self, outputs):
        return super().loss(outputs) / max(outputs["z"].std().item(), 1)


class ToTheHost(Mine):
    def after_step(self, outputs, ema):
        self.centre.copy_(outputs["z"].cpu().median(dim=0).values)


class ShapeByDraw(Mine):
    def loss(self, outputs):
        chosen = torch.rand(16, device=self.centre.device) < 0.7
        return super().loss({name: rows[chosen] for name, rows in outputs.items()})


class RareBranch(Mine):
    def loss(self, outputs):
        return super().loss(outputs) * (0 if random.random() < 1e-9 else 1)


class LateBranch(Mine):
    def before_step(self, step, ema):
        if step == 2:
            self.centre.fill_(1)


class StepInForward(Mine):
    def forward(self, batch):
        return {name: rows + (batch.step == 2) for name, rows in super().forward(batch).items()}


class StepAsSeed(Mine):
    def before_step(self, step, ema):
        self.weight = float(np.random.default_rng(step).random())


class Sparse(Mine):
    def after_step(self, outputs, ema):
        self.centre.add_(torch.eye(2).to_sparse().sum())


class Recomputing(Mine):
    def loss(self, outputs):
        return checkpoint(super().loss, outputs, use_reentrant=False)


class Counter(Mine):
    def after_step(self, outputs, ema):
        self.calls += 1
        self.centre.add_(self.calls == 5)


class NewBuffer(Mine):
    def after_step(self, outputs, ema):
        self.centre = 0.5 * self.centre + outputs["z"].mean(dim=0)


class FromPython(Mine):
    def after_step(self, outputs, ema):
        self.centre.add_(torch.tensor(0.1, device=self.centre.device))


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Mine, None),
        (PythonMomentum, "a Python number that changes"),
        (Item, "waits for a tensor's values"),
        (ToTheHost, "more than one device" if HAS_CARD else "waits for the GPU"),
        (ShapeByDraw, "waits for a tensor's values"),
        (RareBranch, "draws from Python's or NumPy's generator"),
        (LateBranch, "reads its own number"),
        (StepInForward, "reads its own number"),
        (StepAsSeed, "not replayed"),
        (Recomputing, "get_rng_state"),
        (Sparse, "not replayed"),
        (Counter, "changes Counter.calls in Python"),
        (NewBuffer, "a tensor that is replaced"),
        (FromPython, "makes a tensor from Python's"),
    ],
)
def test_a_users_method_is_replayed_or_runs_as_ever(kind, reason, gpu, replays, tmp_path, capsys):
    plan = tiny_plan("byol", 6, ema=0.9)
    with gpu():
        expected = trained(kind(), tmp_path / "ordinary", plan, replay="off")
        found = trained(kind(), tmp_path / "asked", plan)
    assert relative_error(found, expected) <= CLOSE
    assert len(replays) == (0 if reason else 6)
    assert (reason or "") in " ".join(capsys.readouterr().err.split())


@pytest.fixture
def python_rate(monkeypatch):
    """The rate as optimisers usually get it."""
    monkeypatch.setattr(Optimiser, "set_rates", lambda self, rates: setattr(self, "_lr", rates.lr))


def test_a_python_number_as_the_rate_is_caught(python_rate, gpu, replays, tmp_path, capsys):
    with gpu():
        trained(tiny_method("simsiam"), tmp_path, tiny_plan())
    said = " ".join(capsys.readouterr().err.split())
    assert replays == [] and "_fused_sgd_.default a Python number that changes" in said


@stand_in_only
def test_without_the_traces_that_rate_would_stand_still(python_rate, gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(Trace, "require_like", lambda *_: None)
    with gpu():
        expected = trained(tiny_method("simsiam"), tmp_path / "a", tiny_plan(), replay="off")
        found = trained(tiny_method("simsiam"), tmp_path / "b", tiny_plan())
    assert relative_error(found, expected) > 1e-4


def test_a_shape_that_the_host_draws_is_caught(gpu, replays, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(PixelBatches, "fix_shapes", lambda self: True)
    monkeypatch.setattr(batches, "_HELD_SHARE", 0)
    with gpu():
        trained(tiny_method("simsiam"), tmp_path, tiny_plan(), Panoramas())
    assert replays == [] and "a shape that changes" in " ".join(capsys.readouterr().err.split())


def test_what_no_trace_sees_fails_the_comparison(gpu, replays, tmp_path, capsys):
    class Unseen(Mine):
        def after_step(self, outputs, ema):
            self.centre.add_(not torch.cuda.is_current_stream_capturing())

    with gpu():
        found = trained(Unseen(), tmp_path, tiny_plan())
    assert replays == [] and "gives other results" in " ".join(capsys.readouterr().err.split())
    assert found["centre"].tolist() == [4] * 16


@stand_in_only
def test_a_failed_recording_names_the_flag_and_loses_nothing(gpu, tmp_path):
    class Sly(Mine):
        def after_step(self, outputs, ema):
            if torch.cuda.is_current_stream_capturing():
                self.centre.sum().item()

    with gpu():
        expected = trained(Sly(), tmp_path / "ordinary", tiny_plan(), replay="off")
        with pytest.raises(TwinlensError, match="--replay off"):
            trained(Sly(), tmp_path / "failed", tiny_plan())
        found = trained(Sly(), tmp_path / "failed", tiny_plan(), replay="off")
    assert relative_error(found, expected) == 0


def test_a_recording_without_memory_falls_back(gpu, replays, tmp_path, capsys):
    class Hungry(Mine):
        def after_step(self, outputs, ema):
            if torch.cuda.is_current_stream_capturing():
                raise torch.OutOfMemoryError

    with gpu():
        expected = trained(Hungry(), tmp_path / "ordinary", tiny_plan(), replay="off")
        found = trained(Hungry(), tmp_path / "asked", tiny_plan())
    assert replays == [] and relative_error(found, expected) <= CLOSE
    assert "nearly fills the memory" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda x: x + torch.ones(3, device=x.device), None),
        (lambda x: x + torch.ones(3).to(x.device), "more than one device"),
        (lambda x: x * torch.rand(()), "more than one device"),
        (lambda x: x.normal_(generator=torch.Generator()), "generator of its own"),
    ],
)
def test_a_trace_notices_work_on_the_host(work, reason):
    """The stand-in's tensors are really the host's, so the meta device takes the GPU's place."""
    traces, elsewhere = (Trace(), Trace()), torch.empty(3, device="meta")
    for trace in traces:
        with trace:
            work(elsewhere)
    if reason is None:
        assert Trace.require_like(*traces) is None
    else:
        with pytest.raises(NotReplayable, match=reason):
            Trace.require_like(*traces)


@pytest.mark.parametrize("compiler", ["unused", "right", "wrong when recorded", "failing"])
def test_only_a_long_run_is_compiled(compiler, gpu, replays, tmp_path, monkeypatch, capsys):
    called, plan = set(), tiny_plan("msn", 10 if compiler == "unused" else 10**7)

    def compile_(work, **_):
        def compiled(*inputs):
            called.add(work.__name__)
            if compiler == "failing" and len(called) == 2:
                raise RuntimeError("no Triton")
            is_right = compiler == "right" or not torch.cuda.is_current_stream_capturing()
            return work(*inputs) * is_right

        return compiled

    monkeypatch.setattr(torch, "compile", compile_)
    with gpu(), pytest.raises(KeyboardInterrupt):
        trained(tiny_method("msn"), tmp_path, plan, observers=[stop_at_7])
    assert called == (set() if compiler == "unused" else {"forward", "render_piles"})
    assert len(replays) == 7
    assert ("did not pass" in capsys.readouterr().err) == (compiler not in ("unused", "right"))


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["msn", "instdisc"])
def test_around_a_replay_the_host_runs_few_operations(name, gpu, replays, tmp_path, monkeypatch):
    """With the reading threads' share, and on the steps that are logged too."""
    counting, counts = Counting(), []
    monkeypatch.setattr("twinlens.training.feeding.ReadAhead.__call__", lambda s, *at: s._read(*at))

    def note(done, _steps):
        counts.append(counting.count)
        if done in (1, 21):
            counting.__enter__() if done == 1 else counting.__exit__(None, None, None)

    with gpu():
        trained(tiny_method(name), tmp_path, tiny_plan(name, 22), observers=[note], log_every=10)
    each = np.diff(counts)[1:20]
    assert len(replays) == 22 and each.min() > 0 and each.max() <= 40
