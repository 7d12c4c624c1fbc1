"""The settings of `export`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import tyro

from twinlens.settings.values import PathLike


@dataclass(frozen=True)
class ExportSettings:
    """Write a model in a form that runs without twinlens.

    Prints Python code that uses it.
    """

    model: tyro.conf.Positional[PathLike]
    """A run, a model folder, or any encoder."""
    _: KW_ONLY
    format: Literal["onnx", "timm", "transformers"]
    """onnx is one file with the resizing and the classifier inside. The others are folders with
    the encoder alone."""
    out: PathLike
    """The file or folder to write. An earlier export there is replaced."""
