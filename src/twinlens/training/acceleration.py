"""Ways to make a method's passes faster or smaller, all undone when training ends."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from twinlens.core.system import heap
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.attention import choose_attention
from twinlens.encoders.patching import batch_norms, replaced_forward
from twinlens.methods.base import Method
from twinlens.training.batch_norm import unchanged_averages


@contextmanager
def accelerated(
    method: Method, hardware: Hardware, *, recompute: bool, compiled: bool
) -> Iterator[None]:
    """Each repeated block may be compiled, or recomputed in the backward pass, or both.

    Blocks of one kind share their compiled code, which is far quicker to make than the whole
    network's. What cannot be compiled runs as it is.
    """
    _held = heap.hold_top()
    choose_attention(method, hardware.device, hardware.dtype)
    blocks = list(dict.fromkeys(_blocks(method))) if recompute or compiled else []
    forwards: dict[type, Callable[..., Any]] = {type(each): type(each).forward for each in blocks}
    if compiled:
        forwards = {kind: _compiled(each) for kind, each in forwards.items()}

    def forward(block: nn.Module, *inputs: Any, **options: Any) -> Any:
        call = functools.partial(forwards[type(block)], block, **options)
        if not (recompute and torch.is_grad_enabled()):
            return call(*inputs)
        again: Any = {"context_fn": lambda: (nullcontext(), unchanged_averages(block))}
        return checkpoint(call, *inputs, use_reentrant=False, **again if batch_norms(block) else {})

    with replaced_forward(blocks, forward):
        yield


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler's settings belong to a thread, and on a GPU another one recomputes a block."""
    compiled = torch.compile(forward, dynamic=False)

    def leniently(*inputs: Any, **options: Any) -> Any:
        # Each view size is a variant.
        with torch._dynamo.config.patch(suppress_errors=True, recompile_limit=64):
            return compiled(*inputs, **options)

    return leniently


@contextmanager
def channels_last(method: Method, hardware: Hardware) -> Iterator[None]:
    """Convolutional networks run faster with the channels of a pixel side by side."""
    wins = _is_convolutional(method) and hardware.device.type in ("cpu", "cuda")
    if wins:
        _lay_out(method, torch.channels_last)
    try:
        yield
    finally:
        if wins:
            _lay_out(method, torch.contiguous_format)


def _is_convolutional(method: Method) -> bool:
    """A transformer has one convolution, for its patches."""
    return sum(isinstance(layer, nn.Conv2d) for layer in method.encoder.modules()) > 1


def _lay_out(network: nn.Module, layout: torch.memory_format) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.clone(memory_format=layout)


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    """The outermost compound layers that stand in a sequence: transformer or residual blocks."""
    sequences = (nn.Sequential, nn.ModuleList)
    for child in network.children():
        # timm's batch norms hold an activation, and are no blocks for all that.
        compound = bool(list(child.children())) and not isinstance(
            child, (*sequences, nn.BatchNorm2d)
        )
        if compound and isinstance(network, sequences):
            yield child
        else:
            yield from _blocks(child)
