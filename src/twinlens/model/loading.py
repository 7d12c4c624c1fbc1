"""From what a user calls a MODEL or an ENCODER to the thing itself."""

import os
from pathlib import Path

from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.settings.values import Precision
from twinlens.core.system import replacing
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError
from twinlens.model.checkpoint import read_checkpoint_encoder
from twinlens.model.model import Branch, Model
from twinlens.model.store import CONFIG, EARLIER_MODEL, WEIGHTS, is_model_folder, read_model


def load(model: str | os.PathLike[str], *, precision: Precision = "auto") -> Model:
    """Open a run, its `model` folder, or any encoder, which then has no classifier."""
    if folder := _model_folder(model):
        return read_model(folder, precision)
    if checkpoint := _checkpoint(model):
        return Model([checkpoint], None, precision)
    encoder = load_encoder(os.fspath(model))
    return Model([Branch(START, encoder, Preprocessing(encoder.spec.size))], None, precision)


def _checkpoint(name: str | os.PathLike[str]) -> Branch | None:
    """A checkpoint of `pretrain` records its architecture, so it has no use for FILE@NAME."""
    for text in (os.fspath(name), os.fspath(name).rpartition("@")[0]):
        path = Path(text).expanduser()
        if path.is_file():
            found = read_checkpoint_encoder(path)
            return Branch(ADAPTED, *found) if found else None
    return None


def _model_folder(name: str | os.PathLike[str]) -> Path | None:
    path = Path(name).expanduser()
    path = replacing.whole_folder(path.parent if path.name in (CONFIG, WEIGHTS) else path)
    if not path.is_dir():
        return None
    inner = replacing.whole_folder(path / "model")
    if (path / "run.json").is_file():
        earlier = max(path.glob(f"{EARLIER_MODEL}-[0-9]"), default=path / EARLIER_MODEL)
        is_whole = all((inner / name).exists() for name in (CONFIG, WEIGHTS))
        if not inner.is_dir() or (earlier.is_dir() and not is_whole):
            raise InputError(
                f"The run {path} has no model yet. Repeat the command that started it to finish "
                f"it. If that was pretrain, a file in {path / 'checkpoints'} also serves."
                + (f" The model that it replaces is in {earlier}." if earlier.is_dir() else "")
            )
        replacing.warn_if_unfinished(path)
        return inner
    return next((each for each in (path, inner) if is_model_folder(each)), None)
