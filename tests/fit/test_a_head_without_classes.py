"""A head from outside the package, whose answer is a number."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from tiny_runs import colour_images, read_rows, tiny_encoder

import twinlens
from twinlens.core.settings import questions
from twinlens.model.head import Head
from twinlens.model.model import Model
from twinlens.model.prediction import BasePrediction
from twinlens.model.store import save_model


@dataclass(frozen=True)
class Measurement(BasePrediction):
    value: float
    low: float
    high: float


class Gauge(Head):
    question, predicts = "amounts", Measurement

    def __init__(self, weight):
        super().__init__()
        self.register_buffer("weight", weight)

    def forward(self, embeddings):
        return (embeddings @ self.weight)[:, None] + torch.tensor([0.0, -1, 1])

    def prediction(self, values):
        return Measurement(None, *values.tolist())


@pytest.fixture
def gauge(tmp_path, monkeypatch):
    module = SimpleNamespace(stored_head=lambda _, arrays: Gauge(arrays["weight"]))
    monkeypatch.setitem(sys.modules, "twinlens.questions.amounts.head", module)
    monkeypatch.setattr(questions, "_BUILT_IN", ["amounts"])
    pool, encoder = tmp_path / "pool", twinlens.load(tiny_encoder(tmp_path / "encoder"))
    paths = [pool / name for name in sorted(colour_images(pool, each=2))]
    weight = torch.linspace(-1, 1, encoder.width)
    save_model(Model(encoder.branches, Gauge(weight)), tmp_path / "model")
    values = Model(encoder.branches, precision="fp32").embed(paths) @ weight.numpy()
    return SimpleNamespace(model=tmp_path / "model", pool=pool, paths=paths, values=values)


def test_it_is_loaded_and_predicts(gauge):
    model = twinlens.load(gauge.model, precision="fp32")
    assert (model.question, model.classes, model.promises) == ("amounts", [], [])
    for tile in (None, 512):
        found = model.predict(gauge.paths, tile=tile)
        assert [each.path for each in found] == [*map(str, gauge.paths)]
        assert [each.value for each in found] == pytest.approx(gauge.values, abs=1e-3)


def test_its_table_has_its_own_columns_and_can_be_written_again(gauge, tmp_path):
    for _ in range(2):
        twinlens.predict(gauge.model, gauge.pool, out=tmp_path / "out.csv", precision="fp32")
    rows = read_rows(tmp_path / "out.csv")
    assert [*rows[0]] == ["path", "value", "low", "high", "unlike"]
    assert [float(row["high"]) for row in rows] == pytest.approx(gauge.values + 1, abs=1e-3)


def test_it_is_exported(gauge, tmp_path):
    exec(twinlens.export(gauge.model, format="onnx", out=tmp_path / "m.onnx").snippet, {})
    images = np.asarray(Image.open(gauge.paths[0]).convert("RGB"))[None]
    (values,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        ["values"], {"images": images}
    )
    assert values[0, 0] == pytest.approx(gauge.values[0], abs=0.05)


@pytest.mark.parametrize("flag", ["sort_into", "maps", "format", "probabilities"])
def test_what_needs_classes_is_refused_before_anything_is_written(gauge, tmp_path, flag):
    new = tmp_path / "new"
    asked = {flag: {"format": "cvat", "probabilities": True}.get(flag, new)}
    with pytest.raises(twinlens.InputError, match=f"--{flag.replace('_', '-')}.* needs classes"):
        twinlens.predict(gauge.model, gauge.pool, out=new / "out", **asked)
    assert not new.exists()


def test_shares_are_refused(gauge):
    with pytest.raises(twinlens.InputError, match="shares needs classes"):
        twinlens.load(gauge.model).shares([])
