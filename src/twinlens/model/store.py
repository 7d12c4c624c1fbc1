"""The model folder: config.json and model.safetensors, which work alone and offline."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from twinlens.core.settings.questions import question_module
from twinlens.core.settings.values import Precision
from twinlens.core.system import replacing, storage
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import encoder_with_weights
from twinlens.encoders.spec import EncoderSpec
from twinlens.encoders.weight_files import read_safetensors
from twinlens.model.decisions.promises import Decisions
from twinlens.model.head import ClassHead
from twinlens.model.model import Branch, Model
from twinlens.model.population import Population

FORMAT_VERSION = 7
CONFIG, WEIGHTS = "config.json", "model.safetensors"
EARLIER_MODEL = "earlier-model"  # in a run folder, until the run that overwrites it has finished


def stored_model(model: Model) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What the two files hold."""
    parts = {f"encoders.{branch.name}": branch.encoder.backbone for branch in model.branches}
    if (head := model.head) is not None:
        parts["classifier"] = head
    if model.population is not None:
        parts["population"] = model.population
    tensors = {
        f"{prefix}.{key}": value.detach().cpu().contiguous().clone()
        for prefix, part in parts.items()
        for key, value in part.state_dict().items()
    }
    config = {
        "format_version": FORMAT_VERSION,
        "twinlens_version": version("twinlens"),
        "question": model.question,
        "classes": model.classes,
        "pixel_size": model.pixel_size,
        "decisions": head.decisions.to_json(head.classes) if isinstance(head, ClassHead) else None,
        "encoders": [
            {
                "name": branch.name,
                "encoder": asdict(branch.encoder.spec),
                "preprocessing": asdict(branch.preprocessing),
            }
            for branch in model.branches
        ],
    }
    return config, tensors


def save_model(
    model: Model,
    folder: Path,
    opened: replacing.Opener = replacing.atomic_folder,
    notes: Mapping[str, object] | None = None,
) -> None:
    """Replace the folder's files in one step, so that they always belong together.

    `notes` are further JSON files, by name.
    """
    config, tensors = stored_model(model)
    with opened(folder) as new:
        storage.write_bytes(new / WEIGHTS, save(tensors))
        for name, content in {CONFIG: config, **(notes or {})}.items():
            storage.write_json(new / name, content)


def is_model_folder(folder: Path) -> bool:
    try:
        return "format_version" in json.loads((folder / CONFIG).read_text(encoding="utf-8"))
    except (OSError, ValueError, TypeError):
        return False


def read_model(folder: Path, precision: Precision = "auto") -> Model:
    config = storage.read_versioned_json(folder / CONFIG, FORMAT_VERSION)
    return restored_model(config, read_safetensors(folder / WEIGHTS), folder, precision)


def restored_model(
    config: Mapping[str, Any], tensors: dict[str, Tensor], origin: Path, precision: Precision
) -> Model:
    """`origin` is the folder that errors name."""
    with storage.explained_damage(origin):
        if config["format_version"] < FORMAT_VERSION:
            from twinlens.runs.migrations.models import upgraded_model

            config = upgraded_model(config, str(origin / CONFIG))
        branches, head = [], None
        for entry in config["encoders"]:
            name, spec = entry["name"], EncoderSpec.from_json(entry["encoder"])
            weights = _under(f"encoders.{name}.", tensors)
            encoder = encoder_with_weights(spec, weights, str(origin / WEIGHTS))
            branches.append(Branch(name, encoder, Preprocessing.from_json(entry["preprocessing"])))
        if config["question"]:
            module = question_module(config["question"], "head")
            head = module.stored_head(config["classes"], _under("classifier.", tensors))
            if decisions := config["decisions"]:
                head.decisions = Decisions.from_json(decisions, head.classes, head.exclusive)
        if not branches:
            raise ValueError("it lists no encoder")
        population = Population(arrays) if (arrays := _under("population.", tensors)) else None
    return Model(branches, head, precision, population, config.get("pixel_size"))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}
