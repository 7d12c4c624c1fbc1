"""What the snippets and model cards of all three forms say alike."""

import textwrap
from collections.abc import Iterable

from twinlens.data.images.preprocessing import PAD_COLOUR, Preprocessing

EXAMPLE_IMAGE = 'image = Image.new("RGB", (320, 240))  # or Image.open("a.jpg").convert("RGB")'


def example_image(preprocessing: Preprocessing) -> list[str]:
    """Lines that make `image`. Neither timm nor transformers pads as twinlens does."""
    if preprocessing.resize != "pad":
        return [EXAMPLE_IMAGE]
    size = preprocessing.size
    return [
        EXAMPLE_IMAGE,
        f"scale = {size} / max(image.size)",
        "inner = image.resize([max(round(side * scale), 1) for side in image.size])",
        f'image = Image.new("RGB", ({size}, {size}), {PAD_COLOUR})',
        f"image.paste(inner, (({size} - inner.width) // 2, ({size} - inner.height) // 2))",
    ]


def torch_snippet(imports: list[str], setup: list[str], features: list[str]) -> list[str]:
    lines = ["import torch", "from PIL import Image", *imports, "", *setup, "with torch.no_grad():"]
    return [*lines, *(f"    {line}" for line in features), "print(embeddings.shape)"]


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
