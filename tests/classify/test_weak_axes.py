"""The groups' last rule, which sees the embeddings whole."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from twinlens.model.classify import linear
from twinlens.model.classify.assessment import classify
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces import space
from twinlens.model.spaces.features import Features


def test_the_rule_is_the_discriminant_of_the_directly_inverted_covariance():
    generator = np.random.default_rng(0)
    guesses = generator.integers(4, size=200)  # 3 is no class
    values = generator.normal(size=(4, 12))[guesses] + generator.normal(size=(200, 12))
    axes, labels = generator.normal(size=(12, 9)), generator.normal(size=(3, 12))
    found = space.WeakAxes.of(np.arange(200), values.astype(np.float32), axes.astype(np.float32))
    rule = linear.detailed_discriminant(found, guesses, 2 * labels, np.full(3, 2.0))

    points = values @ axes
    members = [points[guesses == kind] for kind in range(4)]
    within = np.vstack([own - own.mean(axis=0) for own in members])
    floor = (space._SHRINKAGE + 9 / 200) * np.square(points).mean()
    precision = np.linalg.inv(within.T @ within / 200 + floor * np.eye(9))
    means = [np.vstack([members[k], *[labels[k] @ axes] * 2]).mean(axis=0) for k in range(3)]
    apart = points[:, None] - np.array(means)
    expected = -0.5 * np.einsum("nck,kl,ncl->nc", apart, precision, apart)
    logits = rule.scores(values)
    np.testing.assert_allclose(logits - logits[:, :1], expected - expected[:, :1], atol=1e-3)


@pytest.mark.parametrize("held_whole", [10_000, 1500])
def test_weak_axes_settle_what_the_main_ones_leave_open(monkeypatch, held_whole):
    """The classes overlap along the widest axis, and lie apart on one that is left out."""
    monkeypatch.setattr(space, "AXES", 4)
    monkeypatch.setattr(linear, "_FEWEST_DETAILED", held_whole)
    generator = np.random.default_rng(0)
    truth = np.arange(3000) % 2
    values = generator.normal(size=(3000, 5)).astype(np.float32) * np.float32([1, 1, 1, 1, 0.1])
    values[:, 0] += 3 * truth
    values[:, 4] += 1.2 * truth
    main = space.build_space([Features(values[:2000])])
    known = LabelIndex.of(list(range(8)), [str(each) for each in truth[:8]])
    result = classify(main, known, None)
    rule = linear.fit_linear(main, known)
    said = rule.scores(main.scaled(values[2000:])).argmax(axis=1)
    plain = LinearDiscriminantAnalysis().fit(main.points, truth[:2000])  # with every label
    assert (said == truth[2000:]).mean() > plain.score(main.place(values[2000:]), truth[2000:])
    stored = result.classifier.group_logits(torch.from_numpy(values[2000:])).argmax(dim=1)
    assert stored.tolist() == said.tolist()
