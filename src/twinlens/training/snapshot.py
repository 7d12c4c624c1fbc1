"""All that a step changes, kept aside so that rehearsed steps can be undone and compared."""

import copy
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from twinlens.training.optimisers import Optimiser

_CONTAINERS = (list, dict, set, deque)
# Of what the step changed. Some GPU kernels add in no fixed order, which half precision magnifies.
_TOLERANCE = 0.1


class Attributes:
    """Python's side of a method, which a replay would leave standing still."""

    def __init__(self, method: nn.Module) -> None:
        self._kept = {
            module: {name: _shallow(value) for name, value in vars(module).items()}
            for module in method.modules()
        }

    def changed(self) -> list[tuple[nn.Module, str]]:
        return [
            (module, name)
            for module, kept in self._kept.items()
            for name, value in vars(module).items()
            if name not in kept or not _is_same(value, kept[name])
        ]

    def restore(self) -> None:
        for module, name in self.changed():
            del vars(module)[name]
            if name in self._kept[module]:
                vars(module)[name] = _shallow(self._kept[module][name])


class Snapshot:
    """The copies are on the host, where they take no room from the step."""

    def __init__(self, method: nn.Module, optimiser: Optimiser) -> None:
        self._method, self._optimiser, self._attributes = method, optimiser, Attributes(method)
        self._weights = [_on_host(each) for each in method.parameters()]
        self._buffers = [_on_host(each) for each in method.buffers()]
        self._state = tree_map_only(Tensor, _on_host, optimiser.state_dict())

    @torch.no_grad()
    def restore(self) -> None:
        """In place."""
        self._attributes.restore()
        tensors = [*self._method.parameters(), *self._method.buffers()]
        for tensor, saved in zip(tensors, self._weights + self._buffers, strict=True):
            tensor.copy_(saved)
        self._optimiser.load_state_dict(self._state)
        self._method.zero_grad()

    def is_near(self, other: "Snapshot", start: "Snapshot") -> bool:
        """Whether both made the same of `start`: in each network, buffer and kind of moment."""
        found, expected, before = (each._parts() for each in (self, other, start))
        return all(
            _distance(found[name], wanted) <= _TOLERANCE * _distance(before[name], wanted)
            for name, wanted in expected.items()
        )

    def _parts(self) -> dict[Any, list[Tensor]]:
        parts: dict[Any, list[Tensor]] = {}
        for weight, saved in zip(self._method.parameters(), self._weights, strict=True):
            parts.setdefault(weight.requires_grad, []).append(saved)  # students, and teachers
        for (name, _), saved in zip(self._method.named_buffers(), self._buffers, strict=True):
            parts.setdefault(name.rpartition(".")[2], []).append(saved)
        for moments in self._state["moments"].values():
            for name, saved in moments.items():
                parts.setdefault(("moment", name), []).append(saved)
        return parts


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    pairs = zip(first, second, strict=True)
    return sum(torch.dist(a.float(), b.float()).item() ** 2 for a, b in pairs) ** 0.5


def _on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _shallow(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, _CONTAINERS) else value


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, _CONTAINERS) and type(first) is type(second):
        both = (list(each.values() if isinstance(each, dict) else each) for each in (first, second))
        return len(first) == len(second) and all(map(_is_same, *both))
    return first is second or (type(first) is type(second) in (int, float, str) and first == second)
