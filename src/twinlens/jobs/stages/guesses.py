"""In predictions that come back, the corrections are what a person has said."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.values import as_path
from twinlens.core.system import console
from twinlens.data.datasets.sources import Skipped
from twinlens.data.tables.tags import NO_TAGS
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import IF_CHECKED, answered
from twinlens.model.loading import load
from twinlens.model.model import answers_of
from twinlens.model.prediction import Prediction
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import question_named
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import embed_examples
from twinlens.runs.said import Change, Corrected, Said, differing, keyed

_SAME_CONFIDENCE = 0.01  # after a spreadsheet's rounding, or in another number format
_STALE = 0.25  # of the rows, with another confidence
# Mistakes lie on the wrong side of a boundary, and many of them alone move it past the easy images.
_FEW, _FEW_A_LABEL, _UNCHANGED_FOR_EACH = 5, 0.25, 3


def corrections(
    run: FitRun, rows: Sequence[Example[Any]], settings: RefitSettings
) -> list[Example[Any]]:
    """Of the guesses, only as many as it takes to balance the corrections."""
    said = run.said
    if not any(each.is_guess for each in answered(rows)):
        return list(rows)
    # Sorted folders show what was edited, and so do tools as a rule. A table never does.
    shows = as_path(settings.add or "").is_dir() or not all(e.is_guess for e in answered(rows))
    taken = keyed(said.known)  # which the run's own predictions repeat
    rows = [e for e in rows if e.image.key not in taken or e.answer != taken[e.image.key].answer]
    unsure = [e for e in answered(rows) if e.confidence is not None or not shows]
    changed = _changed(run, unsure, settings)
    rows = [replace(e, is_guess=False) if e.image.key in changed else e for e in rows]
    kept = [each for each in rows if not each.is_guess or each.answer is None]
    known = said.checked
    unchanged = [e for e in answered(rows) if e.is_guess and e.image.key not in taken]
    if new := differing(keyed(answered(kept)), known):
        run.log.note(Corrected([each.image for each in new]))
    count = len(run.said.corrected & {*known, *keyed(new)})
    is_many = count > max(_FEW, _FEW_A_LABEL * len(known.keys() - run.said.corrected))
    is_many &= not question_named(said.question).reads_pixels  # a good part is good anywhere
    wanted = max(_UNCHANGED_FOR_EACH * count - said.guesses, 0) * is_many
    balance = [unchanged[at] for at in sample_positions(len(unchanged), wanted)]
    if left := len(rows) - len(kept) - len(balance):
        console.say(f"{left:,} predictions are unchanged, and become no labels. {IF_CHECKED}")
    if balance:
        console.say(
            f"So many mistakes alone would mislead it, so {len(balance):,} unchanged predictions "
            "teach too. They count as guesses."
        )
    return kept + balance


def beside_the_test(said: Said, rows: list[Example[Any]]) -> list[Example[Any]]:
    """The test's mistakes are just the ones that people label, and the rest would flatter it."""
    tested, given = keyed(said.tested).keys(), keyed(answered(rows))
    own = tested & given.keys()
    if not own or (own == tested and not any(each.is_guess for each in given.values())):
        return rows
    count = console.counted(len(own), "label")
    console.say(f"Leaving out {count} of test images. The test teaches whole, or not at all.")
    return [each for each in rows if each.image.key not in own]


def checked_again(said: Said, rows: Sequence[Example[Any]]) -> list[Change]:
    """Corrections are scored once they come back among the other rows, all checked."""
    given = keyed(answered(rows))
    listed, others = said.corrected & given.keys(), given.keys() - said.checked.keys()
    if not 0 < len(listed) <= len(others) or any(each.is_guess for each in given.values()):
        return []
    return [Corrected([given[key].image for key in listed | others & said.teach.keys()], True)]


def _changed(run: FitRun, rows: Sequence[Example[Any]], reading: ReadingSettings) -> set[str]:
    """The keys of the rows that are not the answer of the run's model, if that made it."""
    if not rows or not run.folder.predictions.exists():
        return set()
    own, answers = _predictions_for(run, rows, reading), run.said.answers
    assert isinstance(answers, NamedAnswers)
    pairs = [(each, own[each.image.key]) for each in rows if each.image.key in own]

    def differing_as(names: Mapping[str, str]) -> list[Example[Any]]:
        given = run.said.with_names((each for each, _ in pairs), names)
        return [e for e in given if e.answer != answers.parse(own[e.image.key].label or NO_TAGS)]

    differ = differing_as({})
    both = [(e.confidence, found.confidence) for e, found in pairs if e.confidence is not None]
    gaps = np.abs(np.diff(np.nan_to_num(both or [(0, 0)], nan=-1)))
    has_old_names = len(differing_as(run.said.renamed)) < len(differ)
    if differ and (has_old_names or np.mean(gaps > _SAME_CONFIDENCE) > _STALE):
        raise InputError(
            "--add holds the predictions of another model than the run has now, so its corrections "
            "cannot be told from that model's guesses. Keep only the rows that a person has "
            "checked, right ones too, and remove the confidence column. Or predict again."
        )
    return set(keyed(differ))


def _predictions_for(
    run: FitRun, rows: Sequence[Example[Any]], reading: ReadingSettings
) -> dict[str, Prediction]:
    """By `ImageRef.key`."""
    head = (model := load(run.folder.model)).require_classes("--add")
    if question_named(head.question).reads_pixels:
        found = answers_of(model, [each.image for each in rows], reading, None, False)
        read: Any = (each for each in found if not isinstance(each, Skipped))
        return {rows[each.position].image.key: each.prediction for each in read}
    rows, ids = embed_examples(run, rows, reading, "The label of {} is not used")
    embeddings = np.hstack([run.embeddings(e).read(ids) for e in ENCODERS_OF[run.record.kept]])
    return dict(zip(keyed(rows), map(head.prediction, head.probabilities(embeddings)), strict=True))
