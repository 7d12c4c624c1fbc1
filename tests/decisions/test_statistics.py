"""The promises and the intervals, against simulated truths and SciPy's own tests."""

from dataclasses import replace
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import special, stats

from twinlens.model.decisions.audit import (
    Audit,
    Judged,
    is_dealt_evenly,
    lopsided,
    unusually_sure,
)
from twinlens.model.decisions.confidence import (
    allowed_along,
    allowed_mistakes,
    fewest_to_prove,
    wilson,
)
from twinlens.model.decisions.promises import decide, recall_bar, review_cut
from twinlens.model.decisions.rule import Rule
from twinlens.model.decisions.shares import Correction, Pool, estimate_shares

SHARES = np.array([0.55, 0.3, 0.13, 0.02])


def world(generator, count, strength=3.0, shares=SHARES):
    """True classes, and a model that overrates the last class."""
    truth = np.eye(len(shares), dtype=bool)[generator.choice(len(shares), count, p=shares)]
    logits = strength * truth + generator.normal(size=truth.shape)
    logits[:, -1] += 1
    return truth, special.softmax(logits, axis=1).astype(np.float32)


def audit_of(truth, probabilities):
    return Audit.untaught(truth, np.ones(len(truth), bool), probabilities)


def test_wilson_s_interval_is_scipy_s_and_holds_none_and_all():
    for count in range(1, 60):
        right = count // 3
        theirs = stats.binomtest(right, count).proportion_ci(method="wilson")
        assert wilson(right / count, count) == pytest.approx(theirs, abs=1e-4)
        assert wilson(0, count)[0] == 0 and wilson(1, count)[1] == 1


def test_the_rule_gives_a_class_from_its_bar_and_the_first_bar_wins():
    chances = torch.tensor(
        [[0.7, 0.2, 0.1], [0.9, 0.02, 0.08], [0.96, 0.02, 0.02], [0.1, 0.2, 0.7]]
    )
    bars = (1, np.log(0.25)), (2, np.log(0.05))
    said, confidence, review = Rule(True, bars, 0.15)(chances)
    assert said.float().argmax(dim=1).tolist() == [1, 2, 0, 1]
    assert confidence.tolist() == pytest.approx([0.2, 0.08, 0.96, 0.2])
    assert review.tolist() == [False, True, False, False]
    said, confidence, _ = Rule(False, ((1, np.log(0.1)),))(chances[:2])
    assert said.tolist() == [[True, True, False], [True, False, False]]
    assert confidence.tolist() == pytest.approx([0.7 * 0.2 * 0.9, 0.9 * 0.98 * 0.92])


@pytest.mark.parametrize(("count", "rate"), [(58, 0.05), (59, 0.05), (300, 0.05), (1000, 0.2)])
def test_the_allowance_is_the_exact_binomial_tests(count, rate):
    passing = [k for k in range(250) if k <= count and binomial(k, count, rate) <= 0.05]
    assert allowed_mistakes(count, rate) == max(passing, default=-1)
    assert (count >= fewest_to_prove(rate)) == bool(passing)


def binomial(mistakes, count, rate):
    return stats.binomtest(mistakes, count, rate, alternative="less").pvalue


@pytest.mark.parametrize(("count", "rate"), [(100, 0.05), (300, 0.05), (1500, 0.3)])
def test_trying_every_cut_takes_the_stated_risk_and_not_much_less(count, rate):
    """The worst case: all images are wrong at just that rate, whatever their confidence."""
    mistakes = (np.random.default_rng(0).random((6000, count)) < rate).cumsum(axis=1)
    assert 0.06 < (mistakes <= allowed_along(count, rate)).any(axis=1).mean() < 0.11


def test_the_error_and_recall_promises_hold_together_without_giving_up():
    generator = np.random.default_rng(0)
    truth, chances = world(generator, 30_000)
    found = []
    for _ in range(150):
        ruling = decide(audit_of(*world(generator, 400)), Rule(), {1: 0.93}, 0.05)
        assert ruling.review.obstacle is None and ruling.recall[1].obstacle is None
        rest = Judged.of(ruling.rule, chances, truth)
        passed = rest.confidence >= ruling.rule.review_below
        found.append(
            [1 - rest.right[passed].mean(), rest.said[truth[:, 1], 1].mean(), passed.mean()]
        )
    error, recall, passed = np.array(found).T
    plain = Judged.of(Rule(), chances, truth)
    assert plain.right.mean() < 0.92 and plain.said[truth[:, 1], 1].mean() < 0.92
    assert (error <= 0.05).mean() >= 0.9 and (recall >= 0.93).mean() >= 0.92
    assert passed.mean() > 0.65 and recall.mean() < 0.985


def test_too_few_images_promise_nothing_and_the_stated_number_is_enough():
    promise, below = review_cut(np.linspace(0, 1, 30), np.ones(30, bool), 0.02)
    assert promise.obstacle == "too few" and below > 1
    for more, is_enough in ((promise.more_needed, True), (promise.more_needed - 3, False)):
        again, _ = review_cut(np.linspace(0, 1, 30 + more), np.ones(30 + more, bool), 0.02)
        assert (again.obstacle is None) == is_enough
    promise, bar = recall_bar(np.arange(29.0), 0.95, audited=290)
    assert (promise.obstacle, promise.more_needed, bar) == ("too few", 300, None)


def test_a_model_that_is_wrong_at_any_confidence_gets_no_promise():
    promise, below = review_cut(np.linspace(0, 1, 300), np.arange(300) % 3 > 0, 0.05)
    assert (promise.obstacle, promise.more_needed) == ("too many mistakes", None) and below > 1


def test_the_promises_hold_where_a_scenes_images_err_together():
    """Each is just too often wrong, and has five images."""
    generator, broken = np.random.default_rng(0), []
    for _ in range(100):
        truth, chances = (np.repeat(each, 5, axis=0) for each in world(generator, 60, 2, [0.5] * 2))
        wrong = np.repeat(generator.random(60) < 0.11, 5)
        noisy = np.eye(2, dtype=bool)[chances.argmax(axis=1) ^ wrong]
        error, recall = (
            replace(audit_of(each, chances), units=np.arange(300) // 5) for each in (noisy, truth)
        )
        bar = decide(recall, Rule(), {0: 0.85}, None).rule.bars
        is_short = bool(bar) and stats.norm.sf(bar[0][1], 1, 2**0.5) < 0.85
        broken.append([decide(error, Rule(), {}, 0.1).review.obstacle is None, is_short])
    assert (np.mean(broken, axis=0) <= [0.1, 0.06]).all()


def test_no_cut_lies_among_equal_confidences():
    right = np.arange(400) < 300
    assert review_cut(np.ones(400), right, 0.05)[0].obstacle
    _, below = review_cut(np.where(right, 0.9, 0.5), right, 0.05)
    assert 0.5 < below <= 0.9


def test_an_image_without_an_answer_counts_as_a_mistake():
    truth, chances = world(np.random.default_rng(0), 200, strength=12)
    answered = np.arange(200) % 11 > 0
    assert decide(audit_of(truth, chances), Rule(), {}, 0.03).review.obstacle is None
    assert decide(Audit.untaught(truth, answered, chances), Rule(), {}, 0.03).review.obstacle


def test_a_second_recall_does_not_count_what_the_first_takes():
    audit = audit_of(*world(np.random.default_rng(0), 2000, strength=1))
    ruling = decide(audit, Rule(), {0: 0.99, 1: 0.9}, None)
    assert [each.obstacle for each in ruling.recall.values()] == [None, "conflict"]
    assert decide(audit, Rule(), {1: 0.9}, None).recall[1].obstacle is None


def test_auditing_on_until_a_promise_appears_takes_the_stated_risk():
    """Images are a little too often wrong, whatever their confidence."""
    generator, promised, sizes = np.random.default_rng(0), 0, (0, 50, 75, 110, 170, 250)
    with mock.patch("twinlens.model.decisions.promises._more_to_audit"):
        for _ in range(500):
            sure, right = generator.random(250), generator.random(250) > 0.11
            looks = (review_cut(sure[:n], right[:n], 0.1, earlier=m) for m, n in pairwise(sizes))
            promised += any(promise.obstacle is None for promise, _ in looks)
    assert 0.03 < promised / 500 <= 0.11


@pytest.mark.parametrize(("strength", "narrowest", "widest"), [(4, 0.3, 0.7), (0, 0.9, 1.1)])
def test_share_intervals_hold_for_a_good_and_a_useless_model(strength, narrowest, widest):
    generator = np.random.default_rng(1)
    truth, chances = world(generator, 5000, strength)
    true, held, widths, estimates = truth.mean(axis=0), [], [], []
    for _ in range(300):
        audited, others = np.split(generator.permutation(5000), [200])
        pool = Pool(truth[audited], len(others), chances[others].mean(axis=0))
        audit = audit_of(truth[audited], chances[audited])
        shares, ends = estimate_shares(audit, audit.answered, pool, True)
        assert shares.sum() == pytest.approx(1)
        held.append((ends[:, 0] <= true) & (true <= ends[:, 1]))
        widths.append(ends[0, 1] - ends[0, 0])
        estimates.append(shares)
    assert np.mean(held, axis=0).min() >= 0.93
    assert np.mean(estimates, axis=0) == pytest.approx(true, abs=0.005)
    assert (
        narrowest < np.mean(widths) / (2 * 1.96 * (true[0] * (1 - true[0]) / 200) ** 0.5) < widest
    )


def test_an_audit_of_every_image_gives_the_exact_shares():
    truth, chances = world(np.random.default_rng(0), 60)
    audit = audit_of(truth, chances)
    shares, ends = estimate_shares(audit, audit.answered, Pool(truth, 0, np.zeros(4)), True)
    assert np.c_[shares, ends] == pytest.approx(np.tile(truth.mean(axis=0)[:, None], 3))


def test_counts_of_another_mix_are_corrected():
    generator, rule, held, gaps = np.random.default_rng(2), Rule(), [], []
    for _ in range(150):
        truth, chances = world(generator, 300, 2.5, [0.4, 0.3, 0.3])
        correction = Correction.of(Judged.of(rule, chances, truth))
        truth, chances = world(generator, 1000, 2.5, [0.8, 0.15, 0.05])
        said, true = Judged.unknown(rule, chances).said, truth.mean(axis=0)
        found = correction.shares(said)
        held.append([e.interval[0] <= t <= e.interval[1] for e, t in zip(found, true, strict=True)])
        gaps.append([abs(found[0].share - true[0]), abs(found[0].count / 1000 - true[0])])
    assert np.mean(held, axis=0).min() >= 0.92
    corrected, counted = np.mean(gaps, axis=0)
    assert corrected < counted / 2
    assert (said @ correction.votes).mean(axis=0)[0] == pytest.approx(found[0].share, abs=0.03)


def test_a_model_that_cannot_tell_the_classes_apart_corrects_no_counts():
    truth, chances = world(np.random.default_rng(0), 3000, strength=0)
    assert Correction.of(Judged.of(Rule(), chances, truth)) is None


def test_chosen_samples_are_told_from_random_ones():
    generator = np.random.default_rng(0)
    truth, chances = world(generator, 3000)
    every = Judged.of(Rule(), chances, truth)
    for _ in range(30):
        drawn = every.only(generator.choice(3000, 150, replace=False))
        assert lopsided(drawn, every, "abc") is None
        assert not unusually_sure(drawn, every)
    surest = every.only(np.argsort(every.confidence)[1500::10])
    assert unusually_sure(surest, every).sign == "surer"
    enriched = np.r_[np.flatnonzero(truth[:, 2])[:50], np.arange(100)]
    assert lopsided(every.only(enriched), every, "abc").name == "c"
    assert is_dealt_evenly(np.full(10, 4))
    assert not is_dealt_evenly(np.array([50, 50]))  # 8% of fair draws
