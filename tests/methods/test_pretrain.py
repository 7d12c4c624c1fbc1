"""`pretrain` from the call to the run folder, and the two examples."""

import functools
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_training import METHODS, logged

import twinlens
from twinlens.cli import main
from twinlens.jobs.pretrain import KnnMonitor
from twinlens.methods.recipes.toml import RECIPES
from twinlens.model.checkpoint import read_checkpoint, write_checkpoint

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_HEADS = ["method.hidden_width=32", "method.output_width=16"]
SMALL_VIT = ["encoder.width=24", "encoder.depth=1", "encoder.heads=2"]
QUICK = {"recipe": "simclr-cifar", "encoder": "test_resnet", "batch_size": 8, "steps": 4}


@pytest.fixture
def some(pictures, tmp_path_factory):
    folder, others = tmp_path_factory.mktemp("some"), shutil.ignore_patterns("[1-3]*")
    return shutil.copytree(pictures, folder, ignore=others, dirs_exist_ok=True)


def weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


def test_there_are_two_main_recipes_for_every_method():
    for method in METHODS:
        assert {RECIPES[f"{method}-{data}"].method.name for data in ("cifar", "imagenet")} == {
            method
        }


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_runs(name, pictures, tmp_path, capsys):
    is_vit = RECIPES[name].encoder.name.startswith("vit")
    words = [
        "--recipe",
        name,
        "--batch-size",
        "8",
        "--steps",
        "2",
        "--size",
        "56" if is_vit else "32",
    ]
    words += [] if is_vit else ["--encoder", "test_resnet"]
    for change in SMALL_HEADS + SMALL_VIT:
        words += ["--set", change]

    assert main(["pretrain", str(pictures), "--out", str(tmp_path), *words]) == 0

    lines, summary = logged(tmp_path), json.loads((tmp_path / "summary.json").read_text())
    assert [line["step"] for line in lines] == [1, 2]
    for key in ("loss", "output_std", "effective_rank", "lr"):
        assert all(np.isfinite(line[key]) for line in lines)
    assert (summary["images"], summary["steps"], summary["skipped"]) == (64, 2, 0)
    assert f"learning rate {summary['settings']['lr']:.6g}" in capsys.readouterr().err
    model = twinlens.load(tmp_path, precision="fp32")
    assert np.isfinite(model.embed([pictures / "red" / "0.png"])).all()
    is_the_papers = "msn" in name and name != "msn-small"
    assert model.encoder.spec.pooling == ("cls-prenorm" if is_the_papers else "cls")
    assert not (tmp_path / ".twinlens/cache").exists()
    if name == "msn-cifar":
        last = twinlens.load(max((tmp_path / "checkpoints").glob("*.safetensors"))).encoder
        images = torch.rand(2, 3, 56, 56)
        assert torch.equal(last(images), model.encoder(images))


def test_an_edited_recipe_file_runs_for_its_epochs_and_lists_what_it_skips(pictures, tmp_path):
    images = shutil.copytree(pictures, tmp_path / "images")
    (images / "empty.jpg").touch()
    text = twinlens.recipes("instdisc-cifar").replace("epochs = 200", "epochs = 2")
    text = text.replace("batch_size = 128", "batch_size = 30").replace("resnet18", "test_resnet")
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")

    summary = twinlens.pretrain(images, recipe=tmp_path / "mine.toml", out=images / "run")

    assert (summary["steps"], summary["images"], summary["skipped"]) == (4, 64, 1)
    assert (images / "run" / "skipped.csv").read_text().splitlines()[1].startswith("empty.jpg,")
    assert summary == json.loads((images / "run" / "summary.json").read_text())


def test_following_knn_and_being_interrupted_change_no_weight(
    pictures, some, tmp_path, monkeypatch
):
    twinlens.pretrain(pictures, out=tmp_path / "plain", **QUICK)
    watched = {"knn_train": some, "knn_test": pictures, "knn_every": 2, "checkpoint_every": 1}
    accuracy, calls = KnnMonitor._measure, []

    def interrupted_once(monitor):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return accuracy(monitor)

    monkeypatch.setattr(KnnMonitor, "_measure", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        twinlens.pretrain(pictures, out=tmp_path / "watched", **QUICK, **watched)
    summary = twinlens.pretrain(pictures, out=tmp_path / "watched", **QUICK, **watched)

    assert weights(tmp_path / "watched") == weights(tmp_path / "plain")
    scored = {
        x["step"]: x["knn_accuracy"] for x in logged(tmp_path / "watched") if "knn_accuracy" in x
    }
    assert scored.keys() == {2, 4}
    assert summary["knn"]["accuracy"] == scored[4]
    assert summary["knn"]["start_accuracy"] > 0.9  # red against blue


def test_a_finished_run_is_kept_and_other_settings_need_overwrite(pictures, tmp_path):
    images, out = shutil.copytree(pictures, tmp_path / "images"), tmp_path / "run"
    summary = twinlens.pretrain(images, out=out, **QUICK)
    first = weights(out)
    assert twinlens.pretrain(images, out=out, log_every=1, **QUICK) == summary
    with pytest.raises(twinlens.InputError, match=r"method\.temperature was 0\.5, now 0\.2"):
        twinlens.pretrain(images, out=out, set="temperature=0.2", **QUICK)
    (images / "red" / "0.png").unlink()
    with pytest.raises(twinlens.InputError, match="images"):
        twinlens.pretrain(images, out=out, **QUICK)
    assert weights(out) == first
    twinlens.pretrain(pictures, out=out, seed=1, overwrite=True, **QUICK)
    assert weights(out) != first


def test_a_diverging_run_stops_and_keeps_its_last_good_model(pictures, tmp_path):
    flags = QUICK | {"recipe": "simsiam-cifar", "lr": 1e30, "set": SMALL_HEADS}
    with pytest.raises(twinlens.TwinlensError, match="stopped being finite"):
        twinlens.pretrain(pictures, out=tmp_path, **flags)
    assert np.isfinite(twinlens.load(tmp_path).embed([pictures / "red" / "0.png"])).all()
    assert not (tmp_path / "summary.json").exists()


def test_an_earlier_run_is_continued_from_its_weights(pictures, tmp_path):
    twinlens.pretrain(pictures, out=tmp_path / "first", **QUICK)
    flags = {"recipe": "byol-cifar", "encoder": tmp_path / "first", "steps": 0, "seed": 5}
    twinlens.pretrain(pictures, out=tmp_path / "second", set=SMALL_HEADS, **flags)
    first, second = (twinlens.load(tmp_path / name).encoder for name in ("first", "second"))
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(first(images), second(images))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--recipe msn-cifar --encoder test_resnet", "--mask-ratio 0"),
        ("--recipe msn-cifar --size 4", "smaller than one patch"),
        ("--recipe msn-cifar --set encoder.width=32", "encoder.heads"),
        ("--recipe byol-cifar --encoder resnet19", "Did you mean"),
        ("--recipe byol-cifar --encoder mixer_s32_224", "views of 32 px"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_first(words, message, pictures, tmp_path, capsys):
    assert main(["pretrain", str(pictures), "--out", str(tmp_path / "run"), *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ({}, None),
        ({"set": ["warmup_epochs=1"]}, "never reaches that rate"),
        ({"set": ["views.size=80"]}, "shrunk to stored_side, 64 px"),
        ({"recipe": "moco-v2-cifar", "micro_batch": 4}, None),
        ({"recipe": "moco-v2-cifar", "micro_batch": 3}, "too few for MoCo to shuffle"),
    ],
)
def test_settings_that_defeat_each_other_are_pointed_out(
    flags, warning, pictures, tmp_path, capsys
):
    twinlens.pretrain(pictures, out=tmp_path, **QUICK | {"steps": 1} | flags)
    warnings = [line for line in capsys.readouterr().err.splitlines() if "Warning" in line]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_a_changed_run_records_its_own_length_and_no_published_result(pictures, tmp_path):
    summary = twinlens.pretrain(pictures, out=tmp_path, **QUICK | {"steps": 9})
    used = summary["settings"]["recipe_in_use"]
    assert (used["epochs"], used["origin"]) == (2, "edited")
    assert "91.1" in RECIPES[QUICK["recipe"]].published_result
    assert "91.1%" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_continued_run_counts_its_earlier_seconds(pictures, tmp_path):
    twinlens.pretrain(pictures, out=tmp_path, **QUICK)
    last = max((tmp_path / "checkpoints").glob("step-*"))
    write_checkpoint(last, read_checkpoint(last) | {"seconds": 5000.0}, {})
    (tmp_path / "summary.json").unlink()
    summary = twinlens.pretrain(pictures, out=tmp_path, **QUICK)
    assert summary["seconds"] > summary["stage_seconds"]["training"] == 5000


def test_tensorboard_gets_knn_accuracy_from_the_start(pictures, some, tmp_path, capsys):
    watched = {"knn_train": some, "knn_test": pictures, "knn_every": 2}
    summary = twinlens.pretrain(pictures, out=tmp_path, tensorboard=True, **QUICK, **watched)
    points = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("knn_accuracy")
    assert [point.step for point in points] == [0, 2, 4]
    assert points[0].value == pytest.approx(summary["knn"]["start_accuracy"])
    assert "images of --knn-test are left out" in capsys.readouterr().err


def test_what_cannot_be_watched_is_refused_first(pictures, tmp_path, monkeypatch):
    out, red = tmp_path / "run", shutil.copytree(pictures / "red", tmp_path / "one" / "red").parent
    with pytest.raises(twinlens.InputError, match="--knn-train has only the class red"):
        twinlens.pretrain(pictures, out=out, knn_train=red, knn_test=pictures, **QUICK)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(twinlens.InputError, match="'tensorboard' extra"):
        twinlens.pretrain(pictures, out=out, tensorboard=True, **QUICK)
    assert not out.exists()


def test_other_arguments_to_a_method_of_ones_own_are_other_settings(pictures, tmp_path):
    method = runpy.run_path(str(EXAMPLES / "own_method.py"))["BarlowTwins"]

    def run(weight):
        weighted = functools.partial(method, redundancy_weight=weight)
        return twinlens.pretrain(pictures, out=tmp_path, method=weighted, **QUICK)

    assert run(0.005)["settings"]["method_arguments"] == "redundancy_weight=0.005"
    assert run(0.005)["steps"] == 4
    with pytest.raises(
        twinlens.InputError, match=r"0\.005\), now BarlowTwins\(redundancy_weight=5"
    ):
        run(5.0)


def test_the_example_loop_learns():
    losses = runpy.run_path(str(EXAMPLES / "own_loop.py"))["train"](60)
    assert np.mean(losses[-5:]) < 0.8 * losses[0]


def test_the_example_method_trains_in_the_loop(pictures, tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "own_method.py"))["main"](pictures, tmp_path, "2")
    assert "by BarlowTwins for 2 steps" in capsys.readouterr().out
    last = logged(tmp_path)[-1]
    assert last["loss"] == pytest.approx(last["invariance"] + 0.005 * last["redundancy"])
    assert twinlens.load(tmp_path).embed([pictures / "red" / "0.png"]).shape == (1, 512)
