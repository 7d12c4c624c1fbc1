"""summary.json, which `fit`, `refit` and `pretrain` also return."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.questions import example_flags
from twinlens.core.settings.refit import QuestionFlags
from twinlens.core.settings.values import spelled_command
from twinlens.core.system import storage
from twinlens.runs.exports import table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.record import Flags
from twinlens.runs.run import Run

FORMAT_VERSION = 1

Summary = dict[str, Any]
"""For the user; docs/runs.md explains the keys. The source reads it only through `Recap`."""

_REPEATED_FLAGS = (
    *("tile", "keep", "method", "encoder", "steps", "size", "start_size", "resize"),
    *("features", "blocks", "turns", "flips", "colour", "mask_ratio", "prototypes", "batch_size"),
    *("micro_batch", "lr", "train_images", "precision", "seed", "bands", "value_range"),
    "pixel_size",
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
        headline: str = ""
        quality: list[str] = []
        wrong: list[str] = []
        shares: list[str] = []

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
    notices: list[str] = []
    labels: int | None = None
    next: list[Advice] = []
    tuning: Tuning | None = None
    knn: Knn | None = None


class Resolved(BaseModel):
    """What the pages need of the settings in use."""

    images: list[str] | str
    method: MethodName
    seed: int


def settings_in_use(run: Run) -> Flags:
    """With the automatic choices filled in."""
    return run.flags() if isinstance(run, FitRun) else run.record.resolved


def repeating_commands(run: FitRun, is_tuned: bool, is_audited: bool = False) -> list[str]:
    """The `fit` that makes every automatic choice explicit, and what only later verbs take. An
    audit that no longer holds is left out, since a new run would take it for a fresh one."""
    settings, asking = run.flags(), example_flags(QuestionFlags)
    flags = {e.name: settings[e.name] for e in asking if settings[e.name] != e.default}
    tuning = ("tuning_steps", "tuning_size") if is_tuned else ()
    flags |= {name: settings.get(name) for name in (*_REPEATED_FLAGS, *tuning)}
    flags |= {name: str(flags[name]) for name in ("turns", "flips") if flags[name] is not None}
    flags |= {
        name: settings.get(name) or None for name in ("sinkhorn", "as_written", "private_report")
    }
    flags |= {"stop_gradient": None if settings["stop_gradient"] else False}
    fit = spelled_command("fit", Resolved.model_validate(settings).images, "NEW", flags)
    said, later = run.said, [["add", "NEW", *run.record.added]] * bool(run.record.added)
    audit = table_of(run, "audit") if "audit" in said.exports else settings["audit"]
    recall = [f"{name}={rate}" for name, rate in said.wishes.recall.items()]
    asked = ["--audit", str(audit)] * bool(is_audited and audit)
    asked += ["--max-error", str(said.wishes.max_error)] * bool(said.wishes.max_error)
    asked += ["--recall", *recall] * bool(recall)
    later += [["refit", "NEW", *asked]] * bool(asked)
    return [fit, *(shlex.join(["twinlens", *words]) for words in later)]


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
        "settings": settings_in_use(run),
    }


def read_summary(run: Run) -> Summary:
    return storage.read_versioned_json(run.folder.summary, FORMAT_VERSION)
