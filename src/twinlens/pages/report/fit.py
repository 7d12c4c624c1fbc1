"""The report of `fit` and `refit`, made from what the run keeps."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from twinlens.core.settings.methods import adaptation_settings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import TUNED
from twinlens.data.cache.thumbnails import SIDE, encode_thumbnail
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoded import UnreadableImage
from twinlens.data.images.preprocessing import Preprocessing, load_thumbnail
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.pages.report import galleries
from twinlens.pages.report.curves import Curve, draw_tuning_curves
from twinlens.pages.report.layout import MOST_POINTS, lay_out, remembered
from twinlens.pages.report.maps import Maps, Mark, draw_maps
from twinlens.pages.report.overview import Overview, unlabelled_overview
from twinlens.pages.report.page import Report, Sections, grouped, write_page
from twinlens.pages.report.page_images import LARGE_SIDE, PageImages, as_jpeg, from_jpeg
from twinlens.pages.report.views import SHOWN_IMAGES, ViewRow, view_rows
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Summary
from twinlens.training.adapt.recipe import training_views
from twinlens.training.metrics import read_metrics

_MARKED_LABELS = 100
_GROWTH_FOR_NEW_MAP = 1.1  # laying it out takes longer than the rest of the report
_PROTOTYPE_SAMPLE = 4000
_LARGE_PIXELS = 600_000_000  # that are decoded for the large pictures: a few seconds


@dataclass(frozen=True)
class Answered:
    """What a question adds to the report. The arrays go by the points' positions."""

    overview: Overview
    sections: Sections
    kinds: Sequence[str]
    predicted: np.ndarray  # positions in `kinds`
    confidence: np.ndarray
    labelled: np.ndarray  # positions of the points
    further_images: Sequence[ImageRef] = ()  # whose positions follow the points'


def write_fit_report(
    run: FitRun,
    points: PointSet,
    summary: Summary,
    answered: Answered | None,
    reading: ReadingSettings,
    final_summary: Callable[[], Summary],
) -> None:
    further = answered.further_images if answered else ()
    images = _page_images(run, [*points.images, *further], reading)
    laid_out, later = _map_sample(run, points)
    sample = np.concatenate([laid_out, later])
    if answered is not None:
        overview, sections = answered.overview, answered.sections
        kinds, marks = answered.kinds, _marks(answered, sample)
    else:
        overview = unlabelled_overview(summary, run.folder.path)
        sections, kinds, marks = grouped(points.spaces[run.record.kept].points[sample], sample)
    report = Report(
        run=run,
        summary=summary,
        overview=overview,
        page_images=images,
        maps=_maps(run, points, laid_out, kinds, marks),
        command=summary["command"],
        views=_views(run, points, images) if summary["steps"] else [],
        prototypes=_prototypes(run, points, answered),
        answer=sections,
        tuning_curves=_tuning_curves(run),
    )
    write_page(report, final_summary)


def _tuning_curves(run: FitRun) -> list[Curve]:
    if run.tuned is None:
        return []
    return draw_tuning_curves(read_metrics(run.folder.metrics_of(run.tuned.stored_as)))


def _page_images(run: FitRun, images: Sequence[ImageRef], reading: ReadingSettings) -> PageImages:
    grey = encode_thumbnail(Image.new("RGB", (8, 8), "grey"))  # for an outside image that is gone
    width, height = run.typical_size(reading) or (0, 0)
    affordable = iter(range(_LARGE_PIXELS // max(width * height, 1)))

    def large(at: int) -> bytes | None:
        if max(width, height) > SIDE and next(affordable, None) is not None:
            with suppress(UnreadableImage):
                shown = load_thumbnail(images[at], run.start.preprocessing, reading, LARGE_SIDE)
                return as_jpeg(shown, 80)
        return None

    return PageImages(images, lambda at: run.thumbnail(images[at], reading) or grey, large)


def _map_sample(run: FitRun, points: PointSet) -> tuple[np.ndarray, np.ndarray]:
    """The positions to lay out, and a like share of the images that were added since."""
    count = len(points.rows)
    first = max(int(np.searchsorted(points.rows, len(run.manifest.of_fit))), 1)
    earlier = int(first * _GROWTH_FOR_NEW_MAP ** int(math.log(count / first, _GROWTH_FOR_NEW_MAP)))
    sample = sample_positions(earlier, MOST_POINTS)
    share = math.ceil((count - earlier) * len(sample) / earlier)
    return sample, earlier + sample_positions(count - earlier, share)


def _marks(answered: Answered, sample: np.ndarray) -> list[Mark]:
    """The sample, then some of the labelled images that it lacks."""
    marked = answered.labelled[sample_positions(len(answered.labelled), _MARKED_LABELS)]
    positions = np.concatenate([sample, np.setdiff1d(marked, sample)])
    return [
        Mark(
            int(at),
            int(answered.predicted[at]),
            "your label" if labelled else f"{answered.confidence[at]:.0%} sure",
            bool(labelled),
        )
        for at, labelled in zip(positions, np.isin(positions, answered.labelled), strict=True)
    ]


def _maps(
    run: FitRun, points: PointSet, sample: np.ndarray, kinds: Sequence[str], marks: list[Mark]
) -> Maps:
    extra = [mark.position for mark in marks[len(sample) :]]
    titles = {run.start.name: "The starting encoder"}
    if run.adapted is not None:
        titles = {run.start.name: "Before adapting", run.adapted.name: "After adapting"}
    kept = ENCODERS_OF[run.record.kept]
    if TUNED in kept:
        titles = {run.start.name: "Before training", TUNED: "After training with labels"}
    layouts, earlier = {}, None
    for name, title in titles.items():
        space = points.spaces[name].points
        earlier = remembered(
            run.folder.map_of(run.encoders[name].stored_as),
            points.rows[sample],
            partial(lay_out, space[sample], earlier),
        )
        # An image that was not laid out stands on its nearest neighbour that was.
        hosts = nearest(space[extra], space[sample], 1)[1][:, 0]
        layouts[title] = np.vstack([earlier, earlier[hosts]])
    return draw_maps(kinds, marks, layouts, [titles[name] for name in kept if len(titles) > 1])


def _views(run: FitRun, points: PointSet, images: PageImages) -> list[ViewRow]:
    plan, settings = run.plan, run.record.resolved
    encoder = run.model(run.record.kept).encoder  # it is loaded already, and all have its patches
    method = adaptation_settings(settings["method"], plan.train_images, plan.batch_size)
    views = training_views(plan, method.view_count, encoder)
    preprocessing = Preprocessing(plan.size, run.start.preprocessing.resize)
    shown = sample_positions(len(points.rows), SHOWN_IMAGES).tolist()
    pixels = np.stack([preprocessing.apply(from_jpeg(images.thumbnail(at))) for at in shown])
    return view_rows(pixels, None, views, encoder.patch_size, settings["seed"])


def _prototypes(
    run: FitRun, points: PointSet, answered: Answered | None
) -> galleries.Prototypes | None:
    if run.adapted is None or not run.folder.prototypes.exists():
        return None
    scorer = np.load(run.folder.prototypes)
    sample = sample_positions(len(points.rows), _PROTOTYPE_SAMPLE)
    embeddings = run.embeddings(run.adapted.name).read(points.rows[sample])
    labels = [answered.kinds[kind] for kind in answered.predicted[sample]] if answered else None
    return galleries.collected_by_prototypes(
        embeddings @ scorer[:, :-1].T + scorer[:, -1], sample, labels
    )
