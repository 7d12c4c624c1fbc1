"""From a fitted head to the run's model, table, report and summary."""

from dataclasses import replace
from typing import Any

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.tables.writing import write_table
from twinlens.model.head import ClassHead
from twinlens.model.prediction import UNLIKE, table_cell
from twinlens.model.store import save_model
from twinlens.pages.promises import promises_of
from twinlens.pages.report.fit import write_fit_report
from twinlens.pages.summary import fit_summary
from twinlens.pages.wording import worded
from twinlens.questions.base import Question
from twinlens.questions.results import Table
from twinlens.questions.scorecard import Finding, Remark, Scorecard
from twinlens.questions.shared.splitting import are_one_picture
from twinlens.runs.describing import population_of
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
    findings += [Finding(Remark.SAME_PICTURE)] * (card.images > 1 and are_one_picture(points))
    card = replace(card, findings=findings)
    if run.record.added and results.predictions:
        card, table = _with_unlike(run, card, results.predictions)
        results = replace(results, predictions=table)
    seems_chosen = card.audit is not None and card.audit.seems_chosen
    if isinstance(head, ClassHead) and card.promises:
        claims = tuple(claim for claim, _ in promises_of(card))
        head.decisions = replace(head.decisions, promises=claims)
    model = run.model(card.kept, head)
    model.pixel_size = run.record.asked.pixel_size
    if head is not None:
        model.population = population_of(run, card.kept, model, reading)
    save_model(model, folder.model, writer.folder)
    run.update(kept=card.kept, audit_seems_chosen=seems_chosen)
    if results.predictions is not None:
        write_table(folder.predictions, *results.predictions, writer.file)
    if results.objects is not None:
        write_table(folder.objects, *results.objects, writer.file)
    elif writer.is_own(folder.objects):  # of an earlier question
        writer.remove(folder.objects)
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


def _with_unlike(run: FitRun, card: Scorecard, table: Table) -> tuple[Scorecard, Table]:
    """Of a run that has grown. Its unlike images are marked, also for review."""
    keys, (header, given) = {image.key for image in run.unlike_images}, table
    key_of = {image.name: image.key for image in run.manifest.own if image.key in keys}
    rows, known = [[*row, table_cell(row[0] in key_of)] for row in given], run.said.checked
    if "review" in header:
        at, marked = header.index("review"), table_cell(True)
        for row in (row for row in rows if row[0] in key_of and key_of[row[0]] not in known):
            row[at] = marked
        if card.max_error:
            count = sum(row[at] == marked for row in rows)
            card = replace(card, max_error=replace(card.max_error, review=count))
    if changed := [each for each in run.unlike if each.how]:
        how = dict.fromkeys(word for each in changed for word in each.how)
        remark = Remark.UNLIKE_ADDED
        if card.audit and not run.has_changed:
            remark = Remark.UNLIKE_UNAUDITED if card.to_audit else Remark.UNLIKE_UNCOVERED
        finding = Finding(remark, sum(len(each.ids) for each in changed), [*how])
        card = replace(card, findings=[*card.findings, finding])
    return card, ([*header, UNLIKE], rows)
