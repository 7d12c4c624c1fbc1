"""Where things lie in a run folder, and its lock."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import filelock

from twinlens.core.settings.refit import ADAPTED, START, TUNED
from twinlens.core.settings.values import PathLike
from twinlens.core.system import failures, replacing
from twinlens.data.cache.arrays import close_files_in
from twinlens.errors import InputError
from twinlens.model.patches.reading import PATTERN
from twinlens.model.spaces.by_encoder import UNADAPTED
from twinlens.model.store import EARLIER_MODEL

_EDITIONS = f"{TUNED}-[0-9]*"
_NAMES = (START, ADAPTED, UNADAPTED, _EDITIONS)
_OF_EMBEDDINGS = (
    *(f"{name}.npy" for name in (*_NAMES, "prototypes")),
    *("map-*.npz", "trial-*-px.npz", "confidence.npz"),
)
ARRAYS = (
    *(f"encoders/{name}" for name in _NAMES),
    *(f"embeddings/{name}" for name in _OF_EMBEDDINGS),
    f"patches/{PATTERN}",
    "tuning/metrics.jsonl",
)
"""What twinlens writes into folders where people keep files of their own too."""


class RunFolder:
    def __init__(self, given: PathLike) -> None:
        self.path = path = Path(given).expanduser()
        self.record, self._lock = path / "run.json", path / ".lock"
        self.manifest, self.log = path / "manifest.jsonl.gz", path / "examples.jsonl"
        self.cache, self.checkpoints = path / "cache", path / "checkpoints"
        self.model, self.encoders = path / "model", path / "encoders"
        self.embeddings, self.thumbnails = path / "embeddings", path / "thumbnails"
        self.prototypes, self.metrics = self.embeddings / "prototypes.npy", path / "metrics.jsonl"
        self.patches, self.confidence = path / "patches", self.embeddings / "confidence.npz"
        self.predictions, self.skipped = path / "predictions.csv", path / "skipped.csv"
        self.tuning_metrics = path / "tuning" / "metrics.jsonl"
        self.given = path / "given"  # images and labels that Python held in memory
        self.summary, self.report = path / "summary.json", path / "report.html"
        self.earlier_model, self.earlier_tables = path / EARLIER_MODEL, path / "earlier-tables"

    @property
    def results(self) -> list[Path]:
        """What must tell the same story, and so is replaced together."""
        told = [self.predictions, self.skipped, self.summary, self.report]
        return [*told, self.model, self.manifest, self.log, self.record]

    @property
    def parts(self) -> list[Path]:
        """All that a run writes, but for the model's folder, where the user may add files."""
        folders = [self.cache, self.checkpoints, self.thumbnails]
        folders += [path for pattern in ARRAYS for path in self.path.glob(pattern)]
        files = [path for path in self.results if path != self.model]
        return [*folders, *files, self.metrics, self.earlier_tables]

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
        for encoder in self.encoders.glob(_EDITIONS):
            if encoder.name != but and encoder.name.rpartition("-")[2].isdigit():
                close_files_in(embeddings := self.embeddings_of(encoder.name))
                embeddings.unlink(missing_ok=True)
                self.map_of(encoder.name).unlink(missing_ok=True)
                shutil.rmtree(encoder, ignore_errors=True)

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
            for folder in (
                self.path,
                self.encoders,
                self.embeddings,
                self.checkpoints,
                self.patches,
            ):
                replacing.remove_abandoned(folder)
            yield was_interrupted
        finally:
            lock.release()
