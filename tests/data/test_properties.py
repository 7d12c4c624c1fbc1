import csv
import io
import math
import unicodedata
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from twinlens import InputError
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import parse_duration
from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.datasets.text import guarded, unguarded
from twinlens.data.tables.labels import read_labels
from twinlens.data.tables.matching import Matcher
from twinlens.data.tables.writing import write_table

READING = ReadingSettings()
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=HealthCheck,
)
words = st.text("abcXé0 ,;'\"=-+@#|", min_size=1, max_size=6).map(str.strip).filter(bool)
stems = st.text("abé1 ,;'=-", min_size=1, max_size=4).map(str.strip).filter(bool)
names = st.lists(stems, min_size=1, max_size=3).map(lambda parts: "/".join(parts) + ".png")
labelled = st.dictionaries(names, words, min_size=1, max_size=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def image_set(folder, names):
    root = folder / "pool"
    return ImageSet(root, [ImageRef(name, f"{root}/{name}") for name in sorted(names)])


def read_back(folder, names):
    labels = read_labels(folder / "t.csv", image_set(folder, names), READING)
    return {item.image.name: item.label for item in labels.items}


@seeded
@given(
    labelled,
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
    st.booleans(),
)
def test_any_dialect_gives_the_same_labels(
    folder, labels, delimiter, encoding, ending, quoting, order, titled
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([["Survey, 2024"], []] * titled)
    rows = [("File Name", "CLASS", "note")]
    rows += [(guarded(name), guarded(label), "1,5") for name, label in labels.items()]
    writer.writerows([row[column] for column in order] for row in rows)
    (folder / "t.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_back(folder, labels) == labels


@seeded
@given(labelled)
def test_a_written_table_reads_back_and_holds_no_formula(folder, labels):
    write_table(folder / "t.csv", ["path", "label"], labels.items())
    assert read_back(folder, labels) == labels
    with (folder / "t.csv").open(encoding="utf-8", newline="") as file:
        for cell in (cell for row in csv.reader(file) for cell in row):
            assert cell[0] not in "=+-@" or math.isfinite(float(cell))


def test_odd_names_read_back(folder):
    odd = ["\udce9.png", "a\\b.png", " lead.png", "new\nline.png", "# h.png", "a.png", "A.png"]
    labels = {name: str(number) for number, name in enumerate(odd)}
    write_table(folder / "t.csv", ["path", "label"], labels.items())
    assert read_back(folder, labels) == labels


@seeded
@given(st.text("'=+-@1.e \t\ra") | st.text())
def test_the_guard_is_undone_exactly(text):
    assert unguarded(guarded(text)) == text


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    write_table(tmp_path / "t.csv", ["a"], [["=1+1", "-1", -0.5, "-1+2", "@x", "'a", None]])
    assert (tmp_path / "t.csv").read_text() == "a\n'=1+1,-1,-0.5,'-1+2,'@x,'a,\n"


@seeded
@given(st.binary() | st.lists(st.sampled_from([*'\n\r,;\t" /\\~.\0', "path", "label", "a.png"])))
def test_any_file_is_read_or_refused(folder, content):
    (folder / "t.csv").write_bytes("".join(content).encode() if type(content) is list else content)
    with suppress(InputError):
        assert list(read_back(folder, ["a.png"])) == ["a.png"]


@seeded
@given(st.sets(names, min_size=1, max_size=8), st.data())
def test_every_spelling_of_a_path_finds_its_image(folder, names, data):
    images = image_set(folder, names)
    image = data.draw(st.sampled_from(images.images))
    written = data.draw(st.sampled_from(["", "./", "pool/", f"{folder}/pool/"])) + image.name
    if data.draw(st.booleans()):
        written = unicodedata.normalize("NFD", written)
    if data.draw(st.booleans()):
        written = written.replace("/", "\\")
    assert Matcher(images, folder, READING).find(written) == [image]


@seeded
@given(st.sets(names, min_size=1, max_size=8), stems)
def test_a_bare_name_finds_all_that_bear_it(folder, names, stem):
    bare = f"{stem}.png"
    assume(bare not in names)
    names |= {f"p/{bare}"}
    found = Matcher(image_set(folder, names), folder, READING).find(bare)
    assert {image.name for image in found} == {name for name in names if Path(name).name == bare}


@seeded
@given(st.integers(0, 99), st.integers(0, 999), st.integers(1, 999), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, gap):
    total = 3600 * hours + 60 * minutes + seconds
    assert parse_duration(f"{hours}h{gap}{minutes}m{gap}{seconds}s") == total
    assert parse_duration(f"{hours}{gap}Hours {minutes}{gap}min {seconds}{gap}sec") == total
    assert parse_duration(str(total)) == parse_duration(total) == total
    assert parse_duration(f"{seconds}.5m") == 60 * seconds + 30


@seeded
@given(st.text("0123456789.hms -e,") | st.text() | st.floats())
def test_any_duration_is_positive_or_refused(duration):
    with suppress(InputError):
        assert 0 < parse_duration(duration) < math.inf


@pytest.mark.parametrize("duration", ["", "0", "-5m", "10ms", "1h30", "nan", "inf", "1,5m", "m"])
def test_unclear_durations_are_refused(duration):
    with pytest.raises(InputError, match="--time"):
        parse_duration(duration)
