"""From a method's settings to the method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from torch import nn

from twinlens.core.settings import methods as known
from twinlens.core.settings.views import View
from twinlens.methods.base import Method
from twinlens.methods.byol import BYOL
from twinlens.methods.instdisc import InstDisc
from twinlens.methods.moco import MoCo
from twinlens.methods.moco_v3 import MoCoV3
from twinlens.methods.msn import MSN
from twinlens.methods.pmsn import PMSN
from twinlens.methods.simclr import SimCLR
from twinlens.methods.simsiam import SimSiam


def build_method(
    settings: known.MethodSettings,
    encoder: nn.Module,
    views: Sequence[View],
    image_count: int,
    seed: int,
    draw_encoder: Callable[[], nn.Module] | None = None,
) -> Method:
    """Put a method's heads and state, drawn from `seed` alone, around `encoder`.

    Where the encoder has random weights, `draw_encoder` makes another like it, for BYOL's target.
    """
    settings.check_views(views)
    with seeded(seed, "heads"):
        match settings:
            case known.MSNSettings():
                return MSN(encoder, views, settings)
            case known.PMSNSettings():
                return PMSN(encoder, views, settings)
            case known.SimSiamSettings():
                return SimSiam(encoder, views, settings)
            case known.InstDiscSettings():
                return InstDisc(encoder, views, settings, image_count)
            case known.MoCoV1Settings():  # and v2
                return MoCo(encoder, views, settings)
            case known.MoCoV3Settings():
                return MoCoV3(encoder, views, settings)
            case known.SimCLRSettings():
                return SimCLR(encoder, views, settings)
            case known.BYOLSettings():
                other = draw_encoder() if draw_encoder and settings.independent_target else None
                return BYOL(encoder, views, settings, other)
    raise TypeError(f"{type(settings).__name__} is not the settings of a method.")


@contextmanager
def seeded(seed: int, part: Literal["encoder", "heads"]) -> Iterator[None]:
    """Draw a part's starting weights from the seed, leaving the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed + (part == "heads"))
        yield
