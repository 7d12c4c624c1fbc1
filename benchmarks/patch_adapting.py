"""Whether adapting helps patch tokens: with fit's own MSN, and with an MSN loss on each patch too.

    python benchmarks/patch_adapting.py SET --out FOLDER [--steps 200]

SET is one for defects.py, scored with 16 good images, or one for regions.py, with masks.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from labelled_sets import mean_and_spread
from processes import print_table
from regions import DRAWS, asked
from torch import Tensor

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep, make_views
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.frozen import freeze, run_frozen
from twinlens.losses import msn_loss
from twinlens.model.model import Branch, Model
from twinlens.model.patches.layout import Canvas, Layout
from twinlens.model.spaces.space import k_means
from twinlens.model.store import save_model
from twinlens.training.adapt.plan import BATCH_SIZE, LEARNING_RATE, MASK_RATIO

SIDE, BLOCKS, PROTOTYPES, IMAGES, MOMENTUM = 112, 4, 64, 240, 0.98
MASKED = twinlens.View(SIDE, jitter=(0.2, 0.2, 0.2, 0.0), mask_ratio=MASK_RATIO)


def with_patch_loss(images: list[Path], steps: int, out: Path) -> Path:
    """The anchor is a masked, recoloured crop at the scale that the heads read, and the target is
    the same crop whole. Each visible patch predicts its own target, as the class token does."""
    hardware, encoder = choose_hardware(), twinlens.load(DEFAULT_ENCODER).encoder
    layout, rng = Layout.of(encoder, None, None), np.random.default_rng(0)
    canvases = [
        Canvas.load(path, layout, Preprocessing(SIDE), ReadingSettings()) for path in images
    ]
    pixels = [np.asarray(each.image) for each in canvases if min(each.image.size) >= SIDE]
    trunk, student = freeze(encoder, hardware).split(BLOCKS)[0], encoder.split(BLOCKS)[1]
    teacher = copy.deepcopy(student).requires_grad_(False)

    def crops() -> Tensor:
        chosen = [pixels[at] for at in rng.integers(len(pixels), size=BATCH_SIZE)]
        corners = [rng.integers(np.array(each.shape[:2]) - SIDE + 1) for each in chosen]
        cut = [
            each[y : y + SIDE, x : x + SIDE] for each, (y, x) in zip(chosen, corners, strict=True)
        ]
        return torch.from_numpy(np.stack(cut))

    def tokens(top: torch.nn.Module, views: Tensor, keep: Tensor | None = None) -> Tensor:
        inputs = run_frozen(trunk, views, hardware, keep)
        with hardware.autocast():
            return top.norm(top.blocks(inputs)).float()

    first = torch.cat([tokens(teacher, crops().permute(0, 3, 1, 2) / 255) for _ in range(6)])
    parts = first[:, 0], first[:, 1:].flatten(0, 1)
    centres = [part.mean(dim=0) for part in parts]
    prototypes = [
        torch.tensor(k_means(F.normalize(part - centre).numpy(), PROTOTYPES)[0], requires_grad=True)
        for part, centre in zip(parts, centres, strict=True)
    ]
    weights = [*student.requires_grad_(True).parameters(), *prototypes]
    optimiser = torch.optim.AdamW(weights, LEARNING_RATE)
    rate = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda s: min((s + 1) / 12, 1, 4 * (1 - s / steps))
    )
    for step in range(steps):
        batch, randomness = crops(), Randomness(0, step, np.arange(BATCH_SIZE))
        keep = make_keep(MASKED, encoder.patch_size, randomness, hardware.device)
        anchors = tokens(student, make_views(batch, MASKED, randomness), keep)
        targets = tokens(teacher, batch.permute(0, 3, 1, 2) / 255)
        visible = targets[:, 1:].take_along_dim(keep[..., None], dim=1)
        pairs = (
            (anchors[:, 0], targets[:, 0]),
            (anchors[:, 1:].flatten(0, 1), visible.flatten(0, 1)),
        )
        optimiser.zero_grad()
        sum(
            msn_loss(anchor - centre, target - centre, own, sinkhorn_rounds=0)
            for (anchor, target), centre, own in zip(pairs, centres, prototypes, strict=True)
        ).backward()
        torch.nn.utils.clip_grad_norm_(weights, 3.0)
        optimiser.step()
        rate.step()
        for own, followed in zip(teacher.parameters(), student.parameters(), strict=True):
            own.lerp_(followed.detach(), 1 - MOMENTUM)
    save_model(Model([Branch("adapted", encoder, Preprocessing(encoder.spec.size))]), out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    root, out = options.set.resolve(), options.out
    pool = sorted((root / "pool").iterdir())[:IMAGES]
    if (root / "classes.txt").exists():
        measure, draws = "mean_iou", [asked(root, "masks", draw) for draw in range(DRAWS)]
    else:
        good = [root / f"good-16-{draw}.csv" for draw in range(DRAWS)]
        measure, draws = "auroc", [{"good": each, "test": root / "test"} for each in good]

    def tests(run: Path, **flags: object) -> list[dict]:
        first = twinlens.fit(pool, out=run, **draws[0], **flags)
        return [first["test"], *(twinlens.refit(run, **each)["test"] for each in draws[1:])]

    msn = tests(out / "msn", steps=options.steps)
    patch = tests(out / "patch", encoder=with_patch_loss(pool, options.steps, out / "encoder"))
    columns = (msn, f"start_{measure}"), (msn, f"adapted_{measure}"), (patch, measure)
    cells = [mean_and_spread([each[key] for each in found]) for found, key in columns]
    print_table(
        ["Set", "Measure", "Start", "MSN", "MSN and patch loss"], [[root.name, measure, *cells]]
    )


if __name__ == "__main__":
    main()
