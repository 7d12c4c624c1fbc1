"""The encoder that `fit` starts from: the run's own, the user's, or the best default here."""

from dataclasses import replace
from typing import Any

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import START
from twinlens.core.settings.values import DEFAULT_ENCODER, GPU_ENCODER, PathLike
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze
from twinlens.errors import TwinlensError
from twinlens.model.loading import load
from twinlens.questions.base import Question
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.record import RunRecord
from twinlens.training.acceleration import free_bytes
from twinlens.training.adapt.start import Start
from twinlens.training.tune.account import saw_labels

# Stored pixels and tokens may take half of it. The rest is for a step, its recording, and the
# copies of the weights and the moments that the rehearsal compares.
_GPU_ENCODER_BYTES = 10e9


def load_start(
    settings: FitSettings,
    question: Question[Any, Any],
    earlier: RunRecord | None,
    hardware: Hardware,
) -> tuple[Start, PathLike, list[str]]:
    """With the --encoder that gives it, and what the plan is to say of that."""
    name, why = settings.encoder, list[str]()
    if earlier and earlier.encoders:  # its own copy: --encoder may have named the run it replaced
        encoder = load(RunFolder(settings.out).encoders / earlier.encoders[0].name).encoder
        name = name or earlier.encoder
    elif name is None:
        encoder, name, why = _default(question, hardware)
    elif saw_labels(encoder := load(name).encoder):
        encoder = _without_labels(name) or encoder
    if count := len(encoder.spec.taught):
        console.say(
            f"The labels of {count:,} images trained this encoder, so none of them is scored."
        )
    # Unless it is asked for, `predict` does not use int8, and its labels must be those of the run.
    precision = earlier.plan.precision if earlier and earlier.plan else settings.precision
    kept = hardware if precision == "int8" else replace(hardware, int8=False)
    return Start(encoder, freeze(encoder, kept), kept, hardware), name, why


def _default(question: Question[Any, Any], hardware: Hardware) -> tuple[Encoder, str, list[str]]:
    """The larger one only if every process of the job can have it. It was measured only on whole
    images."""
    if hardware.device.type != "cuda" or question.reads_pixels:
        return load(DEFAULT_ENCODER).encoder, DEFAULT_ENCODER, []
    lack = f"needs {_GPU_ENCODER_BYTES / 1e9:g} GB free on the GPU"
    if all(distributed.gather_objects(free_bytes(hardware.device) >= _GPU_ENCODER_BYTES)):
        encoder, lack = None, "could not be loaded"
        try:
            encoder = load(GPU_ENCODER).encoder
        except TwinlensError as error:
            console.warn(str(error))
        if all(distributed.gather_objects(encoder is not None)) and encoder is not None:
            why = (
                f"The GPU has the memory for {GPU_ENCODER}, so the run starts from that. "
                f"--encoder {DEFAULT_ENCODER} is less accurate, and a quarter of the work."
            )
            return encoder, GPU_ENCODER, [why]
    why = f"The run starts from {DEFAULT_ENCODER}, since the more accurate {GPU_ENCODER} {lack}."
    return load(DEFAULT_ENCODER).encoder, DEFAULT_ENCODER, [why]


def _without_labels(run: PathLike) -> Encoder | None:
    """What a run's tuned encoder came from, which the same labels can judge again."""
    if not RunFolder(run).is_run or (tuned := (other := FitRun.open(run)).tuned) is None:
        return None
    console.say(
        f"Starting from the {tuned.parent} encoder of {run}, which saw no labels. Its model "
        "folder has the tuned one."
    )
    return other.model_of(other.encoders[tuned.parent or START]).encoder
