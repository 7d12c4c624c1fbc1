"""A tuning's plan, and the part that all processes share: decoding, training and embedding."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.training import LoopFlags
from twinlens.core.settings.views import View
from twinlens.core.system import console, distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.hardware import Hardware, choose_hardware
from twinlens.data.cache import preparing
from twinlens.data.cache.resident import resident
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.embedding import FromCache, OnDisk, embed, through
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, images_a_pass, run_frozen
from twinlens.errors import InputError
from twinlens.model.spaces.features import sample_positions
from twinlens.model.store import read_model
from twinlens.training.adapt.adapting import large_view
from twinlens.training.adapt.budget import concluding_seconds, tuning_seconds
from twinlens.training.adapt.plan import TUNED_SHARE, FitPlan, most_useful_steps
from twinlens.training.adapt.start import Changes, settled_views, size_ladder
from twinlens.training.batches import CachedBatches
from twinlens.training.schedules import Plan
from twinlens.training.timed import (
    Clock,
    SavedProgress,
    StepPlan,
    frozen_pass,
    rehearsal_seconds,
    timed_training,
)
from twinlens.training.tune.method import Lesson, PseudoLabelling, optimisation

# Images that the steps must still see. Pixels are worth more than steps, up to one size beyond the
# parent's. Further ones were not measured, and are bought only with time to spare.
_ENOUGH_IMAGES, _ENOUGH_FURTHER = 1000, 20_000
_FEWEST_STEPS = 10
_BATCH, _BATCH_WHEN_LARGE, _LARGE = 32, 16, 112
_MOST_TIMED = 256
_LEAST_CROP, _LEAST_CROP_OF_TAGS = 0.5, 0.8  # a tag may rest on one corner
_PROBED, _COMPARED = 64, 32  # images


class TooShort(InputError):
    """The time does not allow a pass over the images and a few steps."""


def plan_steps(steps: int, size: int, batch_size: int | None) -> StepPlan:
    usual = _BATCH if size < _LARGE else _BATCH_WHEN_LARGE
    return StepPlan(size, batch_size or max(usual, 2 * distributed.count()), steps)


def plan_time(
    seconds: float,
    encoder: Encoder,
    size: int,
    is_free: bool,
    batch_size: int | None,
    images: int,
    hardware: Hardware,
) -> StepPlan:
    """At the largest size that leaves enough training. Unless it `is_free`, at `size`."""
    frozen = freeze(encoder, hardware)
    sizes = sorted({size, *size_ladder(encoder)}) if is_free else [size]
    seconds -= rehearsal_seconds(hardware)
    further, chosen = sizes[sizes.index(size) + 2 :], None
    for tried in sizes:
        count = 2 * min(images_a_pass(tried**2, hardware), _MOST_TIMED)
        noise = torch.rand(count, 3, tried, tried, generator=torch.Generator())
        each = frozen_pass(frozen, noise.to(hardware.device), hardware)[1] / distributed.count()
        finishing = images * each + concluding_seconds(images, tuned=True)
        seen = (seconds - finishing) / tuning_seconds(each)
        if chosen and seen < (_ENOUGH_FURTHER if tried in further else _ENOUGH_IMAGES):
            break
        chosen = tried, each, finishing, seen
    assert chosen is not None
    tried, each, finishing, seen = chosen
    batch_size = plan_steps(0, tried, batch_size).batch_size
    if seen < _FEWEST_STEPS * batch_size:
        more = finishing + _FEWEST_STEPS * batch_size * tuning_seconds(each) - seconds
        raise TooShort(
            f"--time is too short to train with the labels: embedding the {images:,} images again "
            f"at {tried} px and the results take about {format_duration(finishing)} on this "
            f"machine. Give at least {format_duration(1.25 * more + 1)} more, and better several "
            "times that."
        )
    return StepPlan(tried, batch_size, int(seen / batch_size), finishing)


class UnusableImages(InputError):
    @classmethod
    def of(cls, count: int, cause: str) -> "UnusableImages":
        return cls(
            f"Training needs the images themselves, and {count:,} of them {cause}. Nothing was "
            "changed. Put them back, or if they have all moved, repeat the fit command with their "
            "new place. Without --time, refit needs no images."
        )


@dataclass(frozen=True)
class TuningFiles:
    cache: Path
    checkpoints: Path
    metrics: Path

    @property
    def progress(self) -> Path:
        return self.cache / "tuning.json"

    @property
    def embeddings(self) -> Path:
        return self.cache / "tuned.npy"


@dataclass(frozen=True)
class TuningJob:
    images: list[ImageRef]  # the lesson's points, then the run's test images
    lesson: Lesson
    sample: np.ndarray  # of the lesson's rows
    features: np.ndarray  # the parent's embeddings of the sample
    whitening: float
    parent: Path
    preprocessing: Preprocessing  # the parent's
    run_plan: FitPlan
    changes: Changes
    progress: SavedProgress
    is_timed: bool
    most_seen: float  # images, by a training that is timed
    files: TuningFiles
    flags: LoopFlags
    reading: ReadingSettings


@dataclass(frozen=True)
class TuningResult:
    encoder: Encoder
    blocks: int
    steps: int
    seconds: float


def embedding_hardware(plan: FitPlan) -> Hardware:
    """The number format of the run's other embeddings, where this machine has it."""
    hardware = choose_hardware("fp32" if plan.precision == "fp32" else "auto")
    return replace(hardware, int8=hardware.int8 and plan.precision == "int8")


def carry_out(job: TuningJob) -> TuningResult:
    """Leaves the embeddings of `job.images` in `job.files.embeddings`."""
    clock = job.progress.start_clock(job.files.progress)

    def note_embedded(rows: int) -> None:
        job.progress.embedded = rows
        clock.save()

    pixels, encoder = _prepare(job), read_model(job.parent).encoder
    blocks = max(round(TUNED_SHARE * encoder.depth), job.run_plan.blocks)
    with choose_hardware(job.flags.precision).in_use() as fastest:
        steps = _train(job, encoder, blocks, pixels, fastest, clock)
    encoder, hardware = encoder.eval(), embedding_hardware(job.run_plan)
    network = through([freeze(encoder, hardware)], hardware)
    like = [np.empty((0, encoder.width), np.float32)]
    into = OnDisk([job.files.embeddings], like, job.progress.embedded, note_embedded)
    source = FromCache(pixels.read, np.arange(len(pixels)))
    embed(network, source, into, hardware, "Embedding with the tuned encoder")
    return TuningResult(encoder, blocks, steps, clock.spent())


def _prepare(job: TuningJob) -> PixelCache:
    way, share = (
        replace(job.preprocessing, size=job.progress.plan.size),
        preparing.JobShare.of_job(),
    )
    prepared = preparing.prepare(job.images, job.files.cache, [way], job.reading, share)
    if lost := prepared.skipped:
        raise UnusableImages.of(
            len(lost), f"cannot be read, such as {lost[0].name}: {lost[0].reason}"
        )
    if changed := [*compress(job.images, ~prepared.unchanged([e.checksum for e in job.images]))]:
        raise UnusableImages.of(
            len(changed), f"changed since they were embedded, such as {changed[0].name}"
        )
    return prepared.pixels[0]


def _train(
    job: TuningJob,
    encoder: Encoder,
    blocks: int,
    pixels: PixelCache,
    fastest: Hardware,
    clock: Clock,
) -> int:
    """The last blocks of `encoder`, in place."""
    plan, lesson, flags = job.progress.plan, job.lesson, job.flags
    frozen = freeze(encoder, fastest)
    view = _view(job, frozen, pixels, fastest) if distributed.is_first() else View(plan.size)
    view = distributed.broadcast(view)
    features = job.features
    if plan.size != job.preprocessing.size:  # much of what another size changes is a shift
        some = sample_positions(len(features), _COMPARED)
        now = run_frozen(frozen, as_images(pixels.read(job.sample[some]), fastest), fastest)
        features = features + (now.cpu().numpy() - features[some]).mean(axis=0)
    top = encoder.split(blocks)[1].requires_grad_(True)
    marks = lesson.marks[job.sample]
    method = PseudoLabelling(top, [view], features, marks, job.whitening, lesson.exclusive)
    order = partial(lesson.batch, flags.seed, plan.batch_size)
    stored = resident(pixels.read, len(pixels), fastest.device)
    batches = CachedBatches(
        stored, order, [view], fastest, flags.seed, frozen, blocks, lesson.marks
    )

    count = len(lesson.labelled) + len(lesson.guessed)
    most = most_useful_steps(count, plan.batch_size, job.most_seen) if job.is_timed else None
    steps = min(plan.steps, most or plan.steps)
    console.say(
        f"Training the last {blocks} of {encoder.depth} blocks at {plan.size} px for "
        f"{'about ' * job.is_timed}{steps:,} steps."
    )
    rates = optimisation(plan.batch_size, flags.lr)
    course = Plan(rates, steps, plan.batch_size, count, job.progress.key)
    return timed_training(method, batches, course, clock, most, job.files, flags).steps


def _view(job: TuningJob, frozen: Encoder, pixels: PixelCache, hardware: Hardware) -> View:
    """The run's own, unmasked. A run that trained nothing has not looked for symmetries."""
    turns, flips, colour = job.changes
    if turns is None or flips is None or colour is None:
        images = as_images(pixels.read(sample_positions(len(pixels), _PROBED)), hardware)
        small = F.interpolate(images, min(size_ladder(frozen)[0], images.shape[2]), mode="area")
        look = partial(run_frozen, frozen.with_spec(pooling="cls"), hardware=hardware)
        turns, flips, colour = settled_views(job.changes, small, look(small), look)
    view = large_view(replace(job.run_plan, turns=turns, flips=flips, colour=colour))
    area = _LEAST_CROP if job.lesson.exclusive else _LEAST_CROP_OF_TAGS
    return replace(view, size=job.progress.plan.size, crop_area=(area, 1.0), mask_ratio=0.0)
