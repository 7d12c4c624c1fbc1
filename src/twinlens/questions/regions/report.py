"""The regions' part of the report."""

import shlex
import zlib

import numpy as np

from twinlens.data.marks.marks import hex_colour
from twinlens.model.patches.gallery import Gallery
from twinlens.model.prediction import Prediction
from twinlens.pages.report.fit import Answered
from twinlens.pages.report.overview import Figure, Overview, Step
from twinlens.pages.report.page import Sections
from twinlens.questions.regions.outcome import RegionOutcome
from twinlens.questions.regions.summary import cannot_tell
from twinlens.runs.summary import Summary

_LEAST_SURE, _SAMPLED = 12, 8


def galleries(palette: np.ndarray) -> dict[str, Gallery]:
    def note(prediction: Prediction) -> str:
        return f"{prediction.confidence:.0%} sure, mostly {prediction.label}"

    return {
        "The least sure first": Gallery(_LEAST_SURE, palette, lambda p: -p.confidence, note),
        "A random sample": Gallery(
            _SAMPLED, palette, lambda p: zlib.crc32(ascii(p.path).encode()), note
        ),
    }


def report_part(outcome: RegionOutcome, summary: Summary) -> Answered:
    head, test = outcome.lesson.head, outcome.test
    titles = {"regions": "Regions"} | (
        {"overlap": "Overlap"} if summary["estimate"] or test else {}
    )
    values = {
        "galleries": outcome.galleries,
        "colours": dict(zip(head.classes, map(hex_colour, head.colours.tolist()), strict=True)),
        "held_out": outcome.lesson.held_out.worst.overlays,
        "tested": test.worst.overlays if test else [],
    }
    sections = Sections(titles, values, [__package__])
    return Answered(_overview(outcome, summary), sections, head.classes, *outcome.by_point())


def _overview(outcome: RegionOutcome, summary: Summary) -> Overview:
    run, figures = shlex.quote(str(outcome.run.folder.path)), []
    test, estimate, detail = summary.get("test"), summary["estimate"], summary["detail"]
    for name, scores in (("Test mean IoU", test), ("Estimated mean IoU", estimate)):
        if scores:
            note = "probably {:.0%} to {:.0%}".format(*scores["interval"])
            figures.append(Figure(name, f"{scores['mean_iou']:.0%}", note))
    if scores := test or estimate:
        figures.append(Figure("Baseline", f"{scores['baseline_mean_iou']:.0%}", "the usual way"))
    figures.append(
        Figure("Marked images", f"{summary['labels']:,}", f"for {summary['images']:,} images")
    )
    steps = [Step(detail["text"], detail["command"])] if detail["text"] else []
    steps += [
        Step(
            "Find the images that are most worth marking next.",
            f"twinlens suggest {run} --count 3 --out next.csv",
        ),
        *(
            []
            if test
            else [
                Step(
                    "Measure it on other marked images.", f"twinlens refit {run} --test OTHER_MASKS"
                )
            ]
        ),
        Step(
            "Find every image's areas in predictions.csv, or write its map.",
            f"twinlens predict {run} IMAGES --out areas.csv --maps maps",
        ),
    ]
    headline = f"{summary['images']:,} images divided into {len(summary['classes']):,} classes."
    headline = "It does no better than guessing." if cannot_tell(summary) else headline
    return Overview(
        headline, cannot_tell(summary), figures, _quality(summary), _mistakes(summary), steps
    )


def _quality(summary: Summary) -> list[str]:
    if not (scores := summary.get("test") or summary["estimate"]):
        return ["Unknown: that takes two marked images with two classes each."]
    basis = "test images" if "test" in summary else "marked images, each held out in turn"
    return [
        f"A class's predicted and marked areas overlap by {scores['mean_iou']:.0%} on average "
        f"(its IoU), going by {scores['images']:,} {basis}.",
        "The baseline, a ready-made network with a simple classifier, gets "
        f"{scores['baseline_mean_iou']:.0%} from the same marks.",
        *["Check that each mask belongs to its image."] * cannot_tell(summary),
    ]


def _mistakes(summary: Summary) -> list[Step]:
    said = [Step("See whether the least sure images are right.", section="regions")]
    if scores := summary.get("test") or summary["estimate"]:
        iou, name = min((iou, name) for name, iou in scores["iou"].items() if iou is not None)
        said.insert(
            0, Step(f"It does worst on {name}, which overlaps by {iou:.0%}.", section="overlap")
        )
    return said
