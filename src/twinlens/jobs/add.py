"""Give a finished run more images."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from twinlens.core.settings.add import AddSettings
from twinlens.core.settings.refit import source_flag
from twinlens.core.settings.values import as_paths, spelled_command
from twinlens.core.system import console, replacing
from twinlens.data.datasets.discovery import absolute_path, find_images, is_run_folder
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.survey import survey
from twinlens.errors import InputError
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.examples import take_edits
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.results import conclude
from twinlens.model.population import Comparison
from twinlens.questions.base import Labellable, question_named
from twinlens.runs.describing import compared
from twinlens.runs.fit_run import FitRun
from twinlens.runs.growing import Arrivals, embed_arrivals, sort_arrivals, take_in
from twinlens.runs.manifest import Entry
from twinlens.runs.record import Unlike
from twinlens.runs.summary import Summary, read_summary

_NAMED_SKIPS = 5


@dataclass(frozen=True)
class Addition:
    added: int
    known: int
    """Images that the run had already."""
    skipped: int
    unlike: bool
    """Whether the new images have changed as a batch. predictions.csv marks each one."""
    summary: Summary
    """What summary.json holds."""


def run(settings: AddSettings) -> Addition:
    """The predictions are in the run's predictions.csv."""
    with FitRun.changing(settings.run) as fitted, as_files(settings, fitted.folder) as settings:
        if not fitted.record.reached("finished"):
            raise InputError(f"{settings.run} is unfinished. Repeat the fit command to finish it.")
        replacing.require_not_held(fitted.folder.results)
        take_edits(fitted, settings)
        arrivals = sort_arrivals(fitted, _found(fitted, settings))
        _tell_how_shown(fitted, arrivals, settings)
        added = embed_arrivals(fitted, arrivals, settings)
        if not added and not arrivals.known:
            raise arrivals.skipped[0].like_all_others()
        _tell_left_out(arrivals)
        new = [entry.image for entry in added.values()]
        comparison = compared(fitted, new, settings) if new else None
        if added or arrivals.moved:
            take_in(fitted, arrivals, added)
        if added:
            _note(fitted, added, arrivals, comparison, settings)
            summary = conclude(
                fitted, replace(fitted.record.asked, question=fitted.said.question), settings
            )
        else:
            if arrivals.moved:
                fitted.save_manifest()
            summary = read_summary(fitted)
        if comparison and comparison.how:
            console.warn(comparison.text + _new_fit(fitted, settings) * fitted.has_changed)
        if (
            added
            and fitted.said.audit
            and (due := len(fitted.said.audited) - len(fitted.said.audit))
        ):
            console.warn(
                f"The audit samples all the run's images, so it now lacks "
                f"{console.counted(due, 'answer')}. That counts against its promises until you "
                "answer what twinlens suggest --audit lists."
            )
    unlike = bool(comparison and comparison.how)
    return Addition(len(added), arrivals.known, len(arrivals.skipped), unlike, summary)


def describe(settings: AddSettings, result: Addition) -> str:
    had = f" The run had {console.counted(result.known, 'image')} already." if result.known else ""
    if not result.added:
        return f"There are no new images.{had}"
    added = console.counted(result.added, "image")
    line = f"Added {added}, which makes {result.summary['images']:,}.{had}"
    return f"{line}\n{closing_lines(result.summary, Path(settings.run), timing=False)}"


def _found(fitted: FitRun, settings: AddSettings) -> ImageSet:
    """Without the masks, which may lie among the images."""
    found, said = find_images(as_paths(settings.images), settings), fitted.said
    given = {each.origin for each in (*said.train, *said.test.values())} - {""}
    given |= {str(masks)} if (masks := fitted.record.asked.flags.get("masks")) else set()
    sources = [path for path in map(fitted.recorded_path, given) if not is_run_folder(str(path))]
    teaching = question_named(said.question).own_files(sources, settings)
    if not (images := [each for each in found.images if each.place not in teaching]):
        raise InputError("IMAGES holds nothing but the run's masks. Give new images.")
    return replace(found, images=images)


def _tell_how_shown(fitted: FitRun, arrivals: Arrivals, settings: AddSettings) -> None:
    with suppress(InputError):  # each image will be skipped, with its reason
        seen = survey(arrivals.new, settings, fitted.start.preprocessing, is_taught=True)
        for notice in seen.notices:
            console.say(notice)


def _tell_left_out(arrivals: Arrivals) -> None:
    for each in arrivals.skipped[:_NAMED_SKIPS]:
        console.warn(f"Skipped {each.name}: {each.reason}.")
    if len(arrivals.skipped) > _NAMED_SKIPS:
        console.warn(f"Skipped {len(arrivals.skipped):,} files in all.")
    if changed := list(arrivals.replacing):
        console.warn(
            f"The run had other contents for {console.counted(len(changed), 'file')}, such as "
            f"{changed[0]}. The new ones take their place, without their labels."
        )
    if arrivals.moved:
        console.say(f"Found {console.counted(len(arrivals.moved), 'image')} in a new place.")


def _note(
    fitted: FitRun,
    added: dict[int, Entry],
    arrivals: Arrivals,
    comparison: Comparison | None,
    settings: AddSettings,
) -> None:
    record, names = fitted.record, {entry.image.name for entry in added.values()}
    skipped = {each.name: each for each in (*record.skipped, *arrivals.skipped)}
    sources = dict.fromkeys([*record.added, *map(absolute_path, as_paths(settings.images))])
    kept = [skipped[name] for name in sorted(skipped.keys() - names)]
    fitted.record = replace(record, skipped=kept, added=list(sources))
    if comparison and (ids := [*compress(added, comparison.unlike)]):
        # One change may arrive an image at a time.
        pending = {at for each in fitted.unlike for at in each.ids}
        same = [e for e in record.unlike if {*e.how} & {*comparison.how} and pending & {*e.ids}]
        joined = Unlike([*(at for each in same for at in each.ids), *ids], comparison.how)
        fitted.record.unlike = [*(each for each in record.unlike if each not in same), joined]


def _new_fit(fitted: FitRun, settings: AddSettings) -> str:
    """The closing lines say what to do with this run."""
    if not isinstance(question_named((record := fitted.record).question), Labellable):
        return ""
    first = [absolute_path(fitted.recorded_path(each)) for each in record.given.images]
    flags = {name: record.settings.get(name) for name in ("bands", "value_range")}
    if fitted.said.teach:
        flags |= {name: True for name, value in record.asked.flags.items() if value is True}
        flags[source_flag(record.question)] = os.fspath(settings.run)
    command = spelled_command("fit", list(dict.fromkeys(first + record.added)), "NEW", flags)
    return f" If examples of them are not enough, a new run learns from them too:\n  {command}"
