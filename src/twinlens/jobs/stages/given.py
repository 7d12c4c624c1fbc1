"""Images and labels that a Python caller holds in memory, written into the run as files.

From there on they are like any others: the run continues, and its page and report show them. A file
is named by its contents, so the same call finds the same run.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from twinlens.core.settings.add import AddSettings
from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.core.system import console, distributed, failures, storage
from twinlens.data.datasets.splits import part_for
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.ranges import ValueRange
from twinlens.data.images.reading import (
    as_file,
    customary_range,
    fit_8_bits,
    is_pixels,
    named_errors,
)
from twinlens.data.tables.columns import names_parts
from twinlens.data.tables.from_python import table_of
from twinlens.data.tables.positions import Order, index_of
from twinlens.data.tables.tools.hugging_face import named
from twinlens.data.tables.writing import write_table
from twinlens.errors import InputError
from twinlens.runs.claiming import Claim
from twinlens.runs.examples import NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.run import Run

Settings = TypeVar("Settings", FitSettings, RefitSettings, AddSettings)

_TABLES = "labels", "add", "test", "audit"
_INDEX = ".index.json"  # of a Series of images, for the labels that come later
_TYPES = (
    "Give a path, a list of paths, an array shaped (images, height, width) or (images, height, "
    "width, bands), a list of arrays or PIL images, or one split of a Hugging Face dataset."
)


@contextmanager
def as_files(settings: Settings, folder: RunFolder) -> Iterator[Settings]:
    """The settings with paths alone. If the call is refused, what it wrote is removed."""
    files = _Files(folder)
    try:
        yield replace(settings, **files.write(settings))
        if isinstance(settings, FitSettings):
            files.keep_index(index_of(settings.images))
    except InputError as error:
        files.remove()
        for path, flag in files.flags.items():  # which the caller has never seen
            error.args = (str(error).replace(str(path), f"the table given as {flag}"),)
        raise


class _Files:
    def __init__(self, folder: RunFolder) -> None:
        self.flags: dict[Path, str] = {}
        self._folder, self._made = folder, list[Path]()
        self._is_new_run = False

    def write(self, settings: Settings) -> dict[str, Any]:
        given = {flag: getattr(settings, flag, None) for flag in _TABLES}
        changes: dict[str, Any] = {}
        images = getattr(settings, "images", "")
        if _is_dataset(images):
            images, column = _from_dataset(images, given["labels"])
            given["labels"] = given["labels"] if column is None else column
        order = Order(index=index_of(images))
        if not _is_path(images):
            listed = _listed(images)
            if all(map(_is_path, listed)):
                changes["images"], names = listed, [os.path.abspath(each) for each in listed]  # noqa: PTH100
            else:
                most, is_free = settings.max_pixels, not settings.value_range
                is_first = isinstance(settings, FitSettings)  # else the run has its range
                shown = customary_range(listed, most) if is_first and is_free else None
                if shown and not fit_8_bits(listed, shown, most):
                    changes["value_range"], shown = shown, None
                changes["images"], names = self._write_images(listed, shown, most)
            order = replace(order, names=names, are_files=changes["images"] is listed)
        tables = {
            flag: each for flag, each in given.items() if not (each is None or _is_path(each))
        }
        tags = getattr(settings, "tags", False)
        if tables and isinstance(settings, RefitSettings):
            run = FitRun.open(self._folder.path)
            answers = run.said.answers
            is_tags = isinstance(answers, NamedAnswers) and not answers.exclusive
            tags = tags or (is_tags and (tags is None or not settings.sources))
            order = _order_of(run)
        for flag, each in tables.items():
            changes[flag] = self._write_table(flag, *table_of(each, flag, order, bool(tags)))
        return changes

    def keep_index(self, index: list[str] | None) -> None:
        path = self._folder.given / _INDEX
        if index is not None and distributed.is_first():
            storage.write_json(path, index)
        elif index is None:
            path.unlink(missing_ok=True)

    def remove(self) -> None:
        for path in self._made:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        with suppress(OSError, InputError):
            self._folder.given.rmdir()
            if self._is_new_run and not Run.open(self._folder.path).record.reached("prepared"):
                self._folder.record.unlink()
                self._folder.path.rmdir()

    def _write_images(
        self, images: Sequence[Any], shown: ValueRange | None, most: int
    ) -> tuple[Path, list[str]]:
        names, contents = [], hashlib.sha256()

        def encoded(image: Any) -> tuple[str, bytes]:
            with named_errors(image):
                return as_file(image, shown, most)

        with self._scratch() as scratch, console.progress("Saving the images", len(images)) as bar:
            (scratch / "images").mkdir()
            for number, (suffix, content) in enumerate(map_in_threads(encoded, images)):
                names.append(f"{number:0{max(len(str(len(images) - 1)), 6)}d}.{suffix}")
                (scratch / "images" / names[-1]).write_bytes(content)
                contents.update(hashlib.sha256(content).digest())
                bar.advance()
            return self._keep(scratch / "images", f"images-{contents.hexdigest()[:12]}"), names

    def _write_table(self, flag: str, header: list[str], rows: list[list[str]]) -> Path:
        with self._scratch() as scratch:
            digest = write_table(scratch / "table.csv", header, rows) or ""
            path = self._keep(scratch / "table.csv", f"{flag}-{digest[:12]}.csv")
        self.flags[path] = flag
        return path

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        if not self._folder.is_run:
            Claim(self._folder.path, "fit", {}, overwrite=False).reserve()
            self._is_new_run = True
        with failures.explained_write_errors(self._folder.given):
            self._folder.given.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self._folder.given) as scratch:
                yield Path(scratch)

    def _keep(self, written: Path, name: str) -> Path:
        path = self._folder.given / name
        if not path.exists():
            written.rename(path)
            self._made.append(path)
        return path


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_dataset(images: object) -> bool:
    return hasattr(images, "features") and hasattr(images, "cast_column")


def _from_dataset(dataset: Any, labels: object) -> tuple[list[Any], list[Any] | None]:
    """Its files' own bytes, and the column that `labels` names, if it names one."""
    features = dataset.features or {}
    column = next((key for key, kind in features.items() if type(kind).__name__ == "Image"), None)
    if column is None:
        raise InputError(
            f"images is a dataset without an image column; it has {', '.join(features)}. Cast "
            "one to datasets.Image()."
        )
    wanted = [labels] if isinstance(labels, str) and labels in features else []
    parts = [name for name in features if wanted and name != labels and names_parts(name)][:1]
    stored = dataset.select_columns([column, *wanted, *parts]).with_format(None)
    rows = list(stored.cast_column(column, type(features[column])(decode=False)))
    images = [row[column] or {} for row in rows]
    images = [each.get("bytes") or _bytes_at(each.get("path")) for each in images]

    def values(name: str) -> list[Any]:
        classes = getattr(getattr(features[name], "feature", features[name]), "names", None)
        return [named(row[name], classes) if classes else row[name] for row in rows]

    if not wanted:
        return images, None
    part_of = [*map(str, values(parts[0]))] if parts else [""] * len(rows)
    taught, notice = part_for("labels", part_of, str, "of the dataset")
    if notice:
        console.say(notice)
    read, pairs = set(taught), zip(values(wanted[0]), part_of, strict=True)
    return images, [label if part in read else None for label, part in pairs]


def _bytes_at(path: str | None) -> bytes:
    """An empty file is skipped like any other that cannot be read."""
    with suppress(OSError):
        return Path(path or "").read_bytes()
    return b""


def _listed(images: Any) -> list[Any]:
    is_one = is_pixels(images) and getattr(images, "ndim", 2) == 2
    is_table = hasattr(images, "columns") or hasattr(images, "column_names")
    if (
        isinstance(images, bytes | Mapping)
        or is_one
        or is_table
        or not isinstance(images, Iterable)
    ):
        raise InputError(f"images is of type {type(images).__name__}. {_TYPES}")
    if len(shape := tuple(getattr(images, "shape", ()))) == 3 and shape[-1] <= 4:
        raise InputError(f"images has shape {shape}, which is one image. {_TYPES}")
    listed = images.to_pylist() if hasattr(images, "to_pylist") else list(images)
    for each in listed:
        if not (_is_path(each) or is_pixels(each) or isinstance(each, bytes)):
            raise InputError(f"images holds a value of type {type(each).__name__}. {_TYPES}")
    return [str(each) if isinstance(each, str) else each for each in listed]  # not NumPy's text


def _order_of(run: FitRun) -> Order:
    """Of the images that `fit` was given, the unreadable ones too."""
    index, has_grown = None, bool(run.record.added)
    if (path := run.folder.given / _INDEX).exists():
        with storage.explained_damage(path):
            index = [*map(str, json.loads(path.read_bytes()))]
    if len(listed := run.record.given.images) > 1:
        names = [os.path.abspath(run.recorded_path(each)) for each in listed]  # noqa: PTH100
        return Order(names, index, True, has_grown)
    if Path(run.manifest.root).parent.name != run.folder.given.name:
        return Order()
    skipped = [each.name for each in run.record.skipped if "/" not in each.name]
    names = sorted([*(entry.image.name for entry in run.manifest.of_fit), *skipped])
    return Order(names, index, False, has_grown)
