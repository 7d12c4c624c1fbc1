"""From gradients to new weights: parameter groups, clipping, loss scaling and the update."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from twinlens.core.settings.training import Optimisation
from twinlens.core.system.hardware import Hardware, is_recording
from twinlens.errors import InputError, nearest_name_hint
from twinlens.methods.base import Method
from twinlens.training.schedules import Rates

_LARC_EPSILON = 1e-8


class Optimiser:
    """Updates the trainable parameters of a method that is already on its device."""

    def __init__(self, method: nn.Module, settings: Optimisation, hardware: Hardware) -> None:
        self._settings = settings
        self._parameters = {
            name: weight for name, weight in method.named_parameters() if weight.requires_grad
        }
        if not self._parameters:
            raise InputError("The method has no trainable parameters. Unfreeze some.")
        _check_parts(method, settings)
        self._clipped = [
            weight
            for name, weight in self._parameters.items()
            if not _within(name, settings.unclipped_parts)
        ]
        own = method.parameter_rates() if isinstance(method, Method) else {}
        self._device = hardware.device
        self._inner = _build(self._groups(own), settings, hardware.device)
        exact = torch.promote_types(next(iter(self._parameters.values())).dtype, torch.float32)
        self._lr, self._decay = torch.zeros(2, dtype=exact, device=self._device)
        self.scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.precision == "fp16"
        )

    def set_rates(self, rates: Rates) -> None:
        """They go into tensors, where a recorded step finds each step's own."""
        self._lr.fill_(rates.lr)
        self._decay.fill_(rates.weight_decay)

    def step(self) -> None:
        """Use up the gradients of a loss that went through `scaler.scale`."""
        chosen = self._settings
        self.scaler.unscale_(self._inner)
        if chosen.clip_norm:
            nn.utils.clip_grad_norm_(self._clipped, chosen.clip_norm)
        for group in self._inner.param_groups:
            group["lr"] = group["lr_factor"] * (chosen.lr if group["level"] else self._lr)
            group["weight_decay"] = chosen.weight_decay if group["decays"] else 0.0
            group["capturable"] = is_recording(self._device)
            if group["decays"] and chosen.final_weight_decay is not None:
                self._decay_by_schedule(group)
        self.scaler.step(self._inner)
        self.scaler.update()
        self._inner.zero_grad()

    @torch.no_grad()
    def _decay_by_schedule(self, group: dict[str, Any]) -> None:
        """torch's own optimisers take their decay only as a Python number."""
        group["weight_decay"] = self._decay if isinstance(self._inner, Lars) else 0.0
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if weights and isinstance(self._inner, torch.optim.AdamW):
            share = group["lr"] * self._decay
            if self.scaler.is_enabled():  # which skips a step whose gradients overflowed
                share = share * nn.utils.get_total_norm([each.grad for each in weights]).isfinite()
            torch._foreach_mul_(weights, 1 - share)
        elif weights and isinstance(self._inner, torch.optim.SGD):
            _add_scaled([weight.grad for weight in weights], weights, self._decay)

    def state_dict(self) -> dict[str, Any]:
        moments = {
            name: dict(self._inner.state[weight])
            for name, weight in self._parameters.items()
            if weight in self._inner.state
        }
        return {"moments": moments, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """In place, since a recorded step knows its tensors by their addresses."""
        for moments in self._inner.state.values():
            torch._foreach_zero_(list(moments.values()))
        for name, moments in state["moments"].items():
            weight = self._parameters[name]
            for key, saved in moments.items():
                # Fused kernels walk a weight and its moments together, so their layouts must agree.
                like = saved if key == "step" else weight
                blank = torch.empty_like(like, device=weight.device)
                self._inner.state[weight].setdefault(key, blank).copy_(saved)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _groups(self, own: Mapping[nn.Parameter, tuple[float, bool]]) -> list[dict[str, Any]]:
        chosen = self._settings
        head_factor = 1.0 if chosen.head_lr is None else chosen.head_lr / chosen.lr
        members = defaultdict(list)
        for name, weight in self._parameters.items():
            factor = 1.0 if _within(name, ("encoder",)) else head_factor
            if _within(name, ("predictor",)):
                factor *= chosen.predictor_lr_factor
            level = _within(name, chosen.constant_lr_parts)
            spared = _within(name, chosen.undecayed_parts)
            decays = not spared and (weight.ndim > 1 or chosen.decay_vectors)
            factor, decays = own.get(weight, (factor, decays))
            members[factor, level, decays].append(weight)
        return [
            {"params": weights, "lr_factor": factor, "level": level, "decays": decays}
            for (factor, level, decays), weights in members.items()
        ]


def _build(
    groups: list[dict[str, Any]], chosen: Optimisation, device: torch.device
) -> torch.optim.Optimizer:
    fused = device.type in ("cpu", "cuda")
    if chosen.optimiser == "adamw":
        return torch.optim.AdamW(groups, chosen.lr, betas=(chosen.momentum, 0.999), fused=fused)
    if chosen.optimiser in ("sgd", "nesterov"):
        nesterov = chosen.optimiser == "nesterov" and chosen.momentum > 0
        sgd = torch.optim.SGD(groups, chosen.lr, chosen.momentum, nesterov=nesterov, fused=fused)
        # Fused SGD would leave its momentum unset when loss scaling skips the very first step.
        for weight in (each for group in groups for each in group["params"] if chosen.momentum):
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    inside = chosen.optimiser == "lars-simclr"
    return (Larc if chosen.optimiser == "larc" else Lars)(
        groups, chosen.lr, momentum=chosen.momentum, trust=chosen.trust, rate_in_momentum=inside
    )


def _within(name: str, parts: tuple[str, ...]) -> bool:
    return any(f"{name}.".startswith(f"{part}.") for part in parts)


def _check_parts(method: nn.Module, chosen: Optimisation) -> None:
    """A misspelt part would otherwise be trained in the ordinary way, unnoticed."""
    known = [name for name, _ in method.named_modules(remove_duplicate=False) if name]
    known += [name for name, _ in method.named_parameters(remove_duplicate=False)]
    for setting in ("undecayed_parts", "unclipped_parts", "constant_lr_parts"):
        for part in getattr(chosen, setting):
            if part not in known:
                parts = ", ".join(name for name in known if "." not in name)
                raise InputError(
                    f"The recipe's {setting} names {part}, which this method does not have."
                    f"{nearest_name_hint(part, known)} Choose among {parts}, "
                    f"or name none with --set '{setting}=[]'."
                )


class Lars(torch.optim.Optimizer):
    """You, Gitman and Ginsburg, 2017: SGD whose updates are `trust` times their matrices' norm.

    Vectors (biases and norms) are neither scaled nor decayed. With `rate_in_momentum` the velocity
    gathers lr·update, as in SimCLR's code; the two differ only while the rate changes.
    """

    scales_vectors = False

    def __init__(self, groups: Iterable[Any], lr: float, **settings: float) -> None:
        usual = {"momentum": 0.9, "weight_decay": 0.0, "trust": 0.001, "rate_in_momentum": False}
        super().__init__(groups, usual | settings | {"lr": lr})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            inside, outside = (group["lr"], 1) if group["rate_in_momentum"] else (1, group["lr"])
            weights = [each for each in group["params"] if each.grad is not None]
            if not weights:
                continue
            scaled = [each for each in weights if each.ndim > 1 or self.scales_vectors]
            updates = dict(zip(scaled, self._scaled(scaled, group) if scaled else [], strict=True))
            for weight in weights:
                if "velocity" not in self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_mul_(velocities, group["momentum"])
            _add_scaled(velocities, [updates.get(each, each.grad) for each in weights], inside)
            _add_scaled(weights, velocities, -outside)

    def _scaled(self, weights: list[Any], group: dict[str, Any]) -> list[Tensor]:
        updates = [weight.grad for weight in weights]
        _add_scaled(updates, weights, group["weight_decay"])
        own, other = _norms(weights), _norms(updates)
        factors = torch.where((own > 0) & (other > 0), group["trust"] * own / other, 1)
        torch._foreach_mul_(updates, factors.unbind())
        return updates


class Larc(Lars):
    """apex's LARC without clipping, which trains SimSiam's linear probe. It scales vectors too,
    and bounds the update's norm by the sum of its two parts'."""

    scales_vectors = True

    def _scaled(self, weights: list[Any], group: dict[str, Any]) -> list[Tensor]:
        gradients, decay = [weight.grad for weight in weights], group["weight_decay"]
        own, other = _norms(weights), _norms(gradients)
        factors = group["trust"] * own / (other + decay * own + _LARC_EPSILON)
        return [
            torch.where(adapts, factor * (gradient + decay * weight), gradient)
            for weight, gradient, factor, adapts in zip(
                weights, gradients, factors, (own > 0) & (other > 0), strict=True
            )
        ]


def _add_scaled(totals: list[Any], terms: list[Any], factor: float | Tensor) -> None:
    if isinstance(factor, Tensor):
        torch._foreach_addcmul_(totals, terms, [factor] * len(terms))
    else:
        torch._foreach_add_(totals, terms, alpha=factor)


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))
