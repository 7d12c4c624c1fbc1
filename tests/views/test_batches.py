from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_training import CPU, VIEW, ArrayPixels, batch_from

from twinlens.data.augment.canvas import of_like_shape
from twinlens.data.cache.stores import sizes_of
from twinlens.training.batches import PixelBatches


def test_two_panoramas_do_not_pad_a_whole_batch():
    shapes = [(384, 512)] * 400 + [(512, 384)] * 110 + [(384, 1152), (1152, 384)]
    images = [np.broadcast_to(np.uint8(0), (*shape, 3)) for shape in shapes]
    piles, sizes = of_like_shape(sizes_of(images)), sizes_of(images)
    assert sorted(np.concatenate(piles)) == list(range(512))
    pixels = [len(pile) * sizes[pile].max(axis=0).prod() for pile in piles]
    assert sum(pixels) == sizes.prod(axis=1).sum()
    assert max(pixels) * 3 * 4 < 500e6  # bytes, as floats


@pytest.mark.parametrize(
    ("shares", "colours", "is_same"),
    [("all", True, True), ("crop", True, False), ("crop", False, True), ("nothing", False, False)],
)
def test_an_anchor_may_share_the_targets_view(shares, colours, is_same):
    target = VIEW if colours else replace(VIEW, jitter_probability=0, grey=0, blur=0)
    anchor = replace(target, count=2, shares=shares, mask_ratio=0.5)
    source = PixelBatches(ArrayPixels(), [target, anchor], 16, 0, CPU.device, patch_size=2)
    batch = batch_from(source, 0, slice(0, 16))
    assert torch.equal(batch.views[1], batch.views[0].repeat(2, 1, 1, 1)) == is_same
    assert not torch.equal(*batch.keep[1].chunk(2))
