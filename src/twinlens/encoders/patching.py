"""Changing how some of a network's layers compute, above all its batch norms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode


@contextmanager
def replaced_forward(layers: Sequence[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """`forward` gets the layer first. The layers stay what they are, so subclasses work."""
    for layer in layers:
        layer.forward = functools.partial(forward, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


class BatchNormBy(TorchFunctionMode):
    """Within it, `own` stands for `functional.batch_norm`. A layer that does more, such as timm's
    with an activation, still does the rest."""

    def __init__(self, own: Callable[..., Tensor]) -> None:
        super().__init__()
        self._own = own

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (self._own if func is functional.batch_norm else func)(*args, **(kwargs or {}))
