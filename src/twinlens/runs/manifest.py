"""A run's images. An image's id is its place in this list, and its row in every array.

The images of IMAGES come first. Examples from elsewhere are appended as outside ones, and so are
those of `add`, until they are embedded. Nothing is ever removed or reordered. Files with the same
contents are one image, for which the first stands.
"""

import gzip
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from twinlens.core.system import replacing, storage
from twinlens.data.datasets.sources import CHECKSUM_DIGITS, ImageRef, is_intact
from twinlens.data.images.parallel import in_tasks

FORMAT_VERSION = 4
_ROWS_A_LINE = 4096
_CHECKED = 16  # files of a folder that seems to have moved

Role = Literal["learnt", "held out", "added", "outside"]


class Entry(NamedTuple):
    image: ImageRef
    role: Role
    width: int = 0  # 0 where it is unknown
    height: int = 0
    is_replaced: bool = False  # its file holds another image now, which has an entry of its own

    @property
    def is_own(self) -> bool:
        return self.role != "outside" and not self.is_replaced

    @property
    def checksum(self) -> int:
        return self.image.checksum


class Manifest:
    def __init__(self, entries: Sequence[Entry] = (), root: str = "", home: str = "") -> None:
        """Names are relative to `root`. The run lay in `home` when the paths were written."""
        self.entries, self.root, self.home = list(entries), root, home
        self.is_saved = False
        self.own_ids = [at for at, entry in enumerate(entries) if entry.is_own]
        self.own = [entries[at].image for at in self.own_ids]
        self.of_fit = [entry for entry in entries if entry.role in ("learnt", "held out")]

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        with storage.explained_damage(path):
            lines = read_lines(path)
            storage.check_format_version(header := next(lines), FORMAT_VERSION, path)
            entries = [
                Entry(ImageRef.from_json(row[:5]), sys.intern(row[5]), *row[6:])  # type: ignore[arg-type]
                for line in lines
                for row in line
            ]
            (manifest := cls(entries, header["root"], header["home"])).is_saved = True
            return manifest

    def write(self, path: Path) -> None:
        """Gzipped JSON lines: a header, and then lists of rows."""
        header = {"format_version": FORMAT_VERSION, "root": self.root, "home": self.home}
        with replacing.atomic_file(path) as partial, gzip.open(partial, "wt", 1, "ascii") as file:
            file.write(json.dumps(header) + "\n")
            for line in in_tasks(
                ([*e.image.to_json(), *e[1:]] for e in self.entries), _ROWS_A_LINE
            ):
                file.write(json.dumps(line, separators=(",", ":")) + "\n")
        self.is_saved = True

    def seen_from(self, folder: Path) -> "Manifest":
        """For a run that lies there now. Files that were copied or moved with it are followed."""
        if (home := os.path.realpath(folder)) == self.home:
            return self

        def moved(path: str) -> str:
            try:
                return os.path.normpath(Path(home, os.path.relpath(path, self.home)))
            except ValueError:  # on another drive
                return path

        by_folder: dict[str, list[int]] = {}
        for at, entry in enumerate(self.entries):
            by_folder.setdefault(os.path.dirname(entry.image.path), []).append(at)  # noqa: PTH120
        entries, root = list(self.entries), self.root
        for old, ids in by_folder.items():
            if (new := moved(old)) == old or not Path(new).is_dir():
                continue
            images = [entries[at].image for at in ids]
            images = [replace(image, path=new + image.path[len(old) :]) for image in images]
            sample = images[:: math.ceil(len(images) / _CHECKED)]
            present = [image for image in sample if Path(image.path).exists()]
            if 2 * sum(map(is_intact, present)) > len(present):  # or it only has that folder's name
                for at, image in zip(ids, images, strict=True):
                    entries[at] = entries[at]._replace(image=image)
                root = moved(self.root) if ids[0] < len(self.of_fit) else root
        return Manifest(entries, root, home)

    def with_entries(self, by_id: Mapping[int, Entry]) -> "Manifest":
        entries = [by_id.get(number, entry) for number, entry in enumerate(self.entries)]
        return Manifest(entries, self.root, self.home)

    @cached_property
    def own_id(self) -> dict[str, int]:
        """By `ImageRef.key`, so once for all copies."""
        found: dict[str, int] = {}
        for number, image in zip(self.own_ids, self.own, strict=True):
            found.setdefault(image.key, number)
        return found

    @property
    def distinct(self) -> list[ImageRef]:
        return [self.entries[number].image for number in self.own_id.values()]

    def id_of(self, image: ImageRef) -> int | None:
        return self.own_id.get(image.key, self._other_id.get(image.key))

    def known(self, image: ImageRef) -> ImageRef | None:
        """The run's reference to this image: the file of that name, or else any copy."""
        own = self.by_name.get(image.name)
        if own is not None and self.entries[own].image.agrees_with(image):
            return self.entries[own].image
        if (found := self.id_of(image)) is not None:
            return self.entries[found].image
        alike = self._by_checksum.get(image.contents[:CHECKSUM_DIGITS])
        return alike if alike and alike.agrees_with(image) else None

    def add(self, images: Sequence[ImageRef], path: Path | None = None) -> list[int]:
        """Their ids, after appending those that are new, and saving that to `path`."""
        new = {image.key: image for image in images if self.id_of(image) is None}
        self.append(list(new.values()), path)
        return [found for image in images if (found := self.id_of(image)) is not None]

    def append(self, images: Sequence[ImageRef], path: Path | None) -> range:
        ids = range(len(self.entries), len(self.entries) + len(images))
        added = [Entry(image, "outside") for image in images]
        if added and path is not None:
            Manifest(self.entries + added, self.root, self.home).write(path)
        self._other_id.update(zip((image.key for image in images), ids, strict=True))
        self.entries += added
        return ids

    @cached_property
    def by_name(self) -> dict[str, int]:
        """Of the run's own."""
        return {image.name: number for number, image in zip(self.own_ids, self.own, strict=True)}

    @cached_property
    def _other_id(self) -> dict[str, int]:
        return {e.image.key: at for at, e in enumerate(self.entries) if not e.is_own}

    @cached_property
    def _by_checksum(self) -> dict[str, ImageRef]:
        """For images of which only the checksum is known."""
        images = (entry.image for entry in reversed(self.entries))
        return {image.contents[:CHECKSUM_DIGITS]: image for image in images if image.contents}


def read_lines(path: Path) -> Iterator[Any]:
    with gzip.open(path, "rt", encoding="ascii") as file:
        yield from map(json.loads, file)
