import shutil
import zipfile

import openpyxl
import pytest
from image_files import encoded, picture, pngs, write_files
from systems import posix_only

from twinlens import InputError
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.tables.labels import read_labels

READING = ReadingSettings()
NAMES = ["a.png", "sub/caf\u00e9.png", "007.png", "x/same.png", "y/same.png", "b, c.png"]
EXPECTED = {"a.png": "NA", "sub/caf\u00e9.png": "007", "007.png": "Forêt"}
CLEAN = "path,label\na.png,NA\nsub/café.png,007\n007.png,Forêt\n"


@pytest.fixture
def images(tmp_path):
    return find_images([write_files(tmp_path / "pool", pngs(*NAMES))], READING)


@pytest.fixture
def read(tmp_path, images):
    def read(table, name="labels.csv"):
        write_files(tmp_path, {name: table.encode() if isinstance(table, str) else table})
        return read_labels(tmp_path / name, images, READING)

    return read


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
@pytest.mark.parametrize("label", ["é", "Größe", "ÄÖÜ", "año", "€", "„groß“", "±5 µm", "ª", "œuf"])
def test_a_table_of_one_short_row_keeps_its_letters(read, label, encoding):
    assert by_name(read(f"a.png;{label}".encode(encoding))) == {"a.png": label}


def test_utf_8_rows_in_a_windows_1252_table_are_refused(read):
    with pytest.raises(InputError, match="mixes UTF-8 and Windows-1252, so año reads as aÃ±o"):
        read("a.png,año\n".encode("cp1252") + "b.png,año\n".encode())


def by_name(labels):
    return {item.image.name: item.label for item in labels.items}


def layout(header, row):
    rows = [row.format(i=i, path=p, label=label) for i, (p, label) in enumerate(EXPECTED.items())]
    return header + "\n".join(rows)


TABLES = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "utf-16-be": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "from DOS": CLEAN.encode() + b"\x1a",
    "semicolons": CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t").replace("\n", "\r"),
    "stated delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Labels, by Ann\n\n" + CLEAN.replace("\n", "\n,\n\n"),
    "title of known words": "Image,\nClass,3\n" + CLEAN,
    "total": CLEAN + "Total,3\n",
    "header again": CLEAN + CLEAN,
    "unlabelled rows": CLEAN + "x/same.png,\nmissing.png, \n",
    "other names": layout("Class;File Name\n", "{label};{path}"),
    "id beside the name": layout("ID,image,Category\n", "{i},{path},{label}"),
    "unknown names": layout("Datei;Klasse\n", "{path};{label}"),
    "no header": layout("", "{path},{label}"),
    "no header, label first": layout("", "{label}\t{path}"),
    "no header, spaces": layout("", "{path} {label}"),
    "pandas index": layout(",path,label\n", "{i},{path},{label}"),
    "pandas without names": layout(",0,1\n", "{i},{path},{label}"),
    "pandas series": layout(",label\n", "{path},{label}"),
    "R": layout('"path" "label"\n', '"1{i}" "{path}" "{label}"'),
    "extra columns": layout("note;path;area;label\n", '"two\nlines";{path};1,5;{label}'),
    "stray spaces": layout(" path , label \n", ' "{path}" , {label}\xa0'),
    "from the table": layout("path,label\n", "./pool/{path},{label}"),
    "backslashes": layout("path,label\n", "pool/{path},{label}").replace("/", "\\"),
    "another machine": layout("path,label\n", "C:\\Users\\me\\tiles\\{path},{label}"),
    "bare names": CLEAN.replace("sub/", ""),
    "no extension": CLEAN.replace(".png", "").replace("path", "id"),
    "no extension or header": CLEAN.replace(".png", "")
    .replace("path,label\n", "")
    .replace(",007", ",007 "),
    "zeros lost": CLEAN.replace("007.png", "7"),
    "upper case": CLEAN.replace(".png", ".PNG"),
    "decomposed": CLEAN.replace("é", "e\u0301").replace("ê", "e\u0302"),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(read, form):
    assert by_name(read(TABLES[form])) == EXPECTED


def test_commas_in_names_do_not_decide_the_delimiter(read):
    assert by_name(read("b, c.png;cat\n")) == {"b, c.png": "cat"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        ("path,label\na.png,\n", "no rows"),
        ("path,group\na.png,p1\n", "no labels"),
        ("path,one,two\na.png,x,y\n", r"which column.*one, two"),
        ("path,label,label\na.png,x,y\n", "two columns"),
        (CLEAN + "gone.png,cat\n", r"Row 5 of .*labels\.csv names gone\.png"),
        ("gone.png,cat\na.png,dog\n", r"Row 1 .* gone\.png"),
        ("img_9,cat\na,dog\n", r"Row 1 .* img_9"),
        (CLEAN + "test/a.png,NA\n", r"no such image\. Did you mean a\.png"),
        (CLEAN + "a.jpg,NA\n", "no such image"),
        (CLEAN + ",cat\n", "Row 5 .* no path"),
        (CLEAN + "pool/a.png,cat\n", r"a\.png has two labels in .*labels\.csv.*row 2.*row 5"),
        (CLEAN + "same.png,cat\n", r"Row 5 .* fits 2 images.*x/same\.png and y/same\.png"),
        (CLEAN + "x/same.png,cat, big\n", "Row 5 .* 3 cells"),
        ('path,label\na.png,"cat\n007.png,dog\n', "row 2.*quotation"),
        (encoded(picture()), "not text"),
        (b"PK\x03\x04junk", "not a readable .xlsx"),
        ("<!doctype html><p>a.png", "XML or HTML"),
    ],
    ids=range(19),
)
def test_refusals_name_the_cause(read, table, message):
    with pytest.raises(InputError, match=message):
        read(table)


def test_labels_that_differ_in_case_are_kept(read):
    labels = read("path,label\na.png,Cat\n007.png,cat\n")
    assert by_name(labels) == {"a.png": "Cat", "007.png": "cat"}
    assert read(CLEAN).notices == []


def test_groups(read):
    labels = read("Group,path,label\np1,a.png,x\n,007.png,y\n")
    assert [item.group for item in labels.items] == ["p1", None]


def test_images_outside_the_set_are_used(read, tmp_path, images):
    write_files(tmp_path, pngs("test/a.png", "test/new.png"))
    labels = read(f"path,label\ntest/a.png,x\ntest/new,y\n{tmp_path}/pool/a.png,z\n")
    assert by_name(labels) == {"../test/a.png": "x", "../test/new.png": "y", "a.png": "z"}
    assert labels.items[2].image is images.images[1]


def test_a_name_both_beside_the_table_and_in_the_set(read, tmp_path):
    write_files(tmp_path, {"test/a.png": encoded(picture(9))})
    labels = read("path,label\na.png,x\n", "test/labels.csv")
    assert by_name(labels) == {"../test/a.png": "x"}
    assert "table's folder" in labels.notices[0]
    with pytest.raises(InputError, match="fits 2 images"):
        read(CLEAN, "test/labels.csv")


def test_the_files_of_a_run_may_have_moved_or_gone(read, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "pool").rename(tmp_path / "new/pool")
    assert by_name(read(TABLES["from the table"], "new/labels.csv")) == EXPECTED
    shutil.rmtree(tmp_path / "new")
    for form in ("clean", "from the table", "bare names"):
        assert by_name(read(TABLES[form])) == EXPECTED


def test_without_a_set_names_are_sought_under_the_table(tmp_path, images):
    (tmp_path / "l.csv").write_text(TABLES["no extension"], "utf-8")
    found = by_name(read_labels(tmp_path / "l.csv", None, READING))
    assert found == {f"pool/{name}": label for name, label in EXPECTED.items()}


@posix_only
def test_class_folders(tmp_path, images):
    classes = write_files(tmp_path / "c", pngs("cat/1.png", "dog/deep/2.png", "3.png", ".x/4.png"))
    (classes / "cat/link.png").symlink_to(tmp_path / "pool/a.png")
    labels = read_labels(classes, images, READING)
    assert by_name(labels) == {
        "../c/cat/1.png": "cat",
        "a.png": "cat",
        "../c/dog/deep/2.png": "dog",
    }
    assert "no class folder" in labels.notices[0]
    (classes / "dog/link.png").symlink_to(tmp_path / "pool/a.png")
    with pytest.raises(InputError, match=r"two labels.*cat/link\.png.*dog/link\.png"):
        read_labels(classes, images, READING)
    with pytest.raises(InputError, match="no subfolders"):
        read_labels(tmp_path / "pool/x", images, READING)


def test_a_workbook(tmp_path, images):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Labels")
    rows = [["a.png", 7], [7, 2.0], ["café", True], ["x/same", "merged"], ["y/same"]]
    for row in [["Survey"], [], ["File Name", "Class"], *rows]:
        sheet.append(row)
    sheet["B4"].number_format = "000"
    sheet.merge_cells("B7:B8")
    book.save(tmp_path / "l.xlsx")
    labels = read_labels(tmp_path / "l.xlsx", images, READING)
    assert [item.label for item in labels.items] == ["007", "2", "TRUE", "merged", "merged"]
    sheet["B5"] = "=B4"
    book.save(tmp_path / "l.xlsx")
    with pytest.raises(InputError, match=r"Row 5 .*formula"):
        read_labels(tmp_path / "l.xlsx", images, READING)


def test_the_size_limit_counts_a_workbook_unpacked(tmp_path, images):
    (tmp_path / "l.csv").write_text(CLEAN + "\n" * 10**6, "utf-8")
    with zipfile.ZipFile(tmp_path / "l.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 * 10**6))
    for name in ("l.csv", "l.xlsx"):
        with pytest.raises(InputError, match="--max-table-mb"):
            read_labels(tmp_path / name, images, ReadingSettings(max_table_mb=1))
