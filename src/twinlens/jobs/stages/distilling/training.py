"""The part that all the processes share: decoding the images, and training the student."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from twinlens.core.settings.distill import DistillSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import batch_indices
from twinlens.data.cache import preparing
from twinlens.data.cache.stores import PixelCache
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.jobs.stages.distilling.splitting import Split, leave_out
from twinlens.jobs.stages.distilling.teacher import Teacher
from twinlens.model.decisions.promises import Decisions
from twinlens.model.model import Branch, Model
from twinlens.model.spaces.features import sample_positions
from twinlens.pages.student import NO_PROMISE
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


@dataclass(frozen=True)
class Trained:
    model: Model
    steps: int
    used: Split


def train_student(
    settings: DistillSettings,
    teacher: Teacher,
    encoder: Encoder,
    split: Split,
    work: RunFolder,
    progress: SavedProgress,
    clock: Clock,
    hardware: Hardware,
) -> Trained:
    plan, head = progress.plan, teacher.head
    way = replace(teacher.run.start.preprocessing, size=plan.size)
    pixels, ids, used = _prepare(settings, teacher, split, way, work)
    probabilities, points = teacher.answers(ids)
    rows = np.flatnonzero(np.isin(ids, used.teaching))
    sample = rows[sample_positions(len(rows), SAMPLED_FOR_HEAD)]
    view = training_view(teacher.run.plan, plan.size)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        method = Distillation(
            encoder.requires_grad_(True),
            [view],
            probabilities[sample],
            points[sample],
            head.exclusive,
        )
    said = head.said(probabilities[rows])
    epoch, targets = with_rare_ones_repeated(rows, said), np.hstack([probabilities, points])

    def order(step: int) -> np.ndarray:
        return epoch[batch_indices(settings.seed, step, plan.batch_size, len(epoch))]

    batches = CachedBatches(pixels.read, order, [view], hardware, settings.seed, targets=targets)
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
    encoder = encoder.with_spec(history=(*encoder.spec.history, "distilled"))
    embeddings = embed_while_training(encoder, FromCache(pixels.read, sample), hardware)
    classifier = method.as_classifier(head.classes, embeddings)
    if head.decisions.promises:  # its corrected shares, too, are of the teacher's mistakes
        classifier.decisions = Decisions(head.decisions.rule, None, (NO_PROMISE,))
    model = Model([Branch("student", encoder, way)], classifier, settings.precision)
    return Trained(model, result.steps, used)


def _prepare(
    settings: DistillSettings, teacher: Teacher, split: Split, way: Preprocessing, work: RunFolder
) -> tuple[PixelCache, np.ndarray, Split]:
    """The pixels, each row's id, and the images that are still as the teacher saw them."""
    manifest, wanted = teacher.run.manifest, np.union1d(split.teaching, split.judging)
    images = [manifest.entries[number].image for number in wanted]
    prepared = preparing.prepare(images, work.cache, [way], settings, preparing.Share.of_job())
    ids = np.array([manifest.own_id[image.key] for image in prepared.images])
    same = ids[prepared.unchanged([manifest.entries[number].checksum for number in ids])]
    used = Split(np.intersect1d(split.teaching, same), np.intersect1d(split.judging, same))
    if len(lost := np.setdiff1d(wanted, same)):
        cause = f"have changed or cannot be read, such as {manifest.entries[lost[0]].image.name}"
        leave_out(len(lost), cause, refuse=2 * len(lost) > len(wanted) or not len(used.judging))
    return prepared.pixels[0], ids, used
