"""Which pixels are what? Taught by --masks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.core.system.destinations import is_same
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import UNMARKED, Legend, Marks, read_class_list
from twinlens.data.marks.masks import LEFT_OUT
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.model.patches.gallery import Gallery
from twinlens.model.patches.head import reading_arrays
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.base import Asking, ExampleSource
from twinlens.questions.regions.examples import Naming, class_list_in, mask_files, read_marked
from twinlens.questions.regions.learning import fit_baseline, fit_regions
from twinlens.questions.regions.marked import MarkFormat, class_shares, under_one_legend
from twinlens.questions.regions.outcome import RegionLesson, RegionOutcome, RegionTest
from twinlens.questions.regions.results import galleries_for, results_of
from twinlens.questions.regions.sampling import Changes, PixelSample, allowed_turns, sample_pixels
from twinlens.questions.regions.scoring import Comparing, Rivals
from twinlens.questions.results import Results
from twinlens.questions.shared.patches.question import PatchQuestion
from twinlens.questions.shared.splitting import splitter_of
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


class Regions(PatchQuestion[Marks, RegionLesson, RegionTest]):
    depths = 1 / 3, 1  # texture, and meaning
    answers = MarkFormat()
    takes_test_images = True

    def own_files(self, sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
        return {file.place for source in sources for file in mask_files(source, reading)}

    def read(self, source: ExampleSource[Marks]) -> Sequence[Example[Any]]:
        """Further masks, and the run's own once more, mean by their values what the first did."""
        settings, images, known = source.settings, source.images, source.known
        own = known[-1].answer.legend if known else None
        if source.flag == "--test":
            # Strokes may have taught it, and full masks of 0 and 255 may test it.
            naming = Naming(None, tuple(each for each in own or () if each != LEFT_OUT))
            if settings.test_images is not None:
                images = find_images(as_paths(settings.test_images), settings)
        else:
            goes_on = source.flag == "--add" or any(is_same(e.origin, source.path) for e in known)
            naming = Naming(_listed(source.path, settings), own if goes_on else None)
        found = read_marked(source.path, images, naming, settings, source.flag)
        _announce(found, f"{source.flag} {source.path}")
        if images is source.images:
            return found
        adopt = Matcher(source.images, images.root, settings).adopt
        return [replace(e, image=adopt(e.image, str(images.root / e.image.name))) for e in found]

    def require_enough(self, examples: Sequence[Example[Marks]], source: str) -> None:
        legend, marked = under_one_legend(examples)
        shares = class_shares(marked).sum(axis=0)
        if len(classes := [c.name for c, share in zip(legend, shares, strict=False) if share]) < 2:
            raise InputError(
                f"{source} marks {f'only the class {classes[0]}' if classes else 'nothing'} in "
                "readable images, and regions need two classes. Mark some of the background too."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return "Put their marks in a folder", "MASKS"

    def learn(
        self,
        run: FitRun,
        points: PointSet,
        reader: PatchReader,
        examples: Sequence[Example[Marks]],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> RegionLesson:
        legend, marked = under_one_legend(examples)
        asked = run.record.given
        turns = allowed_turns(asked.turns is not False, asked.flips is not False)
        sample = sample_pixels(reader, marked, Changes(turns, colour=asked.colour != "none"))
        reading = reading_arrays(reader, reader.layout.scale(*typical))

        def fitted(part: PixelSample) -> Rivals:
            with reader.hardware.in_use():
                return Rivals(
                    fit_regions(part, legend, reading),
                    fit_baseline(part, int(reading["widths"][-1])),
                )

        whole, folds = fitted(sample), splitter_of(points, examples).folds()
        comparing = Comparing(len(legend), whole.head.palette())
        with console.progress("Holding out each image", len(marked)) as bar:
            for fold in range(folds.max() + 1):
                own = [marked[at] for at in np.flatnonzero(folds == fold)]
                rest = sample.of(torch.from_numpy(folds != fold)[sample.owners])
                if len(rest.kinds.unique()) > 1:
                    comparing.add(reader, fitted(rest), own, learnt_only=True)
                bar.advance(len(own))
        held_out = _tested(legend, comparing)
        return RegionLesson(held_out.quality, *whole, legend, class_shares(marked), held_out)

    def examine(
        self, reader: PatchReader, lesson: RegionLesson, test: Sequence[Example[Marks]]
    ) -> RegionTest:
        legend, marked = under_one_legend(test, lesson.legend)
        comparing = Comparing(len(legend), lesson.head.palette())
        comparing.add(reader, Rivals(lesson.head, lesson.baseline), marked, learnt_only=False)
        if (tested := _tested(legend, comparing)).quality is None:
            raise InputError("The --test masks mark nothing. Give masks with classes in them.")
        return tested

    def galleries(self, lesson: RegionLesson) -> dict[str, Gallery]:
        return galleries_for(lesson)

    def results(self, fitted: RegionOutcome) -> Results:
        return results_of(fitted)


def _listed(source: Path, settings: Asking) -> Legend | None:
    if settings.classes is not None:
        return read_class_list(Path(settings.classes).expanduser(), settings)
    if (found := class_list_in(source)) is None:
        return None
    console.say(f"The class names are read from {found}.")
    return read_class_list(found, settings)


def _announce(items: Sequence[Example[Marks]], source: str) -> None:
    legend, marked = under_one_legend(items)
    shares = class_shares(marked).mean(axis=0)
    told = [
        f"{each.number} {each.name}".removesuffix(f" {each.number}") + f" ({share:.1%})"
        for each, share in zip(legend, shares, strict=False)
    ]
    rest = f"; {shares[UNMARKED]:.1%} is unmarked" if shares[UNMARKED] else ""
    console.say(f"{source}: {len(items):,} images, with the classes {listed_briefly(told)}{rest}.")


def _tested(legend: Legend, comparing: Comparing) -> RegionTest:
    overlap, baseline = comparing.overlaps()
    return RegionTest(
        overlap.quality, tuple(c.name for c in legend), overlap, baseline, comparing.gallery
    )


QUESTION = Regions()
