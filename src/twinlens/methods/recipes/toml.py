"""Recipes as TOML files that a person can edit and pass back."""

import os
import re
import textwrap
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from twinlens.core.settings.explanations import explanations
from twinlens.core.settings.views import View
from twinlens.core.system.storage import check_format_version
from twinlens.data.datasets.text import decode_text, split_lines
from twinlens.errors import InputError
from twinlens.methods.recipes.definition import Recipe
from twinlens.methods.recipes.tables import RECIPES, SECTIONS, Table, built_in, from_table, to_table

FORMAT_VERSION = 1
_LARGEST_FILE = 100_000  # bytes; a printed recipe has under 10,000
_IN_ASCII = str.maketrans({"×": "x", "·": "*", "²": "^2", "√": "the root of "})


def load_recipe(name: str | os.PathLike[str]) -> Recipe:
    """A built-in recipe by its name, or a TOML file by its path."""
    text = os.fspath(name)
    path = Path(text).expanduser()
    is_path = path.suffix.lower() == ".toml" or len(path.parts) > 1 or os.path.isfile(path)  # noqa: PTH113
    return _read(path) if is_path and text not in RECIPES else built_in(text)


def to_toml(recipe: Recipe) -> str:
    """Every setting, under its explanation. In ASCII, which survives any shell's redirection."""
    table = to_table(recipe)
    rate = recipe.optimisation.for_batch(recipe.batch_size).lr
    lines = [
        "# Save this, edit it, and pass the file to twinlens pretrain --recipe.",
        f"# At batch size {recipe.batch_size}, the peak learning rate is {rate:.6g}.",
        f"format_version = {FORMAT_VERSION}",
        *_lines({k: v for k, v in table.items() if k not in SECTIONS}, Recipe),
    ]
    for name in ("encoder", "method", "optimisation"):
        lines += ["", f"[{name}]", *_lines(table[name], type(getattr(recipe, name)))]
    for number, view in enumerate(table["views"]):
        lines += ["", f"[[views]]  # views.{number}", *_lines(view, None if number else View)]
    return "\n".join(lines)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """KEY=VALUE, with a TOML value. Words need no quotes, and flags' hyphens may stand for _."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not key or not equals or not text:
        raise InputError(f"--set {assignment} is not KEY=VALUE. Write it as --set epochs=100.")
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        value = {"True": True, "False": False, "None": "none"}.get(text, text)
        if re.fullmatch(r"\[[\w., ]+]", text):  # a shell has taken the names' quotes away
            value = text[1:-1].replace(",", " ").split()
    return key.replace("-", "_"), value


def _read(path: Path) -> Recipe:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the recipe {path} ({error}). Check the path.") from error
    remedy = "Start from the output of twinlens recipes NAME."
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is too large to be a recipe. {remedy}")
    text = decode_text(content)  # TOML is UTF-8, but PowerShell's > writes UTF-16
    if text is None:
        raise InputError(f"{path} is not text, so it is not valid TOML. {remedy}")
    try:
        table = tomllib.loads("\n".join(split_lines(text.content)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({error}). Correct it. {remedy}") from error
    version = table.pop("format_version", FORMAT_VERSION)
    check_format_version({"format_version": version}, FORMAT_VERSION, path)
    try:
        return from_table(table)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from error


def _lines(table: Table, explained_by: type | None) -> list[str]:
    explained = explanations(explained_by) if explained_by else {}
    lines = []
    for key, value in table.items():
        text = explained.get(key, "").translate(_IN_ASCII)
        lines += [f"# {line}" for line in textwrap.wrap(text, 98)]
        lines.append(f"{key} = {_spelled(value)}")
    return lines


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    text = tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
    return "".join(each if each.isascii() else f"\\U{ord(each):08x}" for each in text)
