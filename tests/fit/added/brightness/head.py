from dataclasses import dataclass

import torch

from twinlens.model.head import Head
from twinlens.model.prediction import BasePrediction


@dataclass(frozen=True)
class Reading(BasePrediction):
    lux: float


class Meter(Head):
    question, predicts = "brightness", Reading

    def __init__(self, weight, bias):
        super().__init__()
        self.register_buffer("weight", torch.as_tensor(weight, dtype=torch.float32))
        self.register_buffer("bias", torch.as_tensor(bias, dtype=torch.float32))

    def forward(self, embeddings):
        return embeddings @ self.weight.T + self.bias

    def prediction(self, values):
        return Reading(None, float(values[0]))


def stored_head(classes, arrays):
    return Meter(arrays["weight"], arrays["bias"])
