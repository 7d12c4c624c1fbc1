"""The end of `fit`, and all of `refit`: from a run's embeddings and examples to its files."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, WITH_TUNED, Kept
from twinlens.core.system import console
from twinlens.data.tables.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.jobs.stages.auditing import with_own_audit
from twinlens.jobs.stages.publishing import publish
from twinlens.jobs.stages.relabelling import following
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Examples, question_named
from twinlens.runs.answers import Answers
from twinlens.runs.earlier_tables import (
    keep_edited_predictions,
    keep_replaced_audit,
    keep_replaced_labels,
)
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LabelStore
from twinlens.runs.points import PointSet, embed_examples, load_points
from twinlens.runs.summary import Summary
from twinlens.training.state import DeferredInterrupts


class FittedHead(NamedTuple):
    examples: Examples
    points: PointSet
    fitted: Any  # whatever the question makes


def points_for(run: FitRun, examples: Examples, reading: ReadingSettings) -> PointSet:
    stored = _labels_for(run, examples, run.labels).test_beside(examples.with_audited)
    test = replace(run.labels, test=examples.test).test_beside(examples.with_audited)
    points = load_points(run, examples.taught, reading, test or examples.renaming.items(stored))
    examples.require_enough([i for i in examples.taught if i.image.key in points.position_of])
    return points


def fit_head(
    run: FitRun, examples: Examples, reading: ReadingSettings, earlier: PointSet | None = None
) -> FittedHead:
    """The run's results stay as they are until `write_results`. The caller holds the lock.

    `earlier` are these examples' points from before the encoder was tuned.
    """
    if examples.audit is None:
        examples = with_own_audit(examples, run)
    question = question_named(examples.question)
    test = replace(run.labels, test=examples.test).test_beside(examples.with_audited)
    examples = replace(examples, test=test, flags=question.settled(run, examples.flags))
    require_kept(run, examples.keep)
    with run.timing("classifier"):
        points = points_for(run, examples, reading)
        if earlier is not None:
            points.spaces.reuse(earlier.spaces)
        fitted = question.fit_head(run, points, examples, reading)
    if examples.test:
        with run.timing("test"):
            warning = "The test image {} is not scored"
            test, ids = embed_examples(run, examples.test, reading, warning)
            if not test:
                raise InputError("No --test image can be read. Check them, or leave --test out.")
            if question.takes_labels:
                test, ids = _without_taught(run, points, test, ids)
            fitted = question.score(fitted, test, ids)
    return FittedHead(examples, points, fitted)


def require_kept(run: FitRun, keep: Kept | None) -> None:
    if keep is None or set(ENCODERS_OF[keep]) <= run.encoders.keys():
        return
    if keep in WITH_TUNED:
        raise InputError(f"--keep {keep} needs an encoder that labels trained. Add --time 5m.")
    raise InputError(f"--keep {keep} needs an adapted encoder, and this run trained none.")


def _without_taught(
    run: FitRun, points: PointSet, test: list[LabelledImage], ids: list[int]
) -> tuple[list[LabelledImage], list[int]]:
    if (taught := points.spaces.taught) is None:
        return test, ids
    others = np.flatnonzero(~taught.has_picture(run.embeddings(START).read(ids))).tolist()
    if not others:
        raise InputError(
            "The tuned encoder was trained on the labels of every --test image. Test on others."
        )
    if count := len(test) - len(others):
        console.say(f"{count:,} test images trained the tuned encoder, and are not scored.")
    return [test[at] for at in others], [ids[at] for at in others]


def write_results(run: FitRun, head: FittedHead, reading: ReadingSettings) -> Summary:
    folder, examples, source = run.folder, head.examples, head.examples.source
    flags, takes_labels = examples.flags, question_named(examples.question).takes_labels
    answers = Answers(run, reading) if question_named(run.record.question).takes_labels else None
    if answers and answers.fault:
        console.warn(answers.fault)
    # No one table holds them all.
    is_mixed = takes_labels and any(item.origin != source for item in examples.train)
    with run.timing("results"), DeferredInterrupts(), run.replacing_results():
        if answers:
            answers.keep_edit()
            run.labels = answers.in_store(run.labels)
        labels = following(run.labels, examples, is_first=not run.record.reached("finished"))
        keep_replaced_labels(run, examples.train, labels.answers)
        keep_edited_predictions(run, [source, flags["test"], flags["audit"]])
        keep_replaced_audit(run, examples.audit or (), flags["audit"], examples.question)
        labels = _labels_for(run, examples, labels).with_audit(examples.audit or ())
        run.save_labels(labels.with_examples(examples.train, examples.test, examples.of_fit))
        if is_mixed:
            flags = flags | {"labels": str(folder.path / labels.table)}
        run.update(question=examples.question, resolved=run.record.resolved | flags)
        summary = publish(run, question_named(examples.question), head.fitted, head.points, reading)
    if takes_labels and (is_mixed or any(run.labels.digests)):
        exported = Answers(run, reading)
        if not exported.fault:
            exported.save()
    return summary


def _labels_for(run: FitRun, examples: Examples, store: LabelStore) -> LabelStore:
    """Another question has no use for the test images' answers, or for what was no member."""
    return (
        store if examples.question == run.record.question else replace(store, test=(), refused=())
    )
