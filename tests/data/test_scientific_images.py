"""Ranges, bands that are marked as alpha, stacks, and long metadata."""

import io

import numpy as np
import pytest
import tifffile
from image_files import encoded, picture, write_files, write_shard
from PIL import Image, PngImagePlugin

import twinlens

DRAW = np.random.default_rng


def tiff(values, **options):
    if values.ndim == 3 and values.shape[2] == 3:
        options.setdefault("photometric", "rgb")
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def inspected(folder, tiles, **flags):
    files = {f"{number:03d}.tif": tiff(tile) for number, tile in enumerate(tiles)}
    return twinlens.inspect(write_files(folder, files), **flags)


@pytest.mark.parametrize("saturated", [0, 1, 8])
@pytest.mark.parametrize(
    ("dtype", "offset"), [("uint16", 0), ("uint16", 16000), ("float32", -2000)]
)
def test_the_range_is_the_sets_percentiles_without_its_saturated_tiles(
    tmp_path, saturated, dtype, offset
):
    land = DRAW(0).uniform(400, 2800, (100, 1, 1, 1)) + DRAW(1).normal(0, 40, (100, 16, 16, 3))
    tiles = (land + offset).astype(dtype)
    tiles[:saturated, :9] = 65535
    seen = inspected(tmp_path, tiles)
    assert seen["value_range"] == pytest.approx(np.percentile(land + offset, [1, 99]), abs=3)
    assert f"{seen['value_range'][1]:g} (white)" in seen["notices"][0]


def test_sparse_spots_are_not_clipped_into_the_noise(tmp_path):
    tiles = DRAW(0).integers(100, 120, (20, 64, 64), np.uint16)
    tiles[:, :3, :3] = 3000
    assert inspected(tmp_path, tiles)["value_range"] == [100, 3000]


def test_pictures_that_fill_16_bits_are_shown_as_they_are(tmp_path):
    tiles = [picture(seed).astype(np.uint16) * 257 for seed in range(5)]
    assert inspected(tmp_path, tiles)["value_range"] == [0, 65535]


@pytest.mark.parametrize("given", ["3000", "5,5", "9,1", "0,inf", "a,b", "1,2,3", "nan,1", (1,)])
def test_a_range_that_is_none_is_refused(tmp_path, given):
    with pytest.raises(twinlens.InputError, match="--value-range"):
        inspected(tmp_path, [picture()], value_range=given)


def test_near_infrared_is_not_opacity(tmp_path):
    tiles = DRAW(0).integers(0, 256, (6, 16, 16, 4), np.uint8)
    assert "taken as data" in inspected(tmp_path, tiles)["notices"][0]
    for bands, shown in ((None, [0, 1, 2]), ("1,2,3", [0, 1, 2]), ("4,1,2", [3, 0, 1])):
        found = twinlens.read_image(tmp_path / "000.tif", bands=bands)
        np.testing.assert_array_equal(found, tiles[0][..., shown])


def test_one_bright_value_does_not_make_a_16_bit_band_opacity(tmp_path):
    tiles = DRAW(0).integers(0, 4000, (6, 16, 16, 4), np.uint16)
    tiles[:, 0, 0, 3] = 40000
    assert "choose those" in inspected(tmp_path, tiles)["notices"][0]
    found = twinlens.read_image(tmp_path / "000.tif", bands="1,2,3", value_range=(0, 4000))
    np.testing.assert_allclose(found, tiles[0][..., :3] / 4000 * 255, atol=0.51)


def test_a_cut_out_is_still_shown_over_white(tmp_path):
    tiles = np.zeros((3, 32, 32, 4), np.uint8)
    tiles[:, :4, :4] = (9, 9, 9, 255)
    assert "over white" in inspected(tmp_path, tiles)["notices"][0]
    assert twinlens.read_image(tmp_path / "000.tif").getpixel((20, 20)) == (255, 255, 255)


@pytest.mark.parametrize("form", ["first", "plain pages", "imagej", "array", "many, last"])
def test_bands_are_found_on_whichever_axis_they_lie(form):
    values = DRAW(0).integers(0, 256, (60 if form == "many, last" else 13, 40, 40), np.uint8)
    source = {
        "first": lambda: tiff(values),
        "plain pages": lambda: tiff(values, metadata=None),
        "imagej": lambda: tiff(values, imagej=True, metadata={"axes": "ZYX"}),
        "array": lambda: values,
        "many, last": lambda: tiff(values.transpose(1, 2, 0)),
    }[form]()
    found = twinlens.read_image(source, bands="4,3,2")
    np.testing.assert_array_equal(found, np.dstack(values[[3, 2, 1]]))
    with pytest.raises(twinlens.InputError, match="band 99"):
        twinlens.read_image(source, bands="99")


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_unused_frames_are_pointed_out_however_rare(tmp_path, kind):
    files = {f"{number:03d}.png": encoded(picture(number)) for number in range(100)}
    frames = {"save_all": True, "append_images": [Image.fromarray(picture(1))]}
    assert twinlens.inspect(write_files(tmp_path, files))["notices"] == []
    write_files(tmp_path, {"000a.png": encoded(picture(), kind, **frames)})
    assert "000a.png, hold several pages" in twinlens.inspect(tmp_path)["notices"][0]


@pytest.mark.parametrize("chunk", ["profile", "zTXt", "iTXt", "many"])
def test_long_metadata_is_no_error_and_the_orientation_still_counts(chunk):
    texts, exif = PngImagePlugin.PngInfo(), Image.Exif()
    exif[0x0112] = 3
    add = texts.add_itxt if chunk == "iTXt" else texts.add_text
    for number in range({"profile": 0, "many": 70}.get(chunk, 1)):
        add(f"note{number}", "a" * (1_000_000 if chunk == "many" else 3_000_000), zip=True)
    profile = bytes(2_000_000) if chunk == "profile" else None
    content = encoded(picture(), pnginfo=texts, exif=exif, icc_profile=profile)
    np.testing.assert_array_equal(twinlens.read_image(content), picture()[::-1, ::-1])


@pytest.mark.parametrize("shard", ["other.zip", "other.tar"])
def test_a_member_is_a_loose_images_copy_only_by_its_bytes(tmp_path, shard):
    first, second, third = (encoded(picture(seed), "BMP") for seed in range(3))
    write_files(tmp_path, {"a.bmp": first, "b.bmp": second})
    write_shard(tmp_path / shard, {"a.bmp": first, "b.bmp": third, "inner.zip": b"PK"})
    seen = twinlens.inspect(tmp_path)
    assert seen["images"] == 3 and "within an archive" in seen["unreadable"][0]["reason"]


def test_channels_of_an_unknown_bit_depth_are_refused():
    file = io.BytesIO(tiff(np.ones((3, 16, 24), np.uint16), imagej=True, metadata={"axes": "CYX"}))
    with tifffile.TiffFile(file) as opened:
        opened.pages.first.tags["BitsPerSample"].overwrite(15376)
    with pytest.raises(twinlens.InputError, match="no pixels of a type"):
        twinlens.read_image(file.getvalue())


@pytest.mark.parametrize(("tiles", "side"), [(30, 2), (10, 20)])
def test_glints_and_fill_in_many_tiles_do_not_set_the_range(tmp_path, tiles, side):
    land = DRAW(0).integers(300, 3000, (40, 32, 32, 3), np.uint16)
    land[:tiles, :side, :side] = 65535
    assert inspected(tmp_path, land)["value_range"] == pytest.approx([300, 3000], abs=10)


def test_images_on_another_scale_than_the_set_are_counted(tmp_path):
    land = DRAW(0).integers(300, 3000, (10, 16, 16, 3), np.uint16)
    notices = inspected(tmp_path, [*land[:6], *(land[6:] / 1e4).astype("f4")])["notices"]
    assert "4 of 10 sampled images are all black" in notices[1]


def test_a_16_bit_ppm_keeps_its_values():
    values = DRAW(0).integers(0, 2550, (6, 8, 3), np.uint16)
    found = twinlens.read_image(
        b"P6\n8 6\n65535\n" + values.astype(">u2").tobytes(), value_range=(0, 2550)
    )
    np.testing.assert_allclose(found, values / 10, atol=0.51)


def test_a_picture_is_the_same_from_a_file_from_pillow_and_as_an_array():
    aerial, ink = DRAW(0).integers(5, 200, (16, 16, 4), np.uint8), np.zeros((16, 16, 4), np.uint8)
    ink[:4, :, 3] = 204
    for values, kind, corner in ((aerial, "TIFF", aerial[-1, -1, :3]), (ink, "PNG", [255] * 3)):
        content = encoded(values, kind)
        for source in (content, Image.open(io.BytesIO(content)), values):
            np.testing.assert_array_equal(np.asarray(twinlens.read_image(source))[-1, -1], corner)


def test_a_widened_picture_is_not_stretched():
    dim = np.full((8, 8, 3), (100, 110, 120), np.uint8)
    holed = dim / 255
    holed[0] = np.nan
    for values in (dim + 0.3, holed, dim.astype(np.int16)):
        assert twinlens.read_image(values).getpixel((5, 5)) == (100, 110, 120)


def test_further_series_and_pages_behind_a_preview_are_pointed_out(tmp_path):
    with tifffile.TiffWriter(tmp_path / "fields.ome.tif", ome=True) as file:
        for seed in range(2):
            bands = picture(seed).transpose(2, 0, 1)
            file.write(bands, photometric="minisblack", metadata={"axes": "CYX"})
    with tifffile.TiffWriter(tmp_path / "scan.tif") as file:
        for step in (1, 4, 1):
            file.write(picture()[::step, ::step], subfiletype=int(step > 1), metadata=None)
    for path in tmp_path.iterdir():
        assert "several pages" in twinlens.inspect(path)["notices"][0]


def test_what_would_be_misread_is_refused():
    with pytest.raises(twinlens.InputError, match="100 bands"):
        twinlens.read_image(tiff(np.ones((40, 40, 100), np.uint8)))
    with pytest.raises(twinlens.InputError, match="Lab colour"):
        twinlens.read_image(tiff(np.ones((8, 8, 3), np.uint16), photometric="cielab"))
