"""The device is kept ahead of the host, and tokens stay on it, without changing any result."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from stand_in_gpu import GPU, stand_in_gpu
from tiny_runs import QUICK, colour_images, tiny_encoder, write_labels

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders import embedding
from twinlens.encoders.embedding import FromCache, FromFiles, InMemory, OnDisk, embed
from twinlens.jobs.stages import learning
from twinlens.model.measures import measures_of_bytes
from twinlens.model.model import reader_of

PIXELS = np.random.default_rng(0).integers(0, 256, (700, 4, 4, 3), np.uint8)  # three batches
SUMS = PIXELS.sum(axis=(1, 2)).astype(np.float32)
CACHED = FromCache(PIXELS.__getitem__, np.arange(len(PIXELS)))
only_stand_in = pytest.mark.skipif(torch.cuda.is_available(), reason="tests the stand-in")


def sums(read):
    return [read.pixels[0].float().sum(dim=(1, 2))]


@pytest.fixture
def hardware():
    with nullcontext() if torch.cuda.is_available() else stand_in_gpu():
        yield choose_hardware(device="cuda")


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    truth = colour_images(root / "images", each=12)
    labels = write_labels(root / "images" / "labels.csv", list(truth.items())[:12])
    flags = {"encoder": tiny_encoder(root / "tiny", width=32), "labels": labels, "keep": "both"}
    flags |= {**QUICK, "precision": "fp32", "train_images": 25}  # so that some have no tokens
    return SimpleNamespace(
        paths=[root / "images" / name for name in truth],
        fit=lambda out: twinlens.fit(root / "images", out=out, **flags),
    )


@only_stand_in
def test_the_stand_in_spoils_a_copy_until_its_own_event():
    with stand_in_gpu():
        values, first, second = torch.ones(3, device=GPU), torch.cuda.Event(), torch.cuda.Event()
        early = torch.empty(3, pin_memory=True).copy_(values, non_blocking=True)
        first.record()
        late = values.to("cpu", non_blocking=True)
        second.record()
        assert np.isnan(early.numpy()).all()
        first.synchronize()
        assert early.tolist() == [1, 1, 1] and np.isnan(late.numpy()).all()
        second.synchronize()
        assert late.tolist() == [1, 1, 1]


@only_stand_in
def test_a_loop_that_forgot_to_wait_would_be_caught(hardware, monkeypatch):
    monkeypatch.setattr("stand_in_gpu._Event.synchronize", lambda _: None)
    assert np.isnan(embed(sums, CACHED, InMemory(3), hardware).embeddings).all()


@pytest.mark.filterwarnings("error:called a synchronizing")
def test_the_next_batch_is_asked_for_before_the_last_is_written(hardware):
    order = []
    into = InMemory(3, lambda outputs: order.append("write") or outputs[0])
    torch.cuda.set_sync_debug_mode("warn")
    try:
        embed(lambda read: order.append("run") or sums(read), CACHED, into, hardware)
    finally:
        torch.cuda.set_sync_debug_mode(0)
    assert order == ["run", "run", "write", "run", "write", "write"]
    np.testing.assert_array_equal(into.embeddings, SUMS)


def test_unreadable_images_keep_the_others_in_their_places(hardware):
    sources = [b"broken" if 250 <= at < 520 else each for at, each in enumerate(PIXELS)]
    files = FromFiles([*map(as_given, sources)], [Preprocessing(4)] * 2, ReadingSettings())
    found = embed(sums, files, InMemory(3), hardware)
    assert found.positions == [*range(250), *range(520, 700)] and len(found.skipped) == 270
    np.testing.assert_array_equal(found.embeddings, SUMS[found.positions])


def as_given(source):
    return source if isinstance(source, bytes) else Image.fromarray(source)


def test_ctrl_c_ends_the_decoding(hardware):
    def interrupted(read):
        sums(read)
        raise KeyboardInterrupt

    files = FromFiles([*map(as_given, PIXELS)] * 9, [Preprocessing(4)], ReadingSettings())
    before = {*threading.enumerate()}
    with pytest.raises(KeyboardInterrupt) as held:  # whose traceback holds the loop
        embed(interrupted, files, InMemory(3), hardware)
    assert held and {*threading.enumerate()} <= before


def test_rows_that_were_still_on_the_device_do_not_count_as_saved(hardware, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "_SECONDS_BETWEEN_SAVES", -1)
    path, noted, firsts = tmp_path / "sums.npy", [0], []

    def network(read):
        firsts.append(int(read.positions[0]))
        if firsts == [0, 256, 512]:
            raise KeyboardInterrupt
        return sums(read)

    with pytest.raises(KeyboardInterrupt):
        embed(network, CACHED, OnDisk([path], [SUMS], 0, noted.append), hardware)
    embed(network, CACHED, OnDisk([path], [SUMS], noted[-1], noted.append), hardware)
    assert firsts == [0, 256, 512, 256, 512]
    np.testing.assert_array_equal(np.load(path), SUMS)


def test_tokens_on_the_device_give_what_tokens_on_disk_give(colours, gpu, tmp_path, monkeypatch):
    made, create, adapt = [], DiskArray.create, learning.train_top
    monkeypatch.setattr(
        DiskArray, "create", lambda p, *rest: made.append(p.name) or create(p, *rest)
    )

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with gpu():
        monkeypatch.setattr(learning, "train_top", interrupt)
        with pytest.raises(KeyboardInterrupt):
            colours.fit(tmp_path / "held")
        monkeypatch.setattr(learning, "train_top", adapt)
        colours.fit(tmp_path / "held")
        assert "tokens.npy" not in made
        monkeypatch.setattr("twinlens.data.cache.resident.fits_on", lambda *_: False)
        monkeypatch.setattr(learning, "fits_on", lambda *_: False)
        colours.fit(tmp_path / "stored")
        assert "tokens.npy" in made
        model = twinlens.load(tmp_path / "held", precision="fp32")
        looks = reader_of(model, ReadingSettings()).looks(None, colours.paths)
    stored = [np.load(tmp_path / n / "embeddings/adapted.npy") for n in ("held", "stored")]
    fresh = twinlens.load(tmp_path / "held/encoders/adapted", precision="fp32").embed(colours.paths)
    np.testing.assert_allclose(stored[0], stored[1], atol=2e-3)
    np.testing.assert_allclose(stored[0], fresh, atol=2e-3)
    squares = [model.branches[0].preprocessing.apply(Image.open(path)) for path in colours.paths]
    expected = measures_of_bytes(np.array(squares), 32 * 32)
    np.testing.assert_allclose([*looks.values()], expected, atol=1e-4)
