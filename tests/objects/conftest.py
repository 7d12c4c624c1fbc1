import shutil
from types import SimpleNamespace

import pytest
from tiny_runs import short_training, tiny_encoder

import twinlens
from twinlens.jobs.stages.demo_images import write_colonies


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny", width=32)


@pytest.fixture(scope="session")
def plates(tmp_path_factory, encoder):
    """A finished run on 12 plates, of which five have points and outlines."""
    write_colonies(root := tmp_path_factory.mktemp("plates"), count=12, side=160)
    given = {"points": "points.csv", "masks": "outlines", "test": "test-points.csv"}
    with short_training(steps=200, fold_steps=30, views=40):
        summary = twinlens.fit(
            root / "images",
            out=root / "run",
            encoder=encoder,
            pixel_size="0.5mm",
            **{flag: root / name for flag, name in given.items()},
        )
    return SimpleNamespace(root=root, run=root / "run", summary=summary)


@pytest.fixture
def run(plates, tmp_path):
    """A copy, whose further heads are hardly trained."""
    with short_training():
        yield shutil.copytree(plates.run, tmp_path / "run")
