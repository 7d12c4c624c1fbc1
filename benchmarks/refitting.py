"""How long refit takes, and an answer on the labelling page.

    python benchmarks/refitting.py RUN LABELS [LABELS ...]

Works on a copy of RUN. To compare with another commit, run it with that one's src/ as PYTHONPATH.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from processes import print_table, python

from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page

ANSWERS = 8


def answering(run: Path) -> tuple[float, float]:
    """Median seconds until an answer is acknowledged, and until the guesses have followed it."""
    acknowledged, followed = [], []
    with open_page(LabelSettings(run)) as (page, _):
        for _ in range(ANSWERS):
            page.wait()
            shown, started = page.view()["current"], time.perf_counter()
            page.answer(shown["id"], shown["guess"])
            view = page.view()
            acknowledged.append(time.perf_counter() - started)
            while view["choosing"]:
                time.sleep(0.02)
                view = page.view()
            followed.append(time.perf_counter() - started)
    return statistics.median(acknowledged), statistics.median(followed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=2)
    options, rows = parser.parse_args(), []
    for labels in options.labels:
        with tempfile.TemporaryDirectory() as scratch:
            run = shutil.copytree(options.run, Path(scratch) / "run")
            refit = ("-m", "twinlens", "refit", run, "--labels", labels)
            seconds = ", ".join(f"{python(*refit).seconds:.1f}" for _ in range(options.repeats))
            acknowledged, followed = answering(run)
        rows.append([labels.name, seconds, f"{1000 * acknowledged:.0f}", f"{followed:.2f}"])
    print_table(["Labels", "refit, s", "Answer acknowledged, ms", "Guesses follow, s"], rows)


if __name__ == "__main__":
    main()
