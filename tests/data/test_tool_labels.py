"""Labels as Roboflow, CVAT, Label Studio, Hugging Face and Kaggle write them."""

import csv
import io
import json
import zipfile

import datasets
import pytest
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.tables.labels import read_labels
from twinlens.errors import InputError
from twinlens.questions.base import ExampleSource, question_named

CLASSES = {"a.jpg": ["cat"], "b (2).jpg": ["sea lion"], "sub/c.jpg": ["cat"], "d.jpg": []}
TAGS = CLASSES | {"a.jpg": ["cat", "sea lion"]}
UPLOADED = {"a.jpg": "a.jpg", "b (2).jpg": "b_2.jpg", "sub/c.jpg": "c.jpg", "d.jpg": "d.jpg"}
NAMES = ["sea lion", "cat"]


@pytest.fixture
def read(tmp_path):
    for name in CLASSES:
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "images" / name)
    (tmp_path / "export").mkdir()

    def read(name, content, tags=False):
        path, reading = tmp_path / "export" / name, ReadingSettings()
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        images = find_images([tmp_path / "images"], reading)
        if not tags:
            return {row.image.name: row.label for row in read_labels(path, images, reading).items}
        found = question_named("tags").read(ExampleSource([path], "--labels", images, reading))
        return {each.image.name: ";".join(each.answer) for each in found if each.answer is not None}

    return read


def roboflow(labels):
    rows = [
        f"{UPLOADED[name].replace('.', '_')}.rf.{'0f' * 16}.jpg, "
        + ", ".join(str(int(mark)) for mark in (not own, *(each in own for each in NAMES)))
        for name, own in labels.items()
    ]
    return "_classes.csv", "\n".join(["filename, Unlabeled, sea lion, cat", *rows])


def cvat(labels):
    box = '<box label="dog" xtl="1" ytl="1" xbr="2" ybr="2" z_order="0"></box>'
    images = (
        f'<image id="0" name="{name}" width="8" height="8">{box}'
        + "".join(f'<tag label="{each}" source="manual">\n</tag>' for each in own)
        + "</image>"
        for name, own in labels.items()
    )
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
    return "annotations.xml", head + "".join(images) + "</annotations>"


def cvat_zip(labels):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(*cvat(labels))
    return "task.zip", buffer.getvalue()


def annotation(own, by=1, **more):
    result = {"from_name": "kind", "to_name": "image", "type": "choices", "value": {"choices": own}}
    return {"completed_by": by, "was_cancelled": False, "result": [result] * bool(own)} | more


def tasks(labels, address=lambda name: f"/data/upload/1/3fa85f61-{UPLOADED[name]}"):
    wrong = [annotation(["dog"], 3, was_cancelled=True), annotation([], 4)]
    listed = [
        {
            "id": at,
            "annotations": [annotation(own), annotation(own[::-1], 2), *wrong],
            "predictions": [annotation(["dog"])],
            "data": {"source": "camera/1", "image": address(name), "label": "old"},
        }
        for at, (name, own) in enumerate(labels.items())
    ]
    return "project.json", json.dumps(listed)


def local_tasks(labels):
    return tasks(labels, lambda name: f"/data/local-files/?d=images/{name.replace(' ', '%20')}")


def bucket_tasks(labels):
    return tasks(labels, lambda name: f"s3://bucket/day-1/{name}")


def flat(labels):
    for at, (name, own) in enumerate(labels.items()):
        chosen = {"choice": own[0] if len(own) == 1 else {"choices": own}} if own else {}
        image = f"/data/upload/1/3fa85f61-{UPLOADED[name]}"
        yield {
            "image": image,
            "id": at,
            **chosen,
            "label": "old",
            "annotator": 1,
            "annotation_id": at + 1,
            "lead_time": 2.5,
        }


def json_min(labels):
    return "min.json", json.dumps(list(flat(labels)), indent=2)


def studio_csv(labels):
    rows = [
        {k: json.dumps(v) if isinstance(v, dict) else v for k, v in r.items()} for r in flat(labels)
    ]
    writer = csv.DictWriter(text := io.StringIO(), sorted(rows[0]), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return "project.csv", text.getvalue()


def json_lines(labels):
    rows = ({"file_name": name, "label": own or None} for name, own in labels.items())
    return "metadata.jsonl", "\n".join(map(json.dumps, rows)) + "\n"


WRITERS = [
    roboflow,
    cvat,
    cvat_zip,
    tasks,
    local_tasks,
    bucket_tasks,
    json_min,
    studio_csv,
    json_lines,
]


@pytest.mark.parametrize("write", WRITERS)
def test_each_export_gives_the_clean_tables_labels(read, write):
    assert read(*write(CLASSES)) == {"a.jpg": "cat", "b (2).jpg": "sea lion", "sub/c.jpg": "cat"}
    assert read(*write(TAGS), tags=True) == {n: ";".join(own) for n, own in TAGS.items() if own}
    with pytest.raises(InputError, match=r"cat;sea lion\. Add --tags"):
        read(*write(TAGS))


def test_annotators_who_disagree_are_named_unless_one_is_the_ground_truth(read):
    answers = [annotation(["cat"], {"id": 1, "email": "first"}), annotation(["dog"], 2)]
    task = [{"data": {"image": "a.jpg"}, "annotations": answers}]
    with pytest.raises(
        InputError, match=r"a\.jpg .* cat .*annotator first .*dog .*annotator 2.*conflict"
    ):
        read("p.json", json.dumps(task))
    answers[1]["ground_truth"] = True
    assert read("p.json", json.dumps(task)) == {"a.jpg": "dog"}


@pytest.mark.parametrize(
    "table",
    [
        "image_name,tags\na,haze primary\nd,water\n",
        "image,labels\na.jpg,\"['primary', 'haze']\"\nd.jpg,['water']\n",
        "file,haze,primary,water\na.jpg,1,1,0\nd.jpg,0,0,1\n",
        "haze,primary,file,note,water\n1,1,a.jpg,sure,0\n0,0,d.jpg,,1\n",
        "Image Name,Tags\na,haze\xa0primary\nd,water\n",
        '{"a.jpg": ["haze", "primary"], "d.jpg": "water"}',
    ],
)
def test_other_ways_to_list_tags(read, table):
    assert read("t.csv", table, tags=True) == {"a.jpg": "haze;primary", "d.jpg": "water"}


def test_a_tag_with_a_space_stays_whole_beside_semicolons(read):
    table = "image_name,tags\na,sea lion;cat\nd,sea lion\n"
    assert read("t.csv", table, tags=True) == {"a.jpg": "cat;sea lion", "d.jpg": "sea lion"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [], "annotations": [], "categories": []}', "--masks"),
        (cvat({"a.jpg": []})[1], "--masks"),
        (tasks({"a.jpg": []})[1], "no rows with both a path and a label"),
        (tasks(CLASSES)[1][:-20], "Export it again"),
        ("[]", "is empty"),
    ],
    ids=range(5),
)
def test_what_holds_no_labels_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read("export.json", content)


@pytest.mark.parametrize("tags", [False, True])
def test_parquet_shards_name_their_classes_in_the_schema(read, tmp_path, tags):
    kind, paths = datasets.ClassLabel(names=NAMES), sorted((tmp_path / "images").glob("*.jpg"))
    columns = {
        "image": [{"bytes": path.read_bytes(), "path": path.name} for path in paths],
        "label": [[1, 0], [0], None] if tags else [1, 0, -1],
    }
    features = datasets.Features(
        image=datasets.Image(), label=datasets.List(kind) if tags else kind
    )
    table, folder = datasets.Dataset.from_dict(columns, features), tmp_path / "shards"
    table.select([0]).to_parquet(folder / "train-0.parquet")
    table.select([1, 2]).to_parquet(folder / "train-1.parquet")
    table.to_parquet(folder / "validation-0.parquet")
    images = find_images([folder], reading := ReadingSettings())
    found = read_labels(folder, images, reading, tags=tags).items
    assert {item.image: item.label for item in found} == {
        images.images[0]: "cat;sea lion" if tags else "cat",
        images.images[1]: "sea lion",
    }


def test_a_parquet_file_may_hold_only_the_images_paths(read, tmp_path):
    table = datasets.Dataset.from_dict({"image": [str(tmp_path / "images/a.jpg")], "label": ["x"]})
    table.cast_column("image", datasets.Image()).to_parquet(content := io.BytesIO())
    assert read("paths.parquet", content.getvalue()) == {"a.jpg": "x"}


@pytest.mark.parametrize("name", ["_classes.csv", "train_classes.csv"])
def test_one_column_of_0_and_1_is_two_classes(read, name):
    assert read(name, "filename,class\na.jpg,0\nd.jpg,1\n") == {"a.jpg": "0", "d.jpg": "1"}


def test_the_folder_of_an_export_stands_for_its_file(read, tmp_path):
    wanted = read(*cvat(CLASSES))
    images = find_images([tmp_path / "images"], reading := ReadingSettings())
    found = read_labels(tmp_path / "export", images, reading).items
    assert {item.image.name: item.label for item in found} == wanted
