"""The classifier, from a saved model."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from twinlens.model.classify.classifier import BlendedClassifier, Classifier, LinearClassifier


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> Classifier:
    """The plain kind, which a student has, keeps no examples."""
    if len(arrays["bias"]) != len(classes):
        raise ValueError("its weights are for another number of classes")
    return (BlendedClassifier if "examples" in arrays else LinearClassifier)(classes, arrays)
