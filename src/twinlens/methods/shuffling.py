"""Batch norm in groups, which MoCo's authors got from running on eight GPUs (MoCo, §3.3)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from twinlens.core.system import distributed
from twinlens.data.augment.transfer import to_device
from twinlens.encoders.patching import BatchNormBy, batch_norms

Encode = Callable[[Tensor, Tensor | None], Tensor]
LEAST_GROUP = 2  # images


def normalise_in_groups(network: nn.Module, groups: int) -> None:
    """From now on, in training, the batch of all processes is normalised in `groups` parts.

    The parts are the same for every number of processes that divides theirs. A small batch gets
    fewer, of at least two images.
    """
    for layer in batch_norms(network):
        layer.forward = partial(_grouped_forward, layer, groups)  # type: ignore[method-assign]


def shuffled(encode: Encode, view: Tensor, keep: Tensor | None, seed: int) -> Tensor:
    """`encode(view, keep)` without gradients, while the whole batch is in a random order."""
    lengths = distributed.gather_objects(len(view))
    start = sum(lengths[: distributed.rank()])
    own = slice(start, start + len(view))
    order = torch.randperm(sum(lengths), generator=torch.Generator().manual_seed(seed)).numpy()
    taken, returned = (to_device(rows[own], view.device) for rows in (order, order.argsort()))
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


def _in_groups(
    groups: int,
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The running averages follow the mean of the groups', as in the authors' notebook."""

    def for_each_group(values: Tensor | None) -> Tensor | None:
        return None if values is None else values.repeat(groups)

    means, variances = for_each_group(mean), for_each_group(variance)
    if len(x) % groups or x.is_cpu:
        cuts, parts = [len(x) * number // groups for number in range(1, groups)], []
        for number, part in enumerate(x.tensor_split(cuts)):
            own = slice(number * x.shape[1], (number + 1) * x.shape[1])
            # Through .data, since autograd would take one group's update for a change to another's.
            m, v = (None if each is None else each.data[own] for each in (means, variances))
            parts.append(functional.batch_norm(part, m, v, weight, bias, training, momentum, eps))
        normalised = torch.cat(parts)
    else:  # a GPU wants few calls, so each group's channels become channels of their own
        last = x.movedim(1, -1).unflatten(0, (groups, -1))  # (groups, n, ..., C)
        wide = last.movedim(0, -2).flatten(-2).movedim(-1, 1)
        weights, biases = for_each_group(weight), for_each_group(bias)
        wide = functional.batch_norm(
            wide, means, variances, weights, biases, training, momentum, eps
        )
        last = wide.movedim(1, -1).unflatten(-1, (groups, -1)).movedim(-2, 0)
        normalised = last.flatten(0, 1).movedim(-1, 1)
    for average, by_group in ((mean, means), (variance, variances)):
        if average is not None and by_group is not None and momentum:
            torch.mean(by_group.view(groups, -1), dim=0, out=average)
    return normalised
