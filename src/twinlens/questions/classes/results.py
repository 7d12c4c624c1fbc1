"""What a run of classes shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import JsonValue
from scipy import special

from twinlens.core.settings.refit import ADAPTED, START, TUNED, WITH_TUNED, Kept
from twinlens.data.datasets.sources import ImageRef
from twinlens.model.choosing import Decision
from twinlens.model.classify.assessment import Assessment
from twinlens.model.classify.estimate import Scores
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.validation import expected_calibration_error
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import UNADAPTED, SpaceName
from twinlens.questions.results import Colouring, Confusion, Results, WorthALook
from twinlens.questions.scorecard import (
    ACCURACY,
    Basis,
    Finding,
    Gain,
    Measure,
    Metric,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.evidence import Evidence
from twinlens.questions.shared.whole_image import Answered, WholeImageOutcome, blank_scorecard
from twinlens.runs.fit_run import FitRun

_CALIBRATION = Metric("calibration_error", "Calibration error")
_MANY_NEAR_COPIES = 0.1  # of the labels


@dataclass(frozen=True)
class ClassOutcome(WholeImageOutcome):
    known: LabelIndex
    assessment: Assessment


def held_out_evidence(found: Assessment, images: Sequence[ImageRef] = ()) -> Evidence | None:
    """`images` are the points'."""
    result = found.classification
    if not result or not (estimate := result.estimate) or found.signal is None:
        return None
    held, gain = estimate.held_out, float(result.classifier.gain)
    probabilities = special.softmax(gain * estimate.logits.astype(float), axis=1)
    judged = Judged.of(Rule(), probabilities, np.arange(len(held.classes)) == held.targets[:, None])
    shown = [images[row] for row in held.rows if images]
    baseline = found.like_for_like(found.validations[START].baseline).logits
    own = Evidence(Basis.HELD_OUT, held.classes, True, judged, shown, baseline, held.groups, 0)
    return replace(own, accuracy=result.accuracy)


def scores_of(test: Evidence) -> Scores:
    truth, said = test.judged.truth.argmax(axis=1), test.judged.said.argmax(axis=1)
    return Scores.of(truth, said, len(test.classes))


def without_labels(run: FitRun, decision: Decision) -> Results:
    card = blank_scorecard(run, decision.kept)
    steps = [NextStep.START_LABELLING, NextStep.BRING_LABELS]
    steps += [NextStep.ENLARGE] * bool(card.lost_detail)
    findings = [Finding(Remark.NO_LABELS)]
    return Results(replace(card, decision=decision, findings=findings, steps=steps))


def results_of(fitted: ClassOutcome) -> Results:
    fitted = _without_changed(fitted)
    found, known, result = fitted.assessment, fitted.known, fitted.assessment.classification
    assert result is not None
    sizes = np.bincount(result.predicted, minlength=len(known.classes))
    answered = Answered(
        [known.classes[kind] for kind in result.predicted],
        np.split(np.argsort(result.predicted, kind="stable"), np.cumsum(sizes)[:-1]),
        Colouring(known.classes, result.predicted, result.confidence, known.rows),
    )
    results = fitted.results(_scorecard(fitted), answered)
    exhibits = list(results.exhibits)
    if found.signal != "absent":
        groups, farthest = found.unreached.groups, found.unreached.farthest
        exhibits.insert(-1, WorthALook(found.doubtful, groups, found.confused, farthest))
    if test := fitted.test:
        exhibits.append(Confusion(test.classes, scores_of(test).confusion))
    return replace(results, exhibits=exhibits)


def _without_changed(fitted: ClassOutcome) -> ClassOutcome:
    """Added images that are far from the labels for being darker, say, are no missing class."""
    run, found, images = fitted.run, fitted.assessment, fitted.points.images
    keys = {run.manifest.entries[at].image.key for e in run.unlike if e.how for at in e.ids}
    groups = [each for each in found.unreached.groups if images[each.examples[0]].key not in keys]
    unreached = replace(found.unreached, groups=groups)
    return replace(fitted, assessment=replace(found, unreached=unreached))


def _scorecard(outcome: ClassOutcome) -> Scorecard:
    run, test = outcome.run, outcome.test
    card = outcome.scorecard("{} sorted into {}.")
    card = with_assessment(card, outcome.assessment, outcome.known, run.control)
    audits = [each for each in outcome.evidence if each.basis is Basis.AUDIT]
    measures = [*card.measures, *(each for audit in audits for each in audit.measures())]
    if test:
        accuracy, *rest = test.measures()
        accuracies = {name: float(right.mean()) for name, right in test.right_in.items()}
        measures += [replace(accuracy, by_encoder=_encoders(accuracies, run.control)), *rest]
        error = expected_calibration_error(test.judged.confidence, test.judged.right)
        stated = error if outcome.head.gives_confidence else None
        measures.append(Measure(_CALIBRATION, Basis.TEST, accuracy.images, stated))
    findings, further = _worth_a_look(outcome)
    findings += [Finding(Remark.TOKEN_BASELINE, run.plan.start_size)] * bool(measures)
    size: JsonValue = {"baseline_size": run.plan.start_size}
    sized = {"estimate": bool(card.measures), "test": bool(test)}
    return replace(
        card,
        measures=measures,
        decision=outcome.choice.decision,
        unreached=outcome.assessment.unreached.size / len(outcome.points.images),
        sizes={name: each.preprocessing.size for name, each in run.encoders.items()},
        learning=test.gain(run.control, ADAPTED) if test else card.learning,
        findings=[*card.findings, *findings],
        further={"findings": further} | {key: size for key, is_there in sized.items() if is_there},
    )


def with_assessment(
    card: Scorecard, found: Assessment, known: LabelIndex, control: SpaceName | None
) -> Scorecard:
    """What the labels show by themselves."""
    card = replace(card, examples=len(known.rows), leading=[ACCURACY], signal=found.signal)
    result, is_tuned = found.classification, found.decision.kept in WITH_TUNED
    if not (result and (estimate := result.estimate) and (evidence := held_out_evidence(found))):
        return replace(card, findings=[] if is_tuned else [Finding(why_no_figure(known))])
    validations = found.validations | (found.tuned_validations if is_tuned else {})
    accuracies = {
        n: found.like_for_like(e.estimate).scores.accuracy for n, e in validations.items()
    }
    compared = _encoders(accuracies, control) | {"both": accuracies.get("both")}
    accuracy, *rest = evidence.measures()
    if found.learning:
        count = validations[START].estimate.scores.count
        card = replace(card, learning=Gain(Basis.HELD_OUT, count, **vars(found.learning)))

    tested = set(estimate.held_out.targets.tolist())
    untested = [name for at, name in enumerate(known.classes) if at not in tested]
    findings = {
        Finding(Remark.UNSEEN_LABELS, accuracy.images): is_tuned,
        Finding(Remark.FOLDS, len(set(estimate.folds.tolist()))): not is_tuned,
        Finding(Remark.GROUPED): known.is_grouped,
        Finding(Remark.UNTESTED_CLASSES, names=tuple(untested)): untested,
        Finding(Remark.NEAR_COPIES, found.near_copies): (
            found.near_copies >= _MANY_NEAR_COPIES * len(known.rows)
        ),
        Finding(Remark.ALL_ALIKE, names=tuple(found.all_alike)): found.all_alike,
        Finding(Remark.SIZES_DIFFER): ADAPTED in validations and control is None,
    }
    return replace(
        card,
        measures=[replace(accuracy, by_encoder=compared), *rest],
        findings=[finding for finding, applies in findings.items() if applies],
    )


def why_no_figure(known: LabelIndex) -> Remark:
    if not known.is_fair.all():
        return Remark.CHOSEN_LABELS
    return Remark.TOO_FEW_GROUPS if known.is_grouped else Remark.TOO_FEW_LABELS


def _encoders(
    accuracies: Mapping[SpaceName, float], control: SpaceName | None
) -> dict[str, float | None]:
    alone: list[Kept] = [START, ADAPTED, TUNED]
    return {name: accuracies.get(name) for name in alone} | {
        UNADAPTED: accuracies[control] if control else None
    }


def _worth_a_look(outcome: ClassOutcome) -> tuple[list[Finding], JsonValue]:
    """In brief, and in full for summary.json."""
    found, images = outcome.assessment, outcome.points.images
    doubtful = [(images[each.row].name, each.given, each.likely) for each in found.doubtful]
    unreached = [images[each.examples[0]].name for each in found.unreached.groups[:1]]
    findings = [
        Finding(Remark.DOUBTFUL_LABELS, len(doubtful), doubtful),
        Finding(Remark.CONFUSED_CLASSES, names=[(e.first, e.second) for e in found.confused]),
        Finding(Remark.UNREACHED, found.unreached.size, unreached),
    ]
    return [each for each in findings if each.names], {
        "doubtful_labels": [{"path": a, "given": b, "likely": c} for a, b, c in doubtful],
        "confused_classes": [
            {"classes": [each.first, each.second], "share": each.share} for each in found.confused
        ],
        "unreached_groups": [
            {"images": each.size, "examples": [images[row].name for row in each.examples]}
            for each in found.unreached.groups
        ],
    }
