"""Give a finished run more images."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twinlens.core.settings.add import AddSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.values import as_paths, spelled_command
from twinlens.core.system import console, replacing
from twinlens.data.datasets.discovery import absolute_path, find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.survey import survey
from twinlens.errors import InputError
from twinlens.jobs.stages.closing import closing_lines
from twinlens.jobs.stages.examples import own_examples, recorded_path
from twinlens.jobs.stages.given import as_files
from twinlens.jobs.stages.results import fit_head, write_results
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.novelty import Novelty
from twinlens.questions.base import question_named
from twinlens.runs.fit_run import FitRun
from twinlens.runs.growing import Arrivals, embed_arrivals, sort_arrivals, take_in
from twinlens.runs.manifest import Entry
from twinlens.runs.summary import Summary, read_summary

_NAMED_SKIPS = 5


@dataclass(frozen=True)
class Addition:
    added: int
    known: int
    """Images that the run had already."""
    skipped: int
    unlike: bool
    """Whether the new images look unlike the earlier ones."""
    summary: Summary
    """What summary.json holds."""


def run(settings: AddSettings) -> Addition:
    """The predictions are in the run's predictions.csv."""
    with FitRun.changing(settings.run) as fitted, as_files(settings, fitted.folder) as settings:
        if not fitted.record.reached("finished"):
            raise InputError(f"{settings.run} is unfinished. Repeat the fit command to finish it.")
        replacing.require_not_held(fitted.folder.results)
        arrivals = sort_arrivals(fitted, _found(fitted, settings))
        added = embed_arrivals(fitted, arrivals, _as_the_run_shows(fitted, arrivals, settings))
        if not added and not arrivals.known:
            raise arrivals.skipped[0].like_all_others()
        _tell_left_out(arrivals)
        novelty = _novelty(fitted, list(added)) if added else None
        if added:
            _note(fitted, added, arrivals, settings)
        if added or arrivals.moved:
            take_in(fitted, added | arrivals.moved)
        # Also if an earlier command was killed just here.
        if (summary := read_summary(fitted))["images"] != len(fitted.manifest.own):
            summary = write_results(
                fitted, fit_head(fitted, own_examples(fitted, {}), settings), settings
            )
        if novelty and novelty.is_clear:
            _warn_of(novelty, list(added.values())[novelty.strangest], fitted, settings)
        if added and fitted.labels.audit:
            console.warn(
                "The audit was drawn before these images came. Its figures and promises hold for "
                "them only as far as they are like the earlier ones. For a new one, run refit "
                "--drop-audit, then suggest --audit."
            )
    unlike = novelty is not None and novelty.is_clear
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
    found, resolved = find_images(as_paths(settings.images), settings), fitted.record.resolved
    given = {f: recorded_path(fitted, resolved[f]) for f in ("masks", "test") if resolved.get(f)}
    taught = RefitSettings(settings.run, masks=given.get("masks"), test=given.get("test"))
    teaching = question_named(fitted.record.question).own_files(taught)
    if not (images := [each for each in found.images if each.key not in teaching]):
        raise InputError("IMAGES holds nothing but the run's masks. Give new images.")
    return replace(found, images=images)


def _as_the_run_shows(fitted: FitRun, arrivals: Arrivals, settings: AddSettings) -> AddSettings:
    """Deep images that join a run of 8-bit ones get one range as a set, as in predict."""
    try:
        seen = survey(list(arrivals.new), settings, fitted.start.preprocessing)
    except InputError:
        return settings  # each image will be skipped, with its reason
    for notice in seen.notices:
        console.say(notice)
    return replace(settings, value_range=seen.shown.value_range)


def _tell_left_out(arrivals: Arrivals) -> None:
    for each in arrivals.skipped[:_NAMED_SKIPS]:
        console.warn(f"Skipped {each.name}: {each.reason}.")
    if len(arrivals.skipped) > _NAMED_SKIPS:
        console.warn(f"Skipped {len(arrivals.skipped):,} files in all.")
    if arrivals.changed:
        console.warn(
            f"The run has other contents for {console.counted(len(arrivals.changed), 'file')}, "
            f"such as {arrivals.changed[0]}, and keeps those. Give the new ones other names, or "
            "fit a new run."
        )
    if arrivals.moved:
        console.say(f"Found {console.counted(len(arrivals.moved), 'image')} in a new place.")


def _note(
    fitted: FitRun, added: dict[int, Entry], arrivals: Arrivals, settings: AddSettings
) -> None:
    record, names = fitted.record, {entry.image.name for entry in added.values()}
    skipped = {each.name: each for each in (*record.skipped, *arrivals.skipped)}
    sources = dict.fromkeys([*record.added, *map(absolute_path, as_paths(settings.images))])
    kept = [skipped[name] for name in sorted(skipped.keys() - names)]
    fitted.update(skipped=kept, added=list(sources))


def _novelty(fitted: FitRun, ids: list[int]) -> Novelty:
    """By the starting encoder, since an adapted one has learnt to overlook what it never saw."""
    stored = fitted.embeddings(fitted.start.name)
    return Novelty.of(
        *(Features(stored, np.array(rows)) for rows in (fitted.manifest.own_ids, ids))
    )


def _warn_of(novelty: Novelty, example: Entry, fitted: FitRun, settings: AddSettings) -> None:
    record, folder = fitted.record, os.fspath(settings.run)
    remedy = f"Give it examples of them:\n  twinlens refit {shlex.quote(folder)} --add EXAMPLES"
    if question_named(record.question).takes_labels:
        first = [absolute_path(recorded_path(fitted, each)) for each in record.resolved["images"]]
        flags = {name: record.settings.get(name) for name in ("bands", "value_range")}
        flags |= {"labels": folder if fitted.labels.train else None}
        flags |= {"tags": record.question == "tags" or None}
        command = spelled_command("fit", list(dict.fromkeys(first + record.added)), "NEW", flags)
        remedy = f"Label some of them. To adapt to them too, fit a new run:\n  {command}"
    cause = f"{novelty.far:.0%} of them are stranger than 99% of those"
    if novelty.apart > novelty.far:
        cause = f"{novelty.apart:.0%} of them are more like each other than like those"
    console.warn(
        f"The new images look unlike the earlier ones: {cause}. The strangest is "
        f"{example.image.name}. Trust their predictions less. {remedy}"
    )
