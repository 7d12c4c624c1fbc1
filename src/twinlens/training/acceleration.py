"""Making a method's passes fast and fitting them in memory, all undone when training ends."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from twinlens.core.system import distributed, failures
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.batch_norm import batch_norms, replaced_forward, unchanged_averages
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.training.batches import BatchSource
from twinlens.training.gradients import forked_generators
from twinlens.training.step import Step

_PROBES = (2, 4)
_WORTH_PROBING = 32  # images in one process's pass
# Beside the activations lie the views, the backward pass's scratch and the allocator's gaps.
_USABLE_SHARE = 0.7
_COPIES_OF_WEIGHTS = 3  # gradients and two moments


@contextmanager
def accelerated(
    method: Method, source: BatchSource, *, recompute: bool, compiled: bool
) -> Iterator[None]:
    """Each repeated block may be compiled, or recomputed in the backward pass, or both.

    Blocks of one kind share their compiled code, which is far quicker to make than the whole
    network's. On a CUDA device the source's views and frozen blocks are compiled too. What cannot
    be compiled runs as it is.
    """
    networks: list[nn.Module] = [method] if recompute or compiled else []
    render = plain = source.render
    if compiled and source.device.type == "cuda" and source.fix_shapes():
        networks, render = networks + source.networks, _compiled(plain)
    blocks = list(dict.fromkeys(block for each in networks for block in _blocks(each)))
    forwards: dict[type, Callable[..., Any]] = {type(each): type(each).forward for each in blocks}
    if compiled:
        forwards = {kind: _compiled(each) for kind, each in forwards.items()}

    def forward(block: nn.Module, *inputs: Any, **options: Any) -> Any:
        call = functools.partial(forwards[type(block)], block, **options)
        if not (recompute and torch.is_grad_enabled()):
            return call(*inputs)
        again: Any = {"context_fn": lambda: (nullcontext(), unchanged_averages(block))}
        return checkpoint(call, *inputs, use_reentrant=False, **again if batch_norms(block) else {})

    source.render = render
    try:
        with replaced_forward(blocks, forward):
            yield
    finally:
        source.render = plain


def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler's settings belong to a thread, and on a GPU another one recomputes a block."""
    compiled = torch.compile(forward, dynamic=False)

    def leniently(*inputs: Any, **options: Any) -> Any:
        # Each view size is a variant.
        with torch._dynamo.config.patch(suppress_errors=True, recompile_limit=64):
            return compiled(*inputs, **options)

    return leniently


@contextmanager
def channels_last(method: Method, hardware: Hardware) -> Iterator[None]:
    """Convolutional networks run faster with the channels of a pixel side by side."""
    wins = _is_convolutional(method) and hardware.device.type in ("cpu", "cuda")
    if wins:
        _lay_out(method, torch.channels_last)
    try:
        yield
    finally:
        if wins:
            _lay_out(method, torch.contiguous_format)


def _is_convolutional(method: Method) -> bool:
    """A transformer has one convolution, for its patches."""
    return sum(isinstance(layer, nn.Conv2d) for layer in method.encoder.modules()) > 1


def _lay_out(network: nn.Module, layout: torch.memory_format) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.clone(memory_format=layout)


def _blocks(network: nn.Module) -> Iterator[nn.Module]:
    """The outermost compound layers that stand in a sequence: transformer or residual blocks."""
    sequences = (nn.Sequential, nn.ModuleList)
    for child in network.children():
        # timm's batch norms hold an activation, and are no blocks for all that.
        compound = bool(list(child.children())) and not isinstance(
            child, (*sequences, nn.BatchNorm2d)
        )
        if compound and isinstance(network, sequences):
            yield child
        else:
            yield from _blocks(child)


@contextmanager
def explained_memory(step: Step, hardware: Hardware, at_once: int) -> Iterator[None]:
    """Turn running out of memory into advice. `at_once` counts a pass's images in all processes.

    On a CPU the system would kill the process instead of refusing memory, so a pass that cannot
    fit is refused beforehand.
    """
    own = at_once // distributed.count()
    fitting = own // 2
    try:
        if own >= _WORTH_PROBING:
            weights = sum(each.nbytes for each in step.method.parameters() if each.requires_grad)
            free = free_bytes(hardware.device) - _COPIES_OF_WEIGHTS * weights
            room = free / _activation_bytes_per_image(step, hardware)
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


def _activation_bytes_per_image(step: Step, hardware: Hardware) -> float:
    """From two tiny passes, whose difference leaves out what does not grow with the batch."""

    def kept_for_backward(images: int) -> int:
        storages: dict[int, torch.UntypedStorage] = {}

        def note(tensor: Tensor) -> None:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        batch = step.batch(step.packed(0, slice(0, images)), 0)
        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0))
        with hooks, unchanged_averages(step.method), hardware.autocast():
            step.method(batch)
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
