"""gpu_check.py's timings: twinlens beside tuned peers, which take turns in one process."""

import json
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import torch
from PIL import Image
from processes import print_table, ratio, with_range

import twinlens
from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.cache.preparing import prepare_whole
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.jobs.stages.pretraining import (
    method_for,
    resolved_recipe,
    starting_encoder,
    training_plan,
)
from twinlens.training import replay
from twinlens.training.batches import PixelBatches
from twinlens.training.feeding import Packet, ReadAhead
from twinlens.training.loop import train
from twinlens.training.metrics import read_metrics

FIT = "fit"  # its step, with the small encoder at 224 px
# The batch, the images' sizes, the timed steps, and the milliseconds that are wanted of an H100:
# at most, and at best. A loader's workers deliver in bursts, so the steps span several of those.
TRAINING = {
    "simsiam-cifar": (512, [(32, 32)], 90, "18; 12"),
    "msn-imagenet": (64, [(500, 375), (375, 500), (500, 333)], 45, "40; 25"),
    FIT: (48, [(64, 64)], 90, "14; 6"),
}
WAYS = {
    "ordinary": {"replay": "off", "compile": "off"},
    "replayed": {"compile": "off"},
    "compiled too": {"compile": "on"},
}
# Between the ordinary and the replayed losses of the first 20 steps. Compiled kernels round anew.
_MOST_APART = {"replayed": 0.02, "compiled too": 0.05}
_ENOUGH_MEMORY = 16e9  # for MSN's batch; a smaller card gets a quarter of it
WHOLE, TENTHS = "{:,.0f}", "{:,.1f}"


class Window:
    """The time of a step, after the first few."""

    def __init__(self, warm_up: int, steps: int, device: torch.device) -> None:
        self._ends, self._marks, self._device = (warm_up, warm_up + steps), [], device

    def tick(self, done: int) -> None:
        if done in self._ends:
            torch.get_device_module(self._device).synchronize()
            self._marks.append(time.perf_counter())

    @property
    def milliseconds(self) -> float:
        return 1000 * (self._marks[1] - self._marks[0]) / (self._ends[1] - self._ends[0])


def write_images(folder: Path, count: int, sizes: list[tuple[int, int]]) -> list[Path]:
    """Blotches with grain, whose JPEGs are about as large as photographs'."""
    folder.mkdir()
    random, paths = np.random.default_rng(0), [folder / f"{n:05d}.jpg" for n in range(count)]
    for number, path in enumerate(paths):
        if number >= 8 * len(sizes):
            path.write_bytes(paths[number % (8 * len(sizes))].read_bytes())
            continue
        coarse = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
        smooth = np.asarray(coarse.resize(sizes[number % len(sizes)], Image.Resampling.BICUBIC))
        grainy = (smooth + random.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(path, quality=90)
    return paths


def training(options, scratch: Path) -> bool:
    """Whether every step that should be replayed was, and with the ordinary steps' losses."""
    device, workers = choose_hardware().device, _loader_workers(options)
    ways = {"ordinary": WAYS["ordinary"], "replayed": WAYS["replayed"]} if options.tiny else WAYS
    speeds, beside, compared = [], [], []
    for name, (batch, sizes, steps, wanted) in TRAINING.items():
        warm_up = 2 * workers + 3  # until a loader's head start is used up
        if options.tiny:
            batch, steps, warm_up = 2, 1, 1
        elif name.startswith("msn") and torch.cuda.mem_get_info()[1] < _ENOUGH_MEMORY:
            batch //= 4
        write_images(scratch / name, 8 * batch, sizes)
        flags = {"batch_size": batch, "steps": warm_up + steps, "log_every": 10}
        job = (_Fit if name == FIT else _Recipe)(options, scratch / name, flags)
        contenders = {way: partial(job.train, way) for way in ways} | job.peers
        found, title = {each: [] for each in contenders}, f"`{name}`, batch {batch}"
        for _ in range(options.rounds):
            for each, contend in contenders.items():
                contend(window := Window(warm_up, steps, device))
                found[each].append(window.milliseconds)
        speeds.append([title, *(with_range(found[way], TENTHS) for way in ways), wanted])
        fastest = min((found[way] for way in ways), key=np.median)
        for peer in job.peers:
            beside.append(
                [title, peer, with_range(found[peer], TENTHS), ratio(found[peer], fastest)]
            )
        for way in list(ways)[1:]:
            apart = np.abs(np.subtract(job.losses[way], job.losses["ordinary"])).max()
            was_replayed = job.replays[way] == flags["steps"] or device.type != "cuda"
            holds = "yes" if was_replayed and apart <= _MOST_APART[way] else "NO"
            compared.append([title, way, str(job.replays[way]), f"{apart:.4f}", holds])
    print_table(["A step, ms (range)", *map(str.capitalize, ways), "Wanted of an H100"], speeds)
    print_table(["A step, ms (range)", "Peer", "Its time", "twinlens's fastest is"], beside)
    print_table(["Against ordinary steps", "Way", "Replays", "Losses apart", "Holds"], compared)
    return all(row[-1] == "yes" for row in compared)


class _Job:
    def __init__(self) -> None:
        self.peers, self.losses, self.replays = {}, {}, {}

    def train(self, way: str, window: Window) -> None:
        real = replay.Replay.__call__
        with mock.patch.object(replay.Replay, "__call__", autospec=True, side_effect=real) as calls:
            metrics = self._train(WAYS[way], lambda done, _: window.tick(done))
        self.replays[way] = calls.call_count
        calls.reset_mock()  # which would keep the graph's memory
        self.losses[way] = [line["loss"] for line in read_metrics(metrics) if line["step"] <= 20]


class _Fit(_Job):
    def __init__(self, options, images: Path, flags: dict) -> None:
        super().__init__()
        self._images, self._metrics = images, images.with_name("fit.jsonl")
        self._flags = flags | {"encoder": options.encoder, "size": 28 if options.tiny else 224}
        self._flags |= {"turns": True, "flips": True, "colour": "mild", "overwrite": True}

    def _train(self, way: dict, observer) -> Path:
        def observed(*arguments):
            return train(*arguments[:5], None, self._metrics, [observer])

        with mock.patch("twinlens.training.timed.train", observed):
            twinlens.fit(self._images, out=self._images.with_name("fit-run"), **self._flags, **way)
        return self._metrics


class _Recipe(_Job):
    """All contenders start from the same decoded images."""

    def __init__(self, options, images: Path, flags: dict) -> None:
        super().__init__()
        out = images.with_name(f"{images.name}-run")
        self._settings = settings = PretrainSettings(images, out=out, recipe=images.name, **flags)
        self._recipe = resolved_recipe(settings)
        found, stored = find_images([images], settings), Preprocessing(self._recipe.stored_side)
        self._pixels = prepare_whole(found.images, out / "cache", stored, settings).pixels
        workers = _loader_workers(options)
        self.peers = {
            f"lightly, {workers} workers": partial(self._with_a_loader, workers),
            "lightly, compiled, views on the card": partial(self._fed, not options.tiny),
        }

    def _source(self, device: torch.device) -> PixelBatches:
        batch, patch = self._settings.batch_size, starting_encoder(self._recipe, 0).patch_size
        return PixelBatches(self._pixels, self._recipe.views, batch, 0, device, patch)

    def _train(self, way: dict, observer) -> Path:
        settings, recipe, count = replace(self._settings, **way), self._recipe, len(self._pixels)
        plan, metrics = training_plan(settings, recipe, count, ""), settings.out / "log"
        method = method_for(settings, recipe, starting_encoder(recipe, 0), count)
        with choose_hardware().in_use() as hardware:
            source = self._source(hardware.device)
            train(method, source, plan, hardware, settings, None, metrics, [observer])
        return metrics

    def _with_a_loader(self, workers: int, window: Window) -> None:
        """The images are held in memory, and make one long epoch."""
        import speed_lightly

        name, batch, steps = self._settings.recipe, self._settings.batch_size, self._settings.steps
        transform = speed_lightly.MODELS[name].transform
        dataset = speed_lightly.Decoded(self._pixels.images(slice(None)), transform, batch * steps)
        with choose_hardware().in_use():
            speed_lightly.train(name, dataset, batch, steps, True, workers, window)

    def _fed(self, compiled: bool, window: Window) -> None:
        """lightly's models never wait for a loader: they get twinlens's views, compiled too."""
        import speed_lightly

        with choose_hardware().in_use() as hardware:
            device, settings = hardware.device, self._settings
            source = self._source(device)
            source.fix_shapes()
            source.render = torch.compile(source.render, dynamic=False, disable=not compiled)

            def read(step: int, _piece: int) -> Packet:
                return Packet(source.arrays(step, slice(None)), device)

            with closing(ReadAhead(read, device)) as ahead:
                packets = (ahead(step, 0) for step in count())
                views = (source.batch(each.opened(each.sent(device)), 0).views for each in packets)
                speed_lightly.train_on(
                    settings.recipe, views, settings.steps, True, window, compiled
                )


def embedding(options, scratch: Path) -> None:
    """From JPEG files to features at 224 px, with the models already loaded."""
    from transformers import AutoImageProcessor, AutoModel

    hardware, workers = choose_hardware(), _loader_workers(options)
    paths = write_images(scratch / "photographs", 4 if options.tiny else 6000, [(500, 375)])
    ours = twinlens.load(options.encoder)
    processor = AutoImageProcessor.from_pretrained(options.encoder)
    model = AutoModel.from_pretrained(options.encoder, dtype=hardware.dtype).to(hardware.device)

    @torch.inference_mode()
    def with_transformers(paths: list[Path]) -> np.ndarray:
        loader = torch.utils.data.DataLoader(
            paths, 64, collate_fn=_Collate(processor), num_workers=workers, pin_memory=workers > 0
        )
        found = [
            model(pixels.to(hardware.device, hardware.dtype, non_blocking=True)).pooler_output
            for pixels in loader
        ]
        return torch.cat(found).float().cpu().numpy()

    speeds = {ours.embed: [], with_transformers: []}
    for embed in speeds:
        embed(paths[:600])
    for _ in range(options.rounds):
        for embed, own in speeds.items():
            started = time.perf_counter()
            own.append(len(embed(paths)) / (time.perf_counter() - started))
    title = f"{len(paths):,} JPEGs of 500 × 375"
    header = ["Embedding, images/s (range)", "twinlens", f"Tuned transformers, {workers} workers"]
    cells = [*(with_range(each, WHOLE) for each in speeds.values()), ratio(*speeds.values())]
    print_table([*header, "twinlens is", "Wanted of an H100"], [[title, *cells, "2×; 6×"]])


def whole_fit(options, scratch: Path) -> None:
    """The command with its defaults and 40 labels, from its start to its end."""
    pool, more = scratch / "tiles", ["--encoder", options.large_encoder]
    if options.eurosat:
        pool, labels = options.eurosat / "pool", options.eurosat / "labels-4-0.csv"
        more = ["--test", options.eurosat / "test"]
    else:
        random, labels = np.random.default_rng(0), scratch / "tiles.csv"
        pool.mkdir()
        for number in range(48 if options.tiny else 10_000):
            tile = random.integers(0, 60, (64, 64, 3)) + np.roll(
                [20 * (number % 10), 0, 90], number % 2
            )
            Image.fromarray(tile.astype(np.uint8)).save(pool / f"{number}.jpg")
        labels.write_text("path,label\n" + "".join(f"tiles/{n}.jpg,c{n % 10}\n" for n in range(40)))
        more += ["--steps", 2, "--size", 28] if options.tiny else []
    words = ["fit", pool, "--labels", labels, "--out", scratch / "whole", *more]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "twinlens", *map(str, words)], check=True, stdout=subprocess.DEVNULL
    )
    seconds = f"{time.perf_counter() - started:.0f} s"
    test = json.loads((scratch / "whole" / "summary.json").read_text()).get("test")
    title = "`eurosat`" if options.eurosat else "Generated tiles, random weights"
    row = [title, seconds, f"{test['accuracy']:.1%}" if test else "", "120 s, 96.5%; 45 s, 97.5%"]
    print_table(["A default fit, 40 labels", "Time", "Test accuracy", "Wanted of an H100"], [row])


class _Collate:
    def __init__(self, processor) -> None:
        self._processor = processor

    def __call__(self, paths: list[Path]) -> torch.Tensor:
        images = [Image.open(path).convert("RGB") for path in paths]
        return self._processor(images=images, return_tensors="pt").pixel_values


def _loader_workers(options) -> int:
    return 0 if options.tiny else max(joblib.cpu_count() - 1, 1)
