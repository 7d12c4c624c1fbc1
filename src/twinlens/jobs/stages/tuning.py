"""Giving a run an encoder that its labels trained. Nothing shows until the results are written."""

import time
from contextlib import suppress
from dataclasses import dataclass, fields

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import WITH_TUNED
from twinlens.core.settings.training import LoopFlags
from twinlens.core.system import console, distributed
from twinlens.data.cache.fingerprints import digest
from twinlens.data.datasets.sources import gone_among
from twinlens.errors import InputError
from twinlens.jobs.stages.results import points_for, require_kept
from twinlens.jobs.stages.teaching import Teaching
from twinlens.jobs.stages.tuned_encoder import take_in
from twinlens.model.model import whole_patches
from twinlens.model.spaces.features import sample_positions
from twinlens.questions.base import Asking, Examples, question_named
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet
from twinlens.runs.record import RunEncoder
from twinlens.training.adapt.plan import HEAD_FITTED_ON
from twinlens.training.checkpoints import Checkpoints
from twinlens.training.state import Diverged
from twinlens.training.tune.planning import TooShort, TuningPlan, plan_steps, plan_time
from twinlens.training.tune.progress import Progress
from twinlens.training.tune.work import Places, Task, UnusableImages, carry_out, embedding_hardware


@dataclass(frozen=True)
class Request:
    settings: Asking
    seconds: float  # from now to the command's end
    steps: int | None  # instead
    size: int | None
    is_optional: bool = False  # if the time turns out too short


def take_part() -> None:
    """In every process but the first."""
    if task := distributed.broadcast(None):
        with suppress(Diverged):
            carry_out(task)


def tune(run: FitRun, examples: Examples, request: Request) -> PointSet | None:
    """Returns the points, for the spaces that it has built."""
    started, teaching = time.monotonic(), _teaching(run, examples, request)
    prepared = None
    try:
        prepared = teaching and _task(teaching, request, started)
    except TooShort:
        if not request.is_optional:
            raise
        console.say("Too little of --time is left for the labels to train the encoder.")
    distributed.broadcast(prepared and prepared[0])
    if teaching and prepared:
        task, parent = prepared
        try:
            take_in(teaching, task, parent, carry_out(task))
        except Diverged as error:
            console.warn(
                f"Training with labels failed, since its loss stopped being finite after step "
                f"{error.good_step}. Try a lower --lr, or --precision fp32."
            )
        except UnusableImages:
            run.remove_working_files()
            raise
    return teaching.points if teaching else None


def _require_tunable(run: FitRun, examples: Examples) -> WholeImageQuestion:
    question = question_named(examples.question)
    if not isinstance(question, WholeImageQuestion):
        raise InputError(
            f"--time and --steps train the encoder for classes and tags, and not for "
            f"{examples.question}. Leave them out."
        )
    if run.plan.tile:
        raise InputError(
            "Training sees whole images, and this run reads them in tiles. Leave out --time and "
            "--steps, or fit a new run without --tile."
        )
    question.settled(run, examples.flags)
    require_kept(run, None if examples.keep in WITH_TUNED else examples.keep)
    if gone := gone_among([*run.manifest.own, *(item.image for item in examples.taught)]):
        raise UnusableImages.of(len(gone), f"are gone, such as {gone[0].path}")
    if gone := gone_among([item.image for item in examples.test]):
        raise InputError(
            f"A new encoder has to embed the test images, and {len(gone):,} are gone, such as "
            f"{gone[0].path}. Nothing was changed. Put them back, or give another --test."
        )
    return question


def _teaching(run: FitRun, examples: Examples, request: Request) -> Teaching | None:
    question = _require_tunable(run, examples)
    points = points_for(run, examples, request.settings)
    teaching = Teaching.of(run, question, points, examples, request.settings.seed)
    if len({item.label for item in teaching.taught}) < 2:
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


def _task(teaching: Teaching, request: Request, started: float) -> tuple[Task, RunEncoder]:
    run, points, settings = teaching.run, teaching.points, request.settings
    teacher, parent = teaching.teacher()
    images = [*points.images, *(item.image for item in points.tested)]
    flags = LoopFlags(**{each.name: getattr(settings, each.name) for each in fields(LoopFlags)})
    places = Places(run.folder.cache, run.folder.checkpoints, run.folder.tuning_metrics)
    asked = settings.time, request.steps, request.size, flags.seed, flags.lr, flags.batch_size
    labels = (f"{i.image.name}\0{i.label}" for i in teaching.taught)
    names = (item.image.name for item in (*teaching.held_back, *points.tested))
    key = digest([repr((asked, parent.stored_as, teacher, len(images))), *labels, *names])
    progress = Progress.read(places.progress, key)
    lesson = teaching.lesson(teacher)
    if progress is None:
        if places.progress.exists():
            console.say(
                "An interrupted training had other labels or settings. This one starts anew."
            )
        left = request.seconds - (time.monotonic() - started)
        plan = _plan(run, parent, request, left, len(images))
        progress = Progress(key, plan, request.seconds)
        Checkpoints(places.checkpoints).remove()
    progress.spent += time.monotonic() - started
    console.say(teaching.described(lesson))
    rows = np.r_[lesson.labelled, lesson.guessed]
    sample = rows[sample_positions(len(rows), HEAD_FITTED_ON)]
    known = vars(run.plan) if run.plan.steps else run.record.settings
    most_pixels = max(settings.max_pixels, run.max_pixels)
    return Task(
        images=images,
        checksums=[run.manifest.entries[n].checksum for n in run.manifest.add(images)],
        lesson=lesson,
        sample=sample,
        features=points.spaces.features[parent.name].read(sample),
        whitening=parent.whitening,
        parent=run.folder.encoders / parent.weights,
        preprocessing=parent.preprocessing,
        run_plan=run.plan,
        changes=(known.get("turns"), known.get("flips"), known.get("colour")),
        progress=progress,
        is_timed=request.steps is None,
        places=places,
        flags=flags,
        reading=ReadingSettings(max_pixels=most_pixels),
    ), parent


def _plan(
    run: FitRun, parent: RunEncoder, request: Request, seconds: float, images: int
) -> TuningPlan:
    encoder, batch_size = run.model_of(parent).encoder, request.settings.batch_size
    size = whole_patches(request.size, encoder) if request.size else parent.preprocessing.size
    if request.steps is not None:
        return plan_steps(request.steps, size, batch_size)
    with embedding_hardware(run.plan).in_use() as hardware:
        return plan_time(seconds, encoder, size, not request.size, batch_size, images, hardware)
