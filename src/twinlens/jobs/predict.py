"""Answer a model's question for new images."""

import os
import shlex
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from twinlens.core.settings.predict import PredictSettings
from twinlens.core.settings.values import as_path, as_paths, flag_name, parse_pixel_size
from twinlens.core.system import console, destinations, distributed, replacing, storage
from twinlens.core.system.writer import Writer
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, Skipped
from twinlens.data.marks.tools import coco
from twinlens.data.tables.namesakes import note_on
from twinlens.data.tables.tags import names_in
from twinlens.data.tables.tools import cvat, label_studio
from twinlens.data.tables.writing import (
    require_replaceable,
    table_text,
    write_table,
)
from twinlens.errors import InputError
from twinlens.jobs.embed import gathered, tell_skipped, with_choices_for
from twinlens.model.answering import Predicted
from twinlens.model.head import ClassHead, Head
from twinlens.model.image_folders import (
    MapFolder,
    copy_into_classes,
    require_apart,
    require_usable_folder,
)
from twinlens.model.loading import load
from twinlens.model.model import Model, answers_of, population_in, reads_as_audited
from twinlens.model.patches.objects import (
    OBJECT_COLUMNS,
    Finds,
    as_their_images,
    measured,
    object_table,
)
from twinlens.model.prediction import (
    BasePrediction,
    FoundObject,
    Prediction,
    ReviewedPrediction,
    for_path,
    prediction_table,
)
from twinlens.runs.folder import RunFolder
from twinlens.runs.protected import protected_by

_FEWEST_FOR_SHARES = 30  # images


class _Objects(NamedTuple):
    size: tuple[int, int]  # of their image
    rows: list[FoundObject]
    shapes: list[coco.Instance]


def run(settings: PredictSettings) -> list[Prediction]:
    """Returns one `Prediction` for each readable image."""
    # Only a question without classes has another kind.
    return cast(list[Prediction], distributed.run(_work, settings, devices=settings.devices))


def describe(settings: PredictSettings, predictions: list[Prediction]) -> str:
    if settings.out is not None:
        return f"Wrote {len(predictions):,} predictions to {settings.out}."
    return table_text(*prediction_table(predictions, compared=True))


def _work(settings: PredictSettings) -> list[BasePrediction]:
    model = load(settings.model, precision=settings.precision)
    _require_abilities(model, settings)
    if distributed.is_first():
        _require_destinations(model.require_head(), settings)
    root, images, answers, objects = _predicted(model, settings)
    predictions, comparison = [each.prediction for each in answers], None
    if (population := population_in(model, settings.tile)) is None:
        why = "in another --tile than its own" if model.population else "until it has had a refit"
        console.say(f"This model cannot tell whether the images have changed {why}.")
    else:
        comparison = population.compare([each.deviations for each in answers])
        predictions = comparison.marked(predictions)
    labelled = [each for each in predictions if isinstance(each, Prediction)]
    _tell_marks(predictions)
    if comparison and comparison.how:
        console.warn(f"{comparison.text}\n{_recovery(model, settings)}")
    elif labelled:
        _tell_decisions(model, labelled, settings)
    if settings.maps is not None:
        console.say(f"Wrote {len(predictions):,} maps to {os.fspath(settings.maps)}.")
    if not distributed.is_first():
        return predictions
    if settings.out is not None:
        out = as_path(settings.out)
        opened = partial(Writer.beside(out).file, about=note_on(out, root))
        if settings.format == "coco":
            listed = (
                (i.name, own.size, own.shapes) for i, own in zip(images, objects, strict=True)
            )
            storage.write_text(out, coco.instances_text(listed, model.classes), opened)
        elif settings.format != "csv":
            head = model.require_classes("--format")
            _write_for_tool(out, opened, head, images, labelled, settings)
        else:
            write_table(out, *prediction_table(predictions, compared=True), opened)
    if settings.objects is not None:
        out, rows = as_path(settings.objects), [each.rows for each in objects]
        table = object_table(as_their_images(rows, predictions), compared=True)
        write_table(out, *table, partial(Writer.beside(out).file, about=note_on(out, root)))
        console.say(f"Wrote {console.counted(sum(map(len, rows)), 'object')} to {out}.")
    if settings.sort_into is not None:
        copy_into_classes(images, [each.label for each in labelled], as_path(settings.sort_into))
        console.say(f"Copied the images into class folders in {os.fspath(settings.sort_into)}.")
    return predictions


def _predicted(
    model: Model, settings: PredictSettings
) -> tuple[Path, list[ImageRef], list[Predicted], list[_Objects]]:
    """The readable images, after their root, their answers, and their objects if those are wanted.
    It writes the maps instead."""
    given = as_paths(settings.images)
    if settings.maps is not None:
        require_apart(as_path(settings.maps), given)
    outputs = [as_path(each) for each in (settings.sort_into, settings.maps) if each is not None]
    found = find_images(given, settings, outputs)
    maps = None if settings.maps is None else MapFolder(as_path(settings.maps), found.images)
    distributed.barrier()
    model = with_choices_for(found.images, model, settings)
    own = found.images[distributed.share(len(found.images))]
    caption = "Mapping" if maps else "Embedding"
    images, answers, skipped, objects = [], [], [], []
    finds = settings.objects is not None or settings.format == "coco"
    answered = answers_of(model, own, settings, settings.tile, maps is not None, caption, finds)
    with maps.writing() if maps else nullcontext() as write:
        for each in answered:
            if isinstance(each, Skipped):
                skipped.append(each)
                continue
            images.append(image := own[each.position])
            prediction = for_path(each.prediction, image.name, settings.probabilities)
            answers.append(each._replace(prediction=prediction, drawn=None, finds=None))
            if each.finds is not None:
                objects.append(_kept(each.finds, image, model, settings))
            if write is not None and each.drawn is not None:
                write(image, model.require_classes("--maps").as_picture(each.drawn))
            del each  # before the next large map is made
    images = gathered(images)
    tell_skipped(found.skipped + gathered(skipped), any_read=bool(images))
    return found.root, images, gathered(answers), gathered(objects)


def _kept(finds: Finds, image: ImageRef, model: Model, settings: PredictSettings) -> _Objects:
    """Only what is to be written."""
    way, rows = model.branches[0].preprocessing, []
    if settings.objects is not None:
        pixel = parse_pixel_size(settings.pixel_size or model.pixel_size)
        rows = measured(finds, image.name, image, way, settings, pixel)
    return _Objects(finds.size, rows, [*finds.instances()] if settings.format == "coco" else [])


def _require_abilities(model: Model, settings: PredictSettings) -> None:
    for name in ("probabilities", "sort_into", "maps"):
        if getattr(settings, name):
            model.require_classes(flag_name(name))
    flag = f"--format {settings.format}"
    if settings.objects is not None:
        model.require_objects("--objects")
    if settings.format == "coco":
        model.require_objects(flag)
    elif settings.format != "csv" and (
        model.question == "objects" or not model.require_classes(flag).labels_images
    ):
        raise InputError(
            f"{flag} holds a label for each image, and this model finds {model.question}. "
            "Use --maps, or --format coco."
        )


def _require_destinations(head: Head, settings: PredictSettings) -> None:
    if settings.sort_into is not None:  # first, since --out may lie in it
        require_usable_folder(as_path(settings.sort_into))
    if settings.objects is not None:
        out, inputs = as_path(settings.objects), protected_by(settings.model)
        if settings.out is not None and out.resolve() == as_path(settings.out).resolve():
            raise InputError(f"--out and --objects are both {out}. Give each table its own file.")
        require_replaceable(out, OBJECT_COLUMNS, inputs, None, FoundObject.may_have, "--objects")
    if settings.out is not None:
        out, inputs = as_path(settings.out), protected_by(settings.model)
        if settings.format == "csv":
            require_replaceable(
                out, head.predicts.columns(), inputs, may_add=BasePrediction.may_have
            )
        else:
            destinations.require_replaceable(out, _was_written_for_tool, inputs)


def _tell_marks(predictions: list[BasePrediction]) -> None:
    images = console.counted(len(predictions), "image")
    if marked := [each.review for each in predictions if isinstance(each, ReviewedPrediction)]:
        console.say(f"Marked for review: {sum(marked):,} of {images}.")
    if count := sum(bool(each.unlike) for each in predictions):
        console.say(f"Marked unlike those that the model was made from: {count:,} of {images}.")


def _recovery(model: Model, settings: PredictSettings) -> str:
    is_run = RunFolder(settings.model).is_run
    run = shlex.quote(os.fspath(settings.model)) if is_run else "RUN"
    images = shlex.join(map(os.fspath, as_paths(settings.images)))
    lines = [
        "If that was not meant, check the lamp, the lens and the camera's settings. Otherwise add "
        f"them to {'the run' if is_run else 'the run that made this model'}, and give a few of "
        "each class as EXAMPLES, in the form of its first ones:",
        f"  twinlens add {run} {images}",
        f"  twinlens refit {run} --add EXAMPLES",
    ]
    if isinstance(model.head, ClassHead) and not model.head.decisions.are_plain:
        lines += ["Then audit them too:", f"  twinlens suggest {run} --audit --out audit-new.csv"]
    return "\n".join(lines)


def _tell_decisions(model: Model, predictions: list[Prediction], settings: PredictSettings) -> None:
    decisions = model.require_classes("--max-error").decisions
    if decisions.are_plain:
        return
    if not reads_as_audited(model, settings.tile):
        console.warn("The audit did not use this --tile or --precision, so nothing is promised.")
        return
    for promise in decisions.promises:
        console.say(promise)
    if decisions.correction and len(predictions) >= _FEWEST_FOR_SHARES:
        console.say("Shares of these images, corrected for the model's mistakes:")
        for name, found in model.shares(predictions).items():
            assert found.interval is not None
            share, low, high = (console.percent(e or 0, 1) for e in (found.share, *found.interval))
            console.say(f"  {name}: {share} (95% interval {low} to {high})")


def _was_written_for_tool(path: Path) -> bool:
    """The tools' own exports, which hold people's work, do not begin as these files do."""
    with path.open("rb") as file:
        start = file.read(80)
    return any(tool.MARK.encode() in start for tool in (coco, cvat, label_studio))


def _write_for_tool(
    out: Path,
    opened: replacing.Opener,
    head: ClassHead,
    images: list[ImageRef],
    predictions: list[Prediction],
    settings: PredictSettings,
) -> None:
    answers = [
        (image, names_in(each.label, not head.exclusive), each.confidence)
        for image, each in zip(images, predictions, strict=True)
    ]
    if settings.format == "cvat":
        text = console.printable(cvat.annotations_text(answers, head.classes))
        storage.write_text(out, text, opened)
        console.say(
            "CVAT keeps only the images' names, so save the corrected export in their folder "
            "before you give it to refit --add."
        )
        return
    storage.write_text(out, label_studio.tasks_text(answers, settings.image_url), opened)
    if settings.image_url is None:
        folder = label_studio.storage_of(images)
        console.say(f"Add {folder} as a local storage, with the document root {folder.parent}.")
    interface = label_studio.interface(head.classes, head.exclusive)
    console.say(f"Give the project in Label Studio this labelling interface:\n{interface}")
