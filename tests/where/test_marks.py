"""Masks and class lists as people have them."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.marks import read_class_list
from twinlens.data.marks.masks import LEFT_OUT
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
        if name.endswith(".tif") and isinstance(content, np.ndarray):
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
    ],
)
def test_what_is_unclear_is_refused(read, content, classes, name, message):
    with pytest.raises(twinlens.InputError, match=message):
        read(content, classes, name)
