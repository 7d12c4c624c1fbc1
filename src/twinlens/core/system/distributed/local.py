"""`--devices N`: this process becomes the first rank, and starts the others on this machine.

They are fresh interpreters that never import the caller's script, so a script or a notebook needs
no `if __name__ == "__main__"`.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import torch
from torch import distributed

from twinlens.core.system.distributed import barrier, joining
from twinlens.errors import InputError, TwinlensError

Settings = TypeVar("Settings")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 30.0
# -P keeps the working folder from shadowing the packages that the first rank uses.
_WORKER = ("-P", "-c", "from twinlens.core.system.distributed.local import serve; serve()")


def launch(work: Callable[[Settings], Result], settings: Settings, count: int) -> Result:
    joining.require_gpus(count, f"--devices {count}")
    try:
        # This goes down a pipe to our own children. No pickle is ever read from a file.
        order = pickle.dumps((work, settings))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _cannot_be_sent(error) from error
    with tempfile.TemporaryDirectory(prefix="twinlens-") as folder, _as_first_of(count):
        meeting = str(Path(folder) / "store")
        store = distributed.FileStore(meeting, -1)
        with _Workers(count, meeting, order) as workers:
            workers.wait_until_ready(store)
            try:
                with joining.membership(store, 0, count, 0):
                    try:
                        result = work(settings)
                        barrier()
                    except RuntimeError as error:
                        # Before the links close, and the others fail too.
                        joining.record_broken_link(store, error)
                        raise
                    finally:
                        workers.release()
            except RuntimeError as error:
                if not joining.is_broken_link(error):
                    raise
                joining.record_broken_link(store, error)
                raise workers.failure(store) from None
    return result


def serve() -> None:
    """The life of every rank but the first."""
    meeting, rank, count = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = distributed.FileStore(meeting, -1)

    def leave(error: BaseException) -> None:
        if joining.is_broken_link(error):
            joining.record_broken_link(store, error)
        elif isinstance(error, Exception):
            joining.record_failure(store, error, rank)
        os._exit(1)

    try:
        work, settings = pickle.load(sys.stdin.buffer)
    except (AttributeError, ImportError, EOFError) as error:
        leave(_cannot_be_sent(error))
    threading.Thread(target=_die_with_first_rank, daemon=True).start()
    store.add("ready", 1)
    with joining.membership(store, rank, count, rank):
        try:
            work(settings)
            barrier()
        except BaseException as error:
            leave(error)  # before the links close, so that the reason is there to be read
    os._exit(0)


def _die_with_first_rank() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


def _cannot_be_sent(error: Exception) -> InputError:
    return InputError(
        f"--devices cannot pass these settings to other processes ({error}). "
        "Define your own classes in a module that can be imported, or launch with torchrun."
    )


class _Workers:
    """The other ranks. When one dies the rest are ended, which breaks every wait on them."""

    def __init__(self, count: int, meeting: str, order: bytes) -> None:
        self._count, self._meeting, self._order = count, meeting, order
        self._processes: list[subprocess.Popen[bytes]] = []
        self._released = threading.Event()
        self._first_dead: str | None = None
        self._first_was_killed = False

    def __enter__(self) -> "_Workers":
        search_path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
        for rank in range(1, self._count):
            own = {"RANK": str(rank), "LOCAL_RANK": str(rank), "PYTHONPATH": search_path}
            process = subprocess.Popen(
                [sys.executable, *_WORKER, self._meeting],
                stdin=subprocess.PIPE,
                env=os.environ | own,
                start_new_session=True,  # Ctrl-C reaches the first rank alone
            )
            self._processes.append(process)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        for process in self._processes:
            process.kill()
            process.wait()
            with suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()

    def wait_until_ready(self, store: distributed.Store) -> None:
        for process in self._processes:
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.write(self._order)
                process.stdin.flush()
        while store.add("ready", 0) < len(self._processes):
            if self._dead():
                raise self.failure(store)
            time.sleep(_POLL_SECONDS)
        threading.Thread(target=self._watch, args=(store,), daemon=True).start()

    def release(self) -> None:
        self._released.set()

    def failure(self, store: distributed.Store) -> TwinlensError:
        deadline = time.monotonic() + 2  # a process's links close just before it is seen to end
        while not self._dead() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        dead = self._dead()
        link = None if self._first_was_killed else joining.recorded_broken_link(store)
        return (
            joining.recorded_failure(store)
            or link
            or (joining.lost(dead) if dead else joining.lost())
        )

    def _dead(self) -> str | None:
        """Names the worker that ended first. One that was killed is the likelier cause."""
        endings = [(process.poll() or 0, rank) for rank, process in enumerate(self._processes, 1)]
        failed = [ending for ending in endings if ending[0]]
        if failed and self._first_dead is None:
            status, rank = min(failed)
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            self._first_dead = f"Process {rank} of the job ({how})"
            self._first_was_killed = status != 1  # with which a worker leaves after an error
        return self._first_dead

    def _watch(self, store: distributed.Store) -> None:
        while not self._dead():
            if self._released.wait(_POLL_SECONDS * 5):
                return
        for process in self._processes:
            process.kill()
        # gloo notices a closed link by itself. NCCL would wait.
        if joining.gpu_count() and not self._released.wait(_GRACE_SECONDS):
            joining.abandon(self.failure(store))


@contextmanager
def _as_first_of(count: int) -> Iterator[None]:
    """Set what torchrun would, share out the threads, and keep the links on loopback."""
    threads = torch.get_num_threads()
    own_threads = max(threads // count, 1)
    wanted = {"RANK": "0", "LOCAL_RANK": "0", "OMP_NUM_THREADS": str(own_threads)}
    wanted |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):
            wanted |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    before = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    torch.set_num_threads(own_threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
