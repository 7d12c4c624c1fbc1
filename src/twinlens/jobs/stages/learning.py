"""The long stages of `fit`. Each skips what the run's record has as done."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.settings.values import as_json, as_paths
from twinlens.core.system import console, distributed, storage
from twinlens.core.system.hardware import Hardware, to_device
from twinlens.data.cache import preparing
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.cache.resident import fits_on, resident
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import PixelBatch, Preprocessing
from twinlens.encoders.embedding import (
    FromCache,
    InMemory,
    Network,
    OnDisk,
    embed,
    outputs_of,
    through,
)
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import require_enough, require_others
from twinlens.jobs.stages.planning import Inputs
from twinlens.jobs.stages.revising import restart
from twinlens.model.answering import ImageReader, in_tiles
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.model.spaces.features import sample_positions
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import Flags, RunEncoder
from twinlens.training.adapt import adapting
from twinlens.training.adapt.adapting import train_top
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.start import Start, TokenCache, to_tokens
from twinlens.training.timed import Clock

# A few axes dominate the embeddings of unfamiliar images, and this evens them out. It is the same
# for all of a run's encoders, or the verdict would credit it to the training.
_WHITENING = 0.4


@dataclass(frozen=True)
class Pixels:
    for_start: PixelCache
    for_training: PixelCache
    training_rows: np.ndarray
    images: list[ImageRef]


def prepare(
    run: FitRun, settings: FitSettings, inputs: Inputs, start: Start, plan: FitPlan
) -> Pixels:
    """Decode every image once, at both sizes. From here on the run holds work."""
    shown, held_out, examples = inputs.survey.shown, inputs.held_out, inputs.examples
    sizes = [replace(shown, size=n, resize=settings.resize) for n in (plan.start_size, plan.size)]
    images, share = inputs.found.images, preparing.JobShare.of_job()
    prepared = preparing.prepare(
        images, run.folder.cache, sizes, settings, share, run.folder.thumbnails
    )
    lost = {each.name for each in prepared.skipped} | inputs.unreadable
    readable = prepared.within(inputs.found)
    keys = {image.key for image in readable.images}
    require_enough(
        examples, (e for e in examples.train if e.image.key in keys or e.image.name not in lost)
    )
    if len(keys) < 2:
        raise InputError(f"All the images are copies of {images[0].name}. Give images that differ.")
    require_others(len(keys & held_out), len(keys))
    if (copies := len(readable.images) - len(keys)) and not run.record.fingerprint:
        console.say(f"Exact copies of other images get the same answers: {copies:,} here.")
    is_new = not run.record.reached("prepared")
    run.adopt(readable, prepared.facts, prepared.fingerprint, held_out)
    if is_new and distributed.is_first() and run.log.steps:  # of the run that this one replaces
        restart(run, settings)
    if not run.record.encoders:
        whitening = 0 if plan.familiar else _WHITENING
        run.add_encoder(
            RunEncoder(START, replace(sizes[0], tile=plan.tile), whitening), start.encoder
        )
    if not run.record.reached("trained"):
        resolved, hardware = _resolved(settings, plan, start, shown), start.described(plan)
        run.update("prepared", plan=plan, resolved=resolved, hardware=hardware)
    # By the manifest, since --test may have been edited after the tokens were stored.
    roles = [each.role for each in run.manifest.entries] if distributed.is_first() else []
    learnable = distributed.broadcast(np.flatnonzero([role == "learnt" for role in roles]))
    sample = sample_positions(len(learnable), plan.train_images, settings.seed)
    return Pixels(prepared.pixels[0], prepared.pixels[1], learnable[sample], readable.images)


def _resolved(settings: FitSettings, plan: FitPlan, start: Start, shown: Preprocessing) -> Flags:
    """The flags that repeat the automatic choices."""
    method = adapting.method_settings(settings, plan, plan.train_images)
    chosen = {k: v for k, v in dataclasses.asdict(plan).items() if hasattr(settings, k)}
    if plan.steps and start.fastest != start.hardware:
        chosen["precision"] = "auto"  # no other value trains in int8 and embeds in fp32
    return as_json(dataclasses.asdict(settings) | chosen) | {
        "images": [os.fspath(path) for path in as_paths(settings.images)],
        "value_range": shown.value_range and list(shown.value_range),
        "train_images": plan.train_images or None,
        "lr": adapting.optimisation(plan, settings).lr,
        "prototypes": getattr(method, "prototypes", None),
    }


def embed_start(run: FitRun, start: Start, pixels: Pixels, reading: ReadingSettings) -> None:
    """Unless training is at the same size, and its tokens give these embeddings for less."""
    if not run.plan.steps or run.plan.start_size != run.plan.size:
        source = FromCache(pixels.for_start.read, np.arange(len(pixels.for_start)))
        network, paths = through([start.frozen], start.hardware), [run.folder.embeddings_of(START)]
        if tile := run.plan.tile:
            reader = ImageReader(
                [start.frozen],
                [run.start.preprocessing],
                replace(reading, strict=True),
                start.hardware,
            )
            network, source = in_tiles(reader, pixels.images, tile), replace(source, read=None)
        fill(run, start, "Embedding with the starting encoder", network, source, paths)


def cache_tokens(run: FitRun, start: Start, pixels: Pixels) -> TokenCache:
    """What the frozen blocks make of each training image, and its starting features.

    If the tokens fit on the device, every process makes them all, and a restart does so again.
    """
    cache, rows, hardware = pixels.for_training, pixels.training_rows, start.hardware
    squares = resident(lambda some: cache.read(rows[some]), len(rows), hardware.device)
    source, network = FromCache(squares, np.arange(len(rows))), to_tokens(start, run.plan)
    caption = "Running the frozen blocks"
    size = len(rows) * start.token_bytes(run.plan.size, run.plan.blocks)
    if distributed.largest(not fits_on(hardware.device, size))[0]:
        paths = [run.folder.cache / "tokens.npy", run.folder.cache / "features.npy"]
        fill(run, start, caption, network, source, paths)
        stored, features = map(DiskArray.open, paths)
        return TokenCache(cache, rows, squares, stored.read, features)

    def keeping(read: PixelBatch) -> Sequence[torch.Tensor | np.ndarray]:
        tokens, features = network(read)
        held[int(read.positions[0]) :][: len(tokens)] = to_device(tokens, hardware.device)
        return [features]

    with run.timing("embedding"):
        first = torch.from_numpy(_sample(network, source, hardware)[0])
        held = torch.empty(len(rows), *first.shape[1:], dtype=first.dtype, device=hardware.device)
        found = embed(keeping, source, InMemory(start.encoder.width), hardware, caption)
    return TokenCache(cache, rows, squares, held, found.embeddings)


def adapt(run: FitRun, settings: FitSettings, start: Start, tokens: TokenCache) -> Encoder:
    if run.adapted is not None and run.record.reached("trained"):
        return run.model_of(run.adapted).encoder
    plan, folder, watch = run.plan, run.folder, run.watch
    assert watch is not None
    allowed, later = settings.seconds + plan.extra_seconds, plan.finishing_seconds
    clock = Clock(lambda: watch.seconds, run.update, allowed, later + plan.tuning_seconds)
    adapted = train_top(settings, plan, start, tokens, run.record.fingerprint, clock, folder)
    if adapted.prototypes is not None and distributed.is_first():
        storage.write_arrays(folder.prototypes, prototypes=adapted.prototypes)
    result, smaller = adapted.training, replace(run.start.preprocessing, size=plan.size)
    entry = RunEncoder(ADAPTED, smaller, run.start.whitening, parent=START, trained=True)
    run.add_encoder(entry, adapted.encoder)
    if plan.start_size != plan.size:
        run.add_encoder(replace(entry, name=UNADAPTED, trained=False))
    resolved = run.record.resolved | {"steps": result.steps}
    run.update("trained", training=result, risks=adapted.risks, resolved=resolved)
    return adapted.encoder


def embed_adapted(run: FitRun, start: Start, adapted: Encoder, tokens: TokenCache) -> None:
    """Every image with the adapted encoder, and with the start at the same size."""
    paths = [run.folder.embeddings_of(name) for name in (ADAPTED, run.control or START)]
    source = FromCache(None, np.arange(len(tokens.pixels)))
    network = tokens.through_both(start, adapted, run.plan)
    fill(run, start, "Embedding with the adapted encoder", network, source, paths)
    tokens.release()


def fill(
    run: FitRun, start: Start, caption: str, network: Network, source: FromCache, paths: list[Path]
) -> None:
    """An array for each of the network's outputs, continued from where the record has them."""
    names = [path.relative_to(run.folder.path).as_posix() for path in paths]

    def note(done: int) -> None:
        run.update(filled=run.record.filled | dict.fromkeys(names, done))

    with run.timing("embedding"):
        sample = _sample(network, source, start.hardware)
        done = min(run.record.filled.get(name, 0) for name in names)
        embed(network, source, OnDisk(paths, sample, done, note), start.hardware, caption)


def _sample(network: Network, source: FromCache, hardware: Hardware) -> list[np.ndarray]:
    """The outputs for the first image, which show their shapes and types."""
    return next(outputs_of(network, source.batches(np.arange(1), 1, hardware.device), hardware))[1]
