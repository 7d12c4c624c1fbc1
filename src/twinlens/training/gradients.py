"""The loss and gradients of a step's whole batch, however it is cut into processes and passes.

Every process gathers all outputs and computes the same loss. Micro-batches use gradient caching
(Gao, Zhang, Han and Callan, 2021): outputs first, without a graph; then the loss's gradient for
each output; then every micro-batch again, to carry those gradients into the weights.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from twinlens.core.system import distributed
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.batch_norm import unchanged_averages
from twinlens.errors import InputError
from twinlens.methods.base import Batch, Method, Outputs

Batches = Callable[[int], Batch]  # by the piece's number. Asked again, it gives the same


@dataclass(frozen=True)
class Piece:
    """One micro-batch."""

    own_rows: slice
    """This process's rows of the whole batch."""
    lengths: list[int]
    """Every process's number of rows."""


def cut_batch(batch_size: int, micro_batch: int | None) -> list[Piece]:
    """Micro-batches of near-equal size, each shared among the processes."""
    count = math.ceil(batch_size / (micro_batch or batch_size))
    count = min(count, max(batch_size // 2, 1))  # batch norm cannot take one image alone
    if batch_size // count < distributed.count():
        flag = "--batch-size" if count == 1 else "--micro-batch"
        raise InputError(
            f"{batch_size // count} images at once cannot be shared among {distributed.count()} "
            f"processes. Raise {flag}, which counts over all of them, or start fewer."
        )
    pieces = []
    for start, stop in pairwise(batch_size * number // count for number in range(count + 1)):
        shares = [distributed.share(stop - start, rank) for rank in range(distributed.count())]
        own = shares[distributed.rank()]
        lengths = [share.stop - share.start for share in shares]
        pieces.append(Piece(slice(start + own.start, start + own.stop), lengths))
    return pieces


class Gradients:
    """Calling it leaves a step's gradients on the method's parameters."""

    def __init__(
        self,
        method: Method,
        pieces: list[Piece],
        hardware: Hardware,
        scale: Callable[[Tensor], Tensor],
    ) -> None:
        self._method, self._pieces, self._hardware, self._scale = method, pieces, hardware, scale
        self._trainable = [weight for weight in method.parameters() if weight.requires_grad]
        self._averaged: Any = _Weights(self._trainable)
        if distributed.count() > 1:
            # Looking for unused parameters also stops DDP from rearranging its buckets after the
            # first step, which would change the order of its sums in a resumed run.
            self._averaged = DistributedDataParallel(
                self._averaged, find_unused_parameters=True, init_sync=False
            )

    def __call__(self, batches: Batches) -> tuple[Tensor, Outputs]:
        """The loss and the outputs: detached, and for the whole batch in its own order."""
        numbers = range(len(self._pieces))
        if len(numbers) == 1 or self._method.supervised:
            losses, parts = zip(*(self._add(batches, number) for number in numbers), strict=True)
            loss, outputs = torch.stack(losses).sum(), _joined(parts)
        else:
            loss, outputs = self._by_caching(batches, numbers)
        return loss.detach(), {name: rows.detach() for name, rows in outputs.items()}

    def _add(self, batches: Batches, number: int) -> tuple[Tensor, Outputs]:
        sizes = [sum(piece.lengths) for piece in self._pieces]
        outputs: Outputs = {}

        def compute_loss() -> Tensor:
            outputs.update(self._gathered(batches, number))
            return sizes[number] / sum(sizes) * self._method.loss(outputs)

        with self._averaging_last(number):
            loss = self._averaged(compute_loss)
            self._scale(loss).backward()
        return loss, outputs

    def _by_caching(self, batches: Batches, numbers: range) -> tuple[Tensor, Outputs]:
        with torch.no_grad(), unchanged_averages(self._method):
            outputs = _joined([self._gathered(batches, number) for number in numbers])
        varied = {name: rows for name, rows in outputs.items() if rows.is_floating_point()}
        for rows in varied.values():
            rows.requires_grad_()
        loss = self._method.loss(outputs)
        found = torch.autograd.grad(
            self._scale(loss), [*varied.values(), *self._trainable], allow_unused=True
        )
        cached = dict(zip(varied, found, strict=False))
        # Parameters of the loss itself, such as prototypes, join the last pass to be averaged.
        direct = list(zip(self._trainable, found[len(varied) :], strict=True))

        def surrogate(number: int) -> Tensor:
            """A sum whose gradient for each output is the cached one."""
            again, rows = self._forward(batches, number), self._pieces[number].own_rows
            terms = [
                (again[name] * gradient[rows]).sum() * distributed.count()
                for name, gradient in cached.items()
                if gradient is not None
            ]
            if number == numbers[-1]:
                terms += [(weight * each).sum() for weight, each in direct if each is not None]
            return torch.stack(terms).sum()

        for number in numbers:
            with self._averaging_last(number):
                self._averaged(partial(surrogate, number)).backward()
        return loss, outputs

    def _forward(self, batches: Batches, number: int) -> Outputs:
        batch = batches(number)
        with self._hardware.autocast():
            outputs = self._method(batch)
        _check(outputs, len(batch.indices), self._method)
        halves = (torch.float16, torch.bfloat16)
        return {name: x.float() if x.dtype in halves else x for name, x in outputs.items()}

    def _gathered(self, batches: Batches, number: int) -> Outputs:
        outputs, lengths = self._forward(batches, number), self._pieces[number].lengths
        return {name: distributed.gather_rows(rows, lengths) for name, rows in outputs.items()}

    def _averaging_last(self, number: int) -> AbstractContextManager[None]:
        is_last = number == len(self._pieces) - 1
        return nullcontext() if is_last else getattr(self._averaged, "no_sync", nullcontext)()


class _Weights(nn.Module):
    """What DistributedDataParallel wraps: the trainable parameters, and any scalar made of them."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        # DDP warns when told to look for unused parameters and there is none.
        self.weights = nn.ParameterList([*weights, nn.Parameter(weights[0].new_zeros(1))])

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


def _check(outputs: Outputs, images: int, method: Method) -> None:
    where = f"{type(method).__name__}.forward"
    if not isinstance(outputs, dict) or not outputs:
        raise InputError(f"{where} returned {type(outputs).__name__}. Return a dict of tensors.")
    for name, rows in outputs.items():
        if not isinstance(rows, Tensor) or rows.shape[:1] != (images,):
            raise InputError(
                f"{where} returned {name} without one row for each of the {images} images. "
                "Put the image first; twinlens.methods.base.by_image does so for stacked views."
            )


def _joined(parts: Sequence[Outputs]) -> Outputs:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def seed_torch(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def forked_generators(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Draw from `seed`, or from where they stand, and give the caller's back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if seed is not None:
            seed_torch(seed, device)
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
