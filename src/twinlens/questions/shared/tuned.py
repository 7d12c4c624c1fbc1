"""What the summary and the verdict say of an encoder that labels trained."""

from dataclasses import asdict
from typing import Any

from twinlens.core.settings.refit import WITH_TUNED, Kept
from twinlens.model.classify.comparing import Comparison
from twinlens.model.classify.verdict import EFFECT_WORDS
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary

Compared = tuple[Comparison | None, int]  # and on how many images


def tuning_summary(run: FitRun, kept: Kept, labels: Compared, test: Compared) -> Summary:
    if (account := run.tuning) is None or run.tuned is None:
        return {}
    found: dict[str, Any] = asdict(account) | {"labels": len(account.seen)}
    del found["seen"]
    found |= {"from": run.tuned.parent, "size": run.tuned.preprocessing.size}
    for key, (comparison, images) in {"estimate": labels, "test": test}.items():
        found[key] = comparison and asdict(comparison) | {"images": images}
    return {"tuning": found | {"is_kept": kept in WITH_TUNED}}


def tuning_text(summary: Summary) -> str:
    if not (tuning := summary.get("tuning")):
        return ""
    if not (found := tuning["test"] or tuning["estimate"]):
        return (
            "The tuned encoder cannot be judged, since too few labels are left that it was not "
            "trained on. Label more images."
        )
    on = "test images" if tuning["test"] else "labels that were held back"
    why = "" if tuning["estimate"] else ", since too few labels can be held out to judge it"
    unused = "" if tuning["is_kept"] else f" It is not used{why}; --keep tuned overrules that."
    return (
        f"Training with labels {EFFECT_WORDS[found['effect']]}: of {found['images']:,} {on}, "
        f"{found['before']:.1%} are right without the tuned encoder and {found['after']:.1%} "
        f"with it.{unused}"
    )
