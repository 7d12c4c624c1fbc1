"""The long stages of `fit`. Each skips what the run's record has as done."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.system import console, distributed, storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.encoders.embedding import FromCache, Network, OnDisk, embed, through
from twinlens.encoders.encoder import Encoder
from twinlens.jobs.stages.preparing import Pixels
from twinlens.model.patches.tiles import ImageReader, in_tiles
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import RunEncoder
from twinlens.training.adapt.adapting import train_top
from twinlens.training.adapt.plan import most_useful_steps
from twinlens.training.adapt.start import Start, TokenCache, to_tokens
from twinlens.training.adapt.timing import Pace

_SECONDS_UNSAVED = 15.0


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
    plan, folder, pace = run.plan, run.folder, _pace(run, settings, len(tokens.rows))

    def note_time(*_: int) -> None:
        """So that a restart does not get it again."""
        if run.watch and run.watch.seconds > sum(run.record.seconds.values()) + _SECONDS_UNSAVED:
            run.update()

    def tell_plateau(step: int) -> None:
        console.say(said := _plateau_text(2 * step))
        run.update(notices=[said])

    files = run.record.fingerprint, folder.checkpoints, folder.metrics
    adapted = train_top(settings, plan, start, tokens, *files, [note_time], pace, tell_plateau)
    if adapted.prototypes is not None and distributed.is_first():
        storage.write_arrays(folder.prototypes, prototypes=adapted.prototypes)
    result, smaller = adapted.training, replace(run.start.preprocessing, size=plan.size)
    entry = RunEncoder(ADAPTED, smaller, run.start.whitening, parent=START, trained=True)
    run.add_encoder(entry, adapted.encoder)
    if plan.start_size != plan.size:
        run.add_encoder(replace(entry, name=UNADAPTED, trained=False))
    cut = "Training was cut short to keep --time, so --steps repeats it only roughly."
    # A restart may have gone back to before the plateau.
    notices = [each for each in run.record.notices if each == _plateau_text(result.steps)]
    notices += [cut] * bool(pace and pace.was_cut)
    if pace and result.steps == most_useful_steps(len(tokens.rows), plan.batch_size):
        notices.append("Training ended early, since more passes over these images would not help.")
    notices += filter(None, [result.advice])
    resolved = run.record.resolved | {"steps": result.steps}
    run.update("trained", training=result, risks=adapted.risks, notices=notices, resolved=resolved)
    return adapted.encoder


def _plateau_text(steps: int) -> str:
    return f"Training stopped helping by step {steps // 2:,}, so it ends early, at {steps:,}."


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


def _pace(run: FitRun, settings: FitSettings, images: int) -> Pace | None:
    plan, watch = run.plan, run.watch
    if settings.steps is not None or watch is None:
        return None
    whole, most = settings.seconds + plan.extra_seconds, most_useful_steps(images, plan.batch_size)
    later = plan.finishing_seconds + plan.tuning_seconds + plan.start_seconds
    return Pace(lambda: whole - watch.seconds - later, whole, most)
