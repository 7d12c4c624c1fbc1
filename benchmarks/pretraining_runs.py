"""What the pretraining studies share: short runs over several seeds, kept as JSON files.

A run that has a result is not repeated, so a script that was stopped carries on where it was.
"""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet, mean_and_spread
from processes import in_parallel

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.recipes import Recipe
from twinlens.core.system.hardware import choose_hardware
from twinlens.core.system.storage import write_json
from twinlens.data.cache.preparing import prepare, prepare_whole
from twinlens.data.cache.stores import WholeCache
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.frozen import freeze
from twinlens.jobs.stages.pretraining import (
    method_for,
    resolved_recipe,
    starting_encoder,
    training_plan,
)
from twinlens.training.batches import PixelBatches
from twinlens.training.evaluate.frozen import MaskedLikeness, knn_votes, through_masks
from twinlens.training.loop import train
from twinlens.training.metrics import read_metrics

KNN_TRAIN_IMAGES = 3000
KNN_POINTS = 4  # measurements in a run, after the one at the start
DROPPED_SHARE = 0.7  # of the patches, to see how far a ViT's features move
IMAGES_FOLDER = Path(__file__).parents[1] / "docs" / "images"


@dataclass(frozen=True)
class Run:
    name: str
    flags: dict = field(default_factory=dict)  # of twinlens.pretrain
    library: str = "twinlens"


@dataclass(frozen=True)
class Images:
    pool: WholeCache
    neighbours: tuple[np.ndarray, np.ndarray]  # square pixels, and class numbers
    test: tuple[np.ndarray, np.ndarray]

    def knn(self, embed: Callable[[np.ndarray], np.ndarray], temperature: float) -> float:
        (learnt, labels), (scored, truth) = self.neighbours, self.test
        votes = knn_votes(embed(learnt), labels, embed(scored), temperature=temperature)
        return float((votes.argmax(dim=1).numpy() == truth).mean())


def parser(description: str) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument("data", type=Path, help="a set with pool/, truth.csv and test/CLASS/")
    arguments.add_argument("results", type=Path, help="the folder for the results")
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--steps", type=int, help="default: the recipe's length")
    arguments.add_argument("--jobs", type=int, default=1, help="runs at once, on one core each")
    arguments.add_argument("--only", nargs="+", default=[""], help="runs whose names start so")
    arguments.add_argument("--plot", action="store_true", help="also draw into docs/images")
    return arguments


def run_all(runs: Sequence[Run], chosen: argparse.Namespace) -> None:
    """What `parser` was told to run, and has no result yet."""
    length = {"steps": chosen.steps} if chosen.steps else {}
    jobs = [
        (chosen.data, chosen.results, Run(run.name, length | run.flags, run.library), seed)
        for seed in range(chosen.seeds)
        for run in runs
        if run.name.startswith(tuple(chosen.only))
        and not _path(chosen.results, run.name, seed).exists()
    ]
    for _, results, run, _ in jobs:  # so that the processes find the images decoded
        images_for(chosen.data, results, resolved_recipe(PretrainSettings("", out="", **run.flags)))
    in_parallel(run_once, jobs, chosen.jobs)


def run_once(data: Path, results: Path, run: Run, seed: int) -> None:
    """In fp32, on the GPU if there is one."""
    settings = PretrainSettings(data / "pool", out="", seed=seed, log_every=50, **run.flags)
    recipe = resolved_recipe(settings)
    images = images_for(data, results, recipe)
    plan = training_plan(settings, recipe, len(images.pool), "")
    if run.library == "lightly":
        from lightly_methods import train_with_lightly as train_one
    else:
        train_one = _train_with_twinlens
    started = time.process_time()
    with choose_hardware("fp32").in_use() as hardware:
        result = train_one(settings, recipe, plan, images, hardware)
    facts = {"steps": plan.steps, "hardware": str(hardware), "flags": run.flags}
    facts["cpu_seconds"] = time.process_time() - started
    write_json(_path(results, run.name, seed), result | facts)


def _train_with_twinlens(settings, recipe, plan, images, hardware) -> dict:
    """`pretrain`'s own parts, without its report, on images that are decoded once for all runs."""
    encoder = starting_encoder(recipe, settings.seed)
    method = method_for(settings, recipe, encoder, plan.image_count)
    pooling = recipe.encoder.features if encoder.patch_size else "cls"
    saved = method.result_encoder.with_spec(pooling=pooling)

    def embed(pixels: np.ndarray) -> np.ndarray:
        source = FromCache(pixels.__getitem__, np.arange(len(pixels)))
        return embed_while_training(saved, source, hardware)

    def watch(done: int, steps: int) -> None:
        if done % max(steps // KNN_POINTS, 1) == 0 or done == steps:
            knn.append((done, images.knn(embed, recipe.knn_temperature)))

    knn = [(0, images.knn(embed, recipe.knn_temperature))]
    source = PixelBatches(
        images.pool,
        method.views,
        plan.batch_size,
        settings.seed,
        hardware.device,
        encoder.patch_size,
    )
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "metrics.jsonl")
        trained = train(method, source, plan, hardware, settings, None, metrics, [watch])
        result = {"knn": knn, "metrics": read_metrics(metrics), "collapse": trained.collapse}
    if encoder.patch_size:
        pixels = images.test[0]
        network = through_masks([freeze(saved, hardware)], hardware, DROPPED_SHARE, settings.seed)
        (masked,) = network(PixelBatch(np.arange(len(pixels)), [pixels], []))
        result["masked"] = asdict(MaskedLikeness.of(embed(pixels), masked))
    return result


def images_for(data: Path, results: Path, recipe: Recipe) -> Images:
    square = Preprocessing(recipe.size, "crop", recipe.crop_fraction)
    return _prepared(LabelledSet(data.resolve()), results / "cache", recipe.stored_side, square)


@functools.cache
def _prepared(data: LabelledSet, cache: Path, stored_side: int, square: Preprocessing) -> Images:
    reading, classes = ReadingSettings(strict=True), sorted(set(data.truth.values()))

    def labelled(name: str, images: list, label_of: Callable) -> tuple[np.ndarray, np.ndarray]:
        pixels = prepare(images, cache / name, [square], reading).pixels[0].read(slice(None))
        return pixels, np.array([classes.index(label_of(image.name)) for image in images])

    pool, test = (find_images([data.root / name], reading).images for name in ("pool", "test"))
    return Images(
        prepare_whole(pool, cache / "pool", Preprocessing(stored_side), reading).pixels,
        labelled("neighbours", pool[:KNN_TRAIN_IMAGES], data.truth.__getitem__),
        labelled("test", test, lambda name: Path(name).parent.name),
    )


def _path(results: Path, name: str, seed: int) -> Path:
    return results / f"{name}.{seed}.json"


def read_results(results: Path, name: str) -> list[dict]:
    """One for each seed."""
    return [json.loads(path.read_text()) for path in sorted(results.glob(f"{name}.?.json"))]


def final_knn(found: list[dict]) -> list[float]:
    return [each["knn"][-1][1] for each in found]


def knn_cell(found: list[dict]) -> str:
    return mean_and_spread(final_knn(found)) if found else ""


def last(found: list[dict], key: str) -> float:
    """The mean over the seeds of the last step's value."""
    return statistics.fmean(each["metrics"][-1][key] for each in found)


def curve(found: list[dict], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and the mean over the seeds."""
    if key == "knn":
        return (np.mean([each["knn"] for each in found], axis=0) * [1, 100]).T
    points = [[(line["step"], line[key]) for line in each["metrics"]] for each in found]
    return np.mean(points, axis=0).T


def panels(*titles: str, x_label: str = "Step"):
    """A figure with one plot for each title, side by side."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure, grid = plt.subplots(
        1, len(titles), figsize=(3.2 * len(titles) + 1.2, 3.8), layout="constrained", squeeze=False
    )
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set(title=title, xlabel=x_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, grid[0]


def save_plot(figure, name: str) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if labels:
        figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    IMAGES_FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(IMAGES_FOLDER / f"{name}.png", dpi=100)
