"""Which image a row means, where cameras and exports give many the same name."""

# Unlike Path.is_file, os.path.isfile never raises.
# ruff: noqa: PTH113

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from twinlens.data.datasets.discovery import is_run_folder
from twinlens.data.datasets.sources import ImageRef, as_found
from twinlens.data.datasets.splits import split_of
from twinlens.data.datasets.text import plain_path
from twinlens.data.tables.columns import Columns, cell
from twinlens.data.tables.matching import Matcher, same_bytes
from twinlens.data.tables.sheets import Row
from twinlens.data.tables.tools import cvat
from twinlens.data.tables.tools.checksums import checksum_of
from twinlens.errors import InputError

_SAVE_THERE = "Save the file in the folder of the images that it is about, and give it from there."


def images_of(
    rows: Sequence[Row], columns: Columns, matcher: Matcher, flag: str, elsewhere: Collection[str]
) -> Iterator[list[ImageRef]]:
    """For each row, all that fit. `elsewhere` are the paths of the parts that are not read."""
    paths, is_cvat = [cell(row, columns.path) for row in rows], columns.sheet.tool == cvat.TOOL
    # These name an image from whatever folder the task or `predict` had.
    has_any_root = is_cvat or "confidence" in columns.header
    has_any_root &= not is_run_folder(matcher.folder)
    if has_any_root and flag == "--add" and not any(row.checksum for row in rows):
        _require_one_folder(paths, matcher, columns.where, any(row.is_guess for row in rows))
    named = [(r, p, _named(r, p, matcher, is_cvat)) for r, p in zip(rows, paths, strict=True)]
    proven = {
        row.number: (path, _with_checksum(row, path, found, matcher, columns.where))
        for row, path, found in named
        if row.checksum
    }
    # A tag that was made anew in CVAT has no checksum. Its image lies where the others' do.
    places = ((image.place, path) for path, own in proven.values() for image in own)
    roots = {place.removesuffix(path) for place, path in places if place.endswith(f"/{path}")}
    for row, path, found in named:
        if row.checksum:
            yield proven[row.number][1]
            continue
        if is_cvat and roots:
            found = [*dict.fromkeys(i for root in roots for i in matcher.from_table(root + path))]
        elif has_any_root:
            added = (i for i in matcher.namesakes(path) if i.name.startswith("../"))
            found = [*dict.fromkeys([*found, *(i for i in added if i.name.endswith(f"/{path}"))])]
        if row.part and (len(found) > 1 or path in elsewhere):
            inside = [image for image in found if _lies_in(row.part, image, path)]
            if found and not inside and path in elsewhere:
                raise InputError(
                    f"Row {row.number} of {columns.where} has {path} in {row.part}, and another "
                    "row in another part. Keep it in one, or write more of the paths if they are "
                    "two images."
                )
            found = inside or found
        yield found


def _named(row: Row, path: str, matcher: Matcher, is_cvat: bool) -> list[ImageRef]:
    """Unless just one fits, the copy that CVAT puts in its export."""
    found = matcher.find_renamed(path)
    if len(found) == 1 or not is_cvat:
        return found
    copies = (matcher.from_table(f"images/{each}{path}") for each in (f"{row.part}/", ""))
    return next(filter(None, copies), found)


def _with_checksum(
    row: Row, path: str, found: list[ImageRef], matcher: Matcher, where: str
) -> list[ImageRef]:
    def candidates() -> Iterator[ImageRef]:
        yield from (*found, *matcher.namesakes(path))
        parts = plain_path(path).split("/")  # its folder may have moved
        for start in range(len(parts)):
            yield from matcher.from_table("/".join(parts[start:]))
        for folder in matcher.folders_near:
            if os.path.isfile(folder / path):
                yield from matcher.from_table(str(folder / path))

    if own := next((i for i in candidates() if checksum_of(as_found(i)) == row.checksum), None):
        return [own]
    if found:
        raise InputError(
            f"Row {row.number} of {where} is about another picture than {found[0].name} now holds. "
            f"{_SAVE_THERE} If that picture has changed since, remove the row."
        )
    return []


def _require_one_folder(paths: list[str], matcher: Matcher, where: str, was_uploaded: bool) -> None:
    """Nothing in the file says which folder it is about, so no other may fit all its names."""
    if all(map(matcher.from_table, paths)):
        return
    if was_uploaded:
        raise InputError(
            f"{where} does not show which images its tags were made for. {_SAVE_THERE}"
        )
    for folder in matcher.folders_near:
        if not all(os.path.isfile(folder / path) for path in paths):
            continue
        for path in paths:
            other = ImageRef("", str(folder / path))
            if (found := matcher.find(path)) and not any(same_bytes(other, i) for i in found):
                raise InputError(
                    f"The names in {where} fit the run's images, and also other images in "
                    f"{folder}. {_SAVE_THERE}"
                )


def _lies_in(part: str, image: ImageRef, written: str) -> bool:
    """By the nearest folder above its written path that is named as a part is."""
    folders = Path(image.place).parts[: -len(plain_path(written).split("/"))]
    nearest = next((name for name in folders[:-4:-1] if name == part or split_of(name)), "")
    return nearest == part or (bool(nearest) and split_of(nearest) == split_of(part))
