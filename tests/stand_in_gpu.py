"""A strict stand-in for a CUDA device, so that a CPU finds what a GPU would refuse.

Its tensors are ordinary ones whose storage has been noted. They call themselves cuda:0, and obey
CUDA's rules: no mixing with tensors on the CPU, and no `.numpy()`. They report the host's waits.
A copy to the host that does not block holds rubbish until the host has waited for it.
"""

import time
import warnings
import weakref
from collections import deque
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
import torch
from stand_in_graph import Graph
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_STORAGES = weakref.WeakSet()  # of every use, since a cache may keep a tensor
_FACTS = {"device": GPU, "is_cuda": True, "is_cpu": False}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "__set__"}
_MAY_MIX |= {"__deepcopy__"}  # whose memo holds anything
_READ_BACK = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


class StandIn(TorchFunctionMode):
    operations = 0
    sync_debug_mode = 0

    def __init__(self):
        super().__init__()
        self.copies_asked, self._under_way = 0, deque()  # (number, tensor, its true values)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            fact = func.__self__.__name__
            if not self._holds(args[0]):
                return func(*args)
            return _FACTS[fact] if fact in _FACTS else self._placed(func(*args))
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name == "_parse_to":
            return func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_gpu = any(map(self._holds, tensors))
        if name in ("numpy", "__array__") and on_gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _READ_BACK and on_gpu:
            self._wait()
        if kwargs.get("device") is not None:
            on_gpu = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if on_gpu else kwargs["device"]
            if name == "as_tensor" and tensors and self._holds(args[0]) != on_gpu:
                args = (args[0].clone(), *args[1:])
        elif name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
        elif name in _MAY_MIX:
            on_gpu = name != "__set__" and self._holds(args[0])
        elif on_gpu:
            self._require_on_gpu(name, tensors)
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        self.operations += on_gpu
        result = func(*args, **kwargs)
        if name == "copy_" and not on_gpu and self._holds(args[1]):
            self._to_host(result, kwargs.get("non_blocking") or any(args[2:]))
        return self._placed(result) if on_gpu else result

    def _to_host(self, tensor, non_blocking):
        if not non_blocking:
            self._wait()
            return
        self.copies_asked += 1
        self._under_way.append((self.copies_asked, tensor, tensor.detach().clone()))
        tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 85)

    def finish(self, copies=None):
        """The first so many copies to the host arrive, or all of them."""
        while self._under_way and (copies is None or self._under_way[0][0] <= copies):
            _, tensor, values = self._under_way.popleft()
            tensor.detach().copy_(values)

    def _wait(self):
        if Graph.recording:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        if self.sync_debug_mode:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        self.finish()

    def _holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in _STORAGES

    def _placed(self, result):
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                _STORAGES.add(each.untyped_storage())
        return result

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        was = self._holds(tensor)
        if args and isinstance(args[0], Tensor):
            goes, dtype, layout = self._holds(args[0]), args[0].dtype, None
        elif name != "to":
            goes, dtype, layout = name == "cuda", None, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            if device is not None and device.type == "meta":
                return tensor.to(*args, **kwargs)
            goes = was if device is None else device.type == "cuda"
        if goes != was and not kwargs.get("non_blocking"):
            self._wait()
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or goes != was, memory_format=layout)
        if was and not goes and kwargs.get("non_blocking"):
            self._to_host(result, non_blocking=True)
        return self._placed(result) if goes else result

    def _check_indexing(self, tensor, index, value=None):
        """Indices may be on the CPU, and so may a value that is copied into a plain slice."""
        parts = index if isinstance(index, tuple) else (index,)
        if not self._holds(tensor) and any(isinstance(p, Tensor) and self._holds(p) for p in parts):
            raise RuntimeError("indices should be on cpu or on the same device as the tensor")
        is_scattered = any(isinstance(part, Tensor | np.ndarray | list) for part in parts)
        if is_scattered and isinstance(value, Tensor) and any(map(self._holds, (tensor, value))):
            self._require_on_gpu("index_put_", [tensor, value])

    def _require_on_gpu(self, name, tensors):
        if any(each.ndim and not self._holds(each) for each in tensors):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")


class _Event:
    def __init__(self, stand_in, enable_timing=False, blocking=False):
        self._stand_in, self._time, self._copies = stand_in, None, 0

    def record(self):
        self._time, self._copies = time.perf_counter(), self._stand_in.copies_asked

    def synchronize(self):
        self._stand_in.finish(self._copies)

    def query(self):
        self.synchronize()
        return self._time is not None

    def elapsed_time(self, later):
        return 1000 * (later._time - self._time)


class _Stream:
    def wait_stream(self, _other):
        pass


def _none(*_, **__):
    return None


@contextmanager
def stand_in_gpu():
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "Stand-in GPU",
        "mem_get_info": (8 << 30, 8 << 30),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "current_stream": _Stream(),
        "get_rng_state": None,
        **dict.fromkeys(["set_rng_state", "manual_seed", "set_device"]),
        "empty_cache": None,
    }
    stand_in, empty = StandIn(), torch.empty
    parts = {
        "device": nullcontext,
        "stream": nullcontext,
        "Event": partial(_Event, stand_in),
        "synchronize": lambda *_: stand_in.finish(),
        "Stream": _Stream,
        "CUDAGraph": Graph,
        "graph": Graph.record,
        "is_current_stream_capturing": lambda: Graph.recording is not None,
        "get_sync_debug_mode": lambda: stand_in.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(stand_in, "sync_debug_mode", mode),
    }

    def grouped(*args, real=torch._C._group_tensors_by_device_and_dtype):
        """torch's own asks the tensors in C++, where they are on the CPU."""
        groups = real(*args).items()
        return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}

    def unpinned(*args, pin_memory=False, **options):
        return empty(*args, **options)

    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, a=answer, **__: a))
        stack.enter_context(mock.patch.multiple(torch.cuda, **parts))
        stack.enter_context(mock.patch.object(torch.accelerator, "current_accelerator", _none))
        # Other threads are outside the mode.
        stack.enter_context(mock.patch.object(Tensor, "pin_memory", lambda tensor: tensor))
        stack.enter_context(mock.patch.object(torch, "empty", unpinned))
        stack.enter_context(
            mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped)
        )
        yield stack.enter_context(stand_in)
