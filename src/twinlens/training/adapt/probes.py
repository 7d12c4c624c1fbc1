"""Quick looks at a sample of the images through the starting encoder."""

from collections.abc import Callable, Sequence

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

Changes = tuple[bool | None, bool | None, Colour | None]  # turns, flips, colour

# An encoder spreads what it was trained on and bunches the rest. DINOv2's class tokens have a mean
# cosine of about 0.15 in everyday photographs, 0.35 in satellite tiles and 0.9 in blood cells.
FAMILIAR_BELOW = 0.25
# Separability is 0.5 if changed images are like the set's own, and 1 if they are unmistakable.
# Colour is often the signal itself, so a change of hue has to be all but invisible.
_SHAPE_STANDS_OUT, _HUE_STANDS_OUT = 0.72, 0.58
_FEWEST_TO_JUDGE = 16
_HUE_SHIFT = 0.1  # of the colour wheel
_MOST_SAMPLE_PIXELS = 1 << 26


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


def settled_views(
    asked: Changes, images: Tensor, features: Tensor, embed: Callable[[Tensor], Tensor]
) -> tuple[bool, bool, Colour]:
    """The changes that were asked for, and else those after which an image could still be one of
    the set's. `features` are the embeddings of `images`, (n, 3, s, s)."""

    def blends_in(changed: Tensor, limit: float = _SHAPE_STANDS_OUT) -> bool:
        return len(images) >= _FEWEST_TO_JUDGE and separability(features, embed(changed)) <= limit

    turns, flips, colour = asked
    turns = blends_in(images.rot90(1, (2, 3))) if turns is None else turns
    flips = blends_in(images.flip(3)) if flips is None else flips
    if colour is None and (images.amax(dim=1) - images.amin(dim=1)).mean() > 0.01:
        colour = "strong" if blends_in(adjust_hue(images, _HUE_SHIFT), _HUE_STANDS_OUT) else "mild"
    return turns, flips, colour or "mild"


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
