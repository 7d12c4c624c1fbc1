"""Whether the promises and the share intervals hold, over many random audits.

    python benchmarks/decisions.py SET RUN [SET RUN ...] --cache FOLDER [--audits 200] [--pool 3000]

RUN is a fit of SET/pool that trained. The audit teaches the classifier, as it does in refit, so
each takes seconds; --cache keeps them. A promise holds if it does on the pool's unlabelled images
and on the new images together, which the tables call the rest.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from audits import CLASSIFIERS, Audited, Auditor
from labelled_sets import LabelledSet
from processes import print_table
from trials import Trial

from twinlens.model.decisions.audit import REFERENCE, Audit, Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.decisions.promises import decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Correction, Pool, estimate_shares
from twinlens.model.spaces.features import sample_positions

ERRORS, RECALLS, BATCH = (0.02, 0.05, 0.1), (0.7, 0.9), 1000


class Case:
    def __init__(self, auditor: Auditor, found: Audited) -> None:
        classes = np.unique(auditor.truth)
        self.truth, self.new_truth = (
            e[:, None] == classes for e in (auditor.truth, auditor.new_truth)
        )
        self.found, self.known = found, np.union1d(found.rows, found.labelled)
        self.others = np.setdiff1d(np.arange(len(self.truth)), self.known)
        reference = found.pool[self.others[sample_positions(len(self.others), REFERENCE)]]
        answered = np.ones(len(found.rows), bool)
        self.audit = Audit(self.truth[found.rows], answered, found.folds, reference, *found.alone)
        self.plain = self.audit.judged(Rule())
        self.plain_rest = self.rest(Rule())

    def rest(self, rule: Rule) -> Judged:
        probabilities = np.vstack([self.found.pool[self.others], self.found.new])
        return Judged.of(rule, probabilities, np.vstack([self.truth[self.others], self.new_truth]))

    def accuracy(self) -> dict[str, float]:
        audited, true = self.plain.right.mean(), self.plain_rest.right.mean()
        low, high = wilson(audited, self.audit.worth * len(self.plain.right))
        return {"Accuracy": true, "Audited": audited, "Its interval holds": low <= true <= high}

    def error(self, most: float) -> dict[str, float]:
        ruling, rest = decide(self.audit, Rule(), {}, most), self.plain_rest
        passed = rest.confidence >= ruling.rule.review_below
        errors = np.cumsum(~rest.right[np.argsort(-rest.confidence)]) / (1 + np.arange(len(passed)))
        best = 1 - (np.flatnonzero(errors <= most).max(initial=-1) + 1) / len(passed)
        return {
            "Promised": ruling.review.obstacle is None,
            "Broken": (~rest.right[passed]).sum() > most * passed.sum(),
            "Review": 1 - passed.mean(),
            "In hindsight": best,
        }

    def recall(self, kind: int, wanted: float) -> dict[str, float]:
        ruling = decide(self.audit, Rule(), {kind: wanted}, None)
        if ruling.recall[kind].obstacle:
            return {"Promised": False, "Broken": False}
        rest = self.rest(ruling.rule)
        truth, said = rest.truth[:, kind], rest.said[:, kind]
        broken = said[truth].mean() < wanted
        return {"Promised": True, "Broken": broken, "False alarms": said[~truth].mean()}

    def shares(self) -> dict[str, float]:
        pool = Pool(self.truth[self.known], len(self.others), self.found.pool[self.others].mean(0))
        used = ~np.isin(self.found.rows, self.found.labelled)
        (low, high), true = estimate_shares(self.audit, used, pool, True)[1].T, self.truth.mean(0)
        count = len(used) / (1 - len(used) / len(self.truth))  # of a finite pool
        alone = np.diff([wilson(share, count) for share in self.audit.truth.mean(axis=0)])
        holds = ((low <= true) & (true <= high)).mean()
        return {"Shares hold": holds, "Narrower": 1 - (high - low).mean() / alone.mean()}

    def new_shares(self, generator: np.random.Generator) -> dict[str, float]:
        """Of new images with another mix of the classes."""
        if (correction := Correction.of(self.plain, True)) is None:
            return {}
        weights = self.new_truth @ generator.dirichlet(np.ones(self.truth.shape[1]))
        batch = generator.choice(len(weights), BATCH, p=weights / weights.sum())
        found = correction.shares(Judged.unknown(Rule(), self.found.new[batch]).said)
        pairs = zip(found, self.new_truth[batch].mean(axis=0), strict=True)
        return {
            "Another mix holds": np.mean([e.interval[0] <= t <= e.interval[1] for e, t in pairs])
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--audits", type=int, default=200)
    parser.add_argument("--pool", type=int, default=3000)
    options = parser.parse_args()
    tables = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for data, run in zip(options.pairs[::2], options.pairs[1::2], strict=True):
        trial = Trial(LabelledSet(data.resolve()), run)
        for classifier in CLASSIFIERS:
            auditor = Auditor(trial, classifier, options.pool, options.cache)
            for count, seed in ((n, seed) for n in (100, 300) for seed in range(options.audits)):
                case = Case(auditor, auditor.audit(count, seed))
                kind, generator = seed % case.truth.shape[1], np.random.default_rng(seed)
                found = {"Shares": case.accuracy() | case.shares() | case.new_shares(generator)}
                found |= {f"--max-error {most}": case.error(most) for most in ERRORS}
                found |= {f"--recall {wanted}": case.recall(kind, wanted) for wanted in RECALLS}
                for title, figures in found.items():
                    for name, value in figures.items():
                        tables[title][data.name, classifier, str(count)][name].append(value)
    for title, rows in tables.items():
        names = list(max(rows.values(), key=len))
        cells = [
            [*key, *(f"{100 * np.mean(row[name]):.1f}" if row[name] else "" for name in names)]
            for key, row in rows.items()
        ]
        print_table([title, "Classifier", "Audit", *names], cells)


if __name__ == "__main__":
    main()
