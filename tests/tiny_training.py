"""Every method at a size that trains in milliseconds. Other processes import this too."""

import dataclasses
import json
import typing

import numpy as np
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from twinlens.core.settings.methods import DEFAULT_SETTINGS, MethodName
from twinlens.core.settings.training import Optimisation, TrainingFlags
from twinlens.core.settings.views import View
from twinlens.core.system.hardware import Hardware
from twinlens.data.cache.stores import sizes_of
from twinlens.methods.registry import build_method
from twinlens.training.batches import PixelBatches
from twinlens.training.feeding import Packet
from twinlens.training.loop import train
from twinlens.training.schedules import Plan

METHODS = typing.get_args(MethodName)
CPU = Hardware(torch.device("cpu"))
IMAGES, BATCH = 50, 16
VIEW = View(8, crop_area=(0.4, 1), flip=0.5, jitter=(0.4, 0.4, 0.4, 0.1), grey=0.2, blur=0.5)

_SMALL = {
    "hidden_width": 16,
    "output_width": 12,
    "predictor_width": 8,
    "prototypes": 6,
    "queue_size": 40,
    "noise_samples": 10,
    "batch_norm_groups": 4,
}
_SGD = Optimisation(optimiser="sgd", lr=0.02, weight_decay=1e-4)
_LARS = Optimisation(optimiser="lars", lr=0.05, weight_decay=1e-4, ema_schedule="cosine")
_ADAMW = Optimisation(lr=1e-3, schedule="msn", clip_norm=3, final_weight_decay=0.4, stretch=1.25)
_OPTIMISATION = {"msn": _ADAMW, "pmsn": _ADAMW, "byol": _LARS, "moco-v3": _LARS}
_OPTIMISATION["simclr"] = dataclasses.replace(_LARS, optimiser="lars-simclr")


class Block(nn.Module):
    def __init__(self, inputs, outputs, norm, dropout):
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=not norm)
        self.norm = nn.BatchNorm2d(outputs) if norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps):
        return self.dropout(self.norm(self.convolution(maps)).tanh())


class TinyEncoder(nn.Module):
    width = 16

    def __init__(self, norm=True, dropout=0.0):
        super().__init__()
        self.blocks = nn.Sequential(Block(3, 8, norm, dropout), Block(8, 16, norm, dropout))

    def forward(self, images, keep=None):
        return self.blocks(images - 0.5).mean(dim=(2, 3))


class ArrayPixels:
    def __init__(self, count=IMAGES):
        coarse = np.random.default_rng(0).integers(0, 256, (count, 3, 3, 3), dtype=np.uint8)
        self.array = coarse.repeat(4, axis=1).repeat(4, axis=2)

    def __len__(self):
        return len(self.array)

    def images(self, rows):
        return list(self.array[rows])

    def sizes(self):
        return sizes_of(self.images(slice(None)))


class Panoramas(ArrayPixels):
    def images(self, rows):
        shapes = [(1, 1), (1, 3), (3, 1), (1, 1), (1, 1)]
        rows = np.arange(len(self))[rows]
        return [np.tile(self.array[row], (*shapes[row % 5], 1)) for row in rows]


def tiny_method(name, *, norm=True, dropout=0.0, **changes):
    settings = DEFAULT_SETTINGS[name]
    small = {key: value for key, value in _SMALL.items() if hasattr(settings, key)}
    settings = dataclasses.replace(settings, **small | changes)
    views = [VIEW] * (settings.view_count or 2)
    if settings.view_count is None:
        views.append(dataclasses.replace(VIEW, size=6, count=2))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build_method(settings, TinyEncoder(norm, dropout), views, IMAGES, seed=0)


def tiny_source(method, batch=BATCH, pixels=None):
    pixels = pixels or ArrayPixels()
    return PixelBatches(pixels, method.views, batch_size=batch, seed=0, device=CPU.device)


def batch_from(source, step, rows, **more):
    packet = Packet(source.arrays(step, rows) | more, source.device)
    return source.batch(packet.opened(packet.sent(source.device)), step)


def tiny_plan(name="simsiam", steps=4, batch=BATCH, **changes):
    optimisation = dataclasses.replace(_OPTIMISATION.get(name, _SGD), **changes)
    return Plan(optimisation, steps, batch, IMAGES)


def run(method, folder, plan, *, source=None, observers=(), pace=None, hardware=CPU, **flags):
    source = source or tiny_source(method, plan.batch_size)
    paths = folder / "checkpoints", folder / "metrics.jsonl"
    flags = TrainingFlags(**{"log_every": 1} | flags)
    return train(method, source, plan, hardware, flags, *paths, observers, pace)


def logged(folder, key=None):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return lines if key is None else [line[key] for line in lines]


def record_gradients(method):
    """A list that gets each step's gradients by name, as the optimiser is about to use them."""
    steps = []

    def note(*_):
        named = method.named_parameters()
        steps.append({name: each.grad.clone() for name, each in named if each.grad is not None})

    return steps, register_optimizer_step_pre_hook(note)


def relative_error(found, expected):
    """Between two dicts of tensors, each taken as one vector."""
    assert found.keys() == expected.keys()
    first, second = (
        torch.cat([each[key].flatten().double() for key in expected]) for each in (found, expected)
    )
    return ((first - second).norm() / second.norm()).item()


def same_bits(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
