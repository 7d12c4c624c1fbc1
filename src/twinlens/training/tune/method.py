"""How labels, and guesses on which neighbours agree, train the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import batch_indices, derived_seed
from twinlens.methods.base import Batch, Method, Outputs
from twinlens.model.spaces.space import Space, principal_axes

_NEIGHBOURS = 10
_AGREEING = 0.8  # of the neighbours, for a guess to be learnt
_OUTVOTING = 0.8  # of them, for one other answer, for a label to be set aside
_ROUNDING = 1e-6
_EVEN_AT = 200  # labels, that fill half of a batch. A few would soon be known by heart
_MOST_LABELLED = 0.75
UNKNOWN = -1
_PENALTY, _HEAD_ROUNDS = 2e-5, 60
_LEARNING_RATE = 3e-5


@dataclass(frozen=True)
class Lesson:
    """Rows are positions among the points."""

    labelled: np.ndarray
    guessed: np.ndarray
    marks: np.ndarray  # (points, classes) int8: 1, 0, or for a tag UNKNOWN
    exclusive: bool
    set_aside: int

    def batch(self, seed: int, size: int, step: int) -> np.ndarray:
        """The rows of one step."""
        labelled, guessed = self.labelled, self.guessed
        share = min(len(labelled) / (len(labelled) + _EVEN_AT), _MOST_LABELLED)
        share = max(share, len(labelled) / (len(labelled) + len(guessed)))
        first = max(round(share * size), 1)
        parts = [(labelled, first), (guessed, size - first)]
        return np.concatenate(
            [
                among[batch_indices(derived_seed(seed, number), step, count, len(among))]
                for number, (among, count) in enumerate(parts)
                if count
            ]
        )


def make_lesson(
    space: Space,
    guesses: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    unlabelled: np.ndarray,
    exclusive: bool,
    is_open: np.ndarray | bool = False,
) -> Lesson:
    """`guesses` (points, classes) and the `labels` of `rows` are bool. Those say nothing where
    a tag `is_open`.

    A label that its neighbours outvote is left out, so that a wrong one is not learnt by heart.
    """
    said = guesses.copy()
    said[rows] = np.where(is_open, guesses[rows], labels)
    neighbours = space.neighbours[:, : space.within_class(_NEIGHBOURS)]
    votes = np.zeros(said.shape, np.float32)
    for column in neighbours.T:
        votes += said[column]
    votes /= neighbours.shape[1]
    # The share of the neighbours that give the same answer, for each tag or for the one class.
    backing, against = np.where(said, votes, 1 - votes), np.where(said, 1 - votes, votes)[rows]
    if exclusive:
        backing, against = (votes * said).sum(1)[:, None], (votes[rows] * ~labels).max(1)[:, None]
    is_sure = backing >= _AGREEING - _ROUNDING
    is_sure[rows] = against < _OUTVOTING - _ROUNDING
    # Where that goes for most of a class's labels, it is the neighbours that cannot see the class.
    restored = labels & ((labels & ~is_sure[rows]).sum(axis=0) * 2 > labels.sum(axis=0))
    is_sure[rows] |= restored.any(axis=1, keepdims=True) if exclusive else restored
    set_aside = int((~is_sure[rows] & np.logical_not(is_open)).any(axis=1).sum())
    if not exclusive:
        is_sure[rows] &= np.logical_not(is_open)
    usable, marks = is_sure.sum(axis=1) > 0, np.where(is_sure, said, UNKNOWN).astype(np.int8)
    return Lesson(rows[usable[rows]], unlabelled[usable[unlabelled]], marks, exclusive, set_aside)


def optimisation(batch_size: int, lr: float | None) -> Optimisation:
    chosen = Optimisation(
        lr=_LEARNING_RATE, head_lr=3e-3, clip_norm=3.0, schedule="trapezoid", warmup_steps=8
    )
    return chosen.for_batch(batch_size, lr)


class PseudoLabelling(Method):
    """A linear head on the space that the classifier will work in. It is thrown away afterwards."""

    supervised = True
    centre: Tensor
    projection: Tensor

    def __init__(
        self,
        top: nn.Module,
        views: Sequence[View],
        features: np.ndarray,
        marks: np.ndarray,
        whitening: float,
        exclusive: bool,
    ) -> None:
        """The head starts fitted to these `features`, so that no step is spent on its mistakes."""
        super().__init__(top, views)
        centre, projection = principal_axes(features, whitening)
        self.register_buffer("centre", torch.from_numpy(centre))
        self.register_buffer("projection", torch.from_numpy(projection))
        self.exclusive = exclusive
        self.head = nn.utils.skip_init(nn.Linear, projection.shape[1], marks.shape[1])
        self._fit_head(self._points(torch.from_numpy(features)), torch.from_numpy(marks))

    def forward(self, batch: Batch) -> Outputs:
        assert batch.targets is not None
        return {"features": self.encoder(batch.views[0]), "marks": batch.targets}

    def loss(self, outputs: Outputs) -> Tensor:
        return self._loss(self._points(outputs["features"]), outputs["marks"])

    def _points(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) @ self.projection, dim=1)

    def _loss(self, points: Tensor, marks: Tensor) -> Tensor:
        logits, wanted = self.head(points), marks.clamp_min(0).float()
        if self.exclusive:
            return F.cross_entropy(logits, wanted)
        terms = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return (terms * (marks != UNKNOWN)).sum(dim=1).mean()

    @torch.enable_grad()
    def _fit_head(self, points: Tensor, marks: Tensor) -> None:
        weight, bias = (nn.init.zeros_(each) for each in self.head.parameters())
        search = torch.optim.LBFGS(
            [weight, bias], max_iter=_HEAD_ROUNDS, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            search.zero_grad()
            loss = self._loss(points, marks) + _PENALTY * weight.square().sum()
            loss.backward()
            return loss

        search.step(objective)
        search.zero_grad()
