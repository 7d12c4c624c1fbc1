"""From a sample of marked pixels to a head, and to the plain classifier that it is measured by.

Each pixel is seen in one of several changed views, so that five images teach more than their look.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageStat
from torch import Tensor

from twinlens.core.system import console
from twinlens.core.system.hardware import to_device
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import UNMARKED, Legend, counts_of, map_colours
from twinlens.model.patches.layout import Canvas, Layout, Window
from twinlens.model.patches.reading import PatchReader
from twinlens.questions.regions.head import RegionFinder, cell_of, local_features
from twinlens.questions.shared.changes import Changes, Turn, all_dark_or_all_light
from twinlens.questions.shared.patches import required

_PIXELS = 40_000
_VIEWS, _MOST_WINDOWS = 48, 200  # in all
_MOST_MARKS = 1 << 22  # of a window that are looked at
_HIDDEN, _BATCH = 32, 256
_THOROUGH, _QUICK = (300, 0.02), (32, 0.1)  # steps, and the rate of all but the tokens' weights
# In standard deviations. Five images' tokens are soon learnt by heart; this much noise forces the
# head to use all of a token's numbers at once, and to lean on the filters where they suffice.
_TOKEN_NOISE, _FILTER_NOISE = 4.5, 0.2
_BASELINE_PIXELS = 3000


class Marked(NamedTuple):
    image: ImageRef
    kinds: Callable[[], np.ndarray]  # (height, width) uint8: positions in the legend, or UNMARKED


@dataclass(frozen=True)
class PixelSample:
    """The tokens and the filters are on the reader's device, and the rest is on the CPU."""

    tokens: Tensor  # (n, d) in half precision, between the patches' centres
    filters: Tensor  # (n, FILTERS)
    kinds: Tensor  # (n,)
    owners: Tensor  # (n,): the image's position
    is_plain: Tensor  # (n,): from the unchanged view

    def of(self, chosen: Tensor) -> "PixelSample":
        return PixelSample(*(each[chosen] for each in vars(self).values()))


class Part(NamedTuple):
    owner: int
    window: Window
    areas: np.ndarray  # (256,): of each kind, in patches


def sample_pixels(reader: PatchReader, marked: Sequence[Marked], changes: Changes) -> PixelSample:
    """A class's share of the sample grows with the root of its area, so that rare ones count."""
    rng = np.random.default_rng(0)
    parts = list(parts_of(marked, reader.layout))
    if len(parts) > _MOST_WINDOWS:
        areas = np.array([part.areas for part in parts])
        worth = (areas / areas.sum(axis=0).clip(1e-9)).sum(axis=1)
        drawn = rng.choice(len(parts), _MOST_WINDOWS, False, worth / worth.sum())
        parts = [parts[at] for at in np.sort(drawn)]
    roots = np.sqrt(np.sum([part.areas for part in parts], axis=0))
    views = min(max(_VIEWS // len(parts), 1), 8)
    density = _PIXELS / (views * roots.sum() * roots.clip(1e-9))  # by area, for each kind
    owners, found = sorted({part.owner for part in parts}), list[tuple[Tensor, ...]]()
    images = [marked[at].image for at in owners]
    brightness = [
        np.mean(ImageStat.Stat(required(each).image).mean) / 255 for each in reader.canvases(images)
    ]
    changes = replace(changes, negatives=all_dark_or_all_light(brightness))
    canvases = map(required, reader.canvases(images))
    with console.progress("Reading the marked images", len(parts)) as bar:
        for owner, canvas in zip(owners, canvases, strict=True):
            kinds = marked[owner].kinds()
            for part in (each for each in parts if each.owner == owner):
                quotas = np.ceil(density * part.areas).astype(int)
                own = marks_in(kinds, part.window, canvas.grid)
                found += in_views(
                    reader, canvas, part, own, quotas, partial(changes.views, count=views)
                )
                bar.advance()
    return PixelSample(*map(torch.cat, zip(*found, strict=True)))


def parts_of(marked: Sequence[Marked], layout: Layout) -> Iterator[Part]:
    for owner, kinds in enumerate(each.kinds() for each in marked):
        for window in layout.windows(grid := layout.grid(*kinds.shape[::-1])):
            own = marks_in(kinds, window, grid)
            patches = math.prod(span.stop - span.start for span in window)
            areas = counts_of(own) * (np.arange(256) != UNMARKED) * patches / max(own.size, 1)
            if areas.any():
                yield Part(owner, window, areas)


def marks_in(kinds: np.ndarray, window: Window, grid: tuple[int, int]) -> np.ndarray:
    rows, columns = (
        slice(round(span.start * side / count), round(span.stop * side / count))
        for span, side, count in zip(window, kinds.shape, grid, strict=True)
    )
    stride = math.ceil(math.sqrt(kinds[rows, columns].size / _MOST_MARKS)) or 1
    return np.ascontiguousarray(kinds[rows, columns][stride // 2 :: stride, stride // 2 :: stride])


def in_views(
    reader: PatchReader,
    canvas: Canvas,
    part: Part,
    kinds: np.ndarray,
    quotas: np.ndarray,
    views_of: Callable[..., list[tuple[Turn, Tensor]]],
) -> Iterator[tuple[Tensor, ...]]:
    pixels = torch.tensor(canvas.pixels(part.window)).permute(2, 0, 1)
    # Seeded by the window itself, so that its views are found in the cache when others are added.
    rng = np.random.default_rng(int(pixels.sum()))
    views = views_of(pixels, rng=rng)
    marks = {kind: np.flatnonzero(kinds == kind) for kind in np.flatnonzero(quotas)}
    tokens = reader.tokens(
        turn.apply(view).permute(1, 2, 0).contiguous().numpy() for turn, view in views
    )
    for at, ((turn, view), own) in enumerate(zip(views, tokens, strict=True)):
        chosen = np.concatenate([rng.choice(each, quotas[kind]) for kind, each in marks.items()])
        places = (np.stack(np.unravel_index(chosen, kinds.shape), axis=1) + 0.5) / kinds.shape
        where = to_device(2 * places[None, None, :, ::-1] - 1, own.device)
        shown = to_device(view.permute(1, 2, 0), own.device)
        filters = local_features(shown.permute(2, 0, 1)[None] / 255, cell_of(canvas.step))
        at_places = (
            F.grid_sample(each, where, padding_mode="border", align_corners=False)[0, :, 0].T
            for each in (turn.undo(own.permute(2, 0, 1))[None], filters)
        )
        facts = (
            torch.from_numpy(kinds.ravel()[chosen]).long(),
            torch.full([len(chosen)], part.owner),
        )
        yield next(at_places).half(), next(at_places), *facts, torch.full([len(chosen)], at == 0)


def fit_regions(
    sample: PixelSample, legend: Legend, reading: dict[str, Tensor], quickly: bool = False
) -> RegionFinder:
    """Every draw is the CPU's, so that the device changes only the rounding."""
    (steps, rate), device = _QUICK if quickly else _THOROUGH, sample.tokens.device
    learnt, targets = sample.kinds.unique(return_inverse=True)
    generator, count = torch.Generator().manual_seed(0), len(learnt)
    some = torch.randperm(len(targets), generator=generator)[:4096]
    (token_spread, token_mean), (filter_spread, filter_mean) = (
        (each.std(dim=0, correction=0).clamp_min(1e-4), each.mean(dim=0))
        for each in (sample.tokens[some].float(), sample.filters[some])
    )

    def drawn(*shape: int, spread: float = 1.0) -> Tensor:
        return spread * to_device(torch.randn(shape, generator=generator), device)

    of_tokens = token_mean.new_zeros(count + _HIDDEN, len(token_mean))
    bias = token_mean.new_zeros(count + _HIDDEN)
    of_filters = drawn(_HIDDEN, len(filter_mean), spread=len(filter_mean) ** -0.5)
    of_hidden = drawn(count, _HIDDEN, spread=0.5 * _HIDDEN**-0.5)
    weights = [each.requires_grad_() for each in (of_tokens, bias, of_filters, of_hidden)]
    is_fused = quickly or device.type == "cuda"
    optimiser = torch.optim.AdamW(weights[1:], lr=rate, weight_decay=0.05, fused=is_fused)
    optimiser.add_param_group({"params": of_tokens, "lr": 2e-3, "weight_decay": 1.0})
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    batches = torch.randint(len(targets), (steps, _BATCH), generator=generator).to(device)
    with torch.enable_grad():
        for rows, wanted in zip(batches, targets.to(device)[batches], strict=True):
            tokens = (sample.tokens[rows] - token_mean) / token_spread
            filters = (sample.filters[rows] - filter_mean) / filter_spread
            tokens += drawn(*tokens.shape, spread=_TOKEN_NOISE)
            filters += drawn(*filters.shape, spread=_FILTER_NOISE)
            direct, hidden = F.linear(tokens, of_tokens, bias).split([count, _HIDDEN], dim=1)
            logits = direct + F.linear((hidden + F.linear(filters, of_filters)).relu(), of_hidden)
            optimiser.zero_grad()
            F.cross_entropy(logits, wanted, label_smoothing=0.05).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():  # the standardising goes into the weights
        of_tokens, of_filters = of_tokens / token_spread, of_filters / filter_spread
        bias = bias - of_tokens @ token_mean - F.pad(of_filters @ filter_mean, (count, 0))
    arrays = {
        "numbers": torch.tensor([each.number for each in legend], dtype=torch.uint8),
        "colours": torch.tensor(map_colours(legend), dtype=torch.uint8),
        "learnt": learnt,
        "token_weight": of_tokens,
        "token_bias": bias,
        "filter_weight": of_filters,
        "hidden_weight": of_hidden,
    }
    return RegionFinder([each.name for each in legend], reading | arrays)


def fit_baseline(sample: PixelSample, width: int) -> tuple[Tensor, Tensor]:
    """Logistic regression on the last `width` numbers of unchanged views' tokens.

    Gives the weight (k, d) and the bias (k,), for the classes that `fit_regions` learns.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    plain, count = sample.of(sample.is_plain), len(sample.kinds.unique())
    order = torch.randperm(len(plain.kinds), generator=torch.Generator().manual_seed(0))
    quota = math.ceil(_BASELINE_PIXELS / count)
    rows = torch.cat([order[plain.kinds[order] == kind][:quota] for kind in plain.kinds.unique()])
    weight, bias = torch.zeros(count, sample.tokens.shape[1]), torch.zeros(count)
    if count > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = LogisticRegression(C=10, class_weight="balanced").fit(
                plain.tokens[rows, -width:].cpu().float().numpy(), plain.kinds[rows].numpy()
            )
        # For two classes it has only the second's.
        weight[-len(found.coef_) :, -width:] = torch.from_numpy(found.coef_)
        bias[-len(found.coef_) :] = torch.from_numpy(found.intercept_)
    return weight.to(sample.tokens.device), bias.to(sample.tokens.device)
