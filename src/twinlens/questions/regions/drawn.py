"""--masks as an export of shapes: finding its files, and each drawing's image."""

import re
from collections.abc import Iterator
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.datasets import formats
from twinlens.data.datasets.discovery import search
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.datasets.text import plain_path
from twinlens.data.marks.exports import SUFFIXES, Drawing, Painter, read_export
from twinlens.data.marks.marks import (
    Marks,
)
from twinlens.data.tables.matching import Matcher
from twinlens.questions.regions.pairing import Naming, require_size, the_one


def from_exports(
    source: Path, images: ImageSet, naming: Naming, reading: ReadingSettings, flag: str
) -> Iterator[tuple[str, ImageRef, Marks]]:
    exports = [
        read_export(path, reading)
        for path in (export_files(source) if source.is_dir() else [source])
    ]
    if not any(drawing.shapes for export in exports for drawing in export.drawings):
        return
    drawings = [drawing for export in exports for drawing in export.drawings]
    matchers = {at: Matcher(images, at, reading) for at in {each.file.parent for each in drawings}}
    told, own = [f"{each.image} in {each.file}" for each in drawings], []
    for drawing, what in zip(drawings, told, strict=True):
        matcher = matchers[drawing.file.parent]
        own.append(the_one(_drawn_on(drawing, matcher), what, drawing.image, matcher, flag))
    painter = Painter.of(exports, naming.legend, is_open=naming.listed is None)
    for drawing, what, image in zip(drawings, told, own, strict=True):
        if size := require_size(drawing.size, image, what, reading):
            yield drawing.file.name, image, painter.paint(drawing, size)
    beside = search([source], reading).images if source.is_dir() else []
    keys = {each.place for each in (*images.images, *own)}
    if others := [
        e.name
        for e in beside
        if e.place not in keys and formats.suffix_of(e.name) not in ("jpg", "jpeg")
    ]:
        console.warn(
            f"{flag} {source} holds polygons, so its {len(others):,} pictures, such as "
            f"{others[0]}, are not read as masks. If they are, give them a folder of their own."
        )
    console.say(f"{flag}: {painter.notice}")
    if undrawn := sum(export.undrawn for export in exports):
        console.say(f"{flag}: {undrawn:,} listed images have no shapes, and count as unmarked.")


def _drawn_on(drawing: Drawing, matcher: Matcher) -> list[ImageRef]:
    """The picture beside an export is the one that was marked. A path may be from elsewhere."""
    path = plain_path(drawing.image)
    if len(beside := matcher.from_table(path)) == 1:
        return beside
    if len(own := matcher.in_set(path)) == 1:
        return own
    found, named = matcher.find(path), matcher.in_set(path.rpartition("/")[2])
    return named if len(named) == 1 else found or named or matcher.in_set(drawing.file.stem)


def export_files(source: Path) -> list[Path]:
    """Not the sidecars that may lie beside masks."""
    found = sorted(
        p
        for p in source.rglob("*")
        if p.suffix.lower() in SUFFIXES
        and not any(map(formats.is_clutter, p.relative_to(source).parts))
    )
    return [path for path in found if path.is_file() and _holds_marks(path)]


def _holds_marks(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(1 << 20).replace(b"\0", b"")
    return bool(
        re.search(rb'"(?:shapes|annotations|categories|file_name)"\s*:|<annotations>', head)
    )
