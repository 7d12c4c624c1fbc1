"""Tags from 40 images, beside logistic regression on the frozen encoder.

    python benchmarks/tags.py SET RUN

SET has tags-40-D.csv and test.csv. RUN is a fit of SET/pool, which is refitted.
"""

import argparse
from pathlib import Path

from labelled_sets import mean_and_spread
from processes import print_table

import twinlens

DRAWS = 3
MEASURES = {"Mean average precision": "mean_average_precision", "Mean F1": "mean_f1"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("run", type=Path)
    options = parser.parse_args()
    asked = {"tags": True, "test": options.set / "test.csv"}
    tests = [
        twinlens.refit(options.run, labels=options.set / f"tags-40-{draw}.csv", **asked)["test"]
        for draw in range(DRAWS)
    ]
    rows = [
        [
            title,
            *(
                mean_and_spread([each[whose + key] for each in tests])
                for whose in ("baseline_", "")
            ),
        ]
        for title, key in MEASURES.items()
    ]
    print_table(["", "Baseline", "twinlens"], rows)


if __name__ == "__main__":
    main()
