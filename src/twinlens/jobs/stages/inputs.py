"""Reading and checking what `fit` is given. Nothing here writes."""

from dataclasses import dataclass, replace

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.values import as_paths
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.preprocessing import stream_pixels
from twinlens.data.images.survey import Survey, survey
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import asked_by, read_examples, with_test
from twinlens.questions.base import Examples, question_named
from twinlens.runs.record import RunRecord


@dataclass(frozen=True)
class Inputs:
    found: ImageSet
    survey: Survey
    examples: Examples
    unreadable: set[str]  # the names of such examples outside IMAGES

    @property
    def held_out(self) -> set[str]:
        return {item.image.key for item in self.examples.test}


def read_inputs(settings: FitSettings, earlier: RunRecord | None) -> Inputs:
    """A run that continues keeps the bands and the range that it began with."""
    saved = earlier.encoders[0].preprocessing if earlier and earlier.encoders else None
    found = find_images(as_paths(settings.images), settings)
    if teaching := question_named(asked_by(settings)).own_files(settings):
        found = replace(found, images=[each for each in found.images if each.key not in teaching])
    if not found.images:
        raise InputError("IMAGES holds nothing but the masks. Give the images that they mark.")
    if len(found.images) < 2:
        raise InputError(
            f"There is only one image, {found.images[0].name}, and fit learns from many. Give a "
            "folder with more images, or use twinlens predict to label this one."
        )
    examples = with_test(read_examples(settings, found), settings, found)
    examples = replace(examples, of_fit=examples.train)
    seen = survey(found.images, settings, saved)
    if examples.test:  # now, and not after the training
        try:
            survey([item.image for item in examples.test], settings, seen.shown)
        except InputError as error:
            raise InputError(f"The --test images cannot be used. {error}") from error
    return Inputs(found, seen, examples, _unreadable_outside(examples, found, seen, settings))


def _unreadable_outside(
    examples: Examples, found: ImageSet, seen: Survey, reading: FitSettings
) -> set[str]:
    """The run itself decodes those only after the training, too late for a refusal."""
    own = {image.key for image in found.images}
    items = [*examples.train, *(examples.test if reading.strict else ())]
    outside = [item.image for item in items if item.image.key not in own]
    batches = stream_pixels(outside, [replace(seen.shown, size=8)], reading, 64)
    return {each.name for batch in batches for each in batch.skipped}
