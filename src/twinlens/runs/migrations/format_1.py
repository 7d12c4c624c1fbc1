"""The files of a run of format 1, as format 6 would have held them."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

from twinlens.core.settings.refit import ADAPTED
from twinlens.core.system import storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import unguarded
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.model.checkpoint import read_checkpoint_encoder
from twinlens.runs.folder import RunFolder
from twinlens.runs.manifest import Manifest, read_lines
from twinlens.runs.migrations.models import upgraded_preprocessing
from twinlens.runs.record import RunEncoder, RunRecord
from twinlens.training.state import Checkpoints

_ANSWERS, _IMAGES = "labelling.json", "embeddings/images.jsonl.gz"
_LABELS, _TEST = "embeddings/labels.json", "embeddings/test.json"


def files(folder: RunFolder) -> list[Path]:
    """Those that the present format lacks."""
    named = [folder.path / name for name in (_ANSWERS, _IMAGES, _LABELS, _TEST)]
    return [*named, *folder.embeddings.glob("outside-*.npz")]


def record(folder: RunFolder, content: dict[str, Any]) -> dict[str, Any]:
    fields = _fit_fields if content["twinlens_run"] == "fit" else _pretrain_fields
    return content | fields(folder, content["state"])


def manifest(folder: RunFolder, content: dict[str, Any]) -> list[list[Any]]:
    if not (state := content["state"]).get("embedded"):
        return []
    own, store = _images(folder), label_store(folder, content)
    # Format 1 counted the images that were held out of training, without naming them.
    tested = {row[0][0] for row in store["test"]} & own.keys()
    held = tested if len(tested) <= state["held_out"] else set()
    outside = {r[0][0]: r[0] for r in (*store["train"], *store["test"]) if r[0][0] not in own}
    rows = [[*own[name], "held out" if name in held else "learnt", 0] for name in own]
    return rows + [[*image, "outside", 0] for image in outside.values()]


def label_store(folder: RunFolder, content: dict[str, Any]) -> dict[str, Any]:
    store, state = {}, content["state"]
    if old := _json(folder.path / _ANSWERS):
        store = old | {"undo": old["before"], "fingerprint": old["images"]}
    if not state.get("embedded"):
        return store
    own = _images(folder)

    def row(image: list[Any], label: str, group: str | None = None) -> list[Any]:
        """By name, since format 1 left labels on the old paths when the images moved."""
        return [own.get(image[0], image), label, group]

    store.setdefault("fingerprint", state["fingerprint"])
    store["train"] = [row(**each) for each in _json(folder.path / _LABELS).get("labels", [])]
    store["test"] = [row(*each) for each in _json(folder.path / _TEST).get("test", [])]
    if state["resolved"]["labels"] == content["settings"]["labels"]:
        store["of_fit"] = store["train"]
    return store | {k: [own[n] for n in state.get(k, ())] for k in ("suggested", "last_suggested")}


def move_outside_embeddings(folder: RunFolder, record: RunRecord, manifest: Manifest) -> None:
    """Their files may be gone."""
    named = {row[0]: row for part in _stored_outside(folder) for row in part}
    id_of = {
        f"{ImageRef.from_json([*named[e.image.name], '']).place}\n{named[e.image.name][3]}": at
        for at, e in enumerate(manifest.entries)
        if e.role == "outside"
    }
    for encoder in record.encoders if manifest.entries else ():
        cached = storage.read_cache(folder.embeddings / f"outside-{encoder.name}.npz")
        pairs = zip(cached.get("keys", ()), cached.get("embeddings", ()), strict=True)
        with DiskArray.open(folder.embeddings_of(encoder.name)) as array:
            array.put({id_of[key]: row for key, row in pairs if key in id_of})


def _stored_outside(folder: RunFolder) -> list[list[Any]]:
    train = [each["image"] for each in _json(folder.path / _LABELS).get("labels", [])]
    return [train, [each[0] for each in _json(folder.path / _TEST).get("test", [])]]


def _images(folder: RunFolder) -> dict[str, list[Any]]:
    _, *lines = read_lines(folder.path / _IMAGES)
    return {row[0]: row[:4] for line in lines for row in line}


def _fit_fields(folder: RunFolder, state: dict[str, Any]) -> dict[str, Any]:
    if not (plan := state.get("choices")):
        return {}

    def encoder(name: str) -> dict[str, Any]:
        (saved,) = _json(folder.encoders / name / "config.json", newest=2)["encoders"]
        preprocessing = Preprocessing.from_json(upgraded_preprocessing(saved["preprocessing"]))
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
