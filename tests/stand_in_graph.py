"""A stand-in for CUDA graphs: operations are kept with their tensors and their Python numbers.

As on a card, recording changes nothing, a replay runs no Python of the step's and writes to the
same memory each time, and reading a value back while recording is an error.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_CANNOT_BE_RECORDED = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
_CANNOT_BE_RECORDED |= {aten._unique2, aten._linalg_eigh, aten.lift_fresh}


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _pinned_down(values):
    """The same memory under today's shapes, whatever is later done to the tensors themselves."""
    return tree_map_only(Tensor, lambda each: each.detach(), values)


class Graph(TorchDispatchMode):
    recording = None

    def __init__(self):
        super().__init__()
        self._operations, self._made, self._before = [], set(), {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket in _CANNOT_BE_RECORDED:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        for storage in (each.untyped_storage() for each in _tensors((args, kwargs))):
            if storage not in self._made and storage not in self._before:
                self._before[storage] = storage.clone()
        given = _pinned_down((args, kwargs or {}))
        result = func(*args, **(kwargs or {}))
        self._made |= {each.untyped_storage() for each in _tensors(result)} - self._before.keys()
        launches = not func.is_view and torch.Tag.inplace_view not in func.tags
        if launches and func.namespace != "profiler":
            self._operations.append((func, *given, _pinned_down(_tensors(result))))
        return result

    @contextmanager
    def record(self, **_):
        Graph.recording, generator = self, torch.get_rng_state()
        try:
            with self:
                yield
        finally:
            Graph.recording = None
            torch.set_rng_state(generator)
            for storage, values in self._before.items():
                storage.copy_(values)
            for storage in self._made:
                storage.fill_(255)  # NaN, until a replay writes there

    def reset(self):
        self._operations = None

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for func, args, kwargs, outputs in self._operations:
                for kept, found in zip(outputs, _tensors(func(*args, **kwargs)), strict=True):
                    assert kept.shape == found.shape, f"{func} would write out of bounds"
                    kept.copy_(found)
