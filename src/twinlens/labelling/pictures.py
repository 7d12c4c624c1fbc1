"""The pictures that the page shows."""

import io

from twinlens.images.decoded import UnreadableImage
from twinlens.images.preprocessing import load_thumbnail
from twinlens.runs.fit_run import FitRun
from twinlens.settings.reading import ReadingSettings

_SIDE = 1024


def picture_of(run: FitRun, row: int, reading: ReadingSettings) -> bytes:
    """A JPEG of the original in the run's bands and range, or the thumbnail if it is gone."""
    try:
        shown = load_thumbnail(run.manifest.own[row], run.start.preprocessing, reading, _SIDE)
    except UnreadableImage:
        return run.thumbnails.read(row)
    shown.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()
