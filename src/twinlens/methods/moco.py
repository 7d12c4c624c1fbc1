"""MoCo v1: He et al., "Momentum Contrast for Unsupervised Visual Representation Learning", 2020.
MoCo v2: Chen et al., "Improved Baselines with Momentum Contrastive Learning", 2020.

A query must match its own key against a queue of earlier keys. Keys come from a slowly moving
copy of the network, which keeps the queue consistent. v2 differs only in its settings: a hidden
layer in the head, stronger views and a cosine schedule.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import cross_entropy, normalize

from twinlens.core.settings.methods import MoCoV1Settings
from twinlens.core.settings.views import View
from twinlens.core.system import console, distributed
from twinlens.encoders.batch_norm import BatchNormBy, batch_norms
from twinlens.methods.base import (
    Batch,
    Method,
    Outputs,
    hidden_layers,
    in_full_precision,
    linear_relu,
    make_teacher,
    update_teacher,
)

Encode = Callable[[Tensor, Tensor | None], Tensor]
LEAST_GROUP = 2  # images


class MoCo(Method):
    synchronised_batch_norm = False
    random_count = 1  # the image's place in the shuffle
    queue: Tensor
    queue_position: Tensor

    def __init__(self, encoder: nn.Module, views: Sequence[View], settings: MoCoV1Settings) -> None:
        super().__init__(encoder, views)
        self.settings = settings
        hidden, width = hidden_layers(encoder, settings, linear_relu)
        self.projector = nn.Sequential(*hidden, nn.Linear(width, settings.output_width))
        self.key_encoder = make_teacher(encoder)
        self.key_projector = make_teacher(self.projector)
        keys = normalize(torch.randn(settings.queue_size, settings.output_width))
        self.register_buffer("queue", keys)
        self.register_buffer("queue_position", torch.zeros((), dtype=torch.long))
        self.groups = settings.batch_norm_groups if batch_norms(encoder) else 1
        normalise_in_groups(self.encoder, self.groups)
        normalise_in_groups(self.key_encoder, self.groups)

    def check_batch(self, images_at_once: int) -> None:
        if self.groups > 1 and images_at_once < 2 * LEAST_GROUP:
            console.warn(
                f"{images_at_once} images at once are too few for MoCo to shuffle, so batch norm "
                f"gives each key away. Raise --batch-size or --micro-batch to {2 * LEAST_GROUP}."
            )

    def before_step(self, step: int, ema: float) -> None:
        update_teacher(self.key_encoder, self.encoder, ema)
        update_teacher(self.key_projector, self.projector, ema)

    def forward(self, batch: Batch) -> Outputs:
        # Shuffling BN: a query and its key are normalised among different images. Otherwise the
        # statistics that they share would give the positive away.
        queries = self.projector(self.encoder(batch.views[0], batch.keep[0]))
        encode: Encode = self.key_encoder
        if self.groups > 1:
            encode = partial(shuffled, encode, random=batch.random)
        with torch.no_grad():
            keys = self.key_projector(encode(batch.views[1], batch.keep[1]))
        return {"queries": queries, "keys": keys}

    def loss(self, outputs: Outputs) -> Tensor:
        return moco_loss(**outputs, queue=self.queue, temperature=self.settings.temperature)

    def after_step(self, outputs: Outputs, ema: float) -> None:
        """Overwrite the oldest keys. The queue need not be a multiple of the batch."""
        size = len(self.queue)
        keys = normalize(outputs["keys"][-size:])
        rows = (self.queue_position + torch.arange(len(keys), device=keys.device)) % size
        self.queue[rows] = keys
        self.queue_position.add_(len(keys)).remainder_(size)


@in_full_precision
def moco_loss(queries: Tensor, keys: Tensor, queue: Tensor, *, temperature: float = 0.2) -> Tensor:
    """MoCo v1's and v2's InfoNCE, in one direction.

    `queries` and `keys` are (B, d). `queue` is (K, d): earlier keys, already of unit length.
    """
    logits = moco_logits(queries, keys, queue, temperature)
    return cross_entropy(logits, logits.new_zeros(len(logits), dtype=torch.long))


def moco_logits(queries: Tensor, keys: Tensor, queue: Tensor, temperature: float) -> Tensor:
    """(B, 1 + K), with the positive first."""
    queries, keys = normalize(queries), normalize(keys.detach())
    positive = (queries * keys).sum(dim=1, keepdim=True)
    return torch.cat([positive, queries @ queue.detach().T], dim=1) / temperature


def normalise_in_groups(network: nn.Module, groups: int) -> None:
    """From now on, in training, the batch of all processes is normalised in `groups` parts.

    The authors got this from running on eight GPUs (§3.3). The parts are the same for every number
    of processes that divides theirs. A small batch gets fewer, of at least two images.
    """
    for layer in batch_norms(network):
        layer.forward = partial(_grouped_forward, layer, groups)  # type: ignore[method-assign]


def shuffled(encode: Encode, view: Tensor, keep: Tensor | None, random: Any) -> Tensor:
    """`encode(view, keep)` without gradients, while the whole batch is sorted by `random`."""
    lengths = distributed.gather_objects(len(view))
    start = sum(lengths[: distributed.rank()])
    own = slice(start, start + len(view))
    order = distributed.gather_rows(random[:, 0], lengths).argsort()
    taken, returned = order[own], order.argsort()[own]
    with torch.no_grad():
        view = distributed.gather_rows(view, lengths)[taken]
        keep = None if keep is None else distributed.gather_rows(keep, lengths)[taken]
        return distributed.gather_rows(encode(view, keep), lengths)[returned]


@torch.compiler.disable
def _grouped_forward(layer: nn.Module, groups: int, x: Tensor) -> Tensor:
    own = max(min(groups // distributed.count(), len(x) // LEAST_GROUP), 1)
    if not layer.training or own == 1:
        return type(layer).forward(layer, x)
    with BatchNormBy(partial(_in_groups, own)):
        return type(layer).forward(layer, x)


def _in_groups(groups: int, x: Tensor, *averages: Tensor | None, **options: Any) -> Tensor:
    """The running averages follow the mean of the groups', as in the authors' notebook."""

    def for_each_group(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.repeat(groups)

    means, variances = map(for_each_group, averages)
    if len(x) % groups or x.is_cpu:
        cuts, parts = [len(x) * number // groups for number in range(1, groups)], []
        for number, part in enumerate(x.tensor_split(cuts)):
            own = slice(number * x.shape[1], (number + 1) * x.shape[1])
            # Through .data, since autograd would take one group's update for a change to another's.
            m, v = (None if each is None else each.data[own] for each in (means, variances))
            parts.append(functional.batch_norm(part, m, v, **options))
        normalised = torch.cat(parts)
    else:  # a GPU wants few calls, so each group's channels become channels of their own
        last = x.movedim(1, -1).unflatten(0, (groups, -1))  # (groups, n, ..., C)
        wide = last.movedim(0, -2).flatten(-2).movedim(-1, 1)
        affine: Any = {name: for_each_group(options[name]) for name in ("weight", "bias")}
        wide = functional.batch_norm(wide, means, variances, **options | affine)
        last = wide.movedim(1, -1).unflatten(-1, (groups, -1)).movedim(-2, 0)
        normalised = last.flatten(0, 1).movedim(-1, 1)
    for average, by_group in zip(averages, (means, variances), strict=True):
        if average is not None and by_group is not None and options["momentum"]:
            torch.mean(by_group.view(groups, -1), dim=0, out=average)
    return normalised
