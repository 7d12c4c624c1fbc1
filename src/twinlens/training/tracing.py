"""Telling from ordinary steps whether a recording of one would repeat them all.

A CUDA graph keeps kernels, addresses and the numbers that the kernels were given, and none of the
Python. A failed recording ruins the process's generator, so this is decided beforehand.
"""

import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COPIES = (_aten.copy_, _aten._to_copy)
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_WAITED = "called a synchronizing CUDA operation"
_DEVICE_CALLS = {"synchronize", "query", "empty_cache", "manual_seed", "get_rng_state"}


class NotReplayable(Exception):
    """Its text says what the step does."""


class UnknownStep:
    """Stands for the step's number. A branch on that might first be taken long after any trace."""

    def _read(self, *_: object) -> NoReturn:
        raise NotReplayable("reads its own number")


_OPERATORS = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift".split()  # noqa: SIM905
_READINGS = "eq ne lt le gt ge hash bool int float index neg str format".split()  # noqa: SIM905
for _name in [*_READINGS, *_OPERATORS, *(f"r{name}" for name in _OPERATORS)]:
    setattr(UnknownStep, f"__{_name}__", UnknownStep._read)


class Trace(TorchDispatchMode):
    """Every operation within the block, as a graph would keep it."""

    def __init__(self) -> None:
        super().__init__()
        self._operations: list[tuple[Any, list[Any]]] = []
        self._made: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        self._devices: set[torch.device] = set()
        self._faults: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = tree_leaves((args, kwargs))
        if func.namespace != "profiler":
            self._operations.append((func, [self._as_kept(each) for each in given]))
        result = func(*args, **(kwargs or {}))
        inputs, outputs = _tensors(given), _tensors(tree_leaves(result))
        known = {each.untyped_storage() for each in inputs}
        for storage in (each.untyped_storage() for each in outputs):
            if storage not in known:
                self._made[storage] = len(self._operations)
        if func is _aten.lift_fresh.default:
            self._faults.append("makes a tensor from Python's or NumPy's numbers")
        elif any(isinstance(each, torch.Generator) for each in given):
            self._faults.append("draws from a generator of its own")
        elif _waits(func, args):
            self._faults.append(f"waits for a tensor's values ({func})")
        elif not func.is_view:
            self._note_devices(func, {each.device for each in inputs + outputs if each.numel()})
        return result

    def require_like(self, other: "Trace") -> None:
        if faults := self._faults + other._faults:
            raise NotReplayable(faults[0])
        if [func for func, _ in self._operations] != [func for func, _ in other._operations]:
            raise NotReplayable("does not always run the same operations")
        for (func, own), (_, others) in zip(self._operations, other._operations, strict=True):
            for first, second in zip_longest(own, others, fillvalue=(None,)):
                if first != second:
                    raise NotReplayable(f"gives {func} {_difference(first, second)}")

    def _as_kept(self, value: Any) -> tuple[Any, ...]:
        """A tensor of this step goes by the operation that made it, and any other by its memory."""
        if not isinstance(value, Tensor):
            return (repr(value),)  # under which NaN equals itself
        storage = value.untyped_storage()
        place = self._made.get(storage, storage), value.storage_offset(), value.stride()
        return value.shape, value.dtype, place

    def _note_devices(self, func: Any, devices: set[torch.device]) -> None:
        # A GPU's kernel may have a host tensor beside its own, such as attention's seed.
        if func.overloadpacket not in _COPIES and len(devices) > 1:
            devices.discard(torch.device("cpu"))
        self._devices |= devices
        if len(self._devices) > 1:
            self._faults.append(f"uses more than one device ({func})")


def _tensors(values: list[Any]) -> list[Tensor]:
    return [each for each in values if isinstance(each, Tensor)]


def _waits(func: Any, args: Any) -> bool:
    """Indexing does so only by a mask."""
    if func.overloadpacket in _INDEXING:
        return any(each.dtype in (torch.bool, torch.uint8) for each in _tensors(args[1]))
    return not _READS_VALUES.isdisjoint(func.tags)


def _difference(first: tuple[Any, ...], second: tuple[Any, ...]) -> str:
    if 1 in (len(first), len(second)):
        return "a Python number that changes"
    return "a shape that changes" if first[0] != second[0] else "a tensor that is replaced"


@contextmanager
def without_waits() -> Iterator[None]:
    """CUDA's own watch, which sees inside kernels' wrappers, where a trace does not.

    It only warns, since it also covers other threads of the program.
    """
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)
    if any(_WAITED in str(each.message) for each in heard):
        raise NotReplayable("waits for the GPU")


@contextmanager
def without_device_calls() -> Iterator[None]:
    """torch's functions that no recording allows, and that neither a trace nor CUDA reports."""
    called = []

    def note(frame: FrameType, event: str, _argument: object) -> None:
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if event == "call" and name in _DEVICE_CALLS and module.startswith("torch."):
            called.append(f"{module}.{name}")

    with ExitStack() as stack:
        if sys.getprofile() is None:  # another profiler could not be put back
            sys.setprofile(note)
            stack.callback(sys.setprofile, None)
        yield
    if called:
        raise NotReplayable(f"calls {called[0]}")


@contextmanager
def without_host_draws() -> Iterator[None]:
    """A branch that is seldom drawn would escape the traces."""

    def states() -> tuple[Any, ...]:
        _, keys, *position = np.random.get_state()  # noqa: NPY002
        return random.getstate(), bytes(keys), position  # type: ignore[arg-type]

    before = states()
    yield
    if states() != before:
        raise NotReplayable("draws from Python's or NumPy's generator")
