"""What the benchmarks share: timed and parallel Python processes, and Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float
    """Of the largest single process, so a peer's loader workers are not held against it."""
    output: str

    @property
    def answer(self) -> dict:
        return json.loads(self.output.splitlines()[-1])


def python(*words: object, **environment: str) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        command, streams = [sys.executable, *map(str, words)], {"stdout": output, "stderr": errors}
        process = subprocess.Popen(command, env=os.environ | environment, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{process.args} failed:\n{errors.read()}")
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(seconds, peak_bytes / 1e6, output.read())


def take_turns(entries: dict, rounds: int, start: Callable) -> dict[str, list]:
    """`start(entry)` for each, in every round. The order turns, so that none is always first."""
    runs = {name: [] for name in entries}
    for number in range(rounds):
        for name in list(entries)[:: (-1) ** number]:
            print(f"Round {number + 1}: {name}", file=sys.stderr, flush=True)
            runs[name].append(start(entries[name]))
    return runs


def with_range(values: Sequence[float], spelled: str = "{:.3g}") -> str:
    """The median."""
    middle, low, high = map(spelled.format, (statistics.median(values), min(values), max(values)))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Round by round, since a shared machine's speed drifts."""
    return with_range([a / b for a, b in zip(ours, theirs, strict=True)], "{:.2f}×")


def in_parallel(work: Callable, jobs: Sequence[tuple], processes: int) -> list:
    """`work(*job)` for each job. Several processes get one thread each."""
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", inner_max_num_threads=1):
        return Parallel(processes, batch_size=1)(delayed(work)(*job) for job in jobs)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
