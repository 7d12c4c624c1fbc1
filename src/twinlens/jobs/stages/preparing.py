"""Decoding the images once, and taking them as the run's."""

import dataclasses
import os
from dataclasses import dataclass, replace

import numpy as np

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import START
from twinlens.core.settings.values import as_json, as_paths
from twinlens.core.system import console, distributed
from twinlens.data.cache import preparing
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import require_enough, require_others
from twinlens.jobs.stages.inputs import Inputs
from twinlens.jobs.stages.revising import take_edits_or_set_aside
from twinlens.model.spaces.features import sample_positions
from twinlens.runs.examples import Example
from twinlens.runs.exports import keep_earlier_audit
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import Flags, RunEncoder
from twinlens.runs.said import Put, Restart
from twinlens.training.adapt import adapting
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.start import Start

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
    images, share = inputs.found.images, preparing.Share.of_job()
    prepared = preparing.prepare(images, run.folder.cache, sizes, settings, share, True)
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
        console.say(f"{copies:,} images are exact copies of others, and get the same answers.")
    is_new = not run.record.reached("prepared")
    run.adopt(readable, prepared.facts, prepared.fingerprint, held_out)
    if is_new and distributed.is_first() and run.log.steps:  # of the run that this one replaces
        take_edits_or_set_aside(run, settings)
        foreign = [Example(e.image, None) for e in run.said.train if e.image.key not in keys]
        run.log.note(Restart(), Put("teach", foreign))
        keep_earlier_audit(run, run.log.as_saved)
        run.log.save()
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
