"""Whatever is guessed about labels is said, and a likely mistake in the layout is warned of."""

import pytest
from image_files import pngs, write_files

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.tables.labels import read_audit_table, read_labels_aloud

NAMES = [f"{number}.png" for number in range(8)]


@pytest.fixture
def said(tmp_path, capsys):
    images = find_images([write_files(tmp_path / "pool", pngs(*NAMES))], ReadingSettings())

    def read(table):
        write_files(tmp_path, {"l.csv": table.encode() if isinstance(table, str) else table})
        read.items = read_labels_aloud(tmp_path / "l.csv", images, ReadingSettings(), "--labels")
        return capsys.readouterr().err

    return read


def table(labels):
    return "path,label\n" + "".join(f'{n}.png,"{label}"\n' for n, label in enumerate(labels))


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("a,0.png\nb,1.png", "no header, and labels are read from column 1"),
        ("file,split,type\n0.png,train,a\n1.png,train,b", "from type, not split"),
        ("path,label\n0,a\n1.PNG,b", "2 paths in"),
        ("choice,id,image\na,1,/data/upload/1/3fa85f61-0.png\nb,0,x/0a1b2c3d-1.png", "to 0.png"),
    ],
)
def test_guessed_columns_and_paths_are_printed(said, text, notice):
    assert notice in said(text)
    assert {item.image.name: item.label for item in said.items} == {"0.png": "a", "1.png": "b"}


@pytest.mark.parametrize("empty", ["", "NA", "NaN", "#N/A", "null"])
def test_a_guess_without_a_confidence_stays_one_however_that_is_written(said, empty):
    said(f"path,label,confidence\n0.png,a,{empty}\n1.png,b,1\n2.png,b,high")
    assert [item.is_guess for item in said.items] == [True, False, False]


def test_a_column_for_each_class_is_read_beside_a_confidence(said):
    assert "confidence is not read" in said("path,a,b,confidence\n0.png,1,0,high\n1.png,0,1,low")
    assert [item.label for item in said.items] == ["a", "b"]


def test_the_flags_of_predictions_are_no_classes(said):
    with pytest.raises(twinlens.InputError, match="Add a column named label"):
        said("path,confidence,review,unlike\n0.png,0.5,true,false\n1.png,0.9,false,true")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("cp1251", "лес"),
        ("gbk", "森林"),
        ("shift_jis", "森"),
        ("mac_roman", "forêt"),
        ("cp1250", "řeka"),
    ],
)
def test_another_code_page_is_never_read_in_silence(said, code, name):
    try:
        told = said(table([name, "other"]).encode(code))
    except twinlens.InputError as refusal:
        told = str(refusal)
    assert "CSV in UTF-8" in told
    assert "UTF-8" not in said(table([name, "other"]))


@pytest.mark.parametrize(
    ("folders", "warning"),
    [
        (["flowers/rose", "flowers/tulip"], "flowers/rose, are not used"),
        (["train", "car"], None),
    ],
)
def test_folders_that_are_no_classes_are_warned_of(tmp_path, folders, warning):
    data = write_files(tmp_path / "data", pngs(*(f"{folder}/a.png" for folder in folders)))
    notices = " ".join(twinlens.inspect(data, labels=data)["labels"]["notices"]).replace("\\", "/")
    assert warning in notices if warning else not notices


def test_a_column_that_is_filled_only_far_down_is_pointed_out(said):
    assert "not corrected" in said("path,label,corrected\n" + "0.png,a,\n" * 300 + "1.png,b,c\n")


def test_an_audit_in_another_code_page_is_not_read_in_silence(tmp_path, capsys):
    images = find_images([write_files(tmp_path / "pool", pngs(*NAMES))], ReadingSettings())
    write_files(tmp_path, {"a.csv": table(["řeka", "les", "?"]).encode("cp1250")})
    read_audit_table(tmp_path / "a.csv", images, ReadingSettings(), ["řeka", "les"])
    told = capsys.readouterr().err
    assert "CSV in UTF-8" in told and "counts as a class" not in told
