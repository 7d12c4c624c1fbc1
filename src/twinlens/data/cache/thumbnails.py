"""Small JPEGs of a run's images, for the report and the labelling page."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from twinlens.core.system import storage
from twinlens.data.cache.packs import INDEX, PackReader
from twinlens.data.images.preprocessing import within

SIDE = 96
FORMAT_VERSION = 1
MANIFEST = "thumbnails.json"
TYPICAL_BYTES = 4000


def seal_thumbnails(folder: Path, rows: np.ndarray) -> None:
    """They are opened without the cache, so their index is put in the images' order."""
    storage.write_arrays(folder / INDEX, index=np.load(folder / INDEX)[rows])
    storage.write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION})


def open_thumbnails(folder: Path) -> PackReader:
    """Row i is the JPEG of the image with that id."""
    storage.read_versioned_json(folder / MANIFEST, FORMAT_VERSION)
    return PackReader(folder)


def encode_thumbnail(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    within(image, SIDE).save(buffer, "JPEG", quality=85, comment=b"")
    return buffer.getvalue()
