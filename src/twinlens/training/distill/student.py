"""The network that a student starts as, its size, and how long it trains."""

import math

import torch
from torch.utils.flop_counter import FlopCounterMode

from twinlens.core.settings.distill import DEFAULT_STUDENT, DEFAULT_STUDENT_BLOCKS, DistillSettings
from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.building import first_blocks
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.loading import load
from twinlens.model.model import Model, whole_patches
from twinlens.training.adapt.resolution import holds_detail, size_ladder
from twinlens.training.speed import training_seconds
from twinlens.training.timed import StepPlan

SAMPLED_FOR_HEAD = 2000  # images
_BATCH = 64
_CONVOLUTIONAL_SIZES = (64, 96, 128, 160, 224)
_CHEAPER = 20  # times, in operations, for a size above the smallest
_ENOUGH_IMAGES = 50_000  # that training must still see at such a size
_MOST_EPOCHS, _ALWAYS_USEFUL_STEPS, _FEWEST_STEPS = 60, 500, 10
_TIMED_IMAGES = {"cpu": 16}
_JUDGING_SECONDS = 9.0  # mostly to time both models


def starting_student(settings: DistillSettings) -> Encoder:
    is_default = settings.encoder is None
    encoder = load(DEFAULT_STUDENT if settings.encoder is None else settings.encoder).encoder
    if blocks := settings.blocks or (DEFAULT_STUDENT_BLOCKS if is_default else None):
        encoder = first_blocks(encoder, blocks)
    # An early block's class token has gathered little.
    return encoder.with_spec(pooling="cls+mean") if encoder.patch_size else encoder


def most_steps(images: int, batch_size: int) -> int:
    return max(math.ceil(_MOST_EPOCHS * images / batch_size), _ALWAYS_USEFUL_STEPS)


def plan_student(
    settings: DistillSettings,
    student: Encoder,
    teacher: Model,
    image_side: int,
    images: int,
    seconds: float,
    hardware: Hardware,
) -> StepPlan:
    """For the `seconds` that are left."""
    sizes = _sizes(student, teacher, image_side)
    sizes = [whole_patches(settings.size, student)] if settings.size else sizes
    batch_size = settings.batch_size or min(_BATCH, images // 2)
    if settings.steps is not None:
        return StepPlan(sizes[-1], batch_size, settings.steps)
    most = most_steps(images, batch_size)
    for size in reversed(sizes):
        count = _TIMED_IMAGES.get(hardware.device.type, batch_size)
        blank = torch.zeros(count, 3, size, size, device=hardware.device)
        each = training_seconds(student, blank, hardware)
        finishing = _JUDGING_SECONDS + min(images, SAMPLED_FOR_HEAD) * each / 2
        step_seconds = batch_size * each / distributed.count()
        steps = min(int((seconds - finishing) / step_seconds), most)
        if steps >= min(_ENOUGH_IMAGES / batch_size, most):
            break
    if steps < _FEWEST_STEPS:
        needed = settings.seconds - seconds + finishing + _FEWEST_STEPS * step_seconds
        raise InputError(
            f"--time of {format_duration(settings.seconds)} is too short to train and judge a "
            f"student on this machine. Give {format_duration(1.25 * needed)} or more, and better "
            "several minutes."
        )
    return StepPlan(size, batch_size, steps, finishing)


def _sizes(student: Encoder, teacher: Model, image_side: int) -> list[int]:
    """The smallest, and those that show more of the images and are still far cheaper."""
    ladder = size_ladder(student)
    if student.takes_any_size and student.patch_size is None:
        ladder = [size for size in _CONVOLUTIONAL_SIZES if size < ladder[-1]] + ladder[-1:]
    seen = [(branch.encoder, branch.preprocessing.size) for branch in teacher.branches]
    allowed = sum(_operations(*each) for each in seen) / _CHEAPER
    side, sizes = min(image_side, max(size for _, size in seen)), ladder[:1]
    for size in ladder[1:]:
        if holds_detail(sizes[-1], side) or _operations(student, size) > allowed:
            break
        sizes.append(size)
    return sizes


def _operations(encoder: Encoder, size: int) -> int:
    """Counted and not timed, so that --steps gives the same student on a busy machine."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        encoder(torch.zeros(1, 3, size, size))
    return counter.get_total_flops()
