"""Following an encoder's kNN accuracy while it trains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from twinlens import console
from twinlens.data.cache import prepare
from twinlens.data.labels import LabelledImage
from twinlens.data.preprocessing import Preprocessing
from twinlens.data.stores import PixelCache
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen
from twinlens.errors import InputError
from twinlens.evaluation.knn import knn_accuracy
from twinlens.hardware import Hardware
from twinlens.settings.reading import ReadingSettings

_IMAGES_A_READ = 512


@dataclass(frozen=True)
class _Split:
    pixels: PixelCache
    labels: np.ndarray


class KnnMonitor:
    """Decodes two labelled sets once, into `folder`, and scores any encoder on them."""

    def __init__(
        self,
        train: Sequence[LabelledImage],
        test: Sequence[LabelledImage],
        folder: Path,
        preprocessing: Preprocessing,
        reading: ReadingSettings,
        temperature: float,
        hardware: Hardware,
    ) -> None:
        classes = {name: n for n, name in enumerate(sorted({item.label for item in train}))}
        if unknown := sorted({item.label for item in test} - classes.keys()):
            raise InputError(
                f"--knn-test has the class {unknown[0]}, which --knn-train lacks. "
                "Give two sets with the same class names."
            )

        def split(items: Sequence[LabelledImage], name: str) -> _Split:
            prepared = prepare(
                [item.image for item in items], folder / name, [preprocessing], reading
            )
            if prepared.skipped:
                first = prepared.skipped[0]
                console.warn(
                    f"--{name} is used without {len(prepared.skipped):,} unreadable images, "
                    f"such as {first.name}: {first.reason}."
                )
            label_of = {item.image: classes[item.label] for item in items}
            return _Split(prepared.pixels[0], np.array([label_of[i] for i in prepared.images]))

        self.train, self.test = split(train, "knn-train"), split(test, "knn-test")
        self.temperature = temperature
        self.hardware = replace(hardware, int8=False)

    def accuracy(self, encoder: Encoder) -> float:
        """Scores a copy, so that the encoder and its batch-norm statistics stay as they are."""
        frozen = freeze(encoder, self.hardware)
        return knn_accuracy(
            self._features(frozen, self.train.pixels),
            self.train.labels,
            self._features(frozen, self.test.pixels),
            self.test.labels,
            temperature=self.temperature,
        )

    def _features(self, frozen: Encoder, pixels: PixelCache) -> torch.Tensor:
        starts = range(0, len(pixels), _IMAGES_A_READ)
        reads = (pixels.read(slice(at, min(at + _IMAGES_A_READ, len(pixels)))) for at in starts)
        return torch.cat(
            [run_frozen(frozen, as_images(read, self.hardware), self.hardware) for read in reads]
        )
