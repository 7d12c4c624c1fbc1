import io
import zipfile

import numpy as np
import pyarrow.parquet
import pytest
from image_files import load_pixels, picture, pngs, write_files, write_shard

from twinlens import InputError
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.cache.preparing import prepare
from twinlens.data.cache.stores import open_thumbnails
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import Preprocessing, stream_pixels
from twinlens.data.tables.labels import read_labels
from twinlens.runs.manifest import Entry, Manifest

READING = ReadingSettings()
FILES = pngs("e.png", "d/é.png", "a.png", "c.png", "b.png")


def contents(found):
    return {image.name.partition("/")[2]: image.read_bytes() for image in found.images}


@pytest.mark.parametrize("name", ["s.tar", "s.zip", "s.parquet"])
def test_a_shard_gives_what_its_files_would(tmp_path, name):
    extra = {} if name == "s.parquet" else {"a.cls": b"3", "__MACOSX/._a.png": b"x"}
    write_shard(tmp_path / name, {**FILES, **extra})
    found = find_images([tmp_path], READING)
    assert [image.name for image in found.images] == [f"{name}/{each}" for each in sorted(FILES)]
    assert found.skipped == []
    Manifest([Entry(image, "learnt") for image in found.images]).write(tmp_path / "refs")
    images, small = Manifest.read(tmp_path / "refs").own, Preprocessing(8)
    expected = [load_pixels(picture(list(FILES).index(n)), small, READING) for n in sorted(FILES)]
    prepared = prepare(
        images, tmp_path / "run/cache", [small], READING, thumbnails=tmp_path / "run/thumbnails"
    )
    assert np.array_equal(prepared.pixels[0].read(slice(None)), expected)
    first = load_pixels(open_thumbnails(tmp_path / "run/thumbnails").read(0), small, READING)
    assert np.abs(first.astype(int) - expected[0]).mean() < 5
    streamed = [batch.pixels[0] for batch in stream_pixels(images, [small], READING, 2)]
    assert np.array_equal(np.concatenate(streamed), expected)

    (tmp_path / "l.csv").write_text(f"path,label\né.png,x\n{name}/a.png,y\nb,z\n", "utf-8")
    items = read_labels(tmp_path / "l.csv", found, READING).items
    assert [item.image for item in items] == [found.images[i] for i in (3, 0, 1)]


def test_labels_may_point_into_a_shard_outside_the_set(tmp_path):
    found = find_images([write_files(tmp_path / "pool", pngs("a.png"))], READING)
    write_shard(tmp_path / "test.tar", FILES)
    (tmp_path / "l.csv").write_text("path,label\ntest.tar/a.png,x\n")
    [item] = read_labels(tmp_path / "l.csv", found, READING).items
    assert (item.image.name, item.image.read_bytes()) == ("../test.tar/a.png", FILES["a.png"])


@pytest.mark.parametrize("name", ["s.tar", "s.zip"])
def test_a_cut_shard_keeps_its_start_and_says_what_is_lost(tmp_path, name):
    whole = write_shard(tmp_path / name, FILES).read_bytes()
    (tmp_path / name).write_bytes(whole[: whole.index(b"c.png") + 600])
    found = find_images([tmp_path / name], READING)
    assert contents(found) == dict(list(FILES.items())[:3])
    assert found.skipped[0].name == name
    assert "everything after a.png" in found.skipped[0].reason
    with pytest.raises(InputError, match="cut short"):
        find_images([tmp_path / name], ReadingSettings(strict=True))


def test_a_tar_cut_between_members_is_noticed(tmp_path):
    whole = write_shard(tmp_path / "s.tar", FILES).read_bytes()
    (tmp_path / "s.tar").write_bytes(whole[: whole.index(b"c.png")])
    assert "after a.png" in find_images([tmp_path], READING).skipped[0].reason


@pytest.mark.parametrize("damage", [b"\xff" * 200, bytes(1024)], ids=["noise", "zeros"])
def test_a_tar_is_picked_up_after_a_damaged_header(tmp_path, damage):
    whole = write_shard(tmp_path / "s.tar", FILES).read_bytes()
    at = whole.index(b"a.png")
    (tmp_path / "s.tar").write_bytes(whole[:at] + damage + whole[at + len(damage) :])
    found = find_images([tmp_path], READING)
    assert contents(found) == {name: FILES[name] for name in FILES if name != "a.png"}
    assert f"bytes {at:,} to" in found.skipped[0].reason


def test_joined_tars_and_repeated_names(tmp_path):
    whole = write_shard(tmp_path / "s.tar", pngs("a.png")).read_bytes()
    (tmp_path / "s.tar").write_bytes(whole * 2)
    found = find_images([tmp_path], READING)
    assert (list(contents(found)), found.skipped) == (["a.png", "a.png#2"], [])


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_streamed_zip_is_recovered_without_its_directory(tmp_path, method, zip64):
    class Stream(io.BytesIO):
        def seek(self, *_):
            raise OSError

    stream = Stream()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in {"empty.txt": b"", "decoy.txt": b"PK\7\x08" * 9, **FILES}.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(content)
    (tmp_path / "s.zip").write_bytes(stream.getvalue()[:-100])
    assert contents(find_images([tmp_path], READING)) == FILES


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_flipped_bit_in_a_zip_loses_one_image(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "s.zip", "w", method) as archive:
        for name, content in FILES.items():
            archive.writestr(name, content)
    whole = bytearray((tmp_path / "s.zip").read_bytes())
    whole[200] ^= 1
    (tmp_path / "s.zip").write_bytes(whole)
    images = find_images([tmp_path], READING).images
    prepared = prepare(images, tmp_path / "cache", [Preprocessing(4)], READING)
    assert [each.name for each in prepared.skipped] == ["s.zip/e.png"]


def test_parquet_without_names_and_a_cut_one(tmp_path):
    table = pyarrow.table({"blob": [b"x", b"y"], "jpg": [FILES["a.png"], FILES["b.png"]]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-50])
    found = find_images([tmp_path], READING)
    assert contents(found) == {"000000": FILES["a.png"], "000001": FILES["b.png"]}
    assert [(each.name, "lost" in each.reason) for each in found.skipped] == [("b.parquet", True)]


def test_an_archive_beside_its_unpacked_files_is_not_counted_again(tmp_path):
    write_shard(write_files(tmp_path, FILES) / "download.zip", FILES)
    assert [image.name for image in find_images([tmp_path], READING).images] == sorted(FILES)


def test_a_compressed_tar_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match="decompress"):
        find_images([write_files(tmp_path, {"s.tar.gz": b"\x1f\x8b"}) / "s.tar.gz"], READING)
