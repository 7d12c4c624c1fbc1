"""An encoder's first blocks, as an encoder of their own."""

from dataclasses import replace
from typing import Any

import torch

from twinlens.encoders.building import build_encoder
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.resnet import ResNetEncoder, four_stages
from twinlens.errors import InputError


def require_blocks(encoder: Encoder, count: int) -> None:
    if count > encoder.depth:
        raise InputError(
            f"--blocks is {count}, and {encoder.spec.architecture} has {encoder.depth}. "
            f"Give {encoder.depth} or fewer."
        )


def first_blocks(encoder: Encoder, count: int) -> Encoder:
    require_blocks(encoder, count)
    spec = encoder.spec
    if count == encoder.depth:
        return encoder
    options: dict[str, Any] = {"depth": count}
    if isinstance(encoder, ResNetEncoder):
        options = _first_stages(encoder, count)
    history = (*spec.history, f"cut to {count} of {encoder.depth} blocks")
    spec = replace(spec, options=spec.options | options, history=history)
    with torch.random.fork_rng(devices=[]):
        short = build_encoder(spec)
    short.backbone.load_state_dict(encoder.backbone.state_dict(), strict=False)
    return short.eval()


def _first_stages(encoder: ResNetEncoder, count: int) -> dict[str, list[int]]:
    stages: list[Any] = encoder.stages[:count]
    widths = [each["num_chs"] for each in encoder.backbone.feature_info[1 : count + 1]]
    return four_stages([*map(len, stages)], [width // stages[0][0].expansion for width in widths])
