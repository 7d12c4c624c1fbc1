"""Which labels are held back, what the lesson is, and when fit gives them time."""

from unittest import mock

import numpy as np
import pytest
import torch
from tiny_runs import write_labels

from twinlens.model.choosing import Decision, Reason, decide_on_tuned
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space
from twinlens.model.splitting import hold_back
from twinlens.training.tune.method import UNKNOWN, PseudoLabelling, make_lesson


def labels_of(*sizes, groups=None):
    names = [name for name, size in zip("abcdefghij", sizes, strict=False) for _ in range(size)]
    return LabelIndex.of(list(range(len(names))), names, groups)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((100, 50, 1), [20, 10, 0]),
        ((4,) * 10, [1] * 10),
        ((10, 10), [4, 4]),
        ((3, 3), [1, 1]),
        ((4000, 1000), [400, 100]),
    ],
)
def test_each_class_gives_its_share(sizes, expected):
    known, none = labels_of(*sizes), np.zeros(sum(sizes), bool)
    held = hold_back(known.groups, known.targets, none, none, seed=0)
    assert np.bincount(known.targets[held], minlength=len(sizes)).tolist() == expected


def test_groups_stay_whole_and_an_audit_counts_towards_the_share():
    known, rows = labels_of(60, 60, groups=[f"g{n % 30}" for n in range(120)]), np.arange(120)
    held = hold_back(known.groups, known.targets, rows == 0, rows % 30 >= 20, seed=0)
    assert held.sum() == 24 and held[0] and not held[rows % 30 >= 20].any()
    assert (held.reshape(4, 30) == held[:30]).all()
    audit = rows % 30 < 10
    assert (hold_back(known.groups, known.targets, audit, rows < 0, seed=0) == audit).all()


@pytest.fixture(scope="module")
def clusters():
    """Three of 100 points each."""
    kinds = np.arange(300) // 100
    points = 8 * np.eye(8)[kinds] + np.random.default_rng(0).normal(size=(300, 8))
    return build_space([Features(points.astype(np.float32))]), np.eye(3, dtype=bool)[kinds]


def test_wrong_labels_and_stray_guesses_are_not_learnt(clusters):
    (space, truth), rows = clusters, np.arange(0, 300, 10)
    labels, guesses, wrong, stray = truth[rows], truth.copy(), [0, 10, 20], [5, 105]
    labels[wrong], guesses[stray] = np.roll(labels[wrong], 1, 1), np.roll(guesses[stray], 1, 1)
    others = np.setdiff1d(np.arange(300), rows)
    lesson = make_lesson(space, guesses, rows, labels, others, exclusive=True)
    assert lesson.set_aside == 3 and set(rows) - set(lesson.labelled) == set(rows[wrong])
    learnt = np.r_[lesson.labelled, lesson.guessed]
    assert (lesson.marks[learnt] == truth[learnt]).all() and len(learnt) > 290

    tags = make_lesson(space, guesses, rows, labels, others, exclusive=False)
    assert tags.marks[0].tolist() == [UNKNOWN, UNKNOWN, 0] and len(tags.labelled) == 30
    assert ((tags.marks == truth) | (tags.marks == UNKNOWN)).all()


def test_a_class_that_the_neighbours_cannot_see_is_still_taught(clusters):
    (space, truth), rows = clusters, np.arange(0, 300, 10)
    guesses, labels = np.pad(truth, [(0, 0), (0, 1)]), np.pad(truth[rows], [(0, 0), (0, 1)])
    labels[::6] = [False, False, False, True]
    lesson = make_lesson(space, guesses, rows, labels, rows[:0], exclusive=True)
    assert lesson.set_aside == 0 and (lesson.marks[rows] == labels).all()


def test_an_unknown_tag_has_no_gradient_and_the_head_starts_fitted(clusters):
    space, truth = clusters
    method = PseudoLabelling(
        torch.nn.Identity(), [], space.points, truth.astype(np.int8), 0.4, False
    )
    features, marks = torch.from_numpy(space.points), torch.from_numpy(truth.astype(np.int8))
    assert method.loss({"features": features, "marks": marks}) < 0.05
    marks[:, 1] = UNKNOWN
    method.loss({"features": features, "marks": marks}).backward()
    assert method.head.weight.grad.abs().sum(dim=1).gt(0).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("alone", "beside", "kept"),
    [
        ([0.5] * 9 + [-0.1], [0.5] * 9 + [-0.1], "tuned+start"),
        ([0.9] * 10, [0.3] * 9 + [-0.1], "tuned"),
        ([0.9] * 10, [0.9] * 8 + [0.1] * 2, "tuned+start"),  # ahead by 1.5 standard errors
        ([0.5] * 9 + [-0.1], [0.9] * 8 + [-0.01] * 2, "tuned"),  # only alone is it no worse
        ([0.9] * 8 + [-0.01] * 2, [0.9] * 8 + [-0.01] * 2, "both"),
        ([0.01] * 9 + [-0.1], [0.01] * 9 + [-0.1], "both"),
    ],
)
def test_a_tuned_encoder_is_kept_only_if_it_is_no_worse(alone, beside, kept):
    margins = {"both": [0.5] * 9 + [-0.1], "tuned": alone, "tuned+start": beside}
    margins = {name: np.array(each) for name, each in margins.items()}
    assert decide_on_tuned(Decision("both", Reason.NEITHER_BETTER), None, margins).kept == kept


@pytest.mark.parametrize(
    ("labels", "flags", "tunes"),
    [
        (32, {}, True),
        (31, {}, False),
        (60, {"tuning_steps": 0}, False),
        (60, {"keep": "both"}, False),
    ],
)
def test_fit_tunes_if_there_are_enough_labels_and_time(colours, tmp_path, labels, flags, tunes):
    table = write_labels(tmp_path / "labels.csv", list(colours.truth.items())[:labels])
    with mock.patch("twinlens.training.adapt.start.FAMILIAR_BELOW", -1):
        summary = colours.fit(tmp_path / "run", labels=table, steps=None, batch_size=48, **flags)
    assert ("tuning" in summary) == ("tuning" in summary["stage_seconds"]) == tunes
