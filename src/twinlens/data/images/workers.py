"""Decoding in other processes, since many threads spend their time waiting for Python's lock.

A worker is a fresh interpreter that imports neither torch nor the caller's script. It only saves
time: a thread does the task itself while no worker is ready, and again if its worker fails. So
results and errors are those of threads alone.
"""

import functools
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import joblib
from PIL import ImageFile

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import Result, Task, decoding_threads, map_in_threads

_FEWEST_IMAGES, _FEWEST_WORKERS = 512, 4  # with fewer, threads do as well
_IDLE_SECONDS = 60.0  # after which a worker ends. Until then, the next call finds it ready.
# -P keeps the working folder from shadowing the packages that this process uses.
_COMMAND = ("-P", "-c", f"from {__name__} import serve; serve()")
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# glibc would give each image's memory back, and fault it in again for the next.
_ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
Worker = subprocess.Popen[bytes]


def map_in_workers(
    work: Callable[[list[Task]], Result],
    tasks: Iterable[list[Task]],
    sources: Sequence[object],
    ahead: int | None = None,
) -> Generator[Result, None, None]:
    """`map_in_threads` for tasks that decode these `sources`. `work` must take an empty task, and
    pickle as a function of a module that does not import torch."""
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    count = min(joblib.cpu_count() // sharing, decoding_threads())
    is_worthwhile = count >= _FEWEST_WORKERS and len(sources) >= _FEWEST_IMAGES
    # A program that embeds Python may name itself as the interpreter.
    has_python = Path(sys.executable or "").name.lower().startswith("python")
    if not (is_worthwhile and has_python and all(map(_can_be_sent, sources))):
        return map_in_threads(work, tasks, ahead)
    crew = _crew_of(os.getpid())
    crew.fill(count, work)
    return map_in_threads(functools.partial(crew.do, work), tasks, ahead, count)


def reading_alone(reading: ReadingSettings) -> ReadingSettings:
    """For `work` to carry. A verb's own settings may hold all of its images."""
    return ReadingSettings(**{f.name: getattr(reading, f.name) for f in fields(ReadingSettings)})


def _can_be_sent(source: object) -> bool:
    """Only names are. Each worker would read, and keep, the same row groups of a Parquet file."""
    if isinstance(source, ImageRef):
        return source.member is None or source.member.kind != "parquet"
    return isinstance(source, str | Path)


class _Crew:
    def __init__(self) -> None:
        self.idle: deque[Worker] = deque()
        self._keepers: list[threading.Thread] = []

    def fill(self, count: int, work: Callable[[list[Any]], object]) -> None:
        """Start the workers that are lacking, without waiting for them."""
        self._keepers = [each for each in self._keepers if each.is_alive()]
        for _ in range(count - len(self._keepers)):
            keeper = threading.Thread(None, self._keep, "twinlens-worker", [work], daemon=True)
            keeper.start()
            self._keepers.append(keeper)

    def do(self, work: Callable[[list[Task]], Result], task: list[Task]) -> Result:
        with suppress(Exception):  # none is idle, or it fails; a real error recurs below
            return self._ask(self.idle.popleft(), work, task)
        return work(task)

    def _keep(self, work: Callable[[list[Any]], object]) -> None:
        """One worker, from its start to its end."""
        path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        with (
            suppress(Exception),
            subprocess.Popen(
                [sys.executable, *_COMMAND],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": path},
                start_new_session=True,  # Ctrl-C reaches this process alone
            ) as worker,
        ):
            self._ask(worker, work, [])  # which makes it import what it needs
            worker.wait()
            self.idle.remove(worker)

    def _ask(self, worker: Worker, work: Callable[[list[Task]], Result], task: list[Task]) -> Any:
        """Pickles pass only between this process and its own children, and never through files."""
        assert worker.stdin is not None and worker.stdout is not None
        try:
            # The caller's program may have changed these two since the worker started.
            pickle.dump((Path.cwd(), ImageFile.LOAD_TRUNCATED_IMAGES, work, task), worker.stdin)
            worker.stdin.flush()
            result = pickle.load(worker.stdout)
        except Exception:
            worker.kill()
            raise
        self.idle.append(worker)
        return result


@functools.cache
def _crew_of(process: int) -> _Crew:
    """A forked process must not speak to its parent's workers."""
    return _Crew()


def serve() -> None:
    """A worker's life. An error ends it, and so does the end of its parent, by closing the pipe."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a decoder may print
    while True:
        leaving = threading.Timer(_IDLE_SECONDS, os._exit, [0])
        leaving.daemon = True
        leaving.start()
        folder, ImageFile.LOAD_TRUNCATED_IMAGES, work, task = pickle.load(sys.stdin.buffer)
        leaving.cancel()
        os.chdir(folder)
        pickle.dump(work(task), answers, 5)  # the first protocol that copies no array
        answers.flush()
