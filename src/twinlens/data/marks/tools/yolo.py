"""YOLO: a text file for each image, with a class and a box or a polygon on each line."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, text
from twinlens.data.datasets.splits import split_of
from twinlens.data.marks.drawings import Drawing, Export, Figure, class_name, explained_faults
from twinlens.data.marks.objects import UNNAMED
from twinlens.data.marks.shapes import Polygon, points_of, rectangle
from twinlens.errors import InputError

_SETTINGS = ".yaml", ".yml"
_LISTS = "classes.txt", "*.names", "_darknet.labels"
_LINE = re.compile(r"\s*\d+(?:\.0*)?[ \t]+[-.\d]")
_WHOLE, _FARTHEST = (1, 1), 1.5  # in images' sides; a shape may reach over the edge


class _Classes(NamedTuple):
    names: dict[str, str]  # by their numbers; empty if nothing lists them
    has_keypoints: bool = False  # after each box


def label_files(source: Path, reading: ReadingSettings) -> dict[Path, str]:
    """With their text. Not the lists and notes beside them."""
    top = source.parent if source.suffix.lower() in _SETTINGS else source
    paths = sorted(top.rglob("*.txt")) if top.is_dir() else [top] * (top.suffix == ".txt")
    own = (p for p in paths if not any(map(formats.is_clutter, p.relative_to(top).parts)))
    texts = {p: _text(p, reading).strip() for p in own if p.name not in _LISTS and p.is_file()}
    found = {path: each for path, each in texts.items() if not each or _LINE.match(each)}
    folders = {path.parent for path, each in found.items() if each}
    return {p: e for p, e in found.items() if p.parent in folders or "labels" in p.parts[-3:]}


def read(files: dict[Path, str], reading: ReadingSettings) -> Export:
    classes_in, drawings = cache(lambda folder: _classes(folder.resolve(), reading)), []
    for path, content in files.items():
        classes, figures, is_guess = classes_in(path.parent), [], False
        for line in filter(str.strip, text.split_lines(content)):
            with explained_faults(path):
                first, *values = map(float, line.split())
                number, values = str(int(first)), values[:4] if classes.has_keypoints else values
                is_guess |= len(values) % 2 == 1  # the last is a confidence
                shape = _shape(values[: len(values) // 2 * 2])
            if classes.names and number not in classes.names:
                raise InputError(f"{path} has the class {number}, which has no name. List it.")
            name = classes.names.get(number, UNNAMED if number == "0" else f"class {number}")
            figures.append(Figure(name, shape))
        drawings.append(Drawing(path, path.stem, None, figures, is_guess=is_guess))
    return Export([], drawings)


def _shape(values: list[float]) -> Polygon:
    if len(values) < 4 or max(map(abs, values)) > _FARTHEST:
        raise ValueError("a line needs a class, then four or more numbers between 0 and 1")
    if len(points := points_of(values)) > 2:
        return Polygon([points], _WHOLE)
    centre, sides = points
    return Polygon(rectangle([centre - sides / 2, centre + sides / 2]).parts, _WHOLE)


def _classes(folder: Path, reading: ReadingSettings) -> _Classes:
    for path in _lists_above(folder):
        with explained_faults(path):
            if path.suffix not in _SETTINGS:
                settings = {"names": text.split_lines(_text(path, reading).strip())}
            else:
                try:  # this loader leaves names such as no and 007 as text
                    settings = yaml.load(_text(path, reading), yaml.BaseLoader)
                except yaml.YAMLError as error:
                    raise ValueError("it is no valid YAML") from error
            if isinstance(settings, dict) and (names := settings.get("names")):
                pairs = enumerate(names) if isinstance(names, list) else names.items()
                return _Classes({str(n): class_name(e) for n, e in pairs}, "kpt_shape" in settings)
    return _Classes({})


def _lists_above(folder: Path) -> Iterator[Path]:
    """Up to the top of the data set, the nearest first."""
    for each in (folder, *folder.parents):
        for pattern in (*(f"*{suffix}" for suffix in _SETTINGS), *_LISTS):
            yield from (p for p in sorted(each.glob(pattern)) if not formats.is_clutter(p.name))
        if "labels" not in each.parts[-3:] and not split_of(each.name):
            return


def _text(path: Path, reading: ReadingSettings) -> str:
    if (found := text.decode_text(text.read_limited(path, reading))) is None:
        raise InputError(f"{path} is not text, as after a failed copy. Restore or remove it.")
    return found.content
