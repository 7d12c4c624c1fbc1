"""Images and labels that are Python objects."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from tiny_runs import contents, read_rows

import twinlens
from twinlens.data.images.reading import as_file, customary_range
from twinlens.data.tables.from_python import table_of
from twinlens.data.tables.positions import Order, index_of
from twinlens.runs.fit_run import FitRun

ROWS = [["a.png", "1"], ["b.png", ""], ["c.png", "2"]]
NAMES = ["a.png", "b.png", "c.png"]


@pytest.mark.parametrize(
    "given",
    [
        {"a.png": 1, "b.png": None, "c.png": np.int64(2)},
        [("a.png", "1"), (1, float("nan")), (np.int64(2), torch.tensor(2))],
        np.array(ROWS),
        pd.DataFrame({"path": NAMES, "label": [1, None, 2]}),
        pd.DataFrame({"label": pd.array([1, None, 2], "Int64")}, index=NAMES),
        pd.DataFrame({"label": [1, None, 2]}),
        pd.Series(["1", None, "2"], NAMES),
        np.array([1, -1, 2]),
        pd.Series([1, -1, 2]),
        pd.DataFrame({"path": [0, 2], "label": [1, 2]}),
        ["1", None, "2"],
        [1, pd.NA, 2],
        np.array([b"1", b"", b"2"]),
        np.ma.masked_equal([1, 0, 2], 0),
        torch.tensor([[1.0], [float("nan")], [2.0]]).squeeze(),
        pd.Categorical([1, None, 2]),
        pd.Series([1, None, 2], dtype="category").dropna(),
        pd.DataFrame({"position": [2.0, 0.0], "label": [2, 1]}).iloc[::-1],
        pa.chunked_array([[1, None], [2]]),
        pa.table({"path": NAMES, "label": [1, None, 2]}),
        pd.DataFrame({"image": [*np.zeros((3, 2, 2))], "label": [1, None, 2]}),
    ],
    ids=range(21),
)
def test_labels_in_any_shape_are_the_same_table(given):
    header, rows = table_of(given, "labels", Order(NAMES), tags=False)
    assert header == ["path", "label"] and [row for row in rows if row[1]] == ROWS[::2]


def test_two_tags_for_each_image_are_no_pairs():
    rows = table_of([["x", "y"], ["y", "z"], ["z", "x"]], "labels", Order(NAMES), tags=True)[1]
    assert rows == [["a.png", "x;y"], ["b.png", "y;z"], ["c.png", "x;z"]]


FRAME = pd.DataFrame({"label": [*"uvwxyz"], "group": [*"gghhii"]}, [9, 3, 0, 1, 7, 2])
FILES = [f"{label}.png" for label in FRAME.label]


@pytest.mark.parametrize(
    "index",
    [
        FRAME.index,
        [*"fedcba"],
        pd.MultiIndex.from_product([[1, 0], [2, 0, 1]]),
        pd.date_range("2020", periods=6),
    ],
    ids=["numbers", "text", "levels", "dates"],
)
def test_a_series_or_a_frame_reaches_the_images_of_its_index(index):
    frame = FRAME.set_axis(index)
    order, part = Order(FILES, index_of(frame.label)), frame.iloc[[4, 0, 3]]
    for given in (part.label, part[["label"]], part, part.assign(id=[0, 1, 2]), frame.sort_index()):
        rows = table_of(given, "add", order, tags=False)[1]
        assert len(rows) == len(given) and all(path == f"{label}.png" for path, label, *_ in rows)
    assert table_of(part, "add", order, tags=False)[1][0] == ["y.png", "y", "i"]


@pytest.mark.parametrize(
    ("given", "order"),
    [
        (FRAME.label.reset_index(drop=True), Order(FILES, index_of(FRAME))),
        (FRAME.label.to_dict(), Order(FILES, index_of(FRAME))),
        (FRAME.label[:3], Order(FILES, index_of(FRAME), has_grown=True)),
        (FRAME.label[:2], Order(FILES, [*"993012"])),
        (FRAME.label[1:4], Order(FILES)),
        (FRAME[1:4], Order(FILES)),
        (FRAME.sort_index()[:3].rename_axis("id"), Order(FILES)),
        (FRAME.reset_index(names="id"), Order(FILES)),
        (FRAME.label.sort_index(), Order()),
        (FRAME, Order()),
    ],
    ids=range(10),
)
def test_an_index_that_may_mean_other_images_is_refused(given, order):
    with pytest.raises(twinlens.InputError, match=r"index|position"):
        table_of(given, "add", order, tags=False)


def test_a_column_of_names_goes_before_the_index():
    frame = FRAME.assign(sample=[*"zyxwvu"])
    header, rows = table_of(frame, "add", Order(FILES, index_of(FRAME), True), tags=False)
    assert (header, rows[0]) == (["label", "group", "sample"], ["u", "g", "z"])


def test_positions_follow_a_list_of_paths_and_a_series_its_index(colours, tmp_path):
    table = pd.DataFrame(colours.truth.items(), columns=["name", "label"]).sample(
        frac=1, random_state=0
    )
    paths = table["name"].map(colours.pool.joinpath)
    colours.fit(tmp_path / "run", paths, labels=table["label"][:20].sort_index(), steps=0)
    twinlens.refit(tmp_path / "run", add={30: "navy"}, test=table["label"][40:].sort_index())
    twinlens.refit(tmp_path / "run", add=table[["label"]][20:25])
    tested = {e.image.name: e.answer for e in FitRun.open(tmp_path / "run").said.tested}
    assert tested == dict(table.to_numpy()[40:])
    held = {item.image.name: item.answer for item in FitRun.open(tmp_path / "run").said.train}
    assert held == dict(table.to_numpy()[:25]) | {table["name"].iloc[30]: "navy"}


def sample(shape, top, kind):
    return (np.random.default_rng(0).random(shape) * top).astype(kind)


@pytest.mark.parametrize(
    ("image", "flags"),
    [
        (sample((9, 7, 3), 255, np.uint8), {}),
        (sample((9, 7, 4), 255, np.uint8), {}),
        (sample((9, 7, 2), 255, np.uint8), {}),
        (sample((9, 7), 1, np.float64), {}),
        (torch.from_numpy(sample((3, 9, 7), 1, np.float32)), {}),
        (sample((9, 7), 4000, np.uint16), {"value_range": (0, 3000)}),
        (sample((40, 40, 6), 4000, np.float32), {"bands": "6,2,1", "value_range": (0, 3000)}),
        (Image.fromarray(sample((9, 7, 3), 255, np.uint8)).convert("CMYK"), {}),
        (Image.fromarray(sample((9, 7, 3), 255, np.uint8)).convert("P"), {}),
        (Image.fromarray(sample((9, 7), 4000, np.uint16)), {}),
    ],
    ids=range(10),
)
def test_a_saved_image_reads_as_the_image_itself_does(image, flags):
    stored = as_file(image, customary_range([image], 10**6), 10**6)[1]
    assert twinlens.read_image(stored, **flags) == twinlens.read_image(image, **flags)


def test_arrays_pil_images_and_a_dataset_give_the_folders_predictions(colours, tmp_path):
    paths, truth = sorted(colours.pool.iterdir()), list(colours.truth.values())
    pictures, names = [Image.open(path) for path in paths], ["red", "green", "blue"]
    columns = {"image": [*map(str, paths)], "label": [0, 1, 2] * 4 + [-1] * 48}
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    ways = [
        (colours.pool, colours.labels),
        (np.stack(pictures) / 255, truth[:12] + [None] * 48),
        (iter(pictures), dict(enumerate(truth[:12]))),
        (datasets.Dataset.from_dict(columns, features), "label"),
    ]
    tables = []
    for number, (images, labels) in enumerate(ways):
        colours.fit(run := tmp_path / str(number), images, labels=labels, steps=0)
        tables.append([(r["label"], r["confidence"]) for r in read_rows(run / "predictions.csv")])
    assert tables == tables[:1] * 4 and [label for label, _ in tables[0]] == truth

    before = contents(run)
    colours.fit(run, images, labels=labels, steps=0)
    assert contents(run) == before
    assert [twinlens.add(run, [np.flipud(pictures[1])]).added for _ in range(2)] == [1, 0]
    twinlens.refit(run, add={59: "navy"})
    assert FitRun.open(run).said.train[-1].image.name == "000059.png"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"labels": 3}, "type int.*dict.*pairs.*DataFrame"),
        ({"labels": ["red", "blue"]}, "type list.*dict.*pairs.*DataFrame"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "labels": {"a", "b"}}, "type set"),
        ({"labels": {"000.png": ["a", "b"]}}, "tags=True"),
        ({"labels": {"000.png": "red"}}, "given as labels have only the class red"),
        ({"images": 3}, "type int.*array.*PIL.*Hugging Face"),
        ({"images": {"train": []}}, "type dict.*one split"),
        ({"images": [(np.zeros((8, 8)), 1)]}, "holds a value of type tuple"),
        ({"images": np.zeros((8, 8, 3))}, "one image"),
        ({"images": np.zeros((3, 8, 8), np.uint8), "labels": [1, 2]}, "2 values for 3 images"),
        ({"images": np.zeros((3, 8, 8), np.uint8), "labels": np.eye(2)[[0, 1, 0]]}, "0 and 1"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "labels": pd.Series([*"ab"], [1, 0])}, "tolist"),
        ({"labels": None, "good": np.zeros((4, 8, 8))}, "good is a ndarray"),
    ],
    ids=range(13),
)
def test_a_wrong_type_lists_the_right_ones_and_leaves_nothing(colours, tmp_path, flags, message):
    with pytest.raises(twinlens.InputError, match=message):
        colours.fit(tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


def test_an_index_with_gaps_is_no_list_of_positions():
    filtered = pd.Series(["a", "b", None], index=[1, 2, 3])
    with pytest.raises(twinlens.InputError, match="runs past the images"):
        table_of(filtered, "labels", Order(NAMES), False)


def test_a_datasets_test_part_is_not_taught(colours, tmp_path):
    columns = {"image": [*map(str, sorted(colours.pool.iterdir()))][:9], "label": [0, 1, 2] * 3}
    dataset = datasets.Dataset.from_dict(columns | {"split": ["train"] * 6 + ["test"] * 3})
    dataset = dataset.cast_column("image", datasets.Image())
    assert colours.fit(tmp_path / "run", dataset, labels="label", steps=0)["labels"] == 6
