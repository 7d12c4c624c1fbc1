"""A run's images. An image's id is its place in this list, and its row in every array.

The images of IMAGES come first. Labelled and test images from elsewhere are appended as outside
ones, and so are those of `add`, until they are embedded. Nothing is ever removed or reordered.
"""

import gzip
import itertools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from twinlens.core.system import replacing, storage
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.parallel import in_tasks

FORMAT_VERSION = 3  # 2 had no added images
_ROWS_A_LINE = 4096

Role = Literal["learnt", "held out", "added", "outside"]


class Entry(NamedTuple):
    image: ImageRef
    role: Role
    # These three are 0 where they are unknown: outside IMAGES, and in a migrated run.
    checksum: int = 0
    width: int = 0
    height: int = 0


class Manifest:
    def __init__(self, entries: Sequence[Entry] = ()) -> None:
        self.entries = list(entries)
        self.own_ids = [at for at, entry in enumerate(entries) if entry.role != "outside"]
        self.own = [entries[at].image for at in self.own_ids]
        self.of_fit = [entry for entry in entries if entry.role in ("learnt", "held out")]

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        return cls([Entry(image, *rest) for image, rest in read_rows(path)])

    def write(self, path: Path) -> None:
        header = json.dumps({"format_version": FORMAT_VERSION}) + "\n"
        _append(path, self.entries, gzip.compress(header.encode()))

    @cached_property
    def own_id(self) -> dict[str, int]:
        """By `ImageRef.key`."""
        return {image.key: number for number, image in zip(self.own_ids, self.own, strict=True)}

    def with_entries(self, by_id: Mapping[int, Entry]) -> "Manifest":
        return Manifest([by_id.get(number, entry) for number, entry in enumerate(self.entries)])

    def id_of(self, image: ImageRef) -> int | None:
        """An outside file that has changed is another image."""
        found = self.own_id.get(image.key)
        return self._outside_id.get((image.key, image.stamp)) if found is None else found

    def add(self, images: Sequence[ImageRef], path: Path | None = None) -> list[int]:
        """Their ids, after appending those that are new. Nothing changes unless it is saved."""
        new = {(each.key, each.stamp): each for each in images if self.id_of(each) is None}
        if new:
            first, added = len(self.entries), [Entry(image, "outside") for image in new.values()]
            if path is not None:
                _append(path, added)
            self._outside_id.update(zip(new, itertools.count(first), strict=False))
            self.entries += added
        return [found for image in images if (found := self.id_of(image)) is not None]

    @cached_property
    def _outside_id(self) -> dict[tuple[str, str], int]:
        later = enumerate(self.entries[len(self.of_fit) :], len(self.of_fit))
        return {(e.image.key, e.image.stamp): at for at, e in later if e.role == "outside"}


def _append(path: Path, entries: Sequence[Entry], before: bytes | None = None) -> None:
    """Gzipped JSON lines, each a list of rows, after `before` or what the file holds."""
    with replacing.atomic_file(path) as partial:
        partial.write_bytes(before or path.read_bytes())
        with gzip.open(partial, "at", 1, "ascii") as file:
            for line in in_tasks(([*e.image.to_json(), *e[1:]] for e in entries), _ROWS_A_LINE):
                file.write(json.dumps(line, separators=(",", ":")) + "\n")


def read_rows(path: Path) -> Iterator[tuple[ImageRef, list[Any]]]:
    with storage.explained_damage(path), gzip.open(path, "rt", encoding="ascii") as file:
        storage.check_format_version(dict(json.loads(file.readline())), FORMAT_VERSION, path)
        for row in (row for line in file for row in json.loads(line)):
            yield ImageRef.from_json(row[:4]), [*map(sys.intern, row[4:5]), *row[5:8]]
