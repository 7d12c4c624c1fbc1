"""How many wrong labels are called worth a second look, and how many right ones.

    python benchmarks/doubtful_labels.py SET RUN [SET RUN ...]

RUN is a fit of SET/pool that trained. Each draw has 4 labels per class, once all right and once
with a tenth of them wrong.
"""

import argparse
from pathlib import Path

import numpy as np
from audits import Auditor
from labelled_sets import LabelledSet
from processes import print_table
from trials import Trial, draw_rows

from twinlens.model.choosing import TrainingRisks
from twinlens.model.classify.assessment import assess
from twinlens.model.classify.label_index import LabelIndex

SEEDS, POOL = range(100, 110), 3000


def doubted(auditor: Auditor, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    known = LabelIndex.of(rows.tolist(), labels.tolist())
    return np.isin(rows, [e.row for e in assess(auditor.spaces, known, TrainingRisks()).doubtful])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    pairs, table = parser.parse_args().pairs, []
    for data, run in zip(pairs[::2], pairs[1::2], strict=True):
        auditor = Auditor(Trial(LabelledSet(data.resolve()), run), "strong", POOL, Path())
        classes, right, wrong = np.unique(auditor.truth), [], []
        for seed in SEEDS:
            rows = draw_rows(auditor.truth, dict.fromkeys(classes, 4), seed)
            labels, generator = auditor.truth[rows], np.random.default_rng(seed)
            right += doubted(auditor, rows, labels).tolist()
            spoilt = generator.choice(len(rows), round(0.1 * len(rows)), replace=False)
            labels[spoilt] = [generator.choice(classes[classes != each]) for each in labels[spoilt]]
            wrong += doubted(auditor, rows, labels)[spoilt].tolist()
        table.append([data.name, *(f"{sum(each)} of {len(each)}" for each in (wrong, right))])
    print_table(["Set", "Wrong labels pointed out", "Right labels pointed out"], table)


if __name__ == "__main__":
    main()
