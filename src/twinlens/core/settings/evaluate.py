"""The settings of `evaluate`."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

import tyro

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import (
    PathLike,
    Pooling,
    Precision,
    Resize,
    flag_name,
    one_word,
    require_at_least,
    require_size,
)
from twinlens.errors import InputError

ProbeName = Literal["quick", "simsiam", "moco", "moco-v3", "simclr", "byol", "msn"]
Shots = Annotated[int | str, one_word("N|P%")]

_TRAINING = "--protocol fine-tune, or linear with a paper's --probe"
_READ_ONLY_BY = {
    "--protocol knn": ("neighbours", "temperature"),
    "--protocol linear": ("probe",),
    "--protocol low-shot": ("shots", "splits", "penalty"),
    "--protocol fine-tune": ("layer_decay",),
    _TRAINING: ("epochs", "batch_size", "micro_batch", "lr"),
}


@dataclass(frozen=True)
class EvaluateSettings(ReadingSettings):
    """Score an encoder on labelled images, by one of the papers' protocols.

    A run's own classifier plays no part: each protocol makes its own from --train.
    """

    model: tyro.conf.Positional[PathLike]
    """A run, a model folder, a checkpoint, a Hugging Face id or a timm name."""
    _: KW_ONLY
    train: PathLike
    """The labelled images to learn from: a table, or a folder of class folders."""
    test: PathLike
    """The labelled images to score on."""
    protocol: Literal["knn", "linear", "low-shot", "fine-tune"] = "knn"
    """Weighted nearest neighbours, a linear probe, MSN's logistic regression, or training the
    whole encoder."""
    json: bool = False
    """Print one JSON object."""
    size: int | None = None
    """Side of the encoder's input in pixels. By default, the model's own."""
    resize: Resize = "crop"
    """How an image becomes a square. crop is the papers' centre crop."""
    features: Pooling | None = None
    """Which tokens of a ViT are the features. By default, the model's own."""
    precision: Precision = "auto"
    """The number format. auto takes 16 bits where they are fast, and never int8; fp32 is exact."""
    seed: int = 0
    """Decides the splits, the order of the images and their views."""
    mask_ratio: float | None = None
    """Drop this share of the patches of --train's images, and measure how far that moves the
    features of --test's. The test images are scored whole. It needs a ViT."""
    neighbours: int | None = None
    """knn: how many neighbours vote. By default 200, or up to 20 with under 500 images a class."""
    temperature: float | None = None
    """knn: each votes exp(cosine / temperature). By default 0.07, and 0.1 at 32 px or less."""
    probe: ProbeName | None = None
    """linear: whose recipe trains the probe, on random crops. The default, quick, embeds each image
    once and needs no tuning."""
    shots: Shots | None = None
    """low-shot: labels to draw from each class, as a count (5) or a percentage (1%). By default,
    all of --train is used."""
    splits: int | None = None
    """low-shot: how many draws of --shots to average. By default 3."""
    penalty: float | None = None
    """low-shot: the strength λ of the L2 penalty. By default 0.075."""
    epochs: int | None = None
    """fine-tune and the papers' probes: passes over --train. By default, the paper's."""
    batch_size: int | None = None
    """Images a step. By default the paper's, or a sixteenth of a smaller set."""
    micro_batch: int | None = None
    """Images that pass through the network at once. Lower it to save memory."""
    lr: float | None = None
    """Peak learning rate, used as given. By default the paper's, scaled to the batch."""
    layer_decay: float | None = None
    """fine-tune: each block's rate over that of the block after it. By default 0.65."""

    def __post_init__(self) -> None:
        require_at_least(self, 0, "seed")
        require_size(self, "size", least=1)
        require_at_least(self, 1, "neighbours", "splits", "epochs")
        require_at_least(self, 2, "batch_size", "micro_batch")
        require_at_least(self, 1e-12, "temperature", "penalty", "lr")
        if self.layer_decay is not None and not 0 < self.layer_decay <= 1:
            raise InputError(f"--layer-decay is {self.layer_decay}. Give more than 0, up to 1.")
        if self.mask_ratio is not None and not 0 < self.mask_ratio < 1:
            raise InputError(f"--mask-ratio is {self.mask_ratio}. Give a share between 0 and 1.")
        if self.mask_ratio and self.trains:
            raise InputError("--mask-ratio needs --protocol knn, low-shot or the quick probe.")
        if self.shots is not None:
            parse_shots(self.shots)
        chosen = (f"--protocol {self.protocol}", _TRAINING if self.trains else None)
        for reader, fields in _READ_ONLY_BY.items():
            for field in fields:
                if getattr(self, field) is not None and reader not in chosen:
                    raise InputError(f"{flag_name(field)} needs {reader}. Add that, or drop it.")
        if self.splits is not None and self.shots is None:
            raise InputError("--splits needs --shots, since all of --train is only one split.")

    @property
    def trains(self) -> bool:
        """Whether the protocol takes gradient steps on random views."""
        has_papers_probe = self.protocol == "linear" and self.probe not in (None, "quick")
        return self.protocol == "fine-tune" or has_papers_probe


def parse_shots(shots: int | str) -> int | float:
    """A count of labels per class as an int, or a share of them as a float."""
    text = str(shots).strip()
    if re.fullmatch(r"[1-9]\d{0,8}", text):
        return int(text)
    if re.fullmatch(r"\d*\.?\d+%", text) and 0 < float(text[:-1]) <= 100:
        return float(text[:-1]) / 100
    raise InputError(f"--shots is {shots}. Give a count such as 5, or a percentage such as 1%.")
