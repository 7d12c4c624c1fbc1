"""Computing a transformer's GELU again in the backward pass, instead of keeping its output.

That is a fifth of what a block holds, and one cheap pass to make.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from twinlens.training.patching import replaced_forward

_FEWEST_BYTES = 1 << 22  # less would not be worth the Python that it takes


def remade_activations(network: nn.Module, applies: bool) -> AbstractContextManager[None]:
    layers = [layer for layer in network.modules() if applies and _suits(layer)]
    return replaced_forward(layers, _forward)


def _suits(layer: nn.Module) -> bool:
    return type(layer) is Mlp and isinstance(layer.norm, nn.Identity) and layer.drop1.p == 0


def _forward(mlp: Any, tokens: Tensor) -> Tensor:
    def rest(hidden: Tensor) -> Tensor:
        return mlp.fc2(mlp.act(hidden))

    hidden = mlp.fc1(tokens)
    if not torch.is_grad_enabled() or hidden.nbytes < _FEWEST_BYTES:
        return mlp.drop2(rest(hidden))
    # The second pass stops once it has fc2's inputs, so the product is not repeated.
    return mlp.drop2(checkpoint(rest, hidden, use_reentrant=False, preserve_rng_state=False))
