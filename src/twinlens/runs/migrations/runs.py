"""A run of an earlier release, in the present format.

Reading changes nothing, so a read-only run stays usable. `write` saves the log, the manifest and
run.json in that order, and only then removes the old files: killed at any point, it loses nothing.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.core.system import storage
from twinlens.core.system.writer import HIDDEN, digest_of
from twinlens.data.datasets.sources import ImageRef, fingerprint_of, identified
from twinlens.errors import InputError
from twinlens.model.patches.reading import PATTERN
from twinlens.model.store import CONFIG, EARLIER_MODEL, WEIGHTS
from twinlens.runs.folder import RunFolder
from twinlens.runs.log import Log
from twinlens.runs.manifest import FORMAT_VERSION, Entry, Manifest, read_lines
from twinlens.runs.migrations import format_1
from twinlens.runs.migrations.label_store import log_of
from twinlens.runs.record import RunRecord

# The first release adapted by SimSiam with these heads, which an unfinished run's checkpoints hold.
_FIRST_SIMSIAM = {
    "simsiam": {
        "hidden_layers": 1,
        "hidden_width": 512,
        "output_width": 512,
        "predictor_width": 128,
    },
    "learning_rate": 2e-4,
}


def upgraded_plan(plan: Mapping[str, Any], method: str, steps_taken: int) -> dict[str, Any]:
    """From run.json's `plan`, or format 1's `choices`. Their sentences were made before the
    training, so they hold an estimate of the steps."""
    taken = f"{steps_taken:,} steps" if steps_taken else r"\g<0>"
    reasons = [re.sub(r"about [\d,]+ steps", taken, each) for each in plan.get("reasons", ())]
    has_first_heads = method == "simsiam" and plan.get("recipe_version", 1) == 1
    return {**plan, "reasons": reasons, **(_FIRST_SIMSIAM if has_first_heads else {})}


_LABEL_STORE = "label-store.json"
_WORKING = (
    *(f"cache/{name}" for name in ("tokens.npy", "features.npy", "tuning.json", "tuned.npy")),
    *(f"cache/{kind}-[0-9]*-{'[0-9a-f]' * 8}" for kind in ("pixels", "whole")),
    *(f"patches/{PATTERN}", ".replaced"),
)
_ASKING = "labels", "tags", "good", "defective", "masks", "classes", "test", "test_images"


class OldRun:
    """Format 1 is first read as format 6 would have held it."""

    def __init__(self, folder: RunFolder, content: dict[str, Any]) -> None:
        if (version := content["format_version"]) not in (1, 6):
            raise InputError(
                f"{folder.record} has format_version {version}, which no release of twinlens "
                "wrote. Run fit again, with --overwrite or another --out."
            )
        self._folder, self._first, self._is_written = folder, version == 1 and content, False
        with storage.explained_damage(folder.record):
            self._content = format_1.record(folder, content) if self._first else content
            self.record = RunRecord.of(_upgraded(self._content, self._store()), folder.record)

    def manifest(self) -> Manifest:
        path = self._folder.manifest
        with storage.explained_damage(path):
            is_due = (
                not self._first and self.record.verb == "fit" and self.record.reached("embedded")
            )
            lines = list(read_lines(path)) if is_due or path.exists() else []
            if lines and lines[0]["format_version"] == FORMAT_VERSION:
                self._is_written = True
                return Manifest.read(path).seen_from(self._folder.path)
            rows = [row for line in lines[1:] for row in line]
            rows = format_1.manifest(self._folder, self._first) if self._first else rows
            entries = [
                Entry(
                    ImageRef.from_json([*row[:4], f"{row[5]:08x}" if row[5] else ""]),
                    row[4],
                    *row[6:],
                )
                for row in rows
            ]
        found = Manifest(entries, self._content.get("root", ""), self._home())
        return self._with_contents(found.seen_from(self._folder.path))

    def log(self, manifest: Manifest) -> Log | None:
        """None if a killed migration has written it."""
        if self._is_written:
            return None
        with storage.explained_damage(self._folder.path / _LABEL_STORE):
            return log_of(self._folder, self._content, self._store(), manifest)

    def write(self, manifest: Manifest, log: Log) -> None:
        """The caller holds the lock."""
        folder = self._folder
        if not folder.writer.ledger.exists():  # once, and before any file's time changes
            self._adopt_results(log)
        if self._first and not self._is_written:
            format_1.move_outside_embeddings(folder, self.record, manifest)
        if log.steps:
            log.save()
        if manifest.entries:
            manifest.write(folder.manifest)
        self._hide_working_files()
        self.record.write(folder.record)
        for path in (folder.path / _LABEL_STORE, *format_1.files(folder)):
            path.unlink(missing_ok=True)

    def _hide_working_files(self) -> None:
        folder = self._folder
        for path in [path for pattern in _WORKING for path in folder.path.glob(pattern)]:
            os.renames(path, folder.work / path.relative_to(folder.path).as_posix().lstrip("."))
        self.record.filled = {
            re.sub("^cache/", f"{HIDDEN}/cache/", name): rows
            for name, rows in self.record.filled.items()
        }

    def _adopt_results(self, log: Log) -> None:
        """Only some tables had a digest. The rest count as edited if they are the newest files."""
        folder, writer = self._folder, self._folder.writer
        digests = {folder.path / name: digest for name, digest in log.said.exports.values()}
        digests[folder.predictions] = self._content.get("predictions_digest")
        unseen = [folder.record, *(each for each in folder.state if each != folder.manifest)]
        latest = max(path.stat().st_mtime_ns for path in unseen)
        untold = [each for each in folder.shown if each not in (*digests, folder.skipped)]
        if not self.record.reached("finished"):
            untold += [folder.path / EARLIER_MODEL / name for name in (CONFIG, WEIGHTS)]
        for path in filter(Path.is_file, untold):
            if path.stat().st_mtime_ns <= latest:
                writer.adopt(path)
        for path, digest in digests.items():
            if digest and digest == digest_of(path):
                writer.adopt(path)

    def _store(self) -> dict[str, Any]:
        if self._first:
            return format_1.label_store(self._folder, self._first)
        path = self._folder.path / _LABEL_STORE
        with storage.explained_damage(path):
            return json.loads(path.read_bytes()) if path.exists() else {}

    def _home(self) -> str:
        """Where the run was made. Format 1 shows its working folder only by IMAGES."""
        used, root = self.record.resolved, self._content.get("root", "")
        started_in, images = self.record.started_in, self.record.given.images[:1]
        if not started_in and images and root.endswith(os.path.normpath(images[0])):
            started_in = root.removesuffix(os.path.normpath(images[0]))
        out = Path(started_in, Path(str(used.get("out", ""))).expanduser())
        return os.path.realpath(out if used.get("out") and out.is_absolute() else self._folder.path)

    def _with_contents(self, manifest: Manifest) -> Manifest:
        """Format 6 has a checksum of its own images. Others are read, and any that share one."""
        entries, by_checksum = manifest.entries, defaultdict(list)
        for at, entry in enumerate(entries):
            by_checksum[entry.checksum].append(at)
        ids = [at for known, own in by_checksum.items() if not known or own[1:] for at in own]
        now = dict(
            zip(
                ids,
                identified([replace(entries[at].image, contents="") for at in ids]),
                strict=True,
            )
        )
        own = [now.get(at, entry.image) for at, entry in enumerate(manifest.of_fit)]
        are_same = (
            fingerprint_of(own, np.array([i.checksum for i in own])) == self.record.fingerprint
        )

        def is_sure(at: int) -> bool:
            old = entries[at].image
            if old.contents:
                return all(now[each].checksum == old.checksum for each in by_checksum[old.checksum])
            size_and_time = (image.found_stamp.split("-")[:2] for image in (old, now[at]))
            return (are_same and at < len(own)) or next(size_and_time) == next(size_and_time)

        sure = filter(is_sure, ids)
        return manifest.with_entries({at: entries[at]._replace(image=now[at]) for at in sure})


def _upgraded(content: dict[str, Any], store: dict[str, Any]) -> dict[str, Any]:
    """run.json of format 6, in the present one."""
    used, settings = content.get("resolved", {}), content["settings"]
    asked = {name: used.get(name) for name in ("keep", "tile", "size")}
    asked["flags"] = {name: used[name] for name in (*_ASKING, "audit") if used.get(name)}
    asked["question"] = content.get("question", "classes")
    if content["twinlens_run"] == "fit" and settings:
        settings = dict.fromkeys((*_ASKING, "tile")) | {"tags": False} | settings
    if plan := content.get("plan"):
        steps = content.get("training", {}).get("steps", 0)
        content = content | {"plan": upgraded_plan(plan, settings.get("method", "msn"), steps)}
    chosen = store.get("audit_seems_chosen", False)
    return content | {"settings": settings, "asked": asked, "audit_seems_chosen": chosen}
