"""predict --objects for regions and defects, and what is measured of each object."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage
from tiny_runs import read_rows

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.jobs.stages.demo_images import draw_fabric
from twinlens.model.patches.objects import connected_parts, measured


def test_the_parts_of_regions_are_those_of_the_map(cells, tmp_path):
    out, maps = tmp_path / "parts.csv", tmp_path / "maps"
    for _ in range(2):  # it knows its own table
        twinlens.predict(cells.run, cells.root / "test", objects=out, maps=maps, pixel_size="2 µm")
    expected = []
    for path in sorted(maps.glob("*.png")):
        for number, name in (1, "cell"), (2, "nucleus"):
            parts, count = ndimage.label(np.asarray(Image.open(path)) == number, np.ones((3, 3)))
            expected += [(path.name, name, (parts == at + 1).sum()) for at in range(count)]
    rows = read_rows(out)
    assert expected and [(row["path"], row["label"], int(row["area"])) for row in rows] == expected
    assert all(float(row["area(um2)"]) == 4 * int(row["area"]) for row in rows)
    assert all(1 / 3 <= float(row["confidence"]) <= 1 for row in rows)


def test_each_rejected_image_has_a_flaw_where_it_was_drawn(fabric):
    model, rng, on_it = twinlens.load(fabric.run), np.random.default_rng(7), []
    for number in range(16):
        image, flaw = draw_fabric(rng, 64, number > 3)
        found = model.predict_objects(image)
        assert bool(found) == (model.predict(image)[0].label == "anomalous")
        if found and flaw.any():
            box = max(found, key=lambda each: each.area)
            assert box.area < 64 * 64 / 2
            on_it.append(
                flaw[box.top : box.top + box.height, box.left : box.left + box.width].any()
            )
    assert len(on_it) > 5 and np.mean(on_it) > 0.85


def measure(source, size=(6, 4), bands=None):
    inside = np.zeros(size[::-1], bool)
    inside[1:3, :3] = True
    finds, way = (
        connected_parts(inside, {True: "a"}, np.ones(inside.shape)),
        Preprocessing(8, bands=bands),
    )
    return measured(finds, None, source, way, ReadingSettings(), None)[0]


def test_means_are_of_the_stored_values_in_every_band(tmp_path):
    values = np.random.default_rng(0).integers(1, 60000, (5, 4, 6)).astype(np.uint16)
    values[:, 1, 0] = 0
    no_data = [(42113, "s", 0, "0")]
    tifffile.imwrite(
        tmp_path / "a.tif",
        values,
        photometric="minisblack",
        planarconfig="separate",
        extratags=no_data,
    )
    found = measure(tmp_path / "a.tif", bands=(2,))
    assert (found.x, found.y, found.area, found.areas) == (1.5, 2, 6, None)
    assert [*found.means.values()] == pytest.approx(values[:, 1:3, :3].sum(axis=(1, 2)) / 5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_means_follow_the_picture_as_a_viewer_turns_it(orientation, tmp_path):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6) ** 2 % 251).save(
        tmp_path / "a.png", exif=exif
    )
    shown = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    expected = np.asarray(shown)[1:3, :3].mean()
    assert measure(tmp_path / "a.png", shown.size).means == {1: pytest.approx(expected)}


def on_a_map(code, key=3072):
    keys = 1, 1, 0, 1, key, 0, 1, code
    return {"extratags": [(33550, "d", 3, (10, 20, 0)), (34735, "H", len(keys), keys)]}


@pytest.mark.parametrize(
    ("how", "areas"),
    [
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}}, {"um2": 0.75}),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "mm"}}, {"um2": 375000}),
        (on_a_map(32633), {"m2": 1200}),
        (on_a_map(3857), None),  # Web Mercator stretches
        (on_a_map(2263), None),  # in feet
        (on_a_map(4326, key=2048), None),  # in degrees
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"ome": True}, None),
    ],
)
def test_a_tiffs_own_pixel_size(how, areas, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 6), np.uint8), **how)
    assert measure(tmp_path / "a.tif").areas == (areas and pytest.approx(areas))
