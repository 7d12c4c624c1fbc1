"""The whole job, from files and a few labels to a label for every image: seconds and accuracy.

    python benchmarks/waiting.py SET --time 85s
    python benchmarks/waiting.py SET --time 30s 1m --script 70 224 --images 1000

The contenders are whole processes, and take turns. Each round has another seed, and another draw of
4 labels a class. The accuracy is that on the pool's unlabelled images. `--script` is what a user
would write, at these sizes: transformers, then logistic regression.
"""

import argparse
import csv
import json
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from labelled_sets import LabelledSet, read_table
from processes import print_table, python, take_turns, with_range

ENCODER = "facebook/dinov2-small"
ACCURACIES = (0.7, 0.8, 0.9)


@dataclass(frozen=True)
class Result:
    seconds: float
    accuracy: float
    stages: dict[str, float]

    @property
    def starting(self) -> float:
        return self.stages["start-up"] + self.stages["planning"]


def own_script(pool: str, labels: str, size: str, out: str) -> None:
    import numpy as np
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoImageProcessor, AutoModel

    side = {"height": int(size), "width": int(size)}
    processor = AutoImageProcessor.from_pretrained(ENCODER, size=side, do_center_crop=False)
    model, paths, found = AutoModel.from_pretrained(ENCODER), sorted(Path(pool).iterdir()), []
    with torch.inference_mode():
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            found.append(model(**processor(images=images, return_tensors="pt")).pooler_output)
    features = torch.nn.functional.normalize(torch.cat(found)).numpy()
    known = {Path(row["path"]).name: row["label"] for row in read_table(Path(labels))}
    rows = np.flatnonzero([path.name in known for path in paths])
    head = LogisticRegression(C=30).fit(features[rows], [known[paths[row].name] for row in rows])
    Path(out).mkdir()
    said = zip((path.name for path in paths), head.predict(features), strict=True)
    with Path(out, "predictions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *said])


def smaller_set(data: LabelledSet, count: int, rounds: int, folder: Path) -> LabelledSet:
    tables = data.draws(4)[:rounds]
    names = dict.fromkeys([*(n for table in tables for n in data.labels(table)), *data.truth])
    (folder / "pool").mkdir(parents=True)
    for name in list(names)[:count]:
        shutil.copy(data.root / "pool" / name, folder / "pool")
    for table in (*tables, data.root / "truth.csv"):
        shutil.copy(table, folder)
    return LabelledSet(folder)


def compare(data: LabelledSet, asked: argparse.Namespace, scratch: Path) -> dict[str, list[Result]]:
    pool, out = data.root / "pool", scratch / "out"
    tables = data.draws(4)[: asked.rounds]

    def fit(table: Path, time: str):
        flags = ["--labels", table, "--seed", tables.index(table), "--time", time, "--out", out]
        return python("-m", "twinlens", "fit", pool, *flags)

    ways = {f"fit --time {t}": lambda table, t=t: fit(table, t) for t in asked.time}
    for size in asked.script:
        ways[f"script, {size} px"] = lambda t, s=size: python(__file__, "script", pool, t, s, out)

    def run(entry) -> Result:
        way, remaining = entry
        seconds, known = way(table := next(remaining)).seconds, data.labels(table)
        rows = [row for row in read_table(out / "predictions.csv") if row["path"] not in known]
        accuracy = statistics.fmean(row["label"] == data.truth[row["path"]] for row in rows)
        summary = out / "summary.json"
        stages = json.loads(summary.read_text())["stage_seconds"] if summary.exists() else {}
        shutil.rmtree(out)
        print(f"{seconds:.1f} s, {accuracy:.1%}, {stages}", file=sys.stderr)
        return Result(seconds, accuracy, stages)

    return take_turns({name: (way, iter(tables)) for name, way in ways.items()}, len(tables), run)


def report(results: dict[str, list[Result]]) -> None:
    rows = []
    for name, runs in results.items():
        seconds = [each.seconds for each in runs]
        rows.append(
            [
                name,
                with_range(seconds),
                with_range([100 * each.accuracy for each in runs], "{:.1f}"),
                ", ".join(f"{each.starting:.1f}" for each in runs if each.stages),
            ]
        )
    print_table(["", "Seconds", "Accuracy", "Start-up and planning, s"], rows)

    def soonest(kind: str, wanted: float) -> str:
        times = [
            statistics.median(each.seconds for each in runs)
            for name, runs in results.items()
            if name.startswith(kind) and statistics.median(e.accuracy for e in runs) >= wanted
        ]
        return f"{min(times):.0f}" if times else "not reached"

    if any(name.startswith("script") for name in results):
        rows = [[f"{a:.0%}", soonest("fit", a), soonest("script", a)] for a in ACCURACIES]
        print_table(["Seconds to", "twinlens", "The script"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("set", type=Path)
    parser.add_argument("--time", nargs="+", default=["2m"], help="of twinlens's fits")
    parser.add_argument("--script", type=int, nargs="+", default=[], metavar="PX")
    parser.add_argument("--images", type=int, help="use only so many of the pool")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = LabelledSet(asked.set)
        if asked.images:
            data = smaller_set(data, asked.images, asked.rounds, Path(scratch, "set"))
        report(compare(data, asked, Path(scratch)))


if __name__ == "__main__":
    own_script(*sys.argv[2:]) if sys.argv[1:2] == ["script"] else main()
