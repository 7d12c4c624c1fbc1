"""A run: its record, its images and its labels. Only the first process of a job writes them."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from twinlens.core.settings.reading import MAX_PIXELS
from twinlens.core.settings.values import PathLike
from twinlens.core.system import distributed, replacing, storage
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.cache.fingerprints import checksums_of, fingerprint_of
from twinlens.data.datasets.discovery import relative_name
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.tables.writing import write_table
from twinlens.errors import InputError
from twinlens.runs import migration
from twinlens.runs.audit_draws import keep_audit, retire_page_table
from twinlens.runs.folder import RunFolder
from twinlens.runs.label_store import LabelStore, StoredImage
from twinlens.runs.manifest import Entry, Manifest
from twinlens.runs.record import FORMAT_VERSION, RunRecord, Stage


class Run:
    def __init__(
        self, folder: RunFolder, record: RunRecord, watch: Stopwatch | None = None
    ) -> None:
        """Without a watch, the recorded times stay as they are."""
        self.folder, self.record, self.watch, self._is_old = folder, record, watch, False
        if watch is not None:
            watch.add_earlier(record.seconds)

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """To read. Nothing in the folder changes."""
        folder = RunFolder(path).existing()
        replacing.warn_if_unfinished(folder.path)
        content = storage.read_versioned_json(folder.record, FORMAT_VERSION)
        if content["format_version"] > 1:
            return cls(folder, RunRecord.of(content, folder.record))
        record, manifest, labels = migration.read(folder, content)
        run = cls(folder, record)
        run.manifest, run.labels, run._is_old = manifest, labels, True
        return run

    @classmethod
    @contextmanager
    def changing(cls, path: PathLike) -> Iterator[Self]:
        """Locked, and in the present format."""
        with RunFolder(path).existing().locked():
            yield cls.open(path).migrated()

    def migrated(self) -> Self:
        if self._is_old:
            migration.write(self.folder, self.record, self.manifest, self.labels)
            self._is_old = False
            del self.labels
            if self.manifest.own:
                self.save_labels(self.labels)  # by id from now on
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
    def replacing_results(self) -> Iterator[None]:
        """All the results change, with the labels and the record, or none does."""
        before = self.record, self.labels
        try:
            with replacing.together(self.folder.results, self.folder.path):
                yield
        except BaseException:
            self.record, self.labels = before
            raise

    def timing(self, stage: str) -> AbstractContextManager[None]:
        return self.watch.stage(stage) if self.watch else nullcontext()

    @cached_property
    def manifest(self) -> Manifest:
        is_due = self.record.verb == "fit" and self.record.reached("embedded")
        path = self.folder.manifest
        return Manifest.read(path) if is_due or path.exists() else Manifest()

    @property
    def max_pixels(self) -> int:
        """The limit under which its images were read."""
        return self.record.resolved.get("max_pixels", MAX_PIXELS)

    @property
    def images(self) -> ImageSet:
        """The readable images of IMAGES and of `add`, and the skipped ones."""
        return ImageSet(Path(self.record.root), self.manifest.own, self.record.skipped)

    @cached_property
    def labels(self) -> LabelStore:
        return LabelStore.read(self.folder.label_store, self._image_of)

    def save_labels(self, labels: LabelStore) -> None:
        labels = replace(labels, fingerprint=self.record.fingerprint)
        self.manifest.add(labels.images, self.folder.manifest)
        labels.write(self.folder.label_store, self.manifest.id_of)
        self.labels = labels

    def write_skipped(self) -> None:
        write_table(self.folder.skipped, ("path", "reason"), map(astuple, self.record.skipped))

    def adopt(
        self, found: ImageSet, facts: np.ndarray, fingerprint: str, held_out: Collection[str] = ()
    ) -> None:
        """Take the readable images as the run's, or learn where its own have moved to.

        `facts` has each one's checksum, width and height, and `held_out` the test images' keys.
        """
        if self.record.fingerprint not in ("", fingerprint):
            raise self._changed(found.images, facts[:, 0].tolist())
        self.record.root, self.record.fingerprint = os.fspath(found.root), fingerprint
        self.record.skipped = found.skipped
        if not distributed.is_first():
            return
        entries = self.manifest.entries
        if is_new := not entries:
            entries = [
                Entry(image, "held out" if image.key in held_out else "learnt", *row)
                for image, row in zip(found.images, facts.tolist(), strict=True)
            ]
        moved = [e._replace(image=image) for e, image in zip(entries, found.images, strict=False)]
        self.manifest = Manifest(moved + entries[len(moved) :])
        self.manifest.write(self.folder.manifest)
        if is_new and self.folder.label_store.exists():  # answers outlive --overwrite
            if self.labels.audit:
                keep_audit(self.folder, self.labels.audit, "The new run starts without the audit")
            retire_page_table(self.folder)
            kept = replace(self.labels, test=(), suggested=(), last_suggested=())
            self.save_labels(replace(kept, audit=(), audit_seems_chosen=False, drawn=()))

    def require_same_images(self, found: ImageSet) -> None:
        """For a trained run. It decodes nothing, and reads nothing unless the files look new."""
        if not distributed.is_first():
            return
        entries, skipped = self.manifest.entries, {each.name for each in self.record.skipped}
        added = {e.image.name: at for at, e in enumerate(entries) if e.role == "added"}
        images = [i for i in found.images if i.name not in skipped and i.name not in added]
        if images != [entry.image for entry in self.manifest.of_fit]:
            moved = {added[image.name]: image for image in found.images if image.name in added}
            self.manifest = self.manifest.with_entries(
                {at: entries[at]._replace(image=image) for at, image in moved.items()}
            )
            facts = np.zeros((len(images), 3), np.uint32)
            facts[:, 0] = checksums_of(images)
            readable = ImageSet(found.root, images, self.record.skipped)
            self.adopt(readable, facts, fingerprint_of(images, facts[:, 0]))
            self.update()

    def _changed(self, images: Sequence[ImageRef], checksums: list[int]) -> InputError:
        before = {entry.image.name: entry.checksum for entry in self.manifest.of_fit}
        now = {image.name: checksum for image, checksum in zip(images, checksums, strict=True)}
        causes = [f"{name} is missing" for name in before if name not in now]
        causes += [f"{name} is new" for name in now if before and name not in before]
        causes += [f"{n} differs" for n in now if before.get(n) not in (None, 0, now[n])]
        only_new = causes and all(cause.endswith(" is new") for cause in causes)
        grow = " twinlens add gives new images to a finished run." if only_new else ""
        return InputError(
            f"The images have changed since the run in {self.folder.path} was started"
            f"{f': {causes[0]}' if causes else ''}. Put the earlier images back to continue it, "
            f"or add --overwrite to start again.{grow}"
        )

    def _image_of(self, stored: StoredImage, fingerprint: str) -> ImageRef:
        if isinstance(stored, int):
            entry = self.manifest.entries[stored]  # an outside file may have been added since
            own = self.manifest.own_id.get(entry.image.key) if entry.role == "outside" else None
            return entry.image if own is None else self.manifest.entries[own].image
        image = ImageRef.from_json(stored)
        if image.key in self.manifest.own_id:
            return self.manifest.entries[self.manifest.own_id[image.key]].image
        if self.record.fingerprint in ("", fingerprint):  # none yet, or the same ones, maybe moved
            return self._named.get(image.name, image)
        return replace(image, name=relative_name(image.key, self.record.root))

    @cached_property
    def _named(self) -> dict[str, ImageRef]:
        return {image.name: image for image in self.manifest.own}
