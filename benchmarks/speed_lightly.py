"""The two recipes of speed.py, built from lightly's parts with twinlens's sizes and views.

Stock is a plain fp32 loop over torchvision's models. Tuned adds bf16 where the hardware has it,
channels-last, a fused optimiser and, for MSN, timm's transformer.
"""

import copy
import time
from contextlib import ExitStack
from itertools import chain, repeat

import torch
import torchvision
from lightly import loss as losses
from lightly import transforms
from lightly.models import modules, utils
from lightly.models.modules import heads
from PIL import Image
from torch import nn

from twinlens.training.feeding import DataClock


class SimSiam(nn.Module):
    transform = transforms.SimSiamTransform(input_size=32, gaussian_blur=0.0)

    def __init__(self, tuned: bool) -> None:
        super().__init__()
        backbone = torchvision.models.resnet18()
        backbone.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        backbone.maxpool = backbone.fc = nn.Identity()
        layers = [
            (512, 512, nn.BatchNorm1d(512), nn.ReLU()),
            (512, 2048, nn.BatchNorm1d(2048, affine=False), None),
        ]
        self.project = nn.Sequential(backbone, heads.ProjectionHead(layers))
        self.predict = heads.SimSiamPredictionHead(2048, 512, 2048)
        self.distance = losses.NegativeCosineSimilarity()

    def optimiser(self, **options) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.015, 0.9, weight_decay=5e-4, **options)

    def forward(self, views: list[torch.Tensor]) -> torch.Tensor:
        first, second = (self.project(view) for view in views)
        pairs = ((first, second), (second, first))
        return sum(self.distance(self.predict(z), other.detach()) for z, other in pairs) / 2


class MSN(nn.Module):
    transform = transforms.MSNTransform(cj_strength=0.5)

    def __init__(self, tuned: bool) -> None:
        super().__init__()
        if tuned:
            import timm

            vit = timm.create_model("vit_small_patch16_224", num_classes=0, dynamic_img_size=True)
            backbone = modules.MaskedVisionTransformerTIMM(vit)
        else:
            vit = torchvision.models.VisionTransformer(224, 16, 12, 6, 384, 1536)
            backbone = modules.MaskedVisionTransformerTorchvision(vit)
        self.student = nn.ModuleList([backbone, heads.MSNProjectionHead(384)])
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.prototypes = nn.Parameter(torch.randn(1024, 256) / 16)
        self.criterion = losses.MSNLoss()

    def optimiser(self, **options) -> torch.optim.Optimizer:
        return torch.optim.AdamW([*self.student.parameters(), self.prototypes], 2e-4, **options)

    def forward(self, views: list[torch.Tensor]) -> torch.Tensor:
        utils.update_momentum(self.student, self.teacher, 0.996)
        target, masked, *focal = views
        keep, _ = utils.random_token_mask((len(masked), 197), 0.15, device=masked.device)
        (backbone, head), (target_backbone, target_head) = self.student, self.teacher
        anchors = [head(backbone(masked, idx_keep=keep)), head(backbone(torch.cat(focal)))]
        targets = target_head(target_backbone(target))
        return self.criterion(torch.cat(anchors), targets, self.prototypes)


MODELS = {"simsiam-cifar": SimSiam, "msn-imagenet": MSN}


class Decoded(torch.utils.data.Dataset):
    """`length` items, from images that are in memory."""

    def __init__(self, pixels: list, transform, length: int) -> None:
        self.pixels, self.transform, self.length = pixels, transform, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: int) -> tuple:
        return (self.transform(Image.fromarray(self.pixels[row % len(self.pixels)])),)


def train(
    recipe: str, dataset, batch: int, steps: int, tuned: bool, workers: int, window=None
) -> dict:
    loader = torch.utils.data.DataLoader(
        dataset,
        batch,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        pin_memory=tuned and torch.cuda.is_available(),
        persistent_workers=tuned and workers > 0,
    )
    views = (each[0] for each in chain.from_iterable(repeat(loader)))
    return train_on(recipe, views, steps, tuned, window)


def train_on(recipe: str, batches, steps: int, tuned: bool, window, compiled: bool = False) -> dict:
    """`batches` gives each step's views."""
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    has_bf16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if on_gpu
        else torch.cpu._is_avx512_bf16_supported()
    )
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = MODELS[recipe](tuned)
    model.to(device, memory_format=layout)
    for child in model.children() if compiled else []:
        for network in child if isinstance(child, nn.ModuleList) else [child]:
            network.compile(dynamic=False)
    optimiser = model.optimiser(**({"fused": True} if tuned else {}))
    waiting = DataClock(torch.device(device))
    with ExitStack() as restoring:
        cudnn = torch.backends.cudnn
        restoring.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = tuned
        for done in range(1, steps + 1):
            with waiting:
                views = next(batches)
                views = [x.to(device, memory_format=layout, non_blocking=tuned) for x in views]
            with torch.autocast(device, torch.bfloat16, enabled=tuned and has_bf16):
                loss = model(views)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            if done == 1:
                started, waited = time.perf_counter(), waiting.seconds
            if window:
                window.tick(done)
    return {
        "precision": "bf16" if tuned and has_bf16 else "fp32",
        "data_share": (waiting.seconds - waited) / (time.perf_counter() - started),
    }
