"""Tables of points or boxes: one for all images, or one for each that is named like it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.datasets import formats, text
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.marks.objects import SOME_OBJECT, UNNAMED, Box, Objects, Spot
from twinlens.data.marks.shapes import points_of
from twinlens.data.tables.columns import (
    GROUP_NAMES,
    LABEL_NAMES,
    Columns,
    Implied,
    NoColumns,
    cell,
    columns_named,
    path_columns,
)
from twinlens.data.tables.label_rows import labels_in
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.parts import rows_of_part, sheets_of_part
from twinlens.data.tables.places import Places
from twinlens.data.tables.sheets import Row, read_sheets
from twinlens.data.tables.writing import write_table
from twinlens.errors import InputError
from twinlens.questions.regions.pairing import require_size, the_one
from twinlens.runs.examples import Example

_SUFFIXES = "csv", "tsv", "xls", "xlsx"  # Fiji's .xls is text
_WORD = re.compile(r"^(?:results?|points?)[-_ ](?:of )?|[-_. ](?:results?|points?)$", re.IGNORECASE)
_MOST_NUMBERED = 9  # kinds in an image that has each of them just once
_NOWHERE = "none"  # in the column `within`
_LISTED = Implied(UNNAMED, lambda _: False)


def tables_in(folder: Path, reading: ReadingSettings) -> list[Path]:
    """All of them, if any has places."""
    names = (each.relative_to(folder) for each in folder.rglob("*"))
    names = (each for each in names if formats.suffix_of(each.name) in _SUFFIXES)
    found = sorted(folder / each for each in names if not any(map(formats.is_clutter, each.parts)))
    for path in found:
        with suppress(NoColumns):
            _places_in(path, reading, "")
            return found
    return []


def from_table(
    path: Path, images: ImageSet, reading: ReadingSettings, flag: str
) -> Iterator[Example[Objects]]:
    table, matcher = _places_in(path, reading, flag), Matcher(images, path.parent, reading)
    pairs = _listed(table, path, matcher, flag) or _named_like(table, path, matcher, flag)
    rows = [row for own in pairs.values() for row in own]
    kinds = columns_named(table.header, ["counter"] if table.tool == "Fiji" else LABEL_NAMES)
    kinds = [at for at in kinds if not any(formats.has_image_suffix(cell(r, at)) for r in rows[:1])]
    spots = {
        row.number: Spot(_kind(cell(row, kinds[0]) if kinds else "", table.tool), *place)
        for row, place in zip(rows, table.read(rows), strict=True)
        if place
    }
    is_guess = bool(columns_named(table.header, ("confidence", "score")))
    for (image, group), own in pairs.items():
        _require_whole(table, own, [row for row in own if row.number not in spots])
        listed = [spots[row.number] for row in own if row.number in spots]
        numbers = {spot.kind for spot in listed if spot.kind.isdecimal()}
        if len(numbers) == len(listed) > _MOST_NUMBERED:
            raise InputError(
                f"{table.where} numbers its objects in {table.header[kinds[0]]}, so each would be "
                "a kind of its own. Remove that column, or write the kinds there."
            )
        size = require_size(None, image, "", reading)
        png = _outlines(table, own, path, size, len(listed))
        objects = Objects(tuple(listed if png else dict.fromkeys(listed)), _within(table, own), png)
        if table.tool == "Fiji" and size and not reading.as_written:
            _require_pixels(objects, image, size, table.where)
        yield Example(image, objects, group, table.where, is_guess)


def write_points(path: Path, examples: Sequence[Example[Objects]]) -> str | None:
    """Outlines lie in a folder beside it, and are named by their contents."""
    has_boxes = any(spot.sides for each in examples for spot in each.answer.spots)
    places = ["centre_x", "centre_y", "width", "height"] if has_boxes else ["x", "y"]
    header, rows = ["path", "label", *places, "group", "within", "outlines"], list[list[object]]()
    for each in examples:
        objects, within, outlines = each.answer, "", ""
        if objects.within is not None:
            within = ";".join(" ".join(map(str, box)) for box in objects.within) or _NOWHERE
        if objects.png:
            outlines = f"outlines/{hashlib.sha256(objects.png).hexdigest()[:16]}.png"
            storage.write_bytes(path.parent / outlines, objects.png)
        cells = [
            [s.kind, float(s.x), float(s.y), *(s.sides or ("", ""))] for s in objects.spots
        ] or [[""] * 5]
        rest = each.group, within, outlines
        rows += ([each.image.name, *own[: 1 + len(places)], *rest] for own in cells)
    used = [at for at in range(len(header)) if at < len(header) - 3 or any(r[at] for r in rows)]
    return write_table(path, [header[at] for at in used], ([r[at] for at in used] for r in rows))


_Pairs = dict[tuple[ImageRef, str | None], list[Row]]  # by the image and its group


def _places_in(path: Path, reading: ReadingSettings, flag: str) -> Places:
    """Of the first sheet that has any."""
    sheets, refusals = sheets_of_part(read_sheets(path, reading), path, flag), []
    for sheet in sheets:
        try:
            return Places.of(sheet, f"{path}, sheet {sheet.name}" if sheets[1:] else str(path))
        except NoColumns as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _listed(table: Places, source: Path, matcher: Matcher, flag: str) -> _Pairs:
    """Empty if the rows name no images."""
    header, body, where = table.header, table.body, table.where
    named = path_columns(header)
    with_images = (
        at
        for at in (*named, *range(0 if table.tool else len(header)))
        for name in {cell(row, at) for row in body[:50]}
        if formats.has_image_suffix(name) or (at in named[:1] and name and matcher.find(name))
    )
    sure = (at for at in named if header[at].lower() not in ("id", "name"))  # may be an object's
    if (path := next(with_images, next(sure, None))) is None:
        return {}
    group, notices = next(iter(columns_named(header, GROUP_NAMES)), None), [*table.sheet.notices]
    columns = Columns(
        where, table.sheet, path, _LISTED, group, header, body, len(header), "", notices
    )
    columns = rows_of_part(columns, source, flag)
    alike = defaultdict[tuple[str, ...], list[Row]](list)
    for row in columns.body:
        alike[cell(row, path), row.part, "" if group is None else cell(row, group)].append(row)
    nameless = [row for key, rows in alike.items() if not key[0] for row in rows]
    for row in (r for r, place in zip(nameless, table.read(nameless), strict=True) if place):
        raise InputError(f"Row {row.number} of {where} has no path. Add it, or remove the row.")
    firsts = replace(columns, body=[rows[0] for rows in alike.values()])
    labels = labels_in(firsts, matcher, source, flag, False, False)
    if labels.problems or not labels.items:
        problem = [*labels.problems, f"{where} has no rows. Give one for each object."][0]
        raise InputError(f"{problem} {labels.garbled}".strip())
    labels.tell()
    pairs: _Pairs = defaultdict(list)
    for rows in alike.values():
        if item := labels.by_row.get(rows[0].number):
            pairs[item.image, item.group] += rows
    return pairs


def _named_like(table: Places, source: Path, matcher: Matcher, flag: str) -> _Pairs:
    """Fiji's Label is the image's title, with those of the selection and the slice after colons."""
    titles = columns_named(table.header, ["label"] * (table.tool == "Fiji"))
    by_title = defaultdict[str, list[Row]](list)
    for row in table.body:
        by_title[cell(row, titles[0]) if titles else ""].append(row)
    are_several = len({title.partition(":")[0] for title in by_title}) > 1
    own = [] if are_several else [source.stem, _WORD.sub("", source.stem)]
    pairs: _Pairs = defaultdict(list)
    for title, rows in (by_title or {"": []}).items():
        if are_several and not title:
            raise InputError(f"Row {rows[0].number} of {table.where} names no image. Remove it.")
        window, *others = title.split(":")
        names = [*filter(None, [window, *others[-1:], *own])] or [title]
        within = f"{source.parent.name}/{names[-1]}"  # as plates repeat their images' names
        fitting = next(filter(None, map(matcher.find, names)), [])
        fitting = (len(fitting) > 1 and matcher.in_set(within)) or fitting
        what = f"{window} in {table.where}" if window else f"{table.where}, which has no paths,"
        pairs[the_one(fitting, what, names[0], matcher, flag), None] += rows
    return pairs


def _kind(written: str, tool: str) -> str:
    """Fiji leaves the counter out while only the first is used."""
    if tool == "Fiji" and written:
        return f"counter {number}" if (number := written.removesuffix(".0")) != "0" else UNNAMED
    return text.composed(written) or UNNAMED


def _require_whole(table: Places, rows: list[Row], blank: list[Row]) -> None:
    """Of one image's rows. Those that are `blank` have no place."""
    counts = columns_named(table.header, ["count"])
    lost = [at for pair in table.columns.values() for at in pair] * (len(blank) < len(rows))
    for row in blank:
        if any(cell(row, at) for at in lost) or any(cell(row, c).strip("0.,") for c in counts):
            raise InputError(
                f"Row {row.number} of {table.where} stands for objects, but gives no x and y. Give "
                "each object a row with its place, or remove the row."
            )
    for at in (at for at in table.planes if len({cell(row, at) for row in rows}) > 1):
        raise InputError(
            f"{table.where} marks several planes of one image in {table.header[at]}. Save each "
            "plane as an image, and mark those. If they are one picture, remove that column."
        )


def _said_in(table: Places, rows: list[Row], heading: str) -> str:
    cells = (cell(row, at) for at in columns_named(table.header, [heading]) for row in rows)
    return next(filter(None, cells), "")


def _within(table: Places, rows: list[Row]) -> tuple[Box, ...] | None:
    if not (written := _said_in(table, rows, "within")):
        return None
    try:
        boxes = [] if written == _NOWHERE else (each.split() for each in written.split(";"))
        numbers = (points_of(box).ravel().tolist() for box in boxes)
        return tuple((left, top, width, height) for left, top, width, height in numbers)
    except ValueError as error:
        raise InputError(
            f"{table.where} has {written[:40]} for within. Write the marked part as its left, top, "
            "width and height, with spaces between them."
        ) from error


def _outlines(
    table: Places, rows: list[Row], source: Path, size: tuple[int, int] | None, count: int
) -> bytes:
    if not (name := _said_in(table, rows, "outlines")):
        return b""
    with suppress(OSError, SyntaxError, ValueError):
        numbers = Objects((), None, png := (source.parent / name).read_bytes()).outlines()
        is_fit = numbers is not None and size in (None, numbers.shape[::-1])
        if (
            numbers is not None
            and is_fit
            and not ((count < numbers) & (numbers < SOME_OBJECT)).any()
        ):
            return png
    raise InputError(
        f"The outlines {name} of {table.where} are missing, or do not fit its rows. Restore them, "
        "or remove that column."
    )


def _require_pixels(objects: Objects, image: ImageRef, size: tuple[int, int], where: str) -> None:
    """Fiji measures in the image's own unit, and its table does not say which."""
    scale = 0.0
    with suppress(Exception), image.open() as file, tifffile.TiffFile(file) as tiff:  # any format
        page, unit = tiff.pages.first, (tiff.imagej_metadata or {}).get("unit", "pixel")
        scale = page.resolution[0] if unit != "pixel" or page.resolutionunit > 1 else 0.0
    places = np.array([spot[1:3] for spot in objects.spots]).reshape(-1, 2) - 0.5
    if scale > 1 and len(places) and (places * scale <= size).all():
        raise InputError(
            f"{where} seems to be in the calibrated unit of {image.name}, and not in pixels. In "
            "Fiji, remove the scale under Analyze > Set Scale, and measure again. If these are "
            "pixels, add --as-written."
        )
