"""The whole model as one ONNX file, which is run once before it is kept."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim

from twinlens.core.system import console, destinations, replacing, storage
from twinlens.errors import InputError, TwinlensError, import_extra
from twinlens.model.export import quantising
from twinlens.model.export.folders import EXAMPLE_IMAGE, as_comments, input_notes
from twinlens.model.export.graphs import Graph, graph_of
from twinlens.model.export.quantising import Int8Check, Pixels
from twinlens.model.model import Model

FORMAT_VERSION = 1  # a new question has outputs of its own, and changes no others
_OPSET = 18
_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the graph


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
                exact, content = content, quantising.quantised(traced, pixels)
            check = quantising.require_faithful(model, exact, content, pixels)
            graph.notes.append(check.text)
        storage.write_bytes(path, content)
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
    images, session, at = _noise(1, 50, 23), quantising.session_of(content), graph.smooth_output
    found = session.run(None, {"images": images.numpy()})[at]
    expected = graph(images, **graph.more_inputs(images))[at].numpy()
    if not np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected):
        raise TwinlensError(
            "The ONNX graph does not compute what the model does, so it was not written. "
            "Upgrade torch, onnxscript and onnxruntime, or use --format timm."
        )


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
        f"session = onnxruntime.InferenceSession({str(path)!r})",
        EXAMPLE_IMAGE,
        "images = np.asarray(image)[None]  # uint8 (n, h, w, 3), of any size",
        *(["facts = session.get_modelmeta().custom_metadata_map"] if model.head else []),
        *graph.usage,
    ]
    return "\n".join(lines)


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
