"""The whole model as one ONNX file, in fp32 or int8, which is run before it is kept."""

import json
import logging
import statistics
import tempfile
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim

from twinlens.core.system import console, destinations, replacing, storage
from twinlens.core.system.writer import Writer
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.ranges import COLD, HALF_TINTED, HALF_TURNED, HOT
from twinlens.errors import InputError, TwinlensError, import_extra
from twinlens.model.export.folders import EXAMPLE_IMAGE, as_comments, input_notes
from twinlens.model.export.graphs import Graph, graph_of
from twinlens.model.head import ClassHead
from twinlens.model.model import Model
from twinlens.model.spaces.space import unit

FORMAT_VERSION = 2  # a new question has outputs of its own, and changes no others
_OPSET = 18
_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the graph
_CALIBRATING = 4  # every so-manieth image sets int8's scales, and the others check the result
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


def check_destination(path: Path, inputs: list[Path]) -> None:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx", "Exporting to ONNX")
    if path.is_dir() or replacing.is_stream(path):
        raise InputError(f"--out {path} holds something else. Name a file such as model.onnx.")
    destinations.require_replaceable(path, _is_export, inputs)


def _is_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        found = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return any(each.key == "twinlens_version" for each in found)
    return False


def write(model: Model, path: Path, pixels: Pixels = ()) -> tuple[str, Int8Check | None]:
    """Write the file in the model's precision, after running it once. Returns code that uses it.

    The images tune and check int8.
    """
    graph, check = graph_of(model), None
    if sum(tensor.nbytes for tensor in graph.state_dict().values()) > _LARGEST_FILE:
        raise InputError("One ONNX file holds 2 GB, and this model is larger. Use --format timm.")
    if model.head is None:
        console.say("This model has no classifier, so the file gives embeddings only.")
    with console.progress("Exporting", 2) as bar:
        traced = _trace(graph)
        for key, value in _metadata(model, graph).items():
            traced.metadata_props.add(key=key, value=value)
        content = traced.SerializeToString()
        bar.advance()
        _check(content, graph)
        if model.precision == "int8":
            with _quiet_exporter():
                exact, content = content, _quantised(traced, pixels)
            check = _require_faithful(model, exact, content, pixels)
            graph.notes.append(check.text)
        storage.write_bytes(path, content, Writer.beside(path).file)
        bar.advance()
    return _snippet(model, graph, path), check


def _trace(graph: Graph) -> Any:
    inputs = {"images": _noise(2, 37, 41), **graph.more_inputs()}
    free = [dict.fromkeys(range(min(each.ndim, 3)), Dim.DYNAMIC) for each in inputs.values()]
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=free),
                input_names=list(inputs),
                output_names=graph.outputs,
                opset_version=_OPSET,
                verbose=False,
            )
    except RuntimeError as error:
        raise InputError(
            f"torch cannot export this encoder to ONNX ({type(error).__name__}). Use --format timm."
        ) from error
    assert program is not None
    images = program.model.graph.inputs[0]
    program.rename_axes(dict(zip(map(str, images.shape or ()), "nhw", strict=False)))
    traced = program.model_proto
    graph.close(traced)
    # The exporter notes each node's source lines, with paths on this machine.
    for part in (traced.graph, *traced.graph.node, *traced.graph.value_info):
        part.ClearField("metadata_props")
    return traced


def _check(content: bytes, graph: Graph) -> None:
    """Another batch and size than those traced must give what torch does."""
    images, session, at = _noise(1, 50, 23), _session(content), graph.smooth_output
    found = session.run(None, {"images": images.numpy()})[at]
    expected = graph(images, **graph.more_inputs(images))[at].numpy()
    if not np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected):
        raise TwinlensError(
            "The ONNX graph does not compute what the model does, so it was not written. "
            "Upgrade torch, onnxscript and onnxruntime, or use --format timm."
        )


def _quantised(traced: Any, pixels: Pixels) -> bytes:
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


def _require_faithful(model: Model, exact: bytes, small: bytes, pixels: Pixels) -> Int8Check:
    others = [each for at, each in enumerate(pixels) if at % _CALIBRATING]
    slow, fast = _session(exact), _session(small)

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
    is_faithful = cosine >= _LEAST_COSINE if agreement is None else agreement >= _LEAST_AGREEMENT
    if is_faithful:
        return check
    raise TwinlensError(
        f"int8 changes this model too much, so no file was written: {check.closeness}. "
        "Leave out --precision, or export a student from twinlens distill."
    )


def _session(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or an idle session's threads would slow the next one down.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _noise(count: int, height: int, width: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, height, width, 3), generator=generator, dtype=torch.uint8)


def _metadata(model: Model, graph: Graph) -> dict[str, str]:
    encoders = [
        {
            "name": branch.name,
            "source": ", ".join([branch.encoder.spec.source, *branch.encoder.spec.history]),
            "licence": branch.encoder.spec.licence,
            "pooling": branch.encoder.spec.pooling,
            "width": branch.encoder.width,
            "preprocessing": asdict(branch.preprocessing),
        }
        for branch in model.branches
    ]
    return {
        **{name: json.dumps(fact) for name, fact in graph.facts.items()},
        "question": model.question or "",
        "classes": json.dumps(model.classes),
        "encoders": json.dumps(encoders),
        "precision": model.precision,
        "format_version": str(FORMAT_VERSION),
        "twinlens_version": version("twinlens"),
    }


def _snippet(model: Model, graph: Graph, path: Path) -> str:
    held = "the resizing, " + ("both encoders" if len(model.branches) > 1 else "the encoder")
    held += " and the classifier" if model.head else " and no classifier"
    notes = [f"The ONNX file holds {held}.", *input_notes(model.branches[0].preprocessing)]
    lines = [
        as_comments([*notes, *graph.notes]),
        *(["import json"] if model.head else []),
        "import numpy as np",
        "import onnxruntime",
        "from PIL import Image",
        "",
        *_scaling_code(model.branches[0].preprocessing),
        f"session = onnxruntime.InferenceSession({str(path)!r})",
        EXAMPLE_IMAGE,
        "images = np.asarray(image)[None]  # uint8 (n, h, w, 3), of any size",
        *(["facts = session.get_modelmeta().custom_metadata_map"] if model.head else []),
        *graph.usage,
    ]
    return "\n".join(lines)


def _scaling_code(way: Preprocessing) -> list[str]:
    if not (way.value_range and way.known):
        return []
    (black, white), (low, high) = way.value_range, way.known.plain
    return [
        "def as_bytes(values):  # a 16-bit or float image, with what is beyond the range tinted",
        f"    light = (np.atleast_3d(values).astype(float) - {black!r}) / {white - black!r}",
        "    shown = np.rint(255 * np.nan_to_num(light).clip(0, 1))",
        f"    below, above = {low!r} - light.min(axis=2), light.max(axis=2) - {high!r}",
        f"    colours = np.array({[COLD, HOT]})",
        "    for by, (near, far) in zip(np.fmax([below, above], 0)[..., None], colours):",
        f"        colour = far + (near - far) / (1 + by / {HALF_TURNED})",
        f"        shown = np.rint(colour + (shown - colour) / (1 + by / {HALF_TINTED}))",
        "    return shown.astype(np.uint8)",
        "",
    ]


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter's warnings concern its own internals; `_check` judges the result."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
