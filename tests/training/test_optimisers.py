import copy
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_training import CPU, tiny_method
from torch import nn

from twinlens.core.settings.training import Optimisation, TrainingFlags
from twinlens.errors import InputError
from twinlens.training.optimisers import Larc, Lars, Optimiser
from twinlens.training.schedules import Plan, Rates

GOLDEN = Path(__file__).parents[1] / "golden"


def take_step(optimiser, rates):
    optimiser.set_rates(rates)
    optimiser.step()


def test_golden_lars():
    golden = np.load(GOLDEN / "lars.npz", allow_pickle=False)
    names = [key.removesuffix("_init") for key in golden if key.endswith("_init")]
    weights = nn.ParameterDict({name: torch.tensor(golden[f"{name}_init"]) for name in names})
    given = {name: float(golden[name]) for name in ("momentum", "trust", "weight_decay")}
    settings = Optimisation(optimiser="lars", **given)
    optimiser = Optimiser(weights, settings, CPU)
    assert names
    for step, lr in enumerate(golden["lr"]):
        for name in names:
            weights[name].grad = torch.tensor(golden[f"{name}_grads"][step])
        take_step(optimiser, Rates(float(lr), float(golden["weight_decay"]), 1))
        for name in names:
            expected = golden[f"{name}_after"][step]
            np.testing.assert_allclose(weights[name].detach(), expected, rtol=1e-7, atol=1e-9)


def test_golden_msn_schedules():
    golden = np.load(GOLDEN / "msn_schedules.npz", allow_pickle=False)
    per_epoch = int(golden["steps_per_epoch"])
    settings = Optimisation(
        schedule="msn",
        lr=float(golden["peak_lr"]),
        start_lr=float(golden["start_lr"]),
        final_lr=float(golden["final_lr"]),
        warmup_epochs=float(golden["warmup_epochs"]),
        weight_decay=float(golden["start_wd"]),
        final_weight_decay=float(golden["final_wd"]),
        ema=float(golden["start_ema"]),
        final_ema=float(golden["final_ema"]),
        ema_schedule="linear",
        stretch=float(golden["stretch"]),
    )
    plan = Plan(settings, per_epoch * int(golden["epochs"]), 4, 4 * per_epoch)
    rates = [plan.rates(step) for step in range(plan.steps)]
    for field, key in (("lr", "lr"), ("weight_decay", "wd"), ("ema", "ema")):
        found = [getattr(each, field) for each in rates]
        np.testing.assert_allclose(found, golden[key], rtol=1e-9)


def lrs(steps, **settings):
    plan = Plan(Optimisation(lr=1.0, **settings), steps, batch_size=10, image_count=25)
    return [plan.rates(step).lr for step in range(steps)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "cosine", "warmup_epochs": 1}, [0, 0.5, 1, 0.75, 0.25]),
        ({"schedule": "cosine-per-epoch"}, [1, 1, 0.75, 0.75, 0.25, 0.25]),
        ({"schedule": "drops"}, [1] * 6 + [0.1] * 2 + [0.01] * 2),
        ({"schedule": "constant", "warmup_steps": 2}, [0, 0.5, 1, 1]),
        ({"schedule": "trapezoid", "warmup_steps": 2}, [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]),
    ],
)
def test_rate_schedules(settings, expected):
    assert lrs(len(expected), **settings) == pytest.approx(expected)


def test_byols_momentum_rises_by_a_cosine():
    plan = Plan(Optimisation(ema=0.9, ema_schedule="cosine"), 3, 2, 2)
    assert [plan.rates(step).ema for step in range(3)] == pytest.approx([0.9, 0.925, 0.975])


def test_rates_follow_the_batch_unless_given():
    base = Optimisation(lr=0.3, start_lr=0.03, lr_scaling="linear")
    assert base.for_batch(512).lr == pytest.approx(0.6)
    assert base.for_batch(512).for_batch(512).lr == pytest.approx(0.6)
    assert replace(base, lr_scaling="sqrt").for_batch(16).lr == pytest.approx(1.2)
    given = base.for_batch(512, lr=0.1)
    assert (given.lr, given.start_lr) == (0.1, pytest.approx(0.01))


def test_simclrs_lars_keeps_the_rate_inside_the_momentum():
    weights = nn.ParameterDict({"bias": torch.zeros(1)})
    optimiser = Optimiser(weights, Optimisation(optimiser="lars-simclr"), CPU)
    for lr in (1.0, 0.1):
        weights["bias"].grad = torch.ones(1)
        take_step(optimiser, Rates(lr, 0, 1))
    assert weights["bias"].item() == pytest.approx(-(1 + 0.9 + 0.1))


def moves(name, gradient, rates, **settings):
    """How far one plain SGD step moves each weight, from 1, under a constant gradient."""
    method = tiny_method(name)
    weights = {key: each for key, each in method.named_parameters() if each.requires_grad}
    for weight in weights.values():
        weight.data.fill_(1)
        weight.grad = torch.full_like(weight, gradient)
    chosen = Optimisation(optimiser="sgd", weight_decay=rates.weight_decay, **settings)
    take_step(Optimiser(method, chosen, CPU), rates)
    return {key: 1 - weight.detach() for key, weight in weights.items()}


def test_heads_and_the_predictor_have_their_own_rates():
    settings = {"lr": 0.1, "head_lr": 0.5, "constant_lr_parts": ("predictor",)}
    for key, move in moves("simsiam", 1, Rates(0.02, 0, 1), **settings).items():
        expected = {"encoder": 0.02, "projector": 0.1, "predictor": 0.5}[key.split(".")[0]]
        assert move.mean().item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("vectors", [False, True])
def test_weight_decay_spares_what_it_is_told_to(vectors):
    settings = {"decay_vectors": vectors, "undecayed_parts": ("prototypes",)}
    for key, move in moves("msn", 0, Rates(1, 0.25, 1), **settings).items():
        decays = key != "prototypes" and (vectors or move.ndim > 1)
        assert (move == (0.25 if decays else 0)).all()


@pytest.mark.parametrize(
    ("name", "reference"),
    [("adamw", torch.optim.AdamW), ("sgd", partial(torch.optim.SGD, momentum=0.9)), ("lars", Lars)],
)
def test_a_scheduled_decay_equals_setting_the_number_at_each_step(name, reference):
    torch.manual_seed(0)
    ours = nn.Linear(5, 4, bias=False)
    theirs = copy.deepcopy(ours)
    plan = Plan(Optimisation(optimiser=name, lr=0.5, final_weight_decay=0.8), 5, 2, 2)
    optimiser, expected = Optimiser(ours, plan.optimisation, CPU), reference([theirs.weight], 1.0)
    for step in range(plan.steps):
        ours.weight.grad = torch.randn(4, 5)
        theirs.weight.grad, rates = ours.weight.grad.clone(), plan.rates(step)
        take_step(optimiser, rates)
        expected.param_groups[0].update(lr=rates.lr, weight_decay=rates.weight_decay)
        expected.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_clipping_leaves_out_the_prototypes():
    moved = moves("msn", 1, Rates(1, 0, 1), clip_norm=3, unclipped_parts=("prototypes",))
    assert (moved.pop("prototypes") == 1).all()
    assert math.sqrt(sum(move.square().sum() for move in moved.values())) == pytest.approx(3, 1e-4)


def test_a_misspelt_part_is_refused():
    with pytest.raises(InputError, match="Did you mean predictor"):
        Optimiser(tiny_method("simsiam"), Optimisation(constant_lr_parts=("predicter",)), CPU)


@pytest.mark.parametrize(
    "flags", [{"batch_size": 1}, {"lr": 0}, {"lr": math.nan}, {"devices": 0}, {"seed": 2**32}]
)
def test_impossible_flags_are_refused_by_name(flags):
    with pytest.raises(InputError, match=next(iter(flags)).replace("_", "-")):
        TrainingFlags(**flags)


def test_larc_scales_the_bias_too_for_two_steps_by_hand():
    weight, bias = (torch.nn.Parameter(torch.tensor(x).double()) for x in ([[3.0, 4.0]], [0.0]))
    optimiser = Larc([weight, bias], lr=2.0, weight_decay=0.2)
    weight.grad, bias.grad = torch.tensor([[0.0, 9.0]]).double(), torch.tensor([0.5]).double()
    optimiser.step()
    # 0.001 · 5 / (9 + 0.2 · 5) of the gradient and decay. A bias of 0 takes its gradient as it is.
    first = 0.0005 * np.array([0.6, 9.8])
    assert weight[0].tolist() == pytest.approx([3, 4] - 2 * first)
    assert bias.item() == pytest.approx(-1)
    weight.grad.zero_()
    optimiser.step()
    assert weight[0].tolist() == pytest.approx([3, 4] - 2 * first * 1.9)
    assert bias.item() == pytest.approx(-1 - 2 * (0.9 * 0.5 + 0.001 / 0.7 * (0.5 - 0.2)))
