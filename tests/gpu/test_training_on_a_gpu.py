from dataclasses import replace

import numpy as np
import pytest
import torch
from tiny_training import (
    CPU,
    METHODS,
    VIEW,
    ArrayPixels,
    Panoramas,
    batch_from,
    logged,
    relative_error,
    run,
    tiny_method,
    tiny_plan,
)

from twinlens.core.system.hardware import choose_hardware
from twinlens.data.augment import canvas
from twinlens.data.augment.sampling import Randomness, batch_indices, draw
from twinlens.data.augment.views import render
from twinlens.data.cache.stores import padded, sizes_of
from twinlens.methods.simsiam import SimSiam
from twinlens.training import batches
from twinlens.training.batches import PixelBatches

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real CUDA device")


def trained(name, folder, precision="fp32", steps=3, **flags):
    """The weights at the end, on the CPU."""
    method = tiny_method(name)
    with choose_hardware(precision).in_use() as hardware:
        source = PixelBatches(ArrayPixels(), method.views, 16, 0, hardware.device)
        run(method, folder, tiny_plan(name, steps), source=source, hardware=hardware, **flags)
    return {key: value.cpu() for key, value in method.state_dict().items()}


@pytest.mark.parametrize("name", METHODS)
def test_each_method_trains_as_on_the_cpu(name, gpu, tmp_path):
    expected = trained(name, tmp_path / "cpu")
    with gpu():
        found = trained(name, tmp_path / "gpu")
    assert logged(tmp_path / "gpu", "loss") == pytest.approx(
        logged(tmp_path / "cpu", "loss"), rel=5e-3, abs=1e-4
    )
    assert relative_error(found, expected) < 5e-3


@pytest.mark.parametrize("name", ["moco-v2", "msn"])
def test_a_run_in_pieces_continues_on_the_cpu(name, gpu, tmp_path):
    def stop(done, _steps):
        if done == 3:
            raise KeyboardInterrupt

    flags = {"steps": 4, "micro_batch": 8, "checkpoint_every": 2}
    expected = trained(name, tmp_path / "cpu", **flags)
    with gpu(), pytest.raises(KeyboardInterrupt):
        trained(name, tmp_path / "gpu", observers=[stop], **flags)
    assert relative_error(trained(name, tmp_path / "gpu", **flags), expected) < 5e-3


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["simsiam", "msn", "byol", "moco-v2"])
def test_half_precision_follows_fp32(name, precision, gpu, tmp_path):
    trained(name, tmp_path / "cpu", steps=12)
    with gpu():
        found = trained(name, tmp_path / "gpu", precision, steps=12)
    first, *_, last = logged(tmp_path / "gpu", "loss")
    assert first == pytest.approx(logged(tmp_path / "cpu", "loss")[0], rel=0.05, abs=0.02)
    assert last != first and all(each.isfinite().all() for each in found.values())


@needs_cuda
@pytest.mark.parametrize("compiled", ["off", "on"])
def test_recomputed_blocks_give_the_same(compiled, gpu, tmp_path):
    with gpu():
        expected = trained("simsiam", tmp_path / "plain")
        found = trained("simsiam", tmp_path / "re", activation_checkpointing=True, compile=compiled)
    assert relative_error(found, expected) < 5e-3


@pytest.mark.parametrize("pixels", [ArrayPixels(), Panoramas()], ids=["one size", "mixed"])
@pytest.mark.parametrize("laid", ["in piles", "on a canvas", "on the card"])
def test_batches_are_the_views_of_one_padded_array(pixels, laid, gpu, monkeypatch):
    monkeypatch.setattr(batches, "_HELD_SHARE", 0.05 * (laid == "on the card"))
    monkeypatch.setattr(canvas, "_MOST_PIXELS", 5 * 12 * 36)  # so that there are several piles
    views = [VIEW, replace(VIEW, count=3, quarter_turns=True, antialias=False)]
    asked = [(0, slice(0, 16)), (1, slice(0, 8)), (1, slice(8, 16)), (1, slice(0, 8))]
    with gpu(), choose_hardware("fp32").in_use() as hardware:
        source = PixelBatches(pixels, views, 16, 0, hardware.device)
        if laid == "on a canvas":
            source.fix_shapes()
        found = [[view.cpu() for view in batch_from(source, *each).views] for each in asked]
    for (step, rows), batch in zip(asked, found, strict=True):
        images = pixels.images(batch_indices(0, step, 16, len(pixels))[rows])
        whole, randomness = torch.from_numpy(padded(images)), Randomness(0, step, np.r_[rows])
        for number, view in enumerate(views):
            expected = render(whole, view, draw(view, randomness.fork(number), sizes_of(images)))
            torch.testing.assert_close(batch[number], expected, atol=1e-3, rtol=0)
    assert source.waiting.seconds > 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda z: z + torch.zeros(z.shape[1]), "same device"),
        (lambda z: z * z.detach().numpy().mean(), "to numpy"),
        (lambda z: z * torch.ones(len(z))[z.argmax(1)].sum(), "indices should be"),
    ],
    ids=["left on the CPU", "numpy", "indexed from the GPU"],
)
def test_a_planted_fault_passes_on_the_cpu_and_fails_here(
    fault, message, gpu, tmp_path, monkeypatch
):
    real = SimSiam.loss
    monkeypatch.setattr(SimSiam, "loss", lambda m, out: real(m, out | {"z1": fault(out["z1"])}))
    assert choose_hardware("fp32") == CPU and trained("simsiam", tmp_path / "cpu", steps=1)
    with gpu(), pytest.raises((RuntimeError, TypeError), match=message):
        trained("simsiam", tmp_path / "gpu", steps=1)
