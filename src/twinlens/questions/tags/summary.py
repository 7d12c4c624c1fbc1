"""The tags' rows of predictions.csv, their part of summary.json, and the words for it."""

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.console import listed_briefly
from twinlens.model.classify.verdict import KEPT_WORDS
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.shares import Pool
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.shared.audits.overview import measures_of
from twinlens.questions.shared.audits.summary import review_on, with_audit
from twinlens.questions.shared.audits.table import PredictionTable
from twinlens.questions.shared.audits.words import audit_text, telling_audit
from twinlens.questions.shared.tuned import tuning_summary, tuning_text
from twinlens.questions.tags.outcome import TagOutcome
from twinlens.runs.summary import Summary
from twinlens.training.adapt.resolution import lost_detail_text

_FEWEST_OF_EACH = 3  # images with a tag, and without it


def answers(outcome: TagOutcome) -> tuple[PredictionTable, np.ndarray]:
    """Also each image's tags, (images, tags) bool. A labelled image keeps its own."""
    run, known, ids = outcome.run, outcome.known, np.array(outcome.run.manifest.own_ids)
    rows = np.searchsorted(ids, outcome.points.rows)  # of the table
    images, rule = run.manifest.own, outcome.hearing.ruling.rule
    probabilities = np.empty((len(images), len(known.tags)), np.float32)
    probabilities[rows] = outcome.probabilities[: len(rows)]
    tested = np.setdiff1d(np.arange(len(images)), rows)
    embeddings = [run.embeddings(name).read(ids[tested]) for name in ENCODERS_OF[outcome.kept]]
    probabilities[tested] = outcome.head.probabilities(np.hstack(embeddings))
    found, own = Judged.unknown(rule, probabilities), known.only(known.rows < len(rows))
    review = None if rule.review_below is None else found.confidence < rule.review_below
    found.said[rows[own.rows]], found.confidence[rows[own.rows]] = own.marks, 1
    if review is not None:
        review[rows[own.rows]] = False
    labels = [*map(outcome.head.label_of, found.said)]
    return PredictionTable(images, labels, found.confidence.astype(float), review), found.said


def own_summary(outcome: TagOutcome, said: np.ndarray, review: int) -> Summary:
    run, known, trials, best = outcome.run, outcome.known, outcome.trials, outcome.best
    untested = said[np.isin(run.manifest.own_ids, outcome.points.rows)]
    counts = zip(known.marks.sum(0).tolist(), untested.sum(0).tolist(), strict=True)
    typical = run.typical_size(ReadingSettings())
    seen = max(run.plan.size, run.plan.start_size)
    lost = lost_detail_text(typical, seen) if typical and not run.plan.tile else None
    summary: Summary = {
        "images": len(said),
        "labels": len(known.rows),
        "classes": {
            tag: {"labelled": labelled, "predicted": predicted}
            for tag, (labelled, predicted) in zip(known.tags, counts, strict=True)
        },
        "estimate": trials["labels"].scores() if "labels" in trials else None,
        "beats_guessing": any(each.beats_guessing for each in trials.values()) or None,
        "detail": {"image_size": typical and list(typical), "text": lost, "command": None},
    }
    own = known.only(known.rows < len(outcome.points.rows))
    others = np.delete(outcome.probabilities[: len(outcome.points.rows)], own.rows, axis=0)
    tested = outcome.head.said_by([item.label for item in outcome.points.tested])
    pool = Pool(
        np.vstack([own.marks, tested]), len(others), others.sum(axis=0) / max(len(others), 1)
    )
    summary = with_audit(summary, outcome.hearing, pool, review)
    if "audit" in trials:
        summary["audit"] = trials["audit"].scores() | summary["audit"]
    if test := trials.get("test"):
        summary["test"] = test.scores()
        if outcome.hearing.ruling.review:
            summary["test"] |= review_on(test.evidence.judged, outcome.hearing.ruling.rule)
    held_back = outcome.choice.comparison, outcome.choice.labels
    summary |= tuning_summary(run, outcome.kept, held_back, outcome.tested_tuning)
    return summary | ({"mistakes": best.evidence.mistakes()} if best else {})


def verdict_text(outcome: TagOutcome, summary: Summary) -> str:
    said = [f"{KEPT_WORDS[outcome.kept]}."]
    for measure in measures_of(summary):
        scores = measure.scores
        said.append(
            f"All of an image's tags are right in {measure.spelled()} of cases {measure.backing}."
        )
        if scores["mean_f1"] is not None:
            f1 = sorted((value, tag) for tag, value in scores["f1"].items() if value is not None)
            said.append(
                f"The mean F1 is {scores['mean_f1']:.0%}: "
                f"{listed_briefly([f'{tag} ({value:.0%})' for value, tag in f1])}. Logistic "
                f"regression on the frozen encoder gets {scores['baseline_mean_f1']:.0%}."
            )
    if len(said) == 1:
        said.append("There are too few labels to tell how well it does.")
    elif not summary["beats_guessing"]:
        said.append("That does not yet show that it beats guessing.")
    if few := scarce_tags(summary):
        said.append(
            f"Fewer than {_FEWEST_OF_EACH} labelled images have or lack {listed_briefly(few)}, so "
            "label more."
        )
    said.append(tuning_text(summary))
    return " ".join(filter(None, [*said, "" if telling_audit(summary) else audit_text(summary)]))


def scarce_tags(summary: Summary) -> list[str]:
    counts = {tag: each["labelled"] for tag, each in summary["classes"].items()}
    return [tag for tag, n in counts.items() if min(n, summary["labels"] - n) < _FEWEST_OF_EACH]
