"""Starting or joining a job of many processes, and agreeing on why it failed.

With `--devices N` this process becomes the first rank. The others are fresh interpreters that never
import the caller's script, so a script or a notebook needs no `if __name__ == "__main__"`.
"""

import datetime
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import distributed

from twinlens.core.system.distributed import Result, barrier
from twinlens.errors import InputError, TwinlensError

BEAT_SECONDS, MISSED_BEATS = 2.0, 60
_GRACE_BEATS = 15  # for a process to notice by itself that the job has failed
_POLL_SECONDS = 0.05
# The first process may work alone for hours. Dead processes are noticed by other means.
_PATIENCE = datetime.timedelta(days=2)
_BROKEN_LINK = re.compile(r"gloo|nccl|connection (closed|reset)|broken pipe", re.IGNORECASE)
# -P keeps the working folder from shadowing the packages that the first rank uses.
_WORKER = ("-P", "-c", f"from {__name__} import serve; serve()")


class _Failure(NamedTuple):
    text: str
    speaker: int | None = None
    """The rank that reports it. None for a broken link, which may only follow from the cause."""
    is_input: bool = False

    @classmethod
    def of(cls, error: Exception, rank: int) -> "_Failure":
        if _is_broken_link(error):  # NCCL reports its own faults in the same way as a death
            return cls(
                f"The link between the job's processes failed: {error}\nIf one of them was "
                "stopped, the same command continues the job. If this recurs, NCCL_DEBUG=INFO "
                "shows the cause. In a container it is often too little shared memory, which "
                "--shm-size or --ipc=host cures."
            )
        if isinstance(error, TwinlensError):
            return cls(str(error), rank, isinstance(error, InputError))
        return cls(f"Process {rank} failed:\n{''.join(traceback.format_exception(error))}", rank)

    @classmethod
    def loss_of(cls, who: str, speaker: int | None) -> "_Failure":
        stopped = "so the job has stopped. The same command continues it."
        return cls(f"{who} has died or cannot be reached, {stopped}", speaker)

    @classmethod
    def recorded(cls, store: distributed.Store) -> "_Failure | None":
        """The first cause, or else the first broken link."""
        with suppress(RuntimeError):
            for key in ("cause", "link"):
                if store.check([key]):
                    return cls(*json.loads(store.get(key)))
        return None

    def record(self, store: distributed.Store) -> None:
        with suppress(RuntimeError):
            store.compare_set("link" if self.speaker is None else "cause", "", json.dumps(self))

    @property
    def error(self) -> TwinlensError:
        return (InputError if self.is_input else TwinlensError)(self.text)

    @property
    def exit_status(self) -> int:
        return 2 if self.is_input else 1


_Look = Callable[[], _Failure | None]


def join_torchrun(work: Callable[[], Result], devices: int) -> Result:
    """The first process to fail raises its error. The others exit quietly with the same status."""
    shared, rank, count = next(distributed.rendezvous("env://"))
    # torchrun's store outlives restarts, and a script may run several jobs in turn.
    attempt = f"twinlens/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    turn = shared.add(f"{attempt}/jobs/{rank}", 1)
    store = distributed.PrefixStore(f"{attempt}/{turn}", shared)
    on_this_node = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    _require_gpus(on_this_node, f"torchrun --nproc-per-node {on_this_node}")

    def checked() -> Result:
        if devices not in (1, on_this_node, count):
            raise InputError(
                f"--devices is {devices}, but torchrun started {count} processes. "
                "Leave --devices out under torchrun."
            )
        return work()

    beat = _heartbeats(store.clone(), rank, (rank + 1) % count).__next__
    try:
        return _take_part(checked, store, rank, count, beat)
    except Exception as error:
        failure = _Failure.recorded(store) or _Failure.of(error, rank)
        if failure.speaker not in (rank, None):
            time.sleep(1)  # torchrun ends the speaker as soon as any process exits
            raise SystemExit(failure.exit_status) from None
        if _is_broken_link(error):
            raise failure.error from None
        raise


def launch(work: Callable[[], Result], count: int) -> Result:
    _require_gpus(count, f"--devices {count}")
    with _explained_pickling():
        # This goes down a pipe to our own children. No pickle is ever read from a file.
        order = pickle.dumps(work)
    with tempfile.TemporaryDirectory(prefix="twinlens-") as folder, ExitStack() as stack:
        meeting = str(Path(folder) / "store")
        store = distributed.FileStore(meeting, -1)
        _become_first_of(count, stack)
        workers = [_start_worker(rank, meeting, stack) for rank in range(1, count)]

        def death() -> _Failure | None:
            for rank, worker in enumerate(workers, 1):
                if status := worker.poll():
                    how = f"signal {-status}" if status < 0 else f"exit status {status}"
                    # With 1, a worker leaves after an error, which it has recorded if it could.
                    speaker = None if status == 1 else 0
                    _Failure.loss_of(f"Process {rank} of the job ({how})", speaker).record(store)
            return _Failure.recorded(store) if any(w.returncode for w in workers) else None

        for worker in workers:
            assert worker.stdin is not None
            with suppress(BrokenPipeError):
                worker.stdin.write(order)
                worker.stdin.flush()
        while store.add("ready", 0) < len(workers):
            if failure := death():
                raise failure.error
            time.sleep(_POLL_SECONDS)
        try:
            # gloo notices a closed link by itself. NCCL would wait.
            return _take_part(work, store, 0, count, death if _uses_nccl() else None)
        except RuntimeError as error:
            if not _is_broken_link(error):
                raise
            deadline = time.monotonic() + 2  # links close just before a process is seen to end
            while not death() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            raise (_Failure.recorded(store) or _Failure.of(error, 0)).error from None


def serve() -> None:
    """The life of every rank but the first."""
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = distributed.FileStore(sys.argv[1], -1)

    def die_with_first_rank() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    try:
        with _explained_pickling():
            work = pickle.load(sys.stdin.buffer)
        threading.Thread(target=die_with_first_rank, daemon=True).start()
        store.add("ready", 1)
        _take_part(work, store, rank, count, None)
        os._exit(0)
    except Exception as error:
        _Failure.of(error, rank).record(store)
    finally:
        os._exit(1)


def _take_part(
    work: Callable[[], Result], store: distributed.Store, rank: int, count: int, look: _Look | None
) -> Result:
    """Tensors on GPUs travel by NCCL, and the others by gloo. Windows has gloo alone."""
    with ExitStack() as leaving:
        if _gpu_count():
            leaving.callback(torch.cuda.set_device, torch.cuda.current_device())
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        leaving.callback(setattr, sys, "excepthook", sys.excepthook)  # torch replaces it for good
        backend = "cpu:gloo,cuda:nccl" if _uses_nccl() else "gloo"
        distributed.init_process_group(
            backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE
        )
        try:
            if look:
                leaving.enter_context(_watching(look))
            result = work()
            barrier()
            return result
        except BaseException as error:
            if isinstance(error, Exception):  # before the links close, and the others fail too
                _Failure.of(error, rank).record(store)
            if _uses_nccl():  # an orderly shutdown would wait for the missing process
                distributed.distributed_c10d._abort_process_group()
            raise
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()


@contextmanager
def _watching(look: _Look) -> Iterator[None]:
    """End this process if the job has failed, and the block still waits for one that is gone."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(BEAT_SECONDS):
            if (failure := look()) and not done.wait(BEAT_SECONDS * _GRACE_BEATS):
                print(f"Error: {failure.text}", file=sys.stderr, flush=True)
                os._exit(failure.exit_status)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join(BEAT_SECONDS)


def _heartbeats(store: distributed.Store, rank: int, neighbour: int) -> Iterator[_Failure | None]:
    """Each process listens for the next, which falls silent if its machine loses power."""
    store.set_timeout(datetime.timedelta(seconds=BEAT_SECONDS * MISSED_BEATS))
    heard, missed = 0, 0
    with suppress(RuntimeError):
        while True:
            store.add(f"beats/{rank}", 1)
            beats = store.add(f"beats/{neighbour}", 0)
            heard, missed = beats, (missed + 1 if beats == heard else 0)
            if missed >= MISSED_BEATS:
                _Failure.loss_of(f"Process {neighbour}", rank).record(store)
            yield _Failure.recorded(store)
    yield _Failure.loss_of("The job's first node", rank)


def _is_broken_link(error: Exception) -> bool:
    """Whether the error may only say that some other process has gone."""
    if isinstance(error, distributed.DistError):
        return True
    return type(error) is RuntimeError and bool(_BROKEN_LINK.search(str(error)))


def _gpu_count() -> int:
    """That the job may use."""
    return 0 if os.environ.get("TWINLENS_DEVICE") == "cpu" else torch.cuda.device_count()


def _uses_nccl() -> bool:
    return bool(_gpu_count()) and distributed.is_nccl_available()


def _require_gpus(processes: int, asked_by: str) -> None:
    if 0 < (gpus := _gpu_count()) < processes:
        raise InputError(
            f"{asked_by} needs {processes} GPUs, and this machine has {gpus}. Ask for fewer, "
            "or set TWINLENS_DEVICE to cpu to share the CPU."
        )


@contextmanager
def _explained_pickling() -> Iterator[None]:
    try:
        yield
    except (pickle.PickleError, AttributeError, TypeError, ImportError, EOFError) as error:
        raise InputError(
            f"--devices cannot pass these settings to other processes ({error}). "
            "Define your own classes in a module that can be imported, or launch with torchrun."
        ) from error


def _become_first_of(count: int, undoing: ExitStack) -> None:
    """Set what torchrun would, share out the threads, and keep the links on loopback."""
    threads = max(torch.get_num_threads() // count, 1)
    wanted = {"RANK": "0", "LOCAL_RANK": "0", "OMP_NUM_THREADS": str(threads)}
    wanted |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):
            wanted |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    for name, value in wanted.items():
        if name in os.environ:
            undoing.callback(os.environ.update, {name: os.environ[name]})
        undoing.callback(os.environ.pop, name)
        os.environ[name] = value
    undoing.callback(torch.set_num_threads, torch.get_num_threads())
    torch.set_num_threads(threads)


def _start_worker(rank: int, meeting: str, ending: ExitStack) -> subprocess.Popen[bytes]:
    search_path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
    worker = subprocess.Popen(
        [sys.executable, *_WORKER, meeting],
        stdin=subprocess.PIPE,
        env=os.environ | {"RANK": str(rank), "LOCAL_RANK": str(rank), "PYTHONPATH": search_path},
        start_new_session=True,  # Ctrl-C reaches the first rank alone
    )
    ending.callback(worker.communicate)
    ending.callback(worker.kill)
    return worker
