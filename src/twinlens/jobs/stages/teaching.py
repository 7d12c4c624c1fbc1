"""From a run's labels to what its encoder is to learn. No label that is held back has a say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from twinlens.core.settings.refit import START, TUNED, WITH_TUNED, Kept
from twinlens.core.system import console
from twinlens.model.choosing import compare_tuned
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.splitting import hold_back
from twinlens.questions.base import Examples, Tunable
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.record import RunEncoder
from twinlens.training.tune.method import Lesson, make_lesson


@dataclass(frozen=True)
class Teaching:
    run: FitRun
    question: Tunable
    points: PointSet
    taught: list[Example[Any]]
    held_back: list[Example[Any]]
    against_earlier: list[Example[Any]]  # those of them that may score an earlier tuned encoder
    goes_on: bool  # from the run's tuned encoder
    can_be_judged: bool

    @staticmethod
    def of(
        run: FitRun, question: Tunable, points: PointSet, examples: Examples[Any], seed: int
    ) -> "Teaching":
        items = points.in_order(examples.taught)
        known = points.index(items)
        if not question.answers.exclusive:  # most sets of tags are too rare to be dealt out
            known = replace(known, classes=("",), targets=np.zeros(len(items), np.int64))
        known = known.in_units(points.spaces[START])[0]
        goes_on, account = _goes_on(run, examples, items), run.tuning
        audited = {item.image.key for item in examples.audit}
        in_audit = np.array([item.image.key in audited for item in items])
        seen = ~points.spaces[TUNED if account else START].may_score(known.rows, known.groups)
        held = _held_back(known, in_audit, seen, goes_on, seed)
        # An audited image that is in the weights already cannot be taken out of them.
        learnt = {each.id for each in account.seen} if account and goes_on else set()
        is_learnt = np.array([run.manifest.id_of(item.image) in learnt for item in items])
        return Teaching(
            run,
            question,
            points,
            taught=[*compress(items, ~held & (is_learnt | ~in_audit))],
            held_back=[*compress(items, held)],
            against_earlier=[*compress(items, held & ~seen)] if account else [],
            goes_on=goes_on,
            can_be_judged=known.only(held).can_judge,
        )

    def described(self, lesson: Lesson) -> str:
        said = [
            f"The encoder {'goes on learning' if self.goes_on else 'learns'} from "
            f"{len(self.taught):,} labels, and from guesses for {len(lesson.guessed):,} images."
        ]
        if lesson.set_aside:
            said.append(f"It leaves out {lesson.set_aside:,} that their neighbours contradict.")
        if self.held_back:
            said.append(f"{len(self.held_back):,} more labels are held back to judge it.")
        return " ".join(said)

    def teacher(self) -> tuple[Kept, RunEncoder]:
        """The space whose guesses are learnt, and the encoder that learns them."""
        run = self.run
        kept = run.record.kept if run.record.kept in WITH_TUNED else TUNED
        if not self.goes_on:
            kept = self.question.best_untuned(run, self.points, self.taught)
        return kept, run.encoders[ENCODERS_OF[kept][0]]

    def lesson(self, teacher: Kept) -> Lesson:
        points, answers = self.points, self.question.answers
        names, every = self.question.names(self.taught), range(len(points.images))
        guesses = answers.as_array(self._guesses(points, teacher, every), names)
        labels = answers.as_array([item.answer for item in self.taught], names)
        is_open = answers.open_array([item.answer for item in self.taught], names)
        rows, held = (self._rows(items) for items in (self.taught, self.held_back))
        unlabelled = np.setdiff1d(np.arange(len(points.rows)), np.r_[rows, held])
        return make_lesson(
            points.spaces[teacher], guesses, rows, labels, unlabelled, answers.exclusive, is_open
        )

    def right_before_and_after(self, points: PointSet, kept: Kept | None) -> tuple[int, int]:
        """Of `against_earlier`: by the earlier tuned encoder, and by the new one of `points`."""

        def right(space: Kept) -> tuple[int, int]:
            return self._right_in(self.points, space), self._right_in(points, space)

        return compare_tuned(right, kept, len(self.against_earlier))

    def _right_in(self, points: PointSet, kept: Kept) -> int:
        """How many of `against_earlier` the taught labels get right in this space."""
        guesses = self._guesses(points, kept, self._rows(items := self.against_earlier).tolist())
        answers = self.question.answers
        return sum(
            {*answers.names_in(said)} - {*answers.open_in(item.answer)}
            == {*answers.names_in(item.answer)}
            for said, item in zip(guesses, items, strict=True)
        )

    def _guesses(self, points: PointSet, kept: Kept, rows: Sequence[int]) -> list[Any]:
        guide = self.question.guide(points, kept)
        guide.learn(self.taught)
        guesses = guide.guess(self.taught)
        assert guesses is not None
        return [*map(guesses.answer_at, rows)]

    def _rows(self, items: Sequence[Example[Any]]) -> np.ndarray:
        return np.array(self.points.positions(item.image for item in items), np.int64)


def _held_back(
    known: LabelIndex, in_audit: np.ndarray, seen: np.ndarray, goes_on: bool, seed: int
) -> np.ndarray:
    """Only the audit's labels, if too few could be found to judge by.

    What an earlier tuned encoder has `seen` can judge neither it nor one that goes on from it.
    """
    always = in_audit & ~seen if goes_on else in_audit
    for never in [seen] if goes_on else [seen, np.zeros_like(seen)]:
        held = hold_back(known.groups, known.targets, always, never, seed)
        if known.only(held).can_judge:
            return held
    return always


def _goes_on(run: FitRun, examples: Examples[Any], labels: Sequence[Example[Any]]) -> bool:
    """A label that was since corrected or dropped would stay in the weights."""
    was_rejected = run.record.kept not in WITH_TUNED and not run.record.asked.keep
    if (account := run.tuning) is None or was_rejected:
        return False
    by_id = {run.manifest.id_of(item.image): item.answer for item in labels}
    if examples.asked.question == run.record.question and account.agrees_with(by_id):
        return True
    console.say("The tuned encoder learnt from labels that have changed, so it is trained anew.")
    return False
