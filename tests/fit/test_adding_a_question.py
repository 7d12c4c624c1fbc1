"""A folder and one line of registration make a question that the verbs can be asked."""

import shutil
from pathlib import Path

import pytest
from tiny_runs import read_rows

import twinlens
from twinlens import questions
from twinlens.cli import main
from twinlens.core.settings.questions import QUESTIONS


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(
        questions, "__path__", [*questions.__path__, str(Path(__file__).with_name("added"))]
    )
    QUESTIONS.insert(0, "nearest")
    yield
    QUESTIONS[:] = [name for name in QUESTIONS if name != "nearest"]


def test_fit_refit_and_predict_serve_it(colours, registered, tmp_path, capsys):
    lines, run = [f"{name}={label}" for name, label in colours.truth.items()], tmp_path / "run"
    (tmp_path / "train.nearest").write_text("\n".join(lines[:9]))
    (tmp_path / "test.txt").write_text("\n".join(lines[9:15]))
    words = ["fit", colours.pool, "--out", run, "--encoder", colours.encoder, "--steps", 0]
    words += ["--labels", tmp_path / "train.nearest", "--test", tmp_path / "test.txt"]
    assert main([str(word) for word in words]) == 0
    assert "The nearest mean decides.\n6 test images were right." in capsys.readouterr().out
    assert "The nearest mean decides." in (run / "report.html").read_text()
    expected = {name: f"like {label}" for name, label in colours.truth.items()}
    assert {row["path"]: row["label"] for row in read_rows(run / "predictions.csv")} == expected
    assert {each.path: each.label for each in twinlens.predict(run, colours.pool)} == expected

    model = shutil.copytree(run / "model", tmp_path / "model")
    assert twinlens.refit(run, labels=colours.labels)["question"] == "classes"
    QUESTIONS.remove("nearest")
    with pytest.raises(twinlens.InputError, match=r"'nearest'.*Upgrade"):
        twinlens.load(model)
