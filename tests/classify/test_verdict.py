"""The estimate does not flatter, and the verdict claims only what the labels show."""

import numpy as np
import pytest
from point_clouds import blobs, judged, known_of
from scipy import stats

from twinlens.model import choosing
from twinlens.model.choosing import Comparison, Decision, HeldOut, Reason, TrainingRisks
from twinlens.model.classify.estimate import Estimate
from twinlens.model.classify.label_index import LabelIndex


def estimate_of(right, targets, groups=None):
    count = len(right)
    groups = np.arange(count) if groups is None else groups
    guesses = np.where(right, targets, 1 - targets)
    held_out = LabelIndex(("a", "b"), np.arange(count), targets, groups)
    return Estimate(held_out, np.arange(count) % 5, np.eye(2)[guesses])


def test_only_shuffled_labels_are_called_chance():
    texts = []
    for seed in range(5):
        points, truth = blobs(noise=1.5, seed=seed)
        shuffled = np.random.default_rng(seed).permutation(truth[:20])
        texts.append(judged(points, known_of(shuffled))[1])
        real = judged(points, known_of(truth[:20]))[1]
        assert "chance" not in real and "guessing" not in real
    assert all("wrong, or the difference may be too fine for it to see" in text for text in texts)
    assert sum("no better than chance" in text for text in texts) >= 4  # a shuffle can be lucky


def test_a_few_labels_of_a_subtle_difference_are_not_called_chance():
    texts = []
    for seed in range(8):
        points, truth = blobs((150, 150), noise=4, seed=seed)
        texts.append(judged(points, known_of(truth[:8]))[1])
    assert not any("no better than chance" in text for text in texts)
    assert any("does not yet show" in text and "too fine" in text for text in texts)


def test_named_groups_stop_slides_from_flattering_the_estimate():
    slides, slide = blobs((30,) * 16, noise=0.3)
    labels = slide[:64] % 2  # nothing but the slide tells the class
    alone = judged(slides, known_of(labels))[0].classification.estimate
    grouped, text = judged(slides, known_of(labels, [f"slide {n}" for n in slide[:64]]))
    assert alone.scores.accuracy > 0.9 > 0.75 > grouped.classification.estimate.scores.accuracy
    assert "whole groups" in text


def exposures(tiles=120, each=4):
    generator = np.random.default_rng(0)
    tile = np.arange(tiles * each) // each
    points = generator.normal(size=(tiles, 32))[tile] + generator.normal(0, 0.3, (len(tile), 32))
    return points.astype(np.float32), tile


def test_near_copies_are_found_and_held_out_together():
    points, tile = exposures()
    assessment, text = judged(points, known_of(tile[:160] % 2))  # new tiles can only be guessed
    low, high = assessment.classification.interval
    assert low < 0.5 < high < 0.85
    assert "160 of the labelled images are near-copies" in text
    points, truth = blobs()
    assert "near-copies" not in judged(points, known_of(truth[:160]))[1]


def test_a_class_labelled_on_one_picture_is_warned_of():
    points, tile = exposures()
    rows = [0, 1, 2, 3, 8, 16, 24, 32]
    text = judged(points, LabelIndex.of(rows, ["crack"] * 4 + ["good"] * 4))[1]
    assert set(tile[rows[:4]]) == {0} and "of crack are all near-copies" in text


def test_choosing_among_candidates_and_encoders_does_not_flatter():
    estimates = []
    for seed in range(12):
        start, adapted = np.random.default_rng(seed).normal(size=(2, 200, 16)).astype(np.float32)
        result = judged(start, known_of(np.arange(40) % 2), adapted)[0].classification
        estimates.append(result.estimate.scores.accuracy)
    assert np.mean(estimates) < 0.54


def test_a_fold_is_scored_in_the_space_that_the_other_folds_chose():
    targets, first_fold = np.arange(50) % 2, np.arange(50) % 5 == 0
    lucky = estimate_of(first_fold | (np.arange(50) < 25), targets)
    steady = estimate_of(~first_fold & (np.arange(50) < 30), targets)

    spaces = {"adapted": HeldOut.of(lucky), "start": HeldOut.of(steady)}

    def best(rows):
        sums = {name: np.delete(each.margins, rows).sum() for name, each in spaces.items()}
        return Decision(max(sums, key=sums.get), Reason.BETTER_ALONE)

    assert best([]).kept == "adapted" and lucky.right[first_fold].all()
    guesses = choosing.fair_logits(best, spaces).argmax(axis=1)
    assert not (guesses == targets)[first_fold].any()


def test_helped_takes_a_difference_beyond_the_noise():
    def effect(won, lost, groups=None):
        before = np.r_[np.zeros(won), np.ones(lost), np.arange(100 - won - lost) % 2].astype(bool)
        after = before ^ (np.arange(100) < won + lost)
        return Comparison.of(before, after, np.arange(100) if groups is None else groups).effect

    assert effect(0, 0) == effect(2, 0) == effect(12, 10) == "unclear"
    assert stats.binomtest(20, 25).pvalue < 0.05
    assert (effect(20, 5), effect(5, 20)) == ("better", "worse")
    assert effect(20, 0, groups=np.arange(100) // 10) == "unclear"  # two slides, not 20 images


def test_the_verdict_says_what_learning_did():
    (sharp, truth), blurred = blobs(noise=1), blobs(noise=3.5)[0]
    known = known_of(truth[:40])
    assert "images helped" in judged(blurred, known, sharp)[1]
    assert "did harm" in judged(sharp, known, blurred)[1]
    assert "made no clear difference" in judged(blurred, known, blurred)[1]


@pytest.mark.parametrize("size", [1, 8])
def test_the_interval_holds_a_new_tests_accuracy(size):
    """Unequal classes that were labelled equally, in groups of `size` that fail together."""
    generator, held = np.random.default_rng(0), []
    recall, shares, targets = np.array([0.65, 0.95]), np.array([0.85, 0.15]), np.arange(160) // 80
    for _ in range(300):
        right = (generator.random(160 // size) < recall[targets[::size]]).repeat(size)
        low, high = estimate_of(right, targets, np.arange(160) // size).interval(shares)
        held.append(low <= generator.binomial(400, recall @ shares) / 400 <= high)
    assert np.mean(held) > 0.93
    assert high - low < (0.3 if size == 1 else 0.65)


@pytest.mark.parametrize(
    ("start", "both", "labels", "sees_more", "kept"),
    [
        (-0.01, 0.0, 40, False, "adapted"),
        (-0.01, 0.0, 40, True, "both"),
        (-0.01, 0.0, 12, False, "both"),
        (-0.01, 0.05, 40, False, "both"),
        (0.01, 0.0, 40, False, "both"),
    ],
)
def test_a_start_at_the_same_size_stays_only_if_the_labels_speak_for_it(
    start, both, labels, sees_more, kept
):
    """By how much the start's margins, and those of the two together, lie above the adapted's."""
    noise = 0.1 * np.resize([1, -1], labels)
    margins = {"adapted": np.zeros(labels), "start": start + noise, "both": both + noise}
    assert choosing.decide(TrainingRisks(start_sees_more=sees_more), 1.0, margins).kept == kept
