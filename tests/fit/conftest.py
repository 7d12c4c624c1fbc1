import shutil
from types import SimpleNamespace

import pytest
from tiny_runs import QUICK, colour_images, tiny_encoder, write_labels

import twinlens


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """60 images of three classes with 4 labels a class, 15 test images and a tiny encoder."""
    root = tmp_path_factory.mktemp("colours")
    truth = colour_images(root / "pool")
    colour_images(root / "test", each=5, seed=1, in_classes=True)
    made = SimpleNamespace(root=root, pool=root / "pool", test=root / "test", truth=truth)
    made.labels = write_labels(root / "labels.csv", list(truth.items())[:12])
    made.encoder = tiny_encoder(root / "encoder")

    def fit(out, images=made.pool, **changes):
        chosen = QUICK | {"labels": made.labels, "encoder": made.encoder} | changes
        return twinlens.fit(images, out=out, **chosen)

    made.fit = fit
    return made


@pytest.fixture(scope="session")
def finished(colours, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    colours.fit(out, test=colours.test)
    return out


@pytest.fixture
def run(finished, tmp_path):
    """A moved copy of a finished run."""
    return shutil.copytree(finished, tmp_path / "run")
