"""How many wrong labels are called worth a second look, and how many right ones.

    python benchmarks/doubtful_labels.py SET RUN [SET RUN ...]

RUN is a fit of SET/pool that trained. Each draw has 4 labels per class, once all right and once
with a tenth of them wrong.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from processes import print_table
from trials import Trial, draw_rows

from twinlens.model.choosing import TrainingRisks
from twinlens.model.classify.assessment import assess
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import Spaces

SEEDS, POOL = range(100, 110), 3000


def doubted(spaces: Spaces, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    known = LabelIndex.of(rows.tolist(), labels.tolist())
    return np.isin(rows, [e.row for e in assess(spaces, known, TrainingRisks()).doubtful])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    pairs, table = parser.parse_args().pairs, []
    for data, run in zip(pairs[::2], pairs[1::2], strict=True):
        trial = Trial(LabelledSet(data.resolve()), run)
        pool = np.sort(np.random.default_rng(0).permutation(len(trial.truth))[:POOL])
        features, truth = trial.spaces.features["adapted"], trial.truth[pool]
        spaces = Spaces({"start": replace(features, stored=features.read(pool), rows=None)})
        classes, right, wrong = np.unique(truth), [], []
        for seed in SEEDS:
            rows = draw_rows(truth, dict.fromkeys(classes, 4), seed)
            labels, generator = truth[rows], np.random.default_rng(seed)
            right += doubted(spaces, rows, labels).tolist()
            spoilt = generator.choice(len(rows), round(0.1 * len(rows)), replace=False)
            labels[spoilt] = [generator.choice(classes[classes != each]) for each in labels[spoilt]]
            wrong += doubted(spaces, rows, labels)[spoilt].tolist()
        table.append([data.name, *(f"{sum(each)} of {len(each)}" for each in (wrong, right))])
    print_table(["Set", "Wrong labels pointed out", "Right labels pointed out"], table)


if __name__ == "__main__":
    main()
