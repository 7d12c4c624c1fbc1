"""A run on images whose classes overlap, so that its classifier makes mistakes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens

SHARES = {"red": 0.5, "green": 0.3, "blue": 0.2}
_made = []


def tinted_images(folder, count, seed):
    generator, truth = np.random.default_rng(seed), {}
    folder.mkdir(parents=True)
    for number, kind in enumerate(generator.choice(3, count, p=list(SHARES.values()))):
        colour = 100 + 50 * np.eye(3)[kind] + generator.normal(0, 17, 3)
        pixels = np.clip(colour + generator.normal(0, 4, (16, 16, 3)), 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:03d}.png")
        truth[f"{number:03d}.png"] = list(SHARES)[kind]
    return truth


@dataclass(frozen=True)
class Tinted:
    root: Path
    truth: dict[str, str]
    new_truth: dict[str, str]

    def copy(self, folder):
        return shutil.copytree(self.root / "run", folder / "run")

    def table(self, path, names):
        return write_labels(path, [(name, self.truth[name]) for name in names])

    def few_of_each(self, count):
        return [n for c in SHARES for n in [n for n, own in self.truth.items() if own == c][:count]]

    def drawn(self, run, count, seed=0):
        """The table of suggest --audit, filled in."""
        table = run.parent / f"audit-{count}-{seed}.csv"
        twinlens.suggest(run, audit=True, count=count, seed=seed, out=table)
        return self.table(table, [row["path"] for row in read_rows(table)])


def tinted(tmp_path_factory):
    """600 images in a run without labels, and 400 more in new/."""
    if not _made:
        root = tmp_path_factory.mktemp("tinted")
        made = Tinted(
            root, tinted_images(root / "images", 600, 0), tinted_images(root / "new", 400, 1)
        )
        encoder = tiny_encoder(root / "encoder")
        twinlens.fit(
            root / "images", out=root / "run", encoder=encoder, steps=0, size=16, precision="fp32"
        )
        made.table(root / "labels.csv", made.few_of_each(4))
        write_labels(root / "test.csv", [(f"new/{n}", c) for n, c in made.new_truth.items()])
        _made.append(made)
    return _made[0]


def onnx_outputs(run, paths, tmp_path):
    import onnxruntime

    twinlens.export(run, format="onnx", out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": images}), strict=True))
