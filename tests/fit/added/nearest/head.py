"""The head of a question that the tests add from outside: the class with the nearest mean."""

import torch

from twinlens.model.head import ClassHead


class NearestMean(ClassHead):
    question = "nearest"

    def __init__(self, classes, means):
        super().__init__(classes)
        self.register_buffer("means", torch.as_tensor(means))

    def forward(self, embeddings):
        return (-torch.cdist(embeddings, self.means)).softmax(dim=1)

    def answer(self, probabilities):
        label, confidence = super().answer(probabilities)
        return f"like {label}", confidence


def stored_head(classes, arrays):
    return NearestMean(classes, arrays["means"])
