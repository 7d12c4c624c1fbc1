"""A finished run beside its set's true labels, to try the classifier on without rewriting files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.tables.labels import LabelledImage, read_labels
from twinlens.model.classify.assessment import Assessment, assess
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import ENCODERS_OF, UNADAPTED, Spaces
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points

TEST_IMAGES = 500


@dataclass(frozen=True)
class Answer:
    assessment: Assessment
    pool: np.ndarray  # each pool image's class name
    test: np.ndarray


class Trial:
    def __init__(
        self, data: LabelledSet, path: Path, test_images: int | None = TEST_IMAGES
    ) -> None:
        self.data, self.run, reading = data, FitRun.open(path).migrated(), ReadingSettings()
        points = load_points(self.run, [], reading)
        features = points.spaces.features
        self.spaces = Spaces({name: features[name] for name in features if name != UNADAPTED})
        self.truth = np.array([data.truth[image.name] for image in points.images])
        self._row_of = {image.name: row for row, image in enumerate(points.images)}
        test = test_items(data, test_images)
        self.test_truth = np.array([item.label for item in test])
        self.test = embedded_test(self.run, test)

    def drawn(self, count: int, draw: int) -> np.ndarray:
        """The rows of so many labels per class: the set's own draw, if it has one."""
        if tables := self.data.draws(count):
            return np.array([self._row_of[name] for name in self.data.labels(tables[draw])])
        return draw_rows(self.truth, dict.fromkeys(self.truth, count), draw)

    def known(self, rows, labels=None) -> LabelIndex:
        return LabelIndex.of(list(rows), list(self.truth[rows] if labels is None else labels))

    def answer(self, known: LabelIndex, spaces: Spaces | None = None) -> Answer:
        """What refit would make of these labels."""
        found = assess(spaces or self.spaces, known, self.run.record.risks)
        test = np.hstack([self.test[name] for name in ENCODERS_OF[found.decision.kept]])
        result, names = found.classification, np.array(known.classes)
        chances = result.classifier.probabilities(test)
        return Answer(found, names[result.predicted], names[chances.argmax(1)])

    def accuracy(self, answer: Answer) -> float:
        return float((answer.test == self.test_truth).mean())


def test_items(data: LabelledSet, most: int | None = TEST_IMAGES) -> list[LabelledImage]:
    tags = (table := data.root / "test.csv").exists()
    items = read_labels(
        table if tags else data.root / "test", None, ReadingSettings(), tags=tags
    ).items
    return sorted(items, key=lambda item: Path(item.image.name).name)[:most]


def embedded_test(run: FitRun, items: list[LabelledImage]) -> dict[str, np.ndarray]:
    """By encoder. They are kept beside the run, until that changes."""
    cache = run.folder.path.with_name(f"{run.folder.path.name}-test-{len(items)}.npz")
    if (
        not cache.exists()
        or cache.stat().st_mtime < (run.folder.path / "summary.json").stat().st_mtime
    ):
        images, reading = [item.image for item in items], ReadingSettings()
        np.savez(
            cache, **{e.name: run.embed(e, images, reading).embeddings for e in run.record.encoders}
        )
    return dict(np.load(cache))


def draw_rows(truth: np.ndarray, counts: dict[str, int], seed: int) -> np.ndarray:
    """At most half of a class, so that some of it is left to score."""
    order = np.random.default_rng(seed).permutation(len(truth))
    members = {name: order[truth[order] == name] for name in counts}
    return np.concatenate(
        [own[: min(counts[name], len(own) // 2)] for name, own in members.items()]
    )
