"""Every verb that has tensor code, beside the CPU's result."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from tiny_runs import QUICK, colour_images, read_rows, tiny_encoder, tiny_resnet, write_labels

import twinlens
from twinlens.jobs.stages.demo_images import write_cells, write_fabric
from twinlens.verbs import VERBS

WITHOUT_TENSORS = {"inspect", "recipes"}
MADE_OF_OTHERS = {"demo", "label"}  # fit; refit's classifier


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    truth = colour_images(root / "images", each=12)
    colour_images(root / "test", each=4, seed=1, in_classes=True)
    return SimpleNamespace(
        images=root / "images",
        test=root / "test",
        labels=write_labels(root / "images" / "labels.csv", list(truth.items())[:12]),
        encoder=tiny_encoder(root / "tiny", width=32),
    )


def column(run, name):
    return [row[name] for row in read_rows(run / "predictions.csv")]


def test_no_verb_is_left_out(request):
    source = request.path.read_text()
    tried = {verb for verb in VERBS if f"twinlens.{verb}(" in source}
    assert tried | WITHOUT_TENSORS | MADE_OF_OTHERS == set(VERBS)


def test_classes_from_fit_to_export(colours, gpu, tmp_path):
    cpu, run = tmp_path / "cpu", tmp_path / "gpu"
    flags = {**QUICK, "encoder": colours.encoder, "labels": colours.labels, "precision": "fp32"}
    twinlens.fit(colours.images, out=cpu, keep="both", **flags)
    images = sorted(colours.test.glob("*/*"))
    expected = twinlens.load(cpu, precision="fp32").embed(images)
    with gpu():
        twinlens.fit(colours.images, out=run, keep="both", **flags)
        found = twinlens.load(run, precision="fp32").embed(images)
        summary = twinlens.refit(run, test=colours.test)
        predictions = twinlens.predict(run, colours.test, maps=tmp_path / "maps")
        tiled = twinlens.predict(run, colours.test, tile=32, maps=tmp_path / "tiled")
        twinlens.embed(run, colours.test, out=tmp_path / "embeddings.npz")
        assert len(twinlens.suggest(run, count=3)) == 3
        assert twinlens.similar(run, images[0])
        twinlens.duplicates(run)
        assert len(twinlens.suggest(run, like="red", count=3)) == 3
        assert twinlens.add(shutil.copytree(run, tmp_path / "grown"), colours.test).added == 12
        student = {"encoder": tiny_resnet(tmp_path / "resnet"), "steps": 40, "size": 16}
        assert twinlens.distill(run, out=tmp_path / "student", **student).test.student > 0.8
        twinlens.export(run, format="timm", out=tmp_path / "timm")
    np.testing.assert_allclose(found, expected, atol=2e-2)
    assert column(run, "label") == column(cpu, "label")
    assert summary["test"]["accuracy"] == 1 and len(tiled) == len(images)
    assert [each.label for each in predictions] == [image.parent.name for image in images]
    assert np.isfinite(np.load(tmp_path / "embeddings.npz")["embeddings"]).all()


@pytest.mark.parametrize("tags", [False, True])
def test_labels_train_the_encoder(colours, gpu, tmp_path, tags):
    flags = {"encoder": colours.encoder, "labels": colours.labels, "tags": tags, "steps": 0}
    with gpu():
        twinlens.fit(colours.images, out=tmp_path, **flags)
        twinlens.refit(tmp_path, time="30s", size=16, keep="tuned")
        predictions = twinlens.predict(tmp_path, colours.test / "red")
    assert all("red" in each.label for each in predictions)


def test_tags_by_a_plan_that_is_timed(colours, gpu, tmp_path):
    flags = {"encoder": colours.encoder, "labels": colours.labels, "tags": True, "steps": 2}
    with gpu():
        twinlens.fit(colours.images, out=tmp_path, method="simsiam", **flags)
        predictions = twinlens.predict(tmp_path, colours.test / "red")
    assert all("red" in each.label for each in predictions)


@pytest.mark.parametrize("question", ["defects", "regions"])
def test_maps(question, colours, gpu, tmp_path):
    if question == "defects":
        write_fabric(tmp_path, count=24, side=64)
        examples = {"good": tmp_path / "good.csv"}
    else:
        write_cells(tmp_path, count=8, side=64)
        examples = {"masks": tmp_path / "masks", "classes": tmp_path / "classes.txt"}
    images, run = sorted((tmp_path / "images").iterdir())[:4], tmp_path / "run"

    def maps():
        return np.array([m for _, m in twinlens.load(run, precision="fp32").predict_maps(images)])

    with gpu():
        twinlens.fit(tmp_path / "images", out=run, encoder=colours.encoder, **examples)
        found = maps()
    assert found.min() < found.max()
    assert np.isclose(found, maps(), rtol=0.05).mean() > 0.98


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ("moco-v2-cifar", {"encoder": "test_resnet", "knn_reads": "outputs"}),
        ("msn-cifar", {"set": ["encoder.depth=1", "encoder.width=24", "hidden_width=16"]}),
    ],
)
def test_pretrain(recipe, flags, colours, gpu, tmp_path):
    flags |= {"recipe": recipe, "steps": 2, "batch_size": 32, "precision": "fp32"}
    flags |= {"knn_train": colours.labels, "knn_test": colours.test}
    expected = twinlens.pretrain(colours.images, out=tmp_path / "cpu", **flags)
    with gpu():
        found = twinlens.pretrain(colours.images, out=tmp_path / "gpu", **flags)
    assert found["knn"] == pytest.approx(expected["knn"], abs=0.1)


@pytest.mark.parametrize(
    "flags",
    [
        {"protocol": "knn", "mask_ratio": 0.5},
        {"protocol": "low-shot", "shots": 2},
        {"protocol": "linear", "probe": "simsiam", "epochs": 3, "lr": 300},
        {"protocol": "fine-tune", "epochs": 2},
    ],
    ids=lambda flags: flags["protocol"],
)
def test_evaluate(flags, colours, gpu):
    flags |= {"train": colours.labels, "test": colours.test, "precision": "fp32"}
    with gpu():
        found = twinlens.evaluate(colours.encoder, **flags)
    expected = twinlens.evaluate(colours.encoder, **flags)
    assert found.accuracy == pytest.approx(expected.accuracy, abs=0.1)
