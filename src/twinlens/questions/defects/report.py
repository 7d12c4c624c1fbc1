"""The defects' part of the report."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import DefectPrediction, Prediction
from twinlens.model.spaces.features import sample_positions
from twinlens.pages.report.fit import Answered
from twinlens.pages.report.page import Sections
from twinlens.questions.defects.evidence import evidence_of
from twinlens.questions.defects.outcome import DefectOutcome
from twinlens.questions.defects.overview import overview_of
from twinlens.questions.shared.audits.evidence import audit_evidence
from twinlens.questions.shared.audits.report import decisions_section, mistakes_section
from twinlens.runs.summary import Summary

_WORST, _NEAR = 16, 8
_MOST_DOTS = 600  # in a row of the chart
# By heat, where 0.5 is the threshold: clear, then yellow, red and dark violet.
_HEATS = 0.35, 0.42, 0.5, 0.72
_HEAT_COLOURS = (255, 235, 60, 0), (255, 215, 0, 230), (255, 30, 0, 255), (130, 0, 110, 255)


@dataclass(frozen=True)
class ScoreChart:
    """Places are shares of the width, on a logarithmic scale."""

    rows: dict[str, list[tuple[float, float, bool]]]  # each dot's place, its jitter, and if beyond
    threshold: float
    ticks: list[tuple[float, str]]


def heat_gallery(most: int, rank: Callable[[float], float | None]) -> Gallery:
    bands = [
        np.interp(np.arange(256) / 255, _HEATS, band) for band in zip(*_HEAT_COLOURS, strict=True)
    ]
    palette = np.stack(bands, axis=1).round().astype(np.uint8)
    return Gallery(
        most, palette, lambda p: rank(_score(p)), lambda p: f"{p.label}, score {_score(p):.2f}"
    )


def galleries(threshold: float) -> dict[str, Gallery]:
    return {
        "The worst": heat_gallery(_WORST, lambda score: score if score > threshold else None),
        "Just above the threshold": heat_gallery(_NEAR, lambda s: -s if s > threshold else None),
        "The worst that count as good": heat_gallery(_NEAR, lambda s: None if s > threshold else s),
    }


def report_part(outcome: DefectOutcome, summary: Summary) -> Answered:
    normal, test = outcome.lesson.normal, outcome.test
    rows = {
        "All images": np.array([*map(_score, outcome.predictions.values())]),
        "Good, held out": normal.good_scores,
        "Known defects": normal.defective_scores,
    }
    rows |= {"Test, good": test.good, "Test, defective": test.defective} if test else {}
    chart = _chart(
        {name: each for name, each in rows.items() if len(each)}, outcome.lesson.threshold.value
    )
    shown, galleries = set[str | None](), {}
    for title, gallery in outcome.galleries.items():
        galleries[title] = [o for o in gallery.overlays if o.prediction.path not in shown]
        shown.update(each.prediction.path for each in gallery.overlays)
    titles = {"defects": "Defects", "scores": "Scores"} | ({"test": "Test"} if test else {})
    values = {"galleries": galleries, "chart": chart, "test": test}
    evidence, audit = evidence_of(outcome), audit_evidence(outcome.lesson.heard, outcome.points)
    mistakes, wrong = mistakes_section(audit, len(outcome.points.images))
    sections = Sections(titles, values, [__package__]).followed_by(mistakes)
    return Answered(
        overview_of(summary, shlex.quote(str(outcome.run.folder.path))),
        sections.followed_by(decisions_section(evidence, outcome.lesson.head, summary)),
        outcome.lesson.head.classes,
        *outcome.by_point(),
        wrong,
    )


def _score(prediction: Prediction) -> float:
    assert isinstance(prediction, DefectPrediction)
    return prediction.score


def _chart(rows: Mapping[str, np.ndarray], threshold: float) -> ScoreChart:
    every = np.concatenate([*rows.values(), [threshold]])
    # A copy of a good image scores next to nothing, and would squeeze the rest.
    ends = np.log([max(every.min(), threshold / 20) / 1.1, every.max() * 1.1])

    def place(score: float) -> float:
        return round(float(np.interp(np.log(score), ends, [0, 1])), 4)

    jitter = np.random.default_rng(0).uniform(-1, 1, _MOST_DOTS).round(2).tolist()
    dots = {
        name: [
            (place(score), shift, bool(score > threshold))
            for score, shift in zip(
                scores[sample_positions(len(scores), _MOST_DOTS)], jitter, strict=False
            )
        ]
        for name, scores in rows.items()
    }
    ticks = [float(f"{tick:.2g}") for tick in np.exp(np.linspace(ends[0], ends[1], 8)[1:-1])]
    return ScoreChart(dots, place(threshold), [(place(tick), f"{tick:g}") for tick in ticks])
