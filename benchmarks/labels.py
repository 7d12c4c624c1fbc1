"""Suggested, wrong and rare labels, on the saved embeddings of finished runs.

    python benchmarks/labels.py SET RUN [SET RUN ...] [--draws 3]

Accuracy is scored on up to 500 images of the set's test/.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from processes import print_table
from trials import Trial, draw_rows

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.spaces.by_encoder import Spaces

RARE, COMMON = 12, 792  # images


def suggested(trial: Trial) -> dict[str, float]:
    rows, confidence, found = [], None, {}
    for _ in range(4):
        rows += choose_images(trial.spaces[trial.run.record.kept], 10, rows, confidence)
        answer = trial.answer(trial.known(rows))
        confidence = answer.assessment.classification.confidence
        found[f"Accuracy from {len(rows)} suggested labels"] = 100 * trial.accuracy(answer)
    return found


def at_random(trial: Trial, draw: int) -> dict[str, float]:
    order = np.random.default_rng(draw).permutation(len(trial.truth))
    answers = {count: trial.answer(trial.known(order[:count])) for count in (40, 160)}
    return {f"… from {n} random ones": 100 * trial.accuracy(each) for n, each in answers.items()}


def spoilt(trial: Trial, draw: int) -> dict[str, float]:
    """Starting from 4 labels per class."""
    rows, generator = trial.drawn(4, draw), np.random.default_rng(draw)
    classes, labels = np.unique(trial.truth), trial.truth[rows]
    wrong = generator.choice(len(rows), round(0.1 * len(rows)), replace=False)
    noisy = labels.copy()
    noisy[wrong] = [generator.choice(classes[classes != label]) for label in labels[wrong]]
    answer = trial.answer(trial.known(rows, noisy))
    signal = trial.answer(trial.known(rows, generator.permutation(labels))).assessment.signal
    return {
        "Accuracy with 10% wrong labels": 100 * trial.accuracy(answer),
        "Draws in which shuffled labels get a warning": 100 * (signal != "found"),
        "… and are called no better than chance": 100 * (signal == "absent"),
    }


def rare(trial: Trial, draw: int) -> dict[str, float]:
    """One class is thinned after adapting, and found from 5 of its images and 15 others."""
    wanted = np.random.default_rng(draw).choice(np.unique(trial.truth))
    truth = np.where(trial.truth == wanted, "rare", "other")
    kept = np.sort(draw_rows(truth, {"rare": RARE, "other": COMMON}, draw))
    features = {name: replace(f, rows=f.rows[kept]) for name, f in trial.spaces.features.items()}
    truth = truth[kept]
    rows = draw_rows(truth, {"rare": 5, "other": 15}, draw)
    found = (
        trial.answer(LabelIndex.of(list(rows), list(truth[rows])), Spaces(features)).pool == "rare"
    )
    return {
        f"Images put into a class of {RARE}": found.sum(),
        f"… of which are among the {RARE}": found[truth == "rare"].sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--only-choice", action="store_true", help="suggested and random labels")
    options = parser.parse_args()
    sets, table = options.pairs[::2], defaultdict(list)
    for data, run in zip(sets, options.pairs[1::2], strict=True):
        trial = Trial(LabelledSet(data.resolve()), run)
        studies = [at_random] if options.only_choice else [at_random, spoilt, rare]
        draws = [
            {name: value for study in studies for name, value in study(trial, draw).items()}
            for draw in range(options.draws)
        ]
        means = {name: np.mean([each[name] for each in draws]) for name in draws[0]}
        for name, value in (suggested(trial) | means).items():
            table[name].append(f"{value:.0f}")
    print_table(["", *(each.name for each in sets)], [[name, *row] for name, row in table.items()])


if __name__ == "__main__":
    main()
