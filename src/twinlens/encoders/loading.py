"""From what a user calls an encoder to the encoder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinlens.core.system import console
from twinlens.encoders.building import empty_encoder, filled
from twinlens.encoders.checkpoint_files import load_checkpoint_file
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.hub import (
    CARD,
    CONFIG,
    PINNED_LICENCES,
    PROCESSORS,
    card_licence,
    hub_folder,
)
from twinlens.encoders.names import Said, absent, timm_repository
from twinlens.encoders.timm_layout import timm_spec, timm_weights
from twinlens.encoders.transformers_config import family_of, transformers_spec, with_processor
from twinlens.encoders.transformers_layout import from_transformers
from twinlens.encoders.weight_files import WEIGHTS, folder_weights, read_config, weight_files
from twinlens.errors import InputError

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".bin", ".ckpt")
_MISSHAPEN = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?", re.ASCII)


def load_encoder(name: str) -> Encoder:
    """A Hugging Face id, a timm name, a weights file or folder, or FILE@NAME with a timm name."""
    path = Path(name).expanduser()
    if path.is_dir():
        return _load_folder(path, path.resolve().name)
    if path.is_file():
        is_part = path.name in (CONFIG, *WEIGHTS) or re.search(r"-\d+-of-\d+\.", path.name)
        if is_part and (path.parent / CONFIG).is_file():
            return _load_folder(path.parent, path.parent.resolve().name)
        return load_checkpoint_file(path, Said.of(""))
    file, _, said = name.rpartition("@")
    if file and Path(file).expanduser().is_file():
        return load_checkpoint_file(Path(file).expanduser(), Said.of(said))
    if (file or name).endswith(_WEIGHT_SUFFIXES):
        raise absent(file or name)
    repository, architecture = re.sub(r"^hf[-_]hub:", "", name), None
    if not _HUB_ID.fullmatch(repository):
        if not re.fullmatch(r"[\w.-]+", name):
            raise absent(name)
        repository, architecture = timm_repository(name), name.partition(".")[0]
    folder = hub_folder(repository, lambda found: _described(found, repository, architecture))
    return _load_folder(folder, repository, architecture)


def _load_folder(folder: Path, source: str, architecture: str | None = None) -> Encoder:
    """A folder as the Hub holds them, in the layout of timm or of transformers."""
    if not (folder / CONFIG).is_file() or not weight_files(folder):
        raise InputError(
            f"{folder} is not an encoder or a finished run: it lacks config.json or "
            "model.safetensors. Give a folder that has both, a weights file, or a finished run."
        )
    encoder, family = _described(folder, source, architecture)
    weights = folder_weights(folder)
    with _explained(folder, source):
        weights = from_transformers(family, weights) if family else timm_weights(encoder, weights)
    filled(encoder, weights, source)
    if family and not any((folder / name).is_file() for name in PROCESSORS):
        console.say(
            f"{source} has no {PROCESSORS[0]}, so its pixel mean and deviation are taken to be "
            f"those of its family, {encoder.spec.mean} and {encoder.spec.std}. Save its image "
            "processor beside it if they differ."
        )
    return encoder


def _described(folder: Path, source: str, architecture: str | None) -> tuple[Encoder, str | None]:
    """From the configs alone: the encoder without its weights, and its family in transformers."""
    config, family = read_config(folder / CONFIG), None
    with _explained(folder, source):
        if "architecture" in config:
            spec = timm_spec(config, architecture)
        else:
            spec, family = transformers_spec(config, source), family_of(config)
            if found := [folder / name for name in PROCESSORS if (folder / name).is_file()]:
                processor = read_config(found[0])
                spec = with_processor(spec, processor.get("image_processor", processor))
        if len(spec.mean) != 3 or spec.options.get("in_chans", 3) != 3:
            raise InputError(f"{source} does not take three colours. Choose another encoder.")
        sizes = [spec.options.get(key, 1) for key in ("num_heads", "rope_temperature")]
        eps = 1 if spec.norm_eps is None else spec.norm_eps + 0.0
        if not all(np.min(each) > 0 for each in (*sizes, eps, spec.size, spec.std)):
            raise ValueError("its sizes, epsilon and pixel deviation must be positive")
        licence = PINNED_LICENCES.get(source) or card_licence(folder / CARD) or spec.licence
        return empty_encoder(replace(spec, source=source, licence=licence)), family


@contextmanager
def _explained(folder: Path, source: str) -> Iterator[None]:
    """Other people's configs may hold anything."""
    try:
        yield
    except (*_MISSHAPEN, TypeError, ValueError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{folder / CONFIG} describes no timm or transformers image model that twinlens can "
            f"load ({fault}). Copy or download {source} again, or choose another encoder."
        ) from error
