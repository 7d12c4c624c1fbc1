"""The classifier, from a saved model."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from twinlens.model.classify.classifier import BlendedClassifier, Classifier


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> Classifier:
    """Distilled students, and models of format 1, hold the plain kind."""
    if len(arrays["bias"]) != len(classes):
        raise ValueError("its weights are for another number of classes")
    if "examples" not in arrays:
        return Classifier(classes, arrays)
    if "weight" in arrays:  # up to format 5, the groups' rule saw only the points
        arrays = {**arrays, "group_weight": arrays["weight"] @ arrays["projection"].T}
    return BlendedClassifier(classes, arrays)
