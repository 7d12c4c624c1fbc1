"""IMAGES to a list of images: folders, image files, text lists and shards."""

# Paths are plain strings here: a Path for each of a million files costs more than the search.
# ruff: noqa: PTH100, PTH110, PTH111, PTH112, PTH116, PTH118, PTH119, PTH120

import functools
import json
import os
import re
import stat
import unicodedata
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import require_at_least
from twinlens.core.system import console
from twinlens.core.system.writer import HIDDEN, Writer
from twinlens.data.datasets import formats, shards, text
from twinlens.data.datasets.sources import ImageRef, ImageSet, Skipped, stamp_of
from twinlens.errors import InputError

_TABLE_SUFFIXES = ("csv", "tsv", "xlsx")
_LIST_SUFFIXES = ("txt", "lst", "list")
_WHAT_IMAGES_IS = "Give a folder, image files, a text file that lists them, or shards."


def find_images(
    paths: Sequence[Path], reading: ReadingSettings, exclude: Sequence[Path] = ()
) -> ImageSet:
    """Every image under `paths`, once each. Nothing is decoded.

    Names are relative to the deepest folder that holds all the paths; a list counts as lying
    where it does. Run folders, whatever is under `exclude`, and maps of `predict` that lie among
    other images are passed over.
    """
    state = _searched(paths, reading, exclude, once=True)
    found = state.finish()
    maps = {os.fspath(path): writer for writer in state.writers for path in writer.paths()}
    others = [i for i in found.images if not (i.path in maps and maps[i.path].is_own(Path(i.path)))]
    found = replace(found, images=others or found.images)
    if found.skipped and reading.strict:
        raise found.skipped[0].refusal()
    if not found.images:
        where = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        lost = "".join(f" {each.name}: {each.reason}." for each in found.skipped[:3])
        raise InputError(f"There are no images in {where}.{lost} {_WHAT_IMAGES_IS}")
    return found


def search(
    paths: Sequence[Path], reading: ReadingSettings, exclude: Sequence[Path] = (), once: bool = True
) -> ImageSet:
    """`find_images` without its refusals. Unless `once`, a file is listed under all its names."""
    return _searched(paths, reading, exclude, once).finish()


def _searched(
    paths: Sequence[Path], reading: ReadingSettings, exclude: Sequence[Path], once: bool
) -> "_Search":
    require_at_least(reading, 1, "max_pixels", "max_table_mb", "max_depth")
    if not paths:
        raise InputError(f"No images were named. {_WHAT_IMAGES_IS}")
    for path in paths:
        if not os.path.lexists(path):
            raise InputError(f"{path} does not exist. {_WHAT_IMAGES_IS}")
    absolute = [absolute_path(path) for path in paths]
    folders = {path if os.path.isdir(path) else os.path.dirname(path) for path in absolute}
    try:
        root = os.path.commonpath(list(folders))
    except ValueError as error:
        raise InputError(
            f"{min(folders)} and {max(folders)} are on different drives, and images are named "
            "from one folder. List the images in a text file, and give that as IMAGES."
        ) from error
    state = _Search(root, reading, exclude, once)
    for given in absolute:
        state.add_given(given, alone=len(paths) == 1)
    return state


def absolute_path(path: str | Path) -> str:
    """Links are kept, so that names are the ones the user sees, unless ".." steps out of one."""
    plain = os.path.abspath(path)
    if ".." in os.fspath(path) and os.path.realpath(plain) != os.path.realpath(path):
        return os.path.realpath(path)
    return plain


def relative_name(path: str, root: str | Path) -> str:
    try:
        return os.path.relpath(path, root).replace(os.sep, "/")
    except ValueError:  # on another drive
        return path.replace(os.sep, "/")


def is_run_folder(folder: str) -> bool:
    marker = Path(folder, "run.json")
    with suppress(OSError, ValueError, RecursionError):
        if marker.is_file() and marker.stat().st_size <= 1 << 24:
            content = json.loads(marker.read_bytes())
            return isinstance(content, dict) and "twinlens_run" in content
    return False


class _Search:
    def __init__(
        self, root: str, reading: ReadingSettings, exclude: Sequence[Path], once: bool
    ) -> None:
        self.root, self.reading, self.once = root, reading, once
        self.excluded = tuple(os.path.realpath(path) + os.sep for path in exclude)
        self.images: list[ImageRef] = []
        self.skipped: list[Skipped] = []
        self.seen: set[str] = set()
        # Links wait until the rest is found, so that an image goes by its own name.
        self.links: deque[tuple[str, str, int]] = deque()
        self.shards: list[tuple[ImageRef, bool]] = []
        self.writers: list[Writer] = []  # of the folders that twinlens has written in

    def add_given(self, path: str, alone: bool) -> None:
        """Unless `alone`, the path may come from a shell's *, and is passed over if no use."""
        name = relative_name(path, self.root)
        if os.path.isdir(path):
            if alone and is_run_folder(path):
                raise InputError(f"{path} is a twinlens run, not images. {_WHAT_IMAGES_IS}")
            self._walk(os.path.realpath(path), "" if name == "." else f"{name}/", 0)
        elif _is_wanted(path, name):
            self._add_file(os.path.realpath(path), name, given=True)
        elif alone or formats.suffix_of(name) in _LIST_SUFFIXES:
            self._add_list(path, alone)

    def finish(self) -> ImageSet:
        while self.links:
            path, name, depth = self.links.popleft()
            target = os.path.realpath(path)
            if os.path.isdir(target):
                # A link back up the tree is a loop, and would also bring in the folders beside.
                below = (path, os.path.join(os.path.realpath(self.root), name))
                if not any(each.startswith(os.path.join(target, "")) for each in below):
                    self._walk(target, f"{name}/", depth + 1)
            elif os.path.exists(target):
                self._add_file(target, name)
            elif _is_wanted(target, name) or not formats.suffix_of(name):
                self.skipped.append(Skipped(name, "it is a link that leads nowhere"))
        self._open_shards()
        self.images.sort(key=lambda image: image.name)
        skipped = sorted(set(self.skipped), key=lambda each: (each.name, each.reason))
        return ImageSet(Path(self.root), self.images, skipped)

    def _walk(self, top: str, top_prefix: str, top_depth: int) -> None:
        folders = [(top, top_prefix, top_depth)]
        while folders:
            folder, prefix, depth = folders.pop()
            if folder in self.seen or (folder + os.sep).startswith(self.excluded):
                continue
            self.seen.add(folder)
            if depth > self.reading.max_depth:
                raise InputError(
                    f"{folder} lies more than {self.reading.max_depth} folders deep. "
                    "If that is intended, raise --max-depth."
                )
            if is_run_folder(folder):
                continue
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(
                        (e.name, e.is_symlink(), e.is_dir(follow_symlinks=False)) for e in listing
                    )
            except OSError as error:
                reason = f"the folder cannot be listed ({error.strerror})"
                self.skipped.append(Skipped(prefix or "./", reason))
                continue
            inside = os.path.join(folder, "")
            for name, is_link, is_folder in entries:
                if name == HIDDEN:
                    self.writers.append(Writer(Path(folder)))
                if formats.is_clutter(name):
                    continue
                path, shown = inside + name, prefix + name
                if is_link:
                    self.links.append((path, shown, depth))
                elif is_folder:
                    folders.append((path, f"{shown}/", depth + 1))
                else:
                    self._add_file(path, shown)

    def _add_file(self, path: str, name: str, given: bool = False) -> None:
        if (self.once and path in self.seen) or (path + os.sep).startswith(self.excluded):
            return
        if not (given or _is_wanted(path, name)):
            return
        self.seen.add(path)
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError)
            reason = "the file does not exist" if missing else f"it cannot be opened ({error})"
            self.skipped.append(Skipped(name, reason))
            return
        image = ImageRef(name, path, None, stamp_of(status))
        if not stat.S_ISREG(status.st_mode):
            self.skipped.append(Skipped(name, "it is not a regular file"))
        elif shards.is_shard(name):
            self.shards.append((image, given))
        elif unsupported := formats.unsupported_reason(name):
            self.skipped.append(Skipped(name, unsupported))
        else:
            self.images.append(image)

    def _add_list(self, path: str, alone: bool) -> None:
        """Paths are taken from the list's folder, or else the working folder."""
        decoded = text.decode_text(text.read_limited(Path(path), self.reading))
        folder, existing, missing = os.path.dirname(path), [], []
        for line in text.split_lines(decoded.content if decoded else ""):
            # A spreadsheet leaves delimiters after a single column.
            written = text.plain_path(text.unguarded(text.trimmed(line).rstrip(",;")))
            if written and (found := _existing(folder, line, written)):
                existing.append(absolute_path(found))
            elif _is_a_path(written):
                missing.append(relative_name(os.path.join(folder, written), self.root))
        if formats.suffix_of(path) in _TABLE_SUFFIXES and not existing:
            raise InputError(f"{path} is a table. Pass labels with --labels. {_WHAT_IMAGES_IS}")
        if decoded is None and alone:
            raise InputError(f"{path} is not an image, a shard or text. {_WHAT_IMAGES_IS}")
        for each in existing:
            name = os.path.basename(each)
            # `find` lists folders too. Searching them would bring back what the list leaves out.
            if _is_wanted(each, name) and not formats.is_clutter(name) and not os.path.isdir(each):
                self._add_file(os.path.realpath(each), relative_name(each, self.root), given=True)
        if alone or existing:
            self.skipped += [Skipped(name, "the file does not exist") for name in missing]

    def _open_shards(self) -> None:
        loose: dict[tuple[str, int], list[ImageRef]] = defaultdict(list)  # by bare name and size
        for image in self.images if self.shards else ():
            size = int(image.stamp.partition("-")[0], 16)
            loose[image.name.rpartition("/")[2], size].append(image)
        # Cameras repeat names, and uncompressed files their size, so the bytes decide.
        digests = functools.cache(lambda key: set(map(_digest, loose[key])) - {None})
        for shard, given in self.shards:
            # Among loose images, an archive may be the one they came from, or no shard at all.
            incidental = bool(loose) and not given
            try:
                listing = shards.list_members(shard.path, shard.name)
            except InputError as missing_extra:
                if not incidental:
                    raise
                console.warn(str(missing_extra))
                continue
            if incidental and not listing.members and not shards.starts_as_shard(shard.path):
                if listing.damage:
                    console.warn(f"{shard.name} was passed over: {listing.damage}.")
                continue
            copies = 0
            for member in listing.members:
                image = ImageRef(f"{shard.name}/{member.name}", shard.path, member, shard.stamp)
                key = member.name.rpartition("/")[2], member.size
                if unsupported := formats.unsupported_reason(image.name):
                    self.skipped.append(Skipped(image.name, unsupported))
                elif incidental and key in loose and _digest(image) in digests(key):
                    copies += 1
                else:
                    self.images.append(image)
            if copies:
                console.say(
                    f"{copies:,} images of {shard.name} also lie unpacked, and are used once."
                )
            self.skipped += [Skipped(f"{shard.name}/{name}", why) for name, why in listing.lost]
            if listing.damage:
                self.skipped.append(Skipped(shard.name, listing.damage))


def _is_wanted(path: str, name: str) -> bool:
    return shards.is_shard(name) or formats.is_image_file(path, name)


def _digest(image: ImageRef) -> bytes | None:
    with suppress(OSError):
        return sha256(image.read_bytes()).digest()
    return None


def _existing(folder: str, line: str, written: str) -> str | None:
    spellings = [line, written, text.composed(written), unicodedata.normalize("NFD", written)]
    for base in (folder, ""):
        for spelling in dict.fromkeys(spellings):
            if "\0" not in spelling and os.path.lexists(
                path := os.path.join(base, os.path.expanduser(spelling))
            ):
                return path
    return None


def _is_a_path(line: str) -> bool:
    """A heading or a comment is passed over, but a missing image must be reported."""
    if line.startswith("#"):
        return False
    words = re.split(r"[\s,;]", line)
    named = any(formats.has_image_suffix(word) or shards.is_shard(word) for word in words)
    return named or (len(words) == 1 and "/" in line)
