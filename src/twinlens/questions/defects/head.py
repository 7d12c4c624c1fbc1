"""How far each patch lies from all that is normal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from twinlens.core.system.hardware import to_device
from twinlens.model.patches.head import WHITE, Drawn, PatchHead
from twinlens.model.patches.layout import Canvas, paint
from twinlens.model.patches.objects import Finds, connected_parts
from twinlens.model.prediction import DefectPrediction, Prediction

GOOD, ANOMALOUS = "good", "anomalous"
_WORST_SHARE, _MOST_WORST = 0.03, 31  # of the patches; the limit keeps a large image from diluting
_SURROUNDINGS = 5, 15  # patches a side
# Lights, for a model that has not noted its good images': the range, and as much on either side.
_ASSUMED_BOUNDS = -1.0, 2.0
_MOST_EXCESS = 10.0
_LEAST_FLAW = 0.9  # of the worst score, so that a rejected image always has one


def distances(tokens: Tensor, centres: Tensor, spreads: Tensor, widths: Sequence[int]) -> Tensor:
    """(..., d) to (...): the distance to the nearest centre, in that centre's spreads.

    Each level has centres of its own, and the levels are averaged. A normal patch gets about 1.
    """
    found = []
    levels = zip(tokens.split(widths, -1), centres.split(widths, 1), spreads, strict=True)
    for level, own, spread in levels:
        cosine, nearest = (level @ own.T).max(dim=-1)
        found.append((1 - cosine).clamp_min(0) / spread[nearest])
    return torch.stack(found).mean(dim=0)


def image_scores(fields: Tensor, most_patches: Tensor | float = math.inf) -> Tensor:
    """(n, rows, columns) to (n,): the mean of the worst patches.

    Among more patches than any good image had, the worst are worse by chance alone. That is taken
    off as for an exponential tail, whose slope comes from ranks that a small defect does not reach.
    """
    worst = fields.flatten(1).sort(dim=1, descending=True).values
    ranks = torch.arange(worst.shape[1])
    wanted = _WORST_SHARE * ranks[-1:]
    counted = (ranks <= wanted.clamp_max(_MOST_WORST - 1)).float()
    rarer = torch.minimum(wanted / _MOST_WORST, (ranks[-1:] + 1) / most_patches).clamp_min(1)
    upper, lower = (worst[:, (n * counted.sum() * rarer).long().minimum(ranks[-1])] for n in (1, 3))
    by_chance = (upper - lower)[:, 0] * rarer.log() / math.log(3)
    return (worst @ counted / counted.sum() - by_chance).clamp_min(1e-6)


def excess(lights: Tensor, bounds: Tensor) -> Tensor:
    """(2, ...) to (...): 1 within the good images' bounds, and rising steeply beyond them.

    It multiplies a patch's distance, and its highest an image's score. The encoder alone would not
    do: it makes little of brightness, and a small spot is lost among the worst patches.
    """
    away = (lights - bounds.mean()).abs().amax(dim=0) / (bounds.diff() / 2)
    return away.nan_to_num(1).clamp(1, _MOST_EXCESS).square()


def score_with(field: Tensor, canvas: Canvas, bounds: Tensor, most: Tensor | float) -> Tensor:
    """One image's, (1,), on the CPU: its field is small."""
    return image_scores(field.cpu(), most) * excess(canvas.extremes, bounds).max()


class DefectFinder(PatchHead):
    question = "defects"
    outputs = ("map", "score")
    auto_precision = "fp32"  # bf16 moves a good image's score by several percent, and so its label
    doubtful_below = 0.8  # about one good image in six; 0.9 would mark a quarter to a half
    usage = (
        'maps, scores = session.run(["map", "score"], {"images": images})  # (n, h, w) and (n,)',
        'print("anomalous" if scores[0] > json.loads(facts["threshold"]) else "good", scores[0])',
    )
    centres: Tensor  # (k, d)
    spreads: Tensor  # (levels, k)
    threshold: Tensor  # (): an image with a higher score is anomalous, unless --recall moves it
    good_spread: Tensor  # (): the standard deviation of held-out good images' log scores
    bounds: Tensor  # (2,): the lights beyond which a 16-bit or float value is a defect
    most_patches: Tensor  # (): of a good image

    def forward(self, tokens: Tensor) -> Tensor:
        own = self.on(tokens.device)
        return distances(tokens, own.centres, own.spreads, self.level_widths)[..., None]

    def answer_to(self, field: Tensor, canvas: Canvas, with_map: bool) -> tuple[Prediction, Drawn]:
        score = score_with(field, canvas, self.bounds, self.most_patches)
        sides = self.sides(score)[0].numpy()
        shares = dict(zip(self.classes, sides.tolist(), strict=True))
        found = DefectPrediction(None, *self.answer(sides), shares, score=float(score))
        prediction = self.reviewed(found)
        if not with_map:
            return prediction, None
        drawn = np.empty(canvas.size[::-1], np.uint16)
        heat = self._heat(field[None], self._factors(canvas, field.device))[0]
        return prediction, paint(drawn, heat, lambda strip: WHITE * strip[0] + 0.5)

    def find(
        self, field: Tensor, canvas: Canvas, with_map: bool
    ) -> tuple[Prediction, Drawn, Finds]:
        """A flaw ends half way, by ratio, from the threshold to the image's worst patch. Single
        patches of good parts pass the threshold too."""
        prediction, drawn = self.answer_to(field, canvas, with_map)
        if prediction.label != ANOMALOUS:
            return prediction, drawn, Finds(canvas.size)
        odd = field * self._factors(canvas, field.device)
        scores = paint(np.empty(canvas.size[::-1], np.float32), odd, lambda strip: strip[0])
        cut = min(math.sqrt(self.alarm_above * (worst := float(scores.max()))), _LEAST_FLAW * worst)
        finds = connected_parts(scores >= cut, {True: ANOMALOUS}, scores)
        sure = self.sides(torch.tensor([each.confidence for each in finds.objects]))[:, 1].tolist()
        flaws = [each._replace(confidence=p) for each, p in zip(finds.objects, sure, strict=True)]
        return prediction, drawn, replace(finds, objects=flaws)

    def sides(self, scores: Tensor) -> Tensor:
        """(n,) to (n, 2): how surely each is below the threshold, and above it."""
        spreads = (scores / self.threshold).log() / self.good_spread
        beyond = (1 + (spreads / 2**0.5).erf()) / 2
        return torch.stack([1 - beyond, beyond], dim=1)

    @property
    def is_moved(self) -> bool:
        return self.alarm_above != float(self.threshold)

    @property
    def alarm_above(self) -> float:
        """The threshold as --recall has moved it. The maps and the confidence keep the other."""
        kind, bar = next(iter(self.decisions.rule.bars), (0, 0.0))  # the first leaves no choice
        spreads = NormalDist().inv_cdf(1 / (1 + math.exp(-bar)))
        sign = 1 if self.classes[kind] == ANOMALOUS else -1
        return float(self.threshold) * math.exp(sign * spreads * float(self.good_spread))

    def decided_by(self, outputs: Sequence[Tensor]) -> Tensor:
        return self.sides(outputs[-1])

    def value_limits(self) -> list[float]:
        return self.bounds.tolist()

    def facts(self) -> dict[str, object]:
        return {"threshold": self.alarm_above}

    def exported(self, field: Tensor, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        heat = F.interpolate(self._heat(field), size, mode="bilinear")
        return WHITE * heat[:, 0], image_scores(field[:, 0], self.most_patches)

    def _factors(self, canvas: Canvas, device: torch.device) -> Tensor:
        return to_device(excess(canvas.extremes, self.bounds), device)

    def _heat(self, field: Tensor, factors: Tensor | float = 1) -> Tensor:
        """From 0 to 1, and a half at the threshold. A patch counts more among other odd ones."""
        around = (F.avg_pool2d(field, n, 1, n // 2, count_include_pad=False) for n in _SURROUNDINGS)
        heat = factors * sum(around, field) / (1 + len(_SURROUNDINGS))
        return heat / (heat + self.threshold)


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> DefectFinder:
    assumed = {"bounds": torch.tensor(_ASSUMED_BOUNDS), "most_patches": torch.tensor(math.inf)}
    return DefectFinder(classes, {**assumed, **arrays})
