"""Storing a training's result beside the run's encoders, under a name of its own."""

from dataclasses import replace

import numpy as np

from twinlens.core.settings.refit import TUNED
from twinlens.core.system import console, storage
from twinlens.data.cache.arrays import DiskArray
from twinlens.jobs.stages.teaching import Teaching
from twinlens.model.spaces.features import chunks
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.runs.record import RunEncoder
from twinlens.training.tune.account import Account, SeenLabel
from twinlens.training.tune.work import Task, Tuned


def take_in(teaching: Teaching, task: Task, parent: RunEncoder, result: Tuned) -> None:
    """Into the record as it is in memory, unless it is worse than the earlier tuned encoder."""
    run, before, plan = teaching.run, teaching.run.record, task.progress.plan
    earlier = run.tuning if teaching.goes_on else None
    entry = RunEncoder(
        TUNED,
        replace(parent.preprocessing, size=plan.size),
        parent.whitening,
        parent=parent.parent if teaching.goes_on else parent.name,
        trained=True,
        edition=run.tuned.edition + 1 if run.tuned else 1,
    )
    seen = zip(run.manifest.add([i.image for i in teaching.taught]), teaching.taught, strict=True)
    account = Account(
        seen=[SeenLabel(number, item.label, item.group) for number, item in seen],
        held_back=len(teaching.held_back),
        set_aside=task.lesson.set_aside,
        pseudo_labels=len(task.lesson.guessed),
        blocks=result.blocks,
        steps=result.steps + (earlier.steps if earlier else 0),
        seconds=result.seconds + (earlier.seconds if earlier else 0),
    )
    folder = run.folder.encoders / entry.stored_as
    run.save_encoder(entry, result.encoder)
    account.write(folder)
    storage.write_bytes(run.folder.metrics_of(entry.stored_as), task.places.metrics.read_bytes())
    _store_by_id(run, task, entry)
    repeating = {"tuning_steps": account.steps, "tuning_size": plan.size}
    encoders = list((run.encoders | {TUNED: entry}).values())
    run.record = replace(before, encoders=encoders, resolved=before.resolved | repeating)
    if teaching.against_earlier:
        labels = [*teaching.taught, *teaching.held_back]
        points = load_points(run, labels, task.reading, teaching.points.tested)
        old, new = teaching.right_before_and_after(points, before.kept)
        if new < old:
            run.record = before
            console.warn(
                f"This training is undone: it gets {new:,} of the labels that were held back "
                f"right, and the earlier tuned encoder {old:,}."
            )


def _store_by_id(run: FitRun, task: Task, entry: RunEncoder) -> None:
    """Other outside images are embedded when they are next needed."""
    ids, path = np.array(run.manifest.add(task.images)), run.folder.embeddings_of(entry.stored_as)
    place = np.full(ids.max() + 1, -1)
    place[ids] = np.arange(len(ids))
    with DiskArray.open(task.places.embeddings) as found:
        shape = len(place), found.shape[1]
        with DiskArray.create(path, shape, np.float32) as stored:
            for some in chunks(len(place)):
                rows = np.nan_to_num(found.read(np.maximum(place[some], 0)), False, 0, 0, 0)
                stored.write(int(some[0]), np.where(place[some, None] < 0, np.nan, rows))
            stored.flush()
