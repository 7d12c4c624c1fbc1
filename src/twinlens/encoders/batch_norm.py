"""Batch norm computed another way: over all processes, or leaving its averages alone."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules._functions import SyncBatchNorm as CudaBatchNorm
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from twinlens.core.system import distributed


@contextmanager
def replaced_forward(layers: Sequence[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """`forward` gets the layer first. The layers stay what they are, so subclasses work."""
    for layer in layers:
        layer.forward = functools.partial(forward, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


class BatchNormBy(TorchFunctionMode):
    """Within it, `own(x, mean, variance, **options)` stands for `functional.batch_norm`. A layer
    that does more, such as timm's with an activation, still does the rest."""

    def __init__(self, own: Callable[..., Tensor]) -> None:
        super().__init__()
        self._own = own

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (self._own if func is functional.batch_norm else func)(*args, **(kwargs or {}))


@contextmanager
def unchanged_averages(network: nn.Module) -> Iterator[None]:
    """For a pass that repeats another: the running averages must see each batch once."""
    layers = [layer for layer in batch_norms(network) if layer.num_batches_tracked is not None]
    before = [(layer.momentum, layer.num_batches_tracked) for layer in layers]
    for layer in layers:
        layer.momentum, layer.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for layer, (momentum, batches) in zip(layers, before, strict=True):
            layer.momentum, layer.num_batches_tracked = momentum, batches


def synchronised(network: nn.Module) -> AbstractContextManager[None]:
    """Within the block, every batch norm in training takes its statistics over all processes."""
    layers = batch_norms(network) if distributed.count() > 1 else []
    return replaced_forward(layers, _synchronised_forward)


@torch.compiler.disable
def _synchronised_forward(layer: nn.Module, *inputs: Any, **options: Any) -> Tensor:
    with BatchNormBy(_batch_norm):
        return type(layer).forward(layer, *inputs, **options)


def _batch_norm(x: Tensor, *averages: Any, **options: Any) -> Tensor:
    weight, bias, eps, momentum = (options[name] for name in ("weight", "bias", "eps", "momentum"))
    arguments = (x, weight, bias, *averages, eps, momentum)
    if not options["training"]:
        return functional.batch_norm(x, *averages, **options)
    if x.is_cuda:
        return CudaBatchNorm.apply(*arguments, torch.distributed.group.WORLD, distributed.count())
    return _HostBatchNorm.apply(*arguments)


class _HostBatchNorm(torch.autograd.Function):
    """torch's SyncBatchNorm has kernels for GPUs only. This exchanges the same sums."""

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_variance: Tensor | None,
        eps: float,
        momentum: float,
    ) -> Tensor:
        exact = torch.promote_types(x.dtype, torch.float32)
        own_mean, own_variance = torch.batch_norm_update_stats(x.to(exact), None, None, 0.0)
        # In float64, the mean square minus the squared mean loses nothing that matters.
        mean, variance = own_mean.double(), own_variance.double()
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        sums *= x.numel() // x.shape[1]
        torch.distributed.all_reduce(sums)
        count, mean = sums[0], sums[1] / sums[0]
        variance = (sums[2] / count - mean**2).clamp(min=0)
        count, mean, variance = count.to(exact), mean.to(exact), variance.to(exact)
        if running_mean is not None and running_variance is not None:
            running_mean.lerp_(mean, momentum)
            running_variance.lerp_(variance * count / (count - 1), momentum)
        context.save_for_backward(x, weight, mean, variance, count)
        context.eps = eps
        return functional.batch_norm(x, mean, variance, weight, bias, False, 0.0, eps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance, count = context.saved_tensors
        axes, channels = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
        inverse_std = (variance + context.eps).rsqrt()
        normalised = (x - mean.view(channels)).mul_(inverse_std.view(channels))
        for_weight = (gradient * normalised).sum(axes)
        for_bias = gradient.sum(axes, dtype=mean.dtype)
        sums = torch.stack([for_weight, for_bias])
        torch.distributed.all_reduce(sums)
        slope, level = (part.view(channels) for part in sums / count)
        scale = inverse_std if weight is None else inverse_std * weight
        for_x = normalised.mul_(-slope).add_(gradient).sub_(level).mul_(scale.view(channels))
        _, weight_learns, bias_learns, *rest = context.needs_input_grad
        learnt = (for_weight if weight_learns else None, for_bias if bias_learns else None)
        return for_x.to(x.dtype), *learnt, *[None] * len(rest)
