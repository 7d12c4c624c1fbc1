"""summary.json, which `fit`, `refit` and `pretrain` also return."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.refit import example_flag_names
from twinlens.core.settings.values import spelled_command
from twinlens.core.system import storage
from twinlens.runs.fit_run import FitRun
from twinlens.runs.run import Run

FORMAT_VERSION = 1

Summary = dict[str, Any]
"""For the user; docs/runs.md explains the keys. The source reads it only through `Recap`."""

_REPEATED_FLAGS = (
    *example_flag_names(),
    *("tile", "keep", "method", "encoder", "steps", "size", "start_size", "resize"),
    *("features", "blocks", "turns", "flips", "colour", "mask_ratio", "prototypes", "batch_size"),
    *("tuning_steps", "tuning_size"),
    *("micro_batch", "lr", "train_images", "precision", "seed", "bands", "value_range"),
)


@dataclass(frozen=True)
class Advice:
    """A next step. Its command leaves the run open, since that may move."""

    text: str
    verb: str | None = None
    arguments: str = ""

    def command(self, run: Path) -> str | None:
        return (
            self.verb and f"twinlens {self.verb} {shlex.quote(str(run))} {self.arguments}".strip()
        )


class Recap(BaseModel, frozen=True):
    """What a later command repeats of a summary. The parts with defaults may be missing."""

    class Verdict(BaseModel):
        text: str

    class Tuning(BaseModel):
        steps: int

    class Knn(BaseModel):
        accuracy: float
        start_accuracy: float

    verdict: Verdict
    images: int
    skipped: int
    steps: int
    seconds: float
    stage_seconds: dict[str, float] = {}
    data_wait_share: float = 0
    notices: list[str] = []
    labels: int | None = None
    next: list[Advice] = []
    tuning: Tuning | None = None
    knn: Knn | None = None


@dataclass(frozen=True)
class SettingsInUse:
    """With the automatic choices filled in."""

    values: Mapping[str, Any]

    @property
    def method(self) -> MethodName:
        return self.values["method"]

    @property
    def seed(self) -> int:
        return self.values["seed"]

    @property
    def command(self) -> str:
        """The `fit` that makes every automatic choice explicit."""
        settings = self.values
        flags = {name: settings.get(name) for name in _REPEATED_FLAGS}
        flags |= {name: str(flags[name]) for name in ("turns", "flips") if flags[name] is not None}
        if not flags["labels"]:
            flags |= {"tuning_steps": None, "tuning_size": None}
        flags |= {"tags": settings.get("tags") or None}
        flags |= {"sinkhorn": settings["sinkhorn"] or None}
        flags |= {"stop_gradient": None if settings["stop_gradient"] else False}
        return spelled_command("fit", settings["images"], "NEW", flags)


def settings_in_use(run: Run) -> SettingsInUse:
    return SettingsInUse(run.flags() if isinstance(run, FitRun) else run.record.resolved)


def job_seconds(stages: Mapping[str, float]) -> dict[str, float]:
    """The test is no part of the job."""
    return {stage: seconds for stage, seconds in stages.items() if stage != "test"}


def summarise(run: Run, verdict: Mapping[str, object]) -> Summary:
    """What the record of any run tells."""
    record, training = run.record, run.record.training
    return {
        "format_version": FORMAT_VERSION,
        "verdict": dict(verdict),
        "images": len(run.manifest.own),
        "skipped": len(record.skipped),
        "steps": training.steps,
        "size": record.plan.size if record.plan else record.encoders[0].preprocessing.size,
        "seconds": sum(job_seconds(record.seconds).values()),
        "stage_seconds": record.seconds,
        "train_images_per_second": training.images_per_second,
        "data_wait_share": training.data_share,
        "hardware": record.hardware,
        "settings": settings_in_use(run).values,
    }


def read_summary(run: Run) -> Summary:
    return storage.read_versioned_json(run.folder.summary, FORMAT_VERSION)
