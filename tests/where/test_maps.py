"""predict --maps, --tile and the exports, for every question."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image, PngImagePlugin
from tiny_runs import COLOURS, colour_images, read_rows, write_labels

import twinlens
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images.tiff import read_georeferencing
from twinlens.jobs.stages.demo_images import draw_cells, draw_fabric
from twinlens.model.patches.layout import paint
from twinlens.questions.regions import head as region_head


@pytest.fixture(scope="module")
def colours(tmp_path_factory, encoder):
    root = tmp_path_factory.mktemp("colours")
    labels = write_labels(root / "labels.csv", list(colour_images(root / "pool", 8).items())[:12])

    def fit(name, **flags):
        twinlens.fit(
            root / "pool",
            out=root / name,
            labels=labels,
            encoder=encoder,
            precision="fp32",
            **{"steps": 0} | flags,
        )
        return root / name

    return fit


def test_painting_is_bilinear_enlarging(monkeypatch):
    monkeypatch.setattr("twinlens.model.patches.layout._VALUES_A_STRIP", 300)
    values = torch.rand(2, 5, 7, generator=torch.manual_seed(0))
    for size in ((43, 31), (3, 4)):
        expected = F.interpolate(values[None], size, mode="bilinear")[0, 1]
        np.testing.assert_allclose(
            paint(np.empty(size), values, lambda s: s[1]), expected, atol=1e-5
        )


def test_maps_have_the_images_names_and_upright_sizes(fabric, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    turned = Image.Exif()
    turned[274] = 6
    for name, options in {"deep/a.b.jpg": {"exif": turned}, "c.jpg": {}, "c.png": {}}.items():
        Image.new("RGB", (90, 40), "grey").save(tmp_path / "in" / name, **options)
    for _ in range(2):  # the maps lie among the images, and are not taken for some
        assert len(twinlens.predict(fabric.run, tmp_path / "in", maps=tmp_path / "in/maps")) == 3
    maps = {
        p.relative_to(tmp_path / "in/maps").as_posix(): Image.open(p)
        for p in (tmp_path / "in/maps").rglob("*.png")
    }
    assert {name: (each.mode, each.size) for name, each in maps.items()} == {
        "deep/a.b.png": ("I;16", (40, 90)),
        "c.jpg.png": ("I;16", (90, 40)),
        "c.png.png": ("I;16", (90, 40)),
    }


def test_maps_replace_no_other_file(cells, tmp_path):
    masks = shutil.copytree(cells.masks, tmp_path / "masks")
    with pytest.raises(twinlens.InputError, match=r"would replace .*000\.png"):
        twinlens.predict(cells.run, cells.root / "images", maps=masks)
    with pytest.raises(twinlens.InputError, match="holds the images"):
        twinlens.predict(cells.run, masks, maps=tmp_path)
    assert len(list(masks.iterdir())) == 5
    twinlens.predict(cells.run, cells.root / "test", maps=tmp_path / "maps")
    with Image.open(path := next((tmp_path / "maps").iterdir())) as corrected:
        notes = PngImagePlugin.PngInfo()
        notes.add_text(*next(iter(corrected.text.items())))
        corrected.paste(2, (0, 0, 30, 30))
        corrected.save(path, pnginfo=notes)
    with pytest.raises(twinlens.InputError, match="has been edited"):
        twinlens.predict(cells.run, cells.root / "test", maps=tmp_path / "maps")


@pytest.mark.parametrize(("raster_type", "x", "y"), [(1, 500005, 4099995), (2, 500000, 4100000)])
def test_a_geotiffs_map_has_a_world_file(cells, tmp_path, raster_type, x, y):
    keys = 1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, 500000, 4100000, 0)),
        (34735, "H", 12, keys),
    ]
    tifffile.imwrite(tmp_path / "scene.tif", np.zeros((40, 50, 3), np.uint8), extratags=tags)
    twinlens.predict(cells.run, tmp_path / "scene.tif", maps=tmp_path / "maps")
    assert [*map(float, (tmp_path / "maps/scene.pgw").read_text().split())] == [10, 0, 0, -10, x, y]
    assert "EPSG:32633" in (tmp_path / "maps/scene.png.aux.xml").read_text()


@pytest.mark.parametrize(("model_type", "code"), [(2, 4326), (1, None), (32767, None)])
def test_a_projection_of_the_files_own_is_not_called_degrees(tmp_path, model_type, code):
    keys = 1, 1, 0, 2, 1024, 0, 1, model_type, 2048, 0, 1, 4326
    tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0,) * 6), (34735, "H", 12, keys)]
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((4, 4), np.uint8), extratags=tags)
    assert read_georeferencing(ImageRef("a.tif", str(path))).epsg == code


def test_tiles_find_regions_that_shrinking_loses_and_leave_no_seams(cells, monkeypatch, capsys):
    image, truth = draw_cells(np.random.default_rng(3), 333, 417)
    model = twinlens.load(cells.run, precision="fp32")
    ((_, shrunken),) = model.predict_maps(image)
    assert "add --tile" in capsys.readouterr().err
    ((prediction, tiled),) = model.predict_maps(image, tile=64)
    assert (tiled == truth).mean() > 0.95 > (shrunken == truth).mean()
    assert prediction.areas["cell"] == pytest.approx((tiled == 1).mean(), abs=0.003)
    monkeypatch.setattr(region_head, "_BLOCK", 1000)
    ((_, at_once),) = model.predict_maps(image, tile=64)
    assert (tiled == at_once).mean() > 0.9995


def test_tiles_find_a_small_defect_and_the_encoder_sees_only_tiles(fabric, monkeypatch):
    image, model, sides = (
        draw_fabric(np.random.default_rng(0), 400, False)[0],
        twinlens.load(fabric.run),
        set(),
    )
    image.paste((20, 20, 30), (290, 100, 310, 120))
    patches = type(model.encoder).patches
    monkeypatch.setattr(
        type(model.encoder),
        "patches",
        lambda e, x, levels: sides.update(x.shape[2:]) or patches(e, x, levels),
    )
    ((_, heat),) = model.predict_maps(image, tile=64)
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    assert 100 <= y < 120 and 290 <= x < 310 and sides == {64}


def test_fit_names_tile_and_refit_keeps_it(cells, tmp_path):
    for number in range(3):
        for folder, picture in zip(
            ("images", "masks"), draw_cells(np.random.default_rng(number), 150, 130), strict=True
        ):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(np.asarray(picture)).save(tmp_path / folder / f"{number}.png")
    run = tmp_path / "run"
    shrunken = cells.fit(run, tmp_path / "images", masks=tmp_path / "masks")
    assert "--tile" in shrunken["detail"]["text"]
    assert twinlens.refit(run, tile=64)["detail"]["text"] is None
    assert "--tile 64" in twinlens.refit(run, masks=tmp_path / "masks")["command"]
    found = twinlens.predict(run, tmp_path / "images", precision="fp32")
    assert [each.confidence for each in found] == pytest.approx(
        [float(r["confidence"]) for r in read_rows(run / "predictions.csv")], abs=1e-4
    )
    assert twinlens.refit(run, tile=0)["detail"] == shrunken["detail"]


def test_past_the_pixel_limit_an_image_is_refused(cells):
    with pytest.raises(twinlens.InputError, match="over the limit of 1,000"):
        twinlens.predict(cells.run, cells.root / "test", tile=64, max_pixels=1000)


@pytest.mark.parametrize("flags", [{}, {"resize": "pad"}, {"steps": 2, "size": 32, "keep": "both"}])
@pytest.mark.parametrize("tile", [None, 32])
def test_evidence_lies_on_what_speaks_for_the_class(colours, flags, tile):
    model = twinlens.load(
        colours(f"{len(flags)}-{tile}", **{"features": "mean", "size": 32} | flags),
        precision="fp32",
    )
    image = np.full((96, 128, 3), COLOURS["red"], np.uint8)
    image[:, 96:] = COLOURS["blue"]
    ((prediction, evidence),) = model.predict_maps(image, tile=tile)
    (plain,) = model.predict(image, tile=tile)
    assert prediction.label == plain.label == "red"
    assert prediction.confidence == pytest.approx(plain.confidence, abs=1e-4)
    assert (
        evidence.shape == (96, 128) and evidence[:, :64].mean() > 32768 > evidence[:, 112:].mean()
    )


def test_a_tiled_classifier_reads_the_mean_of_its_tiles(colours, encoder):
    run = colours("tiled", tile=32, features="cls")
    image = np.random.default_rng(0).integers(256, size=(32, 56, 3), dtype=np.uint8)
    tiles = twinlens.load(encoder, precision="fp32").embed([image[:, :32], image[:, 24:]])
    np.testing.assert_allclose(
        twinlens.load(run, precision="fp32").embed(image)[0], tiles.mean(0), atol=1e-4
    )
    found = twinlens.predict(run, run.with_name("pool"))
    assert [each.label for each in found] == list(COLOURS) * 8
    with pytest.raises(twinlens.InputError, match="Give it to twinlens fit"):
        twinlens.refit(run, tile=64)


@pytest.mark.parametrize("name", ["fabric", "cells"])
def test_onnx_gives_the_models_maps_at_any_size(name, request, tmp_path):
    run = request.getfixturevalue(name).run
    exec(twinlens.export(run, format="onnx", out=tmp_path / "m.onnx").snippet)
    session, model = (
        onnxruntime.InferenceSession(tmp_path / "m.onnx"),
        twinlens.load(run, precision="fp32"),
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for size in ((64, 64), (21, 30), (50, 141), (5, 90)):
        image = np.asarray(draw_cells(np.random.default_rng(0), *size)[0])
        ((prediction, drawn),) = model.predict_maps(image)
        maps, numbers, *flags = session.run(None, {"images": np.stack([image, image])})
        assert name == "cells" or flags[0][1] == prediction.review
        assert np.isclose(maps[1], drawn, rtol=0.02).mean() > 0.98
        expected = prediction.score if name == "fabric" else list(prediction.areas.values())
        assert numbers[1] == pytest.approx(expected, rel=0.02, abs=0.01)


def test_a_map_marks_only_the_picture_that_it_was_made_from(cells, tmp_path):
    name = min((cells.root / "images").iterdir()).name
    (tmp_path / "new").mkdir()
    draw_cells(np.random.default_rng(99), 128, 128)[0].save(tmp_path / "new" / name)
    twinlens.predict(
        run := shutil.copytree(cells.run, tmp_path / "run"),
        tmp_path / "new",
        maps=tmp_path / "maps",
    )
    with pytest.raises(twinlens.InputError, match="map of another picture"):
        twinlens.refit(run, add=tmp_path / "maps")
    twinlens.add(run, tmp_path / "new")
    assert twinlens.refit(run, add=tmp_path / "maps")["labels"] == cells.summary["labels"] + 1
