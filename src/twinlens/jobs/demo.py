"""The main job on example images."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from twinlens.core.settings.demo import DemoSettings
from twinlens.core.settings.fit import FitSettings
from twinlens.core.system import console
from twinlens.jobs import fit
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.demo_images import write_cells, write_colonies, write_digits, write_fabric
from twinlens.runs.claiming import Claim
from twinlens.runs.summary import Recap, Summary


class _Demo(NamedTuple):
    folder: str
    write: Callable[[Path], None]
    flags: dict[str, str]  # names in the folder; the first is written last


_DEMOS = {
    "classes": _Demo("digits", write_digits, {"labels": "labels.csv", "test": "test"}),
    "defects": _Demo("fabric", write_fabric, {"good": "good.csv", "test": "test"}),
    "regions": _Demo(
        "cells",
        write_cells,
        {"classes": "classes.txt", "masks": "masks", "test": "test-masks", "test_images": "test"},
    ),
    "objects": _Demo(
        "plates",
        write_colonies,
        {"points": "points.csv", "masks": "outlines", "test": "test-points.csv"},
    ),
}


class _DigitsRecap(Recap, frozen=True):
    class Test(BaseModel):
        accuracy: float
        start_accuracy: float

    test: Test


class _QuickFit(FitSettings):
    default_time = "100s"


def run(settings: DemoSettings) -> Summary:
    """Returns what summary.json holds."""
    out, demo = Path(settings.out).expanduser(), _DEMOS[settings.question]
    folder = out / demo.folder
    paths: dict[str, Any] = {flag: folder / name for flag, name in demo.flags.items()}
    upright: dict[str, Any] = {"turns": False, "flips": False}  # a turned 6 is a 9
    chosen = _QuickFit(
        folder / "images",
        out=out,
        time=settings.time,
        encoder=settings.encoder,
        overwrite=settings.overwrite,
        **paths | (upright if settings.question == "classes" else {}),
    )
    if not next(iter(paths.values())).exists():
        Claim(out, "fit", paths, settings.overwrite).reserve()
        demo.write(folder)
    console.say(f"The images are in {folder}. The answers are hidden for all but a few.")
    return fit.run(chosen)


def describe(settings: DemoSettings, summary: Summary) -> str:
    lines = [closing_lines(summary, Path(settings.out)), ""]
    if settings.question == "classes":
        recap = _DigitsRecap.model_validate(summary)
        lines.append(
            f"Accuracy on unseen digits, from {recap.labels} labels: "
            f"{recap.test.start_accuracy:.1%} before learning, {recap.test.accuracy:.1%} after."
        )
    return "\n".join([*lines, f"The report is {Path(settings.out) / 'report.html'}"])
