"""The part that all the processes share: decoding the images, and training the student."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from twinlens.core.settings.distill import DistillSettings
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.cache import preparing
from twinlens.data.cache.stores import PixelCache
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.jobs.stages.distilling.splitting import Split, leave_out
from twinlens.jobs.stages.distilling.teacher import Teacher
from twinlens.model.decisions.stored import Decisions
from twinlens.model.model import Branch, Model
from twinlens.model.spaces.features import sample_positions
from twinlens.runs.folder import RunFolder
from twinlens.training.adapt.timing import Pace
from twinlens.training.distill.method import Distillation
from twinlens.training.distill.source import AnswerBatches, with_rare_ones_repeated
from twinlens.training.distill.student import SAMPLED_FOR_HEAD, most_steps
from twinlens.training.loop import train
from twinlens.training.schedules import Plan
from twinlens.training.state import Diverged
from twinlens.training.tune.progress import Clock

_RATE, _TRANSFORMER_RATE = 2e-3, 2e-4
_LEAST_CROP = 0.8  # of the area. The teacher's answer is for the whole image
_NO_PROMISE = (
    "This model is a student, with the thresholds of its run. The run's promises were not measured "
    "for it: audit its own answers before you rely on them."
)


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
    clock: Clock,
    hardware: Hardware,
) -> Trained:
    plan, head = clock.progress.plan, teacher.head
    way = replace(teacher.run.start.preprocessing, size=plan.size)
    pixels, ids, used = _prepare(settings, teacher, split, way, work)
    probabilities, points = teacher.answers(ids)
    rows = np.flatnonzero(np.isin(ids, used.teaching))
    sample = rows[sample_positions(len(rows), SAMPLED_FOR_HEAD)]
    view = _view(teacher, plan.size)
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
    source = AnswerBatches(pixels, targets, epoch, view, hardware, plan.batch_size, settings.seed)
    rates = _optimisation(encoder).for_batch(plan.batch_size, settings.lr)
    course, pace = Plan(rates, plan.steps, plan.batch_size, len(epoch), clock.progress.key), None
    if settings.steps is None:
        most = most_steps(len(split.teaching), plan.batch_size)
        pace = Pace(clock.left_to_train, settings.seconds, most)
    files = work.checkpoints, work.metrics
    try:
        result = train(method, source, course, hardware, settings, *files, [clock.note_step], pace)
    except Diverged as error:
        remedy = "Give a lower --lr, or --precision fp32."
        raise Diverged(f"The student's loss stopped being finite. {remedy}", 0) from error
    finally:
        clock.save()
    if pace and result.steps == most:
        console.say("The student has learnt what these images can teach, so it ends before --time.")

    method.cpu().eval()
    encoder = encoder.with_spec(history=(*encoder.spec.history, "distilled"))
    embeddings = embed_while_training(encoder, FromCache(pixels.read, sample), hardware)
    classifier = method.as_classifier(head.classes, embeddings)
    if head.decisions.promises:  # its corrected shares, too, are of the teacher's mistakes
        classifier.decisions = Decisions(head.decisions.rule, None, (_NO_PROMISE,))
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


def _view(teacher: Teacher, size: int) -> View:
    """Turned and flipped as in the run's own training. Colour may be the answer, so it stays."""
    plan = teacher.run.plan
    return View(
        size,
        crop_area=(_LEAST_CROP, 1.0),
        antialias=False,
        flip=0.5 if plan.flips else 0.0,
        quarter_turns=plan.turns,
    )


def _optimisation(encoder: Encoder) -> Optimisation:
    return Optimisation(
        lr=_RATE if encoder.size_step == 1 else _TRANSFORMER_RATE,
        head_lr=3e-3,
        weight_decay=0.05,
        schedule="trapezoid",
        warmup_steps=20,
    )
