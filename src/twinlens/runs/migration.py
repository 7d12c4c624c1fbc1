"""Runs of format 1, in the present format.

Reading changes nothing, so a read-only run stays usable. `write` makes only new files and new
rows, then run.json, and only then removes the old files: killed at any point, it loses nothing.
"""

import csv
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.refit import ADAPTED
from twinlens.core.system import storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import unguarded
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.tables.labels import LabelledImage
from twinlens.model.checkpoint import read_checkpoint_encoder
from twinlens.runs.folder import RunFolder
from twinlens.runs.label_store import Answer, LabelStore
from twinlens.runs.manifest import Entry, Manifest, read_rows
from twinlens.runs.record import RunEncoder, RunRecord
from twinlens.training.state import Checkpoints

ANSWERS = "labelling.json"
_FILES = (ANSWERS, "embeddings/images.jsonl.gz", "embeddings/labels.json", "embeddings/test.json")


def read(folder: RunFolder, content: dict[str, Any]) -> tuple[RunRecord, Manifest, LabelStore]:
    """From what run.json holds, and the files beside it."""
    with storage.explained_damage(folder.path):
        state, labels, entries = content["state"], read_answers(folder), []
        fields = _fit_fields if content["twinlens_run"] == "fit" else _pretrain_fields
        record = RunRecord.of(content | fields(folder, state), folder.record)
        if state.get("embedded"):
            named = {image.name: image for image, _ in read_rows(folder.path / _FILES[1])}
            labels = _with_examples(labels, folder, state, named)
            if record.resolved["labels"] == record.settings["labels"]:
                labels = replace(labels, of_fit=labels.train)
            # Format 1 counted the images that were held out of training, without naming them.
            tested = {item.image.name for item in labels.test} & named.keys()
            held = tested if len(tested) <= state["held_out"] else set()
            entries = [Entry(named[n], "held out" if n in held else "learnt") for n in named]
    return record, Manifest(entries), labels


def read_answers(folder: RunFolder) -> LabelStore:
    if not (old := _json(folder.path / ANSWERS)):
        return LabelStore()
    with storage.explained_damage(folder.path / ANSWERS):
        answers, undo = (
            [Answer(ImageRef.from_json(image), *rest) for image, *rest in old[part]]
            for part in ("answers", "before")
        )
        kept = {"table": old["table"], "digests": old["digests"], "fingerprint": old["images"]}
        return LabelStore(answers=answers, undo=undo, **kept)


def write(folder: RunFolder, record: RunRecord, manifest: Manifest, labels: LabelStore) -> None:
    """The caller holds the lock."""
    examples = [item.image for item in (*labels.train, *labels.test)]
    keys = [f"{image.key}\n{image.stamp}" for image in examples]
    id_of = dict(zip(keys, manifest.add(examples), strict=True))
    if manifest.entries:
        manifest.write(folder.manifest)
    # Outside images' files may be gone, so their rows move over.
    for encoder in record.encoders if manifest.entries else ():
        cached = storage.read_cache(folder.embeddings / f"outside-{encoder.name}.npz")
        pairs = zip(cached.get("keys", ()), cached.get("embeddings", ()), strict=True)
        with DiskArray.open(folder.embeddings_of(encoder.name)) as array:
            array.put({id_of[key]: row for key, row in pairs if key in id_of})
    labels.write(folder.label_store, ImageRef.to_json)
    record.write(folder.record)
    for path in [*(folder.path / name for name in _FILES), *folder.embeddings.glob("outside-*")]:
        path.unlink(missing_ok=True)


def _with_examples(
    labels: LabelStore, folder: RunFolder, state: dict[str, Any], named: dict[str, ImageRef]
) -> LabelStore:
    def item(image: list[Any], label: str, group: str | None = None) -> LabelledImage:
        """By name, since format 1 left labels on the old paths when the images moved."""
        return LabelledImage(named.get(image[0]) or ImageRef.from_json(image), label, group)

    train = [item(**row) for row in _json(folder.path / _FILES[2]).get("labels", [])]
    test = [item(*row) for row in _json(folder.path / _FILES[3]).get("test", [])]
    every, last = ([named[n] for n in state.get(k, ())] for k in ("suggested", "last_suggested"))
    return replace(labels, train=train, test=test, suggested=every, last_suggested=last)


def _fit_fields(folder: RunFolder, state: dict[str, Any]) -> dict[str, Any]:
    if not (plan := state.get("choices")):
        return {}

    def encoder(name: str) -> dict[str, Any]:
        (saved,) = _json(folder.encoders / name / "config.json", newest=2)["encoders"]
        preprocessing = Preprocessing.from_json(saved["preprocessing"])
        return saved | {
            "preprocessing": preprocessing,
            "whitening": 0.0 if plan["familiar"] else 0.4,
        }

    same = ("root", "fingerprint", "hardware", "resolved", "training", "kept")
    fields = {name: state[name] for name in same if name in state}
    fields["skipped"] = [{"name": name, "reason": reason} for name, reason in state["skipped"]]
    fields |= {"plan": plan, "seconds": state["stages"]}
    if not state.get("embedded"):
        done = Counter(state.get("passes", {}))  # by the progress bars' captions
        tokens, both = done["Running the frozen blocks"], done["Embedding with the adapted encoder"]
        start = done["Embedding with the starting encoder"] or both
        filled = {"cache/tokens.npy": tokens, "cache/features.npy": tokens}
        filled |= {"embeddings/start.npy": start, "embeddings/adapted.npy": both}
        if (folder.encoders / "start").is_dir():  # only it says how those rows' images were shown
            fields |= {"filled": filled, "encoders": [encoder("start")]}
        return fields | {"stage": "prepared"}

    adapted = [encoder("adapted") | {"parent": "start", "trained": True}] if plan["steps"] else []
    fields |= {"encoders": [encoder("start"), *adapted], "risks": state["circumstances"]}
    fields["notices"] = [*state["notices"], *filter(None, [state["training"]["advice"]])]
    return fields | {"stage": "finished" if "kept" in state else "embedded"}


def _pretrain_fields(folder: RunFolder, state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew its images only through its checkpoints."""
    newest = (checkpoints := Checkpoints(folder.checkpoints)).newest()
    fields: dict[str, Any] = {
        "stage": "prepared",
        "fingerprint": newest[1]["images"] if newest else "",
    }
    if noted := newest and read_checkpoint_encoder(checkpoints.path(newest[0])):
        fields["encoders"] = [RunEncoder(ADAPTED, noted[1], whitening=0, trained=True)]
    if not ("finished_with" in state and folder.summary.exists() and folder.skipped.exists()):
        return fields
    rows = csv.reader(folder.skipped.read_text(encoding="utf-8").splitlines(keepends=True)[1:])
    skipped = [{"name": unguarded(name), "reason": reason} for name, reason in rows]
    resolved = _json(folder.summary)["settings"]
    return fields | {"stage": "finished", "skipped": skipped, "resolved": resolved}


def _json(path: Path, newest: int = 1) -> dict[str, Any]:
    return storage.read_versioned_json(path, newest) if path.exists() else {}
