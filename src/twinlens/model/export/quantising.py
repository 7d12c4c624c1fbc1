"""An ONNX file whose encoders multiply in 8-bit integers, and how far it is from the model."""

import statistics
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinlens.errors import TwinlensError
from twinlens.model.head import ClassHead
from twinlens.model.model import Model
from twinlens.model.spaces.space import unit

_CALIBRATING = 4  # every so-manieth image sets the scales, and the others check the result
_LEAST_AGREEMENT, _LEAST_COSINE = 0.97, 0.95
_TIMED_IMAGES, _ROUNDS = 16, 3
_QUANTISED_NODES = "Conv", "Add", "Relu", "MaxPool"  # of a convolutional network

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


def quantised(traced: Any, pixels: Pixels) -> bytes:
    """The resizing and the classifier stay in fp32.

    Weights take 7 bits, since CPUs without VNNI would overflow with 8.
    """
    from onnxruntime import quantization as ort

    class Calibration(ort.CalibrationDataReader):
        feeds = ({"images": each[None]} for each in pixels[::_CALIBRATING])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    nodes = traced.graph.node
    head, convolutions = _after(nodes, ["embeddings"]), [n for n in nodes if n.op_type == "Conv"]
    how = {"per_channel": True, "reduce_range": True, "weight_type": ort.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as scratch:  # the quantiser leaves files beside its own
        source, target = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        source.write_bytes(traced.SerializeToString())
        if len(convolutions) < 2:  # a transformer, whose activations need scales of their own
            ort.quantize_dynamic(source, target, ["MatMul"], nodes_to_exclude=[*head], **how)
        else:
            inner = _after(nodes, [name for node in convolutions for name in node.output]) - head
            inner |= {node.name for node in convolutions}
            chosen = [n.name for n in nodes if n.name in inner and n.op_type in _QUANTISED_NODES]
            how |= {"nodes_to_quantize": chosen, "activation_type": ort.QuantType.QUInt8}
            ort.quantize_static(source, target, Calibration(), **how)
        return target.read_bytes()


def _after(nodes: Sequence[Any], values: Collection[str]) -> set[str]:
    """The names of the nodes that depend on these values. ONNX lists nodes in their order."""
    reached, names = set(values), set()
    for node in nodes:
        if reached.intersection(node.input):
            reached.update(node.output)
            names.add(node.name)
    return names


def require_faithful(model: Model, exact: bytes, small: bytes, pixels: Pixels) -> Int8Check:
    others = [each for at, each in enumerate(pixels) if at % _CALIBRATING]
    slow, fast = session_of(exact), session_of(small)

    def embedded(session: Any, images: Pixels) -> np.ndarray:
        return np.vstack([session.run(["embeddings"], {"images": x[None]})[0] for x in images])

    def seconds(session: Any) -> float:
        started = time.perf_counter()
        embedded(session, others[:_TIMED_IMAGES])
        return time.perf_counter() - started

    expected = Model(model.branches, precision="fp32").embed(others)
    found, centre, agreement = embedded(fast, others), expected.mean(axis=0), None
    if isinstance(head := model.head, ClassHead):
        said, wanted = (head.said(head.probabilities(each)) for each in (found, expected))
        agreement = float((said == wanted).all(axis=1).mean())
    gains = [seconds(slow) / seconds(fast) for _ in range(_ROUNDS)]
    cosine = float((unit(found - centre) * unit(expected - centre)).sum(axis=1).mean())
    megabytes = len(small) / 1e6, len(exact) / 1e6
    check = Int8Check(len(others), agreement, cosine, *megabytes, statistics.median(gains))
    if cosine >= _LEAST_COSINE if agreement is None else agreement >= _LEAST_AGREEMENT:
        return check
    raise TwinlensError(
        f"int8 changes this model too much, so no file was written: {check.closeness}. "
        "Leave out --precision, or export a student from twinlens distill."
    )


def session_of(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or an idle session's threads would slow the next one down.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
