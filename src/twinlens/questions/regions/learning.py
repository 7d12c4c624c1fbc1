"""From a sample of marked pixels to a head, and to the plain classifier that it is measured by."""

import math
import warnings

import torch
import torch.nn.functional as F
from PIL import ImageColor
from torch import Tensor

from twinlens.data.marks.marks import Colour, Legend
from twinlens.questions.regions.head import RegionFinder
from twinlens.questions.regions.sampling import PixelSample

_HIDDEN, _STEPS, _BATCH = 32, 300, 256
# In standard deviations. Five images' tokens are soon learnt by heart; this much noise forces the
# head to use all of a token's numbers at once, and to lean on the filters where they suffice.
_TOKEN_NOISE, _FILTER_NOISE = 4.5, 0.2
_BASELINE_PIXELS = 3000
_COLOURS = "#0072b2", "#f0e442", "#d55e00", "#009e73", "#e879d0", "#56e4e9", "#5d3a9b", "#e69f00"


def fit_regions(sample: PixelSample, legend: Legend, reading: dict[str, Tensor]) -> RegionFinder:
    learnt, targets = sample.kinds.unique(return_inverse=True)
    generator, count = torch.Generator().manual_seed(0), len(learnt)
    some = torch.randperm(len(targets), generator=generator)[:4096]
    (token_spread, token_mean), (filter_spread, filter_mean) = (
        (each.std(dim=0, correction=0).clamp_min(1e-4), each.mean(dim=0))
        for each in (sample.tokens[some].float(), sample.filters[some])
    )

    def drawn(*shape: int, spread: float = 1.0) -> Tensor:
        return spread * torch.randn(shape, generator=generator)

    of_tokens, bias = torch.zeros(count + _HIDDEN, len(token_mean)), torch.zeros(count + _HIDDEN)
    of_filters = drawn(_HIDDEN, len(filter_mean), spread=len(filter_mean) ** -0.5)
    of_hidden = drawn(count, _HIDDEN, spread=0.5 * _HIDDEN**-0.5)
    weights = [each.requires_grad_() for each in (of_tokens, bias, of_filters, of_hidden)]
    optimiser = torch.optim.AdamW(weights[1:], lr=2e-2, weight_decay=0.05)
    optimiser.add_param_group({"params": of_tokens, "lr": 2e-3, "weight_decay": 1.0})
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, _STEPS)
    with torch.enable_grad():
        for rows in torch.randint(len(targets), (_STEPS, _BATCH), generator=generator):
            tokens = (sample.tokens[rows] - token_mean) / token_spread
            filters = (sample.filters[rows] - filter_mean) / filter_spread
            tokens += drawn(*tokens.shape, spread=_TOKEN_NOISE)
            filters += drawn(*filters.shape, spread=_FILTER_NOISE)
            direct, hidden = F.linear(tokens, of_tokens, bias).split([count, _HIDDEN], dim=1)
            logits = direct + F.linear((hidden + F.linear(filters, of_filters)).relu(), of_hidden)
            optimiser.zero_grad()
            F.cross_entropy(logits, targets[rows], label_smoothing=0.05).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():  # the standardising goes into the weights
        of_tokens, of_filters = of_tokens / token_spread, of_filters / filter_spread
        bias = bias - of_tokens @ token_mean - F.pad(of_filters @ filter_mean, (count, 0))
    arrays = {
        "numbers": torch.tensor([each.number for each in legend], dtype=torch.uint8),
        "colours": torch.tensor(_colours(legend), dtype=torch.uint8),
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
    rows = torch.cat(
        [
            order[plain.kinds[order] == kind][: math.ceil(_BASELINE_PIXELS / count)]
            for kind in plain.kinds.unique()
        ]
    )
    weight, bias = torch.zeros(count, sample.tokens.shape[1]), torch.zeros(count)
    if count > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = LogisticRegression(C=10, class_weight="balanced").fit(
                plain.tokens[rows, -width:].float().numpy(), plain.kinds[rows].numpy()
            )
        # For two classes it has only the second's.
        weight[-len(found.coef_) :, -width:] = torch.from_numpy(found.coef_)
        bias[-len(found.coef_) :] = torch.from_numpy(found.intercept_)
    return weight, bias


def _colours(legend: Legend) -> list[Colour | tuple[int, ...]]:
    """The masks' own, if they tell all the classes apart."""
    if None not in (own := [each.colour for each in legend]) and len(set(own)) == len(own):
        return [each for each in own if each]
    more = (f"hsl({at * 137.5 % 360},70%,{35 + at % 3 * 15}%)" for at in range(len(legend)))
    return [*map(ImageColor.getrgb, [*_COLOURS, *more][: len(legend)])]
