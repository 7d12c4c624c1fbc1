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

import tomli_w
from pydantic import TypeAdapter, ValidationError

from twinlens.core.settings.explanations import explanations
from twinlens.core.settings.methods import MethodName, default_settings
from twinlens.core.settings.recipes import NO_PUBLISHED_RESULT, Backbone, Recipe
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.core.system.storage import check_format_version
from twinlens.data.datasets.text import decode_text, split_lines
from twinlens.errors import InputError, nearest_name_hint
from twinlens.methods.recipes import cifar, imagenet, small

Table = dict[str, Any]
Settings = TypeVar("Settings")
RECIPES = {recipe.based_on: recipe for recipe in small.RECIPES + cifar.RECIPES + imagenet.RECIPES}
SECTIONS = ("encoder", "method", "optimisation", "views")
# These describe a recipe or its monitoring, and decide no weight.
_NOT_DEFINING = ("based_on", "origin", "source", "published_result", "knn_temperature")
UNSET = "none"  # TOML has no null
_CHOSEN_WITH_RECIPE = ("based_on", "method.name")  # another base or method has other keys
_LARGEST = 2**31
FORMAT_VERSION = 1
_LARGEST_FILE = 100_000  # bytes; a printed recipe has under 10,000
_IN_ASCII = str.maketrans({"×": "x", "·": "*", "²": "^2", "√": "the root of "})


def built_in(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(
            f"There is no recipe {name}.{nearest_name_hint(name, RECIPES)} "
            "twinlens recipes lists them; the path of a TOML file also works."
        )
    return RECIPES[name]


def to_table(recipe: Recipe) -> Table:
    table = _plain(dataclasses.asdict(recipe))
    table["method"] = {"name": recipe.method.name, **table["method"]}
    return table


def defining_table(recipe: Recipe) -> Table:
    return {key: value for key, value in to_table(recipe).items() if key not in _NOT_DEFINING}


def from_table(table: Mapping[str, Any]) -> Recipe:
    """The recipe that `based_on` names, with the table's values in place of its own."""
    if not isinstance(table.get("based_on"), str):
        _refuse_unknown(table, _names(Recipe), "")  # it may only be misspelt
        raise InputError(
            'based_on does not name a recipe. Start with a line such as based_on = "simsiam-cifar".'
        )
    base = built_in(table["based_on"])
    method = dict(_section(table.get("method", {}), "method"))
    name = _converted(method.pop("name", base.method.name), MethodName, "method.name")
    base_method = base.method if name == base.method.name else default_settings(name)
    _refuse_misplaced(table, type(base_method))
    parts: Table = {
        "encoder": _changed(base.encoder, table.get("encoder", {}), "encoder"),
        "method": _changed(base_method, method, "method"),
        "optimisation": _changed(base.optimisation, table.get("optimisation", {}), "optimisation"),
        "views": _views(base.views, table["views"]) if "views" in table else base.views,
    }
    own = {key: value for key, value in table.items() if key not in SECTIONS}
    return dataclasses.replace(base, **_checked(Recipe, own, ""), **parts)


def marked_if_edited(recipe: Recipe, edited_elsewhere: bool = False) -> Recipe:
    """A recipe that has left its base no longer claims the base's origin or published result."""

    def defining(each: Recipe) -> Table:
        rates = each.optimisation.for_batch(each.batch_size)
        return defining_table(dataclasses.replace(each, optimisation=rates))

    base = built_in(recipe.based_on)
    if not edited_elsewhere and defining(recipe) == defining(base):
        return recipe
    marks: Table = {"origin": "edited", "published_result": NO_PUBLISHED_RESULT}
    inherited = {k: v for k, v in marks.items() if getattr(recipe, k) == getattr(base, k)}
    return dataclasses.replace(recipe, **inherited)


def with_changes(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """Set keys such as epochs, method.temperature, views.1.mask_ratio or, for all, views.flip."""
    table = to_table(recipe)
    places = _places(table)
    for key, value in changes.items():
        for section in places[full_key(key, recipe)]:
            section[key.rpartition(".")[2]] = value
    return from_table(table)


def full_key(key: str, recipe: Recipe) -> str:
    """A key with its section, which may be left out where only one section has the key."""
    keys = list(_places(to_table(recipe)))
    if key in keys:
        return key
    short = [each for each in keys if each.count(".") < 2]
    matches = [each for each in short if each.partition(".")[2] == key]
    if len(matches) == 1:
        return matches[0]
    if key in _CHOSEN_WITH_RECIPE:
        raise InputError(f"--set cannot change {key}. Choose another --recipe instead.")
    by_last_word = {each.rpartition(".")[2]: each for each in short}
    section, _, word = key.rpartition(".")
    if word in by_last_word and not section.startswith("views."):
        hint = f" Did you mean {by_last_word[word]}?"
    else:
        hint = nearest_name_hint(key, keys if section else by_last_word)
    raise InputError(
        f"{recipe.based_on} has no setting {key} that can be changed.{hint} "
        f"twinlens recipes {recipe.based_on} prints its settings."
    )


def _places(table: Table) -> dict[str, list[Table]]:
    """For each key that can be changed, the tables that hold it."""
    sections = {
        "": [table],
        **{f"{name}.": [table[name]] for name in ("encoder", "method", "optimisation")},
        "views.": table["views"],
        **{f"views.{number}.": [view] for number, view in enumerate(table["views"])},
    }
    places = {prefix + key: found for prefix, found in sections.items() for key in found[0]}
    return {k: v for k, v in places.items() if k not in (*SECTIONS, *_CHOSEN_WITH_RECIPE)}


def _refuse_misplaced(table: Mapping[str, Any], method: type) -> None:
    """The nearest name within the wrong section would be another setting altogether."""
    views = table.get("views")
    sections: list[tuple[str, list[str], list[Any]]] = [
        ("above the first [section]", _names(Recipe), [table]),
        ("under [optimisation]", _names(Optimisation), [table.get("optimisation")]),
        ("under [encoder]", _names(Backbone), [table.get("encoder")]),
        ("under [method]", ["name", *_names(method)], [table.get("method")]),
        ("under [[views]]", _names(View), views if isinstance(views, list) else []),
    ]
    homes = {name: place for place, names, _ in reversed(sections) for name in names}
    for _, names, found in sections:
        for key in (key for each in found if isinstance(each, Mapping) for key in each):
            if key in homes and key not in names:
                raise InputError(f"{key} belongs {homes[key]}. Move it there.")


def _views(base: tuple[View, ...], tables: Any) -> tuple[View, ...]:
    if not isinstance(tables, list):
        raise InputError("views is not a list of tables. Start each view with the line [[views]].")
    return tuple(
        _changed(base[min(number, len(base) - 1)], table, f"views.{number}")
        for number, table in enumerate(tables)
    )


def _changed(base: Settings, table: Any, name: str) -> Settings:
    values = _checked(type(base), _section(table, name), f"{name}.")
    return dataclasses.replace(base, **values)  # type: ignore[type-var]


def _section(table: Any, name: str) -> Table:
    if not isinstance(table, dict):
        raise InputError(f"{name} is not a table. Write it as twinlens recipes NAME does.")
    return table


def _checked(kind: type, table: Table, prefix: str) -> Table:
    _refuse_unknown(table, _names(kind), prefix)
    hints = typing.get_type_hints(kind)
    return {key: _converted(value, hints[key], prefix + key) for key, value in table.items()}


def _names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _refuse_unknown(table: Iterable[str], known: list[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            hint = nearest_name_hint(key, known)
            raise InputError(f"There is no setting {prefix}{key}.{hint} Correct or remove it.")


def _converted(value: Any, hint: Any, key: str) -> Any:
    unset = value == UNSET and type(None) in typing.get_args(hint)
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
    return UNSET if value is None else value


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
