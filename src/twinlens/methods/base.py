"""What a method is to the training loop, and the few parts that most methods need."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor, nn

from twinlens.core.settings.methods import MethodSettings
from twinlens.core.settings.views import View

Outputs = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    """The views of B images: a step's whole batch, or the part that one pass handles."""

    views: list[Tensor]
    """One for each of the method's views: (count·B, 3, size, size), from 0 to 1."""
    keep: list[Tensor | None]
    """For each view, the patches that its mask leaves, (count·B, kept), or None for all."""
    indices: Tensor
    """(B,) rows of the image set."""
    step: int
    """Counted from 0."""
    targets: Tensor | None = None
    """A class number or a row of values for each image, where the training has labels."""
    random: Tensor | None = None
    """(B, `random_count`) integers under 2**53, which follow from the seed and the step."""


class Momentum(float):
    """A teacher's momentum. A recorded step would keep the number, so 1 minus it is also `share`,
    a tensor that the loop refills."""

    share: Tensor


class Method(nn.Module):
    """A way of learning: the views it wants, a pass through the networks, and a loss.

    A step calls `before_step`, `forward`, `loss`, the optimiser and `after_step`. The loop joins
    the outputs of all processes and micro-batches before `loss`, so a method needs no distributed
    code. `forward` may run twice for the same images, so it must change no state. Whatever has to
    survive a restart belongs in a parameter or a buffer.
    """

    synchronised_batch_norm = True
    """Whether batch norm takes its statistics over all processes."""
    supervised = False
    """Whether the loss is a mean of one term for each image and its target. Micro-batches then
    simply add up, and nothing can collapse."""
    random_count = 0
    """How many random integers `batch.random` has for each image."""

    def __init__(self, encoder: nn.Module, views: Sequence[View]) -> None:
        super().__init__()
        self.encoder = encoder
        self.views = tuple(views)
        self.logged: dict[str, Tensor] = {}

    def forward(self, batch: Batch) -> Outputs:
        """Tensors with one row for each image. The first is the one watched for collapse."""
        raise NotImplementedError

    def loss(self, outputs: Outputs) -> Tensor:
        """A scalar, from the outputs of the whole batch. It runs in at least fp32."""
        raise NotImplementedError

    def check_batch(self, images_at_once: int) -> None:
        """Before training, warn of or refuse a batch or micro-batch that the method cannot use."""

    def before_step(self, step: int, ema: float) -> None:
        """`ema` is the teacher's momentum for this step. Runs without gradients."""

    def after_step(self, outputs: Outputs, ema: float) -> None:
        """Update teachers, queues and banks from the whole batch. Runs without gradients."""

    def parameter_rates(self) -> dict[nn.Parameter, tuple[float, bool]]:
        """For parameters that overrule the recipe: a factor on the rate, and whether they decay."""
        return {}

    def log(self, **values: Tensor) -> None:
        """Add scalars, such as the terms of the loss, to this step's metrics."""
        self.logged.update({name: value.detach() for name, value in values.items()})

    @property
    def result_encoder(self) -> nn.Module:
        """The encoder that is kept when training ends."""
        return self.encoder

    @property
    def result_head(self) -> nn.Module | None:
        """What makes the outputs of that encoder's features."""
        return getattr(self, "projector", None)


def by_image(rows: Tensor, count: int) -> Tensor:
    """(count·B, ...) in the order of a view's tensor → (B, count, ...), as outputs must be."""
    return rows.unflatten(0, (count, -1)).transpose(0, 1)


def by_view(outputs: Tensor) -> Tensor:
    """The inverse of `by_image`."""
    return outputs.transpose(0, 1).flatten(0, 1)


def make_teacher(student: Network) -> Network:
    """A copy that gets no gradients."""
    return copy.deepcopy(student).requires_grad_(False)


@torch.no_grad()
def update_teacher(teacher: nn.Module, student: nn.Module, ema: float) -> None:
    """teacher ← ema·teacher + (1 − ema)·student. The teacher keeps its own buffers."""
    targets: list[Tensor] = list(teacher.parameters())
    if targets:
        share: Any = [ema.share] * len(targets) if isinstance(ema, Momentum) else 1 - ema
        torch._foreach_lerp_(targets, list(student.parameters()), share)


def hidden_width(encoder: nn.Module, settings: MethodSettings) -> int:
    return cast(int, encoder.width) if settings.hidden_width == "encoder" else settings.hidden_width


def hidden_layers(
    encoder: nn.Module, settings: MethodSettings, layer: Callable[[int, int], Iterable[nn.Module]]
) -> tuple[list[nn.Module], int]:
    """The modules of `layer(inputs, outputs)` for each hidden layer, and the width they end in."""
    widths = [cast(int, encoder.width)] + [hidden_width(encoder, settings)] * settings.hidden_layers
    return [module for pair in pairwise(widths) for module in layer(*pair)], widths[-1]


def linear_relu(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU()]


def linear_norm_relu(inputs: int, outputs: int, bias: bool = False) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=bias), nn.BatchNorm1d(outputs), nn.ReLU()]


def in_full_precision(loss: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `loss` without autocast, on float32 copies of its half-precision arguments, in which
    logits over a small temperature would overflow."""

    @functools.wraps(loss)
    def widened(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor))
        with torch.autocast(next(tensors).device.type, enabled=False):
            return loss(*map(_widen, args), **{key: _widen(value) for key, value in kwargs.items()})

    return widened


def _widen(value: Any) -> Any:
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value
