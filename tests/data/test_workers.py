"""Decoding in other processes gives what threads give, whatever becomes of those processes."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from image_files import encoded, picture, pngs, write_files, write_shard
from PIL import ImageFile
from systems import linux_only

from twinlens import InputError
from twinlens.core.settings.embed import EmbedSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.cache.preparing import prepare
from twinlens.data.cache.stores import open_thumbnails
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images import decoders, workers
from twinlens.data.images.preprocessing import Preprocessing, stream_pixels

READING, WAY = ReadingSettings(), Preprocessing(20)
NAMES = [f"{number:02d}.png" for number in range(40)]


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def decodings_here(monkeypatch):
    calls, decode = [], decoders.decode
    monkeypatch.setattr(decoders, "decode", lambda *given: calls.append(1) or decode(*given))
    return calls


@pytest.fixture(scope="module")
def shared_crew():
    yield (crew := workers._Crew())
    for worker in list(crew.idle):
        worker.kill()


@pytest.fixture
def crew(shared_crew, monkeypatch):
    """Two workers that are ready, and that serve any number of images."""
    monkeypatch.setattr(workers, "_crew_of", lambda _: shared_crew)
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(workers, "_FEWEST_IMAGES", 1)
    monkeypatch.setattr(workers, "_FEWEST_WORKERS", 1)

    def are_ready():
        shared_crew.fill(2, len)
        return [each.poll() for each in list(shared_crew.idle)] == [None, None]

    wait_until(are_ready)
    return shared_crew


@pytest.fixture
def images(tmp_path):
    folder = write_files(tmp_path / "in", pngs(*NAMES) | {"13.png": b"broken"})
    write_shard(folder / "more.zip", {"a.jpg": encoded(picture(size=(90, 70)), "JPEG")})
    return find_images([folder], READING).images


def streamed(sources, reading=READING, in_workers=True):
    batches = list(stream_pixels(sources, [WAY], reading, 16, has_spare_cores=in_workers))
    pixels = [each.tolist() for batch in batches for each in batch.pixels[0]]
    return pixels, [(b.positions.tolist(), b.skipped, b.areas) for b in batches]


def test_workers_give_the_same_pixels_and_reasons(crew, images, monkeypatch):
    expected, here = streamed(images, in_workers=False), decodings_here(monkeypatch)
    unpicklable = EmbedSettings(threading.Lock(), "images", out="out.npz")
    assert streamed(images, unpicklable) == expected and not here
    assert len(expected[0]) == 40 and expected[1][0][1][0].name == "13.png"
    for worker in crew.idle if sys.platform == "linux" else ():
        assert not any("libtorch" in each.path for each in psutil.Process(worker.pid).memory_maps())


def test_workers_fill_the_same_cache(crew, images, tmp_path, monkeypatch):
    def stored(folder):
        made = prepare(images, folder, [WAY], READING, thumbnails=folder / "small")
        small = [*map(open_thumbnails(folder / "small").read, range(len(made.images)))]
        pixels = made.pixels[0].read(slice(None))
        return pixels.tolist(), made.facts.tolist(), made.skipped, made.fingerprint, small

    here = decodings_here(monkeypatch)
    found = stored(tmp_path / "workers")
    assert not here
    monkeypatch.setattr(workers, "_FEWEST_IMAGES", 1000)
    assert stored(tmp_path / "threads") == found and len(here) == len(images)


def test_an_error_in_a_worker_reaches_the_caller(crew, images):
    with pytest.raises(InputError, match=r"Cannot read 13\.png"):
        streamed(images, ReadingSettings(strict=True))


def test_nothing_is_lost_with_workers_that_are_killed(crew, images):
    expected, _ = streamed(images * 4, in_workers=False)
    doomed = list(crew.idle)
    batches = stream_pixels(images * 4, [WAY], READING, 4, has_spare_cores=True)
    first = next(batches)
    for worker in doomed:
        worker.kill()
    assert np.concatenate([each.pixels[0] for each in (first, *batches)]).tolist() == expected


def test_workers_follow_the_callers_folder_and_pillow_setting(crew, tmp_path, monkeypatch):
    cut = encoded(picture(size=(200, 200)), "JPEG")[:-300]
    monkeypatch.chdir(write_files(tmp_path, {"cut.jpg": cut}))
    for forgives in (False, True):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", forgives)
        expected, here = streamed(["cut.jpg"], in_workers=False), decodings_here(monkeypatch)
        assert streamed(["cut.jpg"]) == expected and len(expected[0]) == forgives and not here


def test_an_interrupted_stream_has_read_little_and_leaves_the_workers_usable(
    crew, images, monkeypatch
):
    asked, do = [], crew.do
    monkeypatch.setattr(crew, "do", lambda work, task: asked.extend(task) or do(work, task))
    batches = stream_pixels(images * 100, [WAY], READING, 16, has_spare_cores=True)
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        batches.throw(KeyboardInterrupt)
    wait_until(lambda: len(crew.idle) == 2)
    assert len(asked) < 100
    assert streamed(images[::-1]) == streamed(images[::-1], in_workers=False)


def test_threads_serve_if_no_worker_can_start(crew, images, monkeypatch):
    monkeypatch.setattr(workers, "_crew_of", lambda _: workers._Crew())
    monkeypatch.setattr(sys, "executable", os.fspath(images[0].path) + "/python")
    assert streamed(images) == streamed(images, in_workers=False)


def test_an_idle_worker_ends(monkeypatch):
    code = f"import {workers.__name__} as w; w._IDLE_SECONDS = 0.01; w.serve()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as worker:
        assert worker.wait(60) == 0


@linux_only
def test_workers_end_with_a_parent_that_is_killed():
    code = f"""
import os, time, {workers.__name__} as w
crew = w._Crew()
crew.fill(1, len)
while not crew.idle:
    time.sleep(0.01)
print(crew.idle[0].pid, flush=True)
os.kill(os.getpid(), 9)
"""
    worker = int(subprocess.run([sys.executable, "-c", code], capture_output=True).stdout)

    def has_ended():
        try:
            return psutil.Process(worker).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + workers._IDLE_SECONDS / 2
    wait_until(lambda: has_ended() or time.monotonic() > deadline)
    assert has_ended()
