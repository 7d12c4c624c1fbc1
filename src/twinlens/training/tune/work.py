"""The part that all the processes share: decoding, training, and embedding every image again."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch.nn.functional as F

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.training import LoopFlags
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import Hardware, choose_hardware
from twinlens.data.cache import preparing
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.embedding import FromCache, OnDisk, embed, through
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen
from twinlens.errors import InputError
from twinlens.model.spaces.features import sample_positions
from twinlens.model.store import read_model
from twinlens.training.adapt import probes
from twinlens.training.adapt.plan import TUNED_SHARE, FitPlan, most_useful_steps
from twinlens.training.adapt.resolution import size_ladder
from twinlens.training.adapt.timing import Pace
from twinlens.training.loop import train
from twinlens.training.schedules import Plan
from twinlens.training.tune import recipe
from twinlens.training.tune.account import HISTORY
from twinlens.training.tune.lesson import Lesson
from twinlens.training.tune.method import Tuning
from twinlens.training.tune.progress import Clock, Progress
from twinlens.training.tune.source import LessonBatches

_PROBED, _COMPARED = 64, 32  # images


class UnusableImages(InputError):
    @classmethod
    def of(cls, count: int, cause: str) -> "UnusableImages":
        return cls(
            f"Training needs the images themselves, and {count:,} of them {cause}. Nothing was "
            "changed. Put them back, or if they have all moved, repeat the fit command with their "
            "new place. Without --time, refit needs no images."
        )


@dataclass(frozen=True)
class Places:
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
class Task:
    images: list[ImageRef]  # the lesson's points, then the run's test images
    checksums: list[int]  # 0 where unknown
    lesson: Lesson
    sample: np.ndarray  # of the lesson's rows
    features: np.ndarray  # the parent's embeddings of the sample
    whitening: float
    parent: Path
    preprocessing: Preprocessing  # the parent's
    run_plan: FitPlan
    changes: probes.Changes
    progress: Progress
    is_timed: bool
    places: Places
    flags: LoopFlags
    reading: ReadingSettings


@dataclass(frozen=True)
class Tuned:
    encoder: Encoder
    blocks: int
    steps: int
    seconds: float


def embedding_hardware(plan: FitPlan) -> Hardware:
    """The number format of the run's other embeddings, where this machine has it."""
    hardware = choose_hardware("fp32" if plan.precision == "fp32" else "auto")
    return replace(hardware, int8=hardware.int8 and plan.precision == "int8")


def carry_out(task: Task) -> Tuned:
    """Leaves the embeddings of `task.images` in `task.places.embeddings`."""
    clock = Clock(task.progress, task.places.progress)
    clock.save()
    pixels, encoder = _prepare(task), read_model(task.parent).encoder
    blocks = max(round(TUNED_SHARE * encoder.depth), task.run_plan.blocks)
    with choose_hardware(task.flags.precision).in_use() as fastest:
        steps = _train(task, encoder, blocks, pixels, fastest, clock)
    history = (*(each for each in encoder.spec.history if each != HISTORY), HISTORY)
    encoder = encoder.eval().with_spec(history=history)
    hardware = embedding_hardware(task.run_plan)
    network = through([freeze(encoder, hardware)], hardware)
    like = [np.empty((0, encoder.width), np.float32)]
    into = OnDisk([task.places.embeddings], like, task.progress.embedded, clock.note_embedded)
    source = FromCache(pixels.read, np.arange(len(pixels)))
    embed(network, source, into, hardware, "Embedding with the tuned encoder")
    return Tuned(encoder, blocks, steps, clock.spent)


def _prepare(task: Task) -> PixelCache:
    way, share = replace(task.preprocessing, size=task.progress.plan.size), preparing.Share.of_job()
    prepared = preparing.prepare(task.images, task.places.cache, [way], task.reading, share)
    if lost := prepared.skipped:
        raise UnusableImages.of(
            len(lost), f"cannot be read, such as {lost[0].name}: {lost[0].reason}"
        )
    if changed := [*compress(task.images, ~prepared.unchanged(task.checksums))]:
        raise UnusableImages.of(
            len(changed), f"changed since they were embedded, such as {changed[0].name}"
        )
    return prepared.pixels[0]


def _train(
    task: Task, encoder: Encoder, blocks: int, pixels: PixelCache, fastest: Hardware, clock: Clock
) -> int:
    """The last blocks of `encoder`, in place."""
    plan, lesson, flags = task.progress.plan, task.lesson, task.flags
    frozen = freeze(encoder, fastest)
    views = distributed.broadcast(
        _views(task, frozen, pixels, fastest) if distributed.is_first() else None
    )
    assert views is not None
    view = recipe.training_view(views, lesson.exclusive)
    features = task.features
    if plan.size != task.preprocessing.size:  # much of what another size changes is a shift
        some = sample_positions(len(features), _COMPARED)
        now = run_frozen(frozen, as_images(pixels.read(task.sample[some]), fastest), fastest)
        features = features + (now.cpu().numpy() - features[some]).mean(axis=0)
    top = encoder.split(blocks)[1].requires_grad_(True)
    marks = lesson.marks[task.sample]
    method = Tuning(top, [view], features, marks, task.whitening, lesson.exclusive)
    trunk = frozen.split(blocks)[0]
    source = LessonBatches(pixels, lesson, view, trunk, fastest, plan.batch_size, flags.seed)

    count = len(lesson.labelled) + len(lesson.guessed)
    steps, pace = plan.steps, None
    if task.is_timed:
        most = most_useful_steps(count, plan.batch_size)
        steps, pace = min(steps, most), Pace(clock.left_to_train, task.progress.allowed, most)
    console.say(
        f"Training the last {blocks} of {encoder.depth} blocks at {plan.size} px for "
        f"{'about ' * task.is_timed}{steps:,} steps."
    )
    rates = recipe.optimisation(plan.batch_size, flags.lr)
    course = Plan(rates, steps, plan.batch_size, count, task.progress.key)
    files = task.places.checkpoints, task.places.metrics
    try:
        hardware = replace(fastest, int8=False)
        result = train(method, source, course, hardware, flags, *files, [clock.note_step], pace)
    finally:
        clock.save()
    method.cpu()
    return result.steps


def _views(task: Task, frozen: Encoder, pixels: PixelCache, hardware: Hardware) -> FitPlan:
    """The run's plan at this size. One that trained nothing has not looked for symmetries."""

    def find() -> probes.Symmetries:
        images = as_images(pixels.read(sample_positions(len(pixels), _PROBED)), hardware)
        small = F.interpolate(images, min(size_ladder(frozen)[0], images.shape[2]), mode="area")
        look = partial(run_frozen, frozen.with_spec(pooling="cls"), hardware=hardware)
        return probes.find_symmetries(small, look(small), look)

    turns, flips, colour = probes.settled_views(task.changes, find)
    size = task.progress.plan.size
    return replace(task.run_plan, size=size, turns=turns, flips=flips, colour=colour)
