"""Random audits of a finished run, each with the classifiers that refit would make of it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from trials import Trial, draw_rows

from twinlens.core.system import storage
from twinlens.model.choosing import TrainingRisks
from twinlens.model.classify.assessment import assess, class_answers, cross_fit, probabilities_at
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.decisions.audit import REFERENCE, Fold
from twinlens.model.spaces.by_encoder import Spaces
from twinlens.model.spaces.features import sample_positions
from twinlens.model.splitting import Splitter

CLASSIFIERS = {"strong": ("adapted", 4), "weak": ("start", 1)}  # encoder, labels per class


@dataclass(frozen=True)
class Audited:
    rows: np.ndarray  # of the audited images in the pool
    labelled: np.ndarray  # of the images that had a label before
    folds: list[Fold]
    pool: np.ndarray  # the model's probabilities
    new: np.ndarray
    alone: tuple[np.ndarray, np.ndarray]  # as in `Audit`


class Auditor:
    """`size` of the set's images are the pool. The classifier meets the others as new images."""

    def __init__(self, trial: Trial, classifier: str, size: int, cache: Path) -> None:
        self.cache = cache / f"{trial.data.root.name}-{classifier}-{size}"
        encoder, self.labels_a_class = CLASSIFIERS[classifier]
        order = np.random.default_rng(0).permutation(len(trial.truth))
        features, pool, new = trial.spaces.features[encoder], *map(np.sort, np.split(order, [size]))
        self.spaces = Spaces({"start": replace(features, stored=features.read(pool), rows=None)})
        self.truth, self.new_truth, self.new = (
            trial.truth[pool],
            trial.truth[new],
            features.read(new),
        )

    def audit(self, count: int, seed: int) -> Audited:
        """Each has other labels too."""
        labelled = draw_rows(self.truth, dict.fromkeys(self.truth, self.labels_a_class), seed)
        order = np.random.default_rng([count, seed]).permutation(len(self.truth))
        rows, path = np.sort(order[:count]), self.cache / f"{count}-{seed}.npz"
        if not path.exists():
            storage.write_arrays(path, **self._fit(np.union1d(labelled, rows), rows))
        found = np.load(path)
        members = (np.flatnonzero(found["fold"] == at) for at in range(len(found["reference"])))
        own, parts = found["own"], zip(members, found["reference"], strict=True)
        folds = [Fold(members, own[members], reference) for members, reference in parts]
        alone = found["alone"], found["reference_alone"]
        return Audited(rows, labelled, folds, found["pool"], found["new"], alone)

    def _fit(self, taught: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
        known = LabelIndex.of(taught.tolist(), self.truth[taught].tolist())
        every = np.arange(len(self.truth))
        assessment = assess(self.spaces, known, TrainingRisks())
        unlabelled = np.setdiff1d(every, taught)
        reference = unlabelled[sample_positions(len(unlabelled), REFERENCE)]
        splitter = Splitter(self.spaces["start"], known.rows, known.groups)
        answers = class_answers(self.spaces, known, assessment)
        folds = cross_fit(self.spaces, assessment.choice, answers, splitter, rows, reference)
        classifier, order = assessment.classification.classifier, [f.members for f in folds]
        places = np.argsort(np.concatenate(order))
        return {
            "fold": np.repeat(np.arange(len(folds)), [*map(len, order)])[places],
            "own": np.concatenate([fold.own for fold in folds])[places],
            "reference": np.stack([fold.reference for fold in folds]),
            "alone": splitter.stand_alone(rows),
            "reference_alone": splitter.stand_alone(reference),
            "pool": probabilities_at(self.spaces["start"], classifier, every),
            "new": classifier.probabilities(self.new),
        }
