"""Regions from five images' masks or scribbles.

    python benchmarks/regions.py SET --out RUN [--tile PX]

SET has pool/, masks-5-D/, scribbles-5-D/, classes.txt, test/ and test-masks/.
"""

import argparse
from pathlib import Path

from labelled_sets import mean_and_spread
from processes import print_table

import twinlens

DRAWS = 3


def asked(root: Path, marks: str, draw: int) -> dict[str, Path]:
    return {
        "masks": root / f"{marks}-5-{draw}",
        "classes": root / "classes.txt",
        "test": root / "test-masks",
        "test_images": root / "test",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--marks", nargs="+", default=["masks", "scribbles"])
    parser.add_argument("--tile", type=int, default=0)
    options, rows = parser.parse_args(), []
    root = options.set.resolve()
    if not options.out.exists():
        twinlens.fit(root / "pool", out=options.out, tile=options.tile, **asked(root, "masks", 0))
    for marks in options.marks:
        found = []
        for draw in range(DRAWS):
            summary = twinlens.refit(options.out, tile=options.tile, **asked(root, marks, draw))
            test, estimate = summary["test"], summary["estimate"]
            found.append([test["mean_iou"], test["baseline_mean_iou"], estimate["mean_iou"]])
        means = map(mean_and_spread, zip(*found, strict=True))
        rows.append([root.name, marks, *means])
    print_table(["Set", "Marks", "Mean IoU", "Baseline", "Estimated"], rows)


if __name__ == "__main__":
    main()
