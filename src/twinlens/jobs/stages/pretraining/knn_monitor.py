"""Following an encoder's kNN accuracy while it trains."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from twinlens.data.augment.transfer import to_device
from twinlens.data.cache.preparing import prepare
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.jobs.stages.pretraining.setup import Setup
from twinlens.methods.base import Method
from twinlens.training.evaluate.knn import knn_votes


class KnnMonitor:
    """An observer of the training loop. It decodes the two labelled sets once, into `folder`."""

    def __init__(
        self, setup: Setup, method: Method, saved: Encoder, steps_per_epoch: int, folder: Path
    ) -> None:
        """`saved` is the method's encoder, with the features that the model will give."""
        self._setup, self._encoder, self._head, self._sets = setup, saved, None, []
        if setup.settings.knn_reads == "outputs":
            self._encoder, self._head = saved.with_spec(pooling="cls"), method.result_head
            if self._head is None:
                raise InputError(
                    "--knn-reads outputs needs the method to have a projector or a result_head."
                )
        self._asked_steps = {epoch * steps_per_epoch for epoch in setup.settings.knn_epochs}
        for labelled in setup.knn_sets or ():
            cache = folder / labelled.flag.removeprefix("--")
            prepared = prepare(labelled.images, cache, [setup.preprocessing], setup.settings)
            labels = labelled.as_prepared(prepared.images, prepared.skipped).labels
            self._sets.append((FromCache(prepared.pixels[0].read, np.arange(len(labels))), labels))
        self._by_step = {0: self._measure()}

    def __call__(self, done: int, steps: int) -> dict[str, float] | None:
        every = self._setup.settings.knn_every or max(steps // 10, 1)
        is_due = done in self._asked_steps if self._asked_steps else done % every == 0
        return {"knn_accuracy": self.accuracy(done)} if is_due or done == steps else None

    def accuracy(self, step: int) -> float:
        """As measured at that step, or else now."""
        if step not in self._by_step:
            self._by_step[step] = self._measure()
        return self._by_step[step]

    def _measure(self) -> float:
        (learnt, labels), (scored, truth) = self._sets
        temperature = self._setup.recipe.knn_temperature
        votes = knn_votes(self._read(learnt), labels, self._read(scored), temperature=temperature)
        return float((votes.argmax(dim=1).cpu().numpy() == truth).mean())

    @torch.no_grad()
    def _read(self, pixels: FromCache) -> Tensor:
        hardware = self._setup.hardware
        features = to_device(embed_while_training(self._encoder, pixels, hardware), hardware.device)
        if self._head is None:
            return features
        return copy.deepcopy(self._head).to(hardware.device).eval()(features)
