"""What the plan rests on: the machine's speed, and a sample of the images through the encoder.

Each finding is remembered, for this machine or for these very images.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.remembering import recall, remember, remembered
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import Preprocessing, stream_pixels
from twinlens.data.tables.labels import LabelledImage
from twinlens.encoders.frozen import as_images, run_frozen
from twinlens.errors import InputError
from twinlens.model.spaces.features import sample_positions
from twinlens.training.adapt import probes
from twinlens.training.adapt.resolution import Trial
from twinlens.training.adapt.start import Start
from twinlens.training.adapt.timing import timed, training_seconds

_SMALL_SAMPLE, _LARGE_SAMPLE, _TRAINED, _CHECKED = 96, 48, 32, 8
_CHECKED_PIXELS = 224**2
_GPU_SAMPLE_FACTOR = 4
_MOST_SAMPLE_PIXELS = 1 << 26
_TRIES = 4
_SAME_SPEED = 1.5
_SAME_LOAD = 2.5  # beyond this, threads compete, and a brief pass says little of a long one


class Measurements:
    def __init__(
        self,
        start: Start,
        images: Sequence[ImageRef],
        shown: Preprocessing,
        reading: ReadingSettings,
        sizes: tuple[int, int],
    ) -> None:
        """`sizes` are the smallest and the largest that are looked at."""
        self._start, self._images, self._shown, self._reading = start, images, shown, reading
        self._hardware, (self._small, self._large) = start.hardware, sizes
        self._frozen = start.frozen.with_spec(pooling="cls")
        self._factor = 1 if self._hardware.device.type == "cpu" else _GPU_SAMPLE_FACTOR
        self._passes: dict[int, tuple[Tensor, Tensor, float]] = {}

    def frozen_seconds(self, size: int) -> float:
        """For one image, at one of the two sizes."""
        return self._speed(size, lambda: self._pass(size)[2])

    def training_seconds(self, blocks: int) -> float:
        """For one image, at the small size."""

        def measure() -> float:
            images = self._pass(self._small)[0][: _TRAINED * self._factor]
            inputs = run_frozen(self._frozen.split(blocks)[0], images, self._hardware)
            return training_seconds(self._start.encoder.split(blocks)[1], inputs, self._hardware)

        return self._speed(("training", blocks), measure)

    def likeness(self) -> float:
        key = "likeness", self._sample_key(self._large)
        return remembered(key, lambda: probes.mean_likeness(self._pass(self._large)[1]))

    def symmetries(self) -> probes.Symmetries:
        def find() -> tuple[bool, ...]:
            return astuple(probes.find_symmetries(*self._pass(self._small)[:2], self._embed))

        return probes.Symmetries(*remembered(("symmetries", self._sample_key(self._small)), find))

    def readable(self, items: Sequence[LabelledImage]) -> list[LabelledImage]:
        return [items[at] for at in self._read([item.image for item in items], self._small)[1]]

    def trial(self, items: Sequence[LabelledImage], size: int) -> Trial | None:
        """None unless all can be read: decoding at another size may tolerate less."""
        images = [item.image for item in items]

        def run() -> tuple[list[float], float] | None:
            pixels, readable = self._read(images, size)
            if len(readable) < len(items):
                return None
            found = Trial.of(self._embed(pixels).cpu().numpy(), items)
            return found.margins.tolist(), found.chance

        labels = [(item.label, item.group) for item in items]
        found = remembered(("trial", self._seen(images, size), labels), run)
        return found and Trial(np.array(found[0]), found[1])

    @cached_property
    def _machine(self) -> tuple[object, float, float]:
        """Names the remembered speeds, and gives a brief pass's seconds then and now."""
        spec = self._start.encoder.spec
        network = spec.architecture, spec.options, spec.small_stem, self._small
        key = platform.node(), torch.__version__, str(self._hardware), network
        if not ((before := recall(key)) and (now := self._brief_near(before, _SAME_LOAD))):
            remember(key, before := (now := self._brief_seconds()))
        return key, before, now

    def _speed(self, what: object, measure: Callable[[], float]) -> float:
        """Remembered in brief passes, so that it follows a drift; not if that drifted meanwhile."""
        machine, before, now = self._machine
        if (passes := recall(key := (machine, before, what, "in brief passes"))) is not None:
            return passes * now
        seconds = measure()
        if self._brief_near(now, _SAME_SPEED):
            remember(key, seconds / now)
        return seconds

    def _brief_near(self, seconds: float, factor: float) -> float | None:
        """So brief a pass is easily disturbed, so it gets several tries."""
        tries = (self._brief_seconds() for _ in range(_TRIES))
        return next((each for each in tries if 1 / factor < each / seconds < factor), None)

    def _brief_seconds(self) -> float:
        size = self._small
        count = int(np.clip(_CHECKED_PIXELS // size**2, 1, _CHECKED)) * self._factor
        blank = torch.zeros(count, 3, size, size, device=self._hardware.device)
        return min(timed(lambda: self._embed(blank), self._hardware)[1] for _ in range(3))

    def _sample_key(self, size: int) -> object:
        chosen = sample_positions(len(self._images), self._count(size))
        return self._seen([self._images[at] for at in chosen], size), len(self._images)

    def _seen(self, images: Sequence[ImageRef], size: int) -> object:
        """All that these images' features depend on."""
        files = [(image.key, image.stamp) for image in images]
        return self._network, replace(self._shown, size=size), self._reading.max_pixels, files

    @cached_property
    def _network(self) -> object:
        encoder = self._start.encoder
        sums = [each.sum().item() for each in encoder.state_dict().values()]
        return encoder.spec, sums, str(self._hardware)

    def _count(self, size: int) -> int:
        return (_SMALL_SAMPLE if size == self._small else _LARGE_SAMPLE) * self._factor

    def _pass(self, size: int) -> tuple[Tensor, Tensor, float]:
        """The sample, its features, and the seconds for an image."""
        if size not in self._passes:
            images = self._sample(self._count(size), size)
            self._passes[size] = images, *self._timed_pass(images)
        return self._passes[size]

    def _sample(self, count: int, size: int) -> Tensor:
        count, images = max(min(count, _MOST_SAMPLE_PIXELS // size**2), 2), self._images
        for most in (count, len(images)):  # a folder may be nearly all unreadable
            chosen = [images[at] for at in sample_positions(len(images), most)]
            pixels = self._read(chosen, size)[0]
            if len(pixels) >= 2:
                return pixels[:count]
        raise InputError("Fewer than two images can be read. Give a folder with more images.")

    def _read(self, images: Sequence[ImageRef], size: int) -> tuple[Tensor, list[int]]:
        way = replace(self._shown, size=size)
        batch = next(stream_pixels(images, [way], self._reading, len(images)))
        pixels = batch.pixels[0].astype(np.uint8).reshape(-1, size, size, 3)  # even if empty
        return as_images(pixels, self._hardware), batch.positions.tolist()

    def _embed(self, images: Tensor) -> Tensor:
        return run_frozen(self._frozen, images, self._hardware)

    def _timed_pass(self, images: Tensor) -> tuple[Tensor, float]:
        """The features, and the seconds for an image once the first part has warmed the kernels."""
        first, rest = images.tensor_split([max(len(images) // 2, 1)])
        warming = self._embed(first)
        features, seconds = timed(lambda: self._embed(rest), self._hardware)
        return torch.cat([warming, features]), seconds / len(rest)
