"""The image that a user names on the command line."""

import os
from dataclasses import replace

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef, as_found
from twinlens.data.datasets.text import unguarded
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.runs.run import Run


def image_named(run: Run, given: str, reading: ReadingSettings) -> ImageRef:
    """A file at that path comes before one of the run's images by that name."""
    path = os.path.expanduser(given)  # noqa: PTH111 - these never raise, unlike Path's
    matcher = Matcher(run.images, run.images.root, reading)
    if os.path.isfile(path):  # noqa: PTH113
        image = ImageRef(given, os.path.realpath(path))
        found_now = as_found(matcher.own(image) or image)
        return replace(found_now, contents=run.known(found_now).contents)
    found = matcher.find(given) or matcher.find(unguarded(given))
    if len(found) > 1:
        raise InputError(
            f"{given} fits {len(found):,} images, such as {found[0].name} and {found[1].name}. "
            "Give more of its path."
        )
    if not found:
        alike = matcher.nearest(given)
        hint = f"Did you mean {alike}?" if alike else "Give the path of one image."
        raise InputError(f"{given} is neither a file nor one of the run's images. {hint}")
    return found[0]
