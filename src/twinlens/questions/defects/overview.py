"""The first screen of the defects' report. Every word and number comes from the summary."""

from typing import Any

from twinlens.pages.report.overview import Figure, Overview, Step
from twinlens.questions.defects.head import ANOMALOUS
from twinlens.questions.defects.summary import cannot_tell, is_mostly_anomalous
from twinlens.questions.shared.audits import overview as audited
from twinlens.questions.shared.audits.words import probably, telling_audit
from twinlens.runs.summary import Summary


def overview_of(summary: Summary, run: str) -> Overview:
    """`run` is quoted for a shell."""
    estimate, test = summary["estimate"] or {}, summary.get("test", {})
    sources = {
        "the audit": telling_audit(summary) or {},
        "the test": test,
        "your examples": estimate,
    }
    alarms, caught = (_best(key, sources) for key in ("false_alarms", "caught"))
    assert alarms is not None
    figures = [Figure("False alarms", *alarms[:2])]
    figures.append(Figure("Defects caught", *(caught or ("Unknown", "no defect was given"))[:2]))
    quality = ["It calls {} of good images anomalous ({}), going by {}.".format(*alarms)]
    quality.append(
        "It catches {} of the defects ({}), going by {}.".format(*caught)
        if caught
        else "How many defects it catches is unknown, for it and for the baseline."
    )
    if test.get("auroc") is not None:
        own, baseline = f"{test['auroc']:.1%}", f"{test['baseline_auroc']:.1%}"
        figures.append(Figure("Test AUROC", own, f"baseline {baseline}"))
        quality.append(
            f"In {own} of pairs, a defective test image scores above a good one. The baseline, a "
            f"search for the nearest good patch, gets {baseline}."
        )
    quality += ["That does not show that it beats guessing."] * cannot_tell(summary)
    good = summary["labels"] - estimate["defective_images"]
    figures += audited.review_figures(summary)
    figures.append(Figure("Good examples", f"{good:,}", f"for {summary['images']:,} images"))
    anomalous = summary["classes"][ANOMALOUS]["predicted"]
    return Overview(
        f"{anomalous:,} of {summary['images']:,} images look anomalous.",
        is_mostly_anomalous(summary) or cannot_tell(summary),
        figures,
        quality + audited.audit_sentences(summary),
        _mistakes(summary),
        _steps(summary, run),
    )


def _best(key: str, sources: dict[str, dict[str, Any]]) -> tuple[str, str, str] | None:
    """The rate, its interval and its source."""
    for name, scores in sources.items():
        if scores.get(key) is not None:
            return f"{scores[key]:.0%}", probably(scores[f"{key}_interval"]), name
    return None


def _mistakes(summary: Summary) -> list[Step]:
    said = [Step("Unknown. See whether the worst images show real defects.", section="defects")]
    if found := summary.get("mistakes"):
        said = audited.mistake_sentences(summary, "test" if found["on"] == "test" else "mistakes")
    if is_mostly_anomalous(summary):
        text = "Most images are anomalous. Unless most have defects, add good ones of other kinds."
        said.append(Step(text))
    return said


def _steps(summary: Summary, run: str) -> list[Step]:
    detail = summary["detail"]
    check = f"twinlens suggest {run} --out check.csv"
    predict = f"twinlens predict {run} NEW_IMAGES --out new.csv --maps maps"
    return [
        *([Step(detail["text"], detail["command"])] if detail["text"] else []),
        *audited.audit_steps(summary, run),
        Step("Check the most useful images, to improve it.", check),
        Step("Read the scores in predictions.csv, or inspect new images.", predict),
    ]
