"""ResNets, split between their stages."""

from collections.abc import Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.encoders.encoder import Encoder, Trunk


class ResNetEncoder(Encoder):
    @property
    def depth(self) -> int:
        return len(self.stages)

    @property
    def stages(self) -> list[nn.Module]:
        """Without the empty ones of a shortened network."""
        return [stage for n in (1, 2, 3, 4) if len(stage := getattr(self.backbone, f"layer{n}"))]

    @property
    def patch_step(self) -> int:
        return 16

    def patches(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        maps, after = self._trunk(0, images), {}
        grid = images.shape[2] // self.patch_step, images.shape[3] // self.patch_step
        for level, stage in enumerate(self.stages[: max(levels)], start=1):
            maps = stage(maps)
            if level in levels:  # pooled first, since a ResNet's single positions are noisy
                pooled = F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)
                after[level] = F.interpolate(pooled, grid, mode="bilinear").permute(0, 2, 3, 1)
        return [after[level] for level in levels]

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self._trunk(self.depth, images)
        return maps.mean(dim=(2, 3)), maps.permute(0, 2, 3, 1)

    def split(self, top_blocks: int) -> tuple[Trunk, nn.Module]:
        first = self.depth - top_blocks
        return partial(self._trunk, first), ResNetTop(self.stages[first:], self.width)

    def _trunk(self, stages: int, images: Tensor, keep: Tensor | None = None) -> Tensor:
        net = self.backbone
        maps = net.maxpool(net.act1(net.bn1(net.conv1(self.normalise(images, keep)))))
        return nn.Sequential(*self.stages[:stages])(maps)


def four_stages(layers: list[int], channels: list[int]) -> dict[str, list[int]]:
    """timm's options. It always builds four, so missing ones are empty and as wide as the last."""
    missing = 4 - len(layers)
    return {"layers": layers + [0] * missing, "channels": channels + channels[-1:] * missing}


class ResNetTop(nn.Module):
    def __init__(self, stages: list[nn.Module], width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*stages)
        self.width = width

    def forward(self, maps: Tensor, keep: Tensor | None = None) -> Tensor:
        return self.blocks(maps).mean(dim=(2, 3))
