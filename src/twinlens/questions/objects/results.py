"""What a run of objects shows."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from twinlens.core.settings.values import PixelArea
from twinlens.core.system import console
from twinlens.core.system.console import counted
from twinlens.data.marks.marks import hex_colour
from twinlens.model.patches.gallery import Gallery, random_sample
from twinlens.model.patches.objects import measured, object_table
from twinlens.model.prediction import CountPrediction, FoundObject, for_path, prediction_table
from twinlens.questions.objects.head import ObjectFinder
from twinlens.questions.objects.scoring import BlobFinder
from twinlens.questions.objects.tally import (
    COUNT_ERROR,
    F1,
    PRECISION,
    RECALL,
    Tally,
    layer_of,
    palette,
)
from twinlens.questions.results import Caption, Overlays, Results
from twinlens.questions.scorecard import (
    Basis,
    ClassCount,
    Finding,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.questions.shared.patches import PatchWork

_FEWEST = 10  # objects of a kind
_SHOWN = 8
_SCORED = {Basis.HELD_OUT: "Examples", Basis.TEST: "Test images"}
_OBJECTS = Caption("Objects", "Objects", "Each object that it found has the colour of its kind.")
_FOUND = Caption(
    "Share found",
    "Beside your marks",
    "No image here was seen by the model that answered for it.",
)


class Counted(NamedTuple):
    """A head's answers for all the images of a run."""

    predictions: dict[int, CountPrediction]  # by id
    sure: dict[int, float]
    rows: list[FoundObject]
    galleries: dict[str, Gallery]


@dataclass(frozen=True)
class ObjectOutcome:
    work: PatchWork
    head: ObjectFinder
    baseline: BlobFinder
    tallies: dict[Basis, Tally]
    counted: Counted


def count_all(work: PatchWork, head: ObjectFinder, pixel: PixelArea | None) -> Counted:
    predictions, rows, sure = dict[int, CountPrediction](), list[FoundObject](), dict[int, float]()
    galleries = {
        "The least sure first": Gallery(_SHOWN, palette(), lambda _: -sure[number], _counted),
        **random_sample(palette(), _counted),
    }
    for number, image, is_first, read in work.reads(head):
        said, _, finds = head.find(read.field, read.canvas, False)
        predictions[number] = said = for_path(said, image.name)
        rows += measured(finds, image.name, image, work.reader.shown, work.reader.reading, pixel)
        # By the doubt in all, since a crowded image teaches more. One without finds has none.
        sure[number] = 1 / (1 + sum(1 - each.confidence for each in finds.objects))
        for gallery in galleries.values():
            if is_first and gallery.wants(said):
                gallery.offer(said, read.canvas, layer_of(finds, head.classes, read.canvas))
        del read, finds
    if pixel and not head.has_outlines:
        console.warn("--pixel-size gives areas, which take outlines. Add --masks, or draw some.")
    return Counted(predictions, sure, rows, galleries)


def results_of(fitted: ObjectOutcome) -> Results:
    head, (predictions, sure, rows, galleries) = fitted.head, fitted.counted
    fitted.work.keep(sure)
    card = _scorecard(fitted, Counter(each.label for each in rows))
    colours = {
        kind: hex_colour(palette()[at % 255 + 1, :3].tolist())
        for at, kind in enumerate(head.classes)
    }
    worst = {
        f"{_SCORED[basis]}, the worst first": each.gallery.overlays
        for basis, each in fitted.tallies.items()
    }
    exhibits = [
        Overlays(_OBJECTS, {name: each.overlays for name, each in galleries.items()}, colours)
    ]
    exhibits += [Overlays(_FOUND, worst, colours, table=RECALL)] * bool(card.measures)
    table = prediction_table([*predictions.values()])
    return Results(card, head, table, exhibits, objects=object_table(rows))


def _counted(prediction: CountPrediction) -> str:
    kinds = Counter(prediction.counts).most_common()
    return ", ".join(f"{n:,} {kind}" for kind, n in kinds if n) or counted(
        prediction.count, "object"
    )


def _scorecard(fitted: ObjectOutcome, found: Counter[str]) -> Scorecard:
    work, head, tallies = fitted.work, fitted.head, fitted.tallies
    marks = [[spot.kind for spot in each.answer.spots] for each in work.examples]
    classes = {k: ClassCount(sum(k in own for own in marks), found[k]) for k in head.classes}
    measures = {basis: each.measures(basis) for basis, each in tallies.items()}
    images = counted(len(work.run.manifest.own), "image")
    headline = f"{counted(found.total(), 'object')} found in {images}."
    card = work.scorecard(headline, [e for own, _ in measures.values() for e in own], F1)
    few = tuple(kind for kind in classes if sum(own.count(kind) for own in marks) < _FEWEST)
    findings = {
        Finding(Remark.OBJECT_SIZE, 2 * float(head.radius)): True,
        Finding(Remark.LESSER_NETWORKS): True,
        Finding(Remark.FEW_OBJECTS, _FEWEST, few): bool(few),
        Finding(Remark.ONE_SCENE): not card.measures,
    }
    if recall := card.stated(RECALL):
        card = replace(card, signal="found" if tallies[recall.basis].beats_guessing else "absent")
        marked, said, both = tallies[recall.basis].totals
        findings[Finding(Remark.MISSED, marked - both)] = True
        findings[Finding(Remark.FALSE_FINDS, said - both)] = True
        stated = filter(None, map(card.stated, (RECALL, PRECISION, COUNT_ERROR)))
        is_open = not all(each.interval for each in stated)
        findings[Finding(Remark.FEW_MASKS, measures[recall.basis][1])] = is_open
    steps = {
        NextStep.CHECK_MASKS: card.signal == "absent",
        NextStep.MARK: True,
        NextStep.TEST: Basis.TEST not in tallies,
        NextStep.PREDICT_OBJECTS: True,
    }
    return replace(
        card,
        example_name="marked images",
        baseline="a detector of blobs that have the marked objects' colour and size",
        leading=[RECALL, PRECISION, COUNT_ERROR],
        classes=classes,
        lost_detail=None,
        findings=[finding for finding, applies in findings.items() if applies],
        steps=[step for step, applies in steps.items() if applies],
        further={"objects": found.total(), "radius": float(head.radius)},
    )
