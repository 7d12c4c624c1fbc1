"""Quick looks at a sample of the images through the starting encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import adjust_hue

from twinlens.core.settings.fit import Colour
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.preprocessing import Preprocessing, stream_pixels
from twinlens.errors import InputError
from twinlens.model.spaces.features import sample_positions

Embed = Callable[[Tensor], Tensor]
Changes = tuple[bool | None, bool | None, Colour | None]  # turns, flips, colour

# Mean cosine between class tokens of DINOv2: about 0.15 in sets of everyday photographs, 0.35 in
# satellite tiles and 0.9 in blood cells.
_FAMILIAR_BELOW = 0.25
# Separability is 0.5 if changed images are like the set's own, and 1 if they are unmistakable.
# Colour is often the signal itself, so a change of hue has to be all but invisible.
_SHAPE_STANDS_OUT, _HUE_STANDS_OUT = 0.72, 0.58
_FEWEST_TO_JUDGE = 16
_HUE_SHIFT = 0.1  # of the colour wheel
_MOST_SAMPLE_PIXELS = 1 << 26


@dataclass(frozen=True)
class Symmetries:
    """The changes after which an image could still be one of the set's."""

    turns: bool
    flips: bool
    hue: bool


def read_sample(
    images: Sequence[ImageRef], count: int, way: Preprocessing, reading: ReadingSettings
) -> np.ndarray:
    """The pixels of at least two images, and of about `count`."""
    count = max(min(count, _MOST_SAMPLE_PIXELS // way.size**2), 2)
    for most in (count, len(images)):  # a folder may be nearly all unreadable
        chosen = [images[at] for at in sample_positions(len(images), most)]
        pixels = next(stream_pixels(chosen, [way], reading, len(chosen))).pixels[0]
        if len(pixels) >= 2:
            return pixels[:count]
    raise InputError("Fewer than two images can be read. Give a folder with more images.")


def mean_likeness(features: Tensor) -> float:
    """The mean cosine between different images' features."""
    unit = F.normalize(features, dim=1)
    count = len(unit)
    return float(((unit @ unit.T).sum() - count) / max(count * (count - 1), 1))


def is_familiar(likeness: float) -> bool:
    """An encoder spreads what it was trained on over its whole space, and bunches the rest."""
    return likeness < _FAMILIAR_BELOW


def find_symmetries(images: Tensor, features: Tensor, embed: Embed) -> Symmetries:
    """`features` are the embeddings of `images`, (n, 3, s, s)."""
    if len(images) < _FEWEST_TO_JUDGE:
        return Symmetries(turns=False, flips=False, hue=False)

    def blends_in(changed: Tensor, limit: float = _SHAPE_STANDS_OUT) -> bool:
        return separability(features, embed(changed)) <= limit

    has_colour = bool((images.amax(dim=1) - images.amin(dim=1)).mean() > 0.01)
    return Symmetries(
        turns=blends_in(images.rot90(1, (2, 3))),
        flips=blends_in(images.flip(3)),
        hue=has_colour and blends_in(adjust_hue(images, _HUE_SHIFT), _HUE_STANDS_OUT),
    )


def settled_views(asked: Changes, find: Callable[[], Symmetries]) -> tuple[bool, bool, Colour]:
    """The turns, flips and colour changes that were asked for, and else those that suit."""
    turns, flips, colour = asked
    if turns is None or flips is None or colour is None:
        found = find()
        turns = found.turns if turns is None else turns
        flips = found.flips if flips is None else flips
        colour = colour or ("strong" if found.hue else "mild")
    return turns, flips, colour


def separability(originals: Tensor, changed: Tensor) -> float:
    """How often the other images tell which of an image's two versions is the original.

    Each version is compared with the other images in both of their versions. The original is
    recognised if it leans further towards the originals than the changed version does.
    """
    count = len(originals)
    both = torch.cat([originals, changed])
    unit = F.normalize(both - both.mean(dim=0), dim=1)
    # Indexed by (version, image, version, other image).
    similarity = (unit @ unit.T).view(2, count, 2, count)
    similarity.diagonal(dim1=1, dim2=3).fill_(-2)
    nearest = similarity.topk(3, dim=3).values.mean(dim=3)
    leaning = nearest[:, :, 0] - nearest[:, :, 1]
    return float(((leaning[0] - leaning[1]).sign().mean() + 1) / 2)
