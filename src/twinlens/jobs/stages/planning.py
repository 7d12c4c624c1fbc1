"""The last steps before the run folder is claimed: the encoder, the plan and the disk."""

from dataclasses import replace
from pathlib import Path

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.settings.values import PathLike
from twinlens.core.system import console, distributed, storage
from twinlens.core.system.hardware import Hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze
from twinlens.errors import InputError
from twinlens.jobs.stages.inputs import Inputs
from twinlens.model.loading import load
from twinlens.model.model import whole_patches
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.pages.plan import choices
from twinlens.questions.base import Tunable
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.record import RunRecord
from twinlens.training.adapt.budget import disk_bytes
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.planning import Planner
from twinlens.training.adapt.start import Start
from twinlens.training.tune.account import saw_labels, warn_if_tuned


def load_start(
    settings: FitSettings, folder: RunFolder, earlier: RunRecord | None, hardware: Hardware
) -> Start:
    """An unfinished run has its own copy, for --encoder may have named the run that it replaced."""
    own = earlier and earlier.encoders and folder.encoders / earlier.encoders[0].name
    encoder = load(own or settings.encoder).encoder
    if saw_labels(encoder) and not own:
        encoder = _without_labels(settings.encoder) or encoder
    warn_if_tuned(encoder)
    # Unless it is asked for, `predict` does not use int8, and its labels must be those of the run.
    precision = earlier.plan.precision if earlier and earlier.plan else settings.precision
    kept = hardware if precision == "int8" else replace(hardware, int8=False)
    return Start(encoder, freeze(encoder, kept), kept, hardware)


def _without_labels(run: PathLike) -> Encoder | None:
    """What a run's tuned encoder came from, which the same labels can judge again."""
    if not RunFolder(run).is_run or (tuned := (other := FitRun.open(run)).tuned) is None:
        return None
    console.say(
        f"Starting from the {tuned.parent} encoder of {run}, which saw no labels. Its model "
        "folder has the tuned one."
    )
    return other.model_of(other.encoders[tuned.parent or START]).encoder


def make_plan(settings: FitSettings, inputs: Inputs, start: Start, watch: Stopwatch) -> FitPlan:
    held_out, labels = inputs.held_out, inputs.examples.train
    learnable = [image for image in inputs.found.images if image.key not in held_out]
    count = len({image.key for image in learnable} | {item.image.place for item in labels})

    is_tunable = isinstance(inputs.examples.question, Tunable)

    def choose(asked: FitSettings) -> FitPlan:
        size, start_size = (
            given and whole_patches(given, start.encoder)
            for given in (asked.size, asked.start_size)
        )
        whole = replace(asked, size=size, start_size=start_size)
        plan = Planner(whole, start, inputs.survey, learnable).choose(
            [item.answer if is_tunable else None for item in labels],
            count,
            len(inputs.found.images),
            watch,
        )
        return plan if asked.steps == settings.steps else replace(plan, grounds=None)

    question, typical = inputs.examples.question, inputs.survey.median_size
    with watch.stage("planning"):
        plan = (
            question.plan(settings, start.encoder, typical, choose)
            if distributed.is_first()
            else None
        )
        plan = distributed.broadcast(plan)
    assert plan is not None
    if settings.keep and ADAPTED in ENCODERS_OF[settings.keep] and not plan.steps:
        raise InputError(f"--keep {settings.keep} needs training, for which --time is too short.")
    _require_room(plan, settings, start.pooled(plan), len(inputs.found.images))
    return replace(plan, start_saw_labels=saw_labels(start.encoder))


def announce(plan: FitPlan, inputs: Inputs, start: Start, method: MethodName) -> None:
    images, labels = len(inputs.found.images), len(inputs.examples.train)
    console.say(f"{images:,} images, {labels:,} labels. {start.described(plan)}.")
    if start.hardware.int8:
        console.say("predict gives this run's very labels only with --precision int8 too.")
    for line in (*inputs.survey.notices, *choices(plan)):
        console.say(line)
    if plan.steps and method == "instdisc":  # benchmarks/fit_methods.py measures each method
        console.warn(
            "--method instdisc is known to harm the encoder in fit. On satellite tiles it "
            "collapsed. Leave --method out, unless you study it."
        )


def _require_room(plan: FitPlan, settings: FitSettings, start: Start, count: int) -> None:
    sizes, token_bytes = (plan.size, plan.start_size), start.token_bytes(plan.size, plan.blocks)
    cache, kept = disk_bytes(count, sizes, plan.train_images, token_bytes, start.encoder.width)
    smaller = "give a smaller --size or --train-images."
    if cache > settings.cache_gb * 1e9:
        raise InputError(
            f"Pixels and tokens need {cache / 1e9:.2g} GB of disk while the run lasts, and "
            f"--cache-gb is {settings.cache_gb:g}. Raise it, or {smaller}"
        )
    # The encoders, the model and the checkpoints.
    weights = 8 * sum(parameter.nbytes for parameter in start.encoder.parameters())
    out, remedy = Path(settings.out).expanduser(), f"Choose an --out on a larger disk, or {smaller}"
    storage.require_free_space(out, cache + kept + weights, "This run", remedy)
