import shutil
from functools import partial
from types import SimpleNamespace

import pytest
from browser import chromium
from tiny_runs import short_training, tiny_encoder

import twinlens
from twinlens.jobs.stages.demo_images import write_cells


@pytest.fixture(autouse=True)
def briefly():
    with short_training():
        yield


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    """Twelve images of 64 px, masks for five of them, and a run without examples."""
    write_cells(root := tmp_path_factory.mktemp("cells"), count=12, side=64)
    encoder = tiny_encoder(root / "encoder", width=32)
    fit = partial(twinlens.fit, encoder=encoder, precision="fp32", steps=0)
    fit(root / "images", out=root / "run")
    masks = {"masks": root / "masks", "classes": root / "classes.txt"}
    return SimpleNamespace(root=root, images=root / "images", fit=fit, masks=masks)


@pytest.fixture
def run(cells, tmp_path):
    return shutil.copytree(cells.root / "run", tmp_path / "run")
