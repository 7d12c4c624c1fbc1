"""What add costs, beside predict on the same images plus one refit. Each is the whole command.

    python benchmarks/adding.py RUN LABELS NEW_IMAGES

Works on copies of RUN, which is first given LABELS.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from processes import print_table, python


def seconds(*words: object) -> float:
    return python("-m", "twinlens", *words).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("run", "labels", "images"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        run = shutil.copytree(options.run, Path(scratch) / "run")
        seconds("refit", run, "--labels", options.labels)
        for repeat in range(options.repeats):
            copy = shutil.copytree(run, Path(scratch) / f"copy-{repeat}")
            predict = seconds("predict", copy, options.images, "--out", Path(scratch) / "new.csv")
            refit, add = seconds("refit", copy), seconds("add", copy, options.images)
            rows.append([f"{each:.1f}" for each in (predict, refit, predict + refit, add)])
    print_table(["predict, s", "refit, s", "Both, s", "add, s"], rows)


if __name__ == "__main__":
    main()
