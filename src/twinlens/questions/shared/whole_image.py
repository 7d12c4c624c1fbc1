"""What the questions whose heads read a whole image's embedding share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.core.system.console import counted
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.class_names import renamings, vetted_names
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.choosing import Choice
from twinlens.model.classify.assessment import Answering, cross_fit, probabilities_at
from twinlens.model.classify.candidates import (
    baseline_scores,
    held_out_baseline,
    single_threaded_blas,
)
from twinlens.model.classify.classifier import Classifier
from twinlens.model.decisions.audit import REFERENCE, Audit, Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.decisions.rule import Rule
from twinlens.model.head import ClassHead
from twinlens.model.prediction import Prediction, table_cell
from twinlens.model.spaces.by_encoder import ENCODERS_OF, SpaceName
from twinlens.model.spaces.features import Features, sample_positions, side_by_side
from twinlens.model.splitting import FOLDS
from twinlens.questions.base import Examples, ExampleSource, Fitted, Question, Suggestive, Tunable
from twinlens.questions.results import (
    ClassGalleries,
    ClassGallery,
    Colouring,
    Exhibit,
    Results,
    Table,
    most_typical,
)
from twinlens.questions.scorecard import (
    Basis,
    ClassCount,
    Finding,
    Gain,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.auditing import (
    Audited,
    AuditResult,
    audit,
    audit_steps,
    with_decisions,
)
from twinlens.questions.shared.evidence import Evidence
from twinlens.questions.shared.splitting import groups_of
from twinlens.runs.examples import Answer, Example, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points
from twinlens.training.adapt.budget import lost_detail_text
from twinlens.training.adapt.plan import FitPlan

_MOST_GALLERIES = 500
_EXAMPLES, _EXAMPLES_IN_ALL = 6, 500  # of each sort
_CANDIDATES = 2000  # of a class, for its most typical images
_NEARLY_ALL = 0.97
_WEAK = 0.7  # an accuracy, under which more labels come before an audit


class WholeImageQuestion(Question[Answer, Fitted], Tunable, Suggestive):
    answers: NamedAnswers[Answer]
    learns_from_audit = True

    def vetted(
        self, source: ExampleSource[Answer], rows: Sequence[Example[Answer | None]]
    ) -> Sequence[Example[Answer | None]]:
        """Refuses names that look like slips, and spells the others as the run does."""

        def names_of(examples: Sequence[Example[Any]]) -> list[str]:
            answers = (each.answer for each in examples if each.answer is not None)
            return [name for answer in answers for name in self.answers.names_in(answer)]

        if source.settings.as_written:
            return rows
        given, known = names_of(rows), names_of(source.known)
        accepted = known + names_of(source.accepted)
        if (rename := getattr(source.settings, "rename", None)) is not None:  # it may mend them
            new = dict(renamings(rename, {*given, *accepted}))
            given, known = ([name for name in each if name not in new] for each in (given, known))
            accepted += new.values()
        known = [] if source.flag == "--labels" else known
        tags = not self.answers.exclusive
        spelled = vetted_names(given, source.flag, source.path, known, accepted, tags)
        return [
            e if e.answer is None else replace(e, answer=self.answers.renamed(e.answer, spelled))
            for e in rows
        ]

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        said, labels = run.said, run.said.known
        points = load_points(run, labels, reading, said.tested)
        guide = self.guide(points, run.record.kept)
        guide.learn(labels)
        taken = points.positions(each.image for each in labels)
        skipped = points.positions(said.skipped.values())
        chosen = guide.choose(count, sorted(taken), skipped, guide.guess(labels))
        return [points.images[position] for position in chosen]

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        if not settings.tile:
            plan = choose(settings)
            lost = lost_detail_text(typical, max(plan.size, plan.start_size))
            return replace(plan, reasons=[*plan.reasons, *filter(None, [lost])])
        if settings.steps or settings.tuning_steps or settings.keep not in (None, START):
            raise InputError(
                "Training sees whole images, so it cannot adapt to --tile. Leave out --steps, "
                "--tuning-steps and --keep, or --tile."
            )
        step = encoder.size_step
        full = max(round(settings.tile / step), 1) * step
        size = settings.size or (full if encoder.takes(full) else encoder.spec.size)
        plan = choose(replace(settings, size=size, start_size=size, steps=0, time=None))
        reason = (
            f"An image's embedding is the mean over its tiles of {settings.tile} px, which the "
            f"starting encoder sees at {plan.size} px. That needs no training. Every tile is read, "
            "however long that takes."
        )
        return replace(plan, tile=settings.tile, reasons=[reason])


class Labelled(NamedTuple):
    """What the baseline learns from."""

    start: Features
    rows: np.ndarray
    answers: np.ndarray  # positions among the classes, or (labels, tags) of 1, 0 and -1 for unknown
    kinds: int


class Answered(NamedTuple):
    """A head's answer for every point. A labelled image keeps its label."""

    labels: Sequence[str]
    members: Sequence[np.ndarray]  # the positions that have each class
    colouring: Colouring
    probabilities: np.ndarray | None = None  # (points, tags), where an image has several
    of_labelled: np.ndarray | float = 1.0  # their confidence, which is less if a tag is guessed
    given: np.ndarray | None = None  # (labelled, tags): those that are not guessed


def cross_fitted_audit(
    head: Classifier,
    examples: Examples[Any],
    points: PointSet,
    choice: Choice,
    answers: Answering,
    taught: Labelled,
) -> tuple[AuditResult, list[Evidence]]:
    """For a head that the audit has taught. The evidence is the audit's, if it seems random."""

    def answer(sample: Audited) -> tuple[Audit, np.ndarray]:
        rows = sample.others[sample_positions(len(sample.others), REFERENCE)]
        reference = probabilities_at(points.spaces[choice.kept], head, rows)
        folds = cross_fit(points.spaces, choice, answers, sample.splitter, sample.rows, rows)
        alone = sample.splitter.stand_alone(sample.rows), sample.splitter.stand_alone(rows)
        at = np.arange(len(rows))  # by the folds in turn, since the head itself is surer
        others = np.stack([fold.reference for fold in folds])[at % len(folds), at]
        return Audit(sample.truth, sample.answered, folds, reference, *alone), others

    found = audit(head, examples, points, answer)
    if not ((sample := found.sample) and (evidence := found.evidence) and (own := found.answers)):
        return found, []
    # The figure is for new scenes. An image whose near-copy has a label may fare far better.
    if np.mean(own.alone) < _NEARLY_ALL:
        loose = replace(sample.splitter, nearer=0.0), sample.rows, sample.rows[:0]
        own = replace(own, folds=cross_fit(points.spaces, choice, answers, *loose))
    right = own.judged(head.decisions.rule).right[sample.answered]
    # A fold lacks a share of the labels, which may cause that share of its mistakes.
    wrong = wilson(1 - right.mean(), evidence.worth * len(right))[0] * (1 - 1 / FOLDS)
    with single_threaded_blas():
        scores = held_out_baseline(*taught, sample.rows, sample.splitter.folds_of(sample.rows))
    return found, [replace(evidence, baseline=scores[sample.answered], at_best=1 - wrong)]


@dataclass(frozen=True)
class WholeImageOutcome:
    run: FitRun
    points: PointSet
    choice: Choice
    head: ClassHead
    taught: Labelled
    audit: AuditResult
    evidence: Sequence[Evidence]

    @property
    def test(self) -> Evidence | None:
        return next((each for each in self.evidence if each.basis is Basis.TEST), None)

    def with_test(
        self,
        test: Sequence[Example[Any]],
        ids: list[int],
        answers: NamedAnswers[Any],
        head_in: Callable[[SpaceName], ClassHead],
        compared: Collection[SpaceName] = (),
    ) -> Self:
        """A class that only the test has counts as wrong, and such a tag is not scored.

        Heads in the `compared` spaces are scored too, and in those that judge the tuning.
        """
        head, choice, plain = self.head, self.choice, Rule(self.head.exclusive)
        new = sorted({*answers.names(test)} - {*head.classes}) if head.exclusive else []
        classes = *head.classes, *new
        truth = answers.as_array([item.answer for item in test], classes)
        is_open = answers.open_array([item.answer for item in test], classes)
        embeddings = {name: self.run.embeddings(name).read(ids) for name in self.run.encoders}

        def judged_in(name: SpaceName, rule: Rule) -> Judged:
            own = head if name == choice.kept else head_in(name)
            found = own.probabilities(np.hstack([embeddings[each] for each in ENCODERS_OF[name]]))
            return Judged.of(rule, np.pad(found, [(0, 0), (0, len(new))]) * ~is_open, truth)

        names = {*compared, *([choice.untuned.kept, choice.tuned] if choice.tuned else [])}
        found = Evidence(
            *(Basis.TEST, classes, head.exclusive, judged_in(choice.kept, head.decisions.rule)),
            images=[item.image for item in test],
            baseline=baseline_scores(*self.taught, embeddings[START]),
            groups=groups_of(test),
            is_open=None if head.exclusive else is_open,
            right_in={name: judged_in(name, plain).right for name in names},
        )
        return replace(self, evidence=[*self.evidence, found])

    def scorecard(self, headline: str) -> Scorecard:
        """`headline` has {} for the images, and for the classes or tags."""
        card, choice = blank_scorecard(self.run, self.choice.kept), self.choice
        names, kind = self.head.classes, "class" if self.head.exclusive else "tag"
        tuning = [self.test.gain(choice.untuned.kept, choice.tuned)] if self.test else []
        if choice.comparison:
            tuning.append(Gain(Basis.HELD_OUT, choice.labels, **vars(choice.comparison)))
        return replace(
            card,
            headline=headline.format(counted(card.images, "image"), counted(len(names), kind)),
            examples=len(self.taught.rows),
            tuning=list(filter(None, tuning)) if choice.tuned else None,
            audit=self.audit.counts,
        )

    def results(self, card: Scorecard, answered: Answered) -> Results:
        """The scorecard gains its classes, mistakes, promises and steps."""
        table, classes, review = _predictions(self, answered)
        remarks = {
            Remark.CORRECTED: any(e.accuracy and e.accuracy.is_corrected for e in self.evidence),
            Remark.UNCHECKED_CONFIDENCE: not self.head.gives_confidence,
        }
        findings = [*card.findings, *(Finding(key) for key, applies in remarks.items() if applies)]
        card = replace(card, classes=classes, findings=findings)
        card, trade_offs = with_decisions(card, self.audit, self.evidence, review)
        title = "Classes" if self.head.exclusive else "Tags"
        exhibits: list[Exhibit] = [trade_offs, ClassGalleries(title, _galleries(self, answered))]
        card = replace(card, steps=_steps(card))
        return Results(card, self.head, table, exhibits, answered.colouring)


def blank_scorecard(run: FitRun, kept: Kept) -> Scorecard:
    """Of a run that has no labels yet."""
    typical, plan, count = run.typical_size(ReadingSettings()), run.plan, len(run.manifest.own)
    size = max(plan.start_size, plan.size)
    lost = lost_detail_text(typical, size) if typical and not plan.tile else None
    headline = f"{count:,} images are ready to be labelled."
    return Scorecard(
        headline=headline, kept=kept, images=count, image_size=typical, lost_detail=lost
    )


def _steps(card: Scorecard) -> list[NextStep]:
    enlarge = [NextStep.ENLARGE] * bool(card.lost_detail)
    if card.signal == "absent":
        return [NextStep.CHECK_LABELS, *enlarge]
    improve, audit = [NextStep.LABEL, NextStep.ADD_LABELS, *enlarge], audit_steps(card)
    is_weak = all((each.value or 0) < _WEAK for each in card.figures) and not card.promises
    check = [NextStep.CHECK_LABELS] * (card.signal == "unproven")
    return [*check, *(improve + audit if is_weak else audit + improve), NextStep.PREDICT]


def _predictions(
    outcome: WholeImageOutcome, answered: Answered
) -> tuple[Table, dict[str, ClassCount], int]:
    """Also how many files are marked for review, which a labelled one never is.

    The run's test images are no points, and are answered here.
    """
    run, head, points, sure = outcome.run, outcome.head, outcome.points, answered.colouring
    images, rule = run.manifest.own, head.decisions.rule
    tested = [each.image.key for each in points.tested]
    ids, encoders = [run.manifest.own_id[key] for key in tested], ENCODERS_OF[outcome.choice.kept]
    embeddings = np.hstack([run.embeddings(name).read(ids) for name in encoders])
    found = Judged.unknown(rule, head.probabilities(embeddings))
    labels = [*answered.labels, *map(head.label_of, found.said)]
    confidence = np.r_[sure.confidence, found.confidence].astype(float)
    review = confidence < (rule.review_below or 0)
    confidence = confidence if head.gives_confidence else np.full(len(labels), np.nan)
    confidence[sure.labelled], review[sure.labelled] = answered.of_labelled, False
    guesses = points.positions(each.image for each in run.said.train if each.is_guess)
    confidence[guesses], review[guesses] = np.nan, True
    place = points.position_of | {key: at for at, key in enumerate(tested, len(points.images))}
    rows = [place[image.key] for image in images]  # copies share one
    files = np.bincount(rows, minlength=len(labels))
    of_test = files[len(points.images) :] @ found.said
    given = [np.isin(own, sure.labelled).sum() for own in answered.members]
    given = given if answered.given is None else answered.given.sum(axis=0)
    classes = {
        name: ClassCount(int(labelled), int(files[own].sum() + more))
        for name, labelled, own, more in zip(
            head.classes, given, answered.members, of_test, strict=True
        )
    }
    header, numbers = Prediction.columns(), [confidence[rows].tolist()]
    if rule.review_below is not None:
        header, numbers = [*header, "review"], [*numbers, review[rows].tolist()]
    table = (
        [image.name, labels[row], *map(table_cell, own)]
        for image, row, *own in zip(images, rows, *numbers, strict=True)
    )
    return (header, table), classes, int(review[rows].sum())


def _galleries(outcome: WholeImageOutcome, answered: Answered) -> list[ClassGallery]:
    """In the order of the classes. Of very many, the largest.

    Only the run's own images have thumbnails, so a class shows others only if it has none.
    """
    head, sure, count = outcome.head, answered.colouring, len(outcome.points.rows)
    space = outcome.points.spaces[outcome.choice.kept]
    sizes = np.array([*map(len, answered.members)])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GALLERIES]).tolist()
    each, by_tag = min(_EXAMPLES, _EXAMPLES_IN_ALL // len(shown)), answered.probabilities
    galleries = []
    for kind in shown:
        own = answered.members[kind]
        own = own[own < count] if (own < count).any() else own
        guessed = np.setdiff1d(own, sure.labelled)
        confidence = sure.confidence if by_tag is None else by_tag[:, kind]
        doubtful = guessed[np.argsort(confidence[guessed])[: min(each, len(own) // 2)]]
        candidates = np.setdiff1d(own[sample_positions(len(own), _CANDIDATES)], doubtful)
        others = head.probabilities(side_by_side(space.parts, doubtful))
        others[:, kind] = -1
        doubts = [
            (int(at), float(confidence[at]), head.classes[second] if head.exclusive else None)
            for at, second in zip(doubtful, others.argmax(axis=1), strict=True)
        ]
        typical = most_typical(space.points, candidates)[:each].tolist()
        galleries.append(ClassGallery(kind, head.classes[kind], typical, doubts))
    return galleries
