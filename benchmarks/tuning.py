"""Accuracy before and after `refit --time`, and of plain fine-tuning for as long.

    python benchmarks/tuning.py SET RUN --labels 4 100 --time 5m [--wrong 0.1] [--peer]

RUN is a finished fit of SET/pool without labels. Each case trains a copy of it.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from labelled_sets import LabelledSet, read_table
from trials import Trial

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import parse_duration
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_views
from twinlens.data.images.preprocessing import stream_pixels
from twinlens.data.tables.writing import write_table
from twinlens.runs.fit_run import FitRun
from twinlens.training.adapt.adapting import large_view

PEER_BATCH, PEER_RATE, PEER_HEAD_RATE = 32, 3e-5, 1e-3


def drawn(trial: Trial, count: int, draw: int, wrong: float) -> dict[str, str]:
    rows, generator = trial.drawn(count, draw), np.random.default_rng(draw)
    labels, classes = trial.truth[rows], np.unique(trial.truth)
    for at in generator.permutation(len(rows))[: round(wrong * len(rows))]:
        labels[at] = generator.choice(classes[classes != labels[at]])
    names = [trial.run.manifest.own[row].name for row in rows]
    return dict(zip(names, labels.tolist(), strict=True))


def tuned(
    trial: Trial, labels: dict[str, str], test: dict[Path, str], length: str, folder: Path
) -> str:
    run, table = shutil.copytree(trial.run.folder.path, folder / "run"), folder / "labels.csv"
    write_table(table, ("path", "label"), labels.items())
    before = scores(trial, run, labels, twinlens.refit(run, labels=table, test=test))
    started, command = time.monotonic(), [sys.executable, "-m", "twinlens", "refit", run]
    subprocess.run([*command, "--labels", table, "--time", length], check=True)
    seconds, summary = time.monotonic() - started, twinlens.refit(run, test=test)
    found, estimate = summary["tuning"], summary["estimate"]
    low, high = estimate["interval"]
    return (
        f"before: {before}; after: {scores(trial, run, labels, summary)}; the tuned encoder: test "
        f"{found['test']['after']:.1%}; estimate {estimate['accuracy']:.0%} ({low:.0%} to "
        f"{high:.0%}), kept {summary['verdict']['kept']}, {found['steps']} steps from "
        f"{found['from']} at {found['size']} px, {seconds:.0f} s"
    )


def scores(trial: Trial, run: Path, labels: dict[str, str], summary: dict) -> str:
    rows = [row for row in read_table(run / "predictions.csv") if row["path"] not in labels]
    pool = np.mean([row["label"] == trial.data.truth[row["path"]] for row in rows])
    test = summary["test"]
    return (
        f"test {test['accuracy']:.1%} (balanced {test['balanced_accuracy']:.1%}), pool {pool:.1%}"
    )


def fine_tuned(trial: Trial, labels: dict[str, str], test: dict[Path, str], length: str) -> str:
    """Every weight of the run's encoder and a new linear head, on the labels alone. It has the
    run's views, and all of the time, since it embeds no other image."""
    run = FitRun.open(trial.run.folder.path)
    entry, classes = run.adapted or run.start, sorted(set(labels.values()))
    encoder = run.model_of(entry).encoder.requires_grad_(True).train()

    def pixels(paths: list[Path]) -> torch.Tensor:
        read = stream_pixels(paths, [entry.preprocessing], ReadingSettings(strict=True), len(paths))
        return torch.from_numpy(next(read).pixels[0])

    images = pixels([trial.data.root / "pool" / name for name in labels])
    targets = torch.tensor([classes.index(label) for label in labels.values()])
    torch.manual_seed(0)
    head, view = torch.nn.Linear(encoder.width, len(classes)), large_view(run.plan)
    rates = PEER_RATE, PEER_HEAD_RATE
    optimiser = torch.optim.AdamW([{"params": each.parameters()} for each in (encoder, head)])
    started, seconds, step = time.monotonic(), parse_duration(length), 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * min(done / 0.1, (1 - done) / 0.9)
        batch = torch.randperm(len(images))[:PEER_BATCH]
        views = make_views(images[batch], view, Randomness(0, step, np.arange(len(batch))))
        F.cross_entropy(head(encoder(views)), targets[batch]).backward()
        optimiser.step()
        optimiser.zero_grad()
        step += 1
    with torch.no_grad():
        parts = (pixels(list(test)).permute(0, 3, 1, 2) / 255).split(64)
        said = torch.cat([head(encoder.eval()(part)).argmax(dim=1) for part in parts])
    right = np.array(classes)[said.numpy()] == list(test.values())
    return f"plain fine-tuning: test {right.mean():.1%}, {step} steps"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[4, 100], help="per class")
    parser.add_argument("--draws", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--time", nargs="+", default=["5m"])
    parser.add_argument("--wrong", type=float, default=0.0, help="the share of wrong labels")
    parser.add_argument("--test-images", type=int, default=1000)
    parser.add_argument("--peer", action="store_true", help="plain fine-tuning instead")
    parser.add_argument("--out", type=Path, help="a folder that keeps the trained runs")
    asked = parser.parse_args()
    trial = Trial(LabelledSet(asked.set), asked.run, asked.test_images)
    paths = sorted(asked.set.resolve().glob("test/*/*"), key=lambda path: path.name)
    test = {path: path.parent.name for path in paths[: asked.test_images]}
    for count, draw, length in itertools.product(asked.labels, asked.draws, asked.time):
        labels = drawn(trial, count, draw, asked.wrong)
        if asked.peer:
            found = fine_tuned(trial, labels, test, length)
        else:
            prefix = f"{asked.set.name}-{count}-{draw}-{length}-"
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=asked.out))
            found = tuned(trial, labels, test, length, folder)
            if asked.out is None:
                shutil.rmtree(folder)
        case = f"{count} per class, {asked.wrong:.0%} wrong, draw {draw}, {length}"
        print(f"{asked.set.name}, {case}: {found}", flush=True)


if __name__ == "__main__":
    main()
