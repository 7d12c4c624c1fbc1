"""Encoders from bare weight files."""

from pathlib import Path

from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError


def load_checkpoint_file(path: Path) -> Encoder:
    raise InputError(f"{path} has no config.json beside it. Give a model folder.")
