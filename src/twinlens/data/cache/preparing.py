"""Decode every image once, into a cache on disk that later steps and later commands read.

Each store is a folder. Its manifest is written last and names the files that went in, so a
store that was interrupted, or whose images have changed, is made again.
"""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, distributed, failures, storage
from twinlens.data.cache.arrays import DiskArray, PackReader, close_files_in
from twinlens.data.cache.stores import (
    PIXELS,
    THUMBNAIL_FILES,
    Encoded,
    PixelCache,
    SquareStore,
    Store,
    ThumbnailStore,
    WholeCache,
    WholeStore,
    encode_for,
    seal_thumbnails,
)
from twinlens.data.datasets.sources import (
    ImageRef,
    ImageSet,
    Skipped,
    digest,
    fingerprint_of,
    storage_position,
)
from twinlens.data.images.parallel import in_tasks
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.survey import pages_notices, survey
from twinlens.data.images.workers import map_in_workers
from twinlens.errors import InputError

_FORMAT_VERSION = 1
_MANIFEST, _FACTS = "manifest.json", "facts.npy"
_FACT_COUNT, _IMAGES_PER_TASK = 5, 16

Pixels = TypeVar("Pixels")


@dataclass(frozen=True)
class JobShare:
    """This process's part in a job of many. `gather` waits for every process's value."""

    rank: int = 0
    count: int = 1
    gather: Callable[[Any], list[Any]] = field(default=lambda value: [value])

    @classmethod
    def of_job(cls) -> "JobShare":
        return cls(distributed.rank(), distributed.count(), distributed.gather_objects)


_ALONE = JobShare()


@dataclass(frozen=True)
class Prepared(Generic[Pixels]):
    images: list[ImageRef]
    """The readable ones, in the given order."""
    skipped: list[Skipped]
    pixels: Pixels
    facts: np.ndarray
    """(images, 5) uint32: each file's contents, from its checksum on, and its width and height as
    a viewer shows it."""
    fingerprint: str

    def unchanged(self, checksums: Sequence[int]) -> np.ndarray:
        """Which images still have these checksums, of which 0 is an unknown one."""
        before = np.array(checksums, np.uint32)
        return (before == 0) | (before == self.facts[:, 0])

    def within(self, found: ImageSet) -> ImageSet:
        """The set that these came from, with their contents, and the unreadable ones skipped."""
        skipped = sorted(found.skipped + self.skipped, key=lambda each: each.name)
        contents = self.facts[:, :3].astype(">u4").tobytes().hex()
        images = [
            ImageRef(
                each.name, each.path, each.member, each.stamp, contents[24 * at : 24 * at + 24]
            )
            for at, each in enumerate(self.images)
        ]
        return ImageSet(found.root, images, skipped)


def prepare(
    images: Sequence[ImageRef],
    folder: Path,
    preprocessings: Sequence[Preprocessing],
    reading: ReadingSettings,
    share: JobShare = _ALONE,
    thumbnails: Path | None = None,
) -> Prepared[list[PixelCache]]:
    """Squares at each size. Thumbnails outlive `folder`, and so have their own."""
    squares = [SquareStore(folder / f"pixels-{p.size}-{_tag(p)}", p) for p in preprocessings]
    stores: list[Store] = list(dict.fromkeys(squares))
    stores += [ThumbnailStore(thumbnails, preprocessings[0])] if thumbnails else []
    return _Filling(images, stores, reading, share).prepared(
        lambda rows: [PixelCache(rows, DiskArray.open(each.folder / PIXELS)) for each in squares]
    )


def prepare_whole(
    images: Sequence[ImageRef],
    folder: Path,
    shown: Preprocessing,
    reading: ReadingSettings,
    share: JobShare = _ALONE,
) -> Prepared[WholeCache]:
    """Whole images to crop from, with the short side shrunk to `shown.size`, never enlarged."""
    own, typical = folder / f"whole-{shown.size}-{_tag(shown)}", survey(images, reading, shown)
    store = WholeStore(own, replace(shown, resize="stretch"), typical.median_size)
    filling = _Filling(images, [store], reading, share)
    return filling.prepared(lambda rows: WholeCache(rows, PackReader(own)))


class _Filling:
    """Some stores, which show the same bands and range, from one decoding of each image."""

    def __init__(
        self,
        images: Sequence[ImageRef],
        stores: list[Store],
        reading: ReadingSettings,
        share: JobShare,
    ) -> None:
        self.images, self.stores, self.reading, self.share = images, stores, reading, share
        self.folder, self.shown = stores[0].folder.parent, stores[0].preprocessing.as_asked(reading)
        self.order = list(range(len(images)))  # in which shards hold them, and so do the stores
        if any(image.member for image in images):
            self.order.sort(key=lambda position: storage_position(images[position]))
        files = digest(f"{i}\0{images[i].name}\0{images[i].stamp}" for i in self.order)
        look = self.shown.bands, self.shown.value_range, self.shown.alpha, self.shown.known
        self.key = {"inputs": digest([files, str(reading.max_pixels)]), "look": repr(look)}
        self.key["facts"] = str(_FACT_COUNT)

    def prepared(self, opened: Callable[[np.ndarray], Pixels]) -> Prepared[Pixels]:
        # Stores that disagree on what is readable, as after a network fault, are all made again.
        own = {self._valid_fingerprint(store.folder) for store in self.stores}
        found = set().union(*self.share.gather(own))
        if len(found) > 1 or None in found:
            self._build()
        first = self.stores[0].folder
        manifest = storage.read_versioned_json(first / _MANIFEST, _FORMAT_VERSION)
        reasons = dict(manifest["unreadable"])
        skipped = [Skipped(self.images[position].name, why) for position, why in reasons.items()]
        if skipped and self.reading.strict:
            raise skipped[0].refusal()
        readable, rows = self._without(reasons)
        if not readable:
            raise skipped[0].like_all_others()
        facts = np.load(first / _FACTS)
        return Prepared(readable, skipped, opened(rows), facts, manifest["fingerprint"])

    def _build(self) -> None:
        share, count = self.share, len(self.images)
        if share.rank == 0:
            self._make_room()
        share.gather(None)
        own = range(count * share.rank // share.count, count * (share.rank + 1) // share.count)
        unreadable = share.gather(self._decode(own))
        if share.rank == 0:
            self._seal(dict(pair for part in unreadable for pair in part))
            (self.folder / _FACTS).unlink()
        share.gather(None)

    def _make_room(self) -> None:
        folder, count = self.folder, len(self.images)
        with failures.explained_write_errors(folder):
            others = [*folder.glob("pixels-*-*/"), *folder.glob("whole-*-*/")]
            stale = [other for other in others if not self._valid_fingerprint(other)]
            for old in {*stale, *(store.folder for store in self.stores)}:
                close_files_in(old)
                (old / _MANIFEST).unlink(missing_ok=True)
                for path in self._files_in(old):
                    path.unlink()
                with suppress(OSError):
                    old.rmdir()
        needed = count * sum(store.bytes_per_image() for store in self.stores)
        remedy = "Free some space, choose an --out on a larger disk, or give a smaller --size."
        storage.require_free_space(folder, needed, f"Preparing {count:,} images", remedy)
        for store in self.stores:
            store.create(count)
        DiskArray.create(folder / _FACTS, (count, _FACT_COUNT), np.uint32).close()

    def _decode(self, rows: range) -> list[tuple[int, str]]:
        """Fill these rows of the stores. Returns the unreadable images' positions, with reasons."""
        unreadable: list[tuple[int, str]] = []
        paged: list[str] = []
        blank = Encoded([0] * _FACT_COUNT, [b""] * len(self.stores))

        def checked(row: int, found: Encoded | Skipped) -> Encoded:
            if isinstance(found, Encoded):
                paged.extend([self.images[self.order[row]].name] * found.more_pages)
                return found
            if self.reading.strict:
                raise found.refusal()
            unreadable.append((self.order[row], found.reason))
            return blank

        images = [self.images[self.order[row]] for row in rows]
        work = partial(encode_for, self.stores, self.shown, self.reading.max_pixels)
        done = map_in_workers(work, in_tasks(images, _IMAGES_PER_TASK), images)
        with ExitStack() as stack, console.progress("Preparing images", len(rows)) as bar:
            stack.enter_context(closing(done))
            writers: list[Any] = [stack.enter_context(DiskArray.open(self.folder / _FACTS))]
            writers += [
                stack.enter_context(closing(s.writer(self.share.rank))) for s in self.stores
            ]
            for some, found in zip(in_tasks(rows, _IMAGES_PER_TASK), done, strict=True):
                encoded = ([each.facts, *each.records] for each in map(checked, some, found))
                for writer, *records in zip(writers, *encoded, strict=True):
                    writer.write(some[0], records)
                bar.advance(len(some))
            for writer in writers:
                writer.flush()
        for notice in pages_notices(sorted(paged)):
            console.say(notice)
        return unreadable

    def _seal(self, reasons: dict[int, str]) -> None:
        readable, rows = self._without(reasons)
        facts = np.load(self.folder / _FACTS)[rows]
        storage.write_arrays(self.stores[0].folder / _FACTS, facts=facts)
        manifest = {"format_version": _FORMAT_VERSION, "unreadable": sorted(reasons.items())}
        manifest |= self.key | {"fingerprint": fingerprint_of(readable, facts[:, 0])}
        for store in self.stores:
            if isinstance(store, ThumbnailStore):
                seal_thumbnails(store.folder, rows)
            files = {path.name: path.stat().st_size for path in self._files_in(store.folder)}
            storage.write_text(store.folder / _MANIFEST, json.dumps(manifest | {"files": files}))

    def _files_in(self, store: Path) -> list[Path]:
        """The thumbnails lie in the open, where people may keep files too."""
        is_hidden = store.parent == self.folder
        return [
            path for path in store.glob("*") if is_hidden or THUMBNAIL_FILES.fullmatch(path.name)
        ]

    def _valid_fingerprint(self, folder: Path) -> str | None:
        with suppress(InputError, KeyError, OSError):
            manifest = storage.read_versioned_json(folder / _MANIFEST, _FORMAT_VERSION)
            whole = all((folder / n).stat().st_size == s for n, s in manifest["files"].items())
            if whole and self.key.items() <= manifest.items():
                return manifest["fingerprint"]
        return None

    def _without(self, unreadable: Collection[int]) -> tuple[list[ImageRef], np.ndarray]:
        """The readable images, and the row that holds each."""
        readable = [image for at, image in enumerate(self.images) if at not in unreadable]
        return readable, np.delete(np.argsort(np.array(self.order, np.int64)), list(unreadable))


def _tag(settings: object) -> str:
    return digest([repr(settings)])[:8]
