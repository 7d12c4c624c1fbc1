"""refit, predict, embed and load."""

import inspect
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tiny_runs import read_rows, write_labels

import twinlens
from twinlens.cli import main
from twinlens.model import store
from twinlens.model.model import Model
from twinlens.verbs import VERBS


def renamed(colours, path, names):
    return write_labels(path, [(k, names[v]) for k, v in list(colours.truth.items())[:12]])


def test_refit_needs_neither_the_images_nor_the_encoder_to_run(colours, tmp_path, monkeypatch):
    pool = shutil.copytree(colours.pool, tmp_path / "pool")
    colours.fit(tmp_path / "run", pool, labels=None)
    assert not (tmp_path / "run/predictions.csv").exists()
    with pytest.raises(twinlens.InputError, match="refit"):
        twinlens.load(tmp_path / "run").predict(pool / "000.png")
    shutil.rmtree(pool)
    monkeypatch.delattr(Model, "apply")
    names = {"red": "warm", "green": "cool", "blue": "cool"}
    twinlens.refit(tmp_path / "run", labels=renamed(colours, tmp_path / "two.csv", names))
    found = {row["path"]: row["label"] for row in read_rows(tmp_path / "run/predictions.csv")}
    assert found == {name: names[label] for name, label in colours.truth.items()}


def test_labelled_images_from_elsewhere_are_embedded_once(colours, run, tmp_path, monkeypatch):
    classes = shutil.copytree(colours.test, tmp_path / "classes")
    assert twinlens.refit(run, labels=classes)["labels"] == 15
    monkeypatch.delattr(Model, "apply")
    assert "test" not in twinlens.refit(run, labels=classes)
    assert {r["path"]: r["label"] for r in read_rows(run / "predictions.csv")} == colours.truth


def test_an_interrupted_refit_leaves_a_whole_model(colours, run, tmp_path, monkeypatch):
    labels = renamed(colours, tmp_path / "new.csv", {"red": "r", "green": "g", "blue": "g"})

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store.storage, "write_json", interrupt)  # the weights are written by then
        assert main(["refit", str(run), "--labels", str(labels)]) == 130
    assert twinlens.load(run).predict(colours.pool / "030.png")[0].label == "red"
    (run / "model").rename(run / ".model.previous")  # as if killed between the two renames
    for model in (run, run / "model"):
        assert twinlens.load(model).predict(colours.pool / "030.png")[0].label == "red"
    twinlens.refit(run, labels=labels)
    assert twinlens.load(run).predict(colours.pool / "030.png")[0].label == "r"


def test_a_copy_of_the_model_labels_paths_pictures_and_arrays_alike(colours, finished, tmp_path):
    model = twinlens.load(shutil.copytree(finished / "model", tmp_path / "alone"))
    path = colours.test / "green/001.png"
    results = model.predict([path, Image.open(path), np.asarray(Image.open(path))])
    assert [result.label for result in results] == ["green"] * 3
    assert [result.confidence for result in results] == pytest.approx(
        [results[0].confidence] * 3, abs=1e-3
    )
    assert pd.DataFrame(results)["label"].tolist() == ["green"] * 3
    assert isinstance(model.encoder, torch.nn.Module)
    assert model.embed([]).shape == (0, model.embed(path).shape[1])
    with pytest.raises(twinlens.InputError, match=r"nothing\.png"):
        model.predict([path, tmp_path / "nothing.png"])


def test_predict_writes_probabilities_and_sorts_copies_inside_their_folder(colours, run, tmp_path):
    names = {"red": "../x", "green": "=1+1", "blue": "-1"}
    twinlens.refit(run, labels=renamed(colours, tmp_path / "odd.csv", names), as_written=True)
    sorted_into, out = tmp_path / "deep/sorted", tmp_path / "new.csv"
    words = [
        "predict",
        run,
        colours.test,
        "--out",
        out,
        "--probabilities",
        "--sort-into",
        sorted_into,
    ]
    assert main([str(word) for word in words]) == 0
    for row in read_rows(out):
        assert row["label"] == (names | {"green": "'=1+1"})[row["path"].split("/")[0]]
        probabilities = [float(row[f"p({name})"]) for name in names.values()]
        assert sum(probabilities) == pytest.approx(1, abs=1e-4)
        assert max(probabilities) == float(row["confidence"])
    assert {path.name for path in sorted_into.parent.iterdir()} == {"sorted", ".twinlens"}
    assert sorted(len(list(folder.iterdir())) for folder in sorted_into.iterdir()) == [5, 5, 5]


def test_embed_writes_what_the_encoder_computes(colours, tmp_path):
    twinlens.embed(colours.encoder, colours.test, out=tmp_path / "e.npz", precision="fp32")
    with np.load(tmp_path / "e.npz", allow_pickle=False) as stored:
        pixels = np.stack([np.asarray(Image.open(colours.test / name)) for name in stored["paths"]])
        encoder = twinlens.load(colours.encoder).encoder
        with torch.no_grad():
            expected = encoder.backbone(
                encoder.normalise(torch.tensor(pixels).permute(0, 3, 1, 2) / 255, None)
            )
        np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-4)
        assert stored["embeddings"].dtype == np.float32
        assert str(stored["kind"]) == "start: cls at 32 px"


def test_the_demo_runs_the_real_job_and_never_turns_a_digit(colours, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("twinlens.training.adapt.plan.MOST_EPOCHS", 0)
    assert (
        main(["demo", "--out", str(tmp_path), "--encoder", str(colours.encoder), "--time", "1h"])
        == 0
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["settings"]["turns"], summary["settings"]["flips"]) == (False, False)
    assert summary["images"] + summary["test"]["images"] == 1797
    printed = capsys.readouterr().out
    assert f"{summary['test']['accuracy']:.1%} after" in printed and "report.html" in printed


def test_every_public_name_loads_and_every_verb_is_one():
    assert set(VERBS) <= set(twinlens.__all__)
    assert all(getattr(twinlens, name) is not None for name in twinlens.__all__)
    assert "labels" in inspect.signature(twinlens.fit).parameters
