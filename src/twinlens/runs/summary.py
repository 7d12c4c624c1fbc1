"""summary.json, which `fit`, `refit` and `pretrain` also return."""

import re
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from twinlens.core.settings.refit import EXAMPLE_FLAGS, Kept
from twinlens.core.settings.values import spelled_command
from twinlens.core.system import storage
from twinlens.runs.run import Run

FORMAT_VERSION = 1

_PLANNED = re.compile(r"about [\d,]+ steps")  # the clock decides how many there are
_REPEATED_FLAGS = (
    *EXAMPLE_FLAGS,
    *("tile", "keep", "method", "encoder", "steps", "size", "start_size", "resize"),
    *("features", "blocks", "turns", "flips", "colour", "mask_ratio", "prototypes", "batch_size"),
    *("tuning_steps", "tuning_size"),
    *("micro_batch", "lr", "train_images", "precision", "seed", "bands", "value_range"),
)


class Verdict(TypedDict):
    kept: Kept
    text: str
    learning: NotRequired[str | None]


class Summary(TypedDict, total=False):
    """A dict, as it was released. docs/runs.md explains the keys."""

    format_version: int
    verdict: Verdict
    images: int
    skipped: int
    steps: int
    size: int
    seconds: float
    stage_seconds: dict[str, float]
    train_images_per_second: float
    data_wait_share: float
    hardware: str
    settings: dict[str, Any]
    # Of pretrain
    collapse: str | None
    knn: dict[str, float]
    # Of fit
    question: str
    start_size: int
    choices: list[str]
    notices: list[str]
    neighbours_held: float | None
    command: str
    # Of its question
    labels: int
    classes: dict[str, dict[str, Any]]
    estimate: dict[str, Any] | None
    test: dict[str, Any]
    findings: dict[str, list[dict[str, Any]]]
    detail: dict[str, Any]
    unlabelled: dict[str, int]
    beats_guessing: bool | None
    audit: dict[str, Any]
    decisions: dict[str, Any]
    mistakes: dict[str, Any]
    tuning: dict[str, Any]


def summarise(run: Run, verdict: Verdict) -> Summary:
    """All that the record tells."""
    record, training = run.record, run.record.training
    summary: Summary = {
        "format_version": FORMAT_VERSION,
        "verdict": verdict,
        "images": len(run.manifest.own),
        "skipped": len(record.skipped),
        "steps": training.steps,
        "size": record.plan.size if record.plan else record.encoders[0].preprocessing.size,
        "seconds": sum(seconds for stage, seconds in record.seconds.items() if stage != "test"),
        "stage_seconds": record.seconds,
        "train_images_per_second": training.images_per_second,
        "data_wait_share": training.data_share,
        "hardware": record.hardware,
        "settings": record.resolved,
    }
    if record.plan is not None:
        summary |= {
            "question": record.question,
            "start_size": record.plan.start_size,
            "choices": [_PLANNED.sub(f"{training.steps:,} steps", r) for r in record.plan.reasons],
            "notices": record.notices,
            "command": repeating_command(record.resolved),
        }
    return summary


def read_summary(run: Run) -> Summary:
    return cast(Summary, storage.read_versioned_json(run.folder.summary, FORMAT_VERSION))


def repeating_command(settings: Mapping[str, Any], out: str = "NEW") -> str:
    """The `fit` that makes every automatic choice explicit."""
    flags = {name: settings.get(name) for name in _REPEATED_FLAGS}
    flags |= {name: str(flags[name]) for name in ("turns", "flips") if flags[name] is not None}
    if not flags["labels"]:
        flags |= {"tuning_steps": None, "tuning_size": None}
    flags |= {"tags": settings.get("tags") or None}
    flags |= {"sinkhorn": settings["sinkhorn"] or None}
    flags |= {"stop_gradient": None if settings["stop_gradient"] else False}
    return spelled_command("fit", settings["images"], out, flags)
