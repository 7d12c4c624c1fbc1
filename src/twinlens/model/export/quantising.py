"""An ONNX file whose encoders multiply in 8-bit integers, and how far it is from the model."""

import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.errors import InputError
from twinlens.model.head import ClassHead
from twinlens.model.model import Model
from twinlens.model.spaces.space import unit

MOST_IMAGES, _FEWEST_IMAGES = 400, 20
_CALIBRATING = 4  # every so-manieth image sets the scales, and the others check the result
_LEAST_AGREEMENT, _LEAST_COSINE = 0.97, 0.95
_TIMED_IMAGES, _ROUNDS = 16, 3

Pixels = Sequence[np.ndarray]  # each (h, w, 3) uint8


@dataclass(frozen=True)
class Int8Check:
    """Of the file against the model in fp32, on images that did not set its scales."""

    images: int
    agreement: float | None
    """The share of like labels; None without a classifier."""
    cosine: float
    """Of the embeddings, about their mean."""
    megabytes: float
    fp32_megabytes: float
    times_faster: float
    """Than the fp32 file, under ONNX Runtime on this machine."""

    @property
    def is_faithful(self) -> bool:
        if self.agreement is None:
            return self.cosine >= _LEAST_COSINE
        return self.agreement >= _LEAST_AGREEMENT

    @property
    def closeness(self) -> str:
        labels = f"gives the model's label for {self.agreement or 0:.1%}, and "
        return (
            f"on {self.images} images it {labels * (self.agreement is not None)}has a mean cosine "
            f"of {self.cosine:.3f} to the model's embeddings"
        )

    @property
    def text(self) -> str:
        return (
            f"The file is in int8: {self.closeness}. It takes {self.megabytes:.1f} MB instead of "
            f"{self.fp32_megabytes:.1f}, and here runs {self.times_faster:.1f} times as fast."
        )


def require_enough(pixels: Pixels) -> None:
    if len(pixels) < _FEWEST_IMAGES:
        raise InputError(
            f"An int8 export is tuned and checked on images like yours, and {len(pixels)} could be "
            f"read. Give --images with at least {_FEWEST_IMAGES}, and better {MOST_IMAGES}."
        )


def quantise(traced: Any, source: Path, target: Path, pixels: Pixels) -> None:
    """The resizing and the classifier stay in fp32. `source` holds `traced`.

    Weights take 7 bits, since CPUs without VNNI would overflow with 8.
    """
    from onnxruntime import quantization as ort

    nodes = traced.graph.node
    head = _after(nodes, ["embeddings"])
    shared = {"per_channel": True, "reduce_range": True, "weight_type": ort.QuantType.QInt8}
    convolutions = [node for node in nodes if node.op_type == "Conv"]
    if len(convolutions) < 2:  # a transformer, whose activations need scales of their own
        ort.quantize_dynamic(source, target, ["MatMul"], nodes_to_exclude=[*head], **shared)
        return

    class Calibration(ort.CalibrationDataReader):
        feeds = ({"images": each[None]} for each in pixels[::_CALIBRATING])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    inner = _after(nodes, [name for node in convolutions for name in node.output]) - head
    inner |= {node.name for node in convolutions}
    kinds = ("Conv", "Add", "Relu", "MaxPool")
    ort.quantize_static(
        *(source, target, Calibration()),
        nodes_to_quantize=[n.name for n in nodes if n.name in inner and n.op_type in kinds],
        activation_type=ort.QuantType.QUInt8,
        **shared,
    )


def _after(nodes: Sequence[Any], values: Collection[str]) -> set[str]:
    """The names of the nodes that depend on these values. ONNX lists nodes in their order."""
    reached, names = set(values), set()
    for node in nodes:
        if reached.intersection(node.input):
            reached.update(node.output)
            names.add(node.name)
    return names


def compare(
    model: Model, exact: Path, small: Path, session_of: Callable[[Path], Any], pixels: Pixels
) -> Int8Check:
    others = [each for at, each in enumerate(pixels) if at % _CALIBRATING]
    sessions = session_of(exact), session_of(small)

    def embedded(session: Any, images: Pixels) -> np.ndarray:
        return np.vstack([session.run(["embeddings"], {"images": x[None]})[0] for x in images])

    def seconds(session: Any) -> float:
        started = time.perf_counter()
        embedded(session, others[:_TIMED_IMAGES])
        return time.perf_counter() - started

    expected = Model(model.branches, precision="fp32").embed(others)
    found, centre, agreement = embedded(sessions[1], others), expected.mean(axis=0), None
    if isinstance(head := model.head, ClassHead):
        said, wanted = (head.said(head.probabilities(each)) for each in (found, expected))
        agreement = float((said == wanted).all(axis=1).mean())
    gains = [seconds(sessions[0]) / seconds(sessions[1]) for _ in range(_ROUNDS)]
    return Int8Check(
        len(others),
        agreement,
        float((unit(found - centre) * unit(expected - centre)).sum(axis=1).mean()),
        small.stat().st_size / 1e6,
        exact.stat().st_size / 1e6,
        statistics.median(gains),
    )
