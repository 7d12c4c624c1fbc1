"""Randomness as a function of (seed, step, sample).

There is no generator to save, and a sample gets the same numbers whichever process or
micro-batch handles it.
"""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch


@dataclass(frozen=True)
class Randomness:
    """Random numbers for some samples of one step. Asking twice gives the same numbers."""

    seed: int
    step: int
    samples: np.ndarray
    """(B,) positions in the step's whole batch."""
    stream: int = 0

    def fork(self, number: int) -> Self:
        """Numbers independent of these and of every other fork's."""
        return replace(self, stream=derived_seed(self.stream, number))

    def uniform(self, count: int) -> np.ndarray:
        """(B, count) float64 in [0, 1)."""
        key = np.uint64(derived_seed(self.seed, self.step, self.stream))
        per_sample = _mix(key ^ _mix(np.asarray(self.samples).astype(np.uint64)))
        bits = _mix(per_sample[:, None] + np.arange(count, dtype=np.uint64))
        return (bits >> np.uint64(11)) * 2.0**-53


def derived_seed(*numbers: int) -> int:
    """A 63-bit seed that depends on all the numbers and on their order."""
    state = np.zeros(1, np.uint64)
    for number in numbers:
        state = _mix(state ^ np.uint64(number % 2**64))
    return int(state[0]) >> 1


def step_generator(seed: int, step: int) -> torch.Generator:
    """A CPU generator for draws that concern a step's whole batch."""
    return torch.Generator().manual_seed(derived_seed(seed, step))


def steps_per_epoch(image_count: int, batch_size: int) -> int:
    """As in the papers' code, an epoch leaves out its last, incomplete batch."""
    return max(image_count // batch_size, 1)


def batch_indices(seed: int, step: int, batch_size: int, image_count: int) -> np.ndarray:
    """(batch_size,) rows of the image set. A set smaller than the batch is repeated."""
    epoch, position = divmod(step, steps_per_epoch(image_count, batch_size))
    order = _epoch_order(seed, epoch, image_count)
    return np.resize(order[position * batch_size : (position + 1) * batch_size], batch_size)


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, image_count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(image_count)


def _mix(state: np.ndarray) -> np.ndarray:
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
