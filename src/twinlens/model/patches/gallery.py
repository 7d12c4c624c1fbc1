"""The few images, of all that a head answers, whose maps are worth showing."""

import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from twinlens.data.images.preprocessing import resized, scaled
from twinlens.model.patches.layout import Canvas
from twinlens.model.prediction import BasePrediction

_SIDE, _SAMPLED = 384, 8
_MOST_JPEG_BYTES = 40_000


@dataclass(frozen=True)
class Overlay:
    prediction: BasePrediction
    note: str
    picture: bytes  # a JPEG
    layers: list[bytes]  # PNGs


def shrunk(canvas: Canvas, side: int = _SIDE) -> Canvas:
    """So that a head draws its map this small."""
    return replace(canvas, size=scaled(canvas.size, min(side / max(canvas.size), 1)))


@dataclass
class Gallery:
    """The few images that rank highest of all that it is offered."""

    most: int
    palette: np.ndarray  # (256, 4) uint8: red, green, blue and opacity, by a map's highest byte
    rank: Callable[[Any], float | None]  # None for one that does not belong
    note: Callable[[Any], str]
    _ranked: list[tuple[float, Overlay]] = field(default_factory=list)

    @property
    def overlays(self) -> list[Overlay]:
        return [overlay for _, overlay in self._ranked]

    def wants(self, prediction: BasePrediction) -> bool:
        rank = self.rank(prediction)
        return rank is not None and (len(self._ranked) < self.most or rank > self._ranked[-1][0])

    def offer(self, prediction: BasePrediction, canvas: Canvas, *maps: np.ndarray | None) -> None:
        if (rank := self.rank(prediction)) is None or not self.wants(prediction):
            return
        image = resized(canvas.image, shrunk(canvas).size)
        if len(jpeg := _encoded(image, "JPEG", quality=75, optimize=True)) > _MOST_JPEG_BYTES:
            jpeg = _encoded(image, "JPEG", quality=30, optimize=True)
        layers = [self._layer(each, image.size) for each in maps if each is not None]
        self._ranked.append((rank, Overlay(prediction, self.note(prediction), jpeg, layers)))
        self._ranked = sorted(self._ranked, key=lambda each: -each[0])[: self.most]

    def _layer(self, drawn: np.ndarray, size: tuple[int, int]) -> bytes:
        values = (drawn >> 8).astype(np.uint8) if drawn.dtype == np.uint16 else drawn
        layer = Image.fromarray(values).resize(size, Image.Resampling.NEAREST)
        layer.putpalette(self.palette.tobytes(), "RGBA")
        return _encoded(layer, "PNG")


def random_sample(palette: np.ndarray, note: Callable[[Any], str]) -> dict[str, Gallery]:
    """By its title. The paths decide, so that a refit shows the same images."""
    by_path = Gallery(_SAMPLED, palette, lambda each: zlib.crc32(ascii(each.path).encode()), note)
    return {"A random sample": by_path}


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
