"""How fast predict --maps is, beside a plain script that makes such maps with transformers.

    python benchmarks/maps_speed.py RUN IMAGES [--count 48] [--precision auto fp32]

RUN finds defects or regions with the default encoder. The plain script sees at most as many
patches, in fp32. It holds a bank of 16 images' patches, or a linear layer, and saves nothing.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from processes import print_table
from transformers import AutoModel

import twinlens
from twinlens.core.settings.values import DEFAULT_ENCODER

MEAN, SPREAD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def plain_script(question: str, classes: int, paths: list[Path]) -> Callable[[], object]:
    encoder = AutoModel.from_pretrained(DEFAULT_ENCODER).eval().requires_grad_(False)

    def patches(image: Image.Image) -> torch.Tensor:
        scale = min(1, 448 / (image.width * image.height) ** 0.5) / 14
        columns, rows = round(image.width * scale), round(image.height * scale)
        small = image.convert("RGB").resize((14 * columns, 14 * rows), Image.Resampling.BICUBIC)
        pixels = (torch.tensor(np.array(small)) / 255 - MEAN) / SPREAD
        tokens = encoder(pixels.permute(2, 0, 1)[None]).last_hidden_state[0, 1:]
        return F.normalize(tokens, dim=1).view(rows, columns, -1)

    bank = torch.cat([patches(Image.open(path)).flatten(0, 1) for path in paths[:16]])

    def draw(path: Path) -> torch.Tensor:
        tokens = patches(image := Image.open(path))
        is_heat = question == "defects"
        field = (
            1 - (tokens @ bank.T).amax(2, keepdim=True) if is_heat else tokens @ bank[:classes].T
        )
        large = F.interpolate(field.permute(2, 0, 1)[None], image.size[::-1], mode="bilinear")
        return large if is_heat else large.max(dim=1).indices

    return lambda: [draw(path).shape for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=48)
    parser.add_argument("--precision", nargs="+", default=["auto", "fp32"])
    options = parser.parse_args()
    paths = sorted(path for path in options.images.rglob("*") if path.is_file())[: options.count]
    model = twinlens.load(options.run)
    with tempfile.TemporaryDirectory() as maps:  # twinlens also loads the model and writes files
        predict = partial(twinlens.predict, options.run, paths, maps=maps)
        contenders = {"Plain script": plain_script(model.question, len(model.classes), paths)}
        contenders |= {each: partial(predict, precision=each) for each in options.precision}
        paces = {name: [] for name in contenders}
        for _ in range(3):
            for name, work in contenders.items():
                started = time.perf_counter()
                work()
                paces[name].append(len(paths) / (time.perf_counter() - started))
    cells = [f"{statistics.median(p):.1f} ({min(p):.1f} to {max(p):.1f})" for p in paces.values()]
    print_table(["Images a second", *paces], [[options.images.parent.name, *cells]])


if __name__ == "__main__":
    main()
