"""Masks and exports as people have them."""

import base64
import io
import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.marks import read_class_list
from twinlens.data.marks.masks import LEFT_OUT
from twinlens.data.marks.shapes import Polygon
from twinlens.questions.regions.examples import read_marked
from twinlens.questions.regions.pairing import Naming

READING = ReadingSettings()
MASK = np.zeros((12, 16), np.uint8)
MASK[2:6, 3:9], MASK[7:11, 10:14] = 1, 2
NAMES = "land\nroad\nwater\n"
COLOURS = np.array([(10, 20, 30), (60, 16, 152), (226, 169, 41)], np.uint8)
VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)


@pytest.fixture
def read(tmp_path):
    """Gives the first image's class numbers, and their names."""
    (tmp_path / "images/deep").mkdir(parents=True)
    (tmp_path / "masks").mkdir()
    for name in ("deep/a.v2.jpg", "b.jpg"):
        Image.new("RGB", (16, 12)).save(tmp_path / "images" / name)

    def read(content, classes=None, name="a.v2.png"):
        path, given = tmp_path / "masks" / name, None
        if isinstance(content, dict | str):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif name.endswith(".tif") and isinstance(content, np.ndarray):
            tifffile.imwrite(path, content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
        if classes:
            (tmp_path / "classes.txt").write_text(classes)
            given = read_class_list(tmp_path / "classes.txt", READING)
        images = find_images([tmp_path / "images"], READING)
        (item,) = read_marked(path.parent, images, Naming(given), READING, "--masks")
        assert item.image.name == "deep/a.v2.jpg"
        return item.answer.numbers().tolist(), [
            each.name for each in item.answer.legend if each != LEFT_OUT
        ]

    return read


def with_palette(indexes, colours):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


@pytest.mark.parametrize(
    ("content", "classes", "name"),
    [
        (MASK, NAMES, "a.v2.png"),
        (MASK, NAMES, "a.v2_mask.png"),
        (MASK, NAMES, "a.v2.jpg.png"),
        (MASK.astype(np.uint16), NAMES, "a.v2.png"),
        (MASK.astype(np.int32), NAMES, "a.v2.tif"),
        (MASK.astype(np.float32), NAMES, "a.v2.tif"),
        (np.dstack([MASK] * 3), NAMES, "a.v2.png"),
        (with_palette(MASK, COLOURS), NAMES, "a.v2.png"),
        (with_palette(MASK, COLOURS), NAMES, "a.v2.tif"),
        (with_palette(MASK, [(0, 0, 0)] * 3), NAMES, "a.v2.png"),
        (with_palette(2 - MASK, [(2, 2, 2), (1, 1, 1), (0, 0, 0)]), NAMES, "a.v2.png"),
        (np.array([0, 128, 255], np.uint8)[MASK], NAMES, "a.v2.png"),
        (VOC[MASK], NAMES, "a.v2.png"),
        (COLOURS[MASK], "land #0A141E\nroad,60,16,152\nwater:226,169,41::\n", "a.v2.png"),
        (COLOURS[MASK], "land #0a141e\nroad #3c1098\nwater #e2a929", "a.v2.tif"),
        (MASK, "\ufeff__ignore__\r\n land \r\n\r\nroad\r\nwater", "a.v2.png"),
        (MASK, "id,name\n0,land\n1,road\n2,water", "a.v2.png"),
        (MASK, "#classes\nland\nroad\nwater", "mask_a.v2.png"),
        (MASK, "Class name\nland,0\nroad,1\nwater,2", "a.v2.png"),
        (MASK, '0 0 0 0 0 0 0 "land"\n1 255 0 0 1 1 1 "road"\n2 0 255 0 1 1 1 "water"', "a.v2.png"),
        (COLOURS[MASK], "10 20 30 land\n60 16 152\troad\n226 169 41 water", "a.v2.png"),
        (COLOURS[MASK], "name,r,g,b\nland (10, 20, 30)\nroad,60,16,152\nwater #e2a929", "a.v2.png"),
        (MASK, "0: land\n1: road\n2: water\n", "a.v2.png"),
    ],
)
def test_every_form_of_a_mask_gives_the_same_marks(read, content, classes, name):
    assert read(content, classes, name) == (MASK.tolist(), NAMES.split())


@pytest.mark.parametrize(
    "content",
    [
        255 * MASK.clip(0, 1),
        MASK > 0,
        65535 * MASK.clip(0, 1).astype(np.uint16),
        np.array([(0, 0, 0, 0), (255, 0, 0, 255)], np.uint8)[MASK.clip(0, 1)],
    ],
)
def test_two_classes(read, content):
    assert read(content) == (MASK.clip(0, 1).tolist(), ["background", "foreground"])


def test_lists_in_any_order_and_names_that_end_in_numbers(read):
    two = MASK.clip(0, 1)
    assert read(255 * two, "1 cell\n0 back") == (two.tolist(), ["back", "cell"])
    assert read(255 * two, "cell") == (two.tolist(), ["background", "cell"])
    assert read(MASK, "grade 3\ngrade 2\ngrade 1") == (
        MASK.tolist(),
        ["grade 3", "grade 2", "grade 1"],
    )


def test_a_shape_inside_a_later_one_still_shows(read):
    inner = "water", "rectangle", [[4, 3], [6, 5]], {}
    assert read(labelme(inner, ROAD), NAMES, "a.json")[0][3][3:7] == [1, 2, 2, 1]


def test_it_says_how_255_was_taken(read, capsys):
    read(255 * MASK.clip(0, 1))
    assert "255 is a class" in capsys.readouterr().err
    values = np.where(MASK == 2, 255, MASK).astype(np.uint8)
    assert read(values) == (values.tolist(), ["0", "1"])
    assert "255 is taken as unmarked" in capsys.readouterr().err
    assert read(values, "0 land\n1 road\n255 water") == (MASK.tolist(), NAMES.split())


def test_0_and_transparency_can_be_unmarked(read):
    expected = np.where(MASK, MASK, 255)
    assert read(MASK, "unmarked\nroad\nwater")[0] == expected.tolist()
    painted = np.dstack([COLOURS[MASK], 255 * MASK.clip(0, 1)])
    assert read(painted) == (np.where(MASK, MASK - 1, 255).tolist(), ["#3c1098", "#e2a929"])


@pytest.mark.parametrize(
    ("content", "classes", "name", "message"),
    [
        (MASK, None, "a.v2.jpg", "is a JPEG"),
        (MASK + 1, NAMES, "a.v2.png", "holds 3, which is no class"),
        (np.arange(192, dtype=np.uint8).reshape(12, 16), None, "a.v2.png", "smoothed edges"),
        (MASK.astype(np.float32) / 4, None, "a.v2.tif", "holds fractions"),
        (COLOURS[MASK], NAMES, "a.v2.png", "has the colour #0a141e, and no class has"),
        (MASK, "land\nland\nwater", "a.v2.png", "lists land twice"),
        (np.array([0, 1, 3], np.uint8)[MASK], NAMES, "a.v2.png", "holds 3, which is no class"),
        ('{"shapes": [', None, "a.json", r"Cannot read .*a\.json"),
        ({"shapes": [{"label": "x", "points": [[0, None]]}]}, None, "a.json", "impossible"),
        ({"shapes": [{"label": None, "points": [[0, 0]]}]}, None, "a.json", "has no name"),
        ("<annotations><track/></annotations>", None, "a.xml", "describes a video"),
    ],
)
def test_what_is_unclear_is_refused(read, content, classes, name, message):
    with pytest.raises(twinlens.InputError, match=message):
        read(content, classes, name)


def coco(water, road=None):
    return {
        "images": [
            {"id": 7, "file_name": "a.v2.jpg", "width": 16, "height": 12},
            {"id": 8, "file_name": "b.jpg"},
        ],
        "categories": [{"id": 9, "name": "water"}, {"id": 4, "name": "road"}],
        "annotations": [
            {"image_id": 7, "category_id": 4, "segmentation": road or [[3, 2, 9, 2, 9, 6, 3, 6]]},
            {"image_id": 7, "category_id": 9, **water},
        ],
    }


def labelme(*shapes):
    listed = [
        {"label": name, "shape_type": kind, "points": points, **more}
        for name, kind, points, more in shapes
    ]
    return {
        "imagePath": "..\\elsewhere\\a.v2.jpg",
        "imageWidth": 16,
        "imageHeight": 12,
        "shapes": listed,
    }


def cvat(*shapes):
    image = f'<image name="deep/a.v2.jpg" width="16" height="12">{"".join(shapes)}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{image}</annotations>'


def png_of(values):
    Image.fromarray(values).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


ROAD = "road", "polygon", [[3, 2], [9, 2], [9, 6], [3, 6]], {}
CVAT_ROAD = '<polygon label="road" points="3,2;9,2;9,6;3,6"/>'


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (coco({"bbox": [10, 7, 4, 4], "segmentation": []}), "all.json"),
        (
            coco({"segmentation": {"size": [12, 16], "counts": [127, 4, 8, 4, 8, 4, 8, 4, 25]}}),
            "all.json",
        ),
        # As pycocotools 2.0.11 encodes that.
        (coco({"segmentation": {"size": [12, 16], "counts": "o34800000a0"}}), "all.json"),
        (labelme(ROAD, ("water", "rectangle", [[14, 11], [10, 7]], {})), "a.json"),
        (
            labelme(
                ROAD, ("water", "mask", [[9, 7], [13, 10]], {"mask": png_of(MASK[7:11, 9:14] // 2)})
            ),
            "a.json",
        ),
        (
            cvat(CVAT_ROAD, '<box label="water" xtl="10" ytl="7" xbr="14" ybr="11"/>'),
            "annotations.xml",
        ),
        (
            cvat(
                CVAT_ROAD,
                '<mask label="water" rle="1,4,1,4,1,4,1,4" left="9" top="7" width="5" height="4"/>',
            ),
            "annotations.xml",
        ),
        (
            cvat(
                '<box label="road" xtl="4" ytl="1" xbr="8" ybr="7" rotation="90" z_order="1"/>',
                '<polygon label="water" points="4,3;5,3;5,4;4,4" z_order="0"/>',
                '<box label="water" xtl="10" ytl="7" xbr="14" ybr="11"/>',
            ),
            "annotations.xml",
        ),
    ],
)
def test_every_export_gives_the_same_marks(read, content, name):
    assert read(content, None, name) == (MASK.tolist(), ["background", "road", "water"])
    assert read(content, NAMES, name) == (MASK.tolist(), NAMES.split())


def test_outside_is_unmarked_where_the_background_or_only_lines_are_drawn(read, capsys):
    found = read(
        labelme(ROAD, ("background", "rectangle", [[10, 7], [14, 11]], {})), None, "a.json"
    )
    assert found == (np.array([255, 1, 0])[MASK].tolist(), ["background", "road"])
    assert "taken as unmarked" in capsys.readouterr().err
    lines = labelme(("a", "line", [[0, 2], [15, 2]], {}), ("b", "point", [[8, 9]], {}))
    numbers = np.array(read(lines, None, "a.json")[0])
    assert (numbers[2] == 0).all() and numbers[9, 8] == 1 and (numbers[5] == 255).all()


def test_a_class_that_the_list_lacks_is_refused(read):
    with pytest.raises(twinlens.InputError, match="marks road, which --classes does not list"):
        read(labelme(ROAD), "land\nwater", "a.json")


@pytest.mark.parametrize("seed", range(5))
def test_a_polygon_covers_the_pixels_that_it_winds_around(seed):
    corners = np.random.default_rng(seed).uniform(-5, 25, (7, 2))
    Polygon(corners).draw(found := np.zeros((18, 20), np.uint8), 1)
    centres = np.arange(20) + 0.5 + 1j * (np.arange(18)[:, None] + 0.5)
    rays = corners @ [1, 1j] - centres[..., None]
    windings = np.angle(rays / np.roll(rays, 1, 2)).sum(2) / (2 * np.pi)
    assert (found == windings.round() % 2).all()
