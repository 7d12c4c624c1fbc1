"""From what a user calls a MODEL or an ENCODER to the thing itself."""

import os
from pathlib import Path

from twinlens import storage
from twinlens.data.preprocessing import Preprocessing
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError
from twinlens.model.model import Branch, Model
from twinlens.model.store import CONFIG, WEIGHTS, is_model_folder, read_model
from twinlens.settings.values import Precision


def load(model: str | os.PathLike[str], *, precision: Precision = "auto") -> Model:
    """Open a run, its `model` folder, or any encoder, which then has no classifier."""
    folder = _model_folder(model)
    if folder is not None:
        return read_model(folder, precision)
    encoder = load_encoder(os.fspath(model))
    return Model([Branch("start", encoder, Preprocessing(encoder.spec.size))], None, precision)


def load_starting_encoder(name: str | os.PathLike[str], *, pretrained: bool = True) -> Encoder:
    """Like `load_encoder`, and also the encoder that a run or a model folder kept."""
    folder = _model_folder(name)
    if folder is not None:
        return read_model(folder).encoder
    return load_encoder(os.fspath(name), pretrained=pretrained)


def _model_folder(name: str | os.PathLike[str]) -> Path | None:
    path = Path(name).expanduser()
    if path.name in (CONFIG, WEIGHTS):
        path = path.parent
    if not path.is_dir():
        return None
    storage.restore_folder(path / "model")
    if (path / "run.json").is_file():
        if not (path / "model").is_dir():
            raise InputError(
                f"The run {path} has no model yet. Repeat the command that started it to finish it."
            )
        return path / "model"
    return next((each for each in (path, path / "model") if is_model_folder(each)), None)
