"""From embeddings to each tag's own probability."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from twinlens.model.classify.classifier import Classifier, LinearTagger, RidgeClassifier


class Tagger(RidgeClassifier):
    question, exclusive = "tags", False


def stored_head(classes: Sequence[str], arrays: Mapping[str, Tensor]) -> Classifier:
    kind, one_a_tag = (Tagger, "offset") if "examples" in arrays else (LinearTagger, "bias")
    if len(arrays[one_a_tag]) != len(classes):
        raise ValueError("its weights are for another number of tags")
    return kind(classes, arrays)
