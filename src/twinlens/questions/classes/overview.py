"""The first screen of the classes' report. Every word and number comes from the summary."""

from twinlens.model.classify.verdict import EFFECT_WORDS
from twinlens.pages.report.overview import Overview, Step
from twinlens.questions.shared.audits import overview as audited
from twinlens.questions.shared.tuned import tuning_text
from twinlens.runs.summary import Summary

_WEAK = 0.7  # an accuracy, under which more labels come before an audit
_CAUSES = "wrong, or the difference may be too fine for it to see."


def overview_of(summary: Summary, run: str) -> Overview:
    """`run` is quoted for a shell."""
    measures, is_chance = audited.measures_of(summary), summary["beats_guessing"] is False
    quality = _quality(summary, measures[0]) if measures else _unmeasured()
    return Overview(
        _headline(summary),
        is_chance,
        audited.figures_of(summary),
        quality + audited.audit_sentences(summary),
        _mistakes(summary),
        _steps(summary, run, measures[0].scores["accuracy"] if measures else 0),
    )


def _headline(summary: Summary) -> str:
    if summary["beats_guessing"] is False:
        return "It does no better than guessing."
    headline = f"{summary['images']:,} images sorted into {len(summary['classes']):,} classes."
    return headline if summary["beats_guessing"] else f"{headline} More labels would say how well."


def _unmeasured() -> list[str]:
    return ["Unknown, for it and for the baseline: that takes three or four labels of each class."]


def _quality(summary: Summary, measure: audited.Measure) -> list[str]:
    said = [f"{measure.spelled()} of its answers are right {measure.backing}."]
    if summary["beats_guessing"] is False:
        said.append(f"That is no better than chance. The labels may be {_CAUSES}")
    elif not summary["beats_guessing"]:
        said.append(
            f"That does not yet show that it beats guessing. The labels may be too few or {_CAUSES}"
        )
    said.append(measure.baseline_sentence)
    learning = summary["verdict"].get("learning")
    if summary["beats_guessing"] and learning in EFFECT_WORDS:
        undone = ", so it is not used" * (summary["verdict"]["kept"] == "start")
        said.append(f"Learning from your unlabelled images {EFFECT_WORDS[learning]}{undone}.")
    return [*said, *filter(None, [tuning_text(summary)])]


def _mistakes(summary: Summary) -> list[Step]:
    found, said = summary["findings"], audited.mistake_sentences(summary)
    if count := len(found["doubtful_labels"]):
        which = "1 label is" if count == 1 else f"{count:,} labels are"
        said.append(Step(f"{which} worth a second look.", section="findings"))
    if count := sum(group["images"] for group in found["unreached_groups"]):
        said.append(Step(f"No label is near {count:,} images.", section="findings"))
    return said


def _steps(summary: Summary, run: str, accuracy: float) -> list[Step]:
    detail = summary["detail"]
    steps = [Step(detail["text"], detail["command"])] if detail["text"] else []
    if summary["beats_guessing"] is False:
        refit = f"twinlens refit {run} --labels LABELS"
        return [Step("Check that each label is beside the right path, then refit.", refit), *steps]
    label = Step("Label the most useful images, to improve it.", f"twinlens label {run}")
    audit = audited.audit_steps(summary, run)
    labels_first = accuracy < _WEAK and "decisions" not in summary
    steps += [label, *audit] if labels_first else [*audit, label]
    predict = f"twinlens predict {run} NEW_IMAGES --out new.csv"
    return [*steps, Step("Read predictions.csv, or classify new images.", predict)]
