"""From a fitted head to the run's model, table, report and summary."""

from dataclasses import replace
from functools import cache
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.tables.writing import write_table
from twinlens.model.store import save_model
from twinlens.pages.report.fit import write_fit_report
from twinlens.questions.base import Question
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary, summarise
from twinlens.training.tune.account import FLATTERED


def publish(
    run: FitRun, question: Question[Any], fitted: Any, points: PointSet, reading: ReadingSettings
) -> Summary:
    """The caller replaces the results together."""
    folder = run.folder
    results = question.results(fitted)
    if run.plan.start_saw_labels:
        results.verdict["text"] += f" {FLATTERED}"
    seems_chosen = results.summary.get("audit", {}).get("seems_chosen", False)
    if seems_chosen != run.labels.audit_seems_chosen:
        run.save_labels(replace(run.labels, audit_seems_chosen=seems_chosen))
    save_model(run.model(results.verdict["kept"], results.head), folder.model)
    run.update(kept=results.verdict["kept"])
    if results.predictions is not None:
        run.update(predictions_digest=write_table(folder.predictions, *results.predictions))
    run.write_skipped()
    folder.metrics.touch()

    def summary() -> Summary:
        held = points.spaces.structure_kept
        return summarise(run, results.verdict) | {"neighbours_held": held} | results.summary

    @cache
    def final_summary() -> Summary:
        """The report's own time counts too, and every file gives the same."""
        run.update()
        return summary()

    answered = results.report(summary()) if results.report else None
    write_fit_report(run, points, summary(), answered, reading, final_summary)
    storage.write_json(folder.summary, final_summary())
    run.update("finished")
    return final_summary()
