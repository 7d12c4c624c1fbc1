import shutil
from types import SimpleNamespace

import pytest
from tiny_runs import short_training, tiny_encoder

import twinlens
from twinlens.jobs.stages.demo_images import write_cells, write_fabric


@pytest.fixture(autouse=True)
def briefly():
    with short_training():
        yield


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """Its patches are 8 px, and it takes images of 32 to 64 px as they are."""
    return tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny", width=32)


def _fitted(root, encoder, **flags):
    def fit(out, images=root / "images", **changes):
        with short_training():  # also for the fixtures that come before `briefly`
            return twinlens.fit(
                images, out=out, encoder=encoder, precision="fp32", **flags | changes
            )

    return SimpleNamespace(root=root, fit=fit, run=root / "run", **flags)


@pytest.fixture(scope="session")
def fabric(tmp_path_factory, encoder):
    """A finished run on 48 images, of which every sixth from the third on has a defect."""
    write_fabric(root := tmp_path_factory.mktemp("fabric"), count=48, side=64)
    made = _fitted(root, encoder, good=root / "good.csv")
    made.summary = made.fit(made.run, test=root / "test")
    return made


@pytest.fixture(scope="session")
def cells(tmp_path_factory, encoder):
    """A finished run on 16 images, of which five are marked."""
    write_cells(root := tmp_path_factory.mktemp("cells"), count=16, side=64)
    made = _fitted(root, encoder, masks=root / "masks", classes=root / "classes.txt")
    made.summary = made.fit(made.run, test=root / "test-masks", test_images=root / "test")
    return made


@pytest.fixture
def copy(tmp_path):
    return lambda made: shutil.copytree(made.run, tmp_path / "run")
