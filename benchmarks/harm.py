"""Adapting badly on purpose must not end below the starting encoder.

    python benchmarks/harm.py SET --out FOLDER [--size PX]

Takes 200 pool images, the labelled ones among them, and scores all draws on 500 of test/.
"""

import argparse
import statistics
from pathlib import Path

from labelled_sets import LabelledSet
from processes import print_table

import twinlens
from twinlens.data.tables.writing import write_table
from twinlens.training.adapt.plan import BATCH_SIZE, LEARNING_RATE

IMAGES, TEST_IMAGES = 200, 500
ABUSES = {
    "100 times the learning rate": {"lr": 100 * LEARNING_RATE, "steps": 60},
    "300 epochs": {"steps": 300 * IMAGES // BATCH_SIZE},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--size", type=int, default=70)
    options = parser.parse_args()
    data, test = LabelledSet(options.set.resolve()), options.out / "test.csv"
    names = list(dict.fromkeys([*data.labels(data.draws(4)[0]), *data.truth]))[:IMAGES]
    images = [data.root / "pool" / name for name in names]
    scored = data.test_images[:: -(-len(data.test_images) // TEST_IMAGES)]
    write_table(test, ("path", "label"), [(path, path.parent.name) for path in scored])

    rows = []
    for number, (abuse, flags) in enumerate(ABUSES.items()):
        run = options.out / str(number)
        held = twinlens.fit(images, out=run, size=options.size, **flags)["neighbours_held"]
        for count in (1, 4):
            summaries = [twinlens.refit(run, labels=d, test=test) for d in data.draws(count)]
            tests = [summary["test"] for summary in summaries]
            means = (
                f"{100 * statistics.fmean(each[key] for each in tests):.1f}"
                for key in ("start_accuracy", "adapted_accuracy", "accuracy")
            )
            worst = min(each["accuracy"] - each["start_accuracy"] for each in tests)
            kept = " ".join(summary["verdict"]["kept"] for summary in summaries)
            rows.append([abuse, f"{held:.0%}", str(count), *means, f"{100 * worst:+.1f}", kept])
    header = ["Run", "Neighbours held", "Labels per class", "Start", "Adapted", "Kept"]
    print_table([*header, "Worst draw against the start", "Kept encoders"], rows)


if __name__ == "__main__":
    main()
