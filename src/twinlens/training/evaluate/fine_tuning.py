"""MSN's fine-tuning (arXiv 2204.07141): every weight learns, and the early ones learn least."""

from typing import cast

import torch
import torch.nn.functional as F
from timm.data import rand_augment_transform
from timm.optim import param_groups_layer_decay
from torch import Tensor, nn
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from twinlens.core.settings.training import Optimisation
from twinlens.core.system import console
from twinlens.encoders.building import build_encoder
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec
from twinlens.errors import InputError
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.training.evaluate.logistic import Logistic
from twinlens.training.evaluate.supervised import Schedule, SupervisedData, train_on

LAYER_DECAY = 0.65
# The paper has 0.002 at a batch of 1024. The weight decay is our choice.
SCHEDULE = Schedule(
    Optimisation(lr=0.002 / 4, lr_scaling="linear", weight_decay=0.05, warmup_epochs=5),
    epochs=100,
    batch_size=1024,
)
_RAND_AUGMENT = "rand-m9-mstd0.5-inc1"
_DROP_PATH, _SMOOTHING, _MIXUP, _CUTMIX = 0.2, 0.1, 0.8, 1.0


class FineTuning(Method):
    supervised = True

    def __init__(self, start: Encoder, data: SupervisedData, layer_decay: float) -> None:
        encoder = _with_drop_path(start.spec)
        encoder.load_state_dict(start.state_dict())
        super().__init__(encoder, data.views)
        self.head = nn.Linear(encoder.width, data.classes)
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


def fine_tune(
    start: Encoder, data: SupervisedData, layer_decay: float, probe: Logistic | None = None
) -> tuple[Encoder, nn.Module]:
    """A trained copy of the encoder, and a head on the CPU from its features to logits.

    The head starts as `probe`, or at zero. A small set has too few steps to grow one from zero.
    """
    with data.seeded():
        method = FineTuning(start, data, layer_decay)
        for name, values in method.head.state_dict().items():
            values.copy_(torch.as_tensor(getattr(probe, name) if probe else 0))
        train_on(data, method)
    return cast(Encoder, method.encoder).eval(), method.head.cpu()


def _with_drop_path(spec: EncoderSpec) -> Encoder:
    try:
        return build_encoder(spec, drop_path_rate=_DROP_PATH)
    except InputError:
        console.say(f"{spec.architecture} has no drop-path, so it is fine-tuned without.")
        return build_encoder(spec)
