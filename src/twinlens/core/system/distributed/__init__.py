"""Running a job in many processes, and talking between them. It all works in a lone one too."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")
Result = TypeVar("Result")


def run(work: Callable[[Value], Result], settings: Value, devices: int = 1) -> Result:
    """Call `work(settings)` in every process of the job, and return this process's result.

    The job is the process group that is already open, or torchrun's, or else `devices` processes
    of which this is the first. `work` must be a function at the top level of a module.
    """
    from twinlens.core.system.distributed import launching  # it builds on this module

    if joined():
        return work(settings)
    named = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))
    if named and os.environ["WORLD_SIZE"] != "1":
        return launching.join_torchrun(partial(work, settings), devices)
    return work(settings) if devices == 1 else launching.launch(partial(work, settings), devices)


def joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if joined() else 0


def count() -> int:
    return distributed.get_world_size() if joined() else 1


def local_count() -> int:
    """The processes on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if joined() else 1


def is_first() -> bool:
    return rank() == 0


def share(total: int, of_rank: int | None = None) -> slice:
    """This process's run of `total` items. The runs differ in length by one at most."""
    number = rank() if of_rank is None else of_rank
    return slice(total * number // count(), total * (number + 1) // count())


def largest(*numbers: int) -> list[int]:
    """Each number's maximum over the processes. It passes between hosts, so no GPU waits."""
    if count() == 1:
        return [int(number) for number in numbers]
    values = torch.tensor(numbers, dtype=torch.int64)
    distributed.all_reduce(values, distributed.ReduceOp.MAX)
    return values.tolist()


def barrier() -> None:
    largest(0)


def broadcast(value: Value) -> Value:
    """The first process's value."""
    box = [value]
    if count() > 1:
        distributed.broadcast_object_list(box, src=0)
    return box[0]


def copy_from_first(tensors: list[Tensor]) -> None:
    """Overwrite the tensors with the first process's."""
    for tensor in tensors if count() > 1 else []:
        dense = tensor.contiguous()
        distributed.broadcast(dense, src=0)
        tensor.copy_(dense)


def gather_objects(value: Value) -> list[Value]:
    """Every process's value, by rank."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def gather_rows(rows: Tensor, lengths: list[int] | None = None) -> Tensor:
    """Every process's rows, by rank. Giving their `lengths` saves an exchange.

    Every process is expected to compute the same loss from the result. The gradient that comes
    back is then scaled so that its average over the processes is the lone process's gradient.
    """
    if count() == 1:
        return rows
    lengths = lengths or gather_objects(len(rows))
    padded = rows.new_zeros(max(lengths), *rows.shape[1:])
    padded[: len(rows)] = rows.detach()
    parts = [torch.empty_like(padded) for _ in lengths]
    distributed.all_gather(parts, padded)
    parts[rank()] = own = rows.view_as(rows)  # the one part that a gradient flows back through
    if own.requires_grad:
        own.register_hook(lambda gradient: gradient * count())
    return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
