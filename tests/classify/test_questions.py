"""The classifier answers what the labels ask, also where that cuts across the natural groups."""

import numpy as np
import pytest
import torch
from point_clouds import blobs, judged, known_of
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from twinlens.model.classify.candidates import Baseline, Candidates, Problem, Ridge, Setting
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.linear import fit_linear
from twinlens.model.spaces import space as spaces
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space, unit


def accuracy(points, truth, count):
    result = judged(points, known_of(truth[:count]))[0].classification
    return (result.predicted == truth)[count:].mean()


def across_groups(seed=0):
    """Five strong groups, and two classes that differ in one weaker direction within each."""
    points = blobs((160,) * 5, noise=0.5, seed=seed)[0]
    truth = np.random.default_rng(seed).integers(2, size=len(points))
    return np.c_[points, 1.2 * (2 * truth - 1)].astype(np.float32), truth


def test_labels_that_cut_across_the_groups_are_obeyed():
    points, truth = across_groups()
    space = build_space([Features(points)])
    by_groups = fit_linear(space, known_of(truth[:6])).scores(space.scaled(points)).argmax(axis=1)
    assert (by_groups == truth).mean() < 0.8  # so the task is one that the groups get wrong
    assert accuracy(points, truth, 40) > 0.97


def test_a_class_may_have_looks_that_no_plane_separates():
    generator = np.random.default_rng(0)
    corners = generator.integers(2, size=(600, 2))
    points = np.c_[6.0 * corners, np.zeros((600, 6))] + generator.normal(size=(600, 8))
    truth = corners.sum(axis=1) % 2
    assert LogisticRegression().fit(points[:40], truth[:40]).score(points, truth) < 0.8
    assert accuracy(points.astype(np.float32), truth, 40) > 0.95


def test_more_labels_give_a_better_result():
    points = np.random.default_rng(0).normal(size=(3000, 12)).astype(np.float32)
    truth = (points[:, 0] * points[:, 1] + 0.5 * points[:, 2] > 0).astype(int)
    few, some, many = (accuracy(points, truth, count) for count in (30, 200, 1500))
    assert few + 0.05 < some < many - 0.03


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_stays_rare(seed):
    points, look = blobs((12, *(99,) * 8), noise=0.9, seed=seed)
    rare, other = np.flatnonzero(look == 0), np.flatnonzero(look != 0)
    rows = [*rare[:5], *np.random.default_rng(seed).choice(other, 15, replace=False)]
    known = LabelIndex.of(rows, ["rare"] * 5 + ["other"] * 15)
    is_rare = judged(points, known)[0].classification.predicted == 1
    assert is_rare[rare].sum() >= 11 and is_rare.sum() < 30


def test_a_corrected_image_and_its_near_copies_get_the_label():
    points, truth = blobs()
    labels = [*truth[:20]]
    labels[0] = 3  # in the middle of class 0
    classifier = judged(points, known_of(labels))[0].classification.classifier
    copies = points[0] + np.random.default_rng(1).normal(0, 0.2, (10, 32)).astype(np.float32)
    assert classifier.probabilities(points[:20]).argmax(axis=1).tolist() == labels
    assert set(classifier.probabilities(copies).argmax(axis=1)) == {3}
    assert (classifier.probabilities(points[20:]).argmax(axis=1) == truth[20:]).mean() > 0.95


def test_one_label_turns_a_whole_look():
    points, look = blobs()
    rows = [row for row in range(25) if look[row] != 4]
    labels = [look[row] % 2 for row in rows]
    before = judged(points, LabelIndex.of(rows, list(map(str, labels))))[0].classification.predicted
    wanted = 1 - round(before[look == 4].mean())
    known = LabelIndex.of([*rows, 4], list(map(str, [*labels, wanted])))
    assert (judged(points, known)[0].classification.predicted[look == 4] == wanted).mean() > 0.9


@pytest.mark.parametrize("anchors", [12_000, 150])
def test_the_model_alone_gives_the_runs_own_predictions(anchors, monkeypatch):
    monkeypatch.setattr(spaces, "_MOST_ANCHORS", anchors)
    points, truth = blobs(noise=2)
    result = judged(points, known_of(truth[:30]))[0].classification
    found = result.classifier.probabilities(points)
    np.testing.assert_array_equal(found.argmax(axis=1), result.predicted)
    np.testing.assert_allclose(found.max(axis=1)[30:], result.confidence[30:], atol=1e-4)


def test_the_ridge_is_scikit_learns_on_the_same_kernel():
    points, truth = blobs(noise=2)
    space, known = build_space([Features(points)]), known_of(truth[:40])
    ridge, used, wanted = Ridge(space, known), np.arange(40) < 30, np.eye(5)[truth[:30]]
    found = ridge.describe(np.arange(500)) @ ridge.fit(used, wanted, [Setting(0.5, True)])[0]
    around = space.surroundings(np.arange(500))
    kernel = 2 / 3 * np.exp(space.points @ space.points[:30].T - 1) + around @ around[:30].T / 3 + 1
    expected = KernelRidge(alpha=0.5, kernel="precomputed").fit(kernel[:30], wanted).predict(kernel)
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(("classes", "count"), [(2, 10), (5, 30), (25, 25)])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_the_baseline_is_plain_logistic_regression(classes, count):
    points, truth = blobs((40,) * classes, noise=2)
    tokens = unit(points)
    plain = LogisticRegression(C=30, class_weight="balanced").fit(tokens[:count], truth[:count])
    found = Baseline.fit(tokens[:count], truth[:count], classes).scores(tokens).argmax(axis=1)
    assert (found == plain.predict(tokens)).mean() > 0.995


def test_a_blend_scores_as_the_weighted_sum_of_its_candidates():
    points, truth = blobs(noise=2)
    space = build_space([Features(blobs(seed=1)[0]), Features(points, token_width=20)])
    problem, everything = Problem(space, known_of(truth[:30])), np.ones(30, bool)
    candidates = Candidates(problem, everything)
    each = candidates.scores(everything)
    weights = np.random.default_rng(0).dirichlet(np.ones(len(each)))
    classifier = candidates.blend(weights)
    embeddings = torch.from_numpy(np.hstack([blobs(seed=1)[0], points])[:30])
    found = classifier.scores(embeddings, torch.from_numpy(space.points[:30]), None)
    np.testing.assert_allclose(found, np.tensordot(weights, each, 1), atol=1e-3)
