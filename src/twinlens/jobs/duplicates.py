"""Group a run's exact and near copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from twinlens.core.settings.duplicates import DuplicatesSettings
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console
from twinlens.core.system.writer import Writer
from twinlens.data.datasets.discovery import find_images, relative_name
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import read_labels_aloud
from twinlens.data.tables.writing import require_replaceable, table_text, write_table
from twinlens.runs.copies import Copies
from twinlens.runs.fit_run import FitRun
from twinlens.runs.protected import protected_by

_COLUMNS = ("group", "path")
_NAMED_LEAKS = 5


@dataclass(frozen=True)
class Duplicate:
    group: int
    """Counted from 1."""
    path: str
    is_test: bool


def run(settings: DuplicatesSettings) -> list[Duplicate]:
    """Returns every image that has a copy, by group. `pandas.DataFrame` makes a table of them."""
    fitted = FitRun.open(settings.run)
    out = None if settings.out is None else Path(settings.out).expanduser()
    if out is not None:
        tested = filter(Path.is_file, as_paths(settings.test or []))
        require_replaceable(out, _COLUMNS, [*protected_by(settings.run), *tested])
    test = {image.place: image for image in _test_images(fitted, settings)}
    places = {image.place for image in fitted.manifest.own}
    copies = Copies(fitted, [test[place] for place in test if place not in places], settings)
    own, images = len(fitted.images.images), copies.images
    groups = [
        [Duplicate(number, images[at].name, images[at].place in test) for at in group]
        for number, group in enumerate((each for each in copies.groups() if each[0] < own), 1)
    ]
    found = [each for group in groups for each in group]
    if out is not None:
        write_table(out, _COLUMNS, _rows(found), Writer.beside(out).file)
    _warn_of_leaks(groups)
    return found


def describe(settings: DuplicatesSettings, found: list[Duplicate]) -> str:
    if settings.out is None:
        return table_text(_COLUMNS, _rows(found))
    if not found:
        return f"Found no copies. Wrote an empty table to {settings.out}."
    groups = f"{found[-1].group:,} groups" if found[-1].group > 1 else "1 group"
    return f"Wrote {groups} of copies, {len(found):,} images in all, to {settings.out}."


def _rows(found: Sequence[Duplicate]) -> Iterator[tuple[int, str]]:
    return ((each.group, each.path) for each in found)


def _test_images(fitted: FitRun, settings: DuplicatesSettings) -> list[ImageRef]:
    if settings.test is None:
        return [item.image for item in fitted.said.tested]
    source = Path(settings.test).expanduser()
    if not source.is_dir():
        return [item.image for item in read_labels_aloud(source, fitted.images, settings, "--test")]
    found = find_images([source], settings)
    return [
        replace(image, name=relative_name(f"{found.root}/{image.name}", fitted.images.root))
        for image in found.images
    ]


def _warn_of_leaks(groups: list[list[Duplicate]]) -> None:
    leaks = []
    for group in groups:
        if pool := next((each.path for each in group if not each.is_test), None):
            leaks += [f"{each.path} is a copy of {pool}" for each in group if each.is_test]
    if leaks:
        count = f"{len(leaks):,} test images have" if len(leaks) > 1 else "1 test image has"
        more = ["…"] if len(leaks) > _NAMED_LEAKS else []
        lead = f"{count} a copy in the pool, which flatters the test accuracy:"
        console.warn("\n  ".join([lead, *leaks[:_NAMED_LEAKS], *more]))
