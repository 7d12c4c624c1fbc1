"""Class lists as people and tools write them."""

import itertools
import random

import pytest

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.marks.class_list import read_class_list

NAMES = ["bare land", "road", "water"]
COLOURS = [(10, 20, 30), (60, 16, 152), (226, 169, 41)]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "list").write_bytes(content.encode())
        found = read_class_list(tmp_path / "list", ReadingSettings())
        return [(each.value, each.name, each.colour) for each in found]

    return read


@pytest.mark.parametrize(
    "content",
    [
        "Pixel Value, Class\n0, bare land\n1, road\n2, water",  # Roboflow
        "\ufeff__ignore__\r\n bare land \r\n\r\nroad\r\nwater",  # LabelMe
        "#classes\nbare land\nroad\nwater",
        "Class name\nbare land\nroad\nwater",
        "Class name\nbare land,0\nroad,1\nwater,2",
        "0: bare land\n1: road\n2: water\n",
        "0 - bare land\n1 - road\n2 - water\n",
        "bare land = 0\nroad = 1\nwater = 2\n",
        "Wert;Klasse\n0;bare land\n1;road\n2;water",
        "Our classes;;\n;;\nid;name;\n0;bare land;\n1;road;\n2;water;",
        ",class\n0,bare land\n1,road\n2,water",  # pandas
        "label,name,count\n0.0,bare land,900\n1.0,road,20\n2.0,water,7",
        "class_id class_name\n0 bare land\n1 road\n2 water",
        "| id | name |\n|---|---|\n| 0 | bare land |\n| 1 | road |\n| 2 | water |",
        "-1 __ignore__\n0 bare land\n1 road\n2 water",
        "# label:color_rgb:parts:actions\nbare land:::\nroad::kerb,lane:\nwater:::",
    ],
)
def test_lists_of_names(read, content):
    assert read(content) == [(at, name, None) for at, name in enumerate(NAMES)]


@pytest.mark.parametrize(
    "content",
    [
        "bare land #0A141E\nroad,60,16,152\nwater:226,169,41::\n",
        "10 20 30 bare land\n60 16 152\troad\n226 169 41 water",  # CamVid
        "name,r,g,b\nbare land (10, 20, 30)\nroad,60,16,152\nwater #e2a929",
        "name,b,g,r\nbare land,30,20,10\nroad,152,16,60\nwater,41,169,226",
        'name,color\nbare land,"(10, 20, 30)"\nroad,#3c1098\nwater,"rgb(226,169,41)"',
        '0 10 20 30 0 0 0 "bare land"\n1 60 16 152 1 1 1 "road"\n2 226 169 41 1 1 1 "water"',
        "INTERPOLATION:EXACT\n0,10,20,30,255,bare land\n1,60,16,152,255,road\n"
        "2,226,169,41,255,water",  # QGIS
        "0 bare land 10 20 30 0\n1 road 60 16 152 255\n2 water 226 169 41 255",  # 3D Slicer
    ],
)
def test_lists_of_colours(read, content):
    assert read(content) == [*zip(range(3), NAMES, COLOURS, strict=True)]


def test_columns_may_come_in_any_order_with_gaps_in_the_values(read):
    values = 0, 7, 200
    for mark, is_hex, has_header in itertools.product(",;\t", (True, False), (True, False)):
        columns = [
            ["Value", *map(str, values)],
            ["Class", *NAMES],
            ["Colour", *("#" + bytes(each).hex() for each in COLOURS)]
            if is_hex
            else [mark.join(map(str, each)) for each in ("RGB", *COLOURS)],
        ]
        for order in itertools.permutations(columns):
            if not (has_header or is_hex) and order[0] is columns[2] and order[1] is columns[0]:
                continue  # of four numbers in a row, the first is the value
            content = "\n".join([*map(mark.join, zip(*order, strict=True))][not has_header :])
            try:
                assert read(content) == [*zip(values, NAMES, COLOURS, strict=True)], content
            except twinlens.InputError as error:
                assert not has_header and order[:2] != tuple(columns[:2]), content
                assert "with a header" in str(error) or "twice" in str(error)
    found = read("1 zone 1 255 0 0\n2 zone 2 0 255 0")
    assert found == [(1, "zone 1", (255, 0, 0)), (2, "zone 2", (0, 255, 0))]


@pytest.mark.parametrize(
    "names",
    [
        ["grade 3", "grade 2", "grade 1"],
        ["background", "grade 0", "grade 1"],
        ["red", "green", "blue"],
        ["other", "person, individual", "3D print"],
        ["0", "1", "2"],
        ["background", "class", "label"],
        ["none", "ratio 1:2", "ratio 1:3"],
    ],
)
def test_names_that_look_like_more(read, names):
    assert [name for _, name, _ in read("\n".join(names))] == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("land\nland\nwater", "lists land twice"),
        ("1,land\n1,road", "lists 1 twice"),
        ("land\n1,road\n2,water", "numbers are unclear"),
        ("0,land\n1,road\nwater", "numbers are unclear"),
        ("name,id,trainId\nroad,7,0\nwall,12,3", "both id and trainId"),
        ("Pixel Value,Class\n0,land\nn/a,road\n7,water", "has 'n/a' under Pixel Value"),
        ("Pixel Value,Class\n0E+00,land\n1E+00,road", "numbers are unclear"),
        ("land,0,0,0,0\nroad,1,255,0,0", "numbers are unclear"),
        ('{"0": "land", "1": "road"}', "is JSON"),
        ("nc: 2\nnames: [road, water]", "leave out the background"),
        ("names:\n  0: road\n  1: water", "leave out the background"),
        ("", "from 1 to 255 classes"),
    ],
)
def test_an_unclear_list_is_refused(read, content, message):
    with pytest.raises(twinlens.InputError, match=message):
        read(content)


def test_no_text_ends_in_another_error(read):
    rng = random.Random(0)
    bits = [*',;:\t |"[]{}-#\n\n\n', "names:", "id", "name", "r", "0", "1", "255", "#0a141e", "é"]
    for _ in range(300):
        try:
            assert read("".join(rng.choices(bits, k=rng.randrange(20))))
        except twinlens.InputError:
            continue
