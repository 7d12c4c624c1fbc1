"""Fitted `Embedder`s that the first two releases pickled, with a whole `Model` object inside."""

import importlib
import json
import sys
from types import ModuleType
from typing import Any

import safetensors.torch

# By the modules that held them then. Only attributes are read, so any class serves.
_PICKLED_CLASSES = {
    "model.model": ("Model", "Branch"),
    "encoders.spec": ("EncoderSpec",),
    "encoders.encoder": ("Encoder",),
    "encoders.vit": ("VitEncoder",),
    "encoders.resnet": ("ResNetEncoder",),
    "encoders.frozen": ("FrozenBlock", "_NormLinear", "_ResidualLinear"),
    "data.preprocessing": ("Preprocessing",),
    "images.preprocessing": ("Preprocessing",),
    "hardware": ("Hardware",),
}


def stand_in_for_moved_classes() -> None:
    for inner, names in _PICKLED_CLASSES.items():
        path = f"twinlens.{inner}"
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for name in names:
            vars(module).setdefault(name, type(name, (), {}))


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """A copy, with the model as its release would have saved it in a folder."""
    state = dict(state)
    if "model_" not in state:
        return state
    model, encoders, tensors = vars(state.pop("model_")), [], {}
    for branch in map(vars, model["branches"]):
        name, encoder = branch["name"], vars(branch["encoder"])
        spec, preprocessing = vars(encoder["spec"]), vars(branch["preprocessing"])
        encoders.append({"name": name, "encoder": spec, "preprocessing": preprocessing})
        for key, value in encoder["_modules"]["backbone"].state_dict().items():
            tensors[f"encoders.{name}.{key}"] = value.contiguous().clone()
    version = 6 if "history" in encoders[0]["encoder"] else 1
    config = {"format_version": version, "encoders": encoders}
    config |= {"question": None, "classes": [], "decisions": None}
    stored = json.dumps(config), safetensors.torch.save(tensors), model["precision"]
    return state | {"stored": stored}
