import numpy as np
import pytest
from point_clouds import blobs, judged, known_of
from sklearn.neighbors import NearestNeighbors

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.spaces import neighbours
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.neighbours import ALPHA, spread
from twinlens.model.spaces.space import build_space, unit


def test_exact_and_indexed_neighbours_agree_with_scikit_learn():
    points = unit(blobs((400,) * 5)[0])
    expected = NearestNeighbors(n_neighbors=10).fit(points).kneighbors(return_distance=False)
    assert (neighbours.neighbours_within(points, 10) == expected).mean() > 0.999
    indexed = neighbours.without_self(neighbours.indexed_neighbours(points, 11)[0])
    assert np.mean([np.isin(e, f).mean() for e, f in zip(expected, indexed, strict=True)]) > 0.87


def test_spreading_is_the_papers_closed_form():
    graph = build_space([Features(blobs(noise=2)[0])]).graph
    dense = graph.toarray().astype(float)
    normalised = dense / np.sqrt(np.outer(dense.sum(1), dense.sum(1)))
    seeds = np.eye(500, 3, dtype=np.float32)
    expected = np.linalg.solve(np.eye(500) - ALPHA * normalised, seeds)
    np.testing.assert_allclose(spread(graph, seeds), expected, atol=2e-3)


def test_classes_of_10_to_1_keep_their_sizes_with_one_label_each():
    points, truth = blobs((500, 250, 50, 50))
    assessment, text = judged(points, known_of(truth[:4]))
    assert (assessment.classification.predicted == truth).mean() > 0.98
    assert "too few labels to tell" in text


def test_a_wrong_label_and_a_class_without_labels_are_pointed_out():
    points, truth = blobs()
    rows = [row for row in range(25) if truth[row] != 4]
    labels = [str(truth[row]) for row in rows]
    assert not judged(points, known_of(truth[:25]))[0].unreached.groups
    labels[0] = "1"
    assessment = judged(points, LabelIndex.of(rows, labels))[0]
    assert [(each.row, each.given, each.likely) for each in assessment.doubtful] == [(0, "1", "0")]
    (group,) = assessment.unreached.groups
    assert group.size == pytest.approx(100, abs=5) and set(truth[group.examples]) == {4}


def test_classes_that_share_a_look_are_named():
    points, truth = blobs()
    points[truth == 1] += 0.8 * (points[truth == 0].mean(0) - points[truth == 1].mean(0))
    confused = judged(points, known_of(truth[:25]))[0].confused
    assert [(each.first, each.second) for each in confused] == [("0", "1")]


def test_the_better_encoder_is_kept():
    (sharp, truth), blurred = blobs(noise=1), blobs(noise=3)[0]
    known = known_of(truth[:30])
    assert judged(blurred, known, sharp)[0].decision.kept == "adapted"
    assert judged(sharp, known, blurred)[0].decision.kept == "start"
    assert judged(sharp, known, sharp)[0].decision.kept == "both"
    assessment, text = judged(sharp, known, sharp, risk="it trained too long")
    assert assessment.decision.kept == "start" and "because it trained too long" in text


def test_a_ruined_encoder_is_noticed_without_labels():
    points = blobs()[0]
    assert judged(points, None, blobs(noise=0.5)[0])[0].decision.kept == "adapted"
    assert (
        judged(points, None, np.random.default_rng(0).permutation(points))[0].decision.kept
        == "start"
    )


def test_confidence_puts_errors_last_and_strangers_low():
    points, truth = blobs((300,) * 5, noise=2.2)
    result = judged(points, known_of(truth[:50]))[0].classification
    right = (result.predicted == truth)[np.argsort(-result.confidence)]
    assert right[:750].mean() > right[750:].mean() + 0.1
    assert result.confidence.mean() == pytest.approx(right.mean(), abs=0.1)
    strangers = 8 * np.random.default_rng(1).normal(size=(20, 32)).astype(np.float32)
    assert result.classifier.probabilities(strangers).max() < 0.25


def test_suggestions_cover_the_modes_and_skip_labels_and_copies():
    points, truth = blobs()
    space = build_space([Features(np.vstack([points, points]))])
    assert sorted(truth[np.array(choose_images(space, 5)) % 500]) == [0, 1, 2, 3, 4]
    chosen = np.array(choose_images(space, 200, labelled=[0, 1, 2, 3])) % 500
    assert truth[chosen[0]] == 4
    assert len(set(chosen) - {0, 1, 2, 3}) == 200
