import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from tiny_training import VIEW, TinyEncoder

from twinlens.core.settings.methods import SimSiamSettings, adaptation_settings
from twinlens.methods.registry import build_method
from twinlens.runs.migrations.runs import upgraded_plan
from twinlens.training.adapt import adapting


def test_the_projector_is_the_features_pca_and_stays_so():
    random = np.random.default_rng(0)
    features = (random.normal(size=(300, 16)) @ random.normal(size=(16, 16)) + 5).astype("f")
    method = build_method(adaptation_settings("simsiam", 300, 8), TinyEncoder(), [VIEW] * 2, 300, 0)
    adapting.start_from_features(method, features, seed=0)
    found = method.projector(torch.from_numpy(features)).numpy()
    expected = PCA(8, whiten=True).fit_transform(features)
    np.testing.assert_allclose(np.abs(found[:, :8]), np.abs(expected), atol=0.02)
    assert not found[:, 16:].any()
    assert all(n.startswith("encoder") for n, w in method.named_parameters() if w.requires_grad)


def test_a_run_from_before_these_heads_continues_with_its_own(colours, tmp_path, monkeypatch):
    replace, flags = Path.replace, {"method": "simsiam", "checkpoint_every": 1}
    first_heads = SimSiamSettings(
        hidden_layers=1, hidden_width=512, output_width=512, predictor_width=128
    )

    def interrupted(partial, path):
        replace(partial, path)
        if path.name == "step-00000002.safetensors":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(adapting, "adaptation_settings", lambda *_: first_heads)
        patch.setattr(adapting, "_SIMSIAM_RATE", 2e-4)
        whole = colours.fit(tmp_path / "whole", **flags)
        patch.setattr(Path, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            colours.fit(tmp_path / "run", **flags)
    record = json.loads((tmp_path / "run/run.json").read_text())
    record["plan"] = upgraded_plan(record["plan"], "simsiam", 0)
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    continued, new = (colours.fit(tmp_path / name, **flags) for name in ("run", "new"))
    logs = [(tmp_path / name / "metrics.jsonl").read_text() for name in ("whole", "run", "new")]
    assert logs[0] == logs[1] != logs[2]
    assert [each["settings"]["lr"] for each in (whole, continued, new)] == [2e-4, 2e-4, 2e-5]
