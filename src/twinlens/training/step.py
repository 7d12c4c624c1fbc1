"""One training step, parted into what the host prepares and what the device then does alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from twinlens.core.system import distributed
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import Randomness, derived_seed
from twinlens.methods.base import Batch, Method, Momentum, Outputs
from twinlens.training.batches import BatchSource
from twinlens.training.feeding import Packet, ReadAhead
from twinlens.training.gradients import Gradients, Piece, seed_torch
from twinlens.training.optimisers import Optimiser
from twinlens.training.schedules import Rates

_METHODS_STREAM = 1  # the views' streams are 0 and its forks


class Stepped(NamedTuple):
    """Detached, and good until the next step."""

    loss: Tensor
    outputs: Outputs
    logged: dict[str, Tensor]


class Step:
    """Calling it takes an ordinary step. `Replay` takes the same one from its parts."""

    def __init__(
        self,
        method: Method,
        source: BatchSource,
        pieces: list[Piece],
        optimiser: Optimiser,
        hardware: Hardware,
        seed: int,
        reseeds: bool = True,
    ) -> None:
        """Unless it `reseeds`, no pass can be repeated, and torch's generators simply run on."""
        self.method, self.source, self.optimiser = method, source, optimiser
        self.device, self.ahead = hardware.device, ReadAhead(self.read, hardware.device)
        self._pieces, self._seed, self._reseeds = pieces, seed, reseeds
        self._gradients = Gradients(method, pieces, hardware, optimiser.scaler.scale)
        self._share = torch.zeros((), device=self.device)

    def __call__(self, step: int, rates: Rates) -> Stepped:
        return self.run(step, self.set_rates(rates), partial(self._fetched, step))

    def read(self, step: int, piece: int = 0) -> Packet:
        return self.packed(step, self._pieces[piece].own_rows)

    def packed(self, step: int, rows: slice) -> Packet:
        arrays = self.source.arrays(step, rows)
        if count := self.method.random_count:
            places = np.arange(rows.start, rows.stop)
            arrays["random"] = Randomness(self._seed, step, places, _METHODS_STREAM).integers(count)
        return Packet(arrays, self.device)

    def batch(self, packet: Packet, step: int) -> Batch:
        with self.source.waiting:
            sent = packet.sent(self.device)
        return self.source.batch(packet.opened(sent), step)

    def set_rates(self, rates: Rates) -> Momentum:
        self.optimiser.set_rates(rates)
        ema = Momentum(rates.ema)
        ema.share = self._share.fill_(1 - rates.ema)
        return ema

    def reseed(self, step: int, piece: int = 0) -> None:
        """Dropout then draws the same when a pass is repeated, and when the run is resumed."""
        if self._reseeds:
            seed_torch(derived_seed(self._seed, step, piece, distributed.rank()), self.device)

    def run(self, step: int, ema: Momentum, batch_of: Callable[[int], Batch]) -> Stepped:
        """The device's part. `batch_of` takes the number of a piece."""
        with torch.no_grad():
            self.method.before_step(step, ema)
        loss, outputs = self._gradients(batch_of)
        self.optimiser.step()
        with torch.no_grad():
            self.method.after_step(outputs, ema)
        return Stepped(loss, outputs, dict(self.method.logged))

    def _fetched(self, step: int, piece: int) -> Batch:
        with self.source.waiting:
            packet = self.ahead(step, piece)
        batch = self.batch(packet, step)
        self.reseed(step, piece)
        return batch
