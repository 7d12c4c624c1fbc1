"""Giving a run an encoder that its labels trained. Nothing shows until the results are written."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import TUNED, WITH_TUNED
from twinlens.core.settings.training import LoopFlags
from twinlens.core.system import console, distributed, storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import digest, gone_among
from twinlens.errors import InputError
from twinlens.jobs.stages.results import points_for, require_kept
from twinlens.jobs.stages.teaching import Teaching
from twinlens.model.model import whole_patches
from twinlens.model.spaces.features import chunks, sample_positions
from twinlens.questions.base import Asking, Examples, Tunable, able
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points
from twinlens.runs.record import RunEncoder
from twinlens.training.adapt.plan import HEAD_FITTED_ON
from twinlens.training.state import Diverged
from twinlens.training.timed import SavedProgress, StepPlan
from twinlens.training.tune.account import Account, SeenLabel, marked_as_tuned
from twinlens.training.tune.work import (
    TooShort,
    TuningFiles,
    TuningJob,
    TuningResult,
    UnusableImages,
    carry_out,
    embedding_hardware,
    plan_steps,
    plan_time,
)


@dataclass(frozen=True)
class Request:
    settings: Asking
    seconds: float  # from now to the command's end
    steps: int | None  # instead
    size: int | None
    is_optional: bool = False  # if the time turns out too short
    most_seen: float = math.inf  # images, unless there are `steps`


def take_part() -> None:
    """In every process but the first."""
    if job := distributed.broadcast(None):
        with suppress(Diverged):
            carry_out(job)


def tune(run: FitRun, examples: Examples[Any], request: Request) -> PointSet | None:
    """Returns the points, for the spaces that it has built."""
    started, teaching = time.monotonic(), _teaching(run, examples, request)
    prepared = None
    try:
        prepared = teaching and _job(teaching, request, started)
    except TooShort:
        if not request.is_optional:
            raise
        console.say("Too little of --time is left for the labels to train the encoder.")
    distributed.broadcast(prepared and prepared[0])
    if teaching and prepared:
        job, parent = prepared
        try:
            _take_in(teaching, job, parent, carry_out(job))
        except Diverged as error:
            console.warn(
                f"Training with labels failed, since its loss stopped being finite after step "
                f"{error.good_step}. Try a lower --lr, or --precision fp32."
            )
        except UnusableImages:
            run.remove_working_files()
            raise
    return teaching.points if teaching else None


def _require_tunable(run: FitRun, examples: Examples[Any]) -> Tunable:
    question = able(examples.asked.question, Tunable, "Training with --time or --steps")
    if run.plan.tile:
        raise InputError(
            "Training sees whole images, and this run reads them in tiles. Leave out --time and "
            "--steps, or fit a new run without --tile."
        )
    require_kept(run, None if examples.keep in WITH_TUNED else examples.keep)
    if gone := gone_among([*run.manifest.own, *(item.image for item in examples.taught)]):
        raise UnusableImages.of(len(gone), f"are gone, such as {gone[0].path}")
    return question


def _teaching(run: FitRun, examples: Examples[Any], request: Request) -> Teaching | None:
    question = _require_tunable(run, examples)
    points = points_for(run, examples, request.settings)
    teaching = Teaching.of(run, question, points, examples, request.settings.seed)
    if len({item.answer for item in teaching.taught}) < 2:
        console.warn(
            "Nothing is trained, since an audit's labels never train the encoder, and there are "
            "too few others. Give more with --add."
        )
    elif not teaching.can_be_judged and request.settings.keep not in WITH_TUNED:
        console.warn(
            "Nothing is trained, since too few labels can be held back to judge the result. That "
            "takes about 20, with two or more of most classes. --keep tuned trains all the same."
        )
    else:
        return teaching
    return None


def _job(teaching: Teaching, request: Request, started: float) -> tuple[TuningJob, RunEncoder]:
    run, points, settings = teaching.run, teaching.points, request.settings
    teacher, parent = teaching.teacher()
    images = [*points.images, *(item.image for item in points.tested)]
    flags = LoopFlags(**{each.name: getattr(settings, each.name) for each in fields(LoopFlags)})
    files = TuningFiles(run.folder.cache, run.folder.checkpoints, run.folder.tuning_metrics)
    run.folder.writer.release(files.metrics)
    asked = settings.time, request.steps, request.size, flags.seed, flags.lr, flags.batch_size
    labels = (
        f"{i.image.name}\0{teaching.question.answers.text(i.answer)}" for i in teaching.taught
    )
    names = (item.image.name for item in (*teaching.held_back, *points.tested))
    key = digest([repr((asked, parent.stored_as, teacher, len(images))), *labels, *names])
    lesson = teaching.lesson(teacher)
    left = request.seconds - (time.monotonic() - started)
    plan = partial(_plan, run, parent, request, left, len(images))
    progress = SavedProgress.resumed(files.progress, files, key, request.seconds, plan)
    progress.spent += time.monotonic() - started
    console.say(teaching.described(lesson))
    rows = np.r_[lesson.labelled, lesson.guessed]
    sample = rows[sample_positions(len(rows), HEAD_FITTED_ON)]
    known = run.plan if run.plan.steps else run.record.given
    most_pixels = max(settings.max_pixels, run.max_pixels)
    return TuningJob(
        images=images,
        lesson=lesson,
        sample=sample,
        features=points.spaces.features[parent.name].read(sample),
        whitening=parent.whitening,
        parent=run.folder.encoders / parent.weights,
        preprocessing=parent.preprocessing,
        run_plan=run.plan,
        changes=(known.turns, known.flips, known.colour),
        progress=progress,
        is_timed=request.steps is None,
        most_seen=request.most_seen,
        files=files,
        flags=flags,
        reading=ReadingSettings(max_pixels=most_pixels),
    ), parent


def _plan(
    run: FitRun, parent: RunEncoder, request: Request, seconds: float, images: int
) -> StepPlan:
    encoder, batch_size = run.model_of(parent).encoder, request.settings.batch_size
    size = whole_patches(request.size, encoder) if request.size else parent.preprocessing.size
    if request.steps is not None:
        return plan_steps(request.steps, size, batch_size)
    with embedding_hardware(run.plan).in_use() as hardware:
        return plan_time(seconds, encoder, size, not request.size, batch_size, images, hardware)


def _take_in(teaching: Teaching, job: TuningJob, parent: RunEncoder, result: TuningResult) -> None:
    """Into the record as it is in memory, unless it is worse than the earlier tuned encoder."""
    run, before, plan = teaching.run, teaching.run.record, job.progress.plan
    earlier = run.tuning if teaching.goes_on else None
    entry = RunEncoder(
        TUNED,
        replace(parent.preprocessing, size=plan.size),
        parent.whitening,
        parent=parent.parent if teaching.goes_on else parent.name,
        trained=True,
        edition=run.tuned.edition + 1 if run.tuned else 1,
    )
    seen = zip(run.manifest.add([i.image for i in teaching.taught]), teaching.taught, strict=True)
    account = Account(
        seen=[SeenLabel(n, teaching.question.answers.text(e.answer), e.group) for n, e in seen],
        held_back=len(teaching.held_back),
        set_aside=job.lesson.set_aside,
        pseudo_labels=len(job.lesson.guessed),
        blocks=result.blocks,
        steps=result.steps + (earlier.steps if earlier else 0),
        seconds=result.seconds + (earlier.seconds if earlier else 0),
    )
    folder = run.folder.encoders / entry.stored_as
    checksums = (run.manifest.entries[each.id].checksum for each in account.seen)
    run.save_encoder(entry, marked_as_tuned(result.encoder, checksums))
    writer, metrics = run.folder.writer, job.files.metrics
    account.write(folder, writer.file)
    storage.write_bytes(run.folder.metrics_of(entry.stored_as), metrics.read_bytes(), writer.file)
    writer.adopt(metrics)
    _store_by_id(run, job, entry)
    repeating = {"tuning_steps": account.steps, "tuning_size": plan.size}
    encoders = list((run.encoders | {TUNED: entry}).values())
    run.record = replace(before, encoders=encoders, resolved=before.resolved | repeating)
    if teaching.against_earlier:
        labels = [*teaching.taught, *teaching.held_back]
        points = load_points(run, labels, job.reading, teaching.points.tested)
        old, new = teaching.right_before_and_after(points, before.kept)
        if new < old:
            run.record = before
            console.warn(
                f"This training is undone: it gets {new:,} of the labels that were held back "
                f"right, and the earlier tuned encoder {old:,}."
            )


def _store_by_id(run: FitRun, job: TuningJob, entry: RunEncoder) -> None:
    """Other outside images are embedded when they are next needed."""
    path, row_of = (
        run.folder.embeddings_of(entry.stored_as),
        {i.key: at for at, i in enumerate(job.images)},
    )
    place = np.array([row_of.get(each.image.key, -1) for each in run.manifest.entries])
    with DiskArray.open(job.files.embeddings) as found:
        shape = len(place), found.shape[1]
        with DiskArray.create(path, shape, np.float32) as stored:
            for some in chunks(len(place)):
                rows = np.nan_to_num(found.read(np.maximum(place[some], 0)), False, 0, 0, 0)
                stored.write(int(some[0]), np.where(place[some, None] < 0, np.nan, rows))
            stored.flush()
