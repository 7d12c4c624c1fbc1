"""Recipes by name, as tables of plain values, and as TOML files to edit and pass back."""

import dataclasses
import json
import os
import re
import textwrap
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from twinlens.core.settings.explanations import explanations
from twinlens.core.settings.methods import DEFAULT_SETTINGS, MethodName, MethodSettings
from twinlens.core.settings.recipes import NO_PUBLISHED_RESULT, Recipe
from twinlens.core.settings.views import View
from twinlens.core.system.storage import check_format_version
from twinlens.data.datasets.text import decode_text, split_lines
from twinlens.errors import InputError, nearest_name_hint
from twinlens.methods.recipes import cifar, imagenet, small

Table = dict[str, JsonValue]
Settings = TypeVar("Settings")

RECIPES = {recipe.based_on: recipe for recipe in small.RECIPES + cifar.RECIPES + imagenet.RECIPES}
_PARTS = ("encoder", "method", "optimisation")
# These describe a recipe or its monitoring, and decide no weight.
_NOT_DEFINING = ("based_on", "origin", "source", "published_result", "knn_temperature")
_UNSET = "none"  # TOML has no null
_CHOSEN_WITH_RECIPE = ("based_on", "method.name")  # another base or method has other keys
_LARGEST = 2**31
FORMAT_VERSION = 1
_LARGEST_FILE = 100_000  # bytes; a printed recipe has under 10,000
_IN_ASCII = str.maketrans({"×": "x", "·": "*", "²": "^2", "√": "the root of "})


def _built_in(name: object) -> Recipe:
    if not isinstance(name, str) or name not in RECIPES:
        raise InputError(
            f"There is no recipe {name}.{nearest_name_hint(str(name), RECIPES)} "
            "twinlens recipes lists them; the path of a TOML file also works."
        )
    return RECIPES[name]


def to_table(recipe: Recipe) -> Table:
    table = _plain(dataclasses.asdict(recipe))
    table["method"] = {"name": recipe.method.name, **table["method"]}
    return table


def defining_values(recipe: Recipe) -> Table:
    """What decides the weights, under full keys."""
    return {key: value for key, value in _by_key(recipe).items() if key not in _NOT_DEFINING}


def marked_if_edited(recipe: Recipe, edited_elsewhere: bool = False) -> Recipe:
    """A recipe that has left its base no longer claims the base's origin or published result."""

    def defining(each: Recipe) -> Table:
        rates = each.optimisation.for_batch(each.batch_size)
        return defining_values(dataclasses.replace(each, optimisation=rates))

    base = RECIPES[recipe.based_on]
    if not edited_elsewhere and defining(recipe) == defining(base):
        return recipe
    marks: dict[str, Any] = {"origin": "edited", "published_result": NO_PUBLISHED_RESULT}
    inherited = {k: v for k, v in marks.items() if getattr(recipe, k) == getattr(base, k)}
    return dataclasses.replace(recipe, **inherited)


def with_changes(recipe: Recipe, changes: Iterable[tuple[str, object]]) -> Recipe:
    """Set keys such as epochs, method.temperature, views.1.mask_ratio or, for all, views.flip.

    No two sections share a key, so the section may be left out.
    """
    table = to_table(recipe)
    for key, value in changes:
        if key in _CHOSEN_WITH_RECIPE:
            raise InputError(f"--set cannot change {key}. Choose another --recipe instead.")
        named, _, word = key.rpartition(".")
        holders = [
            section
            for name, section in _sections(table).items()
            if word in section and named in ("", name, name.partition(".")[0])
            if f"{name}.{word}" not in _CHOSEN_WITH_RECIPE
        ]
        if not holders:
            raise _unknown(key, [each.rpartition(".")[2] for each in _by_key(recipe)], recipe)
        for section in holders:
            section[word] = value
    return _changed(recipe, table, "", recipe)


def _sections(table: Mapping[str, Any]) -> dict[str, Any]:
    views = {f"views.{number}": view for number, view in enumerate(table["views"])}
    return {"": table} | {name: table[name] for name in _PARTS} | views


def _by_key(recipe: Recipe) -> Table:
    return {
        f"{name}.{key}" if name else key: value
        for name, section in _sections(to_table(recipe)).items()
        for key, value in section.items()
        if key not in (*_PARTS, "views")
    }


def _changed(base: Settings, table: object, prefix: str, recipe: Recipe) -> Settings:
    """`recipe` or a part of it, with the table's values in place of its own."""
    if not isinstance(table, dict):
        raise InputError(f"{prefix[:-1]} is not a table. Write it as twinlens recipes NAME does.")
    if isinstance(base, MethodSettings):
        name = _converted(table.pop("name", base.name), MethodName, "method.name")
        base = base if name == base.name else typing.cast(Settings, DEFAULT_SETTINGS[name])
    known = [field.name for field in dataclasses.fields(base)]  # type: ignore[arg-type]
    hints, values = typing.get_type_hints(type(base)), {}
    for key, value in table.items():
        if key not in known:
            raise _unknown(prefix + key, known, recipe)
        if key in _PARTS:
            values[key] = _changed(getattr(recipe, key), value, f"{key}.", recipe)
        elif key == "views" and isinstance(value, list):  # further ones start from the last
            starts = recipe.views + recipe.views[-1:] * len(value)
            values[key] = tuple(
                _changed(starts[number], view, f"views.{number}.", recipe)
                for number, view in enumerate(value)
            )
        else:
            values[key] = _converted(value, hints[key], prefix + key)
    return dataclasses.replace(base, **values)  # type: ignore[type-var]


def _unknown(key: str, beside: list[str], recipe: Recipe) -> InputError:
    """A misplaced key gets its own section, since a near name here would be another setting."""
    word = key.rpartition(".")[2]
    homes = [each for each in _by_key(recipe) if each.rpartition(".")[2] == word and each != key]
    hint = f" Did you mean {homes[0]}?" if homes else nearest_name_hint(word, beside)
    return InputError(
        f"There is no setting {key}.{hint} twinlens recipes {recipe.based_on} prints them all."
    )


def _converted(value: Any, hint: Any, key: str) -> Any:
    unset = value == _UNSET and type(None) in typing.get_args(hint)
    shown = json.dumps(None if unset else value, default=str, ensure_ascii=False)
    try:
        given = json.loads(shown, parse_int=_number, parse_float=_number, parse_constant=_number)
        return TypeAdapter(hint).validate_json(json.dumps(given), strict=True)
    except ValidationError as error:
        raise InputError(f"{key} is {shown[:80]}. {error.errors()[0]['msg']}.") from None
    except OverflowError:
        raise InputError(f"{key} is {shown[:80]}. Give a number under {_LARGEST:,}.") from None


def _number(text: str) -> int | float:
    """3e1 is as whole a number as 30."""
    if not abs(number := float(text)) < _LARGEST:
        raise OverflowError
    return int(number) if number.is_integer() else number


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return _UNSET if value is None else value


def load_recipe(name: str | os.PathLike[str]) -> Recipe:
    """A built-in recipe by its name, or a TOML file by its path."""
    text = os.fspath(name)
    path = Path(text).expanduser()
    is_path = path.suffix.lower() == ".toml" or len(path.parts) > 1 or os.path.isfile(path)  # noqa: PTH113
    return _read(path) if is_path and text not in RECIPES else _built_in(text)


def to_toml(recipe: Recipe) -> str:
    """Every setting, under its explanation. In ASCII, which survives any shell's redirection."""
    table: dict[str, Any] = to_table(recipe)
    rate = recipe.optimisation.for_batch(recipe.batch_size).lr
    lines = [
        "# Save this, edit it, and pass the file to twinlens pretrain --recipe.",
        f"# At batch size {recipe.batch_size}, the peak learning rate is {rate:.6g}.",
        f"format_version = {FORMAT_VERSION}",
        *_lines({k: v for k, v in table.items() if k not in (*_PARTS, "views")}, Recipe),
    ]
    for name in _PARTS:
        lines += ["", f"[{name}]", *_lines(table[name], type(getattr(recipe, name)))]
    for number, view in enumerate(table["views"]):
        lines += ["", f"[[views]]  # views.{number}", *_lines(view, None if number else View)]
    return "\n".join(lines)


def parse_assignment(assignment: str) -> tuple[str, object]:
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
        if "based_on" not in table:
            raise InputError('based_on is missing. Start with, say, based_on = "simsiam-cifar".')
        base = _built_in(table["based_on"])
        return _changed(base, table, "", base)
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


def _spelled(value: JsonValue) -> str:
    """JSON's plain values are TOML's too, but for its escapes beyond ASCII."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", text)
