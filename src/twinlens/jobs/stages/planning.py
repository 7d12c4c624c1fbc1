"""Before the run folder is claimed: `fit`'s inputs, encoder, plan and disk. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.questions import DEFECTS
from twinlens.core.settings.refit import ADAPTED, WITH_TUNED
from twinlens.core.settings.values import as_paths, flag_name
from twinlens.core.system import console, distributed, storage
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.datasets.discovery import find_images, is_run_folder
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.preprocessing import stream_pixels
from twinlens.data.images.survey import Survey, survey
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import (
    answered,
    asked_by,
    read_examples,
    read_test,
    require_enough,
)
from twinlens.model.model import whole_patches
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.pages.plan import choices
from twinlens.questions.base import Examples, ExampleSource, Tunable, able, question_named
from twinlens.runs.examples import Example
from twinlens.runs.record import RunRecord
from twinlens.runs.run import Run
from twinlens.runs.said import keyed
from twinlens.training.adapt.budget import disk_bytes
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.adapt.planning import Planner
from twinlens.training.adapt.start import Start
from twinlens.training.tune.account import saw_unknown_labels


@dataclass(frozen=True)
class Inputs:
    found: ImageSet
    survey: Survey
    examples: Examples[Any]
    test: Sequence[Example[Any]]  # as given, also those that are examples too
    unreadable: set[str]  # the names of such examples outside IMAGES

    @property
    def held_out(self) -> set[str]:
        """By their keys, and by their places for files whose contents are not known yet."""
        return {each for e in self.examples.test for each in (e.image.key, e.image.place)}


def read_inputs(settings: FitSettings, earlier: RunRecord | None) -> Inputs:
    """A run that continues keeps the bands and the range that it began with."""
    saved = earlier.encoders[0].preprocessing if earlier and earlier.encoders else None
    found = find_images(as_paths(settings.images), settings)
    asked = asked_by(settings)
    if settings.tuning_steps or settings.keep in WITH_TUNED:
        able(asked.question, Tunable, "Training with labels")
    given = [getattr(settings, name) for name in {*settings.sources, "masks", "test"}]
    sources = [path for each in given if each is not None for path in as_paths(each)]
    sources = [path for path in sources if not is_run_folder(str(path))]
    if teaching := question_named(asked.question).own_files(sources, settings):
        found = replace(found, images=[each for each in found.images if each.place not in teaching])
    if not found.images:
        raise InputError("IMAGES holds nothing but the masks. Give the images that they mark.")
    if len(found.images) < 2:
        raise InputError(
            f"There is only one image, {found.images[0].name}, and fit learns from many. Give a "
            "folder with more images, or use twinlens predict to label this one."
        )
    accepted = []
    if earlier:  # what it was once given is not refused now
        said = Run.open(settings.out).said
        if earlier.reached("finished"):  # until then, those may be of a run that it replaced
            accepted = [*said.of_fit.values(), *said.test_of_fit.values()]
        accepted += [*said.known, *said.test.values()] if said.question == asked.question else []
    train = []
    for name in settings.sources:
        source = ExampleSource[Any](
            as_paths(getattr(settings, name)), flag_name(name), found, settings, accepted=accepted
        )
        train = answered(read_examples(asked.question, source))
    require_enough(Examples(asked, train), train)
    test = []
    if settings.test is not None:
        test = read_test(asked.question, settings, found, train, accepted=accepted)
    labelled = keyed(train)
    examples = Examples(asked, train, [each for each in test if each.image.key not in labelled])
    seen = survey(found.images, settings, saved, [each.image for each in train])
    seen = replace(seen, shown=replace(seen.shown, scores_values=asked.question == DEFECTS))
    if examples.test:  # now, and not after the training
        try:
            survey([item.image for item in examples.test], settings, seen.shown)
        except InputError as error:
            raise InputError(f"The --test images cannot be used. {error}") from error
    return Inputs(found, seen, examples, test, _unreadable_outside(examples, found, seen, settings))


def _unreadable_outside(
    examples: Examples[Any], found: ImageSet, seen: Survey, reading: FitSettings
) -> set[str]:
    """The run itself decodes those only after the training, too late for a refusal."""
    own = {image.place for image in found.images}
    items = [*examples.train, *(examples.test if reading.strict else ())]
    outside = [item.image for item in items if item.image.place not in own]
    batches = stream_pixels(outside, [replace(seen.shown, size=8)], reading, 64)
    return {each.name for batch in batches for each in batch.skipped}


def make_plan(
    settings: FitSettings, inputs: Inputs, start: Start, watch: Stopwatch, reasons: Sequence[str]
) -> FitPlan:
    """`reasons` say why it has this start."""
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
    plan, taught = replace(plan, reasons=[*reasons, *plan.reasons]), start.encoder.spec.taught
    return replace(plan, start_saw_labels=saw_unknown_labels(start.encoder), start_taught=taught)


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
