"""Writing an encoder as a folder for the Hugging Face Hub: weights, configuration and card."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from twinlens.core.system import storage
from twinlens.core.system.writer import Writer, entries_of, require_unedited
from twinlens.data.images.preprocessing import PAD_COLOUR, Preprocessing
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.model import Model

EXAMPLE_IMAGE = 'image = Image.new("RGB", (320, 240))  # or Image.open("a.jpg").convert("RGB")'
_MARK = "<!-- twinlens export, format_version 1."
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
    loading: list[str]  # code that makes `model` from `folder`, after a line that imports
    features: list[str]  # code that makes `embeddings` from `image`


def check_destination(folder: Path) -> None:
    if folder == Path.cwd().resolve():
        raise InputError(
            "--out is the current folder, which an export would replace. Name another."
        )
    if not folder.exists() or (folder.is_dir() and not entries_of(folder)):
        return
    require_unedited(folder)
    card = folder / "README.md"
    is_export = card.is_file() and _MARK.encode() in card.read_bytes()
    is_export |= Writer.beside(folder).is_own(folder / "model.safetensors")
    if not is_export or {path.name for path in entries_of(folder)} - _FILES:
        raise InputError(
            f"--out {folder} holds something other than an earlier export. "
            "Name a new or empty folder."
        )


def write(model: Model, converted: Converted, folder: Path) -> str:
    """Write the folder in one step. Returns code that uses it."""
    notes = [_contents(model), *input_notes(model.branches[0].preprocessing)]
    tensors = {key: value.detach().contiguous().clone() for key, value in converted.weights.items()}
    with (writer := Writer.beside(folder)).folder(folder) as new:
        storage.write_bytes(new / "model.safetensors", save(tensors, {"format": "pt"}))
        for name, configuration in converted.configurations.items():
            storage.write_json(new / name, configuration)
        storage.write_text(new / "README.md", _card(model, converted, notes, folder.name))
    for name in _FILES - {"README.md", "model.safetensors", *converted.configurations}:
        writer.remove(folder / name)  # the other library's
    return "\n".join([as_comments(notes), *_code(model, converted, str(folder))])


def feature_code(encoder: Encoder, output: str, tokens: str, norm: str, first: str) -> list[str]:
    """From a library's words for its model's output, its tokens, their last norm, and the part of
    them that is the output."""
    pooling = encoder.spec.pooling if encoder.patch_size else "cls"
    if pooling == "cls":
        return [f"embeddings = {output}"]
    if pooling == "cls-prenorm":
        return [f"{norm} = torch.nn.Identity()", f"embeddings = {output}"]
    mean = f"tokens[:, {encoder.backbone.num_prefix_tokens}:].mean(dim=1)"
    embeddings = mean if pooling == "mean" else f"torch.cat([{first}, {mean}], dim=1)"
    return [f"tokens = {tokens}", f"embeddings = {embeddings}"]


def _code(model: Model, converted: Converted, folder: str) -> list[str]:
    way, (library, *loading) = model.branches[0].preprocessing, converted.loading
    lines = ["import torch", "from PIL import Image", library, "", f"folder = {folder!r}"]
    lines += [*loading, EXAMPLE_IMAGE]
    if way.resize == "pad":  # neither library pads as twinlens does
        lines += [
            f"side = {way.size}",
            "scale = side / max(image.size)",
            "inner = image.resize([max(round(each * scale), 1) for each in image.size])",
            f'image = Image.new("RGB", (side, side), {PAD_COLOUR})',
            "image.paste(inner, ((side - inner.width) // 2, (side - inner.height) // 2))",
        ]
    features = (f"    {line}" for line in converted.features)
    return [*lines, "with torch.no_grad():", *features, "print(embeddings.shape)"]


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
        f"{_MARK} -->",
        "",
        "# An image encoder from twinlens",
        "",
        *notes,
        "The starting encoder's licence still applies to these weights.",
        "",
        *(f"- **{fact}**: {value}" for fact, value in facts.items()),
        "",
        "```python",
        *_code(model, converted, name),
        "```",
    ]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """A name that Markdown and HTML will show as it is."""
    return re.sub(r"[^\w ./,'@+-]", lambda found: f"&#{ord(found[0])};", text)


def as_comments(sentences: Iterable[str]) -> str:
    """Python comments, so that all that is printed can be pasted."""
    return textwrap.fill(" ".join(sentences), 96, initial_indent="# ", subsequent_indent="# ")


def input_notes(preprocessing: Preprocessing) -> list[str]:
    """What twinlens does while it decodes, which is left to the export's user."""
    notes = []
    if preprocessing.bands:
        bands = ", ".join(map(str, preprocessing.bands))
        notes.append(f"Make its RGB input from the bands {bands}, counted from 1.")
    if preprocessing.alpha == "data":
        notes.append("Drop a fourth band, and do not blend by it: it is data.")
    if preprocessing.value_range:
        black, white = preprocessing.value_range
        notes.append(f"Scale 16-bit and float images first: {black:g} to 0, and {white:g} to 255.")
    if preprocessing.tile:
        notes.append(
            f"It reads one tile of {preprocessing.tile} px; twinlens averages their embeddings."
        )
    return notes
