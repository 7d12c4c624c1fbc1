"""Reading and checking what `fit` is given. Nothing here writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import WITH_TUNED
from twinlens.core.settings.values import as_paths, flag_name
from twinlens.data.datasets.discovery import find_images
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
from twinlens.questions.base import Examples, ExampleSource, Tunable, able, question_named
from twinlens.runs.examples import Example
from twinlens.runs.record import RunRecord
from twinlens.runs.said import keyed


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
    given = [getattr(settings, name) for name in (*settings.sources, "test")]
    sources = [path for each in given if each is not None for path in as_paths(each)]
    if teaching := question_named(asked.question).own_files(sources, settings):
        found = replace(found, images=[each for each in found.images if each.place not in teaching])
    if not found.images:
        raise InputError("IMAGES holds nothing but the masks. Give the images that they mark.")
    if len(found.images) < 2:
        raise InputError(
            f"There is only one image, {found.images[0].name}, and fit learns from many. Give a "
            "folder with more images, or use twinlens predict to label this one."
        )
    train = []
    for name in settings.sources:
        source = ExampleSource[Any](
            as_paths(getattr(settings, name)), flag_name(name), found, settings
        )
        train = answered(read_examples(asked.question, source))
    require_enough(Examples(asked, train), train)
    test = [] if settings.test is None else read_test(asked.question, settings, found, train)
    labelled = keyed(train)
    examples = Examples(asked, train, [each for each in test if each.image.key not in labelled])
    seen = survey(found.images, settings, saved)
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
