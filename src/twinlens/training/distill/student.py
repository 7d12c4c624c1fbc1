"""A student: its network, its plan, and how it learns (Hinton, Vinyals and Dean, 2015)."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from twinlens.core.settings.distill import DEFAULT_STUDENT, DEFAULT_STUDENT_BLOCKS, DistillSettings
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.core.system import distributed
from twinlens.core.system.console import format_duration
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.building import first_blocks
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.model.classify.classifier import Classifier, LinearClassifier, LinearTagger
from twinlens.model.loading import load
from twinlens.model.model import Model, whole_patches
from twinlens.model.spaces.space import familiarity_of
from twinlens.training.adapt.budget import holds_detail
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.start import size_ladder
from twinlens.training.timed import StepPlan, rehearsal_seconds, training_seconds

_RIDGE, _LEAST_PROBABILITY = 1e-3, 1e-4
_RATE, _TRANSFORMER_RATE = 2e-3, 2e-4
_LEAST_CROP = 0.8  # of the area. The teacher's answer is for the whole image
_MOST_REPEATS = 10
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
    most, seconds = most_steps(images, batch_size), seconds - rehearsal_seconds(hardware)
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
    # Without gradients, the counter trips over the learnt query of attention pooling.
    with torch.enable_grad(), FlopCounterMode(display=False) as counter:
        encoder(torch.zeros(1, 3, size, size))
    return counter.get_total_flops()


def training_view(plan: FitPlan, size: int) -> View:
    """Turned and flipped as in the run's own training. Colour may be the answer, so it stays."""
    return View(
        size,
        crop_area=(_LEAST_CROP, 1.0),
        antialias=False,
        flip=0.5 if plan.flips else 0.0,
        quarter_turns=plan.turns,
    )


def optimisation(encoder: Encoder) -> Optimisation:
    return Optimisation(
        lr=_RATE if encoder.size_step == 1 else _TRANSFORMER_RATE,
        head_lr=3e-3,
        weight_decay=0.05,
        schedule="trapezoid",
        warmup_steps=20,
    )


def with_rare_ones_repeated(rows: np.ndarray, said: np.ndarray) -> np.ndarray:
    """`said` (rows, classes) is bool. Otherwise a rare class would cost too little to ignore."""
    counts = said.sum(axis=0)
    repeats = (said * np.sqrt(counts.max() / np.maximum(counts, 1))).max(axis=1)
    return np.repeat(rows, np.clip(repeats, 1, _MOST_REPEATS).astype(int))


class Distillation(Method):
    """A batch's targets are the teacher's probabilities, and its points beside them.

    Learning the points keeps the embeddings of use beyond these classes.
    """

    supervised = True

    def __init__(
        self,
        encoder: nn.Module,
        views: Sequence[View],
        probabilities: np.ndarray,
        points: np.ndarray,
        exclusive: bool,
    ) -> None:
        """The head starts fitted to these answers of the teacher."""
        super().__init__(encoder, views)
        width, self.exclusive = cast(int, encoder.width), exclusive
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.projection = nn.Linear(width, points.shape[1], bias=False)
        self.head = nn.Linear(points.shape[1], probabilities.shape[1])
        self._fit_head(torch.from_numpy(points), torch.from_numpy(probabilities))

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        projected = self.projection(self.norm(self.encoder(batch.views[0]).float()))
        return {"projected": projected, "targets": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        sizes = [self.head.out_features, self.head.in_features]
        probabilities, wanted = outputs["targets"].split(sizes, dim=1)
        points = F.normalize(outputs["projected"], dim=1)
        logits = self.head(points)
        if self.exclusive:
            answers = F.cross_entropy(logits, probabilities)
        else:
            answers = F.binary_cross_entropy_with_logits(logits, probabilities) * sizes[0]
        distance = (points - wanted).square().sum(dim=1).mean()
        self.log(answers=answers, distance=distance)
        return answers + distance

    @torch.no_grad()
    def as_classifier(self, classes: Sequence[str], embeddings: np.ndarray) -> Classifier:
        """`embeddings` are the student's, of a sample of the images."""
        centre, variance = self.norm.running_mean, self.norm.running_var
        assert centre is not None and variance is not None
        landmarks, familiar_range = familiarity_of(embeddings - centre.numpy())
        arrays: dict[str, Tensor | np.ndarray] = {
            "centre": centre,
            "projection": (self.projection.weight / (variance + self.norm.eps).sqrt()).T,
            "weight": self.head.weight.detach(),
            "bias": self.head.bias.detach(),
            "landmarks": landmarks,
            "familiar_range": familiar_range,
        }
        return (LinearClassifier if self.exclusive else LinearTagger)(classes, arrays)

    @torch.no_grad()
    def _fit_head(self, points: Tensor, probabilities: Tensor) -> None:
        if self.exclusive:
            logits = probabilities.clamp_min(_LEAST_PROBABILITY).log()
        else:
            logits = probabilities.logit(_LEAST_PROBABILITY)
        centred = points - points.mean(dim=0)
        scatter = centred.T @ centred + _RIDGE * len(points) * torch.eye(points.shape[1])
        weight = torch.linalg.solve(scatter, centred.T @ logits)
        self.head.weight.copy_(weight.T)
        self.head.bias.copy_((logits - points @ weight).mean(dim=0))
