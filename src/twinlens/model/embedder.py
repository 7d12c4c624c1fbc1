"""An encoder as a scikit-learn transformer."""

import json
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from twinlens.core.settings.values import DEFAULT_ENCODER, Precision
from twinlens.errors import InputError
from twinlens.model.loading import load
from twinlens.model.model import Model
from twinlens.model.store import restored_model, stored_model
from twinlens.runs.migrations import pipelines

# A pickle names this module before anything that it holds.
pipelines.stand_in_for_moved_classes()


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns images into embeddings, as the first step of a `Pipeline`.

    `model` is a run, a model folder or any encoder, and `size` its input side in pixels if not its
    own. `fit` only loads it. X holds one path, PIL image or array for each sample: a list, an
    array, or a table with one column.
    """

    __module__ = "twinlens"  # the name that pickles record

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_ENCODER,
        *,
        size: int | None = None,
        precision: Precision = "auto",
    ) -> None:
        self.model = model
        self.size = size
        self.precision = precision

    def fit(self, X: Any = None, y: Any = None) -> Self:
        if self.size is not None and self.size < 1:
            raise InputError(f"size is {self.size}. Give 1 or more.")
        sized = [branch.at_size(int(self.size or 0)) for branch in load(self.model).branches]
        self.model_ = Model(sized, precision=self.precision)
        self._n_features_out = self.model_.width
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(n, d) float32. An image that cannot be read raises `InputError`."""
        check_is_fitted(self)
        if getattr(X, "ndim", None) == 2:
            if X.shape[1] != 1:
                raise InputError(
                    f"X has {X.shape[1]} columns. Give one column of paths, or pixels shaped "
                    "(n, h, w) or (n, h, w, 3)."
                )
            X = np.asarray(X)[:, 0]
        if isinstance(X, np.ndarray):  # its first axis is the samples, also for grey pixels
            X = X.tolist() if X.ndim == 1 else list(X)
        return self.model_.embed(X)

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as its two files would, so that a pickle names no inner class."""
        state = dict(super().__getstate__())
        if model := state.pop("model_", None):
            config, tensors = stored_model(model)
            state["stored"] = json.dumps(config), safetensors.torch.save(tensors), model.precision
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pipelines.upgraded_state(state)
        if "stored" in state:
            config, weights, precision = state.pop("stored")
            stored = json.loads(config), safetensors.torch.load(weights)
            state["model_"] = restored_model(*stored, Path("the saved Embedder"), precision)
        super().__setstate__(state)
