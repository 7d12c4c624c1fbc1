import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from random_weights import scramble
from tiny_training import (
    CPU,
    METHODS,
    VIEW,
    TinyEncoder,
    batch_from,
    logged,
    record_gradients,
    relative_error,
    run,
    same_bits,
    tiny_method,
    tiny_plan,
    tiny_source,
)

from twinlens.core.settings.methods import SimCLRSettings
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.methods.moco import normalise_in_groups, shuffled
from twinlens.methods.registry import build_method
from twinlens.model.loading import load
from twinlens.training import acceleration
from twinlens.training.acceleration import accelerated
from twinlens.training.metrics import CollapseWatch, Spread, measure_spread
from twinlens.training.optimisers import Optimiser


def first_gradients(method, folder, plan, **options):
    gradients, hook = record_gradients(method)
    with hook:
        run(method, folder, plan, **options)
    return gradients[0]


def test_the_loop_equals_a_plain_pytorch_one(tmp_path):
    ours, plain = tiny_method("simsiam"), tiny_method("simsiam")
    run(ours, tmp_path, tiny_plan(decay_vectors=True))
    optimiser = torch.optim.SGD(plain.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    losses = []
    for step in range(4):
        loss = plain.loss(plain(batch_from(tiny_source(plain), step, slice(None))))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    assert logged(tmp_path, "loss") == pytest.approx(losses, abs=1e-5)
    assert relative_error(ours.state_dict(), plain.state_dict()) < 1e-5


@pytest.mark.parametrize("name", METHODS)
def test_micro_batches_are_exact_without_batch_norm(name, tmp_path):
    found = []
    for micro_batch in (None, 6):
        method = tiny_method(name, norm=False)
        for layer in method.modules():
            if isinstance(layer, torch.nn.BatchNorm1d):
                layer.forward = lambda features: features
        folder, plan = tmp_path / str(micro_batch), tiny_plan(name, 1)
        found.append(first_gradients(method, folder, plan, micro_batch=micro_batch))
    assert relative_error(*found) < 1e-4


def test_a_replayed_micro_batch_has_the_same_dropout_and_counts_once(tmp_path):
    method, seen = tiny_method("simclr", dropout=0.5), []
    method.register_forward_hook(lambda _, __, outputs: seen.append(outputs))
    run(method, tmp_path, tiny_plan(steps=1), micro_batch=8)
    assert len(seen) == 4
    assert same_bits(seen[0], seen[2]) and same_bits(seen[1], seen[3])
    assert method.encoder.blocks[0].norm.num_batches_tracked == 2


def test_activation_checkpointing_recomputes_and_changes_nothing(tmp_path):
    methods, passes = [tiny_method("byol", dropout=0.1) for _ in range(2)], [[], []]
    for recompute, method in enumerate(methods):
        layer = method.encoder.blocks[0].convolution
        layer.register_forward_hook(lambda *_, calls=passes[recompute]: calls.append(1))
        folder = tmp_path / str(recompute)
        run(method, folder, tiny_plan("byol", 2), activation_checkpointing=bool(recompute))
    assert len(passes[1]) == 2 * len(passes[0])
    assert same_bits(methods[0].state_dict(), methods[1].state_dict())
    assert all(each.is_contiguous() for each in methods[1].parameters())
    assert not any("forward" in vars(layer) for layer in methods[1].modules())


def test_compiled_blocks_compute_the_same_and_a_missing_compiler_is_no_error(tmp_path, monkeypatch):
    def trained(name, backend):
        monkeypatch.setattr(torch, "compile", lambda f, **more: real(f, backend=backend, **more))
        method = tiny_method("simclr")
        run(method, tmp_path / name, tiny_plan(steps=2), compile="on" if backend else "off")
        return method.state_dict()

    def counting(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def missing(_graph, _inputs):
        raise FileNotFoundError("c++")

    real, graphs = torch.compile, []
    plain = trained("plain", None)
    assert same_bits(trained("compiled", counting), plain)
    assert len(graphs) == 2  # one for each block
    assert same_bits(trained("fallen back", missing), plain)


def test_a_compiled_block_is_recomputed_alike_by_another_thread(monkeypatch):
    """As on a GPU. There are more shapes than the compiler's usual limit of variants."""
    real, graphs = torch.compile, []

    def counting(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def gradients(compiled):
        method = tiny_method("simsiam")
        method.encoder.blocks = method.encoder.blocks[:1]
        images = [torch.ones(2, 3, side, 4).cumsum(2).sin() for side in range(3, 8)]
        with accelerated(method, tiny_source(method), recompute=compiled, compiled=compiled):
            loss = sum(method.encoder(each).square().sum() for each in images)
            with ThreadPoolExecutor(1) as thread:
                thread.submit(loss.backward).result()
        return {name: each.grad for name, each in method.encoder.named_parameters()}

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda f, **more: real(f, backend=counting, **more))
    assert relative_error(gradients(True), gradients(False)) < 1e-6
    assert len(graphs) == 10  # each shape, with and without updating the running averages
    torch.compiler.reset()


def test_a_compiled_run_continues_without_the_compiler(tmp_path, monkeypatch):
    def stop(done, _steps):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(torch, "compile", lambda forward, **_: forward)
    with pytest.raises(KeyboardInterrupt):
        flags = {"compile": "on", "checkpoint_every": 1, "observers": [stop]}
        run(tiny_method("simsiam"), tmp_path, tiny_plan(), **flags)
    monkeypatch.delattr(torch, "compile")
    assert (
        run(tiny_method("simsiam"), tmp_path, tiny_plan(), activation_checkpointing=True).steps == 4
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(precision, tmp_path):
    run(tiny_method("msn"), tmp_path / "exact", tiny_plan("msn", 2))
    method, kinds = tiny_method("msn"), set()
    method.head.register_forward_hook(lambda _, __, output: kinds.add(output.dtype))
    hardware = replace(CPU, precision=precision)
    run(method, tmp_path, tiny_plan("msn", 2), hardware=hardware)
    assert kinds == {hardware.dtype}
    assert logged(tmp_path, "loss")[0] == pytest.approx(logged(tmp_path / "exact", "loss")[0], 0.05)


@pytest.mark.parametrize("name", ["simsiam", "msn", "byol"])
def test_loss_scaling_skips_an_overflowing_step_and_remembers(name):
    method, plan, half = tiny_method(name), tiny_plan(name), replace(CPU, precision="fp16")
    optimiser = Optimiser(method, plan.optimisation, half)
    weight = method.encoder.blocks[0].convolution.weight
    for factor, moves in ((math.inf, False), (1.0, True)):
        before = weight.detach().clone()
        optimiser.scaler.scale(weight.sum() * factor).backward()
        optimiser.set_rates(plan.rates(1))
        optimiser.step()
        assert weight.isfinite().all() and torch.equal(weight, before) != moves
    restored = Optimiser(method, plan.optimisation, half)
    restored.load_state_dict(optimiser.state_dict())
    assert restored.scaler.get_scale() == 2**15


def test_the_time_spent_waiting_for_data_is_a_share(tmp_path):
    result = run(tiny_method("simsiam"), tmp_path, tiny_plan())
    assert 0 < result.data_share < 1


def test_first_last_and_observed_steps_are_logged(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    knn = [lambda done, steps: {"knn": 0.5} if done == 4 else None]
    options = {"observers": knn, "log_every": 3, "tensorboard": True}
    run(tiny_method("msn"), tmp_path, tiny_plan("msn", 7), **options)
    lines = logged(tmp_path)
    assert [line["step"] for line in lines] == [1, 3, 4, 6, 7]
    assert {"loss", "output_std", "effective_rank", "lr", "me_max"} <= lines[0].keys()
    assert lines[2]["knn"] == 0.5
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in board] == pytest.approx(logged(tmp_path, "loss"))


def test_spread_follows_its_definition():
    for shape in ((40, 8), (8, 40)):
        outputs = np.random.default_rng(0).normal(size=shape) * np.arange(1, shape[1] + 1) + 3
        unit = outputs / np.linalg.norm(outputs, axis=1, keepdims=True)
        shares = np.linalg.eigvalsh(np.cov(unit.T)).clip(min=1e-30)
        shares /= shares.sum()
        spread = measure_spread(torch.tensor(outputs))
        assert spread.output_std == pytest.approx(unit.std(axis=0, ddof=1).mean())
        assert spread.effective_rank == pytest.approx(np.exp(-(shares * np.log(shares)).sum()))


@pytest.mark.parametrize(
    ("rows", "ranks", "warned"),
    [
        (64, [20, 9, 3, 2.5, 2.4], True),
        (64, [20, 14, 12.5, 12, 13], False),
        (64, [20, 3, 3, 9, 3, 3], False),  # dips
        (64, [20, 3, 3, 3, 9, 10, 11], False),  # recovery
        (8, [6.5, 3, 2.5, 2.5, 2.5], False),  # a small batch
    ],
)
def test_a_lasting_fall_in_rank_is_collapse(rows, ranks, warned):
    watch = CollapseWatch()
    for step, rank in enumerate(ranks):
        watch.see(step, Spread(0.8 / math.sqrt(2048), rank, rows, 2048))
    assert (watch.warning is not None) == warned


@pytest.mark.parametrize(
    ("shares", "warned"),
    [
        ([0.85, 0.26, 0.08, 0.07, 0.06], True),  # MSN without ME-MAX
        ([0.7, 0.3, 0.27, 0.3, 0.3], False),  # MoCo's first steps
        ([0.08, 0.08, 0.07, 0.07, 0.08], False),  # images that were alike from the start
    ],
)
def test_a_lasting_fall_in_spread_is_collapse_whatever_the_rank(shares, warned):
    watch = CollapseWatch()
    for step, share in enumerate(shares):
        restarted = CollapseWatch()
        restarted.load_state_dict(watch.state_dict())
        watch = restarted
        watch.see(step, Spread(share / math.sqrt(128), 8.0, 64, 128))
    assert (watch.warning is not None) == warned


@pytest.mark.parametrize(("rank", "hopeful"), [(3.3, True), (1.5, False)])
def test_only_a_shallow_dip_is_said_to_be_recoverable(rank, hopeful, capsys):
    watch = CollapseWatch()
    for step, each in enumerate([20, rank, rank, rank]):
        watch.see(step, Spread(0.8 / math.sqrt(2048), each, 64, 2048))
    assert ("then recover" in capsys.readouterr().err) == hopeful
    assert "recover" not in watch.warning  # which is what a run that ends there reports


class Constant(Method):
    """Pulls every output to one point."""

    def forward(self, batch):
        return {"z": self.encoder(batch.views[0]) + 100}

    def loss(self, outputs):
        return outputs["z"].var(dim=0).sum()


def test_collapse_is_reported_while_it_happens(tmp_path, capsys):
    heard = {}
    listen = [lambda done, steps: heard.update({done: capsys.readouterr().err})]
    method = Constant(TinyEncoder(), [replace(VIEW, blur=0, jitter_probability=0)])
    result = run(method, tmp_path, tiny_plan(steps=22), observers=listen, log_every=100)
    assert [done for done, text in heard.items() if "collapsed" in text] == [20]
    assert "collapsed by step 20" in result.collapse


def test_outputs_without_a_row_for_each_image_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Constant\.forward returned z without one row"):
        run(Constant(TinyEncoder(), [replace(VIEW, count=2)]), tmp_path, tiny_plan())


def test_the_advised_micro_batch_fits_where_the_batch_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(acceleration, "free_bytes", lambda device: 500_000)
    with pytest.raises(InputError, match=r"256 images at once do not fit") as refusal:
        run(tiny_method("simsiam"), tmp_path, tiny_plan(steps=1, batch=256))
    advised = int(str(refusal.value).split("--micro-batch ")[1].split()[0])
    assert advised >= 32  # large enough to be checked again
    plan = tiny_plan(steps=1, batch=256)
    assert run(tiny_method("simsiam"), tmp_path, plan, micro_batch=advised).steps == 1


def test_running_out_of_memory_names_a_smaller_batch(tmp_path):
    def refuse(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    method = tiny_method("simsiam")
    method.encoder.register_forward_hook(refuse)
    with pytest.raises(InputError, match="--micro-batch 8"):
        run(method, tmp_path, tiny_plan())


def test_shuffling_mixes_the_batch_and_returns_each_row_to_its_place():
    def with_position(view, keep):
        return torch.cat([view, keep, torch.arange(16.0)[:, None]], dim=1)

    rows = torch.arange(16.0)[:, None]
    found = shuffled(
        with_position,
        rows,
        -rows,
        torch.randperm(16, generator=torch.Generator().manual_seed(1))[:, None],
    )
    assert torch.equal(found[:, :2], torch.cat([rows, -rows], dim=1))
    assert sorted(found[:, 2]) == sorted(rows[:, 0]) and (found[:, 2] != rows[:, 0]).sum() > 12


@pytest.mark.parametrize(("count", "cuts"), [(12, [3, 6, 9]), (11, [2, 5, 8]), (5, [2]), (3, [])])
@pytest.mark.parametrize("rest", [(), (2, 3)])
def test_groups_are_normalised_as_separate_machines_would(count, cuts, rest):
    grouped = scramble(torch.nn.BatchNorm2d(5) if rest else torch.nn.BatchNorm1d(5)).train()
    machines = [copy.deepcopy(grouped) for _ in range(len(cuts) + 1)]
    normalise_in_groups(grouped, 4)
    x = torch.randn(count, 5, *rest, generator=torch.Generator().manual_seed(0))
    found = grouped(x)
    expected = torch.cat([m(part) for m, part in zip(machines, x.tensor_split(cuts), strict=True)])
    (found**3 + expected**3).sum().backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(grouped.weight.grad, sum(m.weight.grad for m in machines))
    for name in ("running_mean", "running_var"):
        average = torch.stack([getattr(m, name) for m in machines]).mean(dim=0)
        torch.testing.assert_close(getattr(grouped, name), average)
    torch.testing.assert_close(grouped.eval()(x)[:1], grouped(x[:1]))


def test_a_checkpoint_loads_as_an_encoder(tmp_path):
    sizes = {"embed_dim": 12, "depth": 1, "patch_size": 4, "img_size": 8}
    encoder = build_encoder(spec_of_architecture("vit_tiny_patch16_224", **sizes))
    run(build_method(SimCLRSettings(), encoder, [VIEW] * 2, 50, 0), tmp_path, tiny_plan(steps=1))
    loaded = load(tmp_path / "checkpoints" / "step-00000001.safetensors").encoder
    assert same_bits(loaded.state_dict(), encoder.state_dict())
