"""What every release stored still opens: models, runs, labels and checkpoints."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import colour_images, read_rows

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.jobs.stages.distilling.folder import run_of_student
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.training.metrics import read_metrics

FIXTURES = Path(__file__).parents[1] / "fixtures"


def since(version):
    return [f"formats-{number}" for number in range(version, 9)]


@pytest.fixture(params=["models-2", *since(1)])
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / f"{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_models_give_the_results_that_they_gave(expected):
    paths = [f"images/{name}" for name in expected["truth"]]
    for name, embeddings in expected["embeddings"].items():
        found = twinlens.load(f"{name}/model", precision="fp32").embed(paths[:2])
        np.testing.assert_allclose(found, embeddings, atol=1e-4)
    predictions = twinlens.load("fit/model", precision="fp32").predict(paths)
    assert [each.label for each in predictions] == list(expected["truth"].values())
    assert [each.confidence for each in predictions] == pytest.approx(
        expected["confidence"], abs=1e-3
    )


def test_a_run_keeps_its_labels_and_takes_new_ones(expected):
    kept = {item.image.name: item.label for item in FitRun.open(Path("fit")).labels.train}
    assert kept == {row["path"]: row["label"] for row in read_rows(Path("labels.csv"))}
    Path("fit/predictions.csv").unlink()
    twinlens.refit("fit", labels="labels.csv")
    assert {r["path"]: r["label"] for r in read_rows(Path("fit/predictions.csv"))} == expected[
        "truth"
    ]


@pytest.mark.parametrize("verb", ["fit", "pretrain"])
def test_a_checkpoint_continues_as_the_unbroken_run_did(expected, verb, capsys):
    getattr(twinlens, verb)("images", out=f"{verb}-unfinished", **expected["settings"][verb])
    assert "Continuing from step 2" in capsys.readouterr().err
    unbroken, continued = (
        [line["loss"] for line in read_metrics(Path(run) / "metrics.jsonl")]
        for run in (verb, f"{verb}-unfinished")
    )
    assert continued == pytest.approx(unbroken, abs=2e-3)


@pytest.mark.parametrize("verb", ["fit", "pretrain"])
def test_a_finished_run_is_not_trained_again(expected, verb, capsys):
    before = Path(verb, "metrics.jsonl").read_bytes()
    summary = getattr(twinlens, verb)("images", out=verb, **expected["settings"][verb])
    assert "already" in capsys.readouterr().err
    assert summary["steps"] == 4 and Path(verb, "metrics.jsonl").read_bytes() == before


@pytest.mark.parametrize("expected", since(2), indirect=True)
def test_answers_undo_history_and_test_images_are_kept(expected):
    labels = FitRun.open("answered").labels
    assert [[each.image.name, each.label] for each in labels.answers] == expected["answers"]
    assert [each.image.name for each in labels.undo] == [name for name, _ in expected["answers"]]
    assert sorted(item.label for item in labels.test) == sorted(["red", "green", "blue"] * 2)


def test_a_checkpoint_still_loads_as_an_encoder(expected):
    path = "pretrain-unfinished/checkpoints/step-00000002.safetensors"
    stored = load_file(path)
    weights = twinlens.load(path).encoder.backbone.state_dict()
    assert weights
    for key, value in weights.items():
        assert any(name.endswith(f".{key}") and value.equal(stored[name]) for name in stored)


@pytest.mark.parametrize("expected", since(3), indirect=True)
def test_models_for_defects_and_regions_give_the_maps_that_they_gave(expected):
    for name, then in expected["where"].items():
        model = twinlens.load(f"{name}-run", precision="fp32")
        ((found, drawn),) = model.predict_maps(f"{name}/images/002.png")
        assert (found.label, found.confidence) == (
            then["label"],
            pytest.approx(then["confidence"], abs=5e-3),
        )
        assert np.isclose(drawn, then["map"], rtol=0.02).mean() > 0.99


@pytest.mark.parametrize("expected", since(3), indirect=True)
def test_a_run_keeps_its_marks(expected):
    train = FitRun.open("cells-run").labels.train
    assert len(train) == 5
    for item in train:
        assert [each.name for each in item.marks.legend] == ["background", "cell", "nucleus"]
        assert (item.marks.numbers() == Image.open(f"cells/masks/{item.image.name}")).all()


@pytest.mark.parametrize("expected", since(4), indirect=True)
def test_audits_and_decisions_are_kept(expected):
    for name, then in expected["decided"].items():
        model = twinlens.load(name, precision="fp32")
        found = model.predict([f"images/{path}" for path in expected["truth"]])
        assert [[each.label, each.review] for each in found] == then["answers"]
        intervals = [each.interval for each in model.shares(found).values()]
        np.testing.assert_allclose(intervals, then["intervals"])
        assert [each.path for each in twinlens.suggest(name, audit=True)] == then["drawn"][17:]
        assert twinlens.refit(name)["audit"]["images"] == 17
        assert twinlens.load(name).promises == model.promises == then["promises"]


def test_any_run_can_be_asked_for_defects(expected):
    twinlens.fit("images", out="fit", **expected["settings"]["fit"])  # says where they are now
    red = [f"images/{name}" for name, label in expected["truth"].items() if label == "red"]
    twinlens.refit("fit", good=red)
    rows = read_rows(Path("fit/predictions.csv"))
    lowest = sorted(rows, key=lambda row: float(row["score"]))[: len(red)]
    assert len(rows) == 18 and {expected["truth"][row["path"]] for row in lowest} == {"red"}


@pytest.mark.parametrize("expected", since(5), indirect=True)
def test_added_images_searches_and_renaming_are_kept(expected):
    run, then = FitRun.open("grown"), expected["grown"]
    answers = Answers(run, ReadingSettings())
    assert {item.image.name: item.label for item in answers.labels()} == then["labels"]
    assert len(answers.undo()) == 2
    assert Image.open(io.BytesIO(run.thumbnails.read(run.manifest.own_ids[-1]))).size == (32, 32)
    assert then["passed_over"] not in [s.path for s in twinlens.suggest("grown", like="red")]
    summary = twinlens.refit("grown")
    assert summary["images"] == 24 and list(summary["classes"]) == ["lime", "navy", "red"]


def test_any_run_takes_more_images(expected):
    colour_images(Path("more"), each=1, seed=5, in_classes=True)
    assert twinlens.add("fit", "more").added == 3
    rows = read_rows(Path("fit/predictions.csv"))[-3:]
    assert [row["label"] for row in rows] == [Path(row["path"]).parent.name for row in rows]


@pytest.mark.parametrize("expected", since(6), indirect=True)
def test_a_tuned_encoder_is_kept_with_what_it_saw(expected):
    then, paths = expected["tuned"], [f"images/{name}" for name in expected["truth"]]
    found = twinlens.load("tuned", precision="fp32").embed(paths[:2])
    np.testing.assert_allclose(found, then["embeddings"], atol=1e-4)
    summary = twinlens.refit("tuned")
    assert summary["verdict"]["kept"] == "tuned"
    assert summary["estimate"]["images"] == 18 - summary["tuning"]["labels"] == then["held_back"]


def test_any_run_can_be_tuned(expected):
    twinlens.fit("images", out="fit", **expected["settings"]["fit"])  # says where they are now
    summary = twinlens.refit("fit", steps=2, keep="tuned")
    assert summary["tuning"]["steps"] == 2
    assert {r["path"]: r["label"] for r in read_rows(Path("fit/predictions.csv"))} == expected[
        "truth"
    ]


@pytest.mark.parametrize("expected", since(7), indirect=True)
def test_students_give_the_answers_that_they_gave(expected):
    for name, then in expected["students"].items():
        model = twinlens.load(f"{name}-student", precision="fp32")
        found = model.predict([f"images/{each}" for each in expected["truth"]])
        assert [[p.label, pytest.approx(p.confidence, abs=1e-3), p.review] for p in found] == then
        assert run_of_student(Path(f"{name}-student")) == Path(f"{name}-teacher").resolve()
