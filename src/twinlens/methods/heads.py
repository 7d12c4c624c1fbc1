"""The sizes of a projector's layers. What goes between them is each paper's own."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import cast

from torch import nn

from twinlens.core.settings.methods import MethodSettings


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
