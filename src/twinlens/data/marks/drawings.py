"""What a labelling tool's file holds: for each image, shapes with the names of their classes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from twinlens.data.datasets import text
from twinlens.data.marks.shapes import Shape, Size
from twinlens.errors import InputError

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_MALFORMED = (
    *(LookupError, TypeError, AttributeError, ValueError),
    *(ArithmeticError, SyntaxError, RecursionError),
)


class Figure(NamedTuple):
    """One drawn object."""

    name: str
    shape: Shape
    layer: int = 0  # a higher one covers a lower, whatever their order
    group: str = ""  # figures with one name and group are the parts of one object
    is_crowd: bool = False  # it covers many objects


@dataclass(frozen=True)
class Drawing:
    file: Path
    image: str  # as the file names it
    size: Size | None
    figures: list[Figure] | None  # the first drawn first; None if nobody can tell if it was seen
    subset: str = ""  # as the tool names it, such as Train
    is_opinion: bool = False  # the file may list the image again, for another annotator
    is_size_stored: bool = False  # the size may be that before EXIF turns the image
    is_guess: bool = False  # it has a model's scores


@dataclass(frozen=True)
class Export:
    classes: list[str]  # in the tool's order, if it has one
    drawings: list[Drawing]


@contextmanager
def explained_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"Cannot read {path} ({cause[:200]}). Export it again.") from error


def class_name(written: object) -> str:
    if not isinstance(written, str | int | float) or not (name := text.trimmed(str(written))):
        raise ValueError("a class has no name")
    if _UNPRINTABLE.search(name):
        raise ValueError(f"the class {name!r} has a control character")
    return text.composed(name)


def size_in(fields: Mapping[str, Any], width: str, height: str) -> Size | None:
    """Tools write 0, 1 or nothing for an image that they could not open."""
    size = int(float(fields.get(width) or 0)), int(float(fields.get(height) or 0))
    return size if min(size) > 0 and max(size) > 1 else None
