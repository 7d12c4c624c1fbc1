from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from twinlens.training.evaluate import frozen

GOLDEN = Path(__file__).parents[1] / "golden" / "knn.npz"


@pytest.mark.parametrize("chunk", [7, 4096])
def test_golden_knn(chunk, monkeypatch):
    monkeypatch.setattr(frozen, "_CHUNK", chunk)
    golden = np.load(GOLDEN, allow_pickle=False)
    arrays = [golden[name] for name in ("train_features", "train_labels", "test_features")]
    settings = {"k": int(golden["k"]), "temperature": float(golden["temperature"])}
    votes = frozen.knn_votes(*arrays, **settings)
    np.testing.assert_allclose(votes.exp(), golden["scores"], rtol=1e-7, atol=1e-9)
    np.testing.assert_array_equal(votes.argmax(dim=1), golden["predictions"])
    accuracy = (
        frozen.knn_votes(*arrays, **settings).argmax(1).numpy() == golden["test_labels"]
    ).mean()
    assert accuracy == pytest.approx(float(golden["top1"]), rel=1e-7)


@pytest.mark.parametrize(("temperature", "neighbours"), [(0.07, 30), (1e-5, 1)])
def test_few_rows_and_cold_votes_agree_with_scikit_learn(temperature, neighbours):
    random = np.random.default_rng(0)
    train, test = random.normal(size=(2, 30, 8)).astype(np.float32)
    labels = random.integers(4, size=30)
    reference = KNeighborsClassifier(
        neighbours, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.07)
    )
    votes = frozen.knn_votes(train, labels, test, k=200, temperature=temperature)
    np.testing.assert_array_equal(votes.argmax(dim=1), reference.fit(train, labels).predict(test))


@pytest.mark.parametrize(
    ("classes", "each", "count"), [(10, 5000, 200), (100, 500, 200), (9, 99, 20), (9, 1, 1)]
)
def test_the_papers_sets_keep_their_neighbours(classes, each, count):
    assert frozen.neighbours_for(np.arange(classes).repeat(each)) == count
