"""The one embedding loop."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypeVar

import numpy as np
from torch import nn

from twinlens.core.system import console, heap
from twinlens.core.system.hardware import Hardware
from twinlens.data.images.preprocessing import PixelBatch
from twinlens.encoders.embedding.outputs import InMemory, OnDisk
from twinlens.encoders.embedding.pixels import FromCache, FromFiles
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import as_images, freeze, run_frozen

Network = Callable[[PixelBatch], Sequence[np.ndarray]]
Output = TypeVar("Output", InMemory, OnDisk)
_WORTH_HOLDING = 16  # images


def embed(
    network: Network,
    pixels: FromCache | FromFiles,
    into: Output,
    hardware: Hardware,
    caption: str | None = None,
) -> Output:
    """Any number of images, in bounded memory. With a caption, it shows its progress."""
    if into.done == len(pixels):
        return into
    at_once = 64 if hardware.device.type == "cpu" else 512
    positions = into.begin(len(pixels), at_once)
    progress = console.progress(caption, len(pixels), into.done) if caption else nullcontext()
    _held = heap.hold_top() if len(pixels) >= _WORTH_HOLDING else None
    with hardware.in_use(), progress as bar:
        for read in pixels.batches(positions, at_once):
            finished = into.write(read, network(read) if len(read.positions) else [])
            if bar is not None:
                bar.advance(finished)
        into.end()
    return into


def through(frozen: Sequence[nn.Module], hardware: Hardware) -> Network:
    """Each frozen encoder on its own size of the pixels."""
    return lambda read: [
        run_frozen(encoder, as_images(pixels, hardware), hardware).cpu().numpy()
        for encoder, pixels in zip(frozen, read.pixels, strict=True)
    ]


def embed_while_training(encoder: Encoder, pixels: FromCache, hardware: Hardware) -> np.ndarray:
    """By an exact copy, so that the encoder and its batch-norm statistics stay as they are."""
    exact = replace(hardware, int8=False)
    network = through([freeze(encoder, exact)], exact)
    return embed(network, pixels, InMemory(encoder.width), exact).embeddings
