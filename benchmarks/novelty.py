"""Which new images add calls unlike a run's own.

    python benchmarks/novelty.py SET RUN [OTHER_SET ...]

RUN is a fit of SET/pool. Each case is 100 images, of SET/test or of another set's pool.
"""

import argparse
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from PIL import ImageEnhance, ImageFilter
from processes import print_table

import twinlens
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.novelty import Novelty
from twinlens.runs.fit_run import FitRun

COUNT = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("others", type=Path, nargs="*")
    options = parser.parse_args()
    run, test = FitRun.open(options.run), LabelledSet(options.set).test_images
    mixed = [*map(twinlens.read_image, test[:: len(test) // COUNT][:COUNT])]
    cases = {
        "The same kind": mixed,
        f"Only the class {test[0].parent.name}": test[:COUNT],
        "Half as bright": [ImageEnhance.Brightness(each).enhance(0.5) for each in mixed],
        "Blurred by 2 px": [each.filter(ImageFilter.GaussianBlur(2)) for each in mixed],
        "In grey": [each.convert("L") for each in mixed],
    }
    cases |= {f"`{s.name}`": sorted((s / "pool").iterdir())[:COUNT] for s in options.others}
    own, rows = Features(run.embeddings(run.start.name), np.array(run.manifest.own_ids)), []
    for title, images in cases.items():
        found = Novelty.of(own, Features(run.model_of(run.start).embed(images)))
        rows.append(
            [title, f"{found.far:.0%}", f"{found.apart:.0%}", "yes" if found.is_clear else "no"]
        )
    print_table(["New images", "Far", "Apart", "Warning"], rows)


if __name__ == "__main__":
    main()
