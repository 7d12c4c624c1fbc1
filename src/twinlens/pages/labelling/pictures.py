"""The pictures that the page shows."""

import io

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.preprocessing import load_thumbnail
from twinlens.runs.fit_run import FitRun

SIDES = {"tiles": 320, "images": 1024, "originals": 4096}  # px, by the route's name


def picture_of(run: FitRun, image: ImageRef, side: int, reading: ReadingSettings) -> bytes | None:
    """A JPEG of the original in the run's bands and range, or any thumbnail if it is gone."""
    if not is_intact(image):  # an answer is for the picture that the run has
        return run.thumbnail(image, reading)
    try:
        shown = load_thumbnail(image, run.start.preprocessing, reading, side)
    except UnreadableImage:
        return run.thumbnail(image, reading)
    shown.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()
