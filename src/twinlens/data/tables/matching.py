"""Which image a path in a table means."""

# Paths are plain strings here, since a table may have a million of them.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH116, PTH118, PTH120, PTH208

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.destinations import is_same
from twinlens.data.datasets import formats, shards
from twinlens.data.datasets.discovery import absolute_path, relative_name, search
from twinlens.data.datasets.sources import ImageRef, ImageSet, stamp_of
from twinlens.data.datasets.text import composed, plain_path, trimmed
from twinlens.errors import InputError

_UPLOAD_PREFIX = re.compile(r"(?:.*/)?(?:[0-9a-f]{8}-)(?=[^/]+$)")  # Label Studio's
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]*)")
_ADDRESS = re.compile(r"(?:https?|s3|gs|azure-blob)://[^/]*(/[^?]*)|(/data/upload/.*)")
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$")  # a_jpg.rf.HASH.jpg was a.jpg
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_INDEXED_PARTS = 3


class Matcher:
    """Finds the images that a written path fits, in this order:

    1. the path from the table's folder, and the path from IMAGES;
    2. the end of an image's path, such as its bare name;
    3. the path from the working folder, or an absolute path from another machine.

    Each allows other accents, letter case or no extension, if nothing fits exactly.
    Images of the set are matched by name, so their files need not exist any more.
    """

    def __init__(self, images: ImageSet | None, folder: Path, reading: ReadingSettings) -> None:
        self._has_set = images is not None
        self._images = images.images if images else []
        self.folder = absolute_path(folder)
        self._root = absolute_path(images.root) if images else self.folder
        self._inside = os.path.join(self._root, "")
        self.reading = reading
        self.by_name = {_as_written(image.name): image for image in self._images}
        self._listings: dict[str, _Endings] = {}

    def find(self, written: str) -> list[ImageRef]:
        """Every image that fits best: none, the one, or several if the path is ambiguous."""
        beside, inside = self.from_table(written), self.from_folder(self._root, written)
        if beside and inside and beside != inside:
            if len(beside) == len(inside) == 1 and same_bytes(beside[0], inside[0]):
                return inside
            return list(dict.fromkeys(beside + inside))
        path = plain_path(written)
        if found := beside or inside:
            # If the set's own file of this name is gone, its folder was moved since.
            is_new = self.by_name.get(_as_written(found[0].name)) is not found[0]
            old = self._endings.fitting(path) if is_new and self._has_set and "/" in path else []
            return old if len(old) == 1 and not os.path.exists(old[0].path) else found
        return (
            self._endings.fitting(path)
            or self.from_folder("", written)
            or self._from_elsewhere(path)
        )

    def find_renamed(self, written: str) -> list[ImageRef]:
        """As `find`, or else by the address or the new name that a labelling tool gave it."""
        path = written
        if not _LOCAL_FILE.search(written) and (found := self.find(written)):
            return found
        if address := _LOCAL_FILE.search(written) or _ADDRESS.match(written):
            path = unquote(address[address.lastindex or 1], errors="surrogateescape").lstrip("/")
            above = os.path.dirname(self._root)  # as a document root is
            if found := self.find(path) or self.from_folder(above, path) or self.find(f"/{path}"):
                return found
        if renamed := _ROBOFLOW.search(path):
            return self._by_letters.get(_letters(renamed[1]), [])
        name, is_upload = _UPLOAD_PREFIX.subn("", path, 1)
        return (self.find(name) or self._by_letters.get(_letters(name), [])) if is_upload else []

    def namesakes(self, written: str) -> list[ImageRef]:
        """The set's images with this file's name, in any folder."""
        return self._by_letters.get(_letters(plain_path(written)), [])

    def from_table(self, written: str) -> list[ImageRef]:
        return self.from_folder(self.folder, written)

    def in_set(self, written: str) -> list[ImageRef]:
        """The set's images by their path from IMAGES or by its end, without a look at the disk."""
        path = plain_path(written)
        return self._endings.fitting(f"{self._root}/{path}") or self._endings.fitting(path)

    def nearest(self, written: str) -> str | None:
        """An image with the same name in another folder, or with another extension."""
        found = self._endings.fitting(_without_suffix(plain_path(written).split("/"))[-1])
        return found[0].name if found else None

    def adopt(self, image: ImageRef, path: str) -> ImageRef:
        """The set's own reference to the image found at `path`, or one named from its root."""
        return self.own(image) or replace(image, name=relative_name(path, self._root))

    def own(self, image: ImageRef) -> ImageRef | None:
        """macOS opens a file under any case and form of accents, and realpath keeps that."""
        if image.place in self._by_place:
            return self._by_place[image.place]
        near = self._by_folded_place.get(_folded(image.place), ())
        return next(
            (i for i in near if i.member == image.member and is_same(i.path, image.path)), None
        )

    @cached_property
    def _by_folded_place(self) -> dict[str, list[ImageRef]]:
        return _indexed(self._images, lambda image: _folded(image.place))

    @cached_property
    def _by_letters(self) -> dict[str, list[ImageRef]]:
        return _indexed(self._images, lambda image: _letters(image.name))

    @cached_property
    def _by_place(self) -> dict[str, ImageRef]:
        return {image.place: image for image in self._images}

    @cached_property
    def _endings(self) -> "_Endings":
        # With no IMAGES, bare names are looked for under the table's folder.
        images = self._images if self._has_set else self._search(self.folder)
        return _Endings(self._root, images)

    def from_folder(self, base: str, written: str) -> list[ImageRef]:
        if "\0" in written or not (plain := plain_path(written)):
            return []
        for spelling in dict.fromkeys((written, plain)):
            if base == self._root and spelling in self.by_name:
                return [self.by_name[spelling]]
            path = absolute_path(os.path.join(base, os.path.expanduser(spelling)))
            name = path.removeprefix(self._inside).replace(os.sep, "/")
            if name in self.by_name:
                return [self.by_name[name]]
            if os.path.isfile(path) and formats.is_image_file(path, path):
                image = ImageRef("", os.path.realpath(path), None, stamp_of(os.stat(path)))
                return [self.adopt(image, path)]
        if self._has_set and path.startswith(self._inside):
            return self._endings.fitting(path)
        return self._in_listing(path)

    def _in_listing(self, path: str) -> list[ImageRef]:
        """Outside the set: another spelling of a file in its folder, or a member of a shard."""
        folder = os.path.dirname(path)
        if folder not in self._listings:
            parents = [folder, *map(str, Path(folder).parents)]
            shard = next((p for p in parents if shards.is_shard(p) and os.path.isfile(p)), None)
            if shard is not None and shard not in self._listings:
                self._listings[shard] = _Endings(self._root, self._search(shard))
            self._listings[folder] = (
                self._listings[shard] if shard else _Endings(self._root, self._files_in(folder))
            )
        found = self._listings[folder].fitting(path)
        return list(dict.fromkeys(self.own(image) or image for image in found))

    def _files_in(self, folder: str) -> list[ImageRef]:
        try:
            paths = [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
        except (OSError, ValueError):
            return []
        return [
            ImageRef(relative_name(path, self._root), os.path.realpath(path))
            for path in paths
            if formats.has_image_suffix(path) and os.path.isfile(path)
        ]

    def _search(self, path: str) -> list[ImageRef]:
        try:
            found = search([Path(path)], self.reading)
        except InputError:
            return []  # The row is then refused as naming no image.
        return [
            replace(image, name=relative_name(os.path.join(found.root, image.name), self._root))
            for image in found.images
        ]

    def _from_elsewhere(self, path: str) -> list[ImageRef]:
        """An absolute path into a folder that is not here fits by the image's name in IMAGES."""
        if not _ABSOLUTE.match(path) or os.path.isdir(os.path.dirname(path)):
            return []
        parts = _parts(path)
        for start in range(1, len(parts)):
            if found := self._endings.fitting("/".join([self._root, *parts[start:]])):
                return found
        return []


class _Endings:
    """Images by the last parts of their paths."""

    def __init__(self, root: str, images: Sequence[ImageRef]) -> None:
        self._root, self._images = _parts(root.replace(os.sep, "/")), images
        self._indexes: dict[int, dict[str, list[ImageRef]]] = {}

    def fitting(self, path: str) -> list[ImageRef]:
        """The images whose path ends with this one, or is this one if it is absolute."""
        wanted = _parts(path := path.replace(os.sep, "/"))
        if not wanted or not self._images:
            return []
        tail = wanted[-_INDEXED_PARTS:]
        if (depth := len(tail)) not in self._indexes:
            self._indexes[depth] = _indexed(
                self._images, lambda image: _key(_without_suffix(self._full(image)[-depth:]))
            )
        index = self._indexes[depth]
        keys = dict.fromkeys((_key(tail), _key(_without_suffix(tail))))
        start = 0 if _ABSOLUTE.match(path) else -len(wanted)
        near = [(i, self._full(i)[start:]) for key in keys for i in index.get(key, ())]
        for spell in (composed, _folded, _unpadded):
            target = [spell(part) for part in wanted]
            for ending in (list, _without_suffix):
                if found := [i for i, parts in near if list(map(spell, ending(parts))) == target]:
                    return found
        return []

    def _full(self, image: ImageRef) -> list[str]:
        name = _as_written(image.name).replace("\\", "/")
        parts = list(self._root)
        for part in _parts(name):
            parts = parts[:-1] if part == ".." else [*parts, part]
        return parts


def _indexed(
    images: Iterable[ImageRef], key: Callable[[ImageRef], str]
) -> dict[str, list[ImageRef]]:
    index = defaultdict(list)
    for image in images:
        index[key(image)].append(image)
    return index


def _as_written(name: str) -> str:
    """With bytes that are not UTF-8 spelled out, as write_table spells them."""
    return name if name.isascii() else name.encode("utf-8", "backslashreplace").decode()


def _parts(path: str) -> list[str]:
    return [trimmed(part) for part in path.split("/") if part not in ("", ".")]


def _key(parts: Iterable[str]) -> str:
    return "/".join(map(_unpadded, parts))


def _folded(part: str) -> str:
    return composed(composed(part).casefold())


def _unpadded(part: str) -> str:
    """A spreadsheet turns the name 007 into the number 7."""
    return part.lstrip("0") if part.isdecimal() else _folded(part)


def _without_suffix(parts: list[str]) -> list[str]:
    if parts and formats.has_image_suffix(parts[-1]):
        return [*parts[:-1], parts[-1].rpartition(".")[0]]
    return parts


def same_bytes(first: ImageRef, second: ImageRef) -> bool:
    try:
        return first.read_bytes() == second.read_bytes()
    except OSError:
        return False


def _letters(path: str) -> str:
    """Of the file's name. Uploading replaces or drops its spaces and punctuation."""
    return re.sub(r"[\W_]", "", composed(path.rpartition("/")[2]).casefold())
