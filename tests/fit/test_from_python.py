"""twinlens as a guest in another program: what it leaves behind, and its help."""

import gc
import inspect
import os
import pydoc
import random
import signal
import threading
from contextlib import nullcontext

import joblib
import numpy as np
import pytest
import rich.style  # noqa: F401 (importing it draws a random number)
import threadpoolctl
import torch
from tiny_runs import colour_images

import twinlens
from twinlens.core.system.hardware import Hardware
from twinlens.verbs import VERBS

SWITCHES = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)


def process_state():
    gc.collect()
    return {
        "torch threads": torch.get_num_threads(),
        "library threads": {
            p["filepath"]: p["num_threads"] for p in threadpoolctl.threadpool_info()
        },
        "running": set(threading.enumerate()),
        "tf32": [switch.fp32_precision for switch in SWITCHES],
        "gradients": torch.is_grad_enabled(),
        "draws": (torch.get_rng_state().tolist(), random.getstate()),
        "signals": [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        "environment": dict(os.environ),
    }


def test_the_process_is_left_as_it_was_found(colours, finished, tmp_path, monkeypatch):
    """In a container that is allowed one core, of the three that the host has asked for."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr("ctypes.CDLL.mallopt", property(pytest.fail), raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = process_state()
        assert "1 threads" in colours.fit(tmp_path / "run")["hardware"]
        twinlens.load(tmp_path / "run").predict(colours.pool / "000.png")
        colour_images(tmp_path / "train", each=5, seed=7, in_classes=True)
        sets = {"train": tmp_path / "train", "test": colours.test}
        twinlens.evaluate(colours.encoder, protocol="fine-tune", epochs=1, **sets)
        flags = {"encoder": "test_resnet", "steps": 1, "batch_size": 4}
        twinlens.pretrain(colours.pool, recipe="simclr-cifar", out=tmp_path / "own", **flags)
        twinlens.similar(tmp_path / "run", "000.png")
        assert process_state() == before
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("precision", "allowed"), [("bf16", True), ("fp32", False)])
def test_tf32_is_set_only_while_a_gpu_is_in_use(precision, allowed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    before = process_state()["tf32"], torch.get_float32_matmul_precision()
    with Hardware(torch.device("cuda"), precision).in_use():
        assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == allowed
    assert (process_state()["tf32"], torch.get_float32_matmul_precision()) == before


@pytest.mark.parametrize("verb", VERBS)
def test_help_explains_every_argument_in_pythons_terms(verb):
    function = getattr(twinlens, verb)
    text = pydoc.render_doc(function, renderer=pydoc.plaintext)
    for name in inspect.signature(function).parameters:
        explanation = text.partition(f"\n        {name}: ")[2].splitlines()[1]
        assert len(explanation.split()) > 2
    assert "tyro" not in text and "Annotated" not in text and "typing." not in text


def test_numpy_numbers_and_bands_as_a_tuple_are_settings(colours, tmp_path):
    summary = colours.fit(tmp_path, steps=0, bands=(3, 2, 1), cache_gb=np.float64(1))
    assert "--bands 3,2,1" in summary["command"]
