"""The note in a checkpoint's header that lets it be loaded as an ENCODER."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from twinlens.core.system.storage import check_format_version
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import encoder_with_weights
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.training.checkpoints import DamagedCheckpoint, read_checkpoint

FORMAT_VERSION = 2  # 1 had no history in its spec
_KEY = "twinlens_encoder"
_METHOD = "method/"  # where a checkpoint keeps the method's tensors


@dataclass(frozen=True)
class SavedAs:
    """How the finished model will use the encoder, so that its checkpoints give the same."""

    spec: EncoderSpec
    preprocessing: Preprocessing


def encoder_note(method: Method, saved_as: SavedAs | None) -> dict[str, str]:
    """Header entries that say where the encoder lies among the tensors; none if it is not whole."""
    for name, module in method.named_modules():
        if module is method.result_encoder and isinstance(module, Encoder):
            note = {"format_version": FORMAT_VERSION, "prefix": f"{_METHOD}{name}.backbone."}
            note |= asdict(saved_as) if saved_as else {"spec": asdict(module.spec)}
            return {_KEY: json.dumps(note)}
    return {}


def read_checkpoint_encoder(path: Path) -> tuple[Encoder, Preprocessing] | None:
    """None for any file without the note. A note may leave the preprocessing out."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {})[_KEY]
    except (OSError, SafetensorError, KeyError):
        return None
    try:
        note = dict(json.loads(text))
        check_format_version(note, FORMAT_VERSION, path)
        prefix, spec = note["prefix"].removeprefix(_METHOD), EncoderSpec.from_json(note["spec"])
        preprocessing = Preprocessing.from_json(note.get("preprocessing", {"size": spec.size}))
        tensors = read_checkpoint(path)["method"]
    except (DamagedCheckpoint, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Give the one before it, or a copy."
        ) from error
    weights = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    return encoder_with_weights(spec, weights, str(path)), preprocessing
