"""Joining a job, and agreeing on why it failed."""

import datetime
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import torch
from torch import distributed

from twinlens.errors import InputError, TwinlensError

# The first process may work alone for hours. Dead processes are noticed by other means.
_PATIENCE = datetime.timedelta(days=2)
_BROKEN_LINK = re.compile(r"gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)
_FAILURE, _LINK_FAILURE = "failure", "link failure"


def gpu_count() -> int:
    """That the job may use."""
    return 0 if os.environ.get("TWINLENS_DEVICE") == "cpu" else torch.cuda.device_count()


def require_gpus(processes: int, asked_by: str) -> None:
    gpus = gpu_count()
    if 0 < gpus < processes:
        raise InputError(
            f"{asked_by} needs {processes} GPUs, and this machine has {gpus}. Ask for fewer, "
            "or set TWINLENS_DEVICE to cpu to share the CPU."
        )


@contextmanager
def membership(store: distributed.Store, rank: int, count: int, local_rank: int) -> Iterator[None]:
    """Tensors on GPUs travel by NCCL, and those on the host by gloo."""
    backend, device = "gloo", None
    if gpu_count():
        backend, device = "cpu:gloo,cuda:nccl", torch.cuda.current_device()
        torch.cuda.set_device(local_rank)
    hook = sys.excepthook  # which torch replaces for good
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE
    )
    try:
        yield
    except BaseException:
        if backend != "gloo":  # an orderly shutdown would wait for the missing process
            distributed.distributed_c10d._abort_process_group()
        raise
    finally:
        sys.excepthook = hook
        if distributed.is_initialized():
            distributed.destroy_process_group()
        if device is not None:
            torch.cuda.set_device(device)


def is_broken_link(error: BaseException) -> bool:
    """Whether the error may only say that some other process has gone."""
    if isinstance(error, distributed.DistError):
        return True
    return type(error) is RuntimeError and bool(_BROKEN_LINK.search(str(error)))


def lost(who: str = "Another process of the job") -> TwinlensError:
    return TwinlensError(
        f"{who} has died or cannot be reached, so the job has stopped. "
        "The same command continues it."
    )


def link_failed(text: str) -> TwinlensError:
    """For when no process is known to have died: NCCL reports its own faults in the same way."""
    return TwinlensError(
        f"The link between the job's processes failed: {text}\nIf one of them was stopped, the "
        "same command continues the job. If this recurs, NCCL_DEBUG=INFO shows the cause. In a "
        "container it is often too little shared memory, which --shm-size or --ipc=host cures."
    )


def record_broken_link(store: distributed.Store, error: BaseException) -> None:
    """The first such error is the one that the others follow from."""
    with suppress(RuntimeError):
        store.compare_set(_LINK_FAILURE, "", str(error))


def recorded_broken_link(store: distributed.Store) -> TwinlensError | None:
    with suppress(RuntimeError):
        if store.check([_LINK_FAILURE]):
            return link_failed(store.get(_LINK_FAILURE).decode())
    return None


def record_failure(store: distributed.Store, error: BaseException, rank: int) -> bool:
    """Tell the others why this process stops. True if it is the first to give a reason."""
    message = str(error)
    if not isinstance(error, TwinlensError):
        message = f"Process {rank} failed:\n{''.join(traceback.format_exception(error))}"
    record = json.dumps({"rank": rank, "input": isinstance(error, InputError), "text": message})
    try:
        return store.compare_set(_FAILURE, "", record).decode() == record
    except RuntimeError:
        return True


def recorded_failure(store: distributed.Store) -> TwinlensError | None:
    with suppress(RuntimeError):
        if store.check([_FAILURE]):
            record = json.loads(store.get(_FAILURE))
            return (InputError if record["input"] else TwinlensError)(record["text"])
    return None


def abandon(error: TwinlensError) -> NoReturn:
    """End this process from a watching thread, when its main thread waits for one that is gone."""
    print(f"Error: {error}", file=sys.stderr, flush=True)
    os._exit(2 if isinstance(error, InputError) else 1)
