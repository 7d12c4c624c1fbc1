"""Types and checks that the verbs' settings share."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import tyro

from twinlens.errors import InputError

if TYPE_CHECKING:  # the command's help should not wait for pydantic
    from pydantic import JsonValue

DEFAULT_ENCODER = "facebook/dinov2-small"
GPU_ENCODER = "facebook/dinov2-base"  # which `fit` takes instead where it can afford it
LARGEST_SIZE = 8192
_TILES = range(32, 2049)

Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
# "cls" is the backbone's own pooled output: the class token, or the average where it has none.
Pooling = Literal["cls", "cls-prenorm", "mean", "cls+mean"]
Resize = Literal["stretch", "pad", "crop"]


def one_word(metavar: str, several: bool = False) -> object:
    """Python callers may give one of several types; the command line shows one word for all."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs="*" if several else 1,
        metavar=metavar,
        instance_from_str=lambda words: tuple(words) if several else words[0],
        is_instance=lambda value: value is not None,
        str_from_instance=lambda value: [str(value)],
    )


_Path = str | os.PathLike[str]
PathLike = Annotated[_Path, one_word("PATH")]
Paths = Annotated[_Path | Sequence[_Path], one_word("PATH...", several=True)]
# Python callers may also give these as objects, which are then written to files.
Images = Annotated[_Path | Iterable[Any], one_word("PATH...", several=True)]
LabelSource = Annotated[_Path | Iterable[Any], one_word("PATH")]
Duration = Annotated[str | float, one_word("DURATION")]

_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_NUMBER = r"(?:\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})"
_PART = rf"({_NUMBER}) ?(h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?"


def as_paths(paths: Images) -> list[Path]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(path).expanduser() for path in several]


def as_path(source: LabelSource) -> Path:
    assert isinstance(source, str | os.PathLike)
    return Path(source).expanduser()


def is_empty(value: object) -> bool:
    """Which as a path would be the working folder."""
    return isinstance(value, str | tuple | list) and not value


def parse_duration(duration: Duration) -> float:
    """Seconds in a duration such as 90s, 10m or 1h30m. A bare number is seconds."""
    seconds = math.nan
    if isinstance(duration, str):
        text = duration.strip().lower()
        if re.fullmatch(_NUMBER, text):
            seconds = float(text)
        elif re.fullmatch(f"(?:{_PART}){{1,3}}", text):
            seconds = sum(float(n) * _SECONDS_IN[unit[0]] for n, unit in re.findall(_PART, text))
    else:
        seconds = float(duration)
    if not 0 < seconds < math.inf:
        raise InputError(f"--time {duration} is not a length of time. Write it as 90s, 10m or 1h.")
    return seconds


class PixelArea(NamedTuple):
    value: float
    unit: str  # of a side


def parse_pixel_size(size: str | None) -> PixelArea | None:
    """From a side such as 0.65um."""
    if size is None:
        return None
    spelled = re.sub(r"[µμ]m|microns?$", "um", str(size).strip().replace(",", "."))
    found = re.fullmatch(rf"({_NUMBER}) ?(nm|um|mm|cm|m|km|in|ft)", spelled)
    if not found or not float(found[1]) or re.search(r"^[1-9]\d{0,2},\d{3}\D", str(size)):
        raise InputError(
            f"--pixel-size is {size}. Give a pixel's side with its unit, such as 0.65um or 30cm. "
            "The units are nm, um, mm, cm, m, km, in and ft."
        )
    return PixelArea(float(found[1]) ** 2, found[2])


def as_json(settings: Mapping[str, object]) -> dict[str, "JsonValue"]:
    """As a file would give them back: paths as text, and tuples as lists."""

    def spelled(value: object) -> str:
        return os.fspath(value) if isinstance(value, os.PathLike) else str(value)

    return json.loads(json.dumps(settings, default=spelled))


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def spelled_command(verb: str, images: Paths, out: str, flags: Mapping[str, Any]) -> str:
    """A bool is a switch, and None is left out."""
    words = ["twinlens", verb, *map(str, as_paths(images)), "--out", out]
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(flag_name(name if value else f"no_{name}"))
        elif name == "set":
            words += [word for each in value for word in _flag_words(name, each)]
        elif isinstance(value, tuple | list) and name in ("bands", "value_range"):
            words += _flag_words(name, ",".join(map(str, value)))
        elif isinstance(value, tuple | list):
            words += [flag_name(name), *map(str, value)]
        elif value is not None:
            words += _flag_words(name, str(value))
    return shlex.join(words)


def _flag_words(name: str, value: str) -> list[str]:
    """A value such as -5,5 would be taken for a flag."""
    return [f"{flag_name(name)}={value}"] if value.startswith("-") else [flag_name(name), value]


def require_size(settings: object, *fields: str, least: int = 8) -> None:
    """Each is a side in pixels, if it is set."""
    require_at_least(settings, least, *fields)
    for field in fields:
        if (side := getattr(settings, field) or 0) > LARGEST_SIZE:
            raise InputError(
                f"{flag_name(field)} is {side}, and one image at that size would not fit in "
                f"memory. Give {LARGEST_SIZE} or less."
            )


def require_tile(tile: int | None) -> None:
    if tile and tile not in _TILES:
        raise InputError(
            f"--tile is {tile}. Give a side from {_TILES[0]} to {_TILES[-1]} pixels, such as 448, "
            "or 0 for no tiles."
        )


def require_at_least(
    settings: object, minimum: float, *fields: str, section: str | None = None
) -> None:
    """Refuse any of the fields that is set and below `minimum`: flags, or a recipe's `section`."""
    for field in fields:
        value = getattr(settings, field)
        if value is not None and not minimum <= value < math.inf:
            name = flag_name(field) if section is None else section + field
            raise InputError(f"{name} is {value}. Give {minimum:g} or more.")


def require_length(settings: Any) -> None:
    """Of a verb that trains for a `time`, or for a number of `steps`."""
    require_at_least(settings, 0, "steps")
    if settings.time is not None and settings.steps is not None:
        raise InputError("--time and --steps both say how long to train. Give one of them.")
    if settings.time is not None:
        parse_duration(settings.time)
