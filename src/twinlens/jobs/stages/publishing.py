"""From a fitted head to the run's model, table, report and summary."""

from dataclasses import replace
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.tables.writing import write_table
from twinlens.model.head import ClassHead
from twinlens.model.store import save_model
from twinlens.pages.promises import promises_of
from twinlens.pages.report.fit import write_fit_report
from twinlens.pages.summary import fit_summary
from twinlens.pages.wording import worded
from twinlens.questions.base import Question
from twinlens.questions.scorecard import Finding, Remark
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary


def publish(
    run: FitRun,
    question: Question[Any, Any],
    fitted: Any,
    points: PointSet,
    reading: ReadingSettings,
) -> Summary:
    """The caller replaces the results together."""
    results, folder, writer = question.results(fitted), run.folder, run.folder.writer
    card, head = results.scorecard, results.head
    copies = len(run.manifest.own) - len(run.manifest.own_id)
    findings = [*card.findings, *[Finding(Remark.COPIES, copies)] * bool(copies)]
    findings += [Finding(Remark.FLATTERED)] * run.plan.start_saw_labels
    card = replace(card, findings=findings)
    seems_chosen = card.audit is not None and card.audit.seems_chosen
    if isinstance(head, ClassHead) and card.promises:
        claims = tuple(claim for claim, _ in promises_of(card))
        head.decisions = replace(head.decisions, promises=claims)
    save_model(run.model(card.kept, head), folder.model, writer.folder)
    run.update(kept=card.kept, audit_seems_chosen=seems_chosen)
    if results.predictions is not None:
        write_table(folder.predictions, *results.predictions, writer.file)
    run.write_skipped()
    folder.metrics.touch()
    if not run.record.reached("finished"):
        writer.adopt(folder.metrics)
    words = worded(card)
    # The report stops the clock, so that every file gives the same times.
    write_fit_report(run, points, replace(results, scorecard=card), words, reading)
    summary = fit_summary(run, card, words, points.spaces.structure_kept)
    storage.write_json(folder.summary, summary, writer.file)
    run.update("finished")
    return summary
