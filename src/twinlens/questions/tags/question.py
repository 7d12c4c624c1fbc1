"""Which tags apply? Taught by --labels with --tags."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START, Kept
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import label_marks
from twinlens.model.classify.candidates import single_threaded_blas
from twinlens.model.classify.comparing import FEWEST_TO_JUDGE, Comparison
from twinlens.model.classify.cross_fitting import probabilities_at
from twinlens.model.decisions.audit import Judged, folds_for
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Examples
from twinlens.questions.shared.audits.evidence import Evidence, Source, audit_evidence
from twinlens.questions.shared.audits.hearing import hear
from twinlens.questions.tags import learning
from twinlens.questions.tags.choosing import choose_space, choose_untuned
from twinlens.questions.tags.examples import tags_of
from twinlens.questions.tags.guide import TagGuide
from twinlens.questions.tags.learning import FEWEST_FOR_ESTIMATE, Tagged, learn_tags
from twinlens.questions.tags.outcome import TagOutcome, Trial
from twinlens.questions.tags.reading import TagsReading
from twinlens.questions.tags.results import TagsResults
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.training.adapt.resolution import index_in_order


class Tags(TagsReading, TagsResults):
    absence_is_an_answer = True

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples, reading: ReadingSettings
    ) -> TagOutcome:
        known = Tagged.of(points, examples.taught, tags_of(examples.taught))
        choice = choose_space(points.spaces, known, run.record.risks, examples.keep)
        space, trials = points.spaces[choice.kept], dict[Source, Trial]()
        baseline = partial(learning.held_out_baseline, points.spaces.features[START], known)
        with single_threaded_blas():
            head, logits = learn_tags(space, known)
            logits = logits if choice.logits is None else choice.logits
            probabilities = probabilities_at(space, head, np.arange(len(points.images)))
            folds = partial(learning.cross_fit, space, points.spaces[choice.untuned], known)
            hearing = hear(head, examples, points, run.labels, probabilities.__getitem__, folds)
            if len(known.rows) >= FEWEST_FOR_ESTIMATE and len(logits) >= FEWEST_TO_JUDGE:
                scored = known.only(scoring := known.scoring(space))
                judged = Judged.of(head.decisions.rule, special.expit(logits), scored.marks)
                images = [points.images[row] for row in scored.rows]
                evidence = Evidence("labels", known.tags, False, judged, images)
                trials["labels"] = Trial(evidence, baseline(known.rows, known.each_fold())[scoring])
            if (sample := hearing.sample) and (audited := audit_evidence(hearing, points)):
                scores = baseline(sample.rows, folds_for(len(sample.rows)))
                trials["audit"] = Trial(audited, scores[sample.answered])
        return TagOutcome(run, points, known, choice, head, probabilities, hearing, trials)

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

        judged, tuning = judged_in(fitted.kept, fitted.hearing.ruling.rule), None
        if tuned := fitted.choice.tuned:
            before, after = (
                judged_in(e, Rule(False)).right for e in (fitted.choice.untuned, tuned)
            )
            tuning = Comparison.of(before, after, index_in_order(test).groups)
        start = fitted.points.spaces.features[START]
        baseline = learning.baseline_scores(start, fitted.known, run.embeddings(START).read(ids))
        evidence = Evidence("test", tags, False, judged, [item.image for item in test])
        trials: dict[Source, Trial] = {**fitted.trials, "test": Trial(evidence, baseline)}
        return replace(fitted, trials=trials, tested_tuning=(tuning, len(test)))

    def guide(self, points: PointSet, kept: Kept) -> TagGuide:
        return TagGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        known = Tagged.of(points, labels, tags_of(labels))
        return choose_untuned(points.spaces, known, run.record.risks).kept


QUESTION = Tags()
