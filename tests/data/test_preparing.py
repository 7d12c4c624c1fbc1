import dataclasses
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from image_files import difference, encoded, load_pixels, picture, pngs, write_files
from PIL import Image

from twinlens import InputError, read_image
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.cache.arrays import DiskArray
from twinlens.data.cache.preparing import JobShare, prepare, prepare_whole
from twinlens.data.cache.stores import open_thumbnails
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images import decoders
from twinlens.data.images.preprocessing import (
    PAD_COLOUR,
    Preprocessing,
    load_thumbnail,
    stream_pixels,
)
from twinlens.data.images.survey import survey

READING = ReadingSettings()
SMALL, LARGE = Preprocessing(8), Preprocessing(20)


def bicubic(pixels, *size):
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def listed(folder):
    return find_images([folder], READING).images


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "in", {**pngs("a.png", "c.png", "d.png"), "b.png": b""})


@pytest.fixture
def decodings(monkeypatch):
    calls, decode = [], decoders.decode
    monkeypatch.setattr(decoders, "decode", lambda *given: calls.append(1) or decode(*given))
    return calls


def test_stretch_pad_and_crop():
    pixels = picture(size=(96, 64))
    assert np.array_equal(load_pixels(pixels, Preprocessing(28), READING), bicubic(pixels, 28, 28))
    cropped = load_pixels(pixels, Preprocessing(28, "crop", 0.875), READING)
    assert difference(cropped, bicubic(pixels, 48, 32)[2:30, 10:38]).max() <= 1
    padded = load_pixels(pixels, Preprocessing(24, "pad"), READING)
    assert np.array_equal(padded[4:20], bicubic(pixels, 24, 16))
    assert (padded[:4] == PAD_COLOUR).all() and (padded[20:] == PAD_COLOUR).all()


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("size", [(1, 1), (20_000, 1), (2, 9_000)])
def test_very_long_and_very_small_images(resize, size):
    jpeg = encoded(Image.new("L", size, 200), "JPEG")
    assert (load_pixels(jpeg, Preprocessing(14, resize), READING) == 200).any()


def test_reduced_size_decoding_gives_the_same_picture():
    grain = np.random.default_rng(0).integers(-20, 20, (601, 803, 1))
    jpeg = encoded(np.clip(picture(size=(803, 601)) + grain, 0, 255).astype(np.uint8), "JPEG")
    full = bicubic(np.asarray(read_image(jpeg)), 42, 42)
    assert difference(load_pixels(jpeg, Preprocessing(42), READING), full).mean() < 1.5
    assert load_thumbnail(jpeg, SMALL, READING, 80).size == (80, 60)
    assert load_thumbnail(jpeg, SMALL, READING, 1000).size == (803, 601)


def test_preprocessing_travels_as_json():
    chosen = Preprocessing(70, "crop", 0.875, (4, 3, 2), (0.0, 4095.0))
    assert Preprocessing.from_json(json.loads(json.dumps(dataclasses.asdict(chosen)))) == chosen


def test_streaming_skips_or_stops(folder):
    batches = list(stream_pixels(listed(folder), [LARGE], READING, 3))
    assert [batch.positions.tolist() for batch in batches] == [[0, 2], [3]]
    assert [each.name for each in batches[0].skipped] == ["b.png"]
    assert np.array_equal(batches[1].pixels[0][0], bicubic(picture(2), 20, 20))
    with pytest.raises(InputError, match=r"b\.png.*empty"):
        list(stream_pixels(listed(folder), [LARGE], ReadingSettings(strict=True), 3))


def test_one_decoding_fills_every_size_and_is_reused(folder, tmp_path, decodings):
    for _ in range(2):
        done = prepare(
            listed(folder),
            tmp_path / "cache",
            [SMALL, LARGE],
            READING,
            thumbnails=tmp_path / "thumbnails",
        )
        assert len(decodings) == 4
        assert [image.name for image in done.images] == ["a.png", "c.png", "d.png"]
        assert [(each.name, each.reason) for each in done.skipped] == [
            ("b.png", "the file is empty")
        ]
        assert np.array_equal(done.pixels[1].read([2, 0])[0], bicubic(picture(2), 20, 20))
        assert done.pixels[0].read(slice(1, 9)).shape == (2, 8, 8, 3)
    with pytest.raises(InputError, match=r"b\.png"):
        prepare(listed(folder), tmp_path / "cache", [SMALL], ReadingSettings(strict=True))
    shutil.rmtree(tmp_path / "cache")
    assert (
        difference(read_image(open_thumbnails(tmp_path / "thumbnails").read(1)), picture(1)).mean()
        < 5
    )


def test_a_change_that_keeps_size_and_date_is_seen(tmp_path):
    file = write_files(tmp_path / "in", {"a.bmp": encoded(picture(0), "BMP")}) / "a.bmp"
    before, status = prepare(listed(file), tmp_path / "cache", [LARGE], READING), file.stat()
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(encoded(picture(1), "BMP"))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = prepare(listed(file), tmp_path / "cache", [LARGE], READING)
    assert np.array_equal(after.pixels[0].read([0])[0], bicubic(picture(1), 20, 20))
    assert after.fingerprint != before.fingerprint


def test_a_copy_has_the_same_fingerprint(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    first = prepare(listed(folder), tmp_path / "cache", [SMALL], READING)
    assert (
        prepare(listed(copy), tmp_path / "other", [LARGE], READING).fingerprint == first.fingerprint
    )


def test_an_interrupted_or_cut_cache_is_made_again(folder, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(decoders, "decode", interrupt)
        prepare(listed(folder), tmp_path / "cache", [LARGE], READING)
    for _ in range(2):
        done = prepare(listed(folder), tmp_path / "cache", [LARGE], READING)
        assert np.array_equal(done.pixels[0].read([2])[0], bicubic(picture(2), 20, 20))
        os.truncate(next(tmp_path.glob("cache/*/pixels.npy")), 1000)


@pytest.mark.parametrize("count", [2, 5])
def test_many_processes_share_the_work(folder, tmp_path, decodings, count):
    barrier, images = threading.Barrier(count, timeout=20), listed(folder)

    offered = [None] * count

    def part(rank):
        def gather(value):
            barrier.wait()
            offered[rank] = value
            barrier.wait()
            return list(offered)

        share = JobShare(rank, count, gather)
        return prepare(
            images,
            tmp_path / "c",
            [LARGE],
            READING,
            thumbnails=tmp_path / "thumbnails",
            share=share,
        )

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(part, range(count)))
    assert len(decodings) == 4
    for done in results:
        expected = [bicubic(picture(seed), 20, 20) for seed in range(3)]
        assert np.array_equal(done.pixels[0].read(slice(None)), expected)
    assert (
        difference(read_image(open_thumbnails(tmp_path / "thumbnails").read(2)), picture(2)).mean()
        < 5
    )


def test_a_full_disk_is_refused_before_decoding(folder, tmp_path, monkeypatch, decodings):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="Preparing 4 images needs"):
        prepare(listed(folder), tmp_path / "cache", [LARGE], READING)
    assert not decodings


def test_only_a_plain_small_jpeg_is_its_own_thumbnail(tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "private"
    files = {"a.jpg": encoded(picture(), "JPEG"), "b.jpg": encoded(picture(), "JPEG", exif=exif)}
    files["c.jpg"] = encoded(picture(size=(300, 200)), "JPEG", comment="private")
    prepare(
        listed(write_files(tmp_path, files)),
        tmp_path / "c",
        [SMALL],
        READING,
        thumbnails=tmp_path / "thumbnails",
    )
    thumbnails = open_thumbnails(tmp_path / "thumbnails")
    assert thumbnails.read(0) == files["a.jpg"]
    assert b"private" not in thumbnails.read(1) + thumbnails.read(2)
    assert read_image(thumbnails.read(2)).size == (96, 64)


def test_whole_images_keep_their_shape(tmp_path):
    shapes = {"a.png": (48, 32), "b.png": (10, 20), "c.png": (400, 16)}
    write_files(tmp_path, {name: encoded(picture(size=size)) for name, size in shapes.items()})
    whole = prepare_whole(listed(tmp_path), tmp_path / "cache", Preprocessing(16), READING).pixels
    pixels, sizes = whole.read([1, 0, 2])
    assert sizes.tolist() == [[20, 10], [16, 24], [16, 48]]
    assert np.array_equal(pixels[0, :, :10], picture(size=(10, 20)))
    assert np.array_equal(pixels[1, :16, :24], bicubic(picture(), 24, 16))


def test_one_range_keeps_brightness_comparable_despite_a_hot_pixel(tmp_path):
    ramp = np.tile(np.linspace(0, 1, 64), (64, 1))
    for number in range(60):
        values = (ramp * (4000 if number % 3 else 1000)).astype(np.uint16)
        values[0, 0] = 65535 * (number == 3)
        tifffile.imwrite(tmp_path / f"{number:02}.tif", values)
    images = listed(tmp_path)
    seen = survey(images, READING)
    assert (seen.shown.value_range, seen.median_size) == ((0, 4000), (64, 64))
    chosen = Preprocessing(64, value_range=seen.shown.value_range)
    assert [load_pixels(images[i], chosen, READING).max() for i in (0, 7)] == [64, 255]


def test_the_survey_announces_or_asks_for_bands(tmp_path):
    bands = np.tile(np.arange(9, dtype=np.uint8), (5, 9, 1))
    tifffile.imwrite(tmp_path / "a.tif", bands, planarconfig="separate")
    with pytest.raises(InputError, match="--bands"):
        survey(listed(tmp_path), READING)
    seen = survey(listed(tmp_path), ReadingSettings(bands="4,3,2"))
    assert (seen.shown.bands, seen.shown.value_range) == ((4, 3, 2), None)
    assert seen.notices == ["Of 5 bands, --bands 4,3,2 leaves 2 unused."]


def test_nothing_readable(tmp_path):
    with pytest.raises(InputError, match=r"a\.png: the file is empty"):
        survey(listed(write_files(tmp_path, {"a.png": b""})), READING)


def test_a_disk_array_is_a_npy_file(tmp_path):
    values = np.arange(60, dtype=np.float16).reshape(10, 2, 3)
    with DiskArray.create(tmp_path / "a.npy", values.shape, np.float16) as array:
        array.write(4, values[4:])
        array.write(0, values[:4])
        with pytest.raises(ValueError, match="does not fit"):
            array.write(9, values[:2])
    assert np.array_equal(np.load(tmp_path / "a.npy"), values)
    with DiskArray.open(tmp_path / "a.npy") as array:
        for rows in (slice(2, 99), slice(None, None, -2), [3, 4, 5, 5, 0], [], np.array([[1, 9]])):
            assert np.array_equal(array.read(rows), values[rows])
        with pytest.raises(IndexError):
            array.read([10])
