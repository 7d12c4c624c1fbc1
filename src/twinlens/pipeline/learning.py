"""The long stages of `fit`. Each skips what the run's record has as done."""

import dataclasses
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twinlens.adaptation import recipe
from twinlens.adaptation.adapting import train_top
from twinlens.adaptation.plan import FitPlan, most_useful_steps
from twinlens.adaptation.start import Start, TokenCache, to_tokens
from twinlens.adaptation.timing import Pace
from twinlens.cache import preparing
from twinlens.cache.arrays import DiskArray
from twinlens.cache.stores import PixelCache
from twinlens.datasets.sources import ImageRef
from twinlens.embedding.loop import Network, embed, through
from twinlens.embedding.outputs import OnDisk
from twinlens.embedding.pixels import FromCache
from twinlens.encoders.encoder import Encoder
from twinlens.images.preprocessing import Preprocessing
from twinlens.patches.tiles import ImageReader, in_tiles
from twinlens.pipeline.inputs import Inputs
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import RunEncoder
from twinlens.settings.fit import FitSettings
from twinlens.settings.reading import ReadingSettings
from twinlens.settings.refit import ADAPTED, START
from twinlens.settings.values import as_json, as_paths
from twinlens.spaces.by_encoder import UNADAPTED
from twinlens.spaces.features import sample_positions
from twinlens.system import console, distributed, storage

# A few axes dominate the embeddings of unfamiliar images, and this evens them out. It is the same
# for all of a run's encoders, or the verdict would credit it to the training.
_WHITENING = 0.4
_SECONDS_UNSAVED = 15.0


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
    images, share = inputs.found.images, preparing.Share.of_job()
    prepared = preparing.prepare(images, run.folder.cache, sizes, settings, share, True)
    lost = {each.name for each in prepared.skipped} | inputs.unreadable
    examples.require_enough([item for item in examples.train if item.image.name not in lost])
    readable = prepared.within(inputs.found)
    run.adopt(readable, prepared.facts, prepared.fingerprint, held_out)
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


def _resolved(
    settings: FitSettings, plan: FitPlan, start: Start, shown: Preprocessing
) -> dict[str, object]:
    """The flags that repeat the automatic choices."""
    method = recipe.method_settings(settings, plan, plan.train_images)
    chosen = {k: v for k, v in dataclasses.asdict(plan).items() if hasattr(settings, k)}
    if plan.steps and start.fastest != start.hardware:
        chosen["precision"] = "auto"  # no other value trains in int8 and embeds in fp32
    return as_json(dataclasses.asdict(settings) | chosen) | {
        "images": [os.fspath(path) for path in as_paths(settings.images)],
        "value_range": shown.value_range and list(shown.value_range),
        "train_images": plan.train_images or None,
        "lr": recipe.optimisation(plan, settings).lr,
        "prototypes": getattr(method, "prototypes", None),
    }
