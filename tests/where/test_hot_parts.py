"""Defects in 16-bit and float images that clipping would hide."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from tiny_runs import read_rows

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.images.preprocessing import load_shown
from twinlens.model.export import onnx_file
from twinlens.model.export.graphs import graph_of
from twinlens.model.model import Model

PART, SPOT = np.s_[32:48, 30:50], np.s_[40:42, 40:42]


def board(seed, where=PART, more=0):
    values = np.random.default_rng(seed).normal(29_500, 15, (64, 64))
    values[PART] += 1200
    values[where] += more
    return values.astype(np.uint16)


@pytest.fixture(scope="module")
def run(fabric, tmp_path_factory):
    """It is asked for defects only after its range has been chosen."""
    root = tmp_path_factory.mktemp("boards")
    (root / "images").mkdir()
    for seed in range(8):
        tifffile.imwrite(root / f"images/{seed}.tif", board(seed))
    fabric.fit(root / "run", root / "images", good=None)
    twinlens.refit(root / "run", good=root / "images")
    return root / "run"


@pytest.mark.parametrize("where", [PART, SPOT], ids=["part", "spot"])
@pytest.mark.parametrize("more", [4800, -6000], ids=["hot", "cold"])
def test_what_is_too_hot_or_too_cold_is_anomalous_in_its_place(run, where, more):
    model, values = twinlens.load(run), board(9, where, more)
    for form, tile in ((values, None), (values.astype(np.float32), 32)):
        ((found, heat),) = model.predict_maps(form, tile=tile)
        assert found.label == "anomalous"
        assert found.score > 5 * model.predict(board(9), tile=tile)[0].score
        near = tuple(slice(each.start - 4, each.stop + 4) for each in where)
        assert heat[near].max() == heat.max() and heat[where].min() > 65535 / 2


def test_a_dead_or_hot_pixel_is_no_defect(run):
    values = board(9)
    values[5, 5], values[40, 40] = 65535, 0
    clean, found = twinlens.load(run).predict([board(9), values])
    assert found.score == pytest.approx(clean.score, rel=0.1)


def test_a_good_image_that_alone_widens_the_bounds_counts_as_a_false_alarm(fabric, tmp_path):
    for seed in range(8):
        tifffile.imwrite(tmp_path / f"{seed}.tif", board(seed, SPOT, 4800 * (seed == 0)))
    summary = fabric.fit(tmp_path / "run", tmp_path, good=tmp_path)
    assert summary["estimate"]["false_alarms"] >= 2 / 9


def test_an_older_model_says_when_its_assumed_bounds_decide(run, capsys):
    model = twinlens.load(run)
    (branch,) = model.branches
    way = replace(branch.preprocessing, known=None, scores_values=False)
    older = Model([replace(branch, preprocessing=way)], model.head)
    for more in (0, 4800):
        older.predict(board(9, PART, more))
        assert ("refit the run" in capsys.readouterr().err) == bool(more)


def test_an_exports_user_can_scale_and_check_as_the_model_does(run):
    model, values = twinlens.load(run), board(9, PART, 4800)
    values[:4] = 28_000
    way, names = model.branches[0].preprocessing, {"np": np}
    exec("\n".join(onnx_file._scaling_code(way)), names)
    expected = load_shown(values, way, ReadingSettings(), None)[0]
    np.testing.assert_allclose(names["as_bytes"](values), expected, atol=1)
    assert graph_of(model).facts["value_limits"] == pytest.approx([28_820, 31_380], abs=40)


def test_an_added_image_that_is_hot_all_over_is_anomalous(run):
    twinlens.add(run, [board(9, np.s_[:], 9000).astype(np.int32)])
    (row,) = (each for each in read_rows(run / "predictions.csv") if "/" in each["path"])
    assert row["label"] == "anomalous"
