"""From an audit and what was asked to a model's decisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from twinlens.model.decisions.audit import Audit, Fold, Judged, reference_sample
from twinlens.model.decisions.promises import Ruling, decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.head import ClassHead
from twinlens.questions.base import Examples
from twinlens.questions.shared.audits.sample import Sample, unlabelled_rows
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet


@dataclass(frozen=True)
class Hearing:
    classes: Sequence[str]
    ruling: Ruling
    sample: Sample | None = None
    doubt: str | None = None  # why the sample seems not to be random
    audit: Audit | None = None  # if it does seem so

    @property
    def judged(self) -> Judged | None:
        """The audited images that have an answer."""
        found = self.ruling.judged
        return found.only(self.audit.answered) if found and self.audit else None


def asked_recalls(examples: Examples, classes: Sequence[str]) -> dict[int, float]:
    return {classes.index(name): rate for name, rate in (examples.flags["recall"] or {}).items()}


def hear(
    head: ClassHead,
    examples: Examples,
    points: PointSet,
    store: LabelStore,
    probabilities_at: Callable[[np.ndarray], np.ndarray],
    cross_fit: Callable[[np.ndarray, np.ndarray], list[Fold]],
) -> Hearing:
    """For a head that the audit has taught. The functions take positions among the points:
    `cross_fit` those of the audit, and of a sample of the unlabelled images."""
    classes, rule, audit, doubt = head.classes, Rule(head.exclusive), None, None
    if sample := Sample.of(examples, points, store, classes, head.exclusive):
        others = unlabelled_rows(points, [*examples.train, *(examples.audit or ())])
        others = others[reference_sample(len(others))]
        reference = probabilities_at(others)
        audit = Audit(sample.truth, sample.answered, cross_fit(sample.rows, others), reference)
        doubt = sample.doubt(audit.judged(rule), Judged.unknown(rule, reference), classes)
    audit = None if doubt else audit
    ruling = decide(audit, rule, asked_recalls(examples, classes), examples.flags["max_error"])
    return Hearing(classes, ruling, sample, doubt, audit)
