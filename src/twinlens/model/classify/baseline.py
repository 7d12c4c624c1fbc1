"""What a capable person does with a frozen encoder: logistic regression on its class token."""

from collections.abc import Sequence

import numpy as np

from twinlens.model.classify.linear import LinearHead
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import unit
from twinlens.model.splitting import HeldFold

_INVERSE_PENALTY = 30


class Baseline(LinearHead):
    """What a capable person does with a frozen encoder: logistic regression on its class token."""

    @classmethod
    def fit(cls, tokens: np.ndarray, targets: np.ndarray, class_count: int) -> "Baseline":
        """Scaled so that a labelled image's class leads by 1 on average, as in the ridge."""
        from sklearn.linear_model import LogisticRegression

        weight = np.zeros((class_count, tokens.shape[1]), np.float32)
        bias = np.full(class_count, -1, np.float32)  # stays for a class without labels
        present, places = np.unique(targets, return_inverse=True)
        if len(present) > 1:
            # scikit-learn warns of classes with one label. Each twice is the same fit, in silence.
            copies = 2 if 2 * len(present) > len(targets) else 1
            model = LogisticRegression(
                C=_INVERSE_PENALTY / copies, max_iter=500, class_weight="balanced"
            ).fit(np.tile(tokens, (copies, 1)), np.tile(targets, copies))
            slopes, offsets = model.coef_, model.intercept_
            if len(present) == 2:
                slopes, offsets = np.vstack([-slopes, slopes]), np.append(-offsets, offsets)
            logits = tokens @ slopes.T + offsets
            own = logits[np.arange(len(places)), places].mean()
            lead = max((own - logits.mean()) * len(present) / (len(present) - 1), 1e-3)
            weight[present], bias[present] = slopes / lead, offsets / lead
        else:
            bias[present] = 0
        return cls(weight, bias)


def baseline_scores(
    start: Features, rows: np.ndarray, answers: np.ndarray, count: int, embeddings: np.ndarray
) -> np.ndarray:
    """(n, count) for `embeddings`, from the `answers` at `rows`: positions among `count` classes
    (l,), or tags (l, count), each of which then applies from 0."""
    labelled, tokens = (class_tokens(start, each) for each in (start.read(rows), embeddings))
    if answers.ndim == 1:
        return Baseline.fit(labelled, answers, count).scores(tokens)
    fitted = (Baseline.fit(labelled, marks.astype(int), 2) for marks in answers.T)
    return np.hstack([np.diff(each.scores(tokens)) for each in fitted])


def held_out_baseline(
    start: Features,
    rows: np.ndarray,
    answers: np.ndarray,
    count: int,
    asked: np.ndarray,
    folds: Sequence[HeldFold],
) -> np.ndarray:
    """The same for the points `asked`, each fold without the answers that it withholds."""
    scores = np.zeros((len(asked), count), np.float32)
    for members, withheld in folds:
        used, embeddings = ~np.isin(rows, withheld), start.read(asked[members])
        scores[members] = baseline_scores(start, rows[used], answers[used], count, embeddings)
    return scores


def class_tokens(features: Features, embeddings: np.ndarray) -> np.ndarray:
    """Of unit length, from embeddings of the kind that `features` holds."""
    return unit(embeddings[:, : features.token_width])
