"""Where on Earth a GeoTIFF lies."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import tifffile

from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef

_PIXEL_IS_POINT, _USER_DEFINED = 2, 32767
_ORIENTATION_TAG = 274


@dataclass(frozen=True)
class Georeferencing:
    affine: np.ndarray  # (2, 3): from a pixel's column, row and 1 to the x and y of its centre
    epsg: int | None

    def world_file(self) -> str:
        return "".join(f"{number!r}\n" for number in self.affine.T.ravel().tolist())


def read_georeferencing(image: ImageRef) -> Georeferencing | None:
    """None without any, or with scattered control points, which no world file can hold."""
    if formats.suffix_of(image.name) in ("jpg", "jpeg", "png"):
        return None
    with (
        suppress(Exception),
        image.open() as file,
        tifffile.TiffFile(file, name="image.tif") as tiff,
    ):
        tags, keys = tiff.pages.first.tags, tiff.geotiff_metadata or {}
        if tags.valueof(_ORIENTATION_TAG, 1) != 1:  # the map is upright, and the tags are not
            return None
        if (matrix := tags.valueof("ModelTransformationTag")) is not None:
            affine = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]].astype(float)
        else:
            column, row, _, x, y, _ = tags.valueof("ModelTiepointTag")
            across, down, *_ = tags.valueof("ModelPixelScaleTag")
            affine = np.array([[across, 0, x - column * across], [0, -down, y + row * down]], float)
        if keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT:  # the tags then mean its corner
            affine[:, 2] += affine[:, :2].sum(axis=1) / 2
        code = int(keys.get("ProjectedCSTypeGeoKey") or keys.get("GeographicTypeGeoKey") or 0)
        return Georeferencing(affine, code if 0 < code < _USER_DEFINED else None)
    return None
