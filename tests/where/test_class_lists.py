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
        "path: ../data\nnc: 3\nnames: ['bare land', road, water]",  # YOLO
        "train: images\r\nnames:\r\n  0: bare land\r\n  1: road # paved\r\n  2: water",
        "names:\n- bare land\n- road\n- water",
        '["bare land", "road", "water"]',
        '{"id2label": {"0": "bare land", "1": "road", "2": "water"}, "size": 3}',
        '{"bare land": 0, "road": 1, "water": 2}',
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
        'name,color\nbare land,"(10, 20, 30)"\nroad,3c1098\nwater,"rgb(226,169,41)"',
        "bare land,10,20,30,255\nroad,60,16,152,255\nwater,226,169,41,255",
        '0 10 20 30 0 0 0 "bare land"\n1 60 16 152 1 1 1 "road"\n2 226 169 41 1 1 1 "water"',
        "INTERPOLATION:EXACT\n0,10,20,30,255,bare land\n1,60,16,152,255,road\n"
        "2,226,169,41,255,water",  # QGIS
        "0 bare land 10 20 30 0\n1 road 60 16 152 255\n2 water 226 169 41 255",  # 3D Slicer
        '{"bare land": [10, 20, 30], "road": "#3c1098", "water": [226, 169, 41]}',
        '{"classes": [{"title": "bare land", "color": "#0A141E"}, {"title": "road", "color": '
        '"#3C1098"}, {"title": "water", "color": [226, 169, 41]}]}',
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
            content = "\n".join([*map(mark.join, zip(*order, strict=True))][not has_header :])
            try:
                assert read(content) == [*zip(values, NAMES, COLOURS, strict=True)], content
            except twinlens.InputError as error:  # the red of these colours counts up as well
                assert "which number is the value" in str(error)
                assert not (is_hex or has_header or order[1] is columns[1])
    assert read("a,200,0,0,1\nb,0,90,0,2") == [(1, "a", (200, 0, 0)), (2, "b", (0, 90, 0))]


@pytest.mark.parametrize(
    "names",
    [
        ["grade 3", "grade 2", "grade 1"],
        ["background", "grade 0", "grade 1"],
        ["red", "green", "blue"],
        ["other", "person, individual", "3D print"],
        ["0", "1", "2"],
    ],
)
def test_names_that_look_like_more(read, names):
    assert [name for _, name, _ in read("\n".join(names))] == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("land\nland\nwater", "lists land twice"),
        ("1,land\n1,road", "lists 1 twice"),
        ("land\n1,road\n2,water", "not all are of that form"),
        ("0,land\n1,road\nwater", "not all are of that form"),
        ("name,id,trainId\nroad,7,0\nwall,12,3", "both id and trainId"),
        ("Pixel Value,Class\n0,land\nn/a,road\n7,water", "has 'n/a' under Pixel Value"),
        ("1,2,3,4,road\n5,6,7,8,wall", "which number is the value"),
        ('{"size": {"width": 3}}', "does not give each class a name"),
        ("names: [a, b", "no list of classes"),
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
