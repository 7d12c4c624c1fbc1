"""Teach a small model a run's answers, and judge it."""

import shlex
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from twinlens.core.settings.distill import DistillSettings
from twinlens.core.settings.reading import MAX_PIXELS, ReadingSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import Hardware, choose_hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.datasets.sources import digest
from twinlens.data.images.preprocessing import stream_pixels
from twinlens.encoders.encoder import Encoder
from twinlens.jobs.stages.distilling.folder import check_destination, save_student, working_beside
from twinlens.jobs.stages.distilling.teacher import Teacher, accuracy, agreement, speeds
from twinlens.jobs.stages.distilling.training import Split, split_images, train_student
from twinlens.jobs.stages.examples import read_test
from twinlens.model.model import Model, reader_of
from twinlens.model.population import FEWEST_DESCRIBED, Population
from twinlens.model.store import stored_model
from twinlens.pages.student import Distilled
from twinlens.runs.describing import described_images
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.said import keyed
from twinlens.training.distill.student import plan_student, starting_student
from twinlens.training.distill.verdict import Pair
from twinlens.training.timed import SavedProgress, StepPlan

_PROGRESS = "progress.json"
_MOST_IMAGES, _IMAGES_A_SECOND, _ALWAYS_READ = 200_000, 100, 20_000  # reading them takes --time too


def run(settings: DistillSettings) -> Distilled:
    """Returns what was measured, with `good_enough` and the verdict's `text`."""
    result = distributed.run(_distill, settings, devices=settings.devices)
    assert result is not None
    return result


def describe(settings: DistillSettings, result: Distilled) -> str:
    model = shlex.quote(str(settings.out))
    return (
        f"\n{result.text}\n\nNext:\n"
        f"  twinlens predict {model} NEW_IMAGES --out new.csv\n"
        f"  twinlens export {model} --format onnx --precision int8 --out model.onnx"
    )


def _distill(settings: DistillSettings) -> Distilled | None:
    watch, out = Stopwatch(), Path(settings.out).expanduser()
    teacher = Teacher.open(settings.run, settings.precision)
    check_destination(out, teacher.run.folder.path)
    if settings.max_pixels == MAX_PIXELS:
        settings = replace(settings, max_pixels=teacher.run.max_pixels)
    test, encoder = _test_images(settings, teacher.run), starting_student(settings)
    if settings.strict:  # now, and not after the training
        images, ways = [each.image for each in test], [teacher.run.start.preprocessing]
        for _ in stream_pixels(images, ways, settings, 64):
            pass
    hardware = replace(choose_hardware(settings.precision), int8=False)
    with hardware.in_use(), working_beside(out) as work:
        planned = None
        if distributed.is_first():
            most = int(min(max(_IMAGES_A_SECOND * settings.seconds, _ALWAYS_READ), _MOST_IMAGES))
            split = split_images(teacher.run, test, most, settings.seed)
            planned = split, _progress(settings, teacher, encoder, split, work, watch, hardware)
        planned = distributed.broadcast(planned)
        assert planned is not None
        split, progress = planned
        clock = progress.start_clock(work.cache / _PROGRESS)
        student, steps, used = train_student(
            settings, teacher, encoder, split, work, progress, clock, hardware
        )
        if not distributed.is_first():
            return distributed.broadcast(None)
        student.population = _population(student, teacher.run, settings)
        agreed = agreement(teacher, student, used.judging, settings)
        timed = teacher.images([*used.judging, *used.teaching])
        rates = speeds(student, teacher.model, timed, settings)
        result = Distilled(
            path=out,
            encoder=_named(student.encoder),
            size=progress.plan.size,
            steps=steps,
            images=len(used.teaching),
            agreement=agreed,
            images_per_second=rates,
            seconds=clock.spent(),  # before the test, which lies outside --time
            test=accuracy(teacher, student, test, settings),
            megabytes=Pair(_megabytes(student), _megabytes(teacher.model)),
            hardware=str(hardware),
        )
        save_student(student, result, teacher.run.folder.path)
        return distributed.broadcast(result)


def _test_images(settings: DistillSettings, fitted: FitRun) -> list[Example[Any]]:
    said = fitted.said
    if settings.test is None:
        return said.tested
    reading = {each.name: getattr(settings, each.name) for each in fields(ReadingSettings)}
    asked, known = RefitSettings(settings.run, test=settings.test, **reading), keyed(said.known)
    test = read_test(said.question, asked, fitted.images, said.known, fitted)
    return [each for each in test if each.image.key not in known]


def _progress(
    settings: DistillSettings,
    teacher: Teacher,
    encoder: Encoder,
    split: Split,
    work: RunFolder,
    watch: Stopwatch,
    hardware: Hardware,
) -> SavedProgress:
    asked = settings.time, settings.steps, settings.size, settings.batch_size, settings.lr
    taught = teacher.answers(split.judging)[0].round(2).tolist(), split.teaching.tolist()
    key = digest([repr((asked, settings.seed, encoder.spec, taught))])

    def plan() -> StepPlan:
        side = max(teacher.run.typical_size(settings) or (teacher.run.plan.start_size,))
        left, count = settings.seconds - watch.seconds, len(split.teaching)
        return plan_student(settings, encoder, teacher.model, side, count, left, hardware)

    progress = SavedProgress.resumed(work.cache / _PROGRESS, work, key, settings.seconds, plan)
    progress.spent += watch.seconds
    console.say(
        f"Teaching {_named(encoder)} at {progress.plan.size} px, for "
        f"{'about ' * (settings.steps is None)}{progress.plan.steps:,} steps on "
        f"{len(split.teaching):,} images. {len(split.judging):,} others will judge it. {hardware}."
    )
    return progress


def _population(student: Model, fitted: FitRun, reading: ReadingSettings) -> Population | None:
    """The run's own description is in the teacher's embeddings."""
    images, reader = described_images(fitted), reader_of(student, replace(reading, strict=False))
    found, measures = reader.embed(images), reader.looks(None, images)
    if len(found.positions) < FEWEST_DESCRIBED:
        return None
    return Population.of(np.c_[[measures[at] for at in found.positions], found.embeddings])


def _named(encoder: Encoder) -> str:
    return ", ".join([encoder.spec.source, *encoder.spec.history])


def _megabytes(model: Model) -> float:
    return sum(each.nbytes for each in stored_model(model)[1].values()) / 1e6
