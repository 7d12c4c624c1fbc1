"""Which pixels are what? Taught by --masks."""

from collections.abc import Sequence

import numpy as np
import torch

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import Legend
from twinlens.data.tables.labels import LabelledImage
from twinlens.errors import InputError
from twinlens.model.patches.head import reading_arrays
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.regions.learning import fit_baseline, fit_regions
from twinlens.questions.regions.marked import class_shares, under_one_legend
from twinlens.questions.regions.outcome import RegionLesson, RegionTest
from twinlens.questions.regions.reading import RegionsReading
from twinlens.questions.regions.results import RegionsResults
from twinlens.questions.regions.sampling import Changes, PixelSample, allowed_turns, sample_pixels
from twinlens.questions.regions.scoring import Comparing, Rivals
from twinlens.questions.shared.splitting import splitter_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet


class Regions(RegionsReading, RegionsResults):
    flag = "masks"
    depths = 1 / 3, 1  # texture, and meaning

    def learn(
        self,
        run: FitRun,
        points: PointSet,
        reader: PatchReader,
        examples: Sequence[LabelledImage],
        unlabelled: Sequence[ImageRef],
        typical: tuple[int, int],
    ) -> RegionLesson:
        legend, marked = under_one_legend(examples)
        asked = run.record.settings
        turns = allowed_turns(asked["turns"] is not False, asked["flips"] is not False)
        sample = sample_pixels(reader, marked, Changes(turns, colour=asked["colour"] != "none"))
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
        self, reader: PatchReader, lesson: RegionLesson, test: Sequence[LabelledImage]
    ) -> RegionTest:
        legend, marked = under_one_legend(test, lesson.legend)
        comparing = Comparing(len(legend), lesson.head.palette())
        comparing.add(reader, Rivals(lesson.head, lesson.baseline), marked, learnt_only=False)
        if (tested := _tested(legend, comparing)).quality is None:
            raise InputError("The --test masks mark nothing. Give masks with classes in them.")
        return tested


def _tested(legend: Legend, comparing: Comparing) -> RegionTest:
    overlap, baseline = comparing.overlaps()
    return RegionTest(
        overlap.quality, tuple(c.name for c in legend), overlap, baseline, comparing.gallery
    )


QUESTION = Regions()
