"""Which image a row means, where cameras and exports give many the same name."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.writer import Writer
from twinlens.data.datasets.discovery import relative_name
from twinlens.data.datasets.sources import ImageRef, ImageSet, as_found
from twinlens.data.datasets.splits import split_of
from twinlens.data.datasets.text import plain_path
from twinlens.data.tables.columns import Columns, cell, choose_columns
from twinlens.data.tables.matching import Matcher, same_bytes
from twinlens.data.tables.sheets import Row
from twinlens.data.tables.tools import cvat
from twinlens.data.tables.tools.checksums import checksum_of
from twinlens.data.tables.tools.reading import read_label_sheets
from twinlens.errors import InputError

_NOTE = "images in "
_LAST_DIGIT = 1.5e-6  # of a confidence, which the same model may round either way
_SAVE_THERE = "Save the file in the folder of the images that it is about, and give it from there."


def note_on(table: Path, root: Path) -> str:
    """For the writer of predictions: where their names begin. It holds if both move together."""
    return _NOTE + relative_name(os.path.realpath(root), os.fspath(table.resolve().parent))


def images_of(
    rows: Sequence[Row], columns: Columns, matcher: Matcher, source: Path, flag: str
) -> Iterator[list[ImageRef]]:
    """For each row, all that fit."""
    paths, noted = [cell(row, columns.path) for row in rows], _noted_roots(source)
    is_cvat = columns.sheet.tool == cvat.TOOL
    root = _noted_root(source, _confidences(columns), matcher)
    proven = {
        row.number: _with_checksum(row, path, matcher, noted.values(), columns.where)
        for row, path in zip(rows, paths, strict=True)
        if row.checksum
    }
    if is_cvat and proven:  # a tag that was made anew has none, and its image lies with the others
        root = _root_of(paths, [proven.get(row.number, []) for row in rows])
    elif is_cvat and flag == "--add" and not root and not all(map(matcher.from_table, paths)):
        _require_no_predictions(rows, paths, matcher, noted.values(), columns.where)
    if root and flag != "--add" and not Path(root).is_dir():
        root = None  # the folder was moved, and IMAGES says where
    for row, path in zip(rows, paths, strict=True):
        if row.checksum:
            yield proven[row.number]
        elif root:
            if not (found := matcher.from_folder(root, path)) and matcher.find(path):
                raise InputError(
                    f"{columns.where} is about the images in {root}, where there is no {path}. "
                    f"{_SAVE_THERE}"
                )
            yield found
        else:
            found = _of_cvat(row, path, matcher) if is_cvat else matcher.find_renamed(path)
            yield _in_part(row, path, found, columns) if row.part else found


def require_own_predictions(
    table: Path, predictions: Path, images: ImageSet, reading: ReadingSettings
) -> None:
    """Predictions that were printed or moved do not say which folder they are about. They are
    about a run's images only if they have the confidences of its `predictions`."""
    matcher = Matcher(images, table.parent, reading)
    given = _confidences_in(table, matcher)
    if not given or ((root := _noted_root(table, given, matcher)) and Path(root).is_dir()):
        return
    own = _confidences_in(predictions, matcher)
    for path, confidence in given.items():
        is_same = abs(confidence - own.get(path, math.nan)) < _LAST_DIGIT
        if not is_same and matcher.in_set(path) and not matcher.from_table(path):
            raise InputError(
                f"{table} holds predictions, and no confidence shows that the one for {path} is "
                f"the run's, so it may be about another image of that name. {_SAVE_THERE} Or keep "
                "only the rows that you checked, without the confidence column."
            )


def _confidences(columns: Columns) -> dict[str, float]:
    """By path. A 1 says nothing, since people write it beside their corrections. Of a model
    that gives none, each is NaN, which proves no table to be a run's own."""
    rows = columns.body if "confidence" in columns.names else ()
    given = ((cell(row, columns.path), columns.confidence_of(row)) for row in rows)
    found = {path: round(each, 6) for path, each in given if each is not None}
    known = {path: confidence for path, confidence in found.items() if confidence < 1}
    return known or {path: math.nan for path, each in found.items() if math.isnan(each)}


def _confidences_in(table: Path, matcher: Matcher) -> dict[str, float]:
    with suppress(InputError):  # which its own reading tells
        sheets = read_label_sheets(table, matcher.reading, False, False)
        return _confidences(choose_columns(table, sheets, matcher, None, False))
    return {}


def _noted_root(table: Path, confidences: dict[str, float], matcher: Matcher) -> str | None:
    """Its own, or that of the predictions beside it from which it was saved under another name."""
    noted = _noted_roots(table)
    if table.resolve() in noted or not confidences:
        return noted.get(table.resolve())
    roots = {
        root
        for path, root in noted.items()
        if confidences.items() <= _confidences_in(path, matcher).items()
    }
    return roots.pop() if len(roots) == 1 else None


def _noted_roots(source: Path) -> dict[Path, str]:
    """Of each file that `predict` wrote beside it."""
    writer = Writer.beside(source)
    return {
        path: os.path.normpath(source.resolve().parent / note.removeprefix(_NOTE))
        for path in writer.paths()
        if (note := writer.about(path)).startswith(_NOTE)
    }


def _root_of(paths: Sequence[str], images: Sequence[list[ImageRef]]) -> str | None:
    """The folder from which the paths name these images, if it is just one."""
    roots = {
        image.place.removesuffix(path)
        for path, own in zip(paths, images, strict=True)
        for image in own
        if image.place.endswith(f"/{path}")
    }
    return roots.pop() if len(roots) == 1 else None


def _of_cvat(row: Row, path: str, matcher: Matcher) -> list[ImageRef]:
    """Its names begin at whatever folder the task had, so those that `add` brought fit too.
    Unless just one fits, it is the copy that CVAT puts in its export."""
    added = (i for i in matcher.namesakes(path) if i.name.startswith("../"))
    added = (i for i in added if i.name.endswith(f"/{path}"))
    if len(found := [*dict.fromkeys([*matcher.find_renamed(path), *added])]) == 1:
        return found
    copies = (matcher.from_table(f"images/{each}{path}") for each in (f"{row.part}/", ""))
    return next(filter(None, copies), found)


def _with_checksum(
    row: Row, path: str, matcher: Matcher, roots: Collection[str], where: str
) -> list[ImageRef]:
    found = _of_cvat(row, path, matcher)

    def candidates() -> Iterator[ImageRef]:
        yield from (*found, *matcher.namesakes(path))
        parts = plain_path(path).split("/")  # its folder may have moved
        for start in range(len(parts)):
            yield from matcher.from_table("/".join(parts[start:]))
        for root in roots:
            yield from matcher.from_folder(root, path)

    if own := next((i for i in candidates() if checksum_of(as_found(i)) == row.checksum), None):
        return [own]
    if found:
        raise InputError(
            f"Row {row.number} of {where} is about another picture than {found[0].name} now holds. "
            f"{_SAVE_THERE} If that picture has changed since, remove the row."
        )
    return []


def _require_no_predictions(
    rows: Sequence[Row], paths: list[str], matcher: Matcher, roots: Collection[str], where: str
) -> None:
    """Tags without checksums may have begun as the predictions for another folder."""

    def is_other_picture(root: str, path: str) -> bool:
        others = matcher.from_folder(root, path)
        return any(not same_bytes(other, own) for other in others for own in matcher.find(path))

    if any(row.is_guess for row in rows) or any(
        all(is_other_picture(root, path) for path in paths) for root in roots
    ):
        raise InputError(f"{where} does not show which images its tags are for. {_SAVE_THERE}")


def _in_part(row: Row, path: str, found: list[ImageRef], columns: Columns) -> list[ImageRef]:
    """Of several with its name, those whose nearest folder that is named as a part is its own."""

    def lies_inside(image: ImageRef) -> bool:
        folders = Path(image.place).parts[: -len(plain_path(path).split("/"))][-3:]
        nearest = next(
            (each for each in reversed(folders) if each == row.part or split_of(each)), ""
        )
        return nearest == row.part or (bool(nearest) and split_of(nearest) == split_of(row.part))

    if len(found) < 2 and path not in columns.elsewhere:
        return found
    inside = [*filter(lies_inside, found)]
    if found and not inside and path in columns.elsewhere:
        raise InputError(
            f"Row {row.number} of {columns.where} has {path} in {row.part}, and another row in "
            "another part. Keep it in one, or write more of the paths if they are two images."
        )
    return inside or found
