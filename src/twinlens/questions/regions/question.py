"""Which pixels are what? Taught by --masks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import as_path, as_paths
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.core.system.destinations import is_same
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.marks import UNMARKED, Marks, are_named, legend_of_all
from twinlens.data.tables.matching import Matcher
from twinlens.errors import InputError
from twinlens.model.patches.placing import exactly
from twinlens.questions.base import Examples, ExampleSource
from twinlens.questions.regions.examples import (
    MarkFormat,
    class_shares,
    read_marked,
    under_one_legend,
)
from twinlens.questions.regions.learning import (
    PixelSample,
    fit_baseline,
    fit_regions,
    sample_pixels,
)
from twinlens.questions.regions.mask_files import MaskFolder
from twinlens.questions.regions.pairing import Naming
from twinlens.questions.regions.results import RegionOutcome, galleries_for, results_of
from twinlens.questions.regions.scoring import Comparing, Rivals
from twinlens.questions.regions.strokes import images_by_class
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Basis
from twinlens.questions.shared.changes import Changes, allowed_turns
from twinlens.questions.shared.patches import PatchQuestion, PatchWork
from twinlens.questions.shared.splitting import splitter_of, units_apart
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


class Regions(PatchQuestion[Marks, RegionOutcome]):
    answers = MarkFormat()
    takes_test_images = True
    depths = 1 / 3, 1  # texture, and meaning

    def own_files(self, sources: Sequence[Path], reading: ReadingSettings) -> set[str]:
        folders = (MaskFolder.of(source, reading) for source in sources)
        return {place for folder in folders if folder for place in folder.places}

    def read(self, source: ExampleSource[Marks]) -> Sequence[Example[Any]]:
        """Further masks, and the run's own once more, mean by their values what the first did."""
        settings, images, known = source.settings, source.images, source.known
        run = legend_of_all([each.answer for each in known])
        if source.flag == "--test":
            # Strokes may have taught it, and full masks of 0 and 255 may test it.
            own = tuple(each for each in run if (each.number, each.value) != (UNMARKED, UNMARKED))
            naming = Naming(None, own, run)
            if settings.test_images is not None:
                images = find_images(as_paths(settings.test_images), settings)
        else:
            # Classes that go by their values or colours have no names to keep, and may gain more.
            is_again = any(is_same(each.origin, source.path) for each in known) and are_named(run)
            listed = (
                read_class_list(as_path(path), settings) if (path := settings.classes) else None
            )
            naming = Naming(listed, run if source.flag == "--add" or is_again else None, run)
        found = read_marked(source.path, images, naming, settings, source.flag)
        _announce(found, f"{source.flag} {source.path}")
        if images is source.images:
            return found
        adopt = Matcher(source.images, images.root, settings).adopt
        return [replace(e, image=adopt(e.image, str(images.root / e.image.name))) for e in found]

    def require_enough(self, examples: Sequence[Example[Marks]], source: str) -> None:
        if len(classes := [*+images_by_class([each.answer for each in examples])]) < 2:
            raise InputError(
                f"{source} marks {f'only the class {classes[0]}' if classes else 'nothing'} in "
                "readable images, and regions need two classes. Mark some of the background too."
            )

    def next_step(self, table: str) -> tuple[str, str]:
        return "Put their marks in a folder", "MASKS"

    def fit_head(
        self, run: FitRun, points: PointSet, examples: Examples[Marks], reading: ReadingSettings
    ) -> RegionOutcome:
        work, given = PatchWork.of(run, points, examples, reading, self.depths), run.record.given
        reader, arrays = work.reader, work.reading_arrays
        legend, marked = under_one_legend(work.examples)
        turns = allowed_turns(given.turns is not False, given.flips is not False)
        sample = sample_pixels(reader, marked, Changes(turns, colour=given.colour != "none"))

        def fitted(part: PixelSample) -> Rivals:
            with exactly(reader.device):
                head = fit_regions(part, legend, arrays)
                return Rivals(head, fit_baseline(part, int(arrays["widths"][-1])))

        whole, splitter = fitted(sample), splitter_of(points, work.examples)
        held_out, folds = Comparing(legend, whole.head.palette()), splitter.folds()
        held_out.is_chosen = any(each.image.key in examples.suggested for each in work.examples)
        with console.progress("Holding out each image", len(marked)) as bar:
            for fold in range(folds.max() + 1):
                own = [marked[at] for at in np.flatnonzero(folds == fold)]
                rest = sample.of(torch.from_numpy(folds != fold)[sample.owners])
                if len(rest.kinds.unique()) > 1:
                    units = splitter.units[folds == fold]
                    held_out.add(reader, fitted(rest), own, units, learnt_only=True)
                bar.advance(len(own))
        work = work.answered(whole.head, galleries_for(whole.head.palette()))
        return RegionOutcome(work, whole, legend, class_shares(marked), {Basis.HELD_OUT: held_out})

    def score(
        self, fitted: RegionOutcome, test: Sequence[Example[Marks]], ids: list[int]
    ) -> RegionOutcome:
        legend, marked = under_one_legend(test, fitted.legend)
        tested = Comparing(legend, fitted.rivals.head.palette())
        units = units_apart(fitted.work.run, test, ids)
        tested.add(fitted.work.reader, fitted.rivals, marked, units, learnt_only=False)
        if tested.overlaps()[0].mean_iou is None:
            raise InputError("The --test masks mark nothing. Give masks with classes in them.")
        return replace(fitted, compared=fitted.compared | {Basis.TEST: tested})

    def results(self, fitted: RegionOutcome) -> Results:
        return results_of(fitted)


def _announce(items: Sequence[Example[Marks]], source: str) -> None:
    legend, marked = under_one_legend(items)
    shares = class_shares(marked).mean(axis=0)
    told = [
        f"{each.number} {each.name}".removesuffix(f" {each.number}") + f" ({share:.1%})"
        for each, share in zip(legend, shares, strict=False)
    ]
    rest = f"; {shares[UNMARKED]:.1%} is unmarked" if shares[UNMARKED] else ""
    console.say(f"{source}: {len(items):,} images, with the classes {listed_briefly(told)}{rest}.")


QUESTION = Regions()
