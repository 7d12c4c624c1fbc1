"""Labels as Roboflow, CVAT, Label Studio, Hugging Face and Kaggle write them."""

import csv
import io
import json
import zipfile

import datasets
import numpy as np
import pytest
from label_studio_sdk.converter import Converter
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


def as_csv(rows):
    rows = [
        {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in r.items()} for r in rows
    ]
    header = sorted({key for row in rows for key in row})
    writer = csv.DictWriter(text := io.StringIO(), header, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def studio_csv(labels):
    return "project.csv", as_csv(flat(labels))


def tidied_studio_csv(labels):
    name, text = studio_csv(labels)
    return name, "Day 1\n\n" + text.replace("annotation_id", "Annotation ID").replace(
        '"choice"', "Choice"
    )


def json_lines(labels):
    rows = ({"file_name": name, "label": own or None} for name, own in labels.items())
    return "metadata.jsonl", "\n".join(map(json.dumps, rows)) + "\n"


def fiftyone(labels):
    numbers = {name[:-4]: [NAMES.index(each) for each in own] for name, own in labels.items()}
    targets = {name: own[0] if len(own) == 1 else own or None for name, own in numbers.items()}
    return "labels.json", json.dumps({"classes": NAMES, "labels": targets})


def fiftyone_with_confidence(labels):
    targets = {
        name[:-4]: [{"label": each, "confidence": None} for each in own] or None
        for name, own in labels.items()
    }
    return "labels.json", json.dumps({"classes": None, "labels": targets})


WRITERS = [
    fiftyone,
    fiftyone_with_confidence,
    roboflow,
    cvat,
    cvat_zip,
    tasks,
    local_tasks,
    bucket_tasks,
    json_min,
    studio_csv,
    tidied_studio_csv,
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
    "outline",
    [{"x": 1, "y": 1, "width": 2, "height": 2}, {"points": [[0, 0], [9, 0], [0, 9]]}, {"rle": [0]}],
)
def test_a_regions_choice_is_not_the_images(read, outline):
    region = {"id": "r", "from_name": "cell", "type": "polygon", "value": outline}
    choice = {"id": "r", "from_name": "label", "type": "choices"}
    of_region = [region, choice | {"value": outline | {"choices": ["dead"]}}]
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": of_region}]}
    with pytest.raises(InputError, match="no choices for whole images"):
        read("p.json", json.dumps([task]))
    of_region += annotation(["cat"])["result"]
    assert read("p.json", json.dumps([task])) == {"a.jpg": "cat"}


INTERFACE = """<View><Image name="image" value="$image"/>
<Choices name="category" toName="image" choice="multiple">{0}</Choices>
<Taxonomy name="species" toName="image">{0}</Taxonomy>
<Polygon name="cell" toName="image"/>
<Choices name="label" toName="image" perRegion="true" choice="multiple">{0}</Choices></View>"""


@pytest.mark.parametrize("seed", range(8))
def test_label_studios_own_converter_changes_nothing(read, tmp_path, seed):
    generator, listed, wanted = np.random.default_rng(seed), [], {}
    names = ["cat", "sea lion", 'the "7", ½']

    def chosen():
        return sorted(generator.choice(names, generator.integers(1, 4), replace=False).tolist())

    for at, name in enumerate(CLASSES):
        own = chosen()
        kind, control = ("taxonomy", "species") if seed % 2 else ("choices", "category")
        value = {kind: [[each] for each in own] if seed % 2 else own}
        results = [{"id": "i", "from_name": control, "type": kind, "value": value}]
        for region in range(2 * at if at < 2 else generator.integers(3)):
            outline = {"points": generator.uniform(0, 100, (3, 2)).tolist()}
            drawn = {"id": f"r{region}", "original_width": 8, "original_height": 8}
            results += [
                drawn | {"from_name": "cell", "type": "polygon", "value": outline},
                drawn
                | {
                    "from_name": "label",
                    "type": "choices",
                    "value": outline | {"choices": chosen()},
                },
            ]
        is_done = at < 2 or generator.random() < 0.5
        done = {"id": at + 1, "completed_by": 1, "lead_time": 2.0, "result": results}
        cancelled = [done | {"was_cancelled": True}] * int(generator.integers(2))
        data = {"image": f"/data/upload/1/3fa85f61-{UPLOADED[name]}", "camera": f"c{at}"}
        listed.append({"id": at + 1, "data": data, "annotations": [done] if is_done else cancelled})
        wanted |= {name: ";".join(own)} if is_done else {}
    assert read("p.json", json.dumps(listed), tags=True) == wanted
    choices = "".join(f"<Choice value='{name}'/>" for name in names)
    converter = Converter(INTERFACE.format(choices), str(tmp_path))
    for form, name in (("JSON_MIN", "result.json"), ("CSV", "result.csv"), ("TSV", "result.csv")):
        converter.convert(str(tmp_path / "export/p.json"), str(tmp_path / form), form, is_dir=False)
        assert read(name, (tmp_path / form / name).read_bytes(), tags=True) == wanted


def flat_rows(*rows):
    """Each is a task's data, and its answers."""
    return [
        {"image": name, **data, "id": at, **answers, "annotator": 1, "annotation_id": at + 1}
        | {"lead_time": 1.5}
        for at, (name, (data, answers)) in enumerate(zip(["a.jpg", "d.jpg"], rows, strict=True))
    ]


@pytest.mark.parametrize("write", [json.dumps, as_csv])
def test_flat_exports_lose_the_outlines_of_regions_choices(read, write):
    cell = {"points": [[0, 0], [9, 0], [0, 9]], "original_width": 8}
    one, two = {"cell": [cell], "label": "dead"}, {"cell": [cell, cell], "label": ["dead", "live"]}
    with pytest.raises(InputError, match="no choices for whole images"):
        read("p", write(flat_rows(({}, one), ({}, two))))
    with pytest.raises(InputError, match=r"whole images or about their regions.*as JSON"):
        read("p", write(flat_rows(({}, one), ({}, one))))
    rows = flat_rows(({}, {"kind": "cat"}), ({}, two | {"kind": "dog"}))
    assert read("p", write(rows)) == {"a.jpg": "cat", "d.jpg": "dog"}


@pytest.mark.parametrize("control", ["category", "animal"])
def test_imported_labels_do_not_beat_their_corrections(read, control):
    rows = flat_rows(({"label": "cat"}, {control: "cat"}), ({"label": "cat"}, {control: "dog"}))
    assert read("p.json", json.dumps(rows)) == {"a.jpg": "cat", "d.jpg": "dog"}
    with pytest.raises(InputError, match=r"which came with the tasks.*as JSON"):
        read("p.csv", as_csv(rows))
    undone = {"image": "sub/c.jpg", "label": "cat", "id": 3, "annotation_id": None}
    assert read("p.csv", as_csv([*rows, undone])) == {"a.jpg": "cat", "d.jpg": "dog"}


def test_a_local_address_finds_its_own_folder_before_a_namesake(read, tmp_path):
    (tmp_path / "new").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "new/a.jpg")
    export = tasks({"a.jpg": ["cat"]}, lambda name: f"/data/local-files/?d=new/{name}")
    assert read(*export) == {"../new/a.jpg": "cat"}


def test_predictions_that_became_annotations_in_bulk_are_no_labels(read):
    copied = annotation(["cat"], parent_prediction=7, lead_time=None)
    listed = [
        {"data": {"image": "a.jpg"}, "annotations": [copied]},
        {"data": {"image": "d.jpg"}, "annotations": [copied | {"lead_time": 0.8}]},
    ]
    assert read("p.json", json.dumps(listed)) == {"d.jpg": "cat"}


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
