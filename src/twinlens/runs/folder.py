"""Where things lie in a run folder, and its lock."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import filelock

from twinlens.core.settings.refit import ADAPTED, START, TUNED
from twinlens.core.settings.values import PathLike
from twinlens.core.system import failures, replacing
from twinlens.core.system.writer import HIDDEN, Writer
from twinlens.data.cache.arrays import close_files_in
from twinlens.data.cache.stores import THUMBNAIL_FILES
from twinlens.errors import InputError
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.model.store import CONFIG, EARLIER_MODEL, WEIGHTS

_EDITION = rf"{TUNED}-\d+"
_ENCODER = f"(?:{START}|{ADAPTED}|{UNADAPTED}|{_EDITION})"
_STATE = {
    "": r"manifest\.jsonl\.gz|metrics\.jsonl",
    "checkpoints": r"step-\d+\.safetensors",
    "embeddings": rf"({_ENCODER}|prototypes)\.npy|(map-{_ENCODER}|trial-\d+-px|confidence)\.npz",
    "encoders/*": r"config\.json|model\.safetensors|tuning\.json|metrics\.jsonl",
    "thumbnails": THUMBNAIL_FILES.pattern,
    "tuning": r"metrics\.jsonl",
    **dict.fromkeys(("tensorboard", "tuning/tensorboard"), r"events\.out\.tfevents\..*"),
}
"""The names of what a run has learnt, by folder. Those that grow in place have no digest."""


class RunFolder:
    def __init__(self, given: PathLike) -> None:
        self.path = path = Path(given).expanduser()
        self.record, self._lock = path / "run.json", path / ".lock"
        self.manifest, self.log = path / "manifest.jsonl.gz", path / "examples.jsonl"
        self.work, self.checkpoints = path / HIDDEN, path / "checkpoints"
        self.cache, self.patches = self.work / "cache", self.work / "patches"
        self.model, self.encoders = path / "model", path / "encoders"
        self.embeddings, self.thumbnails = path / "embeddings", path / "thumbnails"
        self.prototypes, self.metrics = self.embeddings / "prototypes.npy", path / "metrics.jsonl"
        self.confidence = self.embeddings / "confidence.npz"
        self.looks = self.work / "looks.npz"
        self.predictions, self.skipped = path / "predictions.csv", path / "skipped.csv"
        self.objects = path / "objects.csv"
        self.tuning_metrics = path / "tuning" / "metrics.jsonl"
        self.given = path / "given"  # images and labels that Python held in memory
        self.summary, self.report = path / "summary.json", path / "report.html"
        self.earlier_tables = path / "earlier-tables"

    @property
    def writer(self) -> Writer:
        return Writer(self.path, kept_in=self.earlier_tables)

    @property
    def earlier_model(self) -> Path:
        """Never a folder in which the user keeps a model."""
        names = (f"{EARLIER_MODEL}-{n}".removesuffix("-1") for n in itertools.count(1))
        return next(
            path
            for path in map(self.path.joinpath, names)
            if not os.path.lexists(path) or self.writer.is_own(path / CONFIG)
        )

    @property
    def shown(self) -> list[Path]:
        """The results that people open, and may edit."""
        told = [self.predictions, self.objects, self.skipped, self.summary, self.report]
        return [*told, self.model / CONFIG, self.model / WEIGHTS]

    @property
    def results(self) -> list[Path]:
        """What must tell the same story, and so is replaced together."""
        told = [self.predictions, self.objects, self.skipped, self.summary, self.report]
        return [*told, self.model, self.manifest, self.log, self.record]

    @property
    def state(self) -> list[Path]:
        """Only files of just the right names, since people keep their own in the same folders."""
        return [
            path
            for folder, names in _STATE.items()
            for path in self.path.glob(f"{folder}/*".lstrip("/"))
            if re.fullmatch(names, path.name)
            and (path.parent.parent != self.encoders or re.fullmatch(_ENCODER, path.parent.name))
        ]

    @property
    def parts(self) -> list[Path]:
        """All that a run replaces."""
        return [self.work, *self.state, *self.shown, self.log, self.record]

    @property
    def is_run(self) -> bool:
        """Other programs write a run.json too. A damaged one of ours still counts, by its lock."""
        try:
            return b'"twinlens_run"' in self.record.read_bytes() or self._lock.exists()
        except PermissionError as error:
            raise failures.unreadable(self.record, error) from error
        except OSError:
            return False

    def existing(self) -> Self:
        if self.is_run:
            return self
        cause = "has no run.json, so it is not a run" if self.path.exists() else "does not exist"
        raise InputError(
            f"{self.path} {cause}. Give the folder that twinlens fit wrote with --out."
        )

    def embeddings_of(self, encoder: str) -> Path:
        return self.embeddings / f"{encoder}.npy"

    def metrics_of(self, encoder: str) -> Path:
        """A tuned encoder's own copy, since the latest training may have been undone."""
        return self.encoders / encoder / self.tuning_metrics.name

    def map_of(self, encoder: str) -> Path:
        return self.embeddings / f"map-{encoder}.npz"

    def remove_cache(self) -> None:
        close_files_in(self.cache)
        shutil.rmtree(self.cache, ignore_errors=True)

    def remove_editions(self, but: str | None) -> None:
        """Of the tuned encoder: those that were replaced, or never taken in."""
        for path in self.state:
            found = re.search(_EDITION, path.relative_to(self.path).as_posix())
            if found and found[0] != but:
                close_files_in(path)
                self.writer.release(path)
                path.unlink()
                with suppress(OSError):
                    (self.encoders / found[0]).rmdir()

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Keep other processes out. The system releases the lock however this one ends.

        Gives whether it had to complete the results of a command that was killed.
        """
        lock = filelock.FileLock(self._lock, blocking=False)
        with failures.explained_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout as error:
                raise InputError(
                    f"Another twinlens process is working in {self.path}. Wait for it or stop it, "
                    "or choose another folder."
                ) from error
        try:
            was_interrupted = replacing.is_unfinished(self.path)
            replacing.finish(self.path)
            learnt = self.encoders, self.embeddings, self.checkpoints, self.patches
            for folder in (self.path, self.earlier_tables, *learnt):
                replacing.remove_abandoned(folder)
            yield was_interrupted
        finally:
            lock.release()
