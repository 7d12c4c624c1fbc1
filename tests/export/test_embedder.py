import copy
import io
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from random_weights import scramble
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import twinlens
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.model.model import Branch, Model
from twinlens.model.store import save_model

LABELS = ["dark", "light"] * 4
PIXELS = np.stack([np.full((20, 30, 3), 200 * (n % 2) + n, np.uint8) for n in range(8)])


@pytest.fixture
def run(tmp_path):
    torch.manual_seed(0)
    spec = spec_of_architecture("vit_tiny_patch16_224", depth=1, img_size=32)
    encoder = scramble(build_encoder(spec))
    save_model(Model([Branch("adapted", encoder, Preprocessing(32))]), tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def paths(tmp_path):
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    return [str(tmp_path / f"{number}.png") for number in range(len(PIXELS))]


def test_it_is_searched_over_and_copied_inside_a_pipeline(run, paths):
    pipeline = make_pipeline(twinlens.Embedder(run), LogisticRegression())
    search = GridSearchCV(pipeline, {"embedder__size": [16, 48]}, cv=2, error_score="raise")
    best = search.fit(paths, LABELS).best_estimator_
    assert search.best_score_ == 1
    assert best[0].model_.feature_kind.endswith(f"{best[0].size} px")
    assert copy.deepcopy(best).predict(paths).tolist() == LABELS


def test_every_container_gives_the_models_embeddings(run, paths):
    expected, embedder = twinlens.load(run).embed(paths), twinlens.Embedder(run).fit()
    table = pd.DataFrame({"path": paths, "other": 0}, index=range(8, 0, -1))
    for images in (np.array(paths), table["path"], table[["path"]], PIXELS, PIXELS[..., 0]):
        np.testing.assert_allclose(embedder.transform(images), expected, atol=1e-5)
    columns = make_column_transformer((embedder, "path")).set_output(transform="pandas")
    np.testing.assert_allclose(columns.fit_transform(table), expected, atol=1e-5)
    with pytest.raises(twinlens.InputError, match="2 columns"):
        embedder.transform(table)
    with pytest.raises(NotFittedError):
        twinlens.Embedder(run).transform(paths)


def test_a_pickle_names_no_inner_class_and_needs_no_folder(run, paths):
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    embedder = twinlens.Embedder(str(run), size=48, precision="fp32").fit()
    expected, saved = embedder.transform(paths), pickle.dumps(embedder)
    shutil.rmtree(run)
    loaded = Watching(io.BytesIO(saved)).load()
    assert named == {"twinlens.Embedder"}
    np.testing.assert_array_equal(loaded.transform(paths), expected)
    np.testing.assert_array_equal(embedder.transform(paths), expected)
    assert pickle.loads(pickle.dumps(twinlens.Embedder("unfitted"))).model == "unfitted"
