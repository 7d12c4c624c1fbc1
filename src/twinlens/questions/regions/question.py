"""Which pixels are what? Taught by --masks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from twinlens.datasets.discovery import find_images
from twinlens.datasets.sources import ImageRef, ImageSet
from twinlens.errors import InputError
from twinlens.marks.class_list import read_class_list
from twinlens.marks.marks import UNMARKED, Legend, Marks, counts_of, joined_legend
from twinlens.marks.masks import LEFT_OUT
from twinlens.patches.head import reading_arrays
from twinlens.patches.reading import PatchReader
from twinlens.questions.base import Asking
from twinlens.questions.regions import report
from twinlens.questions.regions.examples import Naming, class_list_in, mask_files, read_marked
from twinlens.questions.regions.learning import fit_baseline, fit_regions
from twinlens.questions.regions.outcome import RegionLesson, RegionOutcome, RegionTest
from twinlens.questions.regions.sampling import Marked, Sample, sample_pixels
from twinlens.questions.regions.scoring import Comparing, Judged
from twinlens.questions.regions.summary import own_summary, test_lines, verdict_text
from twinlens.questions.regions.views import Changes, allowed_turns
from twinlens.questions.where.examples import folds_of
from twinlens.questions.where.question import PatchQuestion
from twinlens.report.fit import Answered
from twinlens.report.overlays import Gallery
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary
from twinlens.settings.values import as_path, as_paths
from twinlens.system import console
from twinlens.system.console import listed_briefly
from twinlens.tables.labels import LabelledImage
from twinlens.tables.matching import Matcher

_FOLDS = 5


class Regions(PatchQuestion[RegionLesson, RegionTest]):
    flag = "masks"
    depths = 1 / 3, 1  # texture, and meaning

    def own_files(self, settings: Asking) -> set[str]:
        sources = [as_path(each) for each in (settings.masks, settings.test) if each is not None]
        return {file.key for source in sources for file in mask_files(source, settings)}

    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return _read(source, images, settings, Naming(_listed(source, settings)))

    def read_again(self, source: Path, run: FitRun, settings: Asking) -> list[LabelledImage]:
        suggested = {image.key for image in run.labels.suggested}
        naming = Naming(_listed(source, settings), _marks(run.labels.train)[-1].legend, suggested)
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
        own = tuple(each for each in _marks(train)[-1].legend if each != LEFT_OUT)
        items = read_marked(source, shown, Naming(None, own), settings, "--test")
        _announce(items, f"--test {source}")
        if shown is images:
            return items
        adopt = Matcher(images, shown.root, settings).adopt
        return [replace(i, image=adopt(i.image, str(shown.root / i.image.name))) for i in items]

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        legend, marked = _marked(examples)
        shares = _shares(marked).sum(axis=0)
        if len(classes := [c.name for c, share in zip(legend, shares, strict=False) if share]) < 2:
            raise InputError(
                f"{source} marks {f'only the class {classes[0]}' if classes else 'nothing'} in "
                "readable images, and regions need two classes. Mark some of the background too."
            )

    def learn(
        self,
        run: FitRun,
        reader: PatchReader,
        examples: Sequence[LabelledImage],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> RegionLesson:
        legend, marked = _marked(examples)
        asked = run.record.settings
        turns = allowed_turns(asked["turns"] is not False, asked["flips"] is not False)
        sample = sample_pixels(reader, marked, Changes(turns, colour=asked["colour"] != "none"))
        reading = reading_arrays(reader, reader.layout.scale(*typical))

        def fitted(part: Sample) -> Judged:
            with reader.hardware.in_use():
                return Judged(
                    fit_regions(part, legend, reading),
                    fit_baseline(part, int(reading["widths"][-1])),
                )

        whole, folds = fitted(sample), folds_of(examples, _FOLDS)
        comparing = Comparing(len(legend), whole.head.palette())
        with console.progress("Holding out each image", len(marked)) as bar:
            for fold in range(folds.max() + 1):
                own = [marked[at] for at in np.flatnonzero(folds == fold)]
                if (
                    len(
                        (
                            rest := sample.of(torch.from_numpy(folds != fold)[sample.owners])
                        ).kinds.unique()
                    )
                    > 1
                ):
                    comparing.add(reader, fitted(rest), own, learnt_only=True)
                bar.advance(len(own))
        held_out = _tested(legend, comparing)
        return RegionLesson(held_out.quality, *whole, legend, _shares(marked), held_out)

    def examine(
        self, reader: PatchReader, lesson: RegionLesson, test: Sequence[LabelledImage]
    ) -> RegionTest:
        legend, marked = _marked(test, lesson.legend)
        comparing = Comparing(len(legend), lesson.head.palette())
        comparing.add(reader, Judged(lesson.head, lesson.baseline), marked, learnt_only=False)
        if (tested := _tested(legend, comparing)).quality is None:
            raise InputError("The --test masks mark nothing. Give masks with classes in them.")
        return tested

    def galleries(self, lesson: RegionLesson) -> dict[str, Gallery]:
        return report.galleries(lesson.head.palette())

    def findings(self, outcome: RegionOutcome) -> tuple[str, Summary]:
        own = own_summary(outcome)
        return verdict_text(outcome, own), own

    def report(self, outcome: RegionOutcome, summary: Summary) -> Answered:
        return report.report_part(outcome, summary)

    def tell(self, summary: Summary) -> list[str]:
        return test_lines(summary) + super().tell(summary)

    def improvements(self, summary: Summary, run: str) -> list[str]:
        return [f"twinlens suggest {run} --count 3 --out next.csv    # the images to mark next"]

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


def _marks(items: Sequence[LabelledImage]) -> list[Marks]:
    return [item.marks for item in items if item.marks]


def _marked(items: Sequence[LabelledImage], known: Legend = ()) -> tuple[Legend, list[Marked]]:
    """The legend begins with the `known` classes."""
    marks = _marks(items)
    joined, tables = joined_legend([Marks(known, b""), *marks])
    legend = (*known, *(each for each in joined if each.name not in {c.name for c in known}))
    kind_of = np.full(256, UNMARKED, np.uint8)
    kind_of[[each.number for each in legend]] = np.arange(len(legend))

    def kinds(own: Marks, table: np.ndarray) -> np.ndarray:
        return kind_of[table][own.numbers()]

    rows = zip(items, marks, tables[1:], strict=True)
    return legend, [Marked(item.image, partial(kinds, own, table)) for item, own, table in rows]


def _shares(marked: Sequence[Marked]) -> np.ndarray:
    counts = np.array([counts_of(each.kinds()) for each in marked]).reshape(-1, 256)
    return counts / counts.sum(axis=1, keepdims=True)


def _tested(legend: Legend, comparing: Comparing) -> RegionTest:
    overlap, baseline = comparing.overlaps()
    return RegionTest(
        overlap.quality, tuple(c.name for c in legend), overlap, baseline, comparing.gallery
    )


def _announce(items: Sequence[LabelledImage], source: str) -> None:
    legend, marked = _marked(items)
    shares = _shares(marked).mean(axis=0)
    told = [
        f"{each.number} {each.name}".removesuffix(f" {each.number}") + f" ({share:.1%})"
        for each, share in zip(legend, shares, strict=False)
    ]
    rest = f"; {shares[UNMARKED]:.1%} is unmarked" if shares[UNMARKED] else ""
    console.say(f"{source}: {len(items):,} images, with the classes {listed_briefly(told)}{rest}.")


QUESTION = Regions()
