"""The audit and the promises in sentences, made from the summary alone."""

from typing import Any

from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.core.system.console import counted
from twinlens.runs.summary import Summary

FEWEST_TO_TELL = 20  # audited images, for shares and for the first word on accuracy
_NAMED_SHARES = 12
_OBSTACLES = {
    "no audit": "that takes a random audit",
    "not random": "the audit is no random sample",
    "too few": "the audit is too small",
    "too many mistakes": "even the answers that it is surest of are too often wrong",
    "conflict": "an earlier --recall takes too many of its images",
}


def exactly(rate: float) -> str:
    return f"{100 * rate:.6g}%"


def probably(interval: list[float]) -> str:
    low, high = interval
    return f"probably {low:.0%} to {high:.0%}"


def telling_audit(summary: Summary) -> dict[str, Any] | None:
    audit = summary.get("audit")
    return audit if audit and audit["is_random"] and audit["images"] >= FEWEST_TO_TELL else None


def audit_text(summary: Summary) -> str:
    """For the verdict."""
    if not (audit := summary.get("audit")):
        return ""
    if not audit["is_random"]:
        return f"The audit is no random sample, and so proves nothing: {audit['doubt']}."
    if audit["images"] < FEWEST_TO_TELL:
        return f"The audit has {counted(audit['images'], 'image')}, too few to say more."
    low, high = audit["interval"]
    text = (
        f"Accuracy on a random audit of {audit['images']:,} images: {audit['accuracy']:.0%} (95% "
        f"interval {low:.0%} to {high:.0%}), each answered without its own label."
    )
    if passed := audit["passed_over"]:
        text += (
            f" That leaves out {passed:,} with no answer, which count as mistakes for --max-error."
        )
    return text


def promise_sentences(summary: Summary) -> list[str]:
    """What holds for any images like the run's."""
    return [claim for claim, _ in _promises(summary)]


def decision_sentences(summary: Summary) -> list[str]:
    """With their price in this run, or the remedy."""
    return [f"{claim} {more}" for claim, more in _promises(summary)]


def decision_lines(summary: Summary) -> list[str]:
    classes = summary.get("classes", {})
    shares = {name: each for name, each in classes.items() if each.get("share") is not None}
    lines, test = decision_sentences(summary), summary.get("test", {})
    if test.get("error_without_review") is not None:
        lines.append(
            f"Of the test images, {test['review']:,} are marked for review, and "
            f"{test['error_without_review']:.1%} of the others are wrong."
        )
    if shares:
        lines.append("Shares of the images, corrected by the audit (95% intervals):")
        for name in sorted(shares, key=lambda name: -shares[name]["share"])[:_NAMED_SHARES]:
            share, (low, high) = shares[name]["share"], shares[name]["share_interval"]
            lines.append(f"  {name}: {share:.1%} ({low:.1%} to {high:.1%})")
        lines += ["  summary.json has the others."] * (len(shares) > _NAMED_SHARES)
    return lines


def more_to_audit(summary: Summary) -> int:
    """For all the promises that could not be made."""
    most = max((each["more_needed"] or 0 for each in _each_decision(summary)), default=0)
    return min(most, _left_to_audit(summary))


def audit_command(run: str, summary: Summary) -> str:
    """`run` is quoted for a shell. The table is named after the size that the audit will have."""
    audit = summary.get("audit", {})
    least = 0 if telling_audit(summary) else AUDIT_SIZE
    if audit.get("doubt") and not audit["seems_chosen"]:
        least = audit["passed_over"]
    count = min(max(more_to_audit(summary), least), _left_to_audit(summary))
    table = f"audit-{count + audit.get('images', 0)}.csv"
    return f"twinlens suggest {run} --audit --count {count} --out {table}"


def _left_to_audit(summary: Summary) -> int:
    audit = summary.get("audit", {})
    return summary["images"] - (0 if audit.get("seems_chosen", True) else audit["images"])


def _promises(summary: Summary) -> list[tuple[str, str]]:
    decisions = summary.get("decisions", {})
    passed_over = summary.get("audit", {}).get("passed_over", 0)
    found = [_recall(name, each, passed_over) for name, each in decisions.get("recall", {}).items()]
    if review := decisions.get("max_error"):
        found.append(_review(review, summary["images"]))
    needs = [each["more_needed"] or 0 for each in _each_decision(summary)]
    left = _left_to_audit(summary)
    beyond = f" The run has only {left:,} left to audit, so that takes a fit on more images."
    return [(a, b + beyond * (need > left)) for (a, b), need in zip(found, needs, strict=True)]


def _each_decision(summary: Summary) -> list[dict[str, Any]]:
    decisions = summary.get("decisions", {})
    return [*decisions.get("recall", {}).values(), *filter(None, [decisions.get("max_error")])]


def _review(review: dict[str, Any], images: int) -> tuple[str, str]:
    asked, count = exactly(review["asked"]), review["review"]
    if review["promised"]:
        return (
            f"Images that are not marked for review are wrong at most {asked} of the time "
            f"({review['confidence']:.0%} confidence).",
            f"That leaves {count:,} to check, {count / images:.1%} of all the images.",
        )
    claim = (
        f"No promise of at most {asked} mistakes: {_OBSTACLES[review['obstacle']]}. So every "
        "prediction is marked for review."
    )
    if review["obstacle"] == "too many mistakes":
        return claim, "Add labels, or allow more mistakes."
    if review["obstacle"] == "too few":
        return claim, f"Audit about {review['more_needed']:,} more images."
    return claim, f"It needs {review['more_needed']:,} random images at the very least."


def _recall(name: str, recall: dict[str, Any], passed_over: int) -> tuple[str, str]:
    asked = exactly(recall["asked"])
    if recall["promised"]:
        price = (
            f"Expect about {counted(recall['false_alarms'], 'false alarm')} among the unlabelled "
            f"images, {recall['false_alarm_rate']:.1%} of those that are not {name}"
        )
        before = recall["false_alarms_before"]
        price += "." if before == recall["false_alarms"] else f"; without it, {before:,}."
        but = f", but for images like the {passed_over:,} that were passed over" * bool(passed_over)
        claim = f"At least {asked} of {name} is found ({recall['confidence']:.0%} confidence){but}."
        return claim, price
    claim = f"No promise to find {asked} of {name}: {_OBSTACLES[recall['obstacle']]}."
    if recall["obstacle"] == "conflict":
        return claim, "Ask less of one of them."
    needs = f"It needs {recall['needed_of_class']:,} audited images of {name}"
    if recall["obstacle"] != "too few":
        return claim, f"{needs}, which takes about {recall['more_needed']:,} random ones."
    less = f", or ask for {recall['provable']:.0%}" if recall["provable"] >= 0.5 else ""
    return claim, (
        f"{needs} and has {recall['audited']:,}. Audit about {recall['more_needed']:,} more "
        f"images{less}."
    )
