"""What the training loop is told: the optimiser and its schedules, and the shared flags."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

from twinlens.core.settings.values import Precision, require_at_least
from twinlens.errors import InputError, import_extra

# These say how a run is carried out, not what it computes, so a resumed run may change them.
OPERATIONAL_FLAGS = (
    "checkpoint_every",
    "log_every",
    "devices",
    "activation_checkpointing",
    "compile",
    "replay",
    "tensorboard",
    "overwrite",
    "private_report",
)


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """The optimiser, and the schedules of its rate, its weight decay and the teacher's momentum.

    A "part" is an attribute of the method, such as `predictor` or `prototypes`.
    """

    optimiser: Literal["sgd", "nesterov", "lars", "lars-simclr", "larc", "adamw"] = "adamw"
    """SimCLR's LARS keeps the rate inside the momentum; BYOL's and MoCo v3's keep it outside.
    larc is apex's, which also scales biases."""
    lr: float = 1e-3
    """Peak learning rate, before `lr_scaling`."""
    lr_scaling: Literal["none", "linear", "sqrt"] = "none"
    """Multiply the rates by batch/256, or by √batch."""
    head_lr: float | None = None
    """Peak rate of everything outside the encoder, if it differs."""
    predictor_lr_factor: float = 1.0
    """The predictor learns this many times as fast as the other heads."""
    momentum: float = 0.9
    """Momentum of SGD and LARS, and AdamW's first beta."""
    trust: float = 0.001
    """LARS's trust coefficient."""
    weight_decay: float = 0.0
    """Weight decay at the start."""
    final_weight_decay: float | None = None
    """Where a cosine takes the weight decay, if it changes."""
    decay_vectors: bool = False
    """Also decay biases and the scales of norms. LARS never does."""
    undecayed_parts: tuple[str, ...] = ()
    """Parts without weight decay."""
    clip_norm: float | None = None
    """Largest norm of the gradient."""
    unclipped_parts: tuple[str, ...] = ()
    """Parts that clipping neither counts nor changes."""
    schedule: Literal["cosine", "cosine-per-epoch", "drops", "msn", "trapezoid", "constant"] = (
        "cosine"
    )
    """The rate after the warm-up. cosine-per-epoch changes it only between epochs. msn is a cosine
    that counts steps from 1. trapezoid stays level, then falls linearly over the last half."""
    warmup_epochs: float = 0.0
    """Length of the linear warm-up."""
    warmup_steps: int = 0
    """Steps added to the warm-up, whatever the length of an epoch."""
    start_lr: float = 0.0
    """The rate from which the warm-up rises."""
    final_lr: float = 0.0
    """The rate to which the schedule falls."""
    drops: tuple[float, ...] = (0.6, 0.8)
    """With the schedule drops: the shares of the run at which the rate is divided by 10."""
    constant_lr_parts: tuple[str, ...] = ()
    """Parts that keep the peak rate throughout."""
    stretch: float = 1.0
    """Lay the schedules over this many times the run, which then ends before they do."""
    ema: float = 0.99
    """The teacher's momentum at the start, for methods that have one."""
    ema_schedule: Literal["constant", "cosine", "linear"] = "constant"
    """How the momentum moves to `final_ema`."""
    final_ema: float = 1.0
    """The teacher's momentum at the end of its schedule."""

    def __post_init__(self) -> None:
        at_least = partial(require_at_least, self, section="optimisation.")
        at_least(0, "predictor_lr_factor")
        at_least(0, "lr", "head_lr", "start_lr", "final_lr", "trust", "clip_norm")
        at_least(0, "weight_decay", "final_weight_decay", "warmup_epochs", "warmup_steps")
        at_least(1, "stretch")
        if self.lr == 0:
            raise InputError("optimisation.lr is 0, so nothing would be learnt. Give more than 0.")
        if not 0 <= self.momentum < 1:
            raise InputError(f"momentum is {self.momentum}. Give a number from 0 to under 1.")
        shares = [("ema", self.ema), ("final_ema", self.final_ema)]
        for name, share in shares + [("drops", drop) for drop in self.drops]:
            if not 0 <= share <= 1:
                raise InputError(f"{name} has {share}. Give a number from 0 to 1.")

    def for_batch(self, batch_size: int, lr: float | None = None) -> Self:
        """The rates in use: `lr` as given, or else scaled to the batch. The others follow it."""
        scaling = {"none": 1.0, "linear": batch_size / 256, "sqrt": math.sqrt(batch_size)}
        peak = self.lr * scaling[self.lr_scaling] if lr is None else lr
        factor = peak / self.lr
        return replace(
            self,
            lr=peak,
            lr_scaling="none",
            head_lr=None if self.head_lr is None else self.head_lr * factor,
            start_lr=self.start_lr * factor,
            final_lr=self.final_lr * factor,
        )


@dataclass(frozen=True, kw_only=True)
class LoopFlags:
    """The flags of every verb that trains."""

    batch_size: int | None = None
    """Images a step, over all processes."""
    micro_batch: int | None = None
    """Images that pass through the network at once, over all processes. Saves memory; the loss
    still sees the whole batch."""
    lr: float | None = None
    """Peak learning rate, used as given."""
    seed: int = 0
    """Decides the starting weights, the order of the images and their views."""
    precision: Precision = "auto"
    """The number format. auto takes the fastest that the hardware has; fp32 is exact."""
    devices: int = 1
    """Processes to start on this machine: one for each GPU, or shares of the CPU."""
    activation_checkpointing: bool = False
    """Recompute each block in the backward pass, which saves memory and costs time."""
    compile: Literal["auto", "on", "off"] = "auto"
    """Pass the repeated blocks and the views to torch.compile. auto does so where the steps are
    replayed, and the run is long enough to repay it."""
    replay: Literal["auto", "off"] = "auto"
    """On one CUDA device, record the step once and replay it, if a rehearsal finds it safe."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. By default, one is written about every minute."""
    log_every: int = 10
    """Steps between the lines of metrics.jsonl."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, in the run's tensorboard folder."""

    def __post_init__(self) -> None:
        require_at_least(self, 2, "batch_size", "micro_batch")
        require_at_least(self, 1, "devices", "checkpoint_every", "log_every")
        require_at_least(self, 0, "seed", "lr")
        if self.lr == 0:
            raise InputError("--lr is 0, so nothing would be learnt. Give a rate above 0.")
        if self.seed >= 2**32:
            raise InputError(f"--seed is {self.seed}. Give a number under {2**32}.")
        if self.tensorboard:  # now, and not after the images have been prepared
            import_extra("tensorboard", "tensorboard", "--tensorboard")
        # A verb's settings may inherit other groups of flags that check themselves too.
        getattr(super(), "__post_init__", lambda: None)()


@dataclass(frozen=True, kw_only=True)
class TrainingFlags(LoopFlags):
    """The flags that `fit` and `pretrain` share."""

    stop_gradient: bool = True
    """SimSiam's stop-gradient. Without it, the outputs collapse."""
    overwrite: bool = False
    """Start again in a run folder that has other settings."""
