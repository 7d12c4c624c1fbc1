"""In predictions that come back, the corrections are what a person has said."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets.sources import Skipped
from twinlens.jobs.stages.examples import IF_CHECKED, answered
from twinlens.model.loading import load
from twinlens.model.model import answers_of
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import question_named
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import embed_examples


def corrections(
    run: FitRun, rows: Sequence[Example[Any]], reading: ReadingSettings
) -> list[Example[Any]]:
    """Without the guesses that are still the answer of the run's model. One that it cannot answer
    stays a guess. A stale guess passes for a correction, which flatters no figure."""
    own, answers = (
        _labels_for(run, [e for e in answered(rows) if e.is_guess], reading),
        run.said.answers,
    )
    if not own or not isinstance(answers, NamedAnswers):
        return list(rows)
    said = {key: answers.of_names(names) for key, names in own.items()}
    kept = [e for e in rows if e.image.key not in said or e.answer != said[e.image.key]]
    if left := len(rows) - len(kept):
        console.say(f"{left:,} predictions are unchanged, and become no labels. {IF_CHECKED}")
    return [replace(e, is_guess=False) if e.image.key in said else e for e in kept]


def _labels_for(
    run: FitRun, rows: Sequence[Example[Any]], reading: ReadingSettings
) -> dict[str, list[str]]:
    """By `ImageRef.key`."""
    if not rows or not run.folder.predictions.exists():
        return {}
    head = (model := load(run.folder.model)).require_classes("--add")
    if question_named(head.question).reads_pixels:
        found = answers_of(model, [each.image for each in rows], reading, None, False)
        read: Any = (each for each in found if not isinstance(each, Skipped))
        return {rows[each.position].image.key: [each.prediction.label] for each in read}
    rows, ids = embed_examples(run, rows, reading, "The label of {} is not used")
    embeddings = np.hstack(
        [run.embeddings(each).read(ids) for each in ENCODERS_OF[run.record.kept]]
    )
    said = zip(rows, head.said(head.probabilities(embeddings)), strict=True)
    return {e.image.key: [head.classes[at] for at in np.flatnonzero(own)] for e, own in said}
