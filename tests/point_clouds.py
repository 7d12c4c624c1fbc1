"""Embeddings with known classes, and what the classifier makes of them."""

import numpy as np

from twinlens.model.choosing import TrainingRisks
from twinlens.model.classify.assessment import assess
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import Spaces
from twinlens.model.spaces.features import Features
from twinlens.pages.wording import worded
from twinlens.questions.classes.results import with_assessment
from twinlens.questions.scorecard import Scorecard


def blobs(sizes=(100,) * 5, noise=0.8, seed=0):
    """Gaussian classes in 32 dimensions; the first rows cycle through them."""
    order = np.argsort(np.concatenate([np.arange(size) for size in sizes]), kind="stable")
    truth = np.repeat(np.arange(len(sizes)), sizes)[order]
    centres = np.random.default_rng(99).normal(size=(len(sizes), 32))
    points = centres[truth] + noise * np.random.default_rng(seed).normal(size=(len(truth), 32))
    return points.astype(np.float32), truth


def known_of(labels, groups=None):
    return LabelIndex.of(list(range(len(labels))), [str(label) for label in labels], groups)


def judged(start, known, adapted=None, **circumstances):
    features = {"start": Features(start)} | (
        {} if adapted is None else {"adapted": Features(adapted)}
    )
    control = None if adapted is None else "start"
    assessment = assess(Spaces(features), known, TrainingRisks(**circumstances), control=control)
    decision = assessment.decision
    card = Scorecard(headline="", kept=decision.kept, images=len(start), decision=decision)
    card = card if known is None else with_assessment(card, assessment, known, control)
    return assessment, worded(card).text
