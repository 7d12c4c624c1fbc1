"""`predict` beside the same model under ONNX Runtime, and on ten times the images.

    python benchmarks/predicting.py peers IMAGES MODEL [MODEL ...]
    python benchmarks/predicting.py growth IMAGES MODEL [MODEL ...]

IMAGES is a folder of images of one size. The contenders are whole processes, and take turns.
"""

import argparse
import csv
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from labelled_sets import read_table
from processes import print_table, python, ratio, take_turns, with_range


def with_onnx_runtime(model: str, folder: str, out: str) -> None:
    import numpy as np
    import onnxruntime
    from PIL import Image

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session = onnxruntime.InferenceSession(model, options)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    paths, rows = sorted(p for p in Path(folder).rglob("*") if p.is_file()), [("path", "label")]
    for start in range(0, len(paths), 32):
        some = paths[start : start + 32]
        images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in some])
        said = session.run(["probabilities"], {"images": images})[0].argmax(axis=1)
        rows += [(p.relative_to(folder), classes[at]) for p, at in zip(some, said, strict=True)]
    with Path(out).open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def predicted(words: list, out: Path) -> tuple:
    out.unlink(missing_ok=True)
    return python(*words, out), {row["path"]: row["label"] for row in read_table(out)}


def peers(images: Path, model: Path, rounds: int, scratch: Path) -> None:
    import twinlens

    entries = {"twinlens predict": ["-m", "twinlens", "predict", model, images, "--out"]}
    for precision in ("fp32", "int8"):
        file = scratch / f"{precision}.onnx"
        try:
            twinlens.export(model, format="onnx", precision=precision, out=file)
            entries[f"ONNX Runtime, {precision}"] = [__file__, "onnx", file, images]
        except twinlens.TwinlensError as error:
            print(error)
    runs = take_turns(entries, rounds, lambda words: predicted(words, scratch / "out.csv"))
    ours = runs["twinlens predict"][0][1]
    speeds = {name: [len(ours) / run.seconds for run, _ in each] for name, each in runs.items()}
    rows = [
        [
            name,
            with_range(speeds[name], "{:,.0f}"),
            ratio(speeds[name], speeds["twinlens predict"]),
            f"{statistics.fmean(each[0][1][path] == said for path, said in ours.items()):.1%}",
        ]
        for name, each in runs.items()
    ]
    title = f"{model.name}, {len(ours):,} images"
    print_table([title, "Images/s (range)", "To predict", "Like labels"], rows)


def growth(images: Path, model: Path, rounds: int, scratch: Path) -> None:
    for number in range(10):
        shutil.copytree(images, scratch / "many" / str(number))
    folders = {"once": images, "ten times": scratch / "many"}
    entries = {n: ["-m", "twinlens", "predict", model, f, "--out"] for n, f in folders.items()}
    runs = take_turns(entries, rounds, lambda words: predicted(words, scratch / "out.csv"))
    seconds = {name: [run.seconds for run, _ in each] for name, each in runs.items()}
    rows = [
        [
            f"{len(each[0][1]):,}",
            with_range(seconds[name]),
            ratio(seconds[name], seconds["once"]),
            with_range([run.peak_megabytes for run, _ in each], "{:,.0f}"),
        ]
        for name, each in runs.items()
    ]
    print_table([f"{model.name}, images", "Seconds", "Times as long", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["peers", "growth"])
    parser.add_argument("images", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    for model in asked.models:
        with tempfile.TemporaryDirectory() as scratch:
            part = peers if asked.part == "peers" else growth
            part(asked.images, model, asked.rounds, Path(scratch))


if __name__ == "__main__":
    with_onnx_runtime(*sys.argv[2:]) if sys.argv[1:2] == ["onnx"] else main()
