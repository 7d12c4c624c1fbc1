"""Which of the run's images teach the student and which judge it, and its training on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from twinlens.core.settings.distill import DistillSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import batch_indices
from twinlens.data.cache import preparing
from twinlens.data.cache.resident import resident
from twinlens.data.cache.stores import PixelCache
from twinlens.data.datasets.sources import gone_among
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.jobs.stages.distilling.teacher import Teacher
from twinlens.model.decisions.promises import Decisions
from twinlens.model.model import Branch, Model
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.space import build_space
from twinlens.model.splitting import hold_out
from twinlens.pages.student import NO_PROMISE
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.training.batches import CachedBatches
from twinlens.training.distill.student import (
    SAMPLED_FOR_HEAD,
    Distillation,
    most_steps,
    optimisation,
    training_view,
    with_rare_ones_repeated,
)
from twinlens.training.schedules import Plan
from twinlens.training.state import Diverged
from twinlens.training.timed import Clock, SavedProgress, timed_training

_FEWEST_IMAGES = 20
_JUDGING_SHARE, _MOST_JUDGING = 0.1, 1000


@dataclass(frozen=True)
class Split:
    """Ids in the run."""

    teaching: np.ndarray
    judging: np.ndarray


def split_images(run: FitRun, test: Sequence[Example[Any]], most: int, seed: int) -> Split:
    """A random sample judges, so the student sees neither it nor its near-copies and groups.
    Labelled images are the last to judge, since the run only repeats their labels."""
    manifest, tested = run.manifest, {item.image.key for item in test}
    labelled = {item.image.key: item.group for item in run.said.known}
    candidates = [n for key, n in manifest.own_id.items() if key not in tested]
    ids = _present(run, candidates)
    is_labelled = np.array([manifest.entries[n].image.key in labelled for n in ids])
    order = np.random.default_rng(seed).permutation(len(ids))
    order = order[np.argsort(~is_labelled[order], kind="stable")][: max(most, 2 * len(labelled))]
    ids = ids[order]  # the last ones are unlabelled, if any are
    count = min(round(_JUDGING_SHARE * len(ids)), _MOST_JUDGING)

    start = Features(run.embeddings(run.start.name), ids, run.start.whitening)
    points, drawn = build_space([start]).points, np.arange(len(ids))[::-1][:count]
    named = [labelled.get(manifest.entries[n].image.key) for n in ids]
    groups = [f"group {name}" if name else str(at) for at, name in enumerate(named)]
    teaching, judging = hold_out(points, np.unique(groups, return_inverse=True)[1], drawn)
    return Split(np.sort(ids[teaching]), np.sort(ids[judging]))


def train_student(
    settings: DistillSettings,
    teacher: Teacher,
    encoder: Encoder,
    split: Split,
    work: RunFolder,
    progress: SavedProgress,
    clock: Clock,
    hardware: Hardware,
) -> tuple[Model, int, Split]:
    """With its steps, and the images that could be used. Every process of a job calls this."""
    plan, head = progress.plan, teacher.head
    way = replace(teacher.run.start.preprocessing, size=plan.size)
    pixels, ids, used = _prepare(settings, teacher, split, way, work)
    probabilities, points = teacher.answers(ids)
    rows = np.flatnonzero(np.isin(ids, used.teaching))
    sample = rows[sample_positions(len(rows), SAMPLED_FOR_HEAD)]
    views = [training_view(teacher.run.plan, plan.size)]
    encoder.requires_grad_(True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        method = Distillation(encoder, views, probabilities[sample], points[sample], head.exclusive)
    said = head.said(probabilities[rows])
    epoch, targets = with_rare_ones_repeated(rows, said), np.hstack([probabilities, points])

    def order(step: int) -> np.ndarray:
        return epoch[batch_indices(settings.seed, step, plan.batch_size, len(epoch))]

    stored = resident(pixels.read, len(pixels), hardware.device)
    batches = CachedBatches(stored, order, views, hardware, settings.seed, targets=targets)
    rates = optimisation(encoder).for_batch(plan.batch_size, settings.lr)
    course = Plan(rates, plan.steps, plan.batch_size, len(epoch), progress.key)
    most = most_steps(len(split.teaching), plan.batch_size) if settings.steps is None else None
    try:
        result = timed_training(method, batches, course, clock, most, work, settings)
    except Diverged as error:
        remedy = "Give a lower --lr, or --precision fp32."
        raise Diverged(f"The student's loss stopped being finite. {remedy}", 0) from error
    if result.ended_early == "learnt enough":
        console.say("The student has learnt what these images can teach, so it ends before --time.")

    method.eval()
    # The teacher repeats its labels, so they have trained the student too.
    taught = {*encoder.spec.taught, *(each.image.checksum for each in teacher.run.said.known)}
    history = (*encoder.spec.history, "distilled")
    encoder = encoder.with_spec(history=history, taught=tuple(sorted(taught)))
    embeddings = embed_while_training(encoder, FromCache(pixels.read, sample), hardware)
    classifier = method.as_classifier(head.classes, embeddings)
    classifier.is_checked.copy_(head.is_checked)
    if head.decisions.promises:  # its corrected shares, too, are of the teacher's mistakes
        classifier.decisions = Decisions(head.decisions.rule, None, (NO_PROMISE,))
    model = Model([Branch("student", encoder, way)], classifier, settings.precision)
    return model, result.steps, used


def _prepare(
    settings: DistillSettings, teacher: Teacher, split: Split, way: Preprocessing, work: RunFolder
) -> tuple[PixelCache, np.ndarray, Split]:
    """The pixels, each row's id, and the images that are still as the teacher saw them."""
    manifest, wanted = teacher.run.manifest, np.union1d(split.teaching, split.judging)
    images = teacher.images(wanted)
    prepared = preparing.prepare(images, work.cache, [way], settings, preparing.JobShare.of_job())
    ids = np.array([manifest.own_id[image.key] for image in prepared.images])
    same = ids[prepared.unchanged([manifest.entries[number].checksum for number in ids])]
    used = Split(np.intersect1d(split.teaching, same), np.intersect1d(split.judging, same))
    if len(lost := np.setdiff1d(wanted, same)):
        cause = f"have changed or cannot be read, such as {manifest.entries[lost[0]].image.name}"
        _leave_out(len(lost), cause, refuse=2 * len(lost) > len(wanted) or not len(used.judging))
    return prepared.pixels[0], ids, used


def _present(run: FitRun, ids: list[int]) -> np.ndarray:
    images = [run.manifest.entries[number].image for number in ids]
    gone = {image.path for image in gone_among(images)}
    kept = [number for number, image in zip(ids, images, strict=True) if image.path not in gone]
    if gone:
        _leave_out(len(ids) - len(kept), f"are gone, such as {min(gone)}", 2 * len(kept) < len(ids))
    if len(kept) < _FEWEST_IMAGES:
        raise InputError(
            f"A student learns from the run's images, and {len(kept)} are too few. It takes at "
            f"least {_FEWEST_IMAGES}, and better thousands; twinlens add gives the run more."
        )
    return np.array(kept)


def _leave_out(count: int, cause: str, refuse: bool) -> None:
    if refuse:
        raise InputError(
            f"A student learns from the images themselves, and {count:,} of them {cause}. "
            "Put them back, or if they have all moved, repeat the fit command with their new place."
        )
    console.warn(f"{count:,} of the run's images {cause}. They are left out.")
