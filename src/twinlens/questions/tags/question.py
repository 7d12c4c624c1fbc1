"""Which tags apply? Taught by --labels with --tags."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special

from twinlens.adaptation.resolution import index_in_order
from twinlens.classify.candidates import single_threaded_blas
from twinlens.classify.comparing import FEWEST_TO_JUDGE, Comparison
from twinlens.classify.cross_fitting import probabilities_at
from twinlens.datasets.sources import ImageSet
from twinlens.decisions.audit import Judged, folds_for
from twinlens.decisions.rule import Rule
from twinlens.errors import InputError
from twinlens.questions.audited.evidence import Evidence, Source, audit_evidence
from twinlens.questions.audited.hearing import hear
from twinlens.questions.audited.summary import decisions_of
from twinlens.questions.base import Asking, Examples, Results
from twinlens.questions.tags import learning
from twinlens.questions.tags.choosing import choose_space, choose_untuned
from twinlens.questions.tags.examples import as_tags, read_tags, require_single_tags, tags_of
from twinlens.questions.tags.guide import TagGuide
from twinlens.questions.tags.learning import FEWEST_FOR_ESTIMATE, Tagged, learn_tags
from twinlens.questions.tags.outcome import TagOutcome, Trial
from twinlens.questions.tags.report import report_part
from twinlens.questions.tags.summary import answers, own_summary, verdict_text
from twinlens.questions.whole_image import WholeImageQuestion
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary, Verdict
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import START, Kept
from twinlens.settings.values import Images
from twinlens.spaces.by_encoder import ENCODERS_OF
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.audits import read_audit_table
from twinlens.tables.class_names import lookalikes
from twinlens.tables.labels import LabelledImage
from twinlens.tables.tags import NONE, label_marks


class Tags(WholeImageQuestion[TagOutcome]):
    absence_is_an_answer = True

    def source(self, settings: Asking) -> Images | None:
        return settings.labels if settings.tags else None

    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return read_tags(source, images, settings, flag)

    def read_again(self, source: Path, run: FitRun, settings: Asking) -> list[LabelledImage]:
        asked = {image.key for image in run.labels.suggested}
        return read_tags(source, run.images, settings, "--labels", lambda i: i.key in asked)

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_tags(source, run.images, settings, "--add", lambda _: True)
        if known and (new := sorted(set(tags_of(rows)) - set(tags_of(known)))):
            require_single_tags(new, tags_of(known), source)
            console.warn(
                f"{listed_briefly(new)} is new to the run, whose other labels count as lacking it. "
                "Correct those that have it."
            )
        return rows

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_audit_table(source, run.images, settings, tags_of(known), tags=True)
        rows = as_tags(rows, source, "--audit")
        for warning in lookalikes(tags_of(rows)):
            console.warn(warning)
        if not all(item.label for item in rows):
            console.say(f"An empty row is no answer. Write {NONE} where no tag applies.")
        if new := sorted(set(tags_of(rows)) - set(tags_of(known))):
            console.warn(
                f"No label has the audit's {listed_briefly(new)}, which now counts as a tag."
            )
        return rows

    def read_test(
        self, source: Path, images: ImageSet, settings: Asking, train: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_tags(source, images, settings, "--test")
        if new := sorted(set(tags_of(rows)) - set(tags_of(train))):
            console.warn(f"No label has the test's {listed_briefly(new)}, which is not scored.")
        return rows

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        return tags_of(examples)

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        if len({item.label for item in examples}) < 2:
            raise InputError(
                f"The readable images in {source} all have the same tags, so there is nothing to "
                "learn. Add images with other tags, or with none."
            )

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

    def results(self, fitted: TagOutcome) -> Results:
        table, said = answers(fitted)
        own = own_summary(fitted, said, table.to_review)
        verdict: Verdict = {
            "kept": fitted.kept,
            "text": verdict_text(fitted, own),
            "learning": None,
        }
        fitted.head.decisions = decisions_of(fitted.hearing, own)
        predictions = table.header, table.rows()
        return Results(verdict, own, fitted.head, predictions, partial(report_part, fitted))

    def tell(self, summary: Summary) -> list[str]:
        return list(filter(None, [summary["detail"]["text"]]))

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [
            f"twinlens label {run}    # tag the most useful images in the browser",
            f"twinlens suggest {run} --out next.csv    # or in a table",
        ]

    def guide(self, points: PointSet, kept: Kept) -> TagGuide:
        return TagGuide(points, kept)

    def best_untuned(self, run: FitRun, points: PointSet, labels: Sequence[LabelledImage]) -> Kept:
        known = Tagged.of(points, labels, tags_of(labels))
        return choose_untuned(points.spaces, known, run.record.risks).kept

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        return f"Fill in their tags, joined by semicolons, or {NONE}", ["--add", table]


QUESTION = Tags()
