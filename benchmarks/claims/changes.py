"""Whether `predict` marks changed images as unlike, and leaves the others alone.

It holds if at most 5% of unchanged test images are marked, at least 90% of changed ones, and a
batch of one class raises no alarm. Defects learn from a pool that has none.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from PIL import Image, ImageFilter

import twinlens
from claims import Bench, Claim
from twinlens.model.population import has_changed

RUNS, INSPECTED = ("screws", "magnets", "eurosat", "blood"), ("screws", "magnets")
UNCHANGED, BATCH, FEWEST, GOOD_POOL = 150, 30, 8, 80


def times(*gains: float):
    return lambda image: (np.asarray(image) * gains).clip(0, 255).round().astype(np.uint8)


CHANGES = {
    "Half as bright": times(0.5, 0.5, 0.5),
    "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(2, max(image.size) / 100))),
    "A colour cast": times(1.2, 1, 0.8),
}


def claims(bench: Bench) -> Iterator[Claim]:
    generator = np.random.default_rng(bench.seed)
    for name in RUNS:
        data = bench.set(name)
        others = [bench.set(other) for other in RUNS if other != name]
        with tempfile.TemporaryDirectory() as folder:
            run = shutil.copytree(bench.run(name), Path(folder, "classes"))
            twinlens.refit(run, labels=data.draws(4)[bench.seed % 5])
            yield from tried(twinlens.load(run), name, data, others, generator)
            if name in INSPECTED:
                good = [data.root / "pool" / e for e, kind in data.truth.items() if kind == "good"]
                good, run = generator.permutation(good)[:GOOD_POOL].tolist(), Path(folder, "good")
                twinlens.fit(good, good=good[:16], out=run)
                yield from tried(twinlens.load(run), f"{name}, defects", data, others, generator)


def tried(model, where: str, data: LabelledSet, others: list[LabelledSet], generator):
    def some(paths: list[Path], count: int) -> list[Image.Image]:
        return [Image.open(path).convert("RGB") for path in generator.permutation(paths)[:count]]

    def marked(images) -> np.ndarray:
        return np.array([each.unlike for each in model.predict(images)])

    share = marked(some(data.test_images, UNCHANGED)).mean()
    yield Claim("Unchanged: marked", where, bool(share <= 0.05), found=share)
    for kind in sorted({path.parent for path in data.test_images}):
        if len(own := some(sorted(kind.iterdir()), BATCH)) >= FEWEST:
            found = marked(own)
            yield Claim("One class: marked", where, not has_changed(found), found=found.mean())
    images = some(data.test_images, BATCH)
    batches = [(what, [*map(change, images)]) for what, change in CHANGES.items()]
    for other in others:  # at these images' sizes, which would give it away
        pairs = zip(some(other.test_images, BATCH), images, strict=True)
        batches.append(("Another set", [each.resize(like.size) for each, like in pairs]))
    for what, batch in batches:
        share = marked(batch).mean()
        yield Claim(f"{what}: marked", where, bool(share >= 0.9), found=share)
