"""gpu_check.py's timings: twinlens beside tuned peers, which take turns in one process."""

import time
from collections.abc import Callable
from pathlib import Path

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
from twinlens.training.batches import DataClock, PixelBatches
from twinlens.training.loop import train

# The batch, the images' sizes and the timed steps. A loader's workers deliver in bursts, so the
# steps span several rounds of them.
TRAINING = {
    "simsiam-cifar": (512, [(32, 32)], 90),
    "msn-imagenet": (128, [(500, 375), (375, 500), (500, 333)], 45),
}
_ENOUGH_MEMORY = 30e9  # for MSN's batch; a smaller card gets a quarter of it
WHOLE = "{:,.0f}"


class Window:
    """The speed, and the share of it spent on data, of the steps after the first few."""

    def __init__(self, warm_up: int, steps: int, device: torch.device) -> None:
        self._ends, self._marks, self._device = (warm_up, warm_up + steps), [], device

    def tick(self, done: int, waiting: DataClock) -> None:
        if done in self._ends:
            torch.get_device_module(self._device).synchronize()
            self._marks.append((time.perf_counter(), waiting.seconds))

    def result(self, batch: int) -> tuple[float, float]:
        seconds, waited = np.subtract(*self._marks[::-1])
        return batch * (self._ends[1] - self._ends[0]) / seconds, waited / seconds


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


def training(options, scratch: Path) -> None:
    device, rows = choose_hardware().device, []
    workers = _loader_workers(options)
    for name, (batch, sizes, steps) in TRAINING.items():
        warm_up = 2 * workers + 3  # until a loader's head start is used up
        if options.tiny:
            batch, steps, warm_up = 2, 1, 1
        elif name.startswith("msn") and torch.cuda.mem_get_info()[1] < _ENOUGH_MEMORY:
            batch //= 4
        write_images(scratch / name, 8 * batch, sizes)
        flags = {"recipe": name, "batch_size": batch, "steps": warm_up + steps}
        settings = PretrainSettings(scratch / name, out=scratch / f"{name}-run", **flags)
        recipe = resolved_recipe(settings)
        images = find_images([scratch / name], settings).images
        stored = Preprocessing(recipe.stored_side)
        pixels = prepare_whole(images, settings.out / "cache", stored, settings).pixels

        def timed(contender: Callable, *more, shape=(warm_up, steps, device), batch=batch):
            window = Window(*shape)
            contender(window, *more)
            return window.result(batch)

        turns = [
            (timed(_twinlens, settings, pixels), timed(_lightly, settings, pixels, workers))
            for _ in range(options.rounds)
        ]
        (ours, our_waits), (theirs, their_waits) = np.transpose(turns, (1, 2, 0))
        waits = (f"{np.median(each):.1%}" for each in (our_waits, their_waits))
        cells = [with_range(ours, WHOLE), with_range(theirs, WHOLE), ratio(ours, theirs), *waits]
        rows.append([f"`{name}`, batch {batch}", *cells])
    header = ["Training, images/s (range)", "twinlens", f"Tuned lightly, {workers} workers"]
    print_table([*header, "twinlens is", "On data: twinlens", "lightly"], rows)


def _twinlens(window: Window, settings: PretrainSettings, pixels) -> None:
    recipe = resolved_recipe(settings)
    encoder, plan = starting_encoder(recipe, 0), training_plan(settings, recipe, len(pixels), "")
    method = method_for(settings, recipe, encoder, len(pixels))
    with choose_hardware().in_use() as hardware:
        batch, patch = plan.batch_size, encoder.patch_size
        source = PixelBatches(pixels, method.views, batch, 0, hardware.device, patch)
        observers = [lambda done, _: window.tick(done, source.waiting)]
        train(method, source, plan, hardware, settings, None, settings.out / "log", observers)


def _lightly(window: Window, settings: PretrainSettings, pixels, workers: int) -> None:
    """From the same decoded images, held in memory, and in one long epoch."""
    import speed_lightly

    decoded, batch = pixels.images(slice(None)), settings.batch_size
    transform = speed_lightly.MODELS[settings.recipe].transform
    dataset = speed_lightly.Decoded(decoded, transform, batch * settings.steps)
    with choose_hardware().in_use():
        speed_lightly.train(settings.recipe, dataset, batch, settings.steps, True, workers, window)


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
    header = ["Embedding, images/s (range)", "twinlens", f"Tuned transformers, {workers} workers"]
    cells = [*(with_range(each, WHOLE) for each in speeds.values()), ratio(*speeds.values())]
    print_table([*header, "twinlens is"], [[f"{len(paths):,} JPEGs of 500 × 375", *cells]])


class _Collate:
    def __init__(self, processor) -> None:
        self._processor = processor

    def __call__(self, paths: list[Path]) -> torch.Tensor:
        images = [Image.open(path).convert("RGB") for path in paths]
        return self._processor(images=images, return_tensors="pt").pixel_values


def _loader_workers(options) -> int:
    return 0 if options.tiny else max(joblib.cpu_count() - 1, 1)
