"""Easy and hard questions on one set: twinlens beside the baseline and the natural groups alone.

    python benchmarks/accuracy.py SET RUN [--draws 3] [--time 10m]

SET holds pool/, labels-K-D.csv, truth.csv and test/CLASS/. If RUN does not exist, it is fitted on
pool/ without labels. Everything is scored on up to 500 images of test/.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet, mean_and_spread
from processes import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score
from trials import Trial, draw_rows

import twinlens
from twinlens.model.classify.candidates import class_tokens
from twinlens.model.classify.linear import fit_linear
from twinlens.model.spaces.by_encoder import ENCODERS_OF


@dataclass(frozen=True)
class Question:
    title: str
    meaning: dict[str, str]  # the answer for each of the set's classes
    rows: np.ndarray  # of the labelled images

    def of(self, classes: np.ndarray) -> np.ndarray:
        return np.array([self.meaning[name] for name in classes])

    def score(self, truth: np.ndarray, found: np.ndarray) -> float:
        if "wanted" in self.meaning.values():
            return f1_score(truth, found, pos_label="wanted")
        return balanced_accuracy_score(truth, found)


def questions(trial: Trial, draw: int) -> Iterator[Question]:
    classes = np.unique(trial.truth).tolist()
    for count in (1, 4, 16, 100):
        if count <= 4 or 3 * count * len(classes) <= len(trial.truth):
            yield Question(f"{count} per class", {c: c for c in classes}, trial.drawn(count, draw))
    if not 4 <= len(classes) <= 20:
        return
    order = np.random.default_rng(draw).permutation(classes).tolist()
    halves = {name: "even" if place % 2 else "odd" for place, name in enumerate(order)}
    one = {name: "wanted" if name == order[0] else "other" for name in classes}
    for title, meaning, counts in (
        ("Merged into two, 50 each", halves, {"even": 50, "odd": 50}),
        ("One class, from 5 and 15 others (F1)", one, {"wanted": 5, "other": 15}),
        ("One class, from 20 and 80 others (F1)", one, {"wanted": 20, "other": 80}),
    ):
        answers = np.array([meaning[name] for name in trial.truth])
        yield Question(title, meaning, draw_rows(answers, counts, draw))


def figures(trial: Trial, question: Question) -> dict[str, float]:
    known = trial.known(question.rows, question.of(trial.truth[question.rows]))
    answer, truth = trial.answer(known), question.of(trial.test_truth)
    names, kept = np.array(known.classes), answer.assessment.decision.kept

    start, space = trial.spaces.features["start"], trial.spaces[kept]
    plain = LogisticRegression(C=30, max_iter=500, class_weight="balanced")
    plain.fit(class_tokens(start, start.read(known.rows)), names[known.targets])
    scaled = space.scaled(np.hstack([trial.test[name] for name in ENCODERS_OF[kept]]))
    return {
        "Baseline": question.score(truth, plain.predict(class_tokens(start, trial.test["start"]))),
        "Groups alone": question.score(
            truth, names[fit_linear(space, known).scores(scaled).argmax(1)]
        ),
        "twinlens": question.score(truth, answer.test),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--time")
    options = parser.parse_args()
    data = LabelledSet(options.set.resolve())
    if not options.run.exists():
        twinlens.fit(data.root / "pool", out=options.run, time=options.time)
    trial, found = Trial(data, options.run), defaultdict(lambda: defaultdict(list))
    for draw in range(options.draws):
        for question in questions(trial, draw):
            for name, value in figures(trial, question).items():
                found[question.title][name].append(value)
    compared = ["Baseline", "Groups alone"]
    rows = [
        [
            title,
            *(f"{100 * np.mean(own[name]):.1f}" for name in compared),
            mean_and_spread(own["twinlens"]),
        ]
        for title, own in found.items()
    ]
    header = [data.root.name, *compared, "twinlens"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
