"""The manifest, the label store and the arrays that go by id."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image
from systems import linux_only
from tiny_runs import colour_images, read_rows, tiny_encoder

import twinlens
from twinlens.core.system.hardware import _cpu_has_int8
from twinlens.data.cache.arrays import DiskArray
from twinlens.runs.fit_run import FitRun


def test_outside_images_are_appended_and_no_id_ever_changes(colours, run, tmp_path):
    before = FitRun.open(run).manifest.entries
    assert [each.role for each in before] == ["learnt"] * 60 + ["outside"] * 15
    assert {(each.width, each.height) for each in before[:60]} == {(32, 32)}
    colour_images(tmp_path / "more", each=2, seed=3, in_classes=True)
    twinlens.refit(run, labels=tmp_path / "more")
    Image.new("RGB", (32, 32), "red").save(tmp_path / "more/red/000.png")
    twinlens.refit(run, labels=tmp_path / "more")

    after = FitRun.open(run)
    assert after.manifest.entries[:75] == before and len(after.manifest.entries) == 75 + 6 + 1
    fresh = twinlens.load(run / "encoders/start").embed(tmp_path / "more/red/000.png")
    np.testing.assert_allclose(np.load(run / "embeddings/start.npy")[-1:], fresh, atol=1e-4)


def test_labels_follow_moved_images_without_any_decoding(colours, tmp_path, monkeypatch):
    pool = shutil.copytree(colours.pool, tmp_path / "pool")
    colours.fit(tmp_path / "run", pool, labels=None)
    twinlens.refit(tmp_path / "run", labels=shutil.copy(colours.labels, tmp_path))
    moved = pool.rename(tmp_path / "moved")
    monkeypatch.delattr("twinlens.data.cache.preparing.prepare")
    assert colours.fit(tmp_path / "run", moved, labels=None)["labels"] == 12
    labelled = FitRun.open(tmp_path / "run").said.train
    assert [item.image.path for item in labelled] == [str(moved / n) for n in colours.truth][:12]

    (moved / "040.png").write_bytes((moved / "041.png").read_bytes())
    with pytest.raises(twinlens.InputError, match=r"040\.png differs"):
        colours.fit(tmp_path / "run", moved, labels=None)


@linux_only
def test_a_name_that_is_no_text_survives_the_record(colours, tmp_path):
    pool = shutil.copytree(colours.pool, tmp_path / "pool")
    (pool / os.fsdecode(b"caf\xe9.png")).write_bytes(b"broken")
    colours.fit(tmp_path / "run", pool, labels=None, steps=0)
    assert FitRun.open(tmp_path / "run").record.skipped[0].name == os.fsdecode(b"caf\xe9.png")


@pytest.mark.parametrize("name", ["run.json", "examples.jsonl", "manifest.jsonl.gz"])
def test_a_damaged_file_is_named(colours, run, name):
    content = (run / name).read_bytes()
    (run / name).write_bytes(
        content.replace(b'"finished"', b"7").replace(b'"undoes"', b'"x"')[
            : 200 if "gz" in name else None
        ]
    )
    with pytest.raises(twinlens.InputError, match=f"{name}.*Restore"):
        twinlens.refit(run, labels=colours.labels)


def test_an_array_grows_in_place_with_gaps(tmp_path):
    array = DiskArray.create(tmp_path / "a.npy", (9, 2, 3), np.float32)
    array.put({1: np.ones((2, 3)), 1000: np.full((2, 3), 7)})
    found = np.load(tmp_path / "a.npy")
    assert found.shape == (1001, 2, 3) and np.isnan(found[9:1000]).all()
    assert found[[0, 1, 1000], 1, 2].tolist() == [0, 1, 7]


def test_a_pass_continues_from_the_rows_that_were_saved(colours, tmp_path, monkeypatch):
    colour_images(tmp_path / "pool", each=50)
    flags = {"labels": None, "steps": 0, "precision": "fp32"}
    colours.fit(tmp_path / "whole", tmp_path / "pool", **flags)
    write, written = DiskArray.write, []

    def noting(array, first, rows):
        if array.path.name == "start.npy":
            written.append(first)
            if written == [0, 64, 128]:
                raise KeyboardInterrupt
        write(array, first, rows)

    monkeypatch.setattr(DiskArray, "write", noting)
    monkeypatch.setattr("twinlens.encoders.embedding._SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        colours.fit(tmp_path / "run", tmp_path / "pool", **flags)
    colours.fit(tmp_path / "run", tmp_path / "pool", **flags)
    assert written == [0, 64, 128, 128]
    whole, continued = (np.load(tmp_path / n / "embeddings/start.npy") for n in ("whole", "run"))
    np.testing.assert_array_equal(continued, whole)


@pytest.mark.skipif(not _cpu_has_int8(), reason="int8 needs AVX2")
def test_a_classifier_fitted_on_int8_features_serves_predicts_exact_ones(colours, tmp_path):
    wide = tiny_encoder(tmp_path / "wide", width=192)
    colours.fit(tmp_path / "run", encoder=wide, precision="int8", keep="both")
    stored = np.load(tmp_path / "run/embeddings/start.npy")
    exact = twinlens.load(tmp_path / "run/encoders/start", precision="fp32")
    error = np.abs(stored - exact.embed([colours.pool / name for name in colours.truth])).max()
    assert 1e-3 < error < 0.5  # so the run did use int8
    predicted = {each.path: each.label for each in twinlens.predict(tmp_path / "run", colours.pool)}
    rows = read_rows(tmp_path / "run/predictions.csv")
    assert predicted == {row["path"]: row["label"] for row in rows} == colours.truth
