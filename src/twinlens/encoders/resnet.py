"""ResNets, split between their stages."""

from torch import Tensor, nn

from twinlens.encoders.encoder import Encoder


class ResNetEncoder(Encoder):
    @property
    def depth(self) -> int:
        return len(self.stages)

    @property
    def stages(self) -> list[nn.Module]:
        return [getattr(self.backbone, f"layer{number}") for number in (1, 2, 3, 4)]

    def split(self, top_blocks: int) -> tuple[nn.Module, nn.Module]:
        first = self.depth - top_blocks
        return ResNetTrunk(self, first), ResNetTop(self.stages[first:], self.width)


class ResNetTrunk(nn.Module):
    def __init__(self, encoder: ResNetEncoder, stages: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.stage_count = stages

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        net = self.encoder.backbone
        maps = net.maxpool(net.act1(net.bn1(net.conv1(self.encoder.normalise(images, keep)))))
        for stage in self.encoder.stages[: self.stage_count]:
            maps = stage(maps)
        return maps


class ResNetTop(nn.Module):
    def __init__(self, stages: list[nn.Module], width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*stages)
        self.width = width

    def forward(self, maps: Tensor, keep: Tensor | None = None) -> Tensor:
        return self.blocks(maps).mean(dim=(2, 3))
