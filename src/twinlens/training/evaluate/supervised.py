"""Training on labelled random views: the papers' linear probes, and MSN's fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from timm.data import rand_augment_transform
from timm.optim import param_groups_layer_decay
from torch import Tensor, nn
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from twinlens.core.settings.evaluate import ProbeName
from twinlens.core.settings.training import LoopFlags, Optimisation
from twinlens.core.settings.views import View
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import derived_seed, steps_per_epoch
from twinlens.data.cache.stores import WholeCache
from twinlens.encoders.building import build_encoder
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze, run_frozen
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.training.batches import PixelBatches
from twinlens.training.evaluate.frozen import Logistic
from twinlens.training.gradients import forked_generators
from twinlens.training.loop import train
from twinlens.training.schedules import Plan

Trained = TypeVar("Trained", bound=Method)

_LEAST_STEPS_AN_EPOCH = 16
_LEAST_BATCH = 16
_PIXELS_A_PASS = {"cuda": 64 * 224**2, "other": 16 * 224**2}
LAYER_DECAY = 0.65
_RAND_AUGMENT = "rand-m9-mstd0.5-inc1"
_DROP_PATH, _SMOOTHING, _MIXUP, _CUTMIX = 0.2, 0.1, 0.8, 1.0


@dataclass(frozen=True)
class Schedule:
    optimisation: Optimisation
    epochs: int
    batch_size: int

    def fitted(
        self, image_count: int, epochs: int | None, batch_size: int | None, lr: float | None
    ) -> Self:
        """With the user's choices, and rates for a batch that the set can fill."""
        suitable = max(image_count // _LEAST_STEPS_AN_EPOCH, _LEAST_BATCH)
        batch_size = batch_size or min(self.batch_size, suitable, image_count)
        epochs = epochs or self.epochs
        warmup = self.optimisation.warmup_epochs * min(epochs / self.epochs, 1)
        rates = replace(self.optimisation.for_batch(batch_size, lr), warmup_epochs=warmup)
        return replace(self, optimisation=rates, epochs=epochs, batch_size=batch_size)


@dataclass(frozen=True)
class SupervisedData:
    """What is learnt from, for how long, and where."""

    pixels: WholeCache
    labels: np.ndarray  # one for each row of `pixels`, from 0
    classes: int
    size: int
    schedule: Schedule
    hardware: Hardware
    seed: int = 0
    micro_batch: int | None = None

    @property
    def views(self) -> list[View]:
        return [View(self.size, crop_area=(0.08, 1.0), flip=0.5)]


def train_on(data: SupervisedData, make: Callable[[SupervisedData], Trained]) -> Trained:
    """A method that is drawn from the seed and trained. It ends on the CPU."""
    schedule, device, count = data.schedule, data.hardware.device, len(data.labels)
    size = schedule.batch_size
    plan = Plan(schedule.optimisation, schedule.epochs * steps_per_epoch(count, size), size, count)
    source = PixelBatches(data.pixels, data.views, size, data.seed, device, targets=data.labels)
    budget = _PIXELS_A_PASS.get(device.type, _PIXELS_A_PASS["other"])
    at_once = data.micro_batch or max(budget // data.size**2, 2)
    flags = LoopFlags(micro_batch=at_once, replay="off")  # `evaluate` has no flag to turn it off
    with forked_generators(device, derived_seed(data.seed)):
        method = make(data)
        train(method, source, plan, data.hardware, flags)
    return method.cpu().eval()


def probe_schedule(name: ProbeName, encoder: Encoder) -> Schedule:
    """The settings of each paper's code. Rates are for a batch of 256."""
    sgd = Optimisation(optimiser="sgd", lr_scaling="linear", decay_vectors=True)
    nesterov = replace(sgd, optimiser="nesterov")
    larc = replace(sgd, optimiser="larc", schedule="cosine-per-epoch")
    return {
        # SimSiam's paper says 0.02.
        "simsiam": Schedule(replace(larc, lr=0.1), 90, 4096),
        "moco": Schedule(replace(sgd, lr=30, schedule="drops", drops=(0.6, 0.8)), 100, 256),
        "moco-v3": Schedule(replace(sgd, lr=3 if encoder.patch_size else 0.1), 90, 1024),
        "simclr": Schedule(replace(nesterov, lr=0.1, weight_decay=1e-6), 90, 4096),
        "byol": Schedule(replace(nesterov, lr=0.2), 80, 4096),
        "msn": Schedule(replace(nesterov, lr=0.1), 100, 16384),
    }[name]


class LinearProbe(Method):
    """One layer on a frozen encoder. It is all that trains, and takes the encoder's place."""

    supervised = True

    def __init__(self, name: ProbeName, encoder: Encoder, data: SupervisedData) -> None:
        head: nn.Module = nn.Linear(encoder.width, data.classes)
        nn.init.normal_(head.get_parameter("weight"), std=0.01)
        nn.init.zeros_(head.get_parameter("bias"))
        if name == "msn":  # its code has this norm; its paper does not
            head = nn.Sequential(nn.LayerNorm(encoder.width), _UnitLength(), head)
        super().__init__(head, data.views)
        self._features = partial(run_frozen, freeze(encoder, data.hardware), hardware=data.hardware)

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        return {"features": self._features(batch.views[0]), "targets": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        return F.cross_entropy(self.encoder(outputs["features"]), outputs["targets"])


class _UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=1)


# The paper has 0.002 at a batch of 1024. The weight decay is our choice.
FINE_TUNING = Schedule(
    Optimisation(lr=0.002 / 4, lr_scaling="linear", weight_decay=0.05, warmup_epochs=5),
    epochs=100,
    batch_size=1024,
)


class FineTuning(Method):
    """MSN's (arXiv 2204.07141): every weight of a copy learns, and the early ones learn least."""

    supervised = True

    def __init__(
        self, start: Encoder, layer_decay: float, probe: Logistic | None, data: SupervisedData
    ) -> None:
        """The head starts as `probe`, or at zero. A small set has too few steps to grow one."""
        encoder = _with_drop_path(start.spec)
        encoder.load_state_dict(start.state_dict())
        super().__init__(encoder, data.views)
        self.head = nn.Linear(encoder.width, data.classes)
        for name, values in self.head.state_dict().items():
            values.copy_(torch.as_tensor(getattr(probe, name) if probe else 0))
        self._layer_decay = layer_decay
        fill = tuple(round(255 * each) for each in start.spec.mean)
        self._distort = rand_augment_transform(_RAND_AUGMENT, {"img_mean": fill})
        mixup = v2.MixUp(alpha=_MIXUP, num_classes=data.classes)
        self._mix = v2.RandomChoice([mixup, v2.CutMix(alpha=_CUTMIX, num_classes=data.classes)])

    def forward(self, batch: Batch) -> Outputs:
        """RandAugment on each image, then mixup or cutmix, which makes the labels soft."""
        (views,) = batch.views
        pictures = map(to_pil_image, (255 * views).round().byte().cpu())
        distorted = torch.stack([pil_to_tensor(self._distort(each)) for each in pictures])
        images, targets = self._mix(distorted.to(views.device) / 255, batch.targets)
        return {"features": self.encoder(images), "targets": targets}

    def loss(self, outputs: Outputs) -> Tensor:
        logits = self.head(outputs["features"])
        return F.cross_entropy(logits, outputs["targets"], label_smoothing=_SMOOTHING)

    def parameter_rates(self) -> dict[nn.Parameter, tuple[float, bool]]:
        """Each block's rate is `layer_decay` times that of the next. The head's is the full one."""
        backbone, decay = self.encoder.get_submodule("backbone"), self._layer_decay
        undecayed: set[str] = getattr(backbone, "no_weight_decay", set)()
        # timm gives 1 to the last layer that it sees, and it does not see the head.
        return {
            weight: (group["lr_scale"] * decay, group["weight_decay"] > 0)
            for group in param_groups_layer_decay(backbone, 1.0, undecayed, layer_decay=decay)
            for weight in group["params"]
        }


def _with_drop_path(spec: EncoderSpec) -> Encoder:
    try:
        return build_encoder(spec, drop_path_rate=_DROP_PATH)
    except InputError:
        console.say(f"{spec.architecture} has no drop-path, so it is fine-tuned without.")
        return build_encoder(spec)
