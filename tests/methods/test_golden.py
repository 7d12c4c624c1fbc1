"""The reference implementations' numbers, through the public losses and the methods themselves.

Every shape and setting is read from the files in tests/golden.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from twinlens import losses
from twinlens.core.settings import methods as settings
from twinlens.core.settings.views import View
from twinlens.methods.base import Batch, by_image
from twinlens.methods.moco import moco_logits
from twinlens.methods.msn import log_assignments, log_power_law, target_assignments
from twinlens.methods.registry import build_method

GOLDEN = Path(__file__).parents[1] / "golden"


class Golden:
    """Arrays become tensors that record gradients, and 0-d settings Python numbers."""

    def __init__(self, name):
        with np.load(GOLDEN / f"{name}.npz", allow_pickle=False) as file:
            self.arrays = dict(file)
        self.tensors = {
            key: torch.tensor(array, requires_grad=array.dtype.kind == "f")
            for key, array in self.arrays.items()
        }

    def __getitem__(self, key):
        return self.tensors[key] if self.arrays[key].ndim else self.arrays[key].item()

    def pick(self, *keys):
        return {key: self[key] for key in keys}

    def check(self, key, found):
        found = torch.as_tensor(found).detach().numpy()
        assert found.shape == self.arrays[key].shape, key
        np.testing.assert_allclose(found, self.arrays[key], rtol=1e-7, atol=1e-9, err_msg=key)

    def check_loss(self, loss, inputs, key="loss", suffix=""):
        """Inputs without an expected gradient must get none."""
        self.check(key, loss)
        gradients = torch.autograd.grad(loss, list(inputs.values()), allow_unused=True)
        for name, gradient in zip(inputs, gradients, strict=True):
            if f"grad_{name}{suffix}" in self.arrays:
                self.check(f"grad_{name}{suffix}", gradient)
            else:
                assert gradient is None, f"{name} got a gradient"


class GivenFeatures(nn.Module):
    """An encoder whose "images" are already features."""

    def __init__(self, width):
        super().__init__()
        self.width = width

    def forward(self, features, keep=None):
        return features


def method_of(chosen, width, image_count=1, anchor_count=1):
    views = [View(1), View(1, count=anchor_count)][: chosen.view_count or 2]
    return build_method(chosen, GivenFeatures(width), views, image_count, seed=0).double()


def stepped(method, views, indices=None, random=None):
    """The loss of one step as the loop takes it, and the outputs for `after_step`."""
    method.before_step(0, 0.99)
    outputs = method(Batch(views, [None] * len(views), indices, 0, random=random))
    return method.loss(outputs), {key: value.detach() for key, value in outputs.items()}


@pytest.mark.parametrize(
    ("name", "inputs", "loss", "chosen"),
    [
        ("simsiam", "p1 p2 z1 z2", losses.simsiam_loss, settings.SimSiamSettings),
        ("byol", "p1 p2 z1 z2", losses.byol_loss, settings.BYOLSettings),
        ("simclr", "z1 z2", losses.simclr_loss, settings.SimCLRSettings),
        ("moco_v3", "q1 q2 k1 k2", losses.moco_v3_loss, settings.MoCoV3Settings),
    ],
)
def test_golden_two_view_losses(name, inputs, loss, chosen):
    golden = Golden(name)
    outputs = golden.pick(*inputs.split())
    options = golden.pick(*golden.arrays.keys() & {"temperature"})
    golden.check_loss(loss(**outputs, **options), outputs)
    method = method_of(chosen(hidden_width=4, output_width=4, **options), width=4)
    golden.check_loss(method.loss(outputs), outputs)


def test_golden_simsiam_heads():
    golden = Golden("simsiam_heads")
    bottleneck, output_width = golden["param.predictor.0.weight"].shape
    chosen = settings.SimSiamSettings(output_width=output_width, predictor_width=bottleneck)
    method = method_of(chosen, width=golden["f1"].shape[1])
    parameters = {
        name.replace("projector.", "encoder.fc."): parameter
        for name, parameter in method.named_parameters()
    }
    assert {f"grad.{name}" for name in parameters} == {
        key for key in golden.arrays if key.startswith("grad.")
    }
    for name, parameter in parameters.items():
        parameter.data = golden[f"param.{name}"].detach()

    loss, _ = stepped(method, [golden["f1"], golden["f2"]])
    loss.backward()

    golden.check("loss", loss)
    golden.check("grad_f1", golden["f1"].grad)
    golden.check("grad_f2", golden["f2"].grad)
    for name, parameter in parameters.items():
        golden.check(f"grad.{name}", parameter.grad)


def prototype_options(golden):
    return {
        "temperature": golden["temperature"],
        "target_temperature": golden["temperature"] * golden["sharpen"],
        "sinkhorn_rounds": golden["sinkhorn_iters"],
    }


def prototype_step(golden, chosen, **options):
    """The method's loss, its logged terms, and the inputs whose gradients the file holds."""
    count, width = golden["prototypes"].shape
    method = method_of(
        chosen(hidden_layers=0, output_width=width, prototypes=count, **options),
        width,
        anchor_count=golden["num_views"],
    )
    method.head = method.target_head = nn.Identity()
    method.prototypes.data = golden["prototypes"].detach()
    loss, outputs = stepped(method, [golden["targets"], golden["anchors"]])
    assert torch.equal(outputs["anchors"], by_image(golden["anchors"], golden["num_views"]))
    return (
        loss,
        method.logged,
        golden.pick("anchors", "targets") | {"prototypes": method.prototypes},
    )


@pytest.mark.parametrize("name", ["msn_sinkhorn", "msn_plain"])
def test_golden_msn(name):
    golden = Golden(name)
    inputs, options = golden.pick("anchors", "targets", "prototypes"), prototype_options(golden)

    def loss_at(weight):
        return losses.msn_loss(**inputs, **options, me_max_weight=weight)

    golden.check_loss(loss_at(golden["memax_weight"]), inputs)
    golden.check_loss(loss_at(0.0), inputs, "ce", "_ce")
    golden.check_loss(loss_at(1.0) - loss_at(0.0), inputs, "memax", "_memax")
    wanted = target_assignments(
        golden["targets"],
        golden["prototypes"],
        options["target_temperature"],
        options["sinkhorn_rounds"],
    )
    golden.check("target_probs", wanted)
    logs = log_assignments(golden["anchors"], golden["prototypes"], golden["temperature"])
    golden.check("entropy", -(logs.exp() * logs).sum(dim=1).mean())

    loss, logged, inputs = prototype_step(
        golden, settings.MSNSettings, **options, me_max_weight=golden["memax_weight"]
    )
    golden.check_loss(loss, inputs)
    golden.check("ce", logged["cross_entropy"])
    golden.check("memax", logged["me_max"])


def test_golden_pmsn():
    golden = Golden("pmsn")
    inputs = golden.pick("anchors", "targets", "prototypes")
    options = prototype_options(golden)
    options |= {"prior_weight": golden["prior_weight"], "prior_exponent": golden["exponent"]}
    golden.check("prior", log_power_law(golden["prototypes"], golden["exponent"]).exp())
    golden.check_loss(losses.pmsn_loss(**inputs, **options), inputs, "loss_paper", "_paper")

    loss, logged, inputs = prototype_step(golden, settings.PMSNSettings, **options)
    golden.check_loss(loss, inputs, "loss_paper", "_paper")
    golden.check("ce", logged["cross_entropy"])
    golden.check("kl_paper", logged["prior_divergence"])


def test_golden_pmsn_differs_from_lightly_only_in_the_direction_of_the_divergence():
    golden = Golden("pmsn")
    inputs = golden.pick("anchors", "targets", "prototypes")
    logs = log_assignments(golden["anchors"], golden["prototypes"], golden["temperature"])
    log_prior = log_power_law(golden["prototypes"], golden["exponent"])
    reverse = (log_prior.exp() * (log_prior - logs.exp().mean(dim=0).log())).sum()
    golden.check("kl_lightly", reverse)
    cross_entropy = losses.pmsn_loss(**inputs, **prototype_options(golden), prior_weight=0.0)
    loss = cross_entropy + golden["prior_weight"] * reverse
    golden.check_loss(loss, inputs, "loss_lightly", "_lightly")


@pytest.mark.parametrize(
    ("name", "chosen"), [("moco_v1", settings.MoCoV1Settings), ("moco_v2", settings.MoCoV2Settings)]
)
def test_golden_moco(name, chosen):
    golden = Golden(name)
    inputs, temperature = golden.pick("q", "k", "queue"), golden["temperature"]
    golden.check("logits", moco_logits(*inputs.values(), temperature))
    golden.check_loss(losses.moco_loss(*inputs.values(), temperature=temperature), inputs)

    size, width = golden["queue"].shape
    method = method_of(chosen(output_width=width, queue_size=size, temperature=temperature), width)
    method.projector = method.key_projector = nn.Identity()
    method.queue.copy_(golden["queue"].detach())
    method.queue_position.fill_(golden["ptr"])
    loss, outputs = stepped(method, [golden["q"], golden["k"]])
    golden.check_loss(loss, inputs)
    method.after_step(outputs, 0.99)
    golden.check("queue_after", method.queue)
    golden.check("ptr_after", method.queue_position)


@pytest.mark.parametrize(("name", "kind"), [("instdisc", "softmax"), ("instdisc_nce", "nce")])
def test_golden_instdisc(name, kind):
    golden = Golden(name)
    features, indices, bank = golden["features"], golden["indices"], golden["bank"]
    inputs, temperature = golden.pick("features", "bank"), golden.pick("temperature")
    noise = golden["noise_indices"] if kind == "nce" else None
    if kind == "nce":
        sampled = (features, indices, noise, bank)
        golden.check("z", losses.nce_normaliser(*sampled, **temperature))
        golden.check_loss(losses.instdisc_nce_loss(*sampled, golden["z"], **temperature), inputs)
    else:
        golden.check_loss(losses.instdisc_loss(features, indices, bank, **temperature), inputs)

    image_count, width = bank.shape
    chosen = settings.InstDiscSettings(
        output_width=width, loss=kind, bank_momentum=golden["momentum"], **temperature
    )
    method = method_of(chosen, width, image_count)
    method.projector = nn.Identity()
    method.bank.copy_(bank.detach())
    loss, outputs = stepped(method, [features], indices, noise)
    golden.check_loss(loss, inputs)
    method.after_step(outputs, 0.99)
    golden.check("bank_after", method.bank)
    if kind == "nce":
        golden.check("z", method.normaliser)
