"""LARS (You, Gitman and Ginsburg, 2017), in the forms that BYOL, MoCo v3 and SimCLR use."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Lars(torch.optim.Optimizer):
    """SGD with momentum, where each matrix's update is scaled to `trust` times the matrix's norm.

    Vectors (biases and norms) are neither scaled nor decayed. With `rate_in_momentum` the velocity
    gathers lr·update, as in SimCLR's code; the two differ only while the rate changes.
    """

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float,
        *,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        trust: float = 0.001,
        rate_in_momentum: bool = False,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})
        self.trust = trust
        self.rate_in_momentum = rate_in_momentum

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            learning = [weight for weight in group["params"] if weight.grad is not None]
            if vectors := [weight for weight in learning if weight.ndim <= 1]:
                self._descend(vectors, [weight.grad for weight in vectors], group)
            if matrices := [weight for weight in learning if weight.ndim > 1]:
                self._descend(matrices, self._adapted(matrices, group["weight_decay"]), group)

    def _adapted(self, weights: list[Tensor], weight_decay: float) -> list[Tensor]:
        gradients: list[Any] = [weight.grad for weight in weights]
        updates = list(torch._foreach_add(gradients, weights, alpha=weight_decay))
        weight_norms = torch.stack(torch._foreach_norm(weights))
        update_norms = torch.stack(torch._foreach_norm(updates))
        measurable = (weight_norms > 0) & (update_norms > 0)
        ratios = torch.where(measurable, self.trust * weight_norms / update_norms, 1.0)
        torch._foreach_mul_(updates, ratios.unbind())
        return updates

    def _descend(self, weights: list[Tensor], updates: list[Tensor], group: dict[str, Any]) -> None:
        for weight in weights:
            if "velocity" not in self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        velocities = [self.state[weight]["velocity"] for weight in weights]
        inside, outside = (group["lr"], 1.0) if self.rate_in_momentum else (1.0, group["lr"])
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_add_(velocities, updates, alpha=inside)
        torch._foreach_add_(weights, velocities, alpha=-outside)
