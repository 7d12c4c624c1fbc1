"""The protocols on frozen features: kNN, the quick probe, and MSN's low-shot and masking tests."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch import Tensor

from twinlens.core.settings.views import View
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep
from twinlens.data.images.preprocessing import PixelBatch
from twinlens.encoders.embedding import Network
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, run_frozen
from twinlens.errors import InputError
from twinlens.model.spaces.space import unit

Array = np.ndarray | Tensor
TEMPERATURE = 0.07  # the papers use 0.1 on CIFAR
_CHUNK = 4096  # rows of each set compared at once: 64 MB of similarities
_PENALTIES = (1.0, 0.1, 0.01, 1e-3, 1e-4)  # for standardised features of about unit length
_UNTUNED_PENALTY = 0.01
_HELD_OUT = 5  # one row in this many
_LEAST_HELD_OUT = 50  # fewer would choose the penalty by chance
SPLITS = 3
# The authors' script has 0.00025, but they report that ViT-S needs this for the paper's figure.
LOW_SHOT_PENALTY = 0.075


def neighbours_for(labels: Array) -> int:
    """The papers' 200 for classes as large as CIFAR-100's. In smaller ones most would be of other
    classes, so DINO's 20, or fewer still."""
    size = np.median(np.unique(torch.as_tensor(labels).cpu().numpy(), return_counts=True)[1])
    return 200 if size >= 500 else int(np.clip(0.4 * size, 1, 20))


def knn_votes(
    train_features: Array,
    train_labels: Array,
    test_features: Array,
    *,
    k: int | None = None,
    temperature: float = TEMPERATURE,
) -> Tensor:
    """The logarithm of each class's votes, (test rows, classes), on the test features' device.

    Each of the k nearest training rows by cosine votes exp(cosine / temperature) for its label,
    a whole number from 0 (InstDisc, section 3.4). Logarithms keep any temperature from overflowing.
    """
    train, test = torch.as_tensor(train_features), torch.as_tensor(test_features)
    test = test.to(torch.promote_types(test.dtype, torch.float32))
    labels = torch.as_tensor(train_labels).to(test.device, torch.int64)
    classes, k, votes = int(labels.max()) + 1, k or neighbours_for(labels), []
    with torch.no_grad(), torch.autocast(test.device.type, enabled=False):
        for queries in test.split(_CHUNK):
            cosines, rows = _nearest(F.normalize(queries, dim=1), train, k)
            logits = cosines / temperature
            largest = logits[:, :1]
            sums = logits.new_zeros(len(queries), classes)
            votes.append(
                sums.scatter_add_(1, labels[rows], (logits - largest).exp()).log() + largest
            )
    return torch.cat(votes)


def _nearest(queries: Tensor, train: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Cosines, largest first, and rows of each unit query's neighbours, both (queries, ≤ k)."""
    cosines = queries.new_empty(len(queries), 0)
    rows = cosines.long()
    for start in range(0, len(train), _CHUNK):
        chunk = F.normalize(train[start : start + _CHUNK].to(queries), dim=1)
        best = (queries @ chunk.T).topk(min(k, len(chunk)), dim=1)
        cosines = torch.cat([cosines, best.values], dim=1)
        cosines, kept = cosines.topk(min(k, cosines.shape[1]), dim=1)
        rows = torch.cat([rows, best.indices + start], dim=1).gather(1, kept)
    return cosines, rows


@dataclass(frozen=True)
class Logistic:
    weight: np.ndarray  # (classes, d)
    bias: np.ndarray  # (classes,)
    penalty: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Logits, (rows, classes)."""
        return features @ self.weight.T + self.bias


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, penalty: float, *, intercept: bool
) -> Logistic:
    """Minimises Σ cross-entropy + penalty · ½‖W‖²."""
    # For two classes scikit-learn fits only w₁ − w₀, whose squared norm is twice ‖W‖².
    is_binary = labels.max() == 1
    model = LogisticRegression(
        C=(2 if is_binary else 1) / penalty, fit_intercept=intercept, tol=1e-6, max_iter=300
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # MSN, too, stops at 300 passes
        warnings.filterwarnings("ignore", "The number of unique classes")  # one label per class
        model.fit(features, labels)
    shares = np.array([-0.5, 0.5] if is_binary else [1], features.dtype)
    return Logistic(shares[:, None] * model.coef_, shares * model.intercept_, penalty)


def quick_probe(features: np.ndarray, labels: np.ndarray, seed: int = 0) -> Logistic:
    """With the penalty that does best on a held-out fifth.

    It is fitted to standardised features, so their scale and offset do not matter.
    """
    centre, spread = features.mean(axis=0), features.std(axis=0, dtype=np.float64)
    # A channel that is all but dead in training must not drown the others in testing.
    scale = np.maximum(spread, 0.05 * spread.mean() or 1) * len(spread) ** 0.5
    standard = (features - centre) / scale.astype(features.dtype)
    fitted = fit_logistic(standard, labels, _best_penalty(standard, labels, seed), intercept=True)
    weight = fitted.weight / scale
    return Logistic(weight, fitted.bias - weight @ centre, fitted.penalty)


def _best_penalty(features: np.ndarray, labels: np.ndarray, seed: int) -> float:
    random, held = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: len(members) // _HELD_OUT]] = True
    if held.sum() < _LEAST_HELD_OUT:
        return _UNTUNED_PENALTY
    correct = []
    with console.progress("Choosing the penalty", len(_PENALTIES)) as bar:
        for penalty in _PENALTIES:
            logits = fit_logistic(features[~held], labels[~held], penalty, intercept=True)
            correct.append((logits(features[held]).argmax(axis=1) == labels[held]).sum())
            bar.advance()
    return _PENALTIES[int(np.argmax(correct))]


def low_shot_scores(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, penalty: float = LOW_SHOT_PENALTY
) -> np.ndarray:
    """Logits (test rows, classes), from minimising Σ cross-entropy + penalty · ½‖W‖²."""
    return fit_logistic(_unit(train), labels, penalty, intercept=False)(_unit(test))


def draw_split(
    labels: np.ndarray, classes: Sequence[str], shots: int | float, seed: int, split: int
) -> np.ndarray:
    """Sorted rows: `shots` of each class, or that share of it and at least one."""
    random, rows = np.random.default_rng([seed, split]), []
    for number, name in enumerate(classes):
        members = np.flatnonzero(labels == number)
        count = shots if isinstance(shots, int) else max(1, round(shots * len(members)))
        if count > len(members):
            raise InputError(
                f"--shots is {shots}, but --train has only {len(members)} of the class {name}. "
                "Ask for fewer, or for a percentage."
            )
        rows.append(random.permutation(members)[:count])
    return np.sort(np.concatenate(rows))


def _unit(features: np.ndarray) -> np.ndarray:
    """As in the authors' code, each vector loses its own mean, not the set's."""
    return normalize(features - features.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class MaskedLikeness:
    """How far features move when patches are dropped (MSN, Tables 15 and 16)."""

    cosine: float
    """The mean cosine between an image's features with and without its mask, as in the paper."""
    centred_cosine: float
    """The same after the whole images' mean is taken off, which a collapsed encoder cannot fake."""

    @classmethod
    def of(cls, whole: np.ndarray, masked: np.ndarray) -> "MaskedLikeness":
        def about(centre: np.ndarray | float) -> float:
            return float((unit(whole - centre) * unit(masked - centre)).sum(axis=1).mean())

        return cls(about(0.0), about(whole.mean(axis=0)))


def through_masks(
    frozen: Sequence[Encoder], hardware: Hardware, ratio: float, seed: int
) -> Network:
    """Each frozen encoder on its own size of the pixels. Each image has its own mask."""

    def network(read: PixelBatch) -> list[np.ndarray]:
        randomness, found = Randomness(seed, 0, read.positions), []
        for encoder, pixels in zip(frozen, read.pixels, strict=True):
            view = View(pixels.shape[1], mask_ratio=ratio)
            keep = make_keep(view, encoder.patch_size, randomness, hardware.device)
            features = run_frozen(encoder, as_images(pixels, hardware), hardware, keep)
            found.append(features.cpu().numpy())
        return [np.hstack(found)]

    return network
