"""The settings of `recipes`."""

from dataclasses import dataclass
from typing import Annotated

import tyro

from twinlens.core.settings.values import PathLike


@dataclass(frozen=True)
class RecipesSettings:
    """List the recipes for pretrain, or print one as TOML to edit and pass back."""

    name: tyro.conf.Positional[Annotated[PathLike | None, tyro.conf.arg(metavar="NAME")]] = None
    """A recipe's name, or a recipe file to check and print in full."""
