"""Finding out how many images fit in memory, and saying so when a batch does not."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from twinlens.core.system import distributed, failures
from twinlens.core.system.hardware import Hardware
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.training.batch_norm import unchanged_averages
from twinlens.training.batches import BatchSource
from twinlens.training.generators import forked_generators

_PROBES = (2, 4)
_WORTH_PROBING = 32  # images in one process's pass
# Beside the activations lie the views, the backward pass's scratch and the allocator's gaps.
_USABLE_SHARE = 0.7
_COPIES_OF_WEIGHTS = 3  # gradients and two moments


@contextmanager
def explained_memory(
    method: Method, source: BatchSource, hardware: Hardware, at_once: int
) -> Iterator[None]:
    """Turn running out of memory into advice. `at_once` counts a pass's images in all processes.

    On a CPU the system would kill the process instead of refusing memory, so a pass that cannot
    fit is refused beforehand.
    """
    own = at_once // distributed.count()
    fitting = own // 2
    try:
        if own >= _WORTH_PROBING:
            weights = sum(each.nbytes for each in method.parameters() if each.requires_grad)
            free = free_bytes(hardware.device) - _COPIES_OF_WEIGHTS * weights
            room = free / _activation_bytes_per_image(method, source, hardware)
            fitting = min(fitting, int(room * _USABLE_SHARE))
            if hardware.device.type == "cpu" and own > room:
                raise _too_large(at_once, fitting, hardware)
        yield
    except (MemoryError, RuntimeError) as error:
        if failures.lacks_memory(error):
            raise _too_large(at_once, fitting, hardware) from error
        raise


def free_bytes(device: torch.device) -> int:
    """What this process may still use."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's limit
        with suppress(OSError, ValueError):
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            free = min(free, limit - psutil.Process().memory_info().rss * distributed.local_count())
    return free // distributed.local_count()


def _activation_bytes_per_image(method: Method, source: BatchSource, hardware: Hardware) -> float:
    """From two tiny passes, whose difference leaves out what does not grow with the batch."""

    def kept_for_backward(images: int) -> int:
        storages: dict[int, torch.UntypedStorage] = {}

        def note(tensor: Tensor) -> None:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        batch = source.batch(0, slice(0, images))
        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0))
        with hooks, unchanged_averages(method), hardware.autocast():
            method(batch)
        return sum(storage.nbytes() for storage in storages.values())

    few, more = _PROBES
    with torch.compiler.set_stance("force_eager"), forked_generators(hardware.device):
        return max((kept_for_backward(more) - kept_for_backward(few)) / (more - few), 1)


def _too_large(at_once: int, fitting: int, hardware: Hardware) -> InputError:
    problem = f"{at_once:,} images at once do not fit in the memory of {hardware.device}."
    if fitting * distributed.count() < 2:
        return InputError(f"{problem} Choose a smaller --encoder or --size.")
    size = 2 ** (fitting.bit_length() - 1) * distributed.count()
    return InputError(
        f"{problem} About {size} would. Add --micro-batch {size} to keep the batch size, or use "
        f"--batch-size {size}, with --overwrite if the run has begun. "
        "--activation-checkpointing also saves memory."
    )
