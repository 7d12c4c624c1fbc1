"""What a question leaves in the model: a small network from embeddings to its answer."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from twinlens.core.settings.values import Precision
from twinlens.data.tables.tags import TAG_SEPARATOR
from twinlens.model.decisions.promises import Decisions
from twinlens.model.decisions.rule import Rule
from twinlens.model.prediction import BasePrediction, Prediction, with_review

_ROWS_AT_ONCE = 1024


class Head(nn.Module):
    """`forward` takes embeddings (n, d) to rows of values (n, k). Its buffers are saved."""

    question: ClassVar[str]
    predicts: ClassVar[type[BasePrediction]]  # whose columns begin its tables
    auto_precision: ClassVar[Precision] = "auto"  # what its model's "auto" stands for
    outputs: tuple[str, ...] = ("embeddings", "values")  # of an export
    # Code that runs an export, with `session`, `images` and `facts`.
    usage: ClassVar[tuple[str, ...]] = ('print(session.run(["values"], {"images": images})[0])',)

    def values(self, embeddings: np.ndarray, *more: np.ndarray) -> np.ndarray:
        """`forward`, for any number of rows."""
        split = (torch.from_numpy(each).split(_ROWS_AT_ONCE) for each in (embeddings, *more))
        return torch.cat([self(*part) for part in zip(*split, strict=True)]).numpy()

    def prediction(self, values: np.ndarray, /) -> BasePrediction:
        """From one image's row, and without a path."""
        raise NotImplementedError

    def facts(self) -> dict[str, object]:
        """What the user of an export needs to read its outputs."""
        return {}


class ClassHead(Head):
    """Its values are each class's probability, of which a rule makes the answer."""

    predicts = Prediction
    outputs: tuple[str, ...] = ("embeddings", "probabilities")
    usage: ClassVar[tuple[str, ...]] = (
        'names = ["embeddings", "probabilities"]',
        'embeddings, probabilities = session.run(names, {"images": images})',
        'classes = json.loads(facts["classes"])',
        "print(classes[probabilities[0].argmax()], probabilities[0].max())",
    )
    exclusive: ClassVar[bool] = True  # one class an image; otherwise they are tags
    labels_images: ClassVar[bool] = True  # otherwise the label only sums up a map
    doubtful_below: ClassVar[float | None] = None  # a confidence, for review without --max-error
    probabilities = Head.values

    def __init__(self, classes: Sequence[str], arrays: Mapping[str, Tensor]) -> None:
        """`arrays` has the buffers: every attribute that its class annotates as a `Tensor`."""
        super().__init__()
        for kind in reversed(type(self).mro()):
            for name, annotation in inspect.get_annotations(kind).items():
                if annotation is Tensor:
                    self.register_buffer(name, arrays[name].detach().contiguous())
        self.classes = tuple(classes)
        self.decisions = Decisions(Rule(self.exclusive))

    @property
    def review_below(self) -> float | None:
        below = self.decisions.rule.review_below
        return self.doubtful_below if below is None else below

    @property
    def gives_confidence(self) -> bool:
        """False if nothing could check it. Its probabilities then only rank."""
        return True

    def logits(self, embeddings: Tensor) -> Tensor:
        """Smooth enough that their gradient shows what speaks for a class."""
        return self(embeddings).log()

    def prediction(self, probabilities: np.ndarray) -> Prediction:
        shares = dict(zip(self.classes, probabilities.tolist(), strict=True))
        found = self.reviewed(Prediction(None, *self.answer(probabilities), shares))
        return found if self.gives_confidence else replace(found, confidence=math.nan)

    def reviewed(self, prediction: Prediction) -> Prediction:
        below = self.review_below
        return prediction if below is None else with_review(prediction, below)

    def as_picture(self, drawn: np.ndarray) -> Image.Image:
        """A map, as its file holds it."""
        return Image.fromarray(drawn)

    def answer(self, probabilities: np.ndarray) -> tuple[str, float]:
        """One image's label, and the confidence in it."""
        said, confidence, _ = self.decisions.rule(torch.from_numpy(probabilities)[None])
        return self.label_of(said[0].numpy()), float(confidence)

    def said(self, probabilities: np.ndarray) -> np.ndarray:
        """Many images' answers: (n, classes) bool."""
        return self.decisions.rule(torch.from_numpy(probabilities)).said.numpy()

    def label_of(self, said: np.ndarray) -> str:
        return TAG_SEPARATOR.join(self.classes[kind] for kind in np.flatnonzero(said))

    def decided_by(self, outputs: Sequence[Tensor]) -> Tensor:
        """The probabilities for the rule, from an export's outputs."""
        return outputs[-1]

    def leading(self, probabilities: np.ndarray) -> list[int]:
        """For each row, the class that its answer names, or the likeliest of its tags."""
        return (self.said(probabilities) + probabilities / 2).argmax(axis=1).tolist()
