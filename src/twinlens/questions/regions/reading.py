"""Reading the examples of regions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twinlens.core.settings.values import as_path, as_paths
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.marks import UNMARKED, Legend
from twinlens.data.marks.masks import LEFT_OUT
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.questions.base import Asking
from twinlens.questions.regions.examples import Naming, class_list_in, mask_files, read_marked
from twinlens.questions.regions.marked import class_shares, marks_of, under_one_legend
from twinlens.questions.regions.outcome import RegionLesson, RegionTest
from twinlens.questions.shared.patches.question import PatchQuestion
from twinlens.runs.fit_run import FitRun


class RegionsReading(PatchQuestion[RegionLesson, RegionTest]):
    def own_files(self, settings: Asking) -> set[str]:
        sources = [as_path(each) for each in (settings.masks, settings.test) if each is not None]
        return {file.key for source in sources for file in mask_files(source, settings)}

    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return _read(source, images, settings, Naming(_listed(source, settings)))

    def read_again(self, source: Path, run: FitRun, settings: Asking) -> list[LabelledImage]:
        suggested = {image.key for image in run.labels.suggested}
        naming = Naming(_listed(source, settings), marks_of(run.labels.train)[-1].legend, suggested)
        return _read(source, run.images, settings, naming)

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        return self.read_again(source, run, settings)

    def read_test(
        self, source: Path, images: ImageSet, settings: Asking, train: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        shown = (
            images
            if settings.test_images is None
            else find_images(as_paths(settings.test_images), settings)
        )
        # Strokes may have taught it, and full masks of 0 and 255 may test it.
        own = tuple(each for each in marks_of(train)[-1].legend if each != LEFT_OUT)
        items = read_marked(source, shown, Naming(None, own), settings, "--test")
        _announce(items, f"--test {source}")
        if shown is images:
            return items
        adopt = Matcher(images, shown.root, settings).adopt
        return [replace(i, image=adopt(i.image, str(shown.root / i.image.name))) for i in items]

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        legend, marked = under_one_legend(examples)
        shares = class_shares(marked).sum(axis=0)
        if len(classes := [c.name for c, share in zip(legend, shares, strict=False) if share]) < 2:
            raise InputError(
                f"{source} marks {f'only the class {classes[0]}' if classes else 'nothing'} in "
                "readable images, and regions need two classes. Mark some of the background too."
            )

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        masks, classes = (run.record.resolved[flag] for flag in ("masks", "classes"))
        return f"Add their marks to {masks}", [
            "--masks",
            masks,
            *["--classes", classes] * bool(classes),
        ]


def _listed(source: Path, settings: Asking) -> Legend | None:
    if settings.classes is not None:
        return read_class_list(Path(settings.classes).expanduser(), settings)
    if (found := class_list_in(source)) is None:
        return None
    console.say(f"The class names are read from {found}.")
    return read_class_list(found, settings)


def _read(source: Path, images: ImageSet, settings: Asking, naming: Naming) -> list[LabelledImage]:
    items = read_marked(source, images, naming, settings, "--masks")
    _announce(items, f"--masks {source}")
    return items


def _announce(items: Sequence[LabelledImage], source: str) -> None:
    legend, marked = under_one_legend(items)
    shares = class_shares(marked).mean(axis=0)
    told = [
        f"{each.number} {each.name}".removesuffix(f" {each.number}") + f" ({share:.1%})"
        for each, share in zip(legend, shares, strict=False)
    ]
    rest = f"; {shares[UNMARKED]:.1%} is unmarked" if shares[UNMARKED] else ""
    console.say(f"{source}: {len(items):,} images, with the classes {listed_briefly(told)}{rest}.")
