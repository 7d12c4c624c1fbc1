import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from image_files import difference, encoded, picture
from PIL import Image

from twinlens import InputError, read_image

UPRIGHT = picture()
DEEP = UPRIGHT.astype(np.uint16) * 257
# How each orientation is stored, from the EXIF standard's table.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT, 1),
    7: np.rot90(UPRIGHT, 1)[:, ::-1],
    8: np.rot90(UPRIGHT, -1),
}


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def shown(source, **options):
    return np.asarray(read_image(source, **options))


def png(width, height, bits, colour, rows, extra=()):
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    chunks = [(b"IHDR", header), *extra, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


@pytest.mark.parametrize(
    ("kind", "options", "tolerance"),
    [
        ("JPEG", {"quality": 95, "progressive": True, "subsampling": 0}, 2),
        ("PNG", {}, 0),
        ("TIFF", {"compression": "tiff_lzw"}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("AVIF", {"quality": 95, "subsampling": "4:4:4"}, 2),
        ("GIF", {}, 6),
        ("BMP", {}, 0),
        ("JPEG2000", {}, 0),
        ("PPM", {}, 0),
    ],
)
def test_the_format_is_told_by_content(tmp_path, kind, options, tolerance):
    (tmp_path / "a.jpg").write_bytes(encoded(UPRIGHT, kind, **options))
    assert difference(shown(tmp_path / "a.jpg"), UPRIGHT).mean() <= tolerance


@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_applied_once(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.ascontiguousarray(STORED[orientation])
    tag = [(274, "H", 1, orientation)]
    jpeg = encoded(stored, "JPEG", exif=exif, quality=98, subsampling=0)
    for source in (
        jpeg,
        Image.open(io.BytesIO(jpeg)),
        read_image(jpeg),
        encoded(stored, "PNG", exif=exif),
        encoded(stored, "WEBP", exif=exif, lossless=True),
        tiff(stored, extratags=tag),
        Image.open(io.BytesIO(tiff(stored, extratags=tag))),
        tiff(stored.astype(np.uint16) * 257, extratags=tag),
        encoded(Image.fromarray(stored).convert("CMYK"), "TIFF", exif=exif),
    ):
        assert difference(shown(source), UPRIGHT).mean() < 1.5


def test_cmyk():
    inks = Image.new("CMYK", (8, 8), (255, 51, 0, 51))
    assert difference(shown(encoded(inks, "JPEG", quality=100)), [0, 163, 204]).max() <= 2


def test_transparency_is_shown_over_white():
    alpha = np.tile(np.linspace(0, 255, 48).astype(np.uint8), (32, 1))[..., None]
    rgba, opacity = np.dstack([UPRIGHT, alpha]), alpha / 255
    deep = rgba.astype(np.uint16) * 257
    premultiplied = np.dstack([DEEP * opacity, deep[..., 3]]).astype(np.uint16)
    for source in (
        encoded(rgba),
        rgba,
        Image.fromarray(rgba),
        tiff(rgba),
        bytes(imagecodecs.png_encode(deep)),
        tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]),
    ):
        assert difference(shown(source), UPRIGHT * opacity + 255 * (1 - opacity)).max() <= 1.5


@pytest.mark.parametrize(
    ("bits", "row", "key", "greys"),
    [
        (1, bytes([0b00001111]), 0, [255, 255, 255, 255]),
        (2, bytes([0b00011011]), 1, [0, 255, 170, 255]),
        (4, bytes([0x01, 0x23]), 2, [0, 17, 255, 51]),
        (8, bytes([0, 1, 2, 3]), 2, [0, 1, 255, 3]),
        (16, struct.pack(">4H", 0, 257, 514, 51400), 514, [0, 1, 255, 200]),
    ],
)
def test_a_transparent_grey_at_every_depth(bits, row, key, greys):
    content = png(4, 1, bits, 0, b"\0" + row, [(b"tRNS", struct.pack(">H", key))])
    assert shown(content)[0, :, 0].tolist() == greys


def test_full_range_16_bit_is_divided_by_257():
    for source in (
        DEEP,
        DEEP.astype(">u2"),
        tiff(DEEP, tile=(16, 16), compression="zlib", byteorder=">"),
        tiff(DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        bytes(imagecodecs.png_encode(DEEP)),
        bytes(imagecodecs.jpeg2k_encode(DEEP, reversible=True)),
    ):
        assert np.array_equal(shown(source), UPRIGHT)


def test_narrow_and_float_images_are_stretched_alone():
    ramp = np.tile(np.arange(256), (4, 1))
    narrow = (ramp * 3 + 100).astype(np.uint16)
    for source in (
        encoded(narrow),
        Image.fromarray(narrow),
        tiff(narrow + 32768),
        bytes(imagecodecs.png_encode(np.dstack([narrow] * 3))),
        tiff(ramp.astype(np.float32) / 50 - 2),
        tiff((ramp - 128).astype(np.int16)),
    ):
        assert np.array_equal(shown(source)[..., 1], ramp)


def test_a_given_range_keeps_dim_images_dim():
    values = np.array([[0, 200, 1000, 5000]], np.uint16)
    assert shown(values, value_range=(0, 1000))[0, :, 0].tolist() == [0, 51, 255, 255]


def test_missing_values_are_black_and_leave_the_range_alone():
    values = np.array([[np.nan, np.inf, -3.4e38, -9999, 10, 12, 20]], np.float32)
    assert shown(tiff(values))[0, :, 0].tolist() == [0, 0, 0, 0, 0, 51, 255]
    tagged = tiff(np.array([[65535, 10, 12, 20]], np.uint16), extratags=[(42113, "s", 0, "65535")])
    assert shown(tagged)[0, :, 0].tolist() == [0, 0, 51, 255]
    assert not shown(np.full((2, 2), np.nan)).any()


FIVE = np.dstack([DEEP, DEEP[..., :2] // 2])


@pytest.mark.parametrize(
    "source",
    [
        FIVE,
        tiff(FIVE),
        tiff(FIVE, photometric="minisblack", planarconfig="contig"),
        tiff(FIVE.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        tiff(FIVE.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
        tiff(np.stack([FIVE, 0 * FIVE]).transpose(3, 0, 1, 2), ome=True, metadata={"axes": "CZYX"}),
    ],
    ids=["array", "shaped", "interleaved", "planar", "imagej", "ome"],
)
def test_many_bands_must_be_chosen(source):
    with pytest.raises(InputError, match=r"5 bands.*--bands"):
        read_image(source)
    with pytest.raises(InputError, match="band 6"):
        read_image(source, bands="6")
    assert np.array_equal(shown(source, bands="3,2,1"), UPRIGHT[..., ::-1])
    assert np.array_equal(shown(source, bands=2), UPRIGHT[..., [1, 1, 1]])


def test_near_infrared_is_not_taken_for_alpha():
    with pytest.raises(InputError, match="4 bands"):
        read_image(tiff(FIVE[..., :4] // 8, photometric="rgb"))


def test_two_bands_are_both_shown():
    pair = tiff(DEEP[..., :2], photometric="minisblack", planarconfig="contig")
    assert np.array_equal(shown(pair), UPRIGHT * [1, 1, 0])


def test_the_first_page_is_taken():
    pages = {"save_all": True, "append_images": [Image.fromarray(picture(1))]}
    for kind in ("TIFF", "PNG"):
        assert np.array_equal(shown(encoded(UPRIGHT, kind, **pages)), UPRIGHT)


def test_arrays_with_bands_first_and_masks():
    assert np.array_equal(shown(UPRIGHT.transpose(2, 0, 1)), UPRIGHT)
    assert shown(np.array([[True, False]]))[0, :, 0].tolist() == [255, 0]


JPEG = encoded(picture(size=(200, 200)), "JPEG", quality=95)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (JPEG[:2000], "truncated"),
        (JPEG[:2000] + bytes(50_000), "truncated"),
        (encoded(UPRIGHT)[:300], "truncated"),
        (tiff(DEEP)[:2000], "truncated"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC file is damaged"),
        ("no-such-file.png", "no such file"),
        (np.zeros((2, 2, 2, 2)), "shape"),
        (np.zeros((0, 4)), "no pixels"),
        (None, "give a path"),
    ],
    ids=range(11),
)
def test_the_cause_is_named(source, reason):
    with pytest.raises(InputError, match=reason):
        read_image(source)


def test_padding_after_a_whole_jpeg_is_harmless():
    assert np.array_equal(shown(JPEG + bytes(100)), shown(JPEG))


def test_the_pixel_limit_acts_before_decoding():
    with pytest.raises(InputError, match=r"100,000 x 100,000.*--max-pixels"):
        read_image(png(100_000, 100_000, 8, 2, b""))
    with pytest.raises(InputError, match="--max-pixels"):
        read_image(tiff(DEEP), max_pixels=48 * 32 - 1)
    assert read_image(tiff(DEEP), max_pixels=48 * 32).size == (48, 32)


def test_only_our_pixel_limit_counts(monkeypatch):
    palette = Image.fromarray(UPRIGHT).convert("P")
    files = [encoded(palette, kind) for kind in ("TIFF", "PNG", "GIF", "BMP")]
    lossy = [encoded(UPRIGHT, kind) for kind in ("JPEG", "WEBP")]
    wanted = [palette.convert("RGB")] * len(files) + [*map(shown, lossy)]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for content, pixels in zip(files + lossy, wanted, strict=True):
        assert np.array_equal(shown(content), pixels)
        with pytest.raises(InputError, match="raise --max-pixels"):
            shown(content, max_pixels=1000)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_path_from_a_numpy_array_is_a_path(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(UPRIGHT))
    assert np.array_equal(shown(np.array([str(tmp_path / "a.png")])[0]), UPRIGHT)


@pytest.mark.parametrize("bands", ["0,1,2", "1,2,3,4", "red", ""])
def test_bad_bands(bands):
    with pytest.raises(InputError, match="--bands"):
        read_image(UPRIGHT, bands=bands)
