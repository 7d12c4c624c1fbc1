"""The long stages of `fit`. Each skips what the run's record has as done."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.system import distributed, storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.encoders.embedding import FromCache, Network, OnDisk, embed, through
from twinlens.encoders.encoder import Encoder
from twinlens.jobs.stages.preparing import Pixels
from twinlens.model.answering import ImageReader, in_tiles
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.pages.plan import training_notices
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import RunEncoder
from twinlens.training.adapt.adapting import train_top
from twinlens.training.adapt.start import Start, TokenCache, to_tokens
from twinlens.training.timed import Clock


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
            network = in_tiles(reader, pixels.images, tile)
        fill(run, start, "Embedding with the starting encoder", network, source, paths)


def cache_tokens(run: FitRun, start: Start, pixels: Pixels) -> TokenCache:
    """Store what the frozen blocks make of each training image, and its starting features."""
    paths = [run.folder.cache / "tokens.npy", run.folder.cache / "features.npy"]
    source = FromCache(pixels.for_training.read, pixels.training_rows)
    fill(run, start, "Running the frozen blocks", to_tokens(start, run.plan), source, paths)
    return TokenCache(pixels.for_training, pixels.training_rows, *map(DiskArray.open, paths))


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
    notices = training_notices(result)
    resolved = run.record.resolved | {"steps": result.steps}
    run.update("trained", training=result, risks=adapted.risks, notices=notices, resolved=resolved)
    return adapted.encoder


def embed_adapted(run: FitRun, start: Start, adapted: Encoder, tokens: TokenCache) -> None:
    """Every image with the adapted encoder, and with the start at the same size."""
    paths = [run.folder.embeddings_of(name) for name in (ADAPTED, run.control or START)]
    source = FromCache(tokens.pixels.read, np.arange(len(tokens.pixels)))
    network = tokens.through_both(start, adapted, run.plan)
    fill(run, start, "Embedding with the adapted encoder", network, source, paths)


def fill(
    run: FitRun, start: Start, caption: str, network: Network, source: FromCache, paths: list[Path]
) -> None:
    """An array for each of the network's outputs, continued from where the record has them."""
    names = [path.relative_to(run.folder.path).as_posix() for path in paths]

    def note(done: int) -> None:
        run.update(filled=run.record.filled | dict.fromkeys(names, done))

    with run.timing("embedding"):
        sample = network(next(source.batches(np.arange(1), 1)))
        done = min(run.record.filled.get(name, 0) for name in names)
        embed(network, source, OnDisk(paths, sample, done, note), start.hardware, caption)
