"""What is no name of a class is refused, and what is one is not."""

import json
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.models import ResNet18_Weights

from twinlens import InputError
from twinlens.data.tables.class_names import vetted_names
from twinlens.data.tables.lists import LossyList, listed

PETS = ["cat", "dog"] * 3
GAPS = (
    "needs review|to_label|todo|To Do|TBD|?|??|-|—|...|n/a|N.A.|NA|<NA>|NaN|None|null|NULL|\\N|-1"
)
ERRORS = "#N/A|#REF!|#DIV/0!|#NAME?|#NV|#BEZUG!|#¡VALOR!|#Н/Д|#ЗНАЧ!|Err:502|####|(blank)"


def refusal(labels, flag="--labels", **more):
    with pytest.raises(InputError, match="--as-written") as caught:
        vetted_names(labels, flag, "t.csv", **more)
    return str(caught.value)


@pytest.mark.parametrize("gap", f"{GAPS}|{ERRORS}|_unlabeled".split("|"))
def test_a_word_for_no_label_is_refused(gap):
    assert f"{gap} would be a class" in refusal([*PETS, gap])


@pytest.mark.parametrize(
    "pair",
    [
        ("red", "Red"),
        ("red", "red "),
        ("red", "red?"),
        ("red", "red\0"),
        ("red", "ｒｅｄ"),
        ("red", "r\u200bed"),
        ("red", "<b>red</b>&nbsp;"),
        ("forêt", "foret"),
        ("forêt", "forÃªt"),
        ("straße", "STRASSE"),
        ("SeaLake", "sea_lake"),
        ("x-ray", "x–ray"),
        ("type 1", "Type1"),
        ("1", "1.0"),
        ("7", "07"),
        ("0.5", "0,5"),
        ("1", "TRUE"),
    ],
)
def test_two_spellings_are_refused_unless_the_run_has_both(pair):
    assert "Spell them alike" in refusal([*PETS, *pair])
    assert vetted_names([*pair], "--labels", "t.csv", accepted=pair) == {}


@pytest.mark.parametrize(
    "spelling", ["{:.2f}", "{:.1f} mm", "{:.1f}%", "${:.2f}", "{:.2e}", "{:.0f}", "{:.0f} m2"]
)
@pytest.mark.parametrize("point", ".,")
def test_measurements_are_refused(spelling, point):
    values = np.random.default_rng(0).uniform(20, 400, 16)
    labels = [spelling.format(value).replace(".", point) for value in values]
    assert "measurements" in refusal(labels)
    assert vetted_names(labels[12:], "--add", "t.csv", known=labels[:12]) == {}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        *(
            ([*PETS, each], "--tags")
            for each in ("a;b", "1;2", "a | b", "a,b", "cat, hat", "cat+dog")
        ),
        *(([*PETS, each], "--tags") for each in ("cat dog", "['cat']", "('a', 'b')", "{a,b}")),
        (["a", "a b", "a c", "a b c", "b c"], "--tags"),
        ([f"mask{n}.png" for n in range(8)], "file names"),
    ],
)
def test_tags_and_file_names_are_no_classes(labels, cause):
    assert cause in refusal(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["none", "scratch", "other", "missing", "blank", "empty", "no"],
        ["None", "Mild", "Severe"],
        ["NA", "EU", "APAC"],
        ["Na", "K", "Na+"],
        ["-", "+", "++"],
        ["?", "!", "-", ".", ",", "A", "e", "é"],
        ["-1", "0", "1"],
        [*string.ascii_letters, *string.digits],
        [*"KQRBNPkqrbnp", "empty"],
        ["ka", "sa", "na", "NAT", "NIL", "TBC", "skip", "unknown", "uncertain", "Unclassified"],
        ["harp", "harmonica, mouth organ, harp", "tench, Tinca tinca", "hen", "jay"],
        ["[0, 10)", "[10, 20)"],
        ["[0,10]", "(10,20]"],
        [f"{speed} km/h" for speed in (20, 30, 50, 60, 70, 80, 100, 120)],
        ["red", "orange", "yellow", "green", "blue", "blue green"],
        ResNet18_Weights.DEFAULT.meta["categories"],
        [*map(str, range(40))],
        [str(year) for year in range(1900, 2030, 10)] * 2,
        ["0.5", "1", "1.5", "2.5", "7.5"] * 3,
        ["3+3", "3+4", "4+3", "4+4"],
        ["20 km/h", "30 km/h", "50 km/h"],
        ["#cat", "#1", "#FF0000"],
        ["oak", "red oak", "white oak", "apple", "rotten apple", "pear", "rotten pear"],
        ["tench, Tinca tinca", "Pepper,_bell___healthy", "Pepper,_bell___Bacterial_spot"],
        ["A+", "A-", "1-2", "12", "salt and pepper", "T-shirt/top", "Shirt", "2,4-D"],
        ["año", "ano", "はし", "ばし", "कम", "काम"],
    ],
)
def test_honest_names_pass(labels):
    assert vetted_names(labels, "--labels", "t.csv") == {}


def test_a_test_takes_the_runs_spelling_and_more_labels_do_not():
    known = ["red", "1"]
    assert vetted_names(["Red", "1.0"], "--test", "t.csv", known) == {"Red": "red", "1.0": "1"}
    assert vetted_names(["1.0"], "--add", "t.csv", known) == {"1.0": "1"}
    assert "Red and red" in refusal(["Red"], "--add", known=known)
    assert "B and b" in refusal(["B"], "--test", known=["a", "A", "b"])


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab é,'\"\\[]{}.🌳", min_size=1), min_size=1, max_size=30, unique=True))
def test_a_list_reads_as_it_was_before_it_was_printed(tags):
    array = np.array(tags)
    for printed in (tags, tuple(tags), set(tags), frozenset(tags), array, [*array]):
        assert sorted(listed(str(printed))) == sorted(tags)
    assert listed(json.dumps(tags)) == listed(repr(array)) == tags


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('{land,"open water",o\'clock}', ["land", "open water", "o'clock"]),
        ("[land, open water]", ["land", "open water"]),
        ('c("land", "water")', ["land", "water"]),
        ("array(['a'], dtype=object)", ["a"]),
        ("[b'a' b'b']", ["a", "b"]),
        ("[ 3. 17.]", ["3", "17"]),
        ("[np.int64(3)]", ["3"]),
        ("tensor([3, 17])", ["3", "17"]),
        *((text, []) for text in ("[]", "{}", "()", "set()")),
        *((text, None) for text in ("(left) eye", "[a] or [b]", "{'a': 1}", "[['a']]", "['a")),
    ],
)
def test_other_programs_lists(text, items):
    assert listed(text) == items


@pytest.mark.parametrize("array", [np.arange(2000), np.arange(2000).astype(str), np.eye(3)[0]])
def test_a_list_that_has_lost_its_names_is_refused(array):
    with pytest.raises(LossyList):
        listed(str(array))


def test_counts_are_refused_and_numbered_classes_are_not():
    rng = np.random.default_rng(0)
    for counts in (rng.poisson(30, 40), rng.integers(0, 45, 40)):
        assert "measurements" in refusal([*map(str, counts)])
    for classes in (rng.integers(0, 10, 25), rng.integers(0, 43, 200), np.arange(2000, 2025)):
        assert vetted_names([*map(str, classes)], "--labels", "t.csv") == {}
