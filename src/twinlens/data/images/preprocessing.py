"""From an image to the square of pixels that an encoder takes."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_args

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings, parse_bands, parse_value_range
from twinlens.core.settings.values import Resize
from twinlens.data.datasets.sources import ImageRef, Skipped, storage_position
from twinlens.data.images import ranges
from twinlens.data.images.decoders import Decoded, Shrink, UnreadableImage
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.ranges import Known, ValueRange, Values
from twinlens.data.images.reading import Source, decode_source, named_errors
from twinlens.data.images.rendering import Alpha, deep_values, render, render_values
from twinlens.data.images.workers import map_in_workers, reading_alone
from twinlens.errors import InputError

# ImageNet's mean colour, which is zero to most encoders.
PAD_COLOUR = (124, 116, 104)
# A JPEG is decoded at no less than this many times the size wanted, which leaves the bicubic
# filter enough to hide the coarser one inside the decoder.
_OVERSAMPLING = 1.5
_IMAGES_PER_TASK = 8
_REORDER_BYTES = 256 << 20

Loaded = TypeVar("Loaded")
_Squares = tuple[list[np.ndarray], int]  # one for each preprocessing, and the image's own area


@dataclass(frozen=True)
class Preprocessing:
    """Saved with a model, so that new images are treated as the training images were."""

    size: int
    resize: Resize = "stretch"
    crop_fraction: float = 1.0
    """With "crop", the share of the short side that is kept. The papers use 0.875."""
    bands: tuple[int, ...] | None = None
    """Counted from 1."""
    value_range: ValueRange | None = None
    """Black and white in 16-bit and float images."""
    alpha: Alpha = "auto"
    tile: int | None = None
    """An image's embedding is the mean of those of its tiles of this side."""
    known: Known | None = None
    """What the images that chose the range were like. Without it, nothing is tinted."""
    scores_values: bool = False
    """Whether odd values are the head's to judge. Then no image is skipped for them, and a dead or
    hot pixel is mended."""

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise InputError(f"--size is {self.size}. Give a whole number of pixels.")
        if self.resize not in get_args(Resize):
            raise InputError(f"--resize is {self.resize}. Choose stretch, pad or crop.")
        if not 0 < self.crop_fraction <= 1:
            raise InputError(f"crop_fraction is {self.crop_fraction}. Give a share up to 1.")
        parse_value_range(self.value_range)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Preprocessing":
        value_range = tuple(stored["value_range"]) if stored.get("value_range") else None
        own: Any = {**stored, "bands": parse_bands(stored.get("bands")), "value_range": value_range}
        if known := stored.get("known"):
            own["known"] = Known(**{name: tuple(each) for name, each in known.items()})
        return cls(**own)

    def as_asked(self, reading: ReadingSettings) -> "Preprocessing":
        """With --bands and --value-range in place of its own."""
        if reading.bands is None and reading.value_range is None:
            return self
        bands = parse_bands(reading.bands) or self.bands
        value_range = parse_value_range(reading.value_range) or self.value_range
        alpha = self.alpha if bands == self.bands else "auto"
        return dataclasses.replace(self, bands=bands, value_range=value_range, alpha=alpha)

    def render(self, decoded: Decoded) -> Image.Image:
        """Raises UnreadableImage for one that the range does not fit."""
        return self.measure(decoded)[0]

    def measure(self, decoded: Decoded) -> tuple[Image.Image, tuple[Values, ValueRange] | None]:
        """As `render`, with a 16-bit or float image's values and the range that they were given."""
        if (values := deep_values(decoded, self.bands, self.alpha)) is None:
            return render(decoded, self.bands, None, self.alpha), None
        shown = self.value_range or ranges.customary_range(values) or ranges.stretched_range(values)
        if self.scores_values:
            values = ranges.without_lone_pixels(values, shown, self.known is not None)
        elif self.value_range and (reason := ranges.reason_to_skip(values, shown, self.known)):
            raise UnreadableImage(reason)
        plain = self.known.plain if self.known else None
        return render_values(decoded, values, shown, plain), (values, shown)

    def shrink(self, width: int, height: int) -> float:
        """By how much a decoder may reduce an image of this size."""
        side = max(width, height) if self.resize == "pad" else min(width, height)
        kept = self.crop_fraction if self.resize == "crop" else 1
        return side * kept / (self.size * _OVERSAMPLING)

    def apply(self, image: Image.Image) -> np.ndarray:
        """(size, size, 3) uint8 from an RGB image."""
        size, (width, height) = self.size, image.size
        if self.resize == "stretch":
            image = resized(image, (size, size))
        elif self.resize == "pad":
            inner = resized(image, scaled(image.size, size / max(width, height)))
            image = Image.new("RGB", (size, size), PAD_COLOUR)
            image.paste(inner, ((size - inner.width) // 2, (size - inner.height) // 2))
        else:
            image = _centre_crop(image, size, round(size / self.crop_fraction))
        return np.asarray(image)

    def seen_part(self, width: int, height: int) -> tuple[float, float]:
        """The square's sides, as shares of the image's width and height. Both have one centre."""
        if self.resize == "stretch":
            return 1, 1
        side = (
            max(width, height) if self.resize == "pad" else min(width, height) * self.crop_fraction
        )
        return side / width, side / height


@dataclass(frozen=True)
class PixelBatch:
    positions: np.ndarray  # of the readable images, among the sources
    # (len(positions), size, size, 3) uint8 for each preprocessing: arrays, or a network's tensors
    pixels: list[Any]
    skipped: list[Skipped]
    areas: Sequence[int] = ()  # in pixels, of images that were read from their files


def load_shown(
    source: Source, preprocessing: Preprocessing, reading: ReadingSettings, shrink: Shrink | None
) -> tuple[Image.Image, tuple[int, int]]:
    """The image in RGB, perhaps reduced by up to `shrink`, and its full upright size."""
    asked = preprocessing.as_asked(reading)
    with named_errors(source):
        decoded = decode_source(source, reading.max_pixels, shrink, asked.bands)
        return asked.render(decoded), decoded.upright_size


def skipping(
    load: Callable[[Source], Loaded], reading: ReadingSettings
) -> Callable[[Source], Loaded | Skipped]:
    """`load`, which under --strict alone raises for an unreadable image."""

    def attempt(source: Source) -> Loaded | Skipped:
        try:
            return load(source)
        except UnreadableImage as error:
            if reading.strict:
                raise
            return Skipped(error.name, error.reason)

    return attempt


def stream_pixels(
    sources: Sequence[Source],
    ways: Sequence[Preprocessing],
    reading: ReadingSettings,
    count: int,
    stack: Callable[[list[np.ndarray]], Any] = np.array,
    has_spare_cores: bool = False,
) -> Iterator[PixelBatch]:
    """Batches in order, decoded while the consumer works. A batch may hold only skipped images."""
    distinct = list(dict.fromkeys(ways))

    def in_order() -> Iterator[tuple[int, _Squares | Skipped]]:
        order = _reading_order(sources, _REORDER_BYTES // sum(3 * way.size**2 for way in ways) + 1)
        tasks = in_tasks(((at, sources[at]) for at in order), _IMAGES_PER_TASK)
        work = partial(_squares_of, distinct, reading_alone(reading))
        ahead = 2 * count // _IMAGES_PER_TASK
        early: dict[int, _Squares | Skipped] = {}
        due = 0
        for loaded in (
            map_in_workers(work, tasks, sources, ahead)
            if has_spare_cores
            else map_in_threads(work, tasks, ahead)
        ):
            early.update(loaded)
            while due in early:
                yield due, early.pop(due)
                due += 1

    for batch in in_tasks(in_order(), count):
        good = {position: each for position, each in batch if not isinstance(each, Skipped)}
        of = {w: stack([each[at] for each, _ in good.values()]) for at, w in enumerate(distinct)}
        skipped = [each for _, each in batch if isinstance(each, Skipped)]
        areas = [area for _, area in good.values()]
        yield PixelBatch(np.array(list(good), np.int64), [of[way] for way in ways], skipped, areas)


def _squares_of(
    ways: Sequence[Preprocessing], reading: ReadingSettings, task: list[tuple[int, Source]]
) -> dict[int, _Squares | Skipped]:
    def load(source: Source) -> _Squares:
        shown = [load_shown(source, way, reading, way.shrink) for way in ways]
        squares = [way.apply(image) for way, (image, _) in zip(ways, shown, strict=True)]
        return squares, math.prod(shown[0][1])

    return {at: skipping(load, reading)(source) for at, source in task}


def load_thumbnail(
    source: Source, preprocessing: Preprocessing, reading: ReadingSettings, side: int
) -> Image.Image:
    """The whole image with its long side at most `side`, in the model's bands and range."""
    fitted = dataclasses.replace(preprocessing, size=side, resize="pad", scores_values=True)
    thumbnail = within(load_shown(source, fitted, reading, fitted.shrink)[0], side).copy()
    thumbnail.info = {}
    return thumbnail


def within(image: Image.Image, long_side: int) -> Image.Image:
    return resized(image, scaled(image.size, min(long_side / max(image.size), 1)))


def scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    if image.size == size:
        return image
    # From a gap of 3 on, averaging blocks first cannot be told from the plain filter.
    return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)


def _reading_order(sources: Sequence[Source], window: int) -> Iterator[int]:
    """Positions in order, except that Parquet, slow to jump about in, is sorted in windows."""
    for positions in in_tasks(range(len(sources)), window):
        refs = {at: each for at in positions if isinstance(each := sources[at], ImageRef)}
        in_parquet = any(ref.member and ref.member.kind == "parquet" for ref in refs.values())
        if in_parquet and len(refs) == len(positions):
            positions.sort(key=lambda at: storage_position(refs[at]))
        yield from positions


def _centre_crop(image: Image.Image, size: int, short_side: int) -> Image.Image:
    """torchvision's Resize then CenterCrop, computing only the pixels that are kept."""
    width, height = (int(side * short_side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + size) * image.width / width,
        (top + size) * image.height / height,
    )
    return image.resize((size, size), Image.Resampling.BICUBIC, box, reducing_gap=3.0)
