"""Writing an encoder as a folder for the Hugging Face Hub: weights, configuration and card."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from twinlens.core.system import replacing, storage
from twinlens.errors import InputError
from twinlens.model.export.wording import as_comments, input_notes
from twinlens.model.model import Model

_MARK = "<!-- twinlens export, format_version 1. The next export to this folder replaces it. -->"
_FILES = {"README.md", "config.json", "model.safetensors", "preprocessor_config.json"}
_RESIZING = {
    "stretch": "stretched to a square",
    "pad": "fitted inside a square and padded",
    "crop": "cropped to a square at the centre",
}


@dataclass(frozen=True)
class Converted:
    library: str
    weights: dict[str, Tensor]
    configurations: dict[str, dict[str, Any]]  # by file name
    code: Callable[[str], list[str]]  # from the folder's path to the lines that use it


def check_destination(folder: Path) -> None:
    if folder == Path.cwd().resolve():
        raise InputError(
            "--out is the current folder, which an export would replace. Name another."
        )
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    card = folder / "README.md"
    is_export = card.is_file() and _MARK.encode() in card.read_bytes()
    if not is_export or {path.name for path in folder.iterdir()} - _FILES:
        raise InputError(
            f"--out {folder} holds something other than an earlier export. "
            "Name a new or empty folder."
        )


def write(model: Model, converted: Converted, folder: Path) -> str:
    """Write the folder in one step. Returns code that uses it."""
    notes = [_contents(model), *input_notes(model.branches[0].preprocessing)]
    tensors = {key: value.detach().contiguous().clone() for key, value in converted.weights.items()}
    with replacing.atomic_folder(folder) as new:
        storage.write_bytes(new / "model.safetensors", save(tensors, {"format": "pt"}))
        for name, configuration in converted.configurations.items():
            storage.write_json(new / name, configuration)
        storage.write_text(new / "README.md", _card(model, converted, notes, folder.name))
    return "\n".join([as_comments(notes), *converted.code(str(folder))])


def _contents(model: Model) -> str:
    name = model.branches[0].name
    held = "the starting encoder" if name == "start" else f"the {_plain(name)} encoder"
    if len(model.branches) > 1:
        return f"This folder holds only {held}. The run kept two; an ONNX export holds both."
    if model.head:
        return f"This folder holds {held}, without the classifier; an ONNX export has that too."
    return f"This folder holds {held}."


def _card(model: Model, converted: Converted, notes: list[str], name: str) -> str:
    spec, preprocessing = model.encoder.spec, model.branches[0].preprocessing
    header = {
        "library_name": converted.library,
        "pipeline_tag": "image-feature-extraction",
        "tags": ["twinlens"],
        "license": spec.licence.lower() if re.fullmatch(r"[\w.-]+", spec.licence) else "other",
    }
    if re.fullmatch(r"[\w.-]+/[\w.-]+", spec.source):
        header["base_model"] = spec.source
    facts = {
        "Starting encoder": _plain(spec.source),
        "Its licence": _plain(spec.licence),
        "Since then": _plain(", ".join(spec.history)) or "unchanged",
        "Input": f"RGB, {_RESIZING[preprocessing.resize]}, {preprocessing.size} px a side",
        "Normalisation": f"mean {spec.mean}, std {spec.std}",
        "Features": f"{model.encoder.width} numbers (`{spec.pooling}`), as computed below",
    }
    lines = [
        "---",
        *(f"{key}: {json.dumps(value).strip(chr(34))}" for key, value in header.items()),
        "---",
        _MARK,
        "",
        "# An image encoder from twinlens",
        "",
        *notes,
        "The starting encoder's licence still applies to these weights.",
        "",
        *(f"- **{fact}**: {value}" for fact, value in facts.items()),
        "",
        "```python",
        *converted.code(name),
        "```",
    ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """A name that Markdown and HTML will show as it is."""
    return re.sub(r"[^\w ./,'@+-]", lambda found: f"&#{ord(found[0])};", text)
