"""`export`: a model in a form that runs without twinlens."""

from dataclasses import dataclass
from pathlib import Path

from twinlens.core.settings.export import ExportSettings
from twinlens.core.system import destinations
from twinlens.jobs.stages.int8_images import int8_images
from twinlens.model.export import folders, onnx_file, quantising
from twinlens.model.export.timm_layout import as_timm
from twinlens.model.export.transformers_layout import as_transformers
from twinlens.model.loading import load
from twinlens.model.store import WEIGHTS
from twinlens.runs.protected import protected_by


@dataclass(frozen=True)
class Export:
    path: Path
    snippet: str
    """Python code that loads the export and runs it on one image."""
    int8: quantising.Int8Check | None = None
    """How far an int8 file is from the model, and how much smaller and faster."""


def run(settings: ExportSettings) -> Export:
    out = Path(settings.out).expanduser().resolve()
    if settings.format == "onnx":
        onnx_file.check_destination(out, protected_by(settings.model))
        model = load(settings.model)
        pixels = int8_images(settings, model) if settings.precision == "int8" else None
        return Export(out, *onnx_file.write(model, out, pixels))
    folders.check_destination(out)
    destinations.require_no_input(out / WEIGHTS, protected_by(settings.model))
    convert = as_timm if settings.format == "timm" else as_transformers
    model = load(settings.model)
    return Export(out, folders.write(model, convert(model.branches[0]), out))


def describe(settings: ExportSettings, result: Export) -> str:
    return result.snippet
