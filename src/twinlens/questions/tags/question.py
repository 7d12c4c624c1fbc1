"""Which tags apply? Labelled by --labels with --tags."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.core.system import console
from twinlens.core.system.console import counted, listed_briefly
from twinlens.data.tables.labels import LabelledImage, read_audit_table, read_labels
from twinlens.data.tables.slips import first_with_tags
from twinlens.data.tables.tags import NONE, UNSURE, tags_in
from twinlens.errors import InputError
from twinlens.model.classify.assessment import probabilities_at
from twinlens.model.classify.candidates import held_out_baseline, single_threaded_blas
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import SpaceName
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.results import Colouring, Results
from twinlens.questions.scorecard import (
    TAG_ACCURACY,
    Finding,
    Measure,
    Metric,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.evidence import Evidence, mean_of
from twinlens.questions.shared.guiding import Guesses, Guide
from twinlens.questions.shared.whole_image import (
    Answered,
    Labelled,
    WholeImageOutcome,
    WholeImageQuestion,
    cross_fitted_audit,
)
from twinlens.questions.tags.head import Tagger
from twinlens.questions.tags.learning import (
    FEWEST_OF_EACH,
    Tagged,
    beats_guessing,
    choose_space,
    choose_untuned,
    learn_and_judge,
    learn_tags,
    tag_answers,
)
from twinlens.runs.examples import TAG_SETS, Example, TagSet
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet

_AVERAGE_PRECISION = Metric("mean_average_precision", class_key="average_precision")
_OF_NEW = {
    "--add": "{} is new to the run. Its other labels leave that open, until you give them again.",
    "--audit": "No label has the audit's {}, which now counts as a tag.",
    "--test": "No label has the test's {}, which is not scored.",
}


@dataclass(frozen=True)
class TagOutcome(WholeImageOutcome):
    known: Tagged
    probabilities: np.ndarray  # (points, tags)


_F1 = Metric("mean_f1", "Mean F1", class_key="f1")


class TagGuide(Guide):
    def guess(self, labels: Sequence[Example[TagSet]]) -> Guesses | None:
        if (known := self._known(labels)) is None:
            return None
        head, every = learn_tags(self.space, known)[0], np.arange(len(self.points.images))
        found = Judged.unknown(head.decisions.rule, probabilities_at(self.space, head, every))
        tags, is_checked = known.tags, head.gives_confidence
        return Guesses(lambda at: (*compress(tags, found.said[at]),), found.confidence, is_checked)

    def estimate(self, labels: Sequence[Example[TagSet]], run: FitRun) -> Measure | Remark:
        if (known := self._known(labels)) is None:
            return Remark.TOO_FEW_LABELS
        choice = choose_space(self.points.spaces, known, run.record.risks, run.record.asked.keep)
        held = learn_and_judge(self.points, known, choice)[2]
        return held.measures()[0] if held else known.why_no_figure

    def _known(self, labels: Sequence[Example[TagSet]]) -> Tagged | None:
        usable, start = self.points.in_order(labels), self.points.spaces[START]
        return Tagged.of(self.points, usable, start) if _differ(usable) else None


class Tags(WholeImageQuestion[TagSet, TagOutcome]):
    answers = TAG_SETS

    def read(self, source: ExampleSource[TagSet]) -> Sequence[Example[TagSet | None]]:
        known = self.names(source.known)
        items = _audit(source, known) if source.flag == "--audit" else _table(source)
        rows = self.vetted(source, _examples(items, source, known))
        tagged = [TAG_SETS.names_in(each.answer) for each in rows if each.answer is not None]
        counts = Counter(tag for own in tagged for tag in own)
        new = sorted(counts.keys() - set(known))
        # Where no row has a semicolon, something else may join the tags.
        if not source.settings.as_written and all(len(own) < 2 for own in tagged):
            listed = first_with_tags(sorted(counts))
            if listed in new and listed not in self.names(source.accepted):
                raise InputError(
                    f"The tag {listed} in {source.path} looks like several. Join tags with "
                    "semicolons, or add --as-written if it is one."
                )
        answered = counted(sum(each.answer is not None for each in rows), "image")
        named = listed_briefly([f"{tag} ({count:,})" for tag, count in sorted(counts.items())])
        console.say(
            f"{source.flag} {source.path}: {answered} with {counted(len(counts), 'tag')}: {named}."
        )
        if new and known and source.flag in _OF_NEW:
            console.warn(_OF_NEW[source.flag].format(listed_briefly(new)))
        return rows

    def require_enough(self, examples: Sequence[Example[TagSet]], source: str) -> None:
        if not _differ(examples):
            raise InputError(
                f"The readable images in {source} all have the same tags, so there is nothing to "
                f"learn. Add images with other tags, or with {NONE} for a label."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return f"Fill in their tags, joined by semicolons, or {NONE}", table

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[TagSet], reading: ReadingSettings
    ) -> TagOutcome:
        spaces, known = points.spaces, Tagged.of(points, examples.taught, points.spaces[START])
        choice = choose_space(spaces, known, run.record.risks, examples.keep)
        space, answers = spaces[choice.kept], tag_answers(spaces, known)
        marks = np.where(known.teaching(spaces[START]), known.marks, -1)
        taught = Labelled(spaces.features[START], known.rows, marks, len(known.tags))
        with single_threaded_blas():
            head, probabilities, held = learn_and_judge(points, known, choice)
            audited, found = cross_fitted_audit(head, examples, points, choice, answers, taught)
            if held:
                scores = held_out_baseline(*taught, known.rows, known.each_fold())
                found.append(replace(held, baseline=scores[known.scoring(space)]))
        audited = audited.with_mean(probabilities[audited.unlabelled].sum(axis=0))
        return TagOutcome(run, points, choice, head, taught, audited, found, known, probabilities)

    def score(
        self, fitted: TagOutcome, test: Sequence[Example[TagSet]], ids: list[int]
    ) -> TagOutcome:
        def head_in(name: SpaceName) -> Tagger:
            return learn_tags(fitted.points.spaces[name], fitted.known)[0]

        return fitted.with_test(test, ids, self.answers, head_in)

    def guide(self, points: PointSet, kept: Kept) -> TagGuide:
        return TagGuide(points, kept)

    def best_untuned(
        self, run: FitRun, points: PointSet, labels: Sequence[Example[TagSet]]
    ) -> Kept:
        known = Tagged.of(points, labels, points.spaces[START])
        return choose_untuned(points.spaces, known, run.record.risks, None).kept

    def results(self, fitted: TagOutcome) -> Results:
        head, known = fitted.head, fitted.known
        found = Judged.unknown(head.decisions.rule, fitted.probabilities)
        leading = (found.said + fitted.probabilities / 2).argmax(axis=1)
        # What a label leaves open is guessed.
        said = found.said[known.rows] = np.where(known.is_open, found.said[known.rows], known.marks)
        chances = np.where(said, own := fitted.probabilities[known.rows], 1 - own)
        sure = np.where(known.is_open, chances, 1).prod(axis=1)
        labels, members = [*map(head.label_of, found.said)], [*map(np.flatnonzero, found.said.T)]
        colouring = Colouring(known.tags, leading, found.confidence, known.rows)
        answered = Answered(labels, members, colouring, fitted.probabilities, sure, known.marks)
        return fitted.results(_scorecard(fitted), answered)


def _differ(examples: Sequence[Example[TagSet]]) -> bool:
    return len({tuple(TAG_SETS.names_in(each.answer)) for each in examples}) > 1


def _examples(
    items: Sequence[LabelledImage], source: ExampleSource[TagSet], known: Sequence[str]
) -> list[Example[TagSet | None]]:
    """A question mark leaves a tag open, if that is a tag of the table or of the run."""
    written = {tag for item in items for tag in tags_in(item.label)}
    marked = {tag: tag[:-1].strip() for tag in written - {*known} if tag.endswith(UNSURE)}
    unsure = {tag: name for tag, name in marked.items() if name in written or name in known}
    old = {tag for each in source.accepted for tag in each.answer}
    for tag in sorted(marked.keys() - unsure.keys() - old):
        if marked[tag].strip(UNSURE) and not source.settings.as_written:
            raise InputError(
                f"In {source.flag} {source.path}, {tag} leaves {marked[tag]} open, but no image "
                "has that tag. Give it to one, or add --as-written if that is its name."
            )

    def answer(tags: Sequence[str]) -> TagSet:
        given = TAG_SETS.of_names(tag for tag in tags if tag not in unsure)
        return TAG_SETS.left_open(given, (unsure[tag] for tag in tags if tag in unsure))

    rows = zip(TAG_SETS.examples(items), items, strict=True)
    return [replace(e, answer=answer(tags_in(i.label)) if i.label else None) for e, i in rows]


def _table(source: ExampleSource[TagSet]) -> list[LabelledImage]:
    table = read_labels(
        source.path, source.images, source.settings, flag=source.flag, keep_blank=True, tags=True
    )
    table.tell()
    if not table.tool and (empty := sum(not row.label for row in table.items)):
        console.warn(
            f"{source.flag} {source.path} has {counted(empty, 'empty row')}, of which nothing is "
            f"learnt or scored. Write {NONE} where no tag applies."
        )
    return table.items


def _audit(source: ExampleSource[TagSet], known: Sequence[str]) -> list[LabelledImage]:
    rows = read_audit_table(source.path, source.images, source.settings, known, tags=True)
    if not all(row.label for row in rows):
        console.say(f"An empty row is no answer. Write {NONE} where no tag applies.")
    return rows


def _scorecard(outcome: TagOutcome) -> Scorecard:
    card, known = outcome.scorecard("{}, with up to {} each."), outcome.known
    trials = [each for each in outcome.evidence if each.basis in card.bases]
    findings = [Finding(known.why_no_figure)]
    if trials:
        is_found = any(beats_guessing(e.judged.truth, e.judged.leads, e.is_open) for e in trials)
        card = replace(card, signal="found" if is_found else "unproven")
        findings = [Finding(Remark.TOKEN_BASELINE, outcome.run.plan.start_size)]
    fewer = np.minimum(known.marks.sum(axis=0), (~known.marks & ~known.is_open).sum(axis=0))
    if scarce := [known.tags[at] for at in np.flatnonzero(fewer < FEWEST_OF_EACH)]:
        findings.append(Finding(Remark.SCARCE_TAGS, FEWEST_OF_EACH, scarce))
    measures = [each for evidence in outcome.evidence for each in _measures(evidence)]
    return replace(card, leading=[TAG_ACCURACY], measures=measures, findings=findings)


def _measures(evidence: Evidence) -> list[Measure]:
    measures, judged, plain = evidence.measures(), evidence.judged, evidence.plain
    assert plain is not None
    pairs = zip((_F1, _AVERAGE_PRECISION), _by_tag(judged), _by_tag(plain), strict=True)
    for metric, own, baseline in pairs:
        mean = Measure(metric, evidence.basis, len(judged.truth), mean_of(own))
        by_tag = dict(zip(evidence.classes, own, strict=True))
        measures.append(replace(mean, baseline=mean_of(baseline), by_class=by_tag))
    return measures


def _by_tag(judged: Judged) -> tuple[list[float | None], list[float | None]]:
    """The F1, and the average precision. None for a tag that no image has."""
    from sklearn.metrics import average_precision_score

    tags = [*zip(judged.truth.T, judged.said.T, judged.leads.T, strict=True)]
    return (
        [float(2 * (t & s).sum() / (t.sum() + s.sum())) if t.any() else None for t, s, _ in tags],
        [float(average_precision_score(t, leads)) if t.any() else None for t, _, leads in tags],
    )


QUESTION = Tags()
