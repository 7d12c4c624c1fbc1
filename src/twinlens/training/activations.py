"""Computing large activations again in the backward pass, instead of keeping them until then.

What they follow from is kept anyway. They are a fifth of what a transformer or a ResNet holds,
and take one cheap pass to make.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from timm.layers import GELU
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from twinlens.training.patching import replaced_forward

_FEWEST_BYTES = 1 << 21  # less would not be worth the Python that it takes

Remake = Callable[[], Tensor]


@contextmanager
def remade_activations(encoder: nn.Module) -> Iterator[None]:
    """A hook leaves a recipe on such an output, and autograd saves the recipe in its place."""
    with ExitStack() as hooks:
        for layer in encoder.modules():
            if type(layer) in (GELU, nn.GELU):
                hooks.enter_context(layer.register_forward_hook(_after_gelu))
            elif norm := _norm_before_relu(layer):
                hooks.enter_context(norm.register_forward_hook(_after_norm))
        with replaced_forward([encoder], _saving_recipes):
            yield


def _norm_before_relu(layer: Any) -> nn.Module | None:
    """One whose very output the ReLU then changes."""
    if type(layer) not in (ResNet, BasicBlock, Bottleneck) or type(layer.bn1) is not nn.BatchNorm2d:
        return None
    is_next = isinstance(getattr(layer, "drop_block", nn.Identity()), nn.Identity)
    return layer.bn1 if is_next and type(layer.act1) is nn.ReLU and layer.act1.inplace else None


def _after_gelu(layer: nn.Module, inputs: tuple[Tensor], output: Any) -> None:
    if output.requires_grad and output.nbytes >= _FEWEST_BYTES:
        output.remake = partial(layer.forward, inputs[0].detach())


def _after_norm(norm: Any, inputs: tuple[Tensor], output: Any) -> None:
    """Only torch's own batch norm shows its statistics; one over processes or groups does not."""
    node, before = output.grad_fn, inputs[0].detach()
    is_plain = norm.training and node is not None and node.name() == "NativeBatchNormBackward0"
    if is_plain and output.nbytes >= _FEWEST_BYTES:
        mean, variance = node._saved_result1, node._saved_result2**-2
        arguments = before, norm.weight, norm.bias, mean, variance, False, 0.0, 0.0
        # The ReLU and the convolution both ask for it.
        output.remake = cache(lambda: torch.native_batch_norm(*arguments)[0].relu_())


def _saving_recipes(encoder: nn.Module, *inputs: Any, **options: Any) -> Any:
    with saved_tensors_hooks(_packed, _unpacked):
        return type(encoder).forward(encoder, *inputs, **options)


def _packed(tensor: Tensor) -> Tensor | Remake:
    remake = getattr(tensor if tensor._base is None else tensor._base, "remake", None)
    if remake is None:
        return tensor.detach()
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return lambda: remake().as_strided(*layout)


def _unpacked(packed: Tensor | Remake) -> Tensor:
    return packed if isinstance(packed, Tensor) else packed()
