import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import rand_augment_transform
from timm.data.auto_augment import AugmentOp

from twinlens.data.augment.rand_augment import changes_with, rand_augment

FILL = (124, 116, 104)
CHANGES = changes_with(torch.tensor(FILL).view(1, 3, 1, 1).float())


def picture(side=96):
    coarse = np.random.default_rng(0).integers(40, 200, (16, 16, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def as_tensor(image):
    return torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize("strength", [0.93, -0.71])
@pytest.mark.parametrize("name", CHANGES)
def test_each_change_is_timms(name, strength, monkeypatch):
    monkeypatch.setattr(random, "random", lambda: float(strength < 0))  # which draws the sign
    settings = {"img_mean": FILL, "interpolation": Image.Resampling.BILINEAR}
    expected = as_tensor(AugmentOp(name, 1, 10 * abs(strength), settings)(picture()))
    found = CHANGES[name](as_tensor(picture()), np.array([strength])).round().clamp(0, 255)
    unchanged = (as_tensor(picture()) - expected).abs().mean()
    assert (found - expected).abs().mean() < min(0.9, 0.75 * unchanged)


def test_the_policy_changes_images_as_often_and_as_much_as_timms():
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    policy, image = rand_augment_transform("rand-m9-mstd0.5-inc1", {"img_mean": FILL}), picture(24)
    assert {op.name for op in policy.ops} == CHANGES.keys()
    theirs = torch.cat([as_tensor(policy(image)) for _ in range(1500)])
    fill, images = torch.tensor(FILL).view(1, 3, 1, 1) / 255, as_tensor(image).repeat(1500, 1, 1, 1)
    ours = 255 * rand_augment(images / 255, fill, np.random.default_rng(0))
    found, expected = ((each - images).abs().mean(dim=(1, 2, 3)).numpy() for each in (ours, theirs))
    assert (found < 0.01).mean() == pytest.approx((expected == 0).mean(), abs=0.05)
    assert found.mean() == pytest.approx(expected.mean(), rel=0.1)
