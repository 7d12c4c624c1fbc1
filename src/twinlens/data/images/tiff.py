"""TIFFs: photographs, microscope stacks and satellite scenes, and where on Earth those lie."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from twinlens.core.settings.values import PixelArea
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.decoders import (
    MOST_BANDS,
    Decoded,
    Samples,
    UnreadableImage,
    alpha_is_plausible,
    has_bands_first,
    open_with_pillow,
    require_pixels_within,
)

_PIXEL_IS_POINT, _GEOGRAPHIC, _USER_DEFINED = 2, 2, 32767
_PHOTOMETRIC_TAG, _ORIENTATION_TAG, _GDAL_NO_DATA_TAG = 262, 274, 42113
_MOST_PAGES_AS_BANDS, _MOST_OVERVIEWS = 1024, 32
_METRE, _UTM_FAMILIES, _MERCATORS = 9001, (326, 327), (3395, 3785, 3857)  # EPSG's codes
_MICRONS = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_MICRONS |= dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0)


def decode_tiff(file: BinaryIO, max_pixels: int, wants_bands: bool) -> Decoded:
    """The first page, or the first plane's channels. Pillow gets palettes, inks and fax codes."""
    with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:
        page = tiff.pages.first
        width, height = page.imagewidth, page.imagelength
        require_pixels_within(width, height, max_pixels, page.samplesperpixel * page.imagedepth)
        if page.is_tiled:
            require_pixels_within(page.tilewidth, page.tilelength, max(max_pixels, 1 << 24))
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends, default=math.inf) > tiff.filehandle.size:
            raise UnreadableImage("the TIFF file is truncated")
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        channels = _channels_across_pages(tiff, max_pixels)
        if channels is None and wants_bands and page.samplesperpixel == 1 and bits >= 8:
            channels = _pages_as_bands(tiff, max_pixels)
        if channels is None and _needs_colour_conversion(page, bits):
            image = open_with_pillow("TIFF", file, max_pixels)
            # Given its memory, Pillow does not apply its own, lower limit on pixels.
            image.im = Image.new(image.mode, (width, height)).im
            image.load()  # Pillow turns a TIFF upright as it loads.
            # For masks. Pillow reads its own tags only while the file is open.
            image.info["no_data"] = _no_data(page)
            image.info["true_is_black"] = _white_is_zero(page) and "tifffile" in page.software
            decoded = Decoded(image, "TIFF", image.size, bits)
        else:
            samples = _samples(page) if channels is None else Samples(channels)
            samples.no_data = _no_data(page)
            orientation = page.tags.valueof(_ORIENTATION_TAG, 1)
            orientation = int(orientation) if orientation in range(1, 9) else 1
            size = samples.values.shape[1], samples.values.shape[0]
            decoded = Decoded(samples, "TIFF", size, bits, orientation)
        decoded.more_pages = _has_more_planes(tiff, channels)
        with suppress(ArithmeticError, LookupError, TypeError, ValueError, SyntaxError):
            decoded.pixel = _pixel_area(tiff)
        return decoded


def _pixel_area(tiff: Any) -> PixelArea | None:
    """From OME, ImageJ, or a map in metres. Dots per inch are those of a print, and say nothing."""
    tags, unit = tiff.pages.first.tags, "um"
    if tiff.is_ome:
        pixels = next(ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"), None)
        own = {} if pixels is None else pixels.attrib
        sides = [
            float(own[f"PhysicalSize{axis}"]) * _MICRONS[own.get(f"PhysicalSize{axis}Unit", "um")]
            for axis in "XY"
        ]
    elif tiff.is_imagej:
        microns = _MICRONS[tiff.imagej_metadata["unit"]]
        sides = [microns / Fraction(*tags[f"{axis}Resolution"].value) for axis in "XY"]
    else:
        keys, unit = tiff.geotiff_metadata or {}, "m"
        code = int(keys["ProjectedCSTypeGeoKey"])
        is_metric = keys.get("ProjLinearUnitsGeoKey") == _METRE or code // 100 in _UTM_FAMILIES
        is_stretched = code in _MERCATORS  # whose metres are true on the equator alone
        sides = tags["ModelPixelScaleTag"].value[:2] if is_metric and not is_stretched else [0]
    return PixelArea(area, unit) if 0 < (area := math.prod(sides)) < math.inf else None


def _needs_colour_conversion(page: Any, bits: int) -> bool:
    plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    return bits < 8 or (bits == 8 and (not plain or page.compression == COMPRESSION.OJPEG))


def _samples(page: Any) -> Samples:
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB):
        raise UnreadableImage("Lab colour of more than 8 bits is not supported; save it as RGB")
    # tifffile's full shape is (separate bands, depth, height, width, interleaved bands).
    stored = page.asarray(squeeze=False, maxworkers=1).reshape(page.shaped)[:, 0]
    values = stored[0] if len(stored) == 1 else stored[..., 0].transpose(1, 2, 0)
    if values.dtype.kind == "c":
        values = np.abs(values)
    if page.photometric == PHOTOMETRIC.PALETTE:
        return Samples(page.colormap.T[values[..., 0]])
    if page.photometric == PHOTOMETRIC.SEPARATED and values.dtype == np.uint16:
        paper = 1 - values[..., :4].astype(np.float32) / 65535
        return Samples(np.rint(255 * paper[..., :3] * paper[..., 3:]).astype(np.uint8))
    last = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    has_alpha = last != EXTRASAMPLE.UNSPECIFIED and alpha_is_plausible(values[..., -1])
    return Samples(
        values,
        has_alpha=has_alpha and values.shape[2] > 1,
        premultiplied=last == EXTRASAMPLE.ASSOCALPHA,
        white_is_zero=_white_is_zero(page),
    )


def _channels_across_pages(tiff: Any, max_pixels: int) -> np.ndarray | None:
    """(height, width, bands) where the metadata says that pages are not separate pictures."""
    if not (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
        return None
    series = tiff.series[0]
    axes, shape = series.axes, series.shape
    if axes == "QYX" and _has_bands_last(*shape):
        # tifffile.imwrite stores a (height, width, bands) array as one page a row.
        require_pixels_within(shape[1], shape[0], max_pixels, shape[2])
        return series.asarray(maxworkers=1)
    if "C" not in axes[:-2] or not axes.endswith("YX"):
        return None
    at = axes.index("C")
    require_pixels_within(shape[-1], shape[-2], max_pixels, shape[at])
    if len(series.pages) < math.prod(shape[:-2]):  # Channels within a page, or one long strip.
        require_pixels_within(shape[-1], shape[-2], max_pixels, math.prod(shape[:-2]))
        first = tuple(slice(None) if axis in "CYX" else 0 for axis in axes)
        return series.asarray(maxworkers=1)[first].transpose(1, 2, 0)
    step = math.prod(shape[at + 1 : -2])
    return np.dstack([series.pages[c * step].asarray(maxworkers=1) for c in range(shape[at])])


def _has_bands_last(height: int, width: int, bands: int) -> bool:
    return bands < min(height, width, MOST_BANDS + 1) or MOST_BANDS < height == width != bands


def _pages_as_bands(tiff: Any, max_pixels: int) -> np.ndarray | None:
    """(height, width, bands) from grey pages of one size, with nothing to say what they are."""
    first, series = tiff.pages.first, tiff.series[0]
    if first.photometric == PHOTOMETRIC.PALETTE:
        return None
    if len(shape := series.shape) == 3:
        require_pixels_within(shape[2], shape[1], max_pixels, shape[0])
        values = series.asarray(maxworkers=1)
        is_last = tiff.is_shaped and shape[0] == shape[1] != shape[2] and not has_bands_first(shape)
        return values if is_last else values.transpose(1, 2, 0)
    pages = itertools.islice(tiff.pages, _MOST_PAGES_AS_BANDS)
    alike = [page for page in pages if (page.shape, page.dtype) == (first.shape, first.dtype)]
    if len(alike) == 1 or len(shape) > 3:
        return None
    require_pixels_within(first.imagewidth, first.imagelength, max_pixels, len(alike))
    return np.dstack([page.asarray(maxworkers=1) for page in alike])


def _has_more_planes(tiff: Any, channels: np.ndarray | None) -> bool:
    if channels is not None:
        return tiff.series[0].size > channels.size or (tiff.is_ome and len(tiff.series) > 1)
    if tiff.pages.first.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1:
        return True  # the planes lie in one page
    with suppress(IndexError, ValueError):
        for number in range(1, _MOST_OVERVIEWS):
            if not getattr(tiff.pages[number], "subfiletype", 0) & 0b101:  # no overview or mask
                return True
    return False


def _white_is_zero(page: Any) -> bool:
    return page.tags.valueof(_PHOTOMETRIC_TAG) == PHOTOMETRIC.MINISWHITE


def _no_data(page: Any) -> float | None:
    try:
        return float(page.tags.valueof(_GDAL_NO_DATA_TAG))
    except (TypeError, ValueError):
        return None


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
        # A projection of the file's own has only the code of the degrees that it rests on.
        in_degrees = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC
        code = int(keys.get("GeographicTypeGeoKey" if in_degrees else "ProjectedCSTypeGeoKey", 0))
        return Georeferencing(affine, code if 0 < code < _USER_DEFINED else None)
    return None
