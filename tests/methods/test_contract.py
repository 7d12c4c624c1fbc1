"""What every method promises, and what each paper asks beyond its loss."""

import copy
import dataclasses
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from tiny_training import (
    BATCH,
    IMAGES,
    METHODS,
    VIEW,
    TinyEncoder,
    batch_from,
    record_gradients,
    run,
    same_bits,
    tiny_method,
    tiny_plan,
    tiny_source,
)
from torch import nn

from twinlens import losses
from twinlens.core.settings.methods import DEFAULT_SETTINGS, adaptation_settings
from twinlens.errors import InputError
from twinlens.methods.registry import build_method

TEACHERS = {
    "msn": {"target_encoder": "encoder", "target_head": "head"},
    "byol": {"target_encoder": "encoder", "target_projector": "projector"},
    "moco-v1": {"key_encoder": "encoder", "key_projector": "projector"},
}
TEACHERS |= {
    "pmsn": TEACHERS["msn"],
    "moco-v2": TEACHERS["moco-v1"],
    "moco-v3": TEACHERS["moco-v1"],
}


def batch_for(method, step=0):
    random = np.random.default_rng(step).integers(0, 2**53, (BATCH, method.random_count))
    more = {"random": random} if method.random_count else {}
    return batch_from(tiny_source(method), step, slice(0, BATCH), **more)


def loss_at(method, step):
    with torch.no_grad():
        method.before_step(step, 0.9)
    return method.loss(method(batch_for(method, step)))


@pytest.mark.parametrize("name", METHODS)
def test_contract(name, tmp_path):
    method = tiny_method(name)
    gradients, hook = record_gradients(method)
    try:
        run(method, tmp_path, tiny_plan(name, steps=3))
    finally:
        hook.remove()

    teachers = TEACHERS.get(name, {})
    students = {key for key, _ in method.named_parameters() if key.split(".")[0] not in teachers}
    assert gradients[-1].keys() == students
    for key, gradient in gradients[-1].items():
        assert gradient.isfinite().all()
        # The batch norm after a bias cancels it.
        assert gradient.abs().max() > 1e-7 or key.endswith("bias"), key

    restored = tiny_method(name)
    assert loss_at(restored, 3) != loss_at(copy.deepcopy(method), 3)
    restored.load_state_dict(load(save(method.state_dict())))
    loss = loss_at(method, 3)
    assert loss.isfinite()
    assert loss == loss_at(restored, 3)
    assert same_bits(method.state_dict(), restored.state_dict())


@pytest.mark.parametrize("name", TEACHERS)
def test_teachers_follow_by_one_moving_average_at_the_papers_moment(name):
    method = tiny_method(name)
    start = copy.deepcopy(method)
    with torch.no_grad():
        for student in TEACHERS[name].values():
            for weight in getattr(method, student).parameters():
                weight += 1

    def assert_moved_by(distance):
        for teacher in TEACHERS[name]:
            now, before = (getattr(each, teacher).parameters() for each in (method, start))
            for weight, first in zip(now, before, strict=True):
                torch.testing.assert_close(weight, first + distance)

    method.before_step(0, 0.75)
    assert_moved_by(0.25 if name.startswith("moco") else 0)
    with torch.no_grad():
        method.after_step(method(batch_for(method)), 0.75)
    assert_moved_by(0.25)


@pytest.mark.parametrize("name", METHODS)
def test_only_msn_keeps_its_teacher(name):
    method = tiny_method(name)
    assert method.result_encoder is (method.target_encoder if "msn" in name else method.encoder)


def spelled(head):
    def word(layer):
        if isinstance(layer, nn.Linear):
            return f"L{'b' * (layer.bias is not None)}({layer.out_features})"
        if isinstance(layer, nn.BatchNorm1d):
            return "BN" if layer.affine else "BN0"
        return type(layer).__name__

    return " ".join(map(word, head))


@pytest.mark.parametrize(
    ("name", "part", "layers"),
    [
        ("simsiam", "projector", "L(16) BN ReLU L(16) BN ReLU L(2048) BN0"),
        ("simsiam", "predictor", "L(512) BN ReLU Lb(2048)"),
        ("byol", "projector", "Lb(4096) BN ReLU L(256)"),
        ("byol", "predictor", "Lb(4096) BN ReLU L(256)"),
        ("simclr", "projector", "L(16) BN ReLU L(128) BN0"),
        ("moco-v1", "projector", "Lb(128)"),
        ("moco-v2", "projector", "Lb(16) ReLU Lb(128)"),
        ("moco-v3", "projector", "L(4096) BN ReLU L(256) BN0"),
        ("moco-v3", "predictor", "L(4096) BN ReLU L(256)"),
        ("instdisc", "projector", "Lb(128)"),
        ("msn", "head", "Lb(2048) BN GELU Lb(2048) BN GELU Lb(256)"),
    ],
)
def test_heads_are_the_authors(name, part, layers):
    views = [VIEW] * (DEFAULT_SETTINGS[name].view_count or 2)
    assert (
        spelled(
            getattr(build_method(DEFAULT_SETTINGS[name], TinyEncoder(), views, 9, seed=0), part)
        )
        == layers
    )


@pytest.mark.parametrize("name", ["simsiam", "byol", "moco-v3", "simclr"])
def test_only_simclr_normalises_both_views_together(name):
    method = tiny_method(name)
    batch = batch_for(method)
    darker = dataclasses.replace(batch, views=[batch.views[0], batch.views[1] / 2])
    first_view = [next(iter(method(each).values())) for each in (batch, darker)]
    assert torch.equal(*first_view) == (name != "simclr")


@pytest.mark.parametrize("name", ["moco-v1", "moco-v2"])
def test_a_moco_key_is_normalised_among_other_images_than_its_query(name):
    method = tiny_method(name)
    batch = batch_for(method)
    views = [view.clone().requires_grad_() for view in batch.views]
    nudged = [view.detach().clone() for view in views]
    for view in nudged:
        view[0] = 1 - view[0]
    plain, changed = (method(dataclasses.replace(batch, views=v)) for v in (views, nudged))

    def companions(output):
        return set((plain[output] != changed[output]).any(dim=1).nonzero().flatten().tolist())

    assert companions("queries") == {0, 1, 2, 3}
    assert len(companions("keys")) == 4
    assert companions("keys") != companions("queries")


@pytest.mark.parametrize("queue_size", [5, 24])
def test_the_queue_holds_the_newest_keys_whatever_its_size(queue_size):
    method = tiny_method("moco-v2", queue_size=queue_size)
    keys = nn.functional.normalize(torch.randn(3 * BATCH, 12))
    for step_keys in keys.split(BATCH):
        method.after_step({"keys": step_keys}, 0.9)
    oldest_first = method.queue.roll(-int(method.queue_position), dims=0)
    torch.testing.assert_close(oldest_first, keys[-queue_size:])


def test_a_repeated_image_moves_its_row_of_the_bank_once():
    method = tiny_method("instdisc")
    before, features = method.bank.clone(), torch.eye(12)[:3]
    method.after_step({"features": features, "indices": torch.tensor([7, 7, 2])}, 0.9)
    expected = before[7] + (features[0] + features[1]) / 2
    torch.testing.assert_close(method.bank[7], expected / expected.norm())
    assert (method.bank != before).any(dim=1).sum() == 2


def test_nce_keeps_its_first_normaliser_and_draws_new_noise(tmp_path):
    method, seen = tiny_method("instdisc"), []
    method.register_forward_hook(lambda _method, _batch, outputs: seen.append(outputs["noise"]))
    normalisers = []
    note = [lambda *_: normalisers.append(method.normaliser.item())]
    run(method, tmp_path, tiny_plan(steps=8), observers=note)
    assert len(set(normalisers)) == 1 and normalisers[0] != 1
    assert not torch.equal(*seen[:2])
    assert torch.cat(seen).flatten().bincount(minlength=50).min() > 10  # of 1,280 draws


@pytest.mark.parametrize("bank_rows", [6, 400])
def test_nce_follows_its_formula_on_small_and_large_banks(bank_rows):
    bank, feature = torch.randn(bank_rows, 4) / 2, torch.tensor([[0.0, 3.0, 0.0, 0.0]])
    own, noise = (math.exp(bank[row, 1] / 0.5) / 7 for row in (2, 5))
    odds = 1 / bank_rows
    expected = -math.log(own / (own + odds)) - math.log(odds / (noise + odds))
    found = losses.instdisc_nce_loss(
        feature, torch.tensor([2]), torch.tensor([[5]]), bank, 7.0, temperature=0.5
    )
    assert found.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("stop_gradient", [True, False])
def test_simsiams_stop_gradient_can_be_removed(stop_gradient):
    outputs = {name: torch.randn(4, 3, requires_grad=True) for name in ("p1", "p2", "z1", "z2")}
    tiny_method("simsiam", stop_gradient=stop_gradient).loss(outputs).backward()
    assert (outputs["z1"].grad is None) == stop_gradient


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_losses_ignore_half_precision(dtype):
    inputs = [torch.randn(rows, 8).to(dtype) for rows in (12, 4, 32)]
    with torch.autocast("cpu", dtype):
        found = losses.msn_loss(*inputs, target_temperature=0.001)
    assert found.isfinite()
    assert found == losses.msn_loss(*(each.float() for each in inputs), target_temperature=0.001)


@pytest.mark.parametrize("name", METHODS)
def test_adaptation_settings_take_views_of_unlike_sizes_and_a_tiny_set(name):
    settings = adaptation_settings(name, image_count=3, batch_size=64)
    views = [VIEW, dataclasses.replace(VIEW, size=6)][: settings.view_count]
    assert loss_at(build_method(settings, TinyEncoder(), views, IMAGES, seed=0), 0).isfinite()


def test_building_depends_on_the_seed_alone():
    encoder, state = TinyEncoder(), torch.get_rng_state()
    settings = adaptation_settings("moco-v2", 100, 8)
    first, again, other = (
        build_method(settings, encoder, [VIEW] * 2, 9, seed) for seed in (1, 1, 2)
    )
    assert torch.equal(state, torch.get_rng_state())
    assert same_bits(first.state_dict(), again.state_dict())
    assert not torch.equal(first.queue, other.queue)


@pytest.mark.parametrize(("name", "count"), [("simsiam", 3), ("instdisc", 2), ("msn", 1)])
def test_the_wrong_number_of_views_is_refused(name, count):
    with pytest.raises(InputError, match=f"Give {name}"):
        build_method(DEFAULT_SETTINGS[name], TinyEncoder(), [VIEW] * count, 9, seed=0)
