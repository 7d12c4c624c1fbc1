"""Accuracy against the time that fit was given, from finished runs on one set.

python benchmarks/minutes.py SET RUN [RUN ...] [--plot docs/images/minutes.png]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet, mean_and_spread
from labels import Trial
from processes import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    rows, minutes, scores = [], [], []
    for run in options.runs:
        trial = Trial(LabelledSet(options.set.resolve()), run)
        summary = json.loads((run / "summary.json").read_text())
        minutes.append(summary["seconds"] / 60)
        scores.append([[trial.whole(trial.known(r))[1] for r in trial.draws[n]] for n in (1, 4)])
        settings = [f"{minutes[-1]:.1f}", str(summary["steps"]), str(summary["size"])]
        rows.append([*settings, *map(mean_and_spread, scores[-1])])
    print_table(["Minutes", "Steps", "Size", "1 label a class", "4 labels a class"], rows)
    if options.plot:
        import matplotlib.pyplot as plt

        figure, axis = plt.subplots(figsize=(4.5, 3), layout="constrained")
        lines = 100 * np.array(scores).transpose(1, 0, 2)
        for line, look, name in zip(lines, ("s--", "o-"), ("1 label", "4 labels"), strict=True):
            axis.errorbar(minutes, line.mean(1), line.std(1), fmt=look, label=f"{name} a class")
        axis.set(title=options.set.name, xlabel="Minutes", ylabel="Test accuracy, %", xlim=0)
        axis.legend(frameon=False, loc="lower right")
        axis.spines[["top", "right"]].set_visible(False)
        figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
