"""From a report's parts to one HTML file that asks nothing of the network."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from twinlens.core.system import console, storage
from twinlens.pages import wording
from twinlens.pages.report.maps import SHAPES, Maps, marker
from twinlens.pages.report.pictures import PageImages, ViewRow, Wanted, data_address
from twinlens.pages.report.plots import Curve, draw_curves
from twinlens.pages.report.sections import Prototypes, Section
from twinlens.questions.scorecard import Scorecard
from twinlens.runs.run import Run
from twinlens.runs.summary import job_seconds, settings_in_use
from twinlens.training.metrics import read_metrics

_MOST_BYTES = 9_500_000
_LONGEST_NAME = 100


@dataclass(frozen=True, kw_only=True)
class Report:
    run: Run
    words: wording.Wording
    page_images: PageImages
    maps: Maps
    commands: Sequence[str]  # that repeat the run
    views: list[ViewRow]
    prototypes: Prototypes | None
    sections: Sequence[Section]
    card: Scorecard | None = None
    choices: Sequence[str] = ()  # and notices
    first_values: Mapping[str, float] = field(default_factory=dict)  # of the curves, at step 0
    tuning_curves: Sequence[Curve] = ()


def is_private(run: Run) -> bool:
    return bool(run.record.resolved.get("private_report"))


def write_page(report: Report, stop_clock: Callable[[], None] = lambda: None) -> None:
    """The times are read after `stop_clock`, once the pictures are made."""
    record, folder = report.run.record, report.run.folder
    style = _asset("base.css") + _asset("report.css")
    script = _asset("report.js")
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template("report.html")
    first = [{"step": 0, **report.first_values}] if report.first_values else []
    values = vars(report) | {"settings": settings_in_use(report.run)}
    values |= {"verb": record.verb, "name": folder.path.resolve().name, "skipped": record.skipped}
    values |= {"style": Markup(style), "script": Markup(script), "policy": policy}
    values["private"] = is_private(report.run)
    values["answered"] = all(each.id != "groups" for each in report.sections)
    curves = {
        "How training went": draw_curves(first + read_metrics(folder.metrics)),
        "How training with labels went": report.tuning_curves,
    }
    values["curves"] = {title: own for title, own in curves.items() if own}

    # A first pass without pictures shows how many there are, and how much room the text leaves.
    wanted: list[Wanted] = []

    def note(position: int, need: int = 0) -> str:
        wanted.append((position, need))
        return ""

    def picture(position: int, need: int = 0) -> str:
        return Markup(pictures[position, need])

    text = template.render(values, picture=note)
    pictures = report.page_images.encode(wanted, _MOST_BYTES - len(text.encode()))
    stop_clock()
    text = template.render(values, picture=picture)
    storage.write_text(folder.report, text, folder.writer.file)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("twinlens.pages.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    environment.globals.update(
        marker=marker, shapes=SHAPES, whole_seconds=_whole_seconds, wording=wording
    )
    environment.filters.update(
        address=data_address,
        clip=_clip,
        number="{:,}".format,
        percent=console.percent,
        duration=console.format_duration,
        flattened=_flattened,
    )
    return environment


def _whole_seconds(stages: dict[str, float]) -> dict[str, int]:
    """Rounded so that they add up to the rounded total, which has no test."""
    counted = job_seconds(stages)
    rounded = np.diff(np.cumsum([0, *counted.values()]).round()).astype(int).tolist()
    return {name: seconds for name, seconds in zip(counted, rounded, strict=True) if seconds}


def _visible(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return console.printable(str(value)) if is_text else value


def _clip(value: object, longest: int = _LONGEST_NAME) -> str:
    """Without its middle if it is too long, since paths differ at their ends."""
    text = console.printable(str(value))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-(longest // 2) :]}"


def _flattened(settings: Mapping[Any, Any], prefix: str = "") -> list[tuple[str, str]]:
    rows = []
    for name, value in settings.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            rows += _flattened(value, f"{prefix}{name}.")
        elif value not in (None, []):
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            rows.append((f"{prefix}{name}", shown))
    return rows


def _asset(name: str) -> str:
    return (resources.files("twinlens.pages.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
