"""Predictions as a file that Label Studio or CVAT imports."""

from collections.abc import Iterable
from pathlib import Path

from twinlens.core.settings.predict import PredictSettings
from twinlens.core.settings.values import PathLike
from twinlens.core.system import console, destinations, storage
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.tags import names_in
from twinlens.data.tables.tools import cvat, label_studio
from twinlens.errors import InputError
from twinlens.model.head import Head
from twinlens.model.prediction import Prediction


def require_replaceable(out: Path, inputs: Iterable[PathLike]) -> None:
    """The tools' own exports, which hold people's work, do not begin as these files do."""

    def is_earlier_result(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(80)
        return any(tool.MARK.encode() in start for tool in (cvat, label_studio))

    destinations.require_replaceable(out, is_earlier_result, inputs)


def require_whole_images(head: Head, settings: PredictSettings) -> None:
    if settings.format != "csv" and head.question == "regions":
        raise InputError(
            f"--format {settings.format} holds a label for each image, and this model finds "
            "regions. Use --maps."
        )


def write(
    out: Path,
    head: Head,
    predicted: Iterable[tuple[ImageRef, Prediction]],
    settings: PredictSettings,
) -> None:
    answers = [
        (image, names_in(each.label, not head.exclusive), each.confidence)
        for image, each in predicted
    ]
    if settings.format == "cvat":
        storage.write_text(out, console.printable(cvat.annotations_text(answers, head.classes)))
        console.say(
            "Save the corrected export in the folder of these images before you give it to refit "
            "--add. Elsewhere, its names are taken for those of the run's own images."
        )
        return
    storage.write_text(out, label_studio.tasks_text(answers, settings.image_url))
    interface = label_studio.interface(head.classes, head.exclusive)
    console.say(f"Give the project in Label Studio this labelling interface:\n{interface}")
