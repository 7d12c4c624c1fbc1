"""Which tags apply? Taught by --labels with --tags."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import NO_TAGS, label_marks
from twinlens.model.choosing import Comparison
from twinlens.model.classify.baseline import baseline_scores, held_out_baseline
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.cross_fitting import probabilities_at
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.confidence import wilson
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.splitting import FEWEST_TO_JUDGE
from twinlens.questions.base import Examples
from twinlens.questions.shared.audits.auditing import audit, cross_fitted
from twinlens.questions.shared.audits.evidence import Evidence, Source, audit_evidence
from twinlens.questions.shared.guiding import Accuracy, Guesses, Guide
from twinlens.questions.tags.learning import (
    FEWEST_FOR_ESTIMATE,
    Tagged,
    choose_space,
    choose_untuned,
    learn_tags,
    tag_answers,
)
from twinlens.questions.tags.outcome import TagOutcome
from twinlens.questions.tags.reading import TagsReading
from twinlens.questions.tags.results import TagsResults
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.training.adapt.resolution import index_in_order


class TagGuide(Guide):
    def guess(self, labels: Sequence[LabelledImage]) -> Guesses | None:
        if (known := self._known(labels)) is None:
            return None
        head, every = learn_tags(self.space, known)[0], np.arange(len(self.points.images))
        found = Judged.unknown(head.decisions.rule, probabilities_at(self.space, head, every))
        return Guesses(lambda at: head.label_of(found.said[at]) or NO_TAGS, found.confidence)

    def estimate(self, labels: Sequence[LabelledImage]) -> Accuracy | None:
        if (known := self._known(labels)) is None or len(known.rows) < FEWEST_FOR_ESTIMATE:
            return None
        marks = known.marks[known.scoring(self.space)]
        if len(marks) < FEWEST_TO_JUDGE:
            return None
        right = ((learn_tags(self.space, known)[1] >= 0) == marks).all(axis=1)
        low, high = wilson(accuracy := float(right.mean()), len(right))
        return Accuracy(tested=len(right), accuracy=accuracy, low=low, high=high)

    def _known(self, labels: Sequence[LabelledImage]) -> Tagged | None:
        usable = self.points.in_order(labels)
        is_varied = len({item.label for item in usable}) > 1
        return Tagged.of(self.points, usable, self.space) if is_varied else None


class Tags(TagsReading, TagsResults):
    absence_is_an_answer = True

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples, reading: ReadingSettings
    ) -> TagOutcome:
        known = Tagged.of(points, examples.taught, points.spaces[START])
        choice = choose_space(points.spaces, known, run.record.risks, examples.keep)
        space, found = points.spaces[choice.kept], dict[Source, Evidence]()
        start = points.spaces.features[START]
        baseline = partial(held_out_baseline, start, known.rows, known.marks, len(known.tags))
        with single_threaded_blas():
            head, logits = learn_tags(space, known)
            logits = logits if choice.logits is None else choice.logits
            probabilities = probabilities_at(space, head, np.arange(len(points.images)))
            answers = tag_answers(points.spaces, known)
            answer = partial(cross_fitted, points, choice, head, answers)
            audited = audit(head, examples, points, run.labels, answer)
            if len(known.rows) >= FEWEST_FOR_ESTIMATE and len(logits) >= FEWEST_TO_JUDGE:
                scored = known.only(scoring := known.scoring(space))
                judged = Judged.of(head.decisions.rule, special.expit(logits), scored.marks)
                images = [points.images[row] for row in scored.rows]
                scores = baseline(known.rows, known.each_fold())[scoring]
                found["labels"] = Evidence("labels", known.tags, False, judged, images, scores)
            if (sample := audited.sample) and (told := audit_evidence(audited, points)):
                folds = sample.splitter.folds_of(sample.rows)
                scores = baseline(sample.rows, folds)[sample.answered]
                found["audit"] = replace(told, baseline=scores)
                right = ((scores > 0) == told.judged.truth).all(axis=1)
                audited = replace(audited, baseline_right=right)
        audited = audited.with_mean(probabilities[audited.unlabelled].sum(axis=0))
        return TagOutcome(run, points, known, choice, head, probabilities, audited, found)

    def score(
        self, fitted: TagOutcome, test: Sequence[LabelledImage], ids: list[int]
    ) -> TagOutcome:
        run, tags = fitted.run, fitted.known.tags
        truth = label_marks([item.label for item in test], tags, exclusive=False)

        def judged_in(kept: Kept, rule: Rule) -> Judged:
            embeddings = np.hstack([run.embeddings(name).read(ids) for name in ENCODERS_OF[kept]])
            space = fitted.points.spaces[kept]
            head = fitted.head if kept == fitted.kept else learn_tags(space, fitted.known)[0]
            return Judged.of(rule, head.probabilities(embeddings), truth)

        judged, tuning = judged_in(fitted.kept, fitted.audit.ruling.rule), None
        if tuned := fitted.choice.tuned:
            before, after = (
                judged_in(e, Rule(False)).right for e in (fitted.choice.untuned.kept, tuned)
            )
            tuning = Comparison.of(before, after, index_in_order(test).groups)
        start, known = fitted.points.spaces.features[START], fitted.known
        embeddings = run.embeddings(START).read(ids)
        baseline = baseline_scores(start, known.rows, known.marks, len(tags), embeddings)
        tested = Evidence("test", tags, False, judged, [item.image for item in test], baseline)
        evidence: dict[Source, Evidence] = {**fitted.evidence, "test": tested}
        return replace(fitted, evidence=evidence, tested_tuning=(tuning, len(test)))

    def guide(self, points: PointSet, kept: Kept) -> TagGuide:
        return TagGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        known = Tagged.of(points, labels, points.spaces[START])
        return choose_untuned(points.spaces, known, run.record.risks, None).kept


QUESTION = Tags()
