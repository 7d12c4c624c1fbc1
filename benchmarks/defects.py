"""Finding defects from 4 and 16 good images.

    python benchmarks/defects.py SET --out RUN [--defective N] [--defective-share S | --no-pool]

SET has pool/, good-K-D.csv, truth.csv, test/good/, test/OTHER/ and test-masks/. truth.csv only
picks the --defective examples and the pool of --defective-share.
"""

import argparse
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet, mean_and_spread, read_table
from PIL import Image
from processes import print_table
from sklearn.metrics import average_precision_score, roc_auc_score

import twinlens

DRAWS, STRIDE = 3, 4


def pixel_scores(data: LabelledSet, maps: list[np.ndarray]) -> list[float]:
    """AUROC and average precision, on every fourth pixel each way."""
    truth = [
        np.zeros(heat.shape, bool)
        if path.parent.name == "good"
        else np.asarray(Image.open(data.root / f"test-masks/{path.stem}.png")) > 0
        for path, heat in zip(data.test_images, maps, strict=True)
    ]
    pair = [np.concatenate([m[::STRIDE, ::STRIDE].ravel() for m in each]) for each in (truth, maps)]
    return [roc_auc_score(*pair), average_precision_score(*pair)]


def pool_of(data: LabelledSet, share: float | None) -> list[Path]:
    good = [name for name, label in data.truth.items() if label == "good"]
    bad = [name for name, label in data.truth.items() if label != "good"]
    if share is not None:
        bad = bad[: round(240 * share)]
        good = good[: round(len(bad) * (1 / share - 1))]
    return [data.root / "pool" / name for name in good + bad]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shots", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--defective", type=int, default=0)
    parser.add_argument("--defective-share", type=float)
    parser.add_argument("--no-pool", action="store_true")
    options, rows = parser.parse_args(), []
    data = LabelledSet(options.set.resolve())
    bad = [data.root / "pool" / name for name, label in data.truth.items() if label != "good"]
    for shots in options.shots:
        found = []
        for draw in range(DRAWS):
            table = data.root / f"good-{shots}-{draw}.csv"
            known = bad[draw * options.defective :][: options.defective] or None
            asked = {"good": table, "defective": known, "test": data.root / "test"}
            if options.no_pool:
                good = [data.root / row["path"] for row in read_table(table)]
                summary = twinlens.fit(good, out=options.out, overwrite=True, **asked)
            elif options.out.exists():
                summary = twinlens.refit(options.out, **asked)
            else:
                pool = pool_of(data, options.defective_share)
                summary = twinlens.fit(pool, out=options.out, **asked)
            maps = [heat for _, heat in twinlens.load(options.out).predict_maps(data.test_images)]
            test = summary["test"]
            scores = test["auroc"], *pixel_scores(data, maps), test["baseline_auroc"]
            found.append([*scores, test["false_alarms"], test["caught"]])
        rows.append([data.root.name, str(shots), *map(mean_and_spread, zip(*found, strict=True))])
    header = ["Set", "Good images", "Image AUROC", "Pixel AUROC", "Pixel AP", "Baseline AUROC"]
    print_table([*header, "False alarms", "Caught"], rows)


if __name__ == "__main__":
    main()
