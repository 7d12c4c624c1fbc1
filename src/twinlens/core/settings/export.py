"""The settings of `export`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import tyro

from twinlens.core.settings.values import PathLike, Paths
from twinlens.errors import InputError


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
    precision: Literal["fp32", "int8"] = "fp32"
    """int8 makes an ONNX file smaller and faster. It is kept only if it gives nearly the model's
    answers."""
    images: Paths | None = None
    """Images like those that it will see, to tune and check int8 on. The default is a sample of
    the run's, also for a student that was written beside its run."""

    def __post_init__(self) -> None:
        if self.precision == "int8" and self.format != "onnx":
            raise InputError("--precision int8 goes with --format onnx. Change one of them.")
        if self.images is not None and self.precision != "int8":
            raise InputError("--images goes with --precision int8. Add that.")
