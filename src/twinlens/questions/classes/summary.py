"""The classes' part of summary.json, and the lines of it that end the command."""

from typing import Any

import numpy as np

from twinlens.core.settings.refit import ADAPTED, START, TUNED, WITH_TUNED
from twinlens.model.classify.estimate import Scores
from twinlens.model.classify.verdict import against_baseline
from twinlens.model.spaces.by_encoder import SpaceName
from twinlens.questions.classes.outcome import Outcome
from twinlens.questions.shared.audits.summary import review_on, with_audit
from twinlens.questions.shared.tuned import tuning_summary
from twinlens.runs.summary import Summary, repeating_command

_NAMED_FINDINGS = 3
_KEPT_AT_ANOTHER_SIZE = (
    *("images", "labels", "test", "encoder", "resize", "features", "bands", "value_range"),
    *("method", "sinkhorn", "stop_gradient"),
)


def own_summary(outcome: Outcome, review: int) -> Summary:
    """`review` counts the images that are marked for it."""
    summary: Summary = {"detail": _detail(outcome), "images": len(outcome.run.manifest.own)}
    if outcome.known is not None:
        summary |= _classifier_summary(outcome)
    if outcome.test is not None:
        test = outcome.test
        summary["test"] = {
            **_scores(test.scores, test.classes),
            **_comparisons(outcome, test.accuracies, test.baseline),
            "calibration_error": test.calibration_error,
            "against_baseline": test.against_baseline,
        }
    if trial := outcome.assessment.tuning:
        tested = (outcome.test.tuning, outcome.test.scores.count) if outcome.test else (None, 0)
        kept = outcome.assessment.decision.kept
        summary |= tuning_summary(outcome.run, kept, (trial.comparison, trial.labels), tested)
    if audited := outcome.audited:
        summary = with_audit(summary, audited.hearing, audited.pool, review, audited.baseline_right)
    if outcome.test and "max_error" in summary.get("decisions", {}):
        summary["test"] |= review_on(outcome.test.evidence.judged, outcome.rule)
    return summary | ({"mistakes": outcome.evidence.mistakes()} if outcome.evidence else {})


def _classifier_summary(outcome: Outcome) -> Summary:
    known, assessment, images = outcome.known, outcome.assessment, outcome.points.images
    assert known is not None and assessment.classification is not None
    predicted = assessment.classification.predicted[: len(outcome.points.rows)]
    labelled, found = (
        np.bincount(each, minlength=len(known.classes)) for each in (known.targets, predicted)
    )
    estimate = None
    if (held_out := assessment.classification.estimate) and assessment.signal is not None:
        validations, alike = assessment.validations, assessment.like_for_like
        if assessment.tuning and assessment.decision.kept in WITH_TUNED:
            validations = validations | assessment.tuning.validations
        accuracies = {name: alike(e.estimate).scores.accuracy for name, e in validations.items()}
        estimate = {
            **_scores(held_out.scores, known.classes),
            "interval": list(assessment.classification.interval),
            **_comparisons(outcome, accuracies, alike(validations[START].baseline).scores),
            "both_accuracy": accuracies.get("both"),
            "against_baseline": against_baseline(assessment),
        }
    return {
        "labels": len(known.rows),
        "classes": {
            name: {"labelled": int(labelled[at]), "predicted": int(found[at])}
            for at, name in enumerate(known.classes)
        },
        "estimate": estimate,
        "beats_guessing": {"found": True, "absent": False}.get(assessment.signal or ""),
        "findings": {
            "doubtful_labels": [
                {"path": images[each.row].name, "given": each.given, "likely": each.likely}
                for each in assessment.doubtful
            ],
            "confused_classes": [
                {"classes": [each.first, each.second], "share": each.share}
                for each in assessment.confused
            ],
            "unreached_groups": [
                {"images": each.size, "examples": [images[row].name for row in each.examples]}
                for each in assessment.unreached
            ],
        },
    }


def _comparisons(
    outcome: Outcome, accuracies: dict[SpaceName, float], baseline: Scores
) -> dict[str, Any]:
    run = outcome.run
    return {
        "start_accuracy": accuracies[START],
        "adapted_accuracy": accuracies.get(ADAPTED),
        "tuned_accuracy": accuracies.get(TUNED),
        "unadapted_accuracy": run.control and accuracies[run.control],
        "baseline_accuracy": baseline.accuracy,
        "baseline_balanced_accuracy": baseline.balanced_accuracy,
        "baseline_size": run.plan.start_size,
    }


def _detail(outcome: Outcome) -> dict[str, Any]:
    detail, run, command = outcome.detail, outcome.run, None
    if detail.larger:
        same = {name: run.record.resolved.get(name) for name in _KEPT_AT_ANOTHER_SIZE}
        asked = {name: run.record.settings.get(name) for name in ("turns", "flips", "colour")}
        out = f"{run.folder.path.resolve()}-{detail.larger}px"
        command = repeating_command(same | asked | {"size": detail.larger}, out)
    image_size = detail.image_size and list(detail.image_size)
    return {"image_size": image_size, "text": detail.text, "command": command}


def _scores(scores: Scores, classes: tuple[str, ...]) -> dict[str, Any]:
    return {
        "images": scores.count,
        "accuracy": scores.accuracy,
        "interval": list(scores.interval),
        "balanced_accuracy": scores.balanced_accuracy,
        "recall": dict(zip(classes, scores.recall, strict=True)),
    }


def closing_lines(summary: Summary) -> list[str]:
    lines = []
    if test := summary.get("test"):
        lines.append(
            f"Test accuracy on {test['images']:,} images: {test['accuracy']:.1%} (balanced "
            f"{test['balanced_accuracy']:.1%}); with the starting encoder alone, at "
            f"{summary['start_size']} px, {test['start_accuracy']:.1%}."
        )
    # A finished run repeats its stored summary, and the first release's lacks these two parts.
    if test and "baseline_accuracy" in test:
        lines.append(
            f"The baseline at {test['baseline_size']} px gets {test['baseline_accuracy']:.1%} on "
            f"them (balanced {test['baseline_balanced_accuracy']:.1%})."
        )
    detail = summary.get("detail", {})
    lines += filter(None, [detail.get("text"), detail.get("command") and f"  {detail['command']}"])
    return lines + _finding_lines(summary.get("findings", {}))


def _finding_lines(findings: dict[str, Any]) -> list[str]:
    lines = []
    if doubtful := findings.get("doubtful_labels"):
        named = "; ".join(
            f"{each['path']} ({each['given']}, looks like {each['likely']})"
            for each in doubtful[:_NAMED_FINDINGS]
        )
        lines.append(f"Labels worth a second look ({len(doubtful)}): {named}.")
    if confused := findings.get("confused_classes"):
        pairs = "; ".join(" and ".join(each["classes"]) for each in confused[:_NAMED_FINDINGS])
        lines.append(f"Classes that are hard to tell apart: {pairs}.")
    if groups := findings.get("unreached_groups"):
        lines.append(
            f"No label is near {sum(each['images'] for each in groups):,} images, such as "
            f"{groups[0]['examples'][0]}. They may be a class that has no label yet."
        )
    return lines
