"""Joining a job that torchrun started, on one node or many."""

import datetime
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import distributed

from twinlens.core.system.distributed import barrier, joining
from twinlens.errors import InputError, TwinlensError

Settings = TypeVar("Settings")
Result = TypeVar("Result")

BEAT_SECONDS = 2.0
MISSED_BEATS = 60
_GRACE_BEATS = 10


def launched() -> bool:
    named = all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))
    return named and os.environ["WORLD_SIZE"] != "1"


def join(work: Callable[[Settings], Result], settings: Settings, devices: int) -> Result:
    """The first process to fail raises its error. The others exit quietly with the same status."""
    shared, rank, count = next(distributed.rendezvous("env://"))
    # torchrun's store outlives restarts, and a script may run several jobs in turn.
    attempt = f"twinlens/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    turn = shared.add(f"{attempt}/jobs/{rank}", 1)
    store = distributed.PrefixStore(f"{attempt}/{turn}", shared)
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    joining.require_gpus(on_this_node, f"torchrun --nproc-per-node {on_this_node}")

    speaks = False
    try:
        with joining.membership(store, rank, count, local_rank), _heartbeat(store, rank, count):
            try:
                if devices not in (1, on_this_node, count):
                    raise InputError(
                        f"--devices is {devices}, but torchrun started {count} processes. "
                        "Leave --devices out under torchrun."
                    )
                result = work(settings)
                barrier()
            except Exception as error:
                if joining.is_broken_link(error):
                    joining.record_broken_link(store, error)
                else:
                    speaks = joining.record_failure(store, error, rank)
                raise
    except Exception as error:
        if speaks:
            raise
        cause = joining.recorded_failure(store)
        if cause is None:
            if not joining.is_broken_link(error):
                raise
            raise joining.recorded_broken_link(store) or joining.link_failed(str(error)) from None
        time.sleep(1)  # torchrun ends the speaker as soon as any process exits
        raise SystemExit(2 if isinstance(cause, InputError) else 1) from None
    return result


@contextmanager
def _heartbeat(store: distributed.Store, rank: int, count: int) -> Iterator[None]:
    """End this process if the next one falls silent, as when its machine loses power."""
    done = threading.Event()
    own_link = store.clone()
    own_link.set_timeout(datetime.timedelta(seconds=BEAT_SECONDS * MISSED_BEATS))
    neighbour = (rank + 1) % count

    def listen() -> TwinlensError | None:
        heard, missed = 0, 0
        while not done.wait(BEAT_SECONDS):
            try:
                own_link.add(f"beats/{rank}", 1)
                beats = own_link.add(f"beats/{neighbour}", 0)
            except RuntimeError:
                return joining.lost("The job's first node")
            heard, missed = beats, (missed + 1 if beats == heard else 0)
            if missed >= MISSED_BEATS:
                joining.record_failure(own_link, joining.lost(f"Process {neighbour}"), rank)
            if cause := joining.recorded_failure(own_link):
                return cause
        return None

    def watch() -> None:
        cause = listen()
        if cause is not None and not done.wait(BEAT_SECONDS * _GRACE_BEATS):
            joining.abandon(cause)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join(BEAT_SECONDS)
