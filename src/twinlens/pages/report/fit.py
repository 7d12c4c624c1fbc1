"""The report of `fit` and `refit`, made from what the run keeps."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from twinlens.core.settings.methods import adaptation_settings
from twinlens.core.settings.reading import ReadingSettings, ReportingSettings
from twinlens.core.settings.refit import TUNED
from twinlens.core.system.console import percent
from twinlens.data.cache.stores import THUMBNAIL_SIDE, encode_thumbnail
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.preprocessing import Preprocessing, load_thumbnail
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.spaces.features import sample_positions
from twinlens.model.spaces.neighbours import nearest
from twinlens.pages.report.maps import MOST_POINTS, Maps, Mark, draw_maps, lay_out, remembered
from twinlens.pages.report.page import Report, is_private, write_page
from twinlens.pages.report.pictures import (
    LARGE_SIDE,
    SHOWN_IMAGES,
    PageImages,
    ViewRow,
    as_jpeg,
    from_jpeg,
    view_rows,
)
from twinlens.pages.report.plots import draw_tuning_curves
from twinlens.pages.report.sections import Prototypes, collected_by_prototypes, grouped, sections_of
from twinlens.pages.summary import choices_of, notices_of
from twinlens.pages.wording import Wording, worded
from twinlens.questions.results import Colouring, Results
from twinlens.questions.scorecard import Finding, Remark, Scorecard
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.summary import Resolved, repeating_commands
from twinlens.training.adapt.adapting import training_views
from twinlens.training.metrics import read_metrics

_MARKED_LABELS = 100
_GROWTH_FOR_NEW_MAP = 1.1  # laying it out takes longer than the rest of the report
_PROTOTYPE_SAMPLE = 4000
_LARGE_PIXELS = 600_000_000  # that are decoded for the large pictures: a few seconds


def write_fit_report(
    run: FitRun, points: PointSet, results: Results, words: Wording, reading: ReadingSettings
) -> None:
    """The run's times then include the report's own."""
    if isinstance(reading, ReportingSettings) and reading.private_report is not None:
        run.update(resolved=run.record.resolved | {"private_report": reading.private_report})
    shown, card, colouring = list(points.images), results.scorecard, results.colouring
    sections = list(sections_of(results.exhibits, card, shown))
    images = _page_images(run, shown, reading)
    laid_out, later = _map_sample(run, points)
    sample = np.concatenate([laid_out, later])
    if colouring is not None:
        kinds, marks = colouring.kinds, _marks(colouring, sample, card.shows_confidence)
    else:
        groups, kinds, marks = grouped(points.spaces[run.record.kept].points[sample], sample)
        sections.append(groups)
    tuning = read_metrics(run.folder.metrics_of(run.tuned.stored_as)) if run.tuned else []
    report = Report(
        run=run,
        words=worded(_without_paths(card)) if is_private(run) else words,
        page_images=images,
        maps=_maps(run, points, laid_out, kinds, marks),
        commands=repeating_commands(run, card.tuning is not None, card.audit_holds),
        views=_views(run, points, images) if run.record.training.steps else [],
        prototypes=_prototypes(run, points, colouring),
        sections=sections,
        card=card,
        choices=[*choices_of(run), *notices_of(run)],
        tuning_curves=draw_tuning_curves(tuning),
    )
    write_page(report, run.update)


def _without_paths(card: Scorecard) -> Scorecard:
    """Any name that is no class's may be a file's."""

    def hidden(finding: Finding) -> Finding:
        parts = (part for e in finding.names for part in ([e] if isinstance(e, str) else e))
        is_safe = finding.remark is Remark.UNLIKE_ADDED or set(parts) <= card.classes.keys()
        return finding if is_safe else replace(finding, names=["(names left out)"])

    return replace(card, findings=[*map(hidden, card.findings)])


def _page_images(run: FitRun, images: Sequence[ImageRef], reading: ReadingSettings) -> PageImages:
    grey = encode_thumbnail(Image.new("RGB", (8, 8), "grey"))  # for an outside image that is gone
    width, height = run.typical_size(reading) or (0, 0)
    affordable = iter(range(_LARGE_PIXELS // max(width * height, 1)))

    def large(at: int) -> bytes | None:
        if max(width, height) > THUMBNAIL_SIDE and next(affordable, None) is not None:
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


def _marks(colouring: Colouring, sample: np.ndarray, tells: bool) -> list[Mark]:
    """The sample, then some of the labelled images that it lacks. It `tells` a confidence."""
    marked = colouring.labelled[sample_positions(len(colouring.labelled), _MARKED_LABELS)]
    positions = np.concatenate([sample, np.setdiff1d(marked, sample)])
    return [
        Mark(
            int(at),
            int(colouring.predicted[at]),
            "your label"
            if labelled
            else f"{percent(min(colouring.confidence[at], 0.99))} sure" * tells,
            bool(labelled),
        )
        for at, labelled in zip(positions, np.isin(positions, colouring.labelled), strict=True)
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
    plan, settings = run.plan, Resolved.model_validate(run.flags())
    encoder = run.model(run.record.kept).encoder  # it is loaded already, and all have its patches
    method = adaptation_settings(settings.method, plan.train_images, plan.batch_size)
    views = training_views(plan, method.view_count, encoder)
    preprocessing = Preprocessing(plan.size, run.start.preprocessing.resize)
    shown = sample_positions(len(points.rows), SHOWN_IMAGES).tolist()
    pixels = np.stack([preprocessing.apply(from_jpeg(images.thumbnail(at))) for at in shown])
    return view_rows(pixels, None, views, encoder.patch_size, settings.seed)


def _prototypes(run: FitRun, points: PointSet, colouring: Colouring | None) -> Prototypes | None:
    if run.adapted is None or not run.folder.prototypes.exists():
        return None
    scorer = np.load(run.folder.prototypes)
    sample = sample_positions(len(points.rows), _PROTOTYPE_SAMPLE)
    embeddings = run.embeddings(run.adapted.name).read(points.rows[sample])
    labels = [colouring.kinds[kind] for kind in colouring.predicted[sample]] if colouring else None
    return collected_by_prototypes(embeddings @ scorer[:, :-1].T + scorer[:, -1], sample, labels)
