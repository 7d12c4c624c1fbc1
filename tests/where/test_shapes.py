"""Shapes as labelling tools write them, against those tools' own writers and painters."""

import base64
import io
import json
import zipfile

import numpy as np
import pytest
from label_studio_sdk.converter import Converter, brush
from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.drawings import Figure
from twinlens.data.marks.marks import UNMARKED, MarkClass, classes_of
from twinlens.data.marks.painting import stacked
from twinlens.data.marks.shapes import Polygon, Runs, ellipse
from twinlens.questions.regions.examples import read_marked
from twinlens.questions.regions.pairing import Naming

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' decode

READING = ReadingSettings()
WIDTH, HEIGHT = 16, 12
MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
MASK[2:6, 3:9], MASK[7:11, 10:14] = 1, 2
NAMES = ["background", "road", "water"]
CENTRES = np.arange(WIDTH) + 0.5 + 1j * (np.arange(HEIGHT)[:, None] + 0.5)


def save(path, content=None):
    """A picture, or else text or JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("RGB", (WIDTH, HEIGHT), tuple(path.as_posix().encode()[-11::5])).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def marked(source, images, flag="--masks", classes=None):
    """For each image's name, its class numbers and their names."""
    listed = classes and tuple(MarkClass(name, at, at) for at, name in enumerate(classes))
    items = read_marked(source, find_images([images], READING), Naming(listed), READING, flag)
    return {
        e.image.name: (e.answer.numbers(), [c.name for c in classes_of(e.answer.legend)])
        for e in items
    }


@pytest.fixture
def read(tmp_path):
    for name in "deep/a.v2.jpg", "b.jpg":
        save(tmp_path / "images" / name)

    def read(content, classes=None):
        name = "all.xml" if str(content).startswith("<") else "all.json"
        found = marked(save(tmp_path / name, content), tmp_path / "images", classes=classes)
        assert list(found) == ["deep/a.v2.jpg"]
        numbers, names = found["deep/a.v2.jpg"]
        return numbers.tolist(), names

    return read


def coco(*annotations, name="a.v2.jpg"):
    return {
        "images": [
            {"id": 7, "file_name": name, "width": WIDTH, "height": HEIGHT},
            {"id": 8, "file_name": "b.jpg"},
        ],
        "categories": [{"id": 10, "name": "water"}, {"id": 4, "name": "road"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 10} | a for a in annotations],
    }


def labelme(*shapes):
    listed = [
        {"label": name, "shape_type": kind, "points": points, "mask": next(iter(mask), None)}
        for name, kind, points, *mask in shapes
    ]
    size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    return {"imagePath": "..\\elsewhere\\a.v2.jpg", "shapes": listed} | size


def cvat(*shapes):
    image = f'<image name="deep/a.v2.jpg" width="16" height="12">{"".join(shapes)}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?><annotations>{image}</annotations>'


def box(name, left, top, right, bottom, more=""):
    return f'<box label="{name}" xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}" {more}/>'


def annotation(*values, size=(WIDTH, HEIGHT), **more):
    kinds = [next((key for key in each if key.endswith("labels")), "polygon") for each in values]
    frame = {"original_width": size[0], "original_height": size[1], "to_name": "image"}
    results = zip(kinds, values, strict=True)
    return {"result": [frame | {"from_name": k, "type": k, "value": v} for k, v in results]} | more


def tasks(*annotations, image="/data/upload/3/0badf00d-a.v2.jpg", **more):
    given = [{"id": at + 1, "completed_by": at} | each for at, each in enumerate(annotations)]
    return [{"id": 1, "data": {"image": image}, "annotations": given} | more]


def per_cent(points, size=(WIDTH, HEIGHT)):
    return (np.reshape(points, (-1, 2)) * 100 / size).tolist()


def png_of(values):
    Image.fromarray(values).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def filled(*parts, size=(WIDTH, HEIGHT)):
    runs = coco_mask.frPyObjects([np.ravel(part).tolist() for part in parts], *size[::-1])
    return coco_mask.decode(coco_mask.merge(runs))


def runs_of(inside):
    return np.diff([0, *np.flatnonzero(np.diff(inside, prepend=False)), inside.size]).tolist()


ROAD, WATER = [[3, 2], [9, 2], [9, 6], [3, 6]], [[10, 7], [14, 7], [14, 11], [10, 11]]
COCO_ROAD = {"category_id": 4, "segmentation": [np.ravel(ROAD).tolist()]}
LABELME_ROAD = "road", "polygon", [[3, 2], [8, 2], [8, 5], [3, 5]]
CVAT_ROAD = '<polygon label="road" points="3,2;9,2;9,6;3,6"/>'
STUDIO_ROAD = {"points": per_cent(ROAD), "polygonlabels": ["road"]}
STUDIO_WATER = {"points": per_cent(WATER), "polygonlabels": ["water"]}
IS_WATER = (MASK == 2).astype(np.uint8)
BLACK_WATER = "data:image/png;base64," + png_of(np.dstack([0 * MASK] * 3 + [255 * IS_WATER]))


@pytest.mark.parametrize(
    "content",
    [
        coco(COCO_ROAD, {"bbox": [10, 7, 4, 4], "segmentation": []}),
        coco(COCO_ROAD, {"bbox": ["10", "7", "4.0", "4"], "segmentation": [[]], "image_id": "7"}),
        coco(
            COCO_ROAD, {"segmentation": [[10, 7, 14, 7, 14, 11], [10, 7, 14, 11, 10, 11], [0, 0]]}
        ),
        coco(
            {"category_id": 4, "bbox": [4, 1, 4, 6], "attributes": {"rotation": 90.0}},
            {"segmentation": {"size": [12, 16], "counts": runs_of(MASK.ravel("F") == 2)}},
        ),
        labelme(LABELME_ROAD, ("water", "rectangle", [[13, 10], [10, 7]])),
        labelme(LABELME_ROAD, ("water", "mask", [[8.6, 7], [12.6, 10]], png_of(IS_WATER[7:, 9:]))),
        labelme(
            LABELME_ROAD,
            ("water", "mask", [[-2, -1], [17, 12]], png_of(np.pad(IS_WATER, ((1, 1), (2, 2))))),
        ),
        cvat(CVAT_ROAD, box("water", 10, 7, 14, 11), '<tag label="sunny"/>'),
        cvat(
            CVAT_ROAD,
            '<mask label="water" rle="1,4,1,4,1,4,1,4" left="9" top="7" width="5" height="4"/>',
        ),
        cvat(
            box("road", 4, 1, 8, 7, 'rotation="90" z_order="1"'),
            box("water", 4, 3, 5, 4, 'z_order="0"'),
            box("water", 10, 7, 14, 11),
        ),
        tasks(annotation(STUDIO_ROAD, STUDIO_WATER))[0],
        tasks(annotation(STUDIO_ROAD, STUDIO_WATER, size=(None, None))),
        tasks(annotation(STUDIO_ROAD, {"imageDataURL": BLACK_WATER, "bitmasklabels": ["water"]})),
        tasks(
            annotation(
                {"points": per_cent(ROAD)},
                {"points": per_cent(ROAD), "labels": ["road"]},
                {"points": per_cent(ROAD), "choices": ["muddy"]},
                {"choices": ["sunny"]},
                {"vertices": [{"x": x, "y": y} for x, y in per_cent(WATER)], "closed": True}
                | {"vectorlabels": ["water"]},
            ),
            annotation(STUDIO_WATER, was_cancelled=True),
            predictions=[annotation(STUDIO_WATER)],
            drafts=[annotation(STUDIO_WATER)],
            image="/data/local-files/?d=images/deep/a.v2.jpg",
        ),
        tasks(annotation(STUDIO_ROAD), annotation(STUDIO_ROAD, STUDIO_WATER, ground_truth=True)),
    ],
)
def test_every_export_gives_the_same_marks(read, content):
    assert read(content) == (MASK.tolist(), NAMES)
    assert read(content, ["land", *NAMES[1:]]) == (MASK.tolist(), ["land", *NAMES[1:]])


@pytest.mark.parametrize("seed", range(8))
def test_coco_and_cvat_are_painted_as_pycocotools_paints_them(read, seed):
    rng = np.random.default_rng(seed)
    parts = rng.uniform(-6, 22, (2, 6, 2)).round(2)
    assert read(coco({"segmentation": parts.reshape(2, -1).tolist()}))[0] == filled(*parts).tolist()
    points = ";".join(f"{x},{y}" for x, y in parts[0])
    assert read(cvat(f'<polygon label="a" points="{points}"/>'))[0] == filled(parts[0]).tolist()
    inside = (rng.random(MASK.shape) < rng.choice([0.02, 0.5, 1])).astype(np.uint8)
    runs = coco_mask.encode(np.asfortranarray(inside))
    crowd = {"iscrowd": 1, "segmentation": runs | {"counts": runs["counts"].decode()}}
    assert read(coco(crowd))[0] == inside.tolist()
    over = np.pad(inside, ((2, 0), (3, 1)), constant_values=1)
    lengths = str(runs_of(over.ravel() > 0))[1:-1]
    mask = f'<mask label="a" rle="{lengths}" left="-3" top="-2" width="20" height="14"/>'
    assert read(cvat(mask))[0] == inside.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_labelme_is_painted_as_its_pillow_paints_it(read, seed):
    points = np.random.default_rng(seed).uniform(-4, 18, (5, 2))
    reach = np.linalg.norm(points[1] - points[0])
    for kind, own, method, drawn in (
        ("polygon", points, "polygon", points),
        ("oriented_rectangle", points[:4], "polygon", points[:4]),
        ("rectangle", points[:2], "rectangle", np.sort(points[:2], axis=0)),
        ("circle", points[:2], "ellipse", [points[0] - reach, points[0] + reach]),
    ):
        pen = ImageDraw.Draw(expected := Image.new("L", (WIDTH, HEIGHT)))
        getattr(pen, method)(np.ravel(drawn).tolist(), outline=1, fill=1)
        assert read(labelme(("a", kind, own.tolist())))[0] == np.asarray(expected).tolist()


@pytest.mark.parametrize("seed", range(8))
def test_label_studio_is_painted_as_its_sdk_reads_it(read, seed):
    rng = np.random.default_rng(seed)
    x, y, across, down = rng.uniform(10, 70, 4)
    placed = {"x": x, "y": y, "rotation": rng.uniform(0, 360), "labels": ["a"]}
    value = placed | {"width": across, "height": down}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    corners = convert_annotation_to_yolo_obb(value | size, normalize=False)
    assert read(tasks(annotation(value)))[0] == filled(corners).tolist()

    found = read(tasks(annotation(placed | {"radiusX": across, "radiusY": down})))[0]
    rays = CENTRES - (x * WIDTH + 1j * y * HEIGHT) / 100
    rays *= 100 * np.exp(-1j * np.radians(placed["rotation"]))
    away = np.hypot(rays.real / (across * WIDTH), rays.imag / (down * HEIGHT))
    assert (found == (away < 1))[abs(away - 1) > 0.1].all()

    opacity = rng.choice([0, 40, 200, 255], MASK.shape, p=[0.7, 0.05, 0.05, 0.2]).astype(np.uint8)
    canvas = np.dstack([rng.integers(0, 2, (*MASK.shape, 3)) * seed, opacity])
    for runs in brush.mask2rle(opacity), brush.encode_rle(canvas.ravel()):
        found = read(tasks(annotation({"rle": runs, "brushlabels": ["a"]})))[0]
        assert (found == (opacity > 127)).all()


def test_label_studios_other_exports_of_a_photograph_that_exif_turns(tmp_path):
    (exif := Image.Exif())[274] = 6
    photo = save(tmp_path / "images/a.jpg")
    Image.new("RGB", (HEIGHT, WIDTH)).save(photo, exif=exif)
    (x, y), (across, down) = per_cent([10, 7, 4, 4])
    water = {"x": x, "y": y, "width": across, "height": down, "rotation": 0}
    drawn = annotation(STUDIO_ROAD, water | {"rectanglelabels": ["water"]})
    whole = save(tmp_path / "tasks.json", tasks(drawn, drawn, image=str(photo)))
    controls = "".join(
        f'<{kind} name="{kind.lower()}" toName="image"><Label value="{name}"/></{kind}>'
        for kind, name in (("PolygonLabels", "road"), ("RectangleLabels", "water"))
    )
    view = f'<View><Image name="image" value="$image"/>{controls}</View>'
    converter = Converter(view, None, download_resources=False)
    for form in "COCO", "JSON_MIN":
        converter.convert(str(whole), str(tmp_path / form), form, is_dir=False)
    for source in whole, tmp_path / "COCO", tmp_path / "JSON_MIN":
        numbers, names = marked(source, photo.parent)["a.jpg"]
        assert (numbers.tolist(), names) == (MASK.tolist(), NAMES)


def test_what_annotators_differ_on_or_did_not_name_is_unmarked(read):
    expected = np.where(MASK == 2, UNMARKED, MASK).tolist()
    assert (
        read(tasks(annotation(STUDIO_ROAD), annotation(STUDIO_ROAD, STUDIO_WATER)))[0] == expected
    )
    assert read(tasks(annotation(STUDIO_ROAD, STUDIO_WATER | {"polygonlabels": []})))[0] == expected


def figure(name, inside, layer=0):
    return Figure(name, Runs(runs_of(inside.ravel()), (0, 0, *inside.shape[::-1])), layer)


@pytest.mark.parametrize("seed", range(6))
def test_a_later_shape_covers_an_earlier_one_unless_it_lies_around_it(seed):
    rng, (down, across) = np.random.default_rng(seed), np.mgrid[:40, :50]
    discs = [
        np.hypot(across - x, down - y) < r for x, y, r in rng.uniform(1, [50, 40, 18], (25, 3))
    ]
    expected = np.zeros(down.shape, int)
    for at, disc in reversed([*enumerate(discs)]):
        around = [
            other + 1
            for other, its in enumerate(discs)
            if (disc & its).sum() >= 0.9 * disc.sum() and disc.sum() < 0.9 * its.sum()
        ]
        expected[disc & np.isin(expected, [0, *around])] = at + 1
    assert (stacked([figure(str(at), d) for at, d in enumerate(discs)], (50, 40)) == expected).all()


def test_what_survives_a_later_shape_and_what_does_not():
    def shown(*boxes):
        insides = [np.zeros((20, 20), bool) for _ in boxes]
        for inside, (_, where, *_) in zip(insides, boxes, strict=True):
            inside[where] = True
        figures = [figure(n, i, *z) for i, (n, _, *z) in zip(insides, boxes, strict=True)]
        return np.bincount(stacked(figures, (20, 20)).ravel(), minlength=len(boxes) + 1)[
            1:
        ].tolist()

    nucleus = "nucleus", np.s_[5:15, 5:15]
    assert shown(nucleus, ("cell", np.s_[6:, :])) == [100, 190]  # it sticks out a little
    assert shown(nucleus, ("cell", np.s_[:10]), ("cell", np.s_[10:])) == [100, 150, 150]
    assert shown(nucleus, ("cell", np.s_[:]), ("hair", np.s_[7:13])) == [40, 240, 120]
    assert shown(nucleus, ("corrected", np.s_[5:15, 5:16])) == [0, 110]
    assert shown(nucleus, ("cell", np.s_[:], 1)) == [0, 400]


def test_corners_far_beyond_the_image_are_cut_off():
    wedge = Polygon([np.array([[0.25, 0], [9e4 + 0.25, 9e4], [-9e4, 9e4]])])
    assert (stacked([Figure("a", wedge)], (WIDTH, HEIGHT)) == np.tri(HEIGHT, WIDTH)).all()
    assert stacked([Figure("a", ellipse([0, 0], [5e4, 5e4]))], (WIDTH, HEIGHT)).all()
    assert not stacked([Figure("a", ellipse([-50, 5], [9, 9]))], (WIDTH, HEIGHT)).any()


def test_background_on_a_shape_is_a_hole_and_elsewhere_leaves_the_rest_unmarked(read, capsys):
    holed = MASK % 2
    holed[3:5, 5:9] = 0
    hole = box("background", 5, 3, 11, 5, 'z_order="1"')
    assert read(cvat(hole, CVAT_ROAD)) == (holed.tolist(), NAMES[:2])
    assert "taken as background" in capsys.readouterr().err
    found = read(cvat(CVAT_ROAD, box("background", 10, 7, 14, 11)))
    assert found == (np.array([UNMARKED, 1, 0])[MASK].tolist(), NAMES[:2])
    assert "taken as unmarked" in capsys.readouterr().err
    assert read(cvat(CVAT_ROAD, box("car", 4, 3, 5, 4)), ["car", "road"])[0][0][0] == UNMARKED


def test_lines_and_points_leave_the_rest_unmarked(read):
    lines = labelme(("a", "line", [[-9, 2], [25, 2]]), ("b", "point", [[8, 9]]))
    expected = np.full(MASK.shape, UNMARKED)
    expected[1:4], expected[8:11, 7:10] = 0, 1
    assert read(lines)[0] == expected.tolist()


def _in_parts(layout, folder):
    """Each part has an image of the same name, with as many marked rows as its number."""
    images = ""
    for rows, part in enumerate(("train", "val", "test"), 1):
        content = coco({"bbox": [0, 0, WIDTH, rows]}, name="a.png")
        if layout == "roboflow":
            save(folder / part / "_annotations.coco.json", content)
            save(folder / part / "a.png")
        elif layout == "coco":
            save(folder / f"annotations/instances_{part}2017.json", content)
            save(folder / f"annotations/person_keypoints_{part}2017.json", content)
            save(folder / f"annotations/captions_{part}2017.json", {"annotations": []})
            save(folder / f"{part}2017/a.png")
        elif layout == "labelme":
            own = labelme(("water", "rectangle", [[0, 0], [WIDTH, rows - 1]]))
            save(folder / part / "test_1.json", own | {"imagePath": "test_1.png"})
            save(folder / part / "test_1.png")
        else:
            shape = box("water", 0, 0, WIDTH, rows)
            images += f'<image id="0" name="a.png" subset="{part.title()}">{shape}</image>'
            save(folder / "annotations.xml", f"<annotations>{images}</annotations>")
            save(folder / f"images/{part.title()}/a.png")


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("layout", ["roboflow", "coco", "labelme", "cvat"])
def test_the_test_and_validation_parts_are_never_taught(tmp_path, layout, is_zipped):
    _in_parts(layout, source := tmp_path / "export")
    (training,) = [p.parent for p in source.rglob("*.png") if "train" in p.parent.name.lower()]
    if is_zipped:
        with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
            for path in source.rglob("*.*"):
                archive.write(path, path.relative_to(source))
        source = tmp_path / "export.zip"
    for flag, part, rows in ("--masks", "train", 1), ("--add", "train", 1), ("--test", "test", 3):
        ((name, (numbers, _)),) = marked(source, training, flag).items()
        assert part in (training / name).parent.name.lower() and numbers.sum() == rows * WIDTH


def test_a_test_part_is_known_without_a_training_part_and_from_a_tasks_data(tmp_path):
    listed = []
    for name, part in ("a.png", "monday"), ("b.png", "test"):
        save(tmp_path / "images" / name)
        save(tmp_path / "export" / part / "result.json", coco(COCO_ROAD, name=name))
        listed += tasks(annotation(STUDIO_ROAD), data={"image": name, "split": part})
    for source in tmp_path / "export", save(tmp_path / "tasks.json", listed):
        assert list(marked(source, tmp_path / "images")) == ["a.png"]
        assert list(marked(source, tmp_path / "images", "--test")) == ["b.png"]


@pytest.mark.parametrize(
    "name",
    [
        "images/0badf00d-a.v2.jpg",
        "images/0badf00d__a.v2.jpg",
        "images/0badf00d__1234abcd-a.v2.jpg",
        "a-v2_jpg.rf.0123456789abcdef0123456789abcdef.jpg",
    ],
)
def test_an_image_that_a_tool_renamed_is_found(read, name):
    assert read(coco(COCO_ROAD, name=name))[0] == (MASK % 2).tolist()


def test_a_file_with_its_picture_first_counts_and_a_sidecar_does_not(tmp_path):
    save(tmp_path / "images/a.v2.jpg")
    save(tmp_path / "marks/a.json", {"note": "A" * 1_200_000} | labelme(LABELME_ROAD))
    save(tmp_path / "marks/about.json", {"camera": "any", "images": [{"name": "a"}]})
    assert list(marked(tmp_path / "marks", tmp_path / "images")) == ["a.v2.jpg"]
    save(tmp_path / "marks/b.json", "")
    with pytest.raises(twinlens.InputError, match=r"b\.json is empty"):
        marked(tmp_path / "marks", tmp_path / "images")


def _merged(key, entry):
    return coco(COCO_ROAD) | {key: [*coco()[key], entry]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"shapes": [', r"Cannot read .*all\.json"),
        ({"shapes": [{"label": "x", "points": [[0, None]]}]}, "impossible"),
        ({"shapes": [{"label": None, "points": [[0, 0]], "shape_type": "point"}]}, "has no name"),
        (labelme(("a", "mask", [[0, 0]], png_of(np.zeros((99, 99), np.uint8)))), "far larger"),
        (labelme(LABELME_ROAD, ("Road", *LABELME_ROAD[1:])), "road beside Road"),
        ("<annotations><track/></annotations>", "describes a video"),
        (_merged("images", {"id": 7, "file_name": "b.jpg"}), "id 7 to two images"),
        (_merged("categories", {"id": "4", "name": "sand"}), "id 4 to two categories"),
        (coco(COCO_ROAD | {"image_id": 3}), "the image 3, which it does not list"),
        (coco(COCO_ROAD | {"category_id": 0}), "the category 0, which it does not list"),
        (coco(COCO_ROAD, COCO_ROAD | {"image_id": 8}, name="b.jpg"), "marked twice"),
        (coco({"segmentation": {"size": [16, 12], "counts": [5, 5]}}), "12×16 px marks an image"),
        (coco({"segmentation": {"size": [12, 16], "counts": "o" * 99}}), "damaged"),
        (coco({"segmentation": {"size": [12, 16], "counts": [5, 10**12]}}), "do not fit"),
        (coco({"segmentation": [[0, 0, 45, 45] * 60_000]}), "outline is over"),
        (tasks(annotation({"rle": [255] * 20, "brushlabels": ["a"]})), "do not fit"),
        (tasks(annotation(STUDIO_ROAD, size=(HEIGHT, WIDTH))), "is for 12×16 px"),
        (coco(COCO_ROAD, name="../\0"), "has no image"),
        (tasks(predictions=[annotation(STUDIO_ROAD)]), "holds no marks"),
    ],
    ids=lambda each: each[:30] if isinstance(each, str) else "",
)
def test_what_is_unclear_is_refused(read, content, message):
    with pytest.raises(twinlens.InputError, match=message):
        read(content)


def test_a_class_that_the_list_lacks_is_refused(read):
    with pytest.raises(twinlens.InputError, match="marks road, which --classes does not list"):
        read(labelme(LABELME_ROAD), ["land", "water"])


def test_parts_are_found_in_a_tasks_subset_and_in_the_images_paths(tmp_path):
    def export(*names, meta=""):
        images = "".join(f'<image name="{name}">{CVAT_ROAD}</image>' for name in names)
        return f"<annotations><meta><task>{meta}</task></meta>{images}</annotations>"

    for name in "train/a.jpg", "test/b.jpg":
        save(tmp_path / "images" / name)
    save(tmp_path / "tasks/1.xml", export("a.jpg", meta="<subset>Train</subset>"))
    save(tmp_path / "tasks/2.xml", export("b.jpg", meta="<subset>Test</subset>"))
    for source in (
        tmp_path / "tasks",
        save(tmp_path / "all.xml", export("train/a.jpg", "test/b.jpg")),
    ):
        assert list(marked(source, tmp_path / "images")) == ["train/a.jpg"]
        assert list(marked(source, tmp_path / "images", "--test")) == ["test/b.jpg"]


def test_further_shapes_leave_the_rest_unmarked_if_the_first_did(tmp_path):
    images = find_images([save(tmp_path / "images/deep/a.v2.jpg").parents[1]], READING)
    first = save(tmp_path / "1.xml", cvat(CVAT_ROAD, box("background", 10, 7, 14, 11)))
    legend = read_marked(first, images, Naming(None), READING, "--masks")[0].answer.legend
    more = save(tmp_path / "2.xml", cvat(CVAT_ROAD))
    (added,) = read_marked(more, images, Naming(None, legend, legend), READING, "--add")
    assert added.answer.numbers().tolist() == np.where(MASK == 1, 1, UNMARKED).tolist()


def test_a_list_that_is_left_from_yolo_does_not_name_the_outside(tmp_path):
    save(tmp_path / "images/deep/a.v2.jpg"), save(tmp_path / "drawn/classes.txt", "water\nroad\n")
    save(tmp_path / "drawn/all.xml", cvat(CVAT_ROAD))
    assert marked(tmp_path / "drawn", tmp_path / "images")["deep/a.v2.jpg"][1] == NAMES[:2]
