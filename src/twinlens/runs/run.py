"""A run: its record, its images and its examples. Only the first process of a job writes them."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from twinlens.core.settings.values import PathLike
from twinlens.core.system import distributed, replacing, storage
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.datasets.sources import ImageRef, ImageSet, fingerprint_of, identified
from twinlens.data.tables.writing import write_table
from twinlens.errors import InputError
from twinlens.runs.folder import RunFolder
from twinlens.runs.log import Log
from twinlens.runs.manifest import Entry, Manifest
from twinlens.runs.migrations import runs as migration
from twinlens.runs.record import FORMAT_VERSION, RunRecord, Stage
from twinlens.runs.said import Said


class Run:
    def __init__(
        self, folder: RunFolder, record: RunRecord, watch: Stopwatch | None = None
    ) -> None:
        """Without a watch, the recorded times stay as they are."""
        self.folder, self.record, self.watch = folder, record, watch
        self.was_interrupted = False  # among the last renames of its results, which are now made
        self._old: migration.OldRun | None = None
        if watch is not None:
            watch.add_earlier(record.seconds)

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """To read. Nothing in the folder changes."""
        folder = RunFolder(path).existing()
        replacing.warn_if_unfinished(folder.path)
        content = storage.read_versioned_json(folder.record, FORMAT_VERSION)
        if content["format_version"] == FORMAT_VERSION:
            return cls(folder, RunRecord.of(content, folder.record))
        old = migration.OldRun(folder, content)
        run = cls(folder, old.record)
        run._old = old
        return run

    @classmethod
    @contextmanager
    def changing(cls, path: PathLike) -> Iterator[Self]:
        """Locked, and in the present format."""
        with RunFolder(path).existing().locked() as was_interrupted:
            run = cls.open(path).migrated()
            run.was_interrupted = was_interrupted
            yield run

    def migrated(self) -> Self:
        if self._old:
            self._old.write(self.manifest, self.log)
            self._old = None
        return self

    def update(self, stage: Stage | None = None, **changes: Any) -> None:
        """Save the record, with these fields changed. The stage only ever advances."""
        if stage is not None and not self.record.reached(stage):
            changes["stage"] = stage
        if self.watch is not None:
            changes["seconds"] = self.watch.stages
        self.record = replace(self.record, **changes)
        if distributed.is_first():
            self.record.write(self.folder.record)

    @contextmanager
    def replacing_results(self, tables: Sequence[Path]) -> Iterator[None]:
        """All the results change, with the log and the record, or none does."""
        before = self.record
        try:
            with replacing.together([*self.folder.results, *tables], self.folder.path):
                yield
        except BaseException:
            self.record = before
            del self.log  # of which nothing new was kept
            raise

    def timing(self, stage: str) -> AbstractContextManager[None]:
        return self.watch.stage(stage) if self.watch else nullcontext()

    @cached_property
    def manifest(self) -> Manifest:
        if self._old:
            return self._old.manifest()
        is_due = self.record.verb == "fit" and self.record.reached("embedded")
        path = self.folder.manifest
        found = Manifest.read(path) if is_due or path.exists() else Manifest()
        return found.seen_from(self.folder.path)

    @property
    def max_pixels(self) -> int:
        """The limit under which its images were read."""
        return self.record.given.max_pixels

    @property
    def images(self) -> ImageSet:
        """The readable images of IMAGES and of `add`, and the skipped ones."""
        return ImageSet(Path(self.manifest.root), self.manifest.own, self.record.skipped)

    @cached_property
    def log(self) -> Log:
        old = self._old and self._old.log(self.manifest)
        return old or Log.read(self.folder.log, self.known)

    @property
    def said(self) -> Said:
        return self.log.said

    def known(self, image: ImageRef) -> ImageRef:
        """The run's reference to an image with these contents, if it has one."""
        return self.manifest.known(image) or image

    def change_entries(self, by_id: Mapping[int, Entry]) -> None:
        """In memory, until `save_manifest`."""
        log, self.manifest = self.log, self.manifest.with_entries(by_id)
        log.follow(self.known)

    def recorded_path(self, given: str) -> Path:
        """It was given here, or where the run was started."""
        path = Path(given).expanduser()
        return path if path.exists() else self.record.started_in / path

    def save_manifest(self) -> None:
        if not self.manifest.is_saved:
            self.manifest.write(self.folder.manifest)

    def write_skipped(self) -> None:
        rows = map(astuple, self.record.skipped)
        write_table(self.folder.skipped, ("path", "reason"), rows, self.folder.writer.file)

    def adopt(
        self, found: ImageSet, facts: np.ndarray, fingerprint: str, held_out: Collection[str] = ()
    ) -> None:
        """Take the readable images as the run's, or learn where its own have moved to.

        Each row of `facts` ends with a width and a height. `held_out` are the test images' keys.
        """
        if self.record.fingerprint not in ("", fingerprint):
            raise self._changed(found.images)
        self.record.fingerprint, self.record.skipped = fingerprint, found.skipped
        if not distributed.is_first():
            return
        entries = self.manifest.entries or [
            Entry(image, "held out" if image.key in held_out else "learnt", *size)
            for image, size in zip(found.images, facts[:, -2:].tolist(), strict=True)
        ]
        moved = [e._replace(image=image) for e, image in zip(entries, found.images, strict=False)]
        home = os.path.realpath(self.folder.path)
        self.manifest = Manifest(moved + entries[len(moved) :], os.fspath(found.root), home)
        self.manifest.write(self.folder.manifest)
        vars(self).pop("log", None)  # which names the images as they were

    def require_same_images(self, found: ImageSet) -> None:
        """For a trained run. It decodes nothing, and reads nothing unless the files look new."""
        if not distributed.is_first():
            return
        manifest, skipped = self.manifest, {each.name for each in self.record.skipped}
        added = {e.image.name: at for at, e in enumerate(manifest.entries) if e.role == "added"}
        replaced = {e.image.name: e.image for e in manifest.of_fit if e.is_replaced}
        skipped |= added.keys() - replaced.keys()
        images = [replaced.get(i.name, i) for i in found.images if i.name not in skipped]
        files = [(image.place, image.stamp) for image in images]
        if files == [(entry.image.place, entry.image.stamp) for entry in manifest.of_fit]:
            return
        now = {i.name: i for i in identified([i for i in found.images if i.name not in replaced])}
        self.manifest = manifest.with_entries(
            {
                at: manifest.entries[at]._replace(image=now[name])
                for name, at in added.items()
                if name in now and now[name].agrees_with(manifest.entries[at].image)
            }
        )
        images = [now.get(image.name, image) for image in images]
        fingerprint = fingerprint_of(images, np.array([image.checksum for image in images]))
        sizes = np.zeros((len(images), 2), np.uint32)
        self.adopt(ImageSet(found.root, images, self.record.skipped), sizes, fingerprint)

    def _changed(self, images: Sequence[ImageRef]) -> InputError:
        before = {entry.image.name: entry.image for entry in self.manifest.of_fit}
        now = {image.name: image for image in images}
        lost = [f"{name} is missing" for name in before if name not in now]
        lost += [f"{n} differs" for n in now if n in before and not before[n].agrees_with(now[n])]
        new = [f"{name} is new" for name in now if before and name not in before]
        grow = " twinlens add gives new images to a finished run." if new and not lost else ""
        return InputError(
            f"The images have changed since the run in {self.folder.path} was started"
            f"{f': {(lost or new)[0]}' if lost or new else ''}. Put the earlier images back to "
            f"continue it, or add --overwrite to start again.{grow}"
        )
