"""Choosing the device, the number format and the thread count from the machine, and feeding it."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import joblib
import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.values import Precision
from twinlens.core.system import console
from twinlens.errors import InputError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_warn_once = functools.cache(console.warn)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    int8: bool = False  # frozen transformer blocks multiply in 8-bit integers

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[self.precision]

    @property
    def precision_flag(self) -> Precision:
        """The --precision that repeats this choice."""
        return "int8" if self.int8 else self.precision

    def autocast(self) -> AbstractContextManager[object]:
        # A recorded step must cast the weights itself, and not find them in autocast's cache.
        kind, is_mixed = self.device.type, self.precision != "fp32"
        return torch.autocast(kind, self.dtype, enabled=is_mixed, cache_enabled=kind != "cuda")

    @property
    def threads(self) -> int:
        """torch counts the host's cores; a container may be allowed far fewer."""
        found = torch.get_num_threads()
        return found if "OMP_NUM_THREADS" in os.environ else min(found, joblib.cpu_count())

    @contextmanager
    def in_use(self) -> Iterator[Self]:
        """Set torch up for this hardware, and afterwards leave it as the host program had it."""
        with ExitStack() as restoring:
            if (threads := self.threads) != torch.get_num_threads():
                restoring.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(threads)
            if self.device.type == "cuda":
                restoring.enter_context(torch.cuda.device(self.device))
                _allow_tf32(self.precision != "fp32", restoring)
            yield self

    def __str__(self) -> str:
        numbers = "fp32, frozen blocks in int8" if self.int8 else self.precision
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {numbers}"
        if self.device.type == "cpu":
            return f"CPU, {self.threads} threads, {numbers}"
        return f"{self.device.type.upper()}, {numbers}"


def choose_hardware(precision: Precision = "auto", device: str | None = None) -> Hardware:
    """The fastest device and format here, from its capabilities and never from a timing.

    The environment variable TWINLENS_DEVICE (cpu, cuda, cuda:1, mps) overrides the device.
    """
    chosen = _choose_device(device or os.environ.get("TWINLENS_DEVICE"))
    numbers = _fastest_precision(chosen) if precision == "auto" else precision
    if numbers != "int8":
        return Hardware(chosen, numbers)
    if chosen.type != "cpu" or not _cpu_has_int8():
        raise InputError("--precision int8 needs an x86 CPU with AVX2. Use --precision auto.")
    return Hardware(chosen, "fp32", int8=True)


def cpu_has_exact_int8() -> bool:
    """Whether 8-bit products accumulate in 32 bits (VNNI). Plain AVX2 saturates at 16."""
    return _onednn_may_use("VNNI") and torch.cpu._is_vnni_supported()


def _choose_device(asked: str | None) -> torch.device:
    name = asked or _best_device()
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    try:
        allocated = torch.empty(1, device=name)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"The device {name} cannot be used here. Set TWINLENS_DEVICE to cpu or to a device "
            "that this machine has, and --devices to no more than its number of GPUs."
        ) from error
    try:
        # A card that this build of torch has no code for still allocates.
        allocated.fill_(1).sum().item()
    except RuntimeError as error:
        problem = (
            f"{name} cannot compute ({str(error).splitlines()[0]}). For a card such as a V100, "
            "P100 or GTX 10xx, install PyTorch's CUDA 12.6 build."
        )
        if asked or _has_several_processes():
            raise InputError(f"{problem} Or set TWINLENS_DEVICE to cpu.") from error
        _warn_once(f"{problem} Using the CPU.")
        return torch.device("cpu")
    return allocated.device


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and not _has_several_processes() else "cpu"


def _has_several_processes() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _fastest_precision(device: torch.device) -> Literal["fp32", "bf16", "fp16", "int8"]:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type != "cpu":
        return "fp32"
    # Without these instructions torch emulates bf16, up to 85 times slower than fp32.
    if _onednn_may_use("BF16") and torch.cpu._is_avx512_bf16_supported():
        return "bf16"
    return "int8" if _cpu_has_int8() else "fp32"


def _cpu_has_int8() -> bool:
    vectors = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and vectors in ("AVX2", "AVX512")


def _onednn_may_use(feature: Literal["VNNI", "BF16"]) -> bool:
    """oneDNN can be capped to an older instruction set, which the CPU's flags do not show."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()
    too_old = cap.startswith(("SSE", "AVX2")) or cap in ("AVX", "AVX512_CORE")
    return not too_old and (feature == "VNNI" or cap != "AVX512_CORE_VNNI")


def _allow_tf32(allowed: bool, restoring: ExitStack) -> None:
    """torch has an old switch and a new one for each. Only the new can always be read."""
    cuda, cudnn = torch.backends.cuda, cast(Any, torch.backends.cudnn)
    for old, *new in ((cuda.matmul, cuda.matmul), (cudnn, cudnn.conv, cudnn.rnn)):
        if (new[0].fp32_precision == "tf32") != allowed:
            for switch in new:
                restoring.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            restoring.callback(setattr, old, "allow_tf32", not allowed)
            old.allow_tf32 = allowed


def is_recording(device: torch.device) -> bool:
    """Whether the operations that are now asked for go into a CUDA graph, instead of running."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Without making the host wait for it. An array of float64 becomes float32, which every
    device has."""
    if isinstance(values, np.ndarray):
        kind = np.float32 if values.dtype == np.float64 else None
        values = torch.from_numpy(np.ascontiguousarray(values, kind))
    is_cuda = device.type == "cuda"
    if values.is_cpu:  # only a pinned copy is asynchronous
        values = values.contiguous().pin_memory() if is_cuda else values.contiguous()
    return values.to(device, non_blocking=is_cuda)


def joined_on(device: torch.device, parts: Iterable[np.ndarray], count: int) -> Tensor:
    """`count` rows, which come a few at a time, as by `to_device`.

    They go straight into pinned memory, which torch reuses. A large array on the way would have
    its pages faulted in each time, which costs several times as much as the copy.
    """
    whole, plain, at = torch.empty(0), np.empty(0), 0
    for part in parts:
        if at == 0:
            kind, pinned = getattr(torch, part.dtype.name), device.type == "cuda" and count > 0
            whole = torch.empty(count, *part.shape[1:], dtype=kind, pin_memory=pinned)
            plain = whole.numpy()
        plain[at : at + len(part)] = part
        at += len(part)
    return to_device(whole, device)


def to_host(values: Sequence[Tensor | np.ndarray]) -> Callable[[], list[np.ndarray]]:
    """Ask for them without waiting, within `in_use`. Calling the result waits for them alone, and
    not for whatever the device has been given since."""

    def asked_for(value: Tensor | np.ndarray) -> Tensor | np.ndarray:
        if isinstance(value, Tensor) and value.is_cuda:
            pinned = torch.empty(value.shape, dtype=value.dtype, pin_memory=True)
            return pinned.copy_(value, non_blocking=True)
        return value

    copies, copied = [*map(asked_for, values)], None
    if any(isinstance(each, Tensor) and each.is_cuda for each in values):
        copied = torch.cuda.Event(blocking=True)  # its wait leaves the core to the decoders
        copied.record()

    def arrived() -> list[np.ndarray]:
        if copied is not None:
            copied.synchronize()
        return [each.cpu().numpy() if isinstance(each, Tensor) else each for each in copies]

    return arrived
