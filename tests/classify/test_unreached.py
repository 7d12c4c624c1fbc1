"""Classes that have no label are raised or at least shown, and chance gaps are not raised."""

from dataclasses import replace

import numpy as np
import pytest
from point_clouds import blobs

from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.classify.unreached import find_unreached
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space


def labelled(sizes, classes, each, noise=1.5):
    points, truth = blobs(sizes, noise)
    rows = [row for row in range(each * len(sizes)) if truth[row] < classes]
    return build_space([Features(points)]), LabelIndex.of(rows, [*map(str, truth[rows])]), truth


@pytest.mark.parametrize(("size", "each"), [(12, 4), (100, 4), (100, 30), (700, 4)])
def test_two_missing_classes_are_raised_and_are_suggested_first(size, each):
    space, known, truth = labelled((size,) * 6, 4, each, noise=1)
    found = find_unreached(space, known)
    assert {kind for group in found.groups for kind in truth[group.examples]} == {4, 5}
    assert found.size == pytest.approx(2 * size, rel=0.2)
    assert set(truth[choose_images(space, 2, known.rows)]) == {4, 5}


@pytest.mark.parametrize("sizes", [(12,) * 5, (100,) * 6, (800, 40, 40, 40), (200, 200)])
@pytest.mark.parametrize("each", [1, 4, 12])
def test_nothing_is_raised_when_every_class_has_labels(sizes, each):
    assert not find_unreached(*labelled(sizes, len(sizes), each)[:2]).groups


@pytest.mark.parametrize(("missing", "each"), [(200, 1), (14, 20)])
def test_what_too_few_labels_or_images_cannot_prove_is_shown(missing, each):
    space, known, truth = labelled((200,) * 4 + (missing,), 4, each, noise=1)
    found = find_unreached(space, known)
    assert not found.groups and 4 in truth[found.farthest[:3]]


def test_labels_that_a_search_found_are_due_nowhere_else():
    space, known, _ = labelled((100,) * 5, 4, 30, noise=1)
    assert find_unreached(space, known).groups
    assert not find_unreached(space, replace(known, searched=known.rows[4:])).groups


def test_identical_images_give_nothing():
    space = build_space([Features(np.ones((30, 8), np.float32))])
    assert not find_unreached(space, LabelIndex.of([0, 1], ["a", "b"])).groups
