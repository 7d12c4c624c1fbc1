"""Residual blocks that keep less for the backward pass, at little cost in time.

Inside a block, batch norm keeps its input and the next convolution keeps ReLU(norm(input)). The
second follows from the first without any convolution, so it is made again when it is needed.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn import functional


@contextmanager
def lean_residual_blocks(network: nn.Module) -> Iterator[None]:
    """The gradients stay the same, bit for bit. Not for synchronised batch norm."""
    blocks = [block for block in network.modules() if _is_plain(block)]
    for block in blocks:
        block.forward = functools.partial(_forward, block)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _is_plain(block: Any) -> bool:
    if type(block) not in (BasicBlock, Bottleneck):
        return False
    # In-place ReLUs leave their result in the very tensor that batch norm returned.
    in_place = all(type(act) is nn.ReLU and act.inplace for act in (block.act1, block.act2))
    plain_norms = type(block.bn1) is type(block.bn2) is nn.BatchNorm2d
    return in_place and plain_norms and type(block.drop_block) is nn.Identity


def _forward(block: Any, maps: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return type(block).forward(block, maps)
    recipes: list[tuple[Tensor, Callable[[], Tensor]]] = []

    def note(norm: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if norm.training:
            recipes.append((output, functools.partial(_activation, norm, inputs[0].detach())))

    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        kept = tensor.detach()
        return next((recipe for output, recipe in recipes if output is tensor), lambda: kept)

    inner_norms = [block.bn1, block.bn2] if type(block) is Bottleneck else [block.bn1]
    hooks = [norm.register_forward_hook(note) for norm in inner_norms]
    try:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda recipe: recipe()):
            return type(block).forward(block, maps)
    finally:
        recipes.clear()
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def _activation(norm: Any, maps: Tensor) -> Tensor:
    return functional.batch_norm(
        maps, None, None, norm.weight, norm.bias, True, 0, norm.eps
    ).relu_()
