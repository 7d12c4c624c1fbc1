"""The test and validation parts of an export are never taught, and --test picks them."""

import json

import datasets
import numpy as np
import openpyxl
import pytest
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.splits import part_for
from twinlens.data.tables.labels import read_labels
from twinlens.errors import InputError
from twinlens.questions.base import question_named
from twinlens.questions.defects.examples import read_known

READING = ReadingSettings()
ROWS = [("train", "0.png", "good"), ("train", "1.png", "bad"), ("valid", "0.png", "bad")]
ROWS += [("test", "0.png", "bad"), ("test", "1.png", "good")]


def pictures(root, *names, is_mask=False):
    generator = np.random.default_rng(0)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 256, (8, 8), np.uint8)
        Image.fromarray(pixels // 200 if is_mask else pixels).save(root / name)
    return root


def lines(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows))
    return path


def read(root, source=None, flag="--labels"):
    images, source = find_images([root], READING), source or root
    if flag in ("--good", "--defective", "defects --test"):
        items = read_known([source], images, READING, flag.split()[-1])
    else:
        items = read_labels(source, images, READING, flag=flag).items
    return {each.image.name: each.label for each in items}


def class_folders(root):
    pictures(root, *(f"{part}/{label}/{name}" for part, name, label in ROWS))
    return root, "{part}/{label}/{name}"


def folders_in_a_wrapper(root):
    pictures(root, *(f"set/seg_{part}/seg_{part}/{label}/{name}" for part, name, label in ROWS))
    return root, "set/seg_{part}/seg_{part}/{label}/{name}"


def parts_in_classes(root):
    pictures(root, *(f"{label}/{part}/{name}" for part, name, label in ROWS))
    return root, "{label}/{part}/{name}"


def flat(root, source):
    pictures(root, *(f"{part}/{name}" for part, name, _ in ROWS))
    return source, "{part}/{name}"


def in_each_part(root, file, header, row):
    for own in ("train", "valid", "test"):
        lines(
            root / own / file, *header, *(row(n, label) for part, n, label in ROWS if part == own)
        )
    return flat(root, root)


def roboflow(root):
    def row(name, label):
        return f"{name}, {int(label == 'bad')}, {int(label == 'good')}"

    return in_each_part(root, "_classes.csv", ["filename, bad, good"], row)


def imagefolder(root):
    return in_each_part(
        root,
        "metadata.jsonl",
        [],
        lambda name, label: json.dumps({"file_name": name, "label": label}),
    )


def imagefolder_with_one_table(root):
    lines(root / "metadata.csv", "file_name,label", *(f"{p}/{n},{label}" for p, n, label in ROWS))
    return flat(root, root)


def fiftyone(root):
    for own in ("train", "valid", "test"):
        labels = {name[:-4]: int(label == "good") for part, name, label in ROWS if part == own}
        lines(
            root / own / "labels.json", json.dumps({"classes": ["bad", "good"], "labels": labels})
        )
    pictures(root, *(f"{part}/data/{name}" for part, name, _ in ROWS))
    return root, "{part}/data/{name}"


def cvat_project(root):
    images = (
        f'<image id="0" name="{name}" subset="{part}"><tag label="{label}"/></image>'
        for part, name, label in ROWS
    )
    lines(root / "annotations.xml", "<annotations>", *images, "</annotations>")
    pictures(root, *(f"images/{part}/{name}" for part, name, _ in ROWS))
    return root, "images/{part}/{name}"


def cvat_tasks(root):
    for own in ("train", "valid", "test"):
        tags = (f'<image name="{n}"><tag label="{x}"/></image>' for p, n, x in ROWS if p == own)
        meta = f"<annotations><meta><task><subset>{own.title()}</subset></task></meta>"
        lines(root / f"task{own}7/annotations.xml", meta, *tags, "</annotations>")
    pictures(root, *(f"task{part}7/images/{name}" for part, name, _ in ROWS))
    return root, "task{part}7/images/{name}"


def workbook(root):
    book = openpyxl.Workbook()
    for own in ("test", "valid", "train"):
        sheet = book.create_sheet(own)
        for row in [("path", "label"), *((f"{p}/{n}", x) for p, n, x in ROWS if p == own)]:
            sheet.append(row)
    found = flat(root, root / "t.xlsx")
    book.save(found[0])
    return found


def label_studio(root):
    def task(part, name, label):
        result = {"from_name": "kind", "type": "choices", "value": {"choices": [label]}}
        data = {"image": f"s3://bucket/{part}/{name}", "split": part}
        return {"data": data, "annotations": [{"result": [result]}]}

    return flat(root, lines(root / "p.json", json.dumps([task(*row) for row in ROWS])))


def column(root):
    rows = (f"{part.title()},{name},{label}" for part, name, label in ROWS)
    return flat(root, lines(root / "t.csv", "Subset,file,state", *rows))


def column_of_another_name(root):
    return flat(
        root, lines(root / "t.csv", "path,label,for", *(f"{p}/{n},{x},{p}" for p, n, x in ROWS))
    )


def one_hot(root):
    rows = (f"{p}/{n},{p},{int(x == 'bad')},{int(x == 'good')}" for p, n, x in ROWS)
    return flat(root, lines(root / "t.csv", "file,set,bad,good", *rows))


def shards(root):
    source = pictures(root.parent / "loose", "0.png", "1.png")
    for own in ("train", "valid", "test"):
        rows = [
            {"image": {"bytes": (source / name).read_bytes(), "path": name}, "label": label}
            for part, name, label in ROWS
            if part == own
        ]
        table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
        table.to_parquet(root / f"parts-{own}.parquet")
    return root, "parts-{part}.parquet/{name}"


@pytest.mark.parametrize(
    "write",
    [
        *(class_folders, folders_in_a_wrapper, parts_in_classes, roboflow, imagefolder, fiftyone),
        *(imagefolder_with_one_table, cvat_project, label_studio, column, column_of_another_name),
        *(one_hot, shards, cvat_tasks, workbook),
    ],
)
def test_each_flag_reads_its_part(tmp_path, write):
    source, pattern = write(root := tmp_path / "export")
    train, test = (
        {pattern.format(part=p, name=n, label=x): x for p, n, x in ROWS if p == own}
        for own in ("train", "test")
    )
    for flag in ("--labels", "--add"):
        assert read(root, source, flag) == train
    assert read(root, source, "--test") == test
    if write is not one_hot:
        for flag, own in (("--good", train), ("--defective", train), ("defects --test", test)):
            assert read(root, source, flag) == {
                n: x.replace("bad", "anomalous") for n, x in own.items()
            }


@pytest.mark.parametrize(
    ("names", "taught", "tested"),
    [
        ("mnist-train mnist-test", "mnist-train", "mnist-test"),
        ("train-0-of-2 train-1-of-2 valid-0-of-1", "train-0-of-2 train-1-of-2", "valid-0-of-1"),
        ("default Test", "default", "Test"),
        ("instances_default instances_Test", "instances_default", "instances_Test"),
        ("a.xml/day1 a.xml/Test", "a.xml/day1", "a.xml/Test"),
        ("cells cells_val", "cells", "cells_val"),
        ("Training PublicTest", "Training", "PublicTest"),
        ("trainset testset", "trainset", "testset"),
        ("blood-test-train blood-test-val", "blood-test-train", "blood-test-val"),
        ("blood-test-batch1 blood-test-batch2", None, None),
        ("blood-test-batch1 batch2", None, None),
        ("latest contest", None, None),
        ("test-0 test-1", None, None),
    ],
)
def test_names_of_parts(names, taught, tested):
    for flag, wanted in (("--labels", taught), ("--test", tested)):
        assert part_for(flag, names.split(), str, "")[0] == (wanted or names).split()


@pytest.mark.parametrize(
    "folders",
    [
        ["train", "car"],
        ["train_station", "test_track"],
        ["test", "control"],
        ["train", "test", "car"],
        ["valid/day1", "invalid/day1"],
        ["train/day1", "car/day1"],
        ["bullet_train/a", "test_tube/a", "cat/a", "dog/a", "eel/a"],
    ],
)
def test_classes_may_be_named_as_parts_are(tmp_path, folders):
    wanted = {f"{folder}/0.png": folder.split("/")[0] for folder in folders}
    assert read(pictures(tmp_path / "plain", *wanted)) == wanted
    root = pictures(
        tmp_path / "split", *(f"{p}/{name}" for p in ("train", "test") for name in wanted)
    )
    assert read(root) == {f"train/{name}": label for name, label in wanted.items()}
    rows = (f"{name},{label}" for name, label in wanted.items())
    assert (
        read(tmp_path / "plain", lines(tmp_path / "plain/metadata.csv", "file_name,label", *rows))
        == wanted
    )


def test_a_test_part_without_answers_gives_way_to_the_validation_part(tmp_path):
    pictures(tmp_path, "train/cat/0.png", "train/dog/0.png", "test/0.png")
    with pytest.raises(InputError, match="no answers in a test or validation part"):
        read(tmp_path, flag="--test")
    assert read(pictures(tmp_path, "val/cat/0.png"), flag="--test") == {"val/cat/0.png": "cat"}
    assert read(tmp_path, tmp_path / "val") == {"val/cat/0.png": "cat"}


def test_parts_without_classes_are_no_classes(tmp_path):
    with pytest.raises(InputError, match="parts test and train, and no class folders"):
        read(pictures(tmp_path, "train/0.png", "test/0.png"))


def test_a_training_row_does_not_label_its_namesake_in_the_test_part(tmp_path):
    table = lines(tmp_path / "t.csv", "file,label,split", "0.png,cat,train", "0.png,dog,test")
    with pytest.raises(InputError, match="another row in another part"):
        read(pictures(tmp_path / "test", "0.png"), table)


@pytest.mark.parametrize(
    ("heading", "marks", "taught"),
    [
        ("is_valid", "001", "01"),
        ("is_valid", "011", "012"),
        ("is_train", "100", "0"),
        ("phase", ["dev", "prod", "dev"], "012"),
        ("set", ["control", "test", "test"], "012"),
        ("split", ["mine", "test", "test"], "0"),
    ],
)
def test_a_column_of_marks(tmp_path, heading, marks, taught):
    rows = (f"{at}.png,cat,{mark}" for at, mark in enumerate(marks))
    table = lines(tmp_path / "t.csv", f"path,label,{heading}", *rows)
    found = read(pictures(tmp_path, "0.png", "1.png", "2.png"), table)
    assert "".join(name[0] for name in found) == taught


@pytest.mark.parametrize(
    ("header", "wanted"),
    [
        ("file_name,label", "xy"),
        ("file_name,category", "xy"),
        ("file_name,camera", "ab"),
        ("path,type", "ab"),
        ("file_name,text", "ab"),
        ("path,camera", "ab"),
    ],
)
def test_metadata_with_labels_switches_the_folders_off(tmp_path, header, wanted):
    lines(tmp_path / "metadata.csv", header, "a/0.png,x", "b/0.png,y")
    assert "".join(read(pictures(tmp_path, "a/0.png", "b/0.png")).values()) == wanted


@pytest.mark.parametrize(
    ("taught", "good", "bad", "unread", "mask"),
    [
        (
            "train/good/0.png",
            "test/good/0.png",
            "test/label/0.png",
            "",
            "ground_truth/label/0_mask.png",
        ),
        (
            *("train/good/0.png", "test_public/good/0.png", "test_public/bad/0.png"),
            "validation/good/0.png test_private/0.png test_private_mixed/0.png",
            "test_public/ground_truth/bad/0_mask.png",
        ),
        ("train/ok/0.png", "test/ok/0.png", "test/ko/0.png", "", "test/ko/0_GT.png"),
    ],
    ids=["MVTec AD", "MVTec AD 2", "masks beside"],
)
def test_sets_of_defects_as_published(tmp_path, taught, good, bad, unread, mask):
    pictures(root := tmp_path / "can", taught, good, bad, *unread.split())
    pictures(root, mask, is_mask=True)
    for source in (root, tmp_path):
        assert read(root, source, "--good") == {taught: "good"}
        assert question_named("defects").own_files([source], READING) == {str(root / mask)}
    for source in (root, tmp_path, root / good.split("/")[0]):
        assert read(root, source, "defects --test") == {good: "good", bad: "anomalous"}


def test_what_nobody_has_judged_is_neither_good_nor_defective(tmp_path):
    pictures(tmp_path, "good/0.png", "unlabelled/0.png", "unknown/0.png", "scratch/0.png")
    lines(tmp_path / "metadata.csv", "file_name,category", "good/0.png,screw")
    rows = (f"{name}/0.png,{name}" for name in ("good", "unlabelled", "unknown", "scratch"))
    for source in (tmp_path, lines(tmp_path / "t.csv", "path,label", *rows)):
        assert read(tmp_path, source, "--good") == {
            "good/0.png": "good",
            "scratch/0.png": "anomalous",
        }


def test_visa_as_published(tmp_path):
    names = [
        f"pcb/Data/Images/{name}" for name in ("Normal/0.JPG", "Normal/1.JPG", "Anomaly/0.JPG")
    ]
    pictures(pictures(tmp_path, *names), mask := "pcb/Data/Masks/Anomaly/0.png", is_mask=True)
    table = lines(
        tmp_path / "split_csv/1cls.csv",
        "object,split,label,image,mask",
        f"pcb,train,normal,{names[0]},",
        f"pcb,test,normal,{names[1]},",
        f"pcb,test,anomaly,{names[2]},{mask}",
    )
    wanted = {names[1]: "good", names[2]: "anomalous"}
    assert read(tmp_path, table, "--good") == {names[0]: "good"}
    assert read(tmp_path, table, "defects --test") == wanted
    assert read(tmp_path, tmp_path / "pcb", "defects --test") == wanted | {names[0]: "good"}


def test_a_class_that_has_only_a_test_part_is_not_taught(tmp_path):
    pictures(tmp_path, "good/train/0.png", "good/test/1.png", "bad/test/2.png")
    assert list(read(tmp_path, flag="--good")) == ["good/train/0.png"]
    assert sorted(read(tmp_path, flag="defects --test")) == ["bad/test/2.png", "good/test/1.png"]


def test_the_paths_of_a_plain_table_are_parts_unless_it_corrects_a_run(tmp_path):
    pictures(tmp_path, "train/0.png", "test/1.png")
    table = lines(tmp_path / "t.csv", "path,label", "train/0.png,a", "test/1.png,b")
    found = [list(read(tmp_path, table, flag)) for flag in ("--labels", "--test", "--add")]
    assert found == [["train/0.png"], ["test/1.png"], ["train/0.png", "test/1.png"]]


@pytest.mark.parametrize("heading, held", [("ml_use", "test"), ("split", "held-out")])
def test_a_column_of_parts_may_have_other_values(tmp_path, heading, held):
    pictures(tmp_path, "0.png", "1.png", "2.png")
    rows = "0.png,a,training", "1.png,b,unassigned", f"2.png,a,{held}"
    table = lines(tmp_path / "t.csv", f"path,label,{heading}", *rows)
    assert list(read(tmp_path, table)) == ["0.png", "1.png"]
