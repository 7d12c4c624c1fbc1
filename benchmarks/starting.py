"""Start-up and planning: the seconds from a `fit` command until it has printed its plan.

    python benchmarks/starting.py SET --released OTHER/src

The contenders take turns. A first command, which is not timed, fills the cache of measurements.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import repeat
from pathlib import Path

from labelled_sets import LabelledSet
from processes import print_table, ratio, take_turns, with_range

PLANNED = " labels. "  # in the line that gives the images, the labels and the hardware


def seconds_to_plan(pool: Path, labels: Path, environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--labels", labels, "--time", "2m", "--out", Path(scratch, "run")]
        command, started = [sys.executable, "-m", "twinlens", "fit", pool, *flags], time.monotonic()
        with subprocess.Popen(
            command, env=os.environ | environment, stderr=subprocess.PIPE, text=True
        ) as process:
            has_planned = any(PLANNED in line for line in process.stderr)
            seconds = time.monotonic() - started
            process.kill()
    if not has_planned:
        sys.exit(f"{command} printed no plan.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--released", type=Path, required=True, help="holds another twinlens/")
    asked = parser.parse_args()
    pool, (first, *others) = asked.set / "pool", LabelledSet(asked.set).draws(4)
    with tempfile.TemporaryDirectory() as cache:
        own = {"TWINLENS_CACHE": cache}
        seconds_to_plan(pool, first, own)
        ways = {
            "The same command again": (repeat(first), own),
            "With other labels": (iter(others), own),
            "Released": (repeat(first), {"PYTHONPATH": str(asked.released)}),
        }
        found = take_turns(
            ways, len(others), lambda way: seconds_to_plan(pool, next(way[0]), way[1])
        )
    rows = [[name, with_range(own), ratio(own, found["Released"])] for name, own in found.items()]
    print_table(["", "Seconds", "To released"], rows)


if __name__ == "__main__":
    main()
