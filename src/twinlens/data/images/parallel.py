"""Decoding in threads, in order, with a bounded amount of work in flight."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 16


def decoding_threads() -> int:
    """The cores that this process may use, within a container's quota."""
    return min(joblib.cpu_count(), _MOST_THREADS)


def in_tasks(items: Iterable[Task], size: int) -> Iterator[list[Task]]:
    """Lists of `size` items. Handing a thread one small image costs as much as decoding it."""
    remaining = iter(items)
    while task := list(itertools.islice(remaining, size)):
        yield task


def map_in_threads(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    ahead: int | None = None,
    threads: int | None = None,
) -> Generator[Result, None, None]:
    """Like `map`, working at most `ahead` tasks ahead of the consumer."""
    threads = threads or decoding_threads()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, "twinlens-decode")
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > max(ahead or 0, 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
