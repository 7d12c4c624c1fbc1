"""Which test images are left out as copies of an example, on finished runs.

    python benchmarks/left_out.py SET RUN [SET RUN ...]

The examples are the run's first 40 images, or all of them. Up to 150 of the set's own test images
are tried, and the 40 as JPEGs of quality 75, and shrunk to three quarters.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import print_table

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START
from twinlens.data.datasets.discovery import find_images
from twinlens.data.tables.labels import LabelledImage
from twinlens.questions.shared.splitting import are_copies
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points

EXAMPLES, TEST_IMAGES, READING = 40, 150, ReadingSettings()


def measured(data: Path, run: FitRun, folder: Path) -> list[str]:
    points = load_points(run, [], READING)

    def left_out(paths: list[Path], examples: int | None) -> str:
        images = find_images(paths, READING).images
        placed = points.spaces[START].place(run.embed(run.start, images, READING).embeddings)
        taught = [LabelledImage(image, "any") for image in points.images[:examples]]
        return f"{are_copies(run, points, taught, images, placed, READING).sum()} of {len(images)}"

    for at, image in enumerate(points.images[:EXAMPLES]):
        picture = Image.open(image.path).convert("RGB")
        picture.save(folder / f"encoded-{at}.jpg", quality=75)
        smaller = picture.resize([side * 3 // 4 for side in picture.size], Image.Resampling.LANCZOS)
        smaller.save(folder / f"shrunk-{at}.jpg", quality=90)
    own = sorted(path for path in (data / "test").rglob("*") if path.is_file())
    own = [own[at] for at in np.random.default_rng(0).permutation(len(own))[:TEST_IMAGES]]
    copies = (left_out([*folder.glob(f"{kind}-*")], EXAMPLES) for kind in ("encoded", "shrunk"))
    return [data.name, left_out(own, EXAMPLES), left_out(own, None), *copies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    pairs, rows = parser.parse_args().pairs, []
    for data, run in zip(pairs[::2], pairs[1::2], strict=True):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measured(data, FitRun.open(run), Path(folder)))
    print_table(["Set", "Test images", "… if all are examples", "Re-encoded", "Shrunk"], rows)


if __name__ == "__main__":
    main()
