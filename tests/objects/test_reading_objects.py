"""What --points reads, and the COCO that is written back."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from twinlens.core.settings.fit import FitSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.objects import SOME_OBJECT, UNKNOWN, UNNAMED, Objects, Spot, packed
from twinlens.data.marks.tools.coco import MARK, Instance, instances_text
from twinlens.errors import InputError
from twinlens.questions.base import ExampleSource
from twinlens.questions.objects.examples import ObjectFormat, own_files, read_objects
from twinlens.runs.examples import Example

pytestmark = pytest.mark.filterwarnings("ignore:__array__")  # in pycocotools
WIDTH, HEIGHT = 80, 50
BOX = Spot("cell", 20, 25, (20, 10))  # from 10, 20 to 30, 30
TRIANGLE = [40, 10, 70, 10, 40, 40]


@pytest.fixture(autouse=True)
def _in_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for at, name in enumerate("abc"):
        picture(f"images/{name}.png", np.full((HEIGHT, WIDTH), at, np.uint8))


def picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".tif"):
        tifffile.imwrite(path, pixels)
    else:
        Image.fromarray(pixels).save(path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def settings_with(**flags):
    return FitSettings(images=["images"], out="run", **flags)


def examples(path, flag="--points", known=(), **flags):
    settings = settings_with(points=path, **flags)
    images = find_images([Path("images")], settings)
    return read_objects(ExampleSource([Path(path)], flag, images, settings, known))


def read(path, *args, **flags):
    return {each.image.name: each.answer for each in examples(path, *args, **flags)}


def spots(path, *args, **flags):
    return {name: list(each.spots) for name, each in read(path, *args, **flags).items()}


def coco(*annotations, images="a"):
    return {
        "images": [
            {"id": at, "file_name": f"{name}.png", "width": WIDTH, "height": HEIGHT}
            for at, name in enumerate(images)
        ],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [{"image_id": 0, "category_id": 1} | each for each in annotations],
    }


def filled(polygon):
    return coco_mask.decode(coco_mask.frPyObjects([polygon], HEIGHT, WIDTH))[..., 0] > 0


def two_touching_and_a_ring():
    numbers = np.zeros((HEIGHT, WIDTH), np.uint8)
    numbers[2:8, 2:6], numbers[2:8, 6:12], numbers[20:41, 40:61] = 1, 2, 3
    numbers[25:36, 45:56] = 0
    return numbers


@pytest.mark.parametrize(
    "table",
    [
        "path,x,y\na.png,12.5,30\na.png,70,4\na.png,70,4\nb.png,,\n",
        "Plate 3\n\nY;X;File name\n30;12,5;a\n4;70;a\nNA;NA;b\n",
        '"path","x","y"\n"1","images/a.png",12.5,30\n"2","a.png",70,4\n"3","b.png",NA,NA\n',
        "Label,X,Y\na.png,12.5,30\na.png,70,4\nb.png,,\n",
        "id,x (px),y (px),count,source\n1,12.5,30,1,a.png\n2,70,4,1,a.png\n3,,,0,b.png\n",
    ],
)
def test_a_table_gives_each_point_once_and_its_empty_images(table):
    expected = [Spot(UNNAMED, 12.5, 30), Spot(UNNAMED, 70, 4)]
    assert spots(write("points.csv", table)) == {"a.png": expected, "b.png": []}


@pytest.mark.parametrize(
    "table",
    [
        "path,label,left,top,width,height\na.png,cell,10,20,20,10\n",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,80,50,cell,10,20,30,30\n",
        "path,label,centre_x,centre_y,width,height\na.png,cell,20,25,20,10\n",
    ],
)
def test_a_table_of_boxes(table):
    assert read(write("boxes.csv", table)) == {"a.png": Objects((BOX,))}


def test_a_workbook_with_groups_and_parts():
    rows = {"path": [*"aab"], "x": [5, 6, 7], "y": 9, "label": "007", "group": [*"ppq"]}
    pd.DataFrame(rows | {"split": ["train", "train", "test"]}).to_excel("points.xlsx")
    (taught,), (tested,) = examples("points.xlsx"), examples("points.xlsx", "--test")
    assert (taught.group, taught.answer.spots) == ("p", (Spot("007", 5, 9), Spot("007", 6, 9)))
    assert (tested.image.name, tested.group) == ("b.png", "q")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("path,x,y\na.png,30,70", "swapped"),
        ("path,x,y\na.png,300,20", "only 80×50 px"),
        ("path,x,y\na.png,-9,20", "only 80×50 px"),
        ("path,x,y\na.png,0.3,0.7", "between 0 and 1"),
        ("path,x,y\na.png,3,nan", "Row 2 .* nan for y"),
        ("path,x,y\na.png,3,inf", "Row 2 .* inf for y"),
        ("path,x,y\na.png,3,4\na.png,NaN,NaN", "Row 3 .* gives no x and y"),
        ("path,x,y,count\na.png,,,7", "Row 2 .* gives no x and y"),
        ("path,x,y\na.png,3,4\na.png,3,5,4,5", "Row 3 .* decimals with a point"),
        ("path;x;y\na.png;1,024;30", "thousands or a fraction"),
        ("path,x,y\na.png,3,4\n,5,6", "Row 3 .* no path"),
        ("path,x,y\nd.png,3,4", "no such image"),
        ("path,x (µm),y (µm)\na.png,3,4", "in pixels"),
        ("path,x,y,width,height\na.png,3,4,5,6", "left,top"),
        ("path,xmin,ymin,xmax,ymax\na.png,30,30,5,6", "negative"),
        ("path,x,y,group\na.png,3,4,p\na.png,5,6,q", "two groups"),
        ("path,x,y,label\na.png,3,4,cell\na.png,5,6,Cell", "Spell them alike"),
        ("path,x,y,label" + "".join(f"\na.png,{n},4,{n}" for n in range(12)), "numbers its"),
        ("path,count\na.png,3", "no columns x and y"),
        ("path,x,y", "no rows"),
        ("", "no columns x and y"),
        (" ,Label,X,Y\n1,a.png,3,4\n2,,5,6", "Row 3 .* names no image"),
        ("x,y\n3,4", "has no image"),
        ("index,axis-0,axis-1,axis-2,path\n0,0,3,4,a.png\n1,1,3,4,a.png", "several planes"),
        ("index,shape-type,vertex-index,axis-0,axis-1\n0,polygon,0,3,4", "napari's shapes"),
    ],
)
def test_a_faulty_table_gets_its_cause(table, words):
    with pytest.raises(InputError, match=words):
        read(write("points.csv", table))


def test_fiji_and_napari_name_pixels_in_a_file_for_each_image():
    write("marks/a.csv", "index,axis-0,axis-1,label\n0.0,30.0,12.0,cell\n1.0,-0.7,79.4,cell\n")
    write("marks/Results_b.xls", " \tArea\tMean\tX\tY\n1\t0\t7\t12.000\t30.250\n")
    write("marks/c.png_points.csv", "index,axis-0,axis-1\n")
    assert spots("marks") == {
        "a.png": [Spot("cell", 12.5, 30.5), Spot("cell", 79.9, 0)],
        "b.png": [Spot(UNNAMED, 12.5, 30.75)],
        "c.png": [],
    }


def test_fijis_label_is_the_image_and_its_counter_the_kind():
    rows = "1,a.png,3,4,0,1\n2,a.png:0004-0005,5,6,1,1\n3,b.png,7,8,1,1\n4,Mean,5,6,0.7,1"
    assert spots(write("Results.csv", f" ,Label,X,Y,Counter,Count\n{rows}")) == {
        "a.png": [Spot(UNNAMED, 3.5, 4.5), Spot("counter 1", 5.5, 6.5)],
        "b.png": [Spot("counter 1", 7.5, 8.5)],
    }


def test_fijis_calibrated_units_are_refused():
    pixels, metadata = np.zeros((HEIGHT, WIDTH), np.uint8), {"unit": "micron"}
    tifffile.imwrite("images/d.tif", pixels, imagej=True, resolution=(2, 2), metadata=metadata)
    assert spots(write("d.csv", " ,X,Y\n1,70,40"))["d.tif"] == [Spot(UNNAMED, 70.5, 40.5)]
    with pytest.raises(InputError, match="calibrated"):
        read(write("d.csv", " ,X,Y\n1,35,20"))


def test_cell_counter():
    content = """<CellCounter_Marker_File>
    <Image_Properties><Image_Filename>b.png</Image_Filename></Image_Properties><Marker_Data>
    <Marker_Type><Type>1</Type></Marker_Type><Marker_Type><Type>2</Type><Name>dead</Name>
    <Marker><MarkerX>12</MarkerX><MarkerY>30</MarkerY><MarkerZ>1</MarkerZ></Marker>
    </Marker_Type></Marker_Data></CellCounter_Marker_File>"""
    write("marks/CellCounter_b.xml", content)
    assert spots("marks") == {"b.png": [Spot("dead", 12.5, 30.5)]}


VOC = """<annotation><filename>a.png</filename><size><width>80</width><height>50</height></size>
<object><name>cell</name><part><name>dot</name></part>
<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>30</ymax></bndbox></object></annotation>"""
CVAT = '<annotations><image name="a.png" width="80" height="50">{}</image></annotations>'


def label_studio(kind, **value):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    result = [size | {"type": kind, "value": value | {kind: ["cell"]}}]
    return [{"id": 1, "data": {"image": "a.png"}, "annotations": [{"result": result}]}]


def labelme(*shapes):
    listed = [{"label": "cell", "shape_type": k, "points": p, "group_id": g} for k, p, g in shapes]
    return {"imagePath": "a.png", "shapes": listed}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", coco({"bbox": [10, 20, 20, 10]}, {"bbox": [10, 20, 20, 10]})),
        ("a.json", coco({"segmentation": [[10, 20, 30, 20, 30, 30, 10, 30, 10, 20]]})),
        ("a.xml", VOC),
        ("a.xml", CVAT.format('<box label="cell" xtl="10" ytl="20" xbr="30" ybr="30"/>')),
        ("a.json", labelme(("rectangle", [[30, 30], [10, 20]], None))),
        ("a.json", label_studio("rectanglelabels", x=12.5, y=40, width=25, height=20)),
        ("a.txt", "1 0.25 0.5 0.25 0.2\n"),
    ],
)
def test_every_tools_box_has_sides_and_no_outline(name, content):
    write("marks/classes.txt", "dust\ncell\n")
    for given in write(f"marks/{name}", content), "marks":
        assert read(given) == {"a.png": Objects((BOX,))}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", CVAT.format('<points label="cell" points="20,25" group_id="1"/>')),
        ("a.json", labelme(("point", [[20, 25]], None))),
        ("a.json", label_studio("keypointlabels", x=25, y=50, width=0.5)),
    ],
)
def test_every_tools_point(name, content):
    assert read(write(name, content)) == {"a.png": Objects((Spot("cell", 20, 25),))}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", coco({"segmentation": [TRIANGLE]}, {"segmentation": [TRIANGLE]})),
        ("a.xml", CVAT.format('<polygon label="cell" points="40,10;70,10;40,40"/>')),
        ("a.txt", "0 0.5 0.2 0.875 0.2 0.5 0.8"),
    ],
)
def test_an_outline_has_the_pixels_that_pycocotools_fills(name, content):
    (found,) = read(write(name, content)).values()
    (spot,) = found.spots
    assert (found.outlines() == filled(TRIANGLE)).all()
    assert (spot.x, spot.y, *spot.sides) == pytest.approx((50, 20, 30, 30), abs=1)


def test_a_group_is_one_object_and_a_box_leaves_its_pixels_unknown():
    parts = [("polygon", [[x, 2], [x + 9, 2], [x, 11]], 0) for x in (40, 60)]
    content = labelme(("rectangle", [[10, 20], [30, 30]], None), *parts)
    (found,) = read(write("a.json", content)).values()
    assert (len(found.spots), found.spots[1]) == (2, BOX)
    assert found.outlines()[[4, 4, 25, 45], [42, 62, 20, 20]].tolist() == [1, 1, UNKNOWN, 0]


def test_a_crowd_is_no_object_but_cvats_brushed_one_is():
    crowd = {"segmentation": [TRIANGLE], "iscrowd": 1}
    (found,) = read(write("a.json", coco({"bbox": [10, 20, 20, 10]}, crowd))).values()
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    in_its_box = filled(TRIANGLE).any(axis=0) & filled(TRIANGLE).any(axis=1)[:, None]
    assert found.spots == (BOX,)
    assert (found.covers(x, y) == ~in_its_box).all()
    (found,) = read(write("a.json", coco(crowd | {"attributes": {"occluded": False}}))).values()
    assert (len(found.spots), found.within) == (1, None)


def test_images_without_shapes_are_empty_unless_most_are_so():
    box = {"bbox": [10, 20, 20, 10]}
    assert spots(write("a.json", coco(box, images="abc"))) == {"a.png": [BOX]}
    with zipfile.ZipFile("task.zip", "w") as archive:
        archive.writestr("a.json", json.dumps(coco(box, box | {"image_id": 1}, images="abc")))
    assert spots("task.zip") == {"a.png": [BOX], "b.png": [BOX], "c.png": []}


def test_a_yolo_data_set_has_its_own_images_parts_and_names():
    write("set/data.yaml", "names:\n  0: no\n  1: 007\n")
    write("set/README.txt", "Two classes")
    for part, name, line in ("train", "a", "0"), ("train", "b.v2", ""), ("val", "a", "1"):
        picture(f"set/images/{part}/{name}.png", np.zeros((HEIGHT, WIDTH), np.uint8))
        write(f"set/labels/{part}/{name}.txt", line and f"{line} 0.25 0.5 0.25 0.2")
    for given in "set", "set/data.yaml", "set/labels/train":
        assert spots(given) == {
            "../set/images/train/a.png": [BOX._replace(kind="no")],
            "../set/images/train/b.v2.png": [],
        }
    assert spots("set", "--test") == {"../set/images/val/a.png": [BOX._replace(kind="007")]}
    assert not own_files([Path("set")], settings_with())
    for line, words in ("0 20 25 20 10", "between 0 and 1"), ("2 .2 .2 .1 .1", "no name"):
        write("set/labels/train/a.txt", line)
        with pytest.raises(InputError, match=words):
            read("set")


def test_voc_lists_its_parts():
    write("voc/Annotations/a.xml", VOC)
    write("voc/Annotations/b.xml", VOC.replace("a.png", "b.png"))
    write("voc/Annotations/c.xml", "<annotation><filename>c.png</filename></annotation>")
    write("voc/ImageSets/Main/train.txt", "a\n")
    write("voc/ImageSets/Main/val.txt", "b\nc\n")
    assert spots("voc") == {"a.png": [BOX]}
    assert spots("voc", "--test") == {"b.png": [BOX], "c.png": []}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("masks/a.png", np.uint8([0, 1, 2, 3])),
        ("masks/a.png", np.uint16([0, 255, 300, 65535])),
        ("masks/a_labels.tif", np.int32([0, 7, 70000, 70001])),
        ("images/a_cp_masks.tif", np.uint16([0, 1, 2, 3])),
        ("masks/a.png", np.uint8([[0, 0, 0], [0, 0, 9], [0, 9, 0], [9, 0, 0]])),
        ("masks/a.png", np.uint8([[255, 255, 255], [0, 0, 9], [0, 9, 0], [9, 0, 0]])),
    ],
)
def test_numbered_objects_keep_their_pixels_and_a_centre_inside(name, values):
    numbers, folder = two_touching_and_a_ring(), name.partition("/")[0]
    picture(name, values[numbers])
    found = read(folder)["a.png"]
    assert (found.outlines() == numbers).all()
    assert found.spots[:2] == (Spot(UNNAMED, 4, 5, (4, 6)), Spot(UNNAMED, 9, 5, (6, 6)))
    assert numbers[int(found.spots[2].y), int(found.spots[2].x)] == 3
    assert [Path(e).name for e in own_files([Path(folder)], settings_with())] == [Path(name).name]


def test_a_binary_masks_objects_are_its_parts():
    picture("masks/a.png", two_touching_and_a_ring() > 0)
    picture("masks/b.png", np.zeros((HEIGHT, WIDTH), np.uint8))
    found = spots("masks")
    assert ([each.sides for each in found["a.png"]], found["b.png"]) == ([(10, 6), (21, 21)], [])


def test_a_photograph_or_strokes_are_no_numbered_objects():
    picture("masks/a.png", np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8))
    with pytest.raises(InputError, match="specks"):
        read("masks")
    picture("masks/a.png", np.uint8([255, 0, 1, 1])[two_touching_and_a_ring()])
    with pytest.raises(InputError, match="mostly unmarked"):
        read("masks")


@pytest.mark.parametrize(
    ("values", "classes", "expected"),
    [
        ([0, 255, 255, 255], "", [0, SOME_OBJECT, SOME_OBJECT, SOME_OBJECT]),
        ([255, 0, 1, 1], "", [UNKNOWN, 0, SOME_OBJECT, SOME_OBJECT]),
        ([0, 1, 2, 3], "unmarked\nbackground\ncell\ndust", [UNKNOWN, 0, SOME_OBJECT, 0]),
        ([0, 5, 6, 7], "", [0, SOME_OBJECT, 2, 1]),
    ],
)
def test_masks_beside_points(values, classes, expected):
    numbers = two_touching_and_a_ring()
    for name in "ab":
        picture(f"masks/{name}.png", np.uint8(values)[numbers])
    if classes:
        write("masks/classes.txt", classes)
    table = write("points.csv", "path,x,y,label\na.png,42,22,cell\na.png,9,5,cell\nc.png,4,4,cell")
    found = read(table, masks="masks")
    assert (found["a.png"].outlines() == np.array(expected)[numbers]).all()
    assert (found["b.png"].spots, found["b.png"].within, found["c.png"].png) == ((), (), b"")
    assert len(own_files([Path(table), Path("masks")], settings_with())) == 2


def test_added_points_and_masks_keep_each_other():
    picture("masks/a.png", two_touching_and_a_ring() > 0)
    of_a, of_b = (write(f"{name}.csv", "x,y\n4,4") for name in "ab")
    together = read(of_a, masks="masks")["a.png"]
    assert read(of_a, "--add", examples(of_b, masks="masks"))["a.png"] == together
    assert read(of_b, "--add", examples(of_a), masks="masks")["a.png"] == together


@pytest.mark.parametrize("flag", ["--add", "--test"])
def test_unnamed_objects_are_of_the_runs_one_kind(flag):
    unnamed = write("b.csv", "x,y\n3,4")
    named = write("a.csv", "x,y,label\n3,4,cell")
    assert spots(unnamed, flag, examples(named)) == {"b.png": [Spot("cell", 3, 4)]}
    assert spots(named, flag, examples(unnamed)) == {"a.png": [Spot(UNNAMED, 3, 4)]}
    with pytest.raises(InputError, match="does not name its objects"):
        read(unnamed, flag, examples(write("a.csv", "x,y,label\n3,4,cell\n5,6,dust")))


def test_test_images_may_lie_elsewhere():
    picture("others/a.png", np.zeros((90, 90), np.uint8))
    table = write("test.csv", "path,x,y\na.png,85,85")
    assert [*read(table, "--test", test=table, test_images="others")] == ["../others/a.png"]


def test_an_export_and_the_log_give_everything_back():
    numbers = np.uint16([UNKNOWN, 2, SOME_OBJECT, 0])[two_touching_and_a_ring()]
    answers = [
        Objects((Spot("=1+1", 1 / 3, 7), BOX), ((0, 0, 40.5, 30), (1, 2, 3, 4)), packed(numbers)),
        Objects(()),
        Objects((), (), packed(np.zeros_like(numbers))),
    ]
    images, form = find_images([Path("images")], settings_with()).images, ObjectFormat()
    given = [*map(Example, images, answers, ["p", None, "q"])]
    Path("earlier").mkdir()
    form.export(path := Path("earlier", form.export_name("labels")), given)
    assert examples(path) == given
    assert [form.loaded(json.loads(json.dumps(form.stored(each)))) for each in answers] == answers
    form.export(path, plain := [replace(given[0], answer=Objects((Spot("cell", 3, 4),)))])
    assert examples(path) == plain


def predicted():
    column = np.ones((HEIGHT, 2), bool)  # its runs go on from one column to the next, to the end
    ring = two_touching_and_a_ring()[20:41, 40:61] > 0
    found = [
        Instance("cell", 0.5, (40, 20, 21, 21), ring),
        Instance("café", 0.25, (WIDTH - 2, 0, 2, HEIGHT), column),
        Instance("cell", 0.75, (10, 20, 20, 10), None),
    ]
    size = WIDTH, HEIGHT
    return instances_text([("a.png", size, found), ("b.png", size, [])], ["cell", "café"])


def test_pycocotools_reads_the_written_outlines():
    assert predicted().startswith(MARK)
    loaded = COCO(write("found.json", predicted()))
    ring, column, box = loaded.loadAnns(loaded.getAnnIds(imgIds=[1]))
    assert (loaded.annToMask(ring) == (two_touching_and_a_ring() == 3)).all()
    assert (loaded.annToMask(column) == (np.arange(WIDTH) >= WIDTH - 2)).all()
    assert (ring["area"], box["area"], box["bbox"]) == (21**2 - 11**2, 200, [10, 20, 20, 10])
    assert loaded.cats[column["category_id"]]["name"] == "café"


@pytest.mark.parametrize("flag", ["--points", "--add", "--test"])
def test_a_models_finds_are_no_examples(flag):
    table = write("objects.csv", "path,label,confidence,x,y\na.png,cell,1.0,3,4")
    for given in table, write("found.json", predicted()), write("a.txt", "0 .5 .5 .1 .1 .9"):
        with pytest.raises(InputError, match="a model's own finds"):
            read(given, flag)


def test_checked_finds_teach():
    header = "path,label,x,y,area,left,top,width,height,mean(red)"
    assert spots(write("o.csv", f"{header}\na.png,cell,20,25,9,8,20,20,10,3")) == {"a.png": [BOX]}
    content = json.loads(predicted())
    for each in content["annotations"]:
        del each["score"]
    assert len(spots(write("found.json", content))["a.png"]) == 3
    box = {"bbox": [10, 20, 20, 10]}
    write("found.json", coco(box, box | {"image_id": 1, "score": 0.9}, images="abc"))
    assert spots("found.json") == {"a.png": [BOX]}
    with pytest.raises(InputError, match="cannot judge"):
        read("found.json", "--test")
