"""The examples that a command brings, or that a run already has."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from twinlens.core.settings.questions import QUESTIONS
from twinlens.core.settings.refit import EXAMPLE_FLAGS
from twinlens.core.settings.values import as_json, as_path
from twinlens.core.system import console
from twinlens.data.datasets.discovery import is_run_folder
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.renaming import Renaming
from twinlens.errors import InputError
from twinlens.questions.base import Asking, Examples, question_named
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.run import Run

_FLAGS = *EXAMPLE_FLAGS, "tags", "keep", "tile"
_OF_TEST = "test", "test_images"


def asked_by(settings: Asking) -> str:
    asked = (name for name in QUESTIONS if question_named(name).source(settings) is not None)
    return next(asked, QUESTIONS[-1])


def read_examples(settings: Asking, images: ImageSet, run: FitRun | None = None) -> Examples:
    """Without the test images."""
    question = question_named(name := asked_by(settings))
    flags = as_json({flag: getattr(settings, flag) for flag in _FLAGS})
    examples = Examples(name, [], [], flags)
    if examples.source is None:
        return examples
    source = Path(examples.source).expanduser()
    if question.takes_labels and is_run_folder(os.fspath(source)):
        read = _labels_of_run(source, name, images, settings)
    elif run is not None and run.record.question == name and run.labels.train:
        read = question.read_again(source, run, settings)
    else:
        read = question.read_examples(source, images, settings, f"--{question.flag}")
    train = [replace(item, origin=examples.source) for item in read if item.label]
    return replace(examples, train=train, blank=[item for item in read if not item.label])


def _labels_of_run(
    source: Path, question: str, images: ImageSet, settings: Asking
) -> list[LabelledImage]:
    other = Run.open(source)
    answers = Answers(other, settings)
    answers.require_readable()
    items = answers.with_audited()
    if not items:
        raise InputError(f"--labels {source} is a run without labels. Give a table.")
    if other.record.question != question:
        tags = {"tags": "Add --tags.", "classes": "Leave out --tags."}
        raise InputError(
            f"--labels {source} is a run that finds {other.record.question}. "
            + tags.get(other.record.question, "Give a table.")
        )
    matcher = Matcher(images, images.root, settings)
    console.say(f"--labels {source}: the run's {console.counted(len(items), 'label')}.")
    return [replace(item, image=matcher.adopt(item.image, item.image.key)) for item in items]


def recorded_path(run: FitRun, given: str) -> Path:
    """A recorded path was given here, or where the run was started."""
    path = Path(given).expanduser()
    return path if path.exists() else run.record.started_in / path


def own_flags(run: FitRun) -> dict[str, Any]:
    return {flag: run.record.resolved.get(flag) for flag in _FLAGS}


def own_examples(run: FitRun, asked: dict[str, Any]) -> Examples:
    """As the run's results were made, but for the flags that are `asked` now."""
    given = {flag: value for flag, value in asked.items() if value is not None}
    given.pop("tags", None)
    flags = own_flags(run) | dict.fromkeys(_OF_TEST if "test" in given else ()) | given
    train = run.labels.train
    return Examples(
        run.record.question, train, run.labels.test_beside(train) if flags["test"] else [], flags
    )


def with_own_test(examples: Examples, run: FitRun) -> Examples:
    """So that it shows whether further examples helped."""
    flags = {flag: run.record.resolved.get(flag) for flag in _OF_TEST}
    if examples.flags["test"] or not flags["test"]:
        return examples
    return replace(
        examples, test=run.labels.test_beside(examples.train), flags=examples.flags | flags
    )


def with_test(examples: Examples, settings: Asking, images: ImageSet) -> Examples:
    """Checked, and with --test. An image whose label is given cannot also test the head."""
    examples.require_enough(examples.taught)
    if settings.test is None:
        return examples
    question, known = question_named(examples.question), examples.with_audited
    labelled = {item.image.key for item in known}
    if settings.test_images is not None and question.flag != "masks":
        raise InputError("--test-images is for masks. Here --test itself names the images.")
    # As they were called before this command's --rename, if the test still calls them so.
    aliases = [replace(known[0], label=old) for old in examples.renaming.new]
    listed = question.read_test(as_path(settings.test), images, settings, [*known, *aliases])
    listed = examples.renaming.items(listed)
    test = [item for item in listed if item.image.key not in labelled]
    if not test:
        raise InputError(f"Every --test image is also in --{question.flag}. Test on other images.")
    if both := len(listed) - len(test):
        console.say(f"{both:,} test images are also labelled, and are not scored.")
    inside = len({image.key for image in images.images} & {item.image.key for item in test})
    if inside > len(images.images) - 2:
        raise InputError("--test holds all of IMAGES, which leaves none to learn from. Give fewer.")
    if inside:
        console.say(f"{inside:,} test images lie inside IMAGES, and are left out of learning.")
    return replace(examples, test=test)


def edited_examples(run: FitRun, given: Examples) -> Examples | None:
    """For `fit` on a finished run: its labels, later ones too, with the edits to fit's own table.

    None if nothing has changed and no result is missing.
    """
    stored, folder = run.labels, run.folder
    if given.question != run.record.question:
        if given.train and set(given.train) != set(stored.of_fit):
            return given
        console.say(f"The run has been asked for {run.record.question} since then, which stays.")
        results = [folder.model, folder.summary, folder.report, folder.predictions]
        return None if all(map(Path.exists, results)) else own_examples(run, {})
    if (tile := run.record.resolved.get("tile")) != (given.flags["tile"] or None):
        console.say(f"The run has been given --tile {tile or 0} since then. refit changes that.")
    # A migrated run that was refitted does not know what its table held.
    tags = given.question == "tags"
    train = stored.with_edits(given.train, tags) if stored.of_fit else stored.train or given.train
    labelled = {item.image.key for item in train}
    test = [
        i for i in Renaming(stored.renamed, tags).items(given.test) if i.image.key not in labelled
    ]
    expected = [folder.model, folder.summary, folder.report, *[folder.predictions] * bool(train)]
    is_same_test = not test or set(test) == set(stored.test_beside(train))
    if set(train) == set(stored.train) and is_same_test and all(map(Path.exists, expected)):
        return None
    if set(train) == set(given.train):
        return given
    console.say("The labels that the run has been given since then are kept.")
    flags = given.flags if given.source else given.flags | {"labels": str(folder.path)}
    return replace(given, train=train, test=test, flags=flags)


def warn_if_trained_on(run: FitRun, test: Sequence[LabelledImage]) -> None:
    ids = (run.manifest.own_id.get(item.image.key) for item in test)
    roles = {run.manifest.entries[each].role for each in ids if each is not None}
    if (run.adapted and "learnt" in roles) or (run.tuned and roles - {"held out"}):
        console.warn(
            "The encoder was adapted on some of these test images, without their labels, which "
            "may flatter the test accuracy. Give --test to a new fit to keep them out."
        )
