"""What a step of msn-imagenet (ViT-S/16 at 224 px) costs on a CPU at each mask ratio.

OMP_NUM_THREADS=1 python benchmarks/mask_cost.py
"""

import statistics
import time

import numpy as np
import torch
from processes import print_table

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep
from twinlens.jobs.stages.pretraining import method_for, resolved_recipe, starting_encoder
from twinlens.methods.base import Batch

IMAGES, PASSES = 4, 3


def cost(ratio: float) -> tuple[float, float]:
    """For one image: the CPU seconds forwards and backwards, and the bytes kept in between.

    Focal views are left out, since the ratio does not touch them.
    """
    flags = {"recipe": "msn-imagenet", "masking": "random", "mask_ratio": ratio}
    settings = PretrainSettings("", out="", **flags)
    recipe = resolved_recipe(settings)
    encoder = starting_encoder(recipe, seed=0)
    method, cpu = method_for(settings, recipe, encoder, IMAGES), torch.device("cpu")
    randomness = Randomness(0, 0, np.arange(IMAGES))
    views = [torch.rand(IMAGES, 3, view.size, view.size) for view in recipe.views]
    keep = [make_keep(view, encoder.patch_size, randomness, cpu) for view in recipe.views]
    batch, kept, seconds = Batch(views, keep, torch.arange(IMAGES), 0), {}, []

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: None):
        method(batch)
    for weight in method.parameters():
        kept.pop(weight.untyped_storage().data_ptr(), None)
    for _ in range(PASSES):
        started = time.process_time()
        method.loss(method(batch)).backward()
        seconds.append(time.process_time() - started)
    return statistics.median(seconds) / IMAGES, sum(s.nbytes() for s in kept.values()) / IMAGES


if __name__ == "__main__":
    costs = {ratio: cost(ratio) for ratio in (0.0, 0.3, 0.5, 0.7)}
    rows = [[f"{ratio}", f"{s:.2f}", f"{kept / 1e6:.0f}"] for ratio, (s, kept) in costs.items()]
    print_table(["`--mask-ratio`", "CPU seconds an image", "Activations an image, MB"], rows)
