"""Which finds are marked objects, where to cut, and how good the counts are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
import torch
from PIL import Image

from twinlens.model.patches.objects import Finds
from twinlens.questions.objects.blobs import blobs_in, contrasts
from twinlens.questions.objects.head import ObjectFinder, heat_of, peaks_in
from twinlens.questions.objects.learning import USUAL_CALIBRATION
from twinlens.questions.objects.network import Outputs
from twinlens.questions.objects.views import Marked

_LOWEST, _HIGHEST = 0.15, 0.7  # thresholds
_PRIOR = 1.0  # the weight of the usual calibration


class Peaks(NamedTuple):
    """One image's finds, where it is marked, down to a low threshold."""

    heights: np.ndarray  # over the threshold, so that those above 1 are kept
    kinds: np.ndarray  # names
    matches: np.ndarray  # the spot that each is, or -1
    marked: np.ndarray  # the names of the spots that count

    def counts(self, kinds: Sequence[str]) -> np.ndarray:
        """(3, kinds): marked, found, and both."""
        kept = self.heights > 1
        groups = self.marked, self.kinds[kept], self.kinds[kept & (self.matches >= 0)]
        return np.array([[np.count_nonzero(each == kind) for kind in kinds] for each in groups])


def matched(
    marked: Marked, heights: np.ndarray, kinds: np.ndarray, places: np.ndarray, radius: float
) -> Peaks:
    """From the highest down, a find takes the nearest free spot of its kind that it lies on: within
    that one's radius, or the typical `radius`."""
    objects, centres, reach = marked.objects, marked.places, np.maximum(marked.radii, radius)
    names, counted = (
        np.array([each.kind for each in objects.spots], str),
        objects.covers(*centres.T),
    )
    matches, is_free = np.full(len(heights), -1), np.ones(len(names), bool)
    near = scipy.spatial.KDTree(centres).query_ball_point(places, reach.max(initial=0))
    for at in np.argsort(-heights, kind="stable"):
        own = np.array(near[at], int)
        away = np.linalg.norm(centres[own] - places[at], axis=1)
        if (fits := is_free[own] & (names[own] == kinds[at]) & (away <= reach[own])).any():
            matches[at] = spot = own[fits][away[fits].argmin()]
            is_free[spot] = False
    # At the edge of a marked part, a pair counts where its spot lies.
    kept = np.where(matches >= 0, np.r_[counted, False][matches], objects.covers(*places.T))
    return Peaks(heights[kept], kinds[kept], matches[kept], names[counted])


def peaks_of(head: ObjectFinder, outputs: Outputs, marked: Marked) -> Peaks:
    rows = peaks_in(outputs, heat_of(outputs), torch.tensor(marked.size), _LOWEST).cpu().numpy()
    kinds = np.array(head.classes)[rows[:, 1].astype(int)]
    return matched(
        marked, rows[:, 2] / float(head.threshold), kinds, rows[:, 3:5], float(head.radius)
    )


def even_threshold(peaks: Sequence[Peaks]) -> float:
    """At which it finds as many as were marked, so that misses and false finds cancel."""
    heights = np.sort(np.concatenate([[0, 0], *(each.heights for each in peaks)]))[::-1]
    at = min(sum(len(each.marked) for each in peaks), len(heights) - 1)
    return float(heights[max(at - 1, 0) : at + 1].mean())


def threshold_of(peaks: Sequence[Peaks], earlier: float) -> float:
    """The median of the images' own, and of the `earlier` one by which the peaks were measured.
    Pooled, one image with objects that it cannot see would drag it down."""
    own = (max(earlier * even_threshold([e]), _LOWEST if len(e.marked) else earlier) for e in peaks)
    return min(float(np.median([earlier, *own])), _HIGHEST)


def calibration_of(peaks: Sequence[Peaks]) -> list[float]:
    """Logistic regression of being right on the log height, for the finds that were kept."""
    heights = np.concatenate([[], *(each.heights for each in peaks)])
    is_right = np.concatenate([[], *(each.matches for each in peaks)])[heights > 1] >= 0
    logs = np.log(heights[heights > 1])

    def loss(line: np.ndarray) -> float:
        logits = line[0] * logs + line[1]
        pull = _PRIOR * np.square((line - USUAL_CALIBRATION) / (3, 1)).sum() / 2
        return np.logaddexp(0, np.where(is_right, -logits, logits)).sum() + pull

    return scipy.optimize.minimize(loss, USUAL_CALIBRATION, bounds=[(0.5, 12), (-4, 4)]).x.tolist()


def overlaps_of(marked: Marked, finds: Finds, radius: float) -> list[float]:
    """The IoU of each found outline with the marked one of the same object."""
    truth = marked.objects.outlines()
    if truth is None or finds.outlines is None or not finds.objects:
        return []
    values = np.array([each[1:4] for each in finds.objects])
    whole = replace(marked, objects=replace(marked.objects, within=None))
    kinds = np.array([each.label for each in finds.objects])
    spots = matched(whole, values[:, 0], kinds, values[:, 1:], radius).matches + 1
    areas = np.bincount(truth[truth > 0], minlength=len(marked.sides) + 1)
    found = []
    for spot, (_, _, box, inside) in zip(spots, finds.instances(), strict=True):
        if spot and areas[spot] and inside is not None:
            left, top, width, height = map(int, box)
            both = np.count_nonzero(truth[top : top + height, left : left + width][inside] == spot)
            found.append(both / (areas[spot] + np.count_nonzero(inside) - both))
    return found


@dataclass(frozen=True)
class BlobFinder:
    """The baseline: for each kind, blobs of its colour and size, as many as were marked."""

    kinds: dict[str, tuple[np.ndarray, float, float]]  # the colour, the radius, and the cut
    radius: float

    @classmethod
    def taught(
        cls, marked: Sequence[Marked], images: Callable[[Marked], Image.Image], radius: float
    ) -> "BlobFinder":
        kinds = {}
        for kind in sorted({spot.kind for each in marked for spot in each.objects.spots}):
            own = [(e, np.array([s.kind == kind for s in e.objects.spots], bool)) for e in marked]
            size = float(np.median(np.concatenate([each.radii[at] for each, at in own])))
            colour = np.vstack([contrasts(images(e), e.places[at], size) for e, at in own]).sum(0)
            colour /= max(np.linalg.norm(colour), 1e-9)
            one = cls({kind: (colour, size, 1.0)}, radius)  # a contrast of one grey level
            peaks = [one.peaks(each, images(each)) for each in marked]
            cut = even_threshold([p._replace(marked=p.marked[p.marked == kind]) for p in peaks])
            kinds[kind] = colour, size, max(cut, 1.0)
        return cls(kinds, radius)

    def peaks(self, marked: Marked, image: Image.Image) -> Peaks:
        found = {
            k: blobs_in(image, c, size) / (cut, 1, 1) for k, (c, size, cut) in self.kinds.items()
        }
        rows, kinds = np.vstack([*found.values()]), np.repeat([*found], [*map(len, found.values())])
        some = np.argsort(-rows[:, 0])[: np.count_nonzero(rows[:, 0] > 1)]
        return matched(marked, rows[some, 0], kinds[some], rows[some, 1:], self.radius)
