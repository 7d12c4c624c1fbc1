"""Objects from points, through every verb, against what was drawn."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy import optimize, spatial
from tiny_runs import read_rows, short_training

import twinlens
from twinlens.cli import main
from twinlens.data.marks.objects import Objects, Spot
from twinlens.errors import InputError
from twinlens.jobs.stages.demo_images import draw_colonies
from twinlens.questions.objects.blobs import sides_of
from twinlens.questions.objects.scoring import matched
from twinlens.questions.objects.views import Marked


def places(rows):
    return np.array([(float(row["x"]), float(row["y"])) for row in rows]).reshape(-1, 2)


def hits(first, second, reach=5):
    far = spatial.distance.cdist(first, second) > reach
    return int((~far[optimize.linear_sum_assignment(far)]).sum())


def by_image_and_kind(rows):
    groups = {}
    for row in rows:
        groups.setdefault((Path(row["path"]).name, row["label"]), []).append(row)
    return groups


@pytest.fixture(scope="module")
def predicted(plates, tmp_path_factory):
    out = tmp_path_factory.mktemp("predicted")
    words = ["--out", out / "counts.csv", "--objects", out / "objects.csv", "--maps", out / "maps"]
    assert not main(["predict", *map(str, [plates.run, plates.root / "test", *words])])
    return out


def test_it_finds_new_colonies_and_states_how_well(plates, predicted):
    truth = by_image_and_kind(read_rows(plates.root / "test-points.csv"))
    found = by_image_and_kind(read_rows(predicted / "objects.csv"))
    pairs = [(truth.get(key, []), found.get(key, [])) for key in {*truth, *found}]
    right = sum(hits(places(true), places(said), 7) for true, said in pairs)
    marked, said = (sum(map(len, each.values())) for each in (truth, found))
    assert right / marked > 0.85 and right / said > 0.85
    test = plates.summary["test"]
    assert test["recall"] == pytest.approx(right / marked, abs=0.02)
    assert test["precision"] == pytest.approx(right / said, abs=0.02)
    error = sum(abs(len(true) - len(own)) for true, own in pairs) / marked
    assert test["count_error"] == pytest.approx(error)
    missed = round(marked * (1 - test["recall"]))
    assert f"Marked objects that it missed: {missed}." in plates.summary["verdict"]["wrong"]
    assert plates.summary["estimate"]["images"] == 5
    assert 0 < plates.summary["estimate"]["baseline_recall"] <= 1


def test_the_counts_the_rows_and_the_maps_agree(plates, predicted):
    rows = read_rows(predicted / "objects.csv")
    assert [*rows[0]] == [
        *("path", "label", "confidence", "x", "y", "area", "left", "top", "width", "height"),
        *("area(mm2)", "mean(1)", "mean(2)", "mean(3)", "unlike"),
    ]
    for image in read_rows(predicted / "counts.csv"):
        own = [row for row in rows if row["path"] == image["path"]]
        kinds = Counter(row["label"] for row in own)
        assert [*image.values()][1:4] == [*map(str, (len(own), kinds["blue"], kinds["white"]))]
        numbers = np.asarray(Image.open(predicted / "maps" / image["path"]))
        pixels = np.asarray(Image.open(plates.root / "test" / image["path"]))
        assert numbers.dtype == np.uint16 and numbers.max() == len(own)
        for number, row in enumerate(own, 1):
            down, across = np.nonzero(numbers == number)
            box = len(down), across.min(), down.min(), np.ptp(across) + 1, np.ptp(down) + 1
            assert tuple(int(row[name]) for name in [*row][5:10]) == box
            assert float(row["area(mm2)"]) == len(down) / 4
            assert float(row["mean(3)"]) == pytest.approx(pixels[down, across, 2].mean())


def test_the_run_has_its_own_tables(plates):
    rows, counts = read_rows(plates.run / "objects.csv"), read_rows(plates.run / "predictions.csv")
    assert len(counts) == 12 and sum(int(row["count"]) for row in counts) == len(rows)
    assert plates.summary["objects"] == len(rows) and "area(mm2)" in rows[0]
    again = twinlens.load(plates.run).predict_objects(plates.root / "images" / rows[0]["path"])
    assert [each.x for each in again] == [float(row["x"]) for row in rows[: len(again)]]


def test_touching_colonies_get_outlines_of_their_own(plates):
    image, truth, _ = draw_colonies(np.random.default_rng(5), 200, 240)
    ((_, numbers),) = twinlens.load(plates.run).predict_maps(image)
    both = np.zeros((truth.max() + 1, numbers.max() + 1))
    np.add.at(both, (truth, numbers), 1)
    overlaps = (both / (both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both))[1:, 1:]
    assert np.mean(overlaps.max(axis=1) > 0.5) > 0.85


def test_an_empty_plate_has_none(plates):
    image = draw_colonies(np.random.default_rng(1), 160, 160, count=0)[0]
    model = twinlens.load(plates.run)
    assert model.predict(image)[0].count == 0 and model.predict_objects(image) == []
    assert model.predict(Image.new("RGB", (3, 2), (150, 110, 70)))[0].count == 0


def test_no_object_is_lost_or_doubled_at_a_seam(plates):
    """The image is wider than the network reads at once, too."""
    image, _, colonies = draw_colonies(np.random.default_rng(2), 130, 1500)
    model, truth = twinlens.load(plates.run), np.array([each[:2] for each in colonies])
    usual, tiled = (
        np.array([(each.x, each.y) for each in model.predict_objects(image, tile=tile)])
        for tile in (None, 64)
    )
    assert hits(truth, tiled) > 0.9 * max(len(truth), len(tiled))
    assert hits(usual, tiled, 2) >= 0.98 * max(len(usual), len(tiled))
    assert spatial.distance.pdist(tiled).min() > 3


def test_onnx_finds_the_same(plates, tmp_path):
    export = twinlens.export(plates.run, format="onnx", out=tmp_path / "model.onnx")
    rng = np.random.default_rng(3)
    images = np.stack([draw_colonies(rng, 150, 190, count=n)[0] for n in (12, 0, 20)])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows, counts = session.run(["objects", "counts"], {"images": images})
    model = twinlens.load(plates.run)
    assert counts.tolist() == [[*each.counts.values()] for each in model.predict(images)]
    expected = [(each.confidence, each.x, each.y) for each in model.predict_objects(images)]
    np.testing.assert_allclose(rows[:, 2:5], expected, atol=0.06)
    assert '"objects"' in export.snippet


def test_coco_holds_the_outlines_and_never_teaches_unchecked(plates, predicted, run, tmp_path):
    for _ in range(2):  # it knows its own file
        twinlens.predict(run, plates.root / "test", out=tmp_path / "found.json", format="coco")
    coco = COCO(tmp_path / "found.json")
    first = coco.dataset["annotations"][0]
    numbers = np.asarray(Image.open(predicted / "maps" / coco.imgs[first["image_id"]]["file_name"]))
    assert (coco.annToMask(first) == (numbers == 1)).all()
    assert len(coco.anns) == len(read_rows(predicted / "objects.csv"))
    with pytest.raises(InputError, match="model's own finds"):
        twinlens.refit(run, add=run / "objects.csv")


def test_suggest_add_and_another_question(plates, run, tmp_path):
    asked = [each.path for each in twinlens.suggest(run, count=3)]
    assert len(asked) == 3 and min(asked) > "004.png"
    (tmp_path / "more.csv").write_text(f"path,x,y,label\n{asked[0]},,,\n")
    assert twinlens.refit(run, add=tmp_path / "more.csv")["labels"] == 6
    (tmp_path / "new").mkdir()
    draw_colonies(np.random.default_rng(4), 90, 160)[0].save(tmp_path / "new/late.png")
    assert twinlens.add(run, tmp_path / "new").summary["images"] == 13
    assert len(read_rows(run / "predictions.csv")) == 13
    good = [plates.root / f"images/00{number}.png" for number in range(5)]
    twinlens.refit(run, good=good)
    assert not (run / "objects.csv").exists()
    back = twinlens.refit(run, points=next(run.glob("earlier-tables/points*.csv")))
    assert back["labels"] == 6 and back["settings"]["pixel_size"] == "0.5mm"


def test_one_marked_image_gives_a_model_and_no_figure(plates, run, tmp_path):
    lines = (plates.root / "points.csv").read_text().splitlines()
    own = [line.rpartition(",")[0].removeprefix("images/") for line in lines if "000.png" in line]
    (tmp_path / "one.csv").write_text("\n".join(["path,x,y", *own]))
    shutil.copytree(plates.root / "images", tmp_path / "images")
    encoder = plates.summary["settings"]["encoder"]
    flags = {"points": tmp_path / "one.csv", "out": tmp_path / "one", "encoder": encoder}
    summary = twinlens.fit(tmp_path / "images", **flags)
    assert summary["estimate"] is None and "two images" in summary["verdict"]["text"]
    assert [*read_rows(tmp_path / "one/predictions.csv")[0]] == ["path", "count"]
    assert (tmp_path / "one/objects.csv").read_text().startswith("path,label,confidence,x,y\n")


def test_points_in_random_places_are_called_chance(plates, run, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"00{n % 5}.png,{x},{y}" for n, (x, y) in enumerate(rng.uniform(0, 160, (60, 2)))]
    (tmp_path / "random.csv").write_text("\n".join(["path,x,y", *rows]))
    shutil.copytree(plates.root / "images", tmp_path / "images")
    flags = {"out": tmp_path / "random", "encoder": plates.summary["settings"]["encoder"]}
    with short_training(steps=3, fold_steps=25, views=16):
        summary = twinlens.fit(tmp_path / "images", points=tmp_path / "random.csv", **flags)
    assert summary["beats_guessing"] is False


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"probabilities": True}, "needs classes"),
        ({"sort_into": "sorted"}, "needs classes"),
        ({"format": "cvat", "out": "a.xml"}, "--format coco"),
        ({"objects": "a.csv", "out": "a.csv"}, "its own file"),
        ({"objects": "a.csv", "pixel_size": "0.65"}, "with its unit"),
        ({"objects": "a.csv", "pixel_size": "1,000nm"}, "with its unit"),
        ({"objects": "notes.csv"}, "--objects notes.csv exists"),
    ],
)
def test_predict_refuses(plates, flags, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.csv").write_text("path,note\na.png,mine\n")
    with pytest.raises(InputError, match=said):
        twinlens.predict(plates.run, plates.root / "test", **flags)


@pytest.mark.parametrize("radius", [3, 12, 50])
def test_points_alone_tell_the_size(radius):
    image, outlines, colonies = draw_colonies(
        np.random.default_rng(0), *[14 * radius] * 2, radius, 9
    )
    found = sides_of(image, [Spot(kind, x, y) for x, y, kind in colonies])
    true = 2 * np.sqrt(np.bincount(outlines.ravel())[1:] / np.pi)
    assert 0.7 < np.median(found[:, 0] / true) < 1.3


def test_only_the_marked_part_is_scored_and_a_spot_is_taken_once():
    spots = Spot("a", 10, 10), Spot("a", 49, 10), Spot("b", 30, 30), Spot("a", 52, 40)
    marked = Marked(None, Objects(spots, ((0, 0, 50, 50),)), (99, 99), 0.5, np.full((4, 2), 8.0))
    found = [
        *((0.9, "a", 11, 10), (0.8, "a", 9, 10)),  # right, and doubled
        *((0.9, "a", 51, 10), (0.9, "a", 49, 40)),  # each is across the edge from its spot
        *((0.9, "a", 30, 30), (0.9, "a", 80, 80)),  # of the wrong kind, and outside
    ]
    heights, kinds, *place = map(np.array, zip(*found, strict=True))
    peaks = matched(marked, heights / 0.5, kinds, np.transpose(place), 4)
    assert peaks.counts(["a", "b"]).tolist() == [[2, 1], [4, 0], [2, 0]]
    assert peaks._replace(heights=peaks.heights / 1.7).counts(["a", "b"]).tolist() == [
        [2, 1],
        [3, 0],
        [2, 0],
    ]


def test_damaged_weights_are_refused(plates, tmp_path):
    model = shutil.copytree(plates.run / "model", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"classes": ["a", "b", "c"]}))
    with pytest.raises(InputError):
        twinlens.load(model)
