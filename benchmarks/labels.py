"""What the labels buy, from the saved embeddings of finished runs. Takes a minute or two a run.

    python benchmarks/labels.py SET RUN [SET RUN ...] [--plot docs/images/labels.png]

Prints what each step of the classifier is worth, accuracy against the number of labels, suggested
labels against drawn ones, and harder variants. Everything is scored on the set's test/.
"""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet, mean_and_spread
from processes import print_table
from sklearn.linear_model import LogisticRegression

from twinlens.classify import solving
from twinlens.classify.assessment import ENCODERS_OF, Spaces, assess, classify
from twinlens.classify.choosing import choose_images
from twinlens.classify.estimate import cross_validate
from twinlens.classify.known import Known
from twinlens.classify.space import build_space
from twinlens.classify.spreading import spread_labels
from twinlens.data.labels import read_labels
from twinlens.runs.embedded import EmbeddedRun
from twinlens.runs.population import gather
from twinlens.settings.reading import ReadingSettings

LABELS_A_CLASS = (1, 2, 4, 10, 30, 100)
DRAWS = range(5)
STRANGERS = 50


class Trial:
    def __init__(self, data: LabelledSet, path: Path) -> None:
        self.run, reading = EmbeddedRun.open(path), ReadingSettings()
        population = gather(self.run, [], reading)
        self.spaces, self.kept = population.spaces, self.run.encoder_names[0]
        self.space = self.spaces[self.kept]
        self.truth = np.array([data.truth[image.name] for image in population.images])
        row_of = {image.name: row for row, image in enumerate(population.images)}
        self.draws = {
            count: [np.array([row_of[name] for name in data.labels(d)]) for d in data.draws(count)]
            for count in (1, 4)
        }
        test = read_labels(data.root / "test", None, reading).items
        self.test_truth = np.array([item.label for item in test])
        self.test = {
            name: self.run.embed(name, [item.image for item in test], reading).embeddings
            for name in self.run.encoder_names
        }

    def known(self, rows, labels=None) -> Known:
        return Known.of(list(rows), list(self.truth[rows] if labels is None else labels))

    def score(self, known: Known, guesses: np.ndarray) -> float:
        return float((np.array(known.classes)[guesses] == self.test_truth).mean())

    def accuracy(self, known: Known, name=None, space=None, solve=solving.solve) -> float:
        space = space or self.spaces[name or self.kept]
        points = space.place(self.test[name or self.kept])
        return self.score(known, solve(space, known).logits(points).argmax(axis=1))

    def whole(self, known: Known, spaces=None):
        """The product's own choice of encoder: the assessment, and its accuracy."""
        found = assess(spaces or self.spaces, known, self.run.circumstances)
        test = np.hstack([self.test[name] for name in ENCODERS_OF[found.decision.kept]])
        guesses = found.classification.classifier.probabilities(test).argmax(axis=1)
        return found, self.score(known, guesses)

    def drawn(self, count: int, seed: int) -> np.ndarray:
        if count in self.draws:
            return self.draws[count][seed]
        order = np.random.default_rng(seed).permutation(len(self.truth))
        return np.concatenate(
            [order[self.truth[order] == c][:count] for c in np.unique(self.truth)]
        )


def steps(trial: Trial) -> dict[str, str]:
    plain = build_space([replace(trial.space.parts[0], whitening=0.0)])
    test = plain.place(trial.test[trial.kept])

    def regression(known, rows, targets):
        fitted = LogisticRegression(C=10, max_iter=200).fit(plain.points[rows], targets)
        return trial.score(known, fitted.predict(test))

    def spread(known):
        scores = spread_labels(plain.graph, known.rows, known.targets, len(known.classes))
        return regression(known, slice(None), scores.argmax(axis=1))

    def once(space, known):
        return solving.spread_and_self_train(space.points, space.graph, known)

    variants = {
        "Logistic regression on the labels": lambda k: regression(k, k.rows, k.targets),
        "+ label spreading": spread,
        "+ self-training": lambda k: trial.accuracy(k, space=plain, solve=once),
        "+ relinking the neighbours": lambda k: trial.accuracy(k, space=plain),
        "+ whitening": trial.accuracy,
        "Without adapting": lambda k: trial.accuracy(k, "start"),
    }
    return {
        name: " / ".join(
            f"{100 * statistics.fmean(score(trial.known(r)) for r in trial.draws[count]):.1f}"
            for count in (1, 4)
        )
        for name, score in variants.items()
    }


def suggested(trial: Trial) -> dict[str, str]:
    rows, confidence, found = [], None, {}
    for _ in range(4):
        rows += choose_images(trial.space, 10, rows, confidence)
        known = trial.known(rows)
        confidence = classify(trial.space, known, cross_validate(trial.space, known)).confidence
        found[f"{len(rows)} suggested labels"] = f"{100 * trial.accuracy(known):.1f}"
    return found


def harder(trial: Trial) -> dict[str, str]:
    classes, results = np.unique(trial.truth), {}
    for seed, rows in enumerate(trial.draws[4]):
        generator, labels = np.random.default_rng(seed), trial.truth[rows]

        def note(name, value):
            results.setdefault(name, []).append(value)

        wrong = generator.choice(len(rows), round(0.1 * len(rows)), replace=False)
        noisy = labels.copy()
        noisy[wrong] = [generator.choice(classes[classes != label]) for label in labels[wrong]]
        found, accuracy = trial.whole(trial.known(rows, noisy))
        note("10% wrong labels: accuracy", accuracy)
        note("… share pointed out", np.isin(rows[wrong], [d.row for d in found.doubtful]).mean())

        found = trial.whole(trial.known(rows[labels != classes[seed % len(classes)]]))[0]
        note("A class without labels: noticed", bool(found.unreached))
        shuffled = trial.whole(trial.known(rows, generator.permutation(labels)))[0]
        note("Shuffled labels: called chance", shuffled.signal is False)

        shares = dict(
            zip(classes, generator.permutation(np.geomspace(0.1, 1, len(classes))), strict=True)
        )
        keep = generator.random(len(trial.truth)) < [shares[label] for label in trial.truth]
        keep[rows] = True
        thinned = {name: replace(f, rows=f.rows[keep]) for name, f in trial.spaces.features.items()}
        known = Known.of(list((np.cumsum(keep) - 1)[rows]), list(labels))
        note(
            "Classes thinned up to 10 to 1 after adapting: accuracy",
            trial.whole(known, Spaces(thinned))[1],
        )
    return {name: f"{100 * np.mean(values):.1f}" for name, values in results.items()}


def confidence(trial: Trial, strangers: LabelledSet) -> dict[str, str]:
    """Whether errors come last, and how sure the classifier is of another set's images."""
    other = read_labels(strangers.root / "test", None, ReadingSettings()).items
    images = [item.image for item in other[:: len(other) // STRANGERS]]
    foreign = trial.run.embed(trial.kept, images, ReadingSettings()).embeddings
    found = []
    for known in map(trial.known, trial.draws[4]):
        classifier = classify(trial.space, known, cross_validate(trial.space, known)).classifier
        probabilities = classifier.probabilities(trial.test[trial.kept])
        sure = probabilities.max(axis=1)
        right = np.array(known.classes)[probabilities.argmax(axis=1)] == trial.test_truth
        halves = [right[half].mean() for half in np.array_split(np.argsort(-sure), 2)]
        found.append([*halves, sure.mean(), classifier.probabilities(foreign).max(axis=1).mean()])
    means = [f"{100 * mean:.1f}" for mean in np.mean(found, axis=0)]
    return {
        "Accuracy of the surer / less sure half": " / ".join(means[:2]),
        "Mean confidence, own test images / another set's": " / ".join(means[2:]),
    }


def curve(trial: Trial, name: str) -> list[list[float]]:
    return [
        [trial.accuracy(trial.known(trial.drawn(count, seed)), name) for seed in DRAWS]
        for count in LABELS_A_CLASS
    ]


def plot(curves: dict[str, dict[str, list[list[float]]]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        1, len(curves), figsize=(3 * len(curves), 3), squeeze=False, layout="constrained"
    )
    for axis, (title, lines) in zip(axes[0], curves.items(), strict=True):
        for name, values in lines.items():
            percent, look = 100 * np.array(values), {"adapted": "C0o-", "start": "C1s--"}[name]
            axis.errorbar(
                LABELS_A_CLASS, percent.mean(1), percent.std(1), fmt=look, label=name, ms=4
            )
        axis.set(title=title, xscale="log", xlabel="Labels a class")
        axis.set_xticks(LABELS_A_CLASS, map(str, LABELS_A_CLASS))
        axis.legend(loc="lower right", frameon=False)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0, 0].set_ylabel("Test accuracy, %")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pairs", type=Path, nargs="+", metavar="SET RUN")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    columns, curves = {}, {}
    sets = options.pairs[::2]
    for data, run, other in zip(
        sets, options.pairs[1::2], np.roll(sets, len(sets) // 2), strict=True
    ):
        trial = Trial(LabelledSet(data.resolve()), run)
        curves[data.name] = {name: curve(trial, name) for name in trial.run.encoder_names}
        by_count = zip(LABELS_A_CLASS, curves[data.name][trial.kept], strict=True)
        drawn = {f"{count} drawn a class": mean_and_spread(values) for count, values in by_count}
        columns[data.name] = steps(trial) | drawn | suggested(trial) | harder(trial)
        if other != data:
            columns[data.name] |= confidence(trial, LabelledSet(other.resolve()))
    names = next(iter(columns.values()))
    print_table(
        ["", *columns], [[name, *(each[name] for each in columns.values())] for name in names]
    )
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
