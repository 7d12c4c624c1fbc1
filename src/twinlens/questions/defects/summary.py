"""The defects' part of summary.json, and the words for it."""

from collections import Counter
from typing import Any

import numpy as np

from twinlens.core.system.console import listed_briefly
from twinlens.model.decisions.confidence import wilson
from twinlens.questions.defects.evidence import rate_of, with_decisions
from twinlens.questions.defects.head import ANOMALOUS, GOOD
from twinlens.questions.defects.outcome import DefectOutcome
from twinlens.questions.shared.audits.words import audit_text, probably, telling_audit
from twinlens.questions.shared.patches.outcome import Quality, by_encoder
from twinlens.runs.summary import Summary

_SURE_ENOUGH = 60  # good images, with which false alarms are known to within about 6 points
_MOSTLY = 0.5


def own_summary(outcome: DefectOutcome) -> Summary:
    normal, threshold = outcome.lesson.normal, outcome.lesson.threshold
    labelled = Counter(item.label for item in outcome.examples)
    predicted = Counter(each.label for each in outcome.predictions.values())
    known = len(normal.defective_scores)
    summary: Summary = {
        "classes": {
            n: {"labelled": labelled[n], "predicted": predicted[n]} for n in (GOOD, ANOMALOUS)
        },
        "unlabelled": {"considered": normal.considered, "taken_as_good": normal.admitted},
        "estimate": {
            "good_images": len(normal.good_scores),
            "defective_images": known,
            "threshold": threshold.value,
            "moved_by_recall": outcome.lesson.head.is_moved,
            "false_alarms": threshold.false_alarms,
            "false_alarms_interval": list(threshold.false_alarm_interval),
            **rate_of("caught", np.arange(known) < (threshold.caught or 0)),
            **_auroc(outcome.lesson.quality, len(normal.good_scores), known),
            **by_encoder(outcome.lessons, "auroc"),
        },
    }
    usual = float(outcome.lesson.head.threshold)
    odd = (at for at in np.argsort(-normal.good_scores) if normal.good_scores[at] > usual)
    summary["findings"] = {
        "doubtful_labels": [
            {"path": normal.good_images[at].name, "given": GOOD, "likely": ANOMALOUS} for at in odd
        ]
    }
    if test := outcome.test:
        limit = outcome.lesson.head.alarm_above
        summary["test"] = {
            "images": len(test.good) + len(test.defective),
            "good_images": len(test.good),
            "defective_images": len(test.defective),
            **rate_of("false_alarms", test.good > limit),
            **rate_of("caught", test.defective > limit),
            **_auroc(test.quality, len(test.good), len(test.defective)),
            **by_encoder(outcome.tests, "auroc"),
            "baseline_auroc": test.baseline.value if test.baseline else None,
        }
    return with_decisions(summary | {"images": len(outcome.run.manifest.own)}, outcome)


def _auroc(quality: Quality | None, good: int, defective: int) -> dict[str, Any]:
    """The jackknife sees no doubt in a perfect score, so the interval is at least Wilson's, for the
    number of trials that has the variance of a guess's AUROC."""
    if quality is None:
        return {"auroc": None, "interval": None}
    ends = [*quality.interval, *wilson(quality.value, 3 * good * defective // (good + defective))]
    return {"auroc": quality.value, "interval": [min(ends), max(ends)]}


def is_mostly_anomalous(summary: Summary) -> bool:
    """Unless --recall is the cause."""
    counts = summary["classes"]
    return not (summary["estimate"] or {}).get("moved_by_recall") and bool(
        counts[ANOMALOUS]["predicted"] > _MOSTLY * sum(c["predicted"] for c in counts.values())
    )


def cannot_tell(summary: Summary) -> bool:
    """Whether enough defects are known to show that the scores may do no better than guessing."""
    scores = (
        summary.get("test")
        if summary.get("test", {}).get("auroc") is not None
        else summary["estimate"]
    )
    return bool(scores and scores["auroc"] is not None and scores["interval"][0] <= 0.5)


def verdict_text(outcome: DefectOutcome, summary: Summary) -> str:
    estimate, others = summary["estimate"] or {}, summary["unlabelled"]
    good, known = estimate["good_images"], estimate["defective_images"]
    said = [
        f"{summary['classes'][ANOMALOUS]['predicted']:,} of {len(outcome.predictions):,} images "
        f"are anomalous, with a score above {estimate['threshold']:.3g}"
        f"{', where --recall put the threshold' * estimate['moved_by_recall']}.",
    ]
    audit = telling_audit(summary) or {}
    if audit.get("false_alarms") is not None:
        said.append(
            f"Going by the audit, {audit['false_alarms']:.0%} of good ones are called anomalous "
            f"({probably(audit['false_alarms_interval'])})."
        )
    else:
        said.append(
            f"Going by {good:,} held-out good images, expect up to about "
            f"{estimate['false_alarms']:.0%} of good ones to be called anomalous "
            f"({probably(estimate['false_alarms_interval'])}), if they are like those."
        )
        said += ["More good images would narrow that."] * (good < _SURE_ENOUGH)
    if odd := [each["path"] for each in summary["findings"]["doubtful_labels"]]:
        said.append(
            f"Check that {listed_briefly(odd[:3], 3)} really {'are' if odd[1:] else 'is'} good."
        )
    said.append(audit_text(summary))
    if audit.get("caught") is not None:
        said.append(
            f"It catches {audit['caught']:.0%} of the audit's defects "
            f"({probably(audit['caught_interval'])})."
        )
    elif known:
        said.append(
            f"It catches {round(estimate['caught'] * known):,} of the {known:,} known defects "
            f"({probably(estimate['caught_interval'])}), each with a threshold placed without it."
        )
    elif outcome.test is None or not len(outcome.test.defective):
        said.append("How many defects it misses is unknown; give some with --defective or --test.")
    if cannot_tell(summary):
        said.append("The known defects do not show that the scores beat guessing.")
    if is_mostly_anomalous(summary):
        said.append(
            "Most images are anomalous: unless most have defects, the good ones do not cover how "
            "they vary. Add good images of the other kinds."
        )
    if others["taken_as_good"]:
        said.append(
            f"{others['taken_as_good']:,} unlabelled images that are as ordinary as the good ones "
            "also taught it what is normal."
        )
    return " ".join(filter(None, [*said, outcome.encoders_text("AUROC")]))


def test_lines(summary: Summary) -> list[str]:
    if not (test := summary.get("test")):
        return []
    rates = [
        f"{test[key]:.1%} of {count:,} {kind} images are called anomalous "
        f"({probably(test[f'{key}_interval'])})"
        for key, kind in (("false_alarms", "good"), ("caught", "defective"))
        if (count := test[f"{kind}_images"])
    ]
    lines = [f"In the test, {', and '.join(rates)}."]
    if test["auroc"] is not None:
        lines.append(
            f"Its AUROC is {test['auroc']:.1%} ({probably(test['interval'])}). The baseline, each "
            f"patch's distance to the nearest good one, gets {test['baseline_auroc']:.1%}."
        )
    return lines
