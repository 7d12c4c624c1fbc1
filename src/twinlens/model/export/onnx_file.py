"""The whole model as one ONNX file, which is run once before it is kept."""

import json
import logging
import shutil
import tempfile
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

from twinlens.core.system import console, destinations, replacing
from twinlens.errors import InputError, TwinlensError, import_extra
from twinlens.model.export import quantising
from twinlens.model.export.graphs import Graph, graph_of
from twinlens.model.export.wording import EXAMPLE_IMAGE, as_comments, input_notes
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


def write(
    model: Model, path: Path, int8_on: quantising.Pixels | None = None
) -> tuple[str, quantising.Int8Check | None]:
    """Write the file, after running it once. Returns code that uses it.

    With images, the file is in int8, and they tune and check it.
    """
    graph = graph_of(model)
    if sum(tensor.nbytes for tensor in graph.state_dict().values()) > _LARGEST_FILE:
        raise InputError("One ONNX file holds 2 GB, and this model is larger. Use --format timm.")
    if model.head is None:
        console.say("This model has no classifier, so the file gives embeddings only.")
    with replacing.atomic_file(path) as partial, console.progress("Exporting", 2) as bar:
        traced = _trace(graph)
        precision = {"precision": "fp32" if int8_on is None else "int8"}
        for key, value in (_metadata(model, graph) | precision).items():
            traced.metadata_props.add(key=key, value=value)
        partial.write_bytes(traced.SerializeToString())
        bar.advance()
        _check(partial, graph)
        check = None if int8_on is None else _to_int8(model, traced, partial, int8_on)
        bar.advance()
    return _snippet(model, graph, path, [check.text] if check else []), check


def _to_int8(
    model: Model, traced: Any, path: Path, pixels: quantising.Pixels
) -> quantising.Int8Check:
    """In place."""
    with tempfile.TemporaryDirectory() as scratch:  # the quantiser leaves files beside its own
        exact, small = Path(scratch, "fp32.onnx"), Path(scratch, "int8.onnx")
        shutil.copyfile(path, exact)
        with _quiet_exporter():
            quantising.quantise(traced, exact, small, pixels)
        check = quantising.compare(model, exact, small, _session, pixels)
        if not check.is_faithful:
            raise TwinlensError(
                f"int8 changes this model too much, so no file was written: {check.closeness}. "
                "Leave out --precision, or export a student from twinlens distill."
            )
        shutil.copyfile(small, path)
    return check


def _trace(graph: Graph) -> Any:
    inputs, any_size = (
        {"images": _noise(2, 37, 41), **graph.more_inputs()},
        torch.export.Dim.DYNAMIC,
    )
    free = [dict.fromkeys(range(min(each.ndim, 3)), any_size) for each in inputs.values()]
    try:
        with _quiet_exporter():
            exported = torch.export.export(graph, tuple(inputs.values()), dynamic_shapes=free)
            _make_bounds_alike(exported.graph)
            program = torch.onnx.export(
                exported,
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


def _make_bounds_alike(graph: torch.fx.Graph) -> None:
    """The exporter fails on a clamp with one whole and one fractional bound."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if any(isinstance(bound, float) for bound in node.args):
            node.args = tuple(float(each) if isinstance(each, int) else each for each in node.args)


def _check(path: Path, graph: Graph) -> None:
    """Another batch and size than those traced must give what torch does."""
    images, session, at = _noise(1, 50, 23), _session(path), graph.smooth_output
    found = session.run(None, {"images": images.numpy()})[at]
    expected = graph(images, **graph.more_inputs(images))[at].numpy()
    if not np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected):
        raise TwinlensError(
            "The ONNX graph does not compute what the model does, so it was not written. "
            "Upgrade torch, onnxscript and onnxruntime, or use --format timm."
        )


def _session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or an idle session's threads would slow the next one down.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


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
        "format_version": str(FORMAT_VERSION),
        "twinlens_version": version("twinlens"),
    }


def _snippet(model: Model, graph: Graph, path: Path, more_notes: list[str]) -> str:
    held = "the resizing, " + ("both encoders" if len(model.branches) > 1 else "the encoder")
    held += " and the classifier" if model.head else " and no classifier"
    notes = [f"The ONNX file holds {held}.", *input_notes(model.branches[0].preprocessing)]
    lines = [
        as_comments([*notes, *graph.notes, *more_notes]),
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
