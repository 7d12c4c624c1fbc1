"""What a question leaves in the model: a small network from embeddings to its answer."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from twinlens.embedding.prediction import Prediction

_ROWS_AT_ONCE = 1024


class Head(nn.Module):
    """`forward` takes embeddings (n, d) to probabilities (n, classes). Its buffers are saved."""

    question: ClassVar[str]

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self.classes = tuple(classes)

    def probabilities(self, embeddings: np.ndarray, *more: np.ndarray) -> np.ndarray:
        """`forward`, for any number of rows."""
        split = (torch.from_numpy(each).split(_ROWS_AT_ONCE) for each in (embeddings, *more))
        return torch.cat([self(*part) for part in zip(*split, strict=True)]).numpy()

    def logits(self, embeddings: Tensor) -> Tensor:
        """Smooth enough that their gradient shows what speaks for a class."""
        return self(embeddings).log()

    def prediction(self, probabilities: np.ndarray) -> Prediction:
        shares = dict(zip(self.classes, probabilities.tolist(), strict=True))
        return Prediction(None, *self.answer(probabilities), shares)

    def as_picture(self, drawn: np.ndarray) -> Image.Image:
        """A map, as its file holds it."""
        return Image.fromarray(drawn)

    def answer(self, probabilities: np.ndarray) -> tuple[str, float]:
        """One image's label, and the confidence in it."""
        return self.classes[int(probabilities.argmax())], float(probabilities.max())
