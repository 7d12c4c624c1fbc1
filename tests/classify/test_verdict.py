"""The estimate does not flatter, and the verdict claims only what the labels show."""

from dataclasses import replace

import numpy as np
import pytest
from point_clouds import blobs, judged, known_of
from scipy import stats

from twinlens.model import choosing
from twinlens.model.choosing import Comparison, Decision, HeldOut, Reason, TrainingRisks
from twinlens.model.classify.estimate import Accuracy, Estimate
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space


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
        for count in (20, 80):  # the stated interval has to rule out a middling classifier
            shuffled = np.random.default_rng(seed).permutation(truth[:count])
            texts.append(judged(points, known_of(shuffled))[1])
        real = judged(points, known_of(truth[:20]))[1]
        assert "chance" not in real and "guessing" not in real
    assert all("wrong, or the difference may be too fine for it to see" in text for text in texts)
    assert sum("no better than chance" in text for text in texts[1::2]) >= 4  # one can be lucky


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
    low, high = assessment.classification.accuracy.interval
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
    predicted = np.repeat([0, 1], [85, 15])
    for _ in range(300):
        right = (generator.random(160 // size) < recall[targets[::size]]).repeat(size)
        estimate = estimate_of(right, targets, np.arange(160) // size)
        low, high = estimate.accuracy(1, predicted, np.empty(0), np.empty(0, bool)).interval
        held.append(low <= generator.binomial(400, recall @ shares) / 400 <= high)
    assert np.mean(held) > 0.93
    assert high - low < (0.3 if size == 1 else 0.65)


def answers(generator, count, low=0.0, high=1.0):
    """The confidence, and whether each is right: 75% of all are."""
    confidence = generator.uniform(low, high, count)
    return confidence, generator.random(count) < 0.5 + confidence / 2


@pytest.mark.parametrize("asked", ["the doubtful", "at random"])
def test_the_figure_allows_for_how_hard_the_labelled_images_are(asked):
    generator, stated, held = np.random.default_rng(0), [], []
    for _ in range(40):
        confidence, right = answers(generator, 400)
        if asked == "the doubtful":
            confidence[:300], right[:300] = answers(generator, 300, high=0.3)
        others = answers(generator, 500)[0], np.ones(500, bool)
        found = Accuracy(right, np.arange(400), confidence, *others, learnt_from=1)
        stated.append(found.share(right))
        held.append(found.interval[0] <= 0.75 <= found.interval[1])
    assert np.mean(stated) == pytest.approx(0.75, abs=0.03) and np.mean(held) >= 0.95


def test_near_copies_of_the_labels_raise_only_the_upper_end():
    """Half of the other images are such, and all of those are right."""
    generator = np.random.default_rng(0)
    confidence, right = answers(generator, 400)
    others = np.r_[answers(generator, 500)[0], np.ones(500)]
    found = Accuracy(right, np.arange(400), confidence, others, others < 1, learnt_from=1)
    assert found.share(right) == right.mean()
    assert found.interval[0] < 0.72 and found.interval[1] > 0.875


def test_what_a_search_found_is_not_scored_and_gives_no_label_away():
    """Each of 60 labels, which mean nothing, has led to the five images that are most like it."""
    points, scene = exposures(tiles=60, each=6)
    points += np.random.default_rng(1).normal(0, 0.6, points.shape).astype(np.float32)
    known, found = known_of(scene % 2), [row for row in range(360) if row % 6]
    joined = replace(known, searched=found).with_finders(build_space([Features(points)])).groups
    assert (joined.reshape(60, 6) == joined[::6, None]).mean() > 0.9
    scores = judged(points, replace(known, searched=found))[0].classification.estimate.scores
    assert scores.count == 60 and scores.accuracy < 0.7
    assessment, text = judged(points, replace(known, searched=[*found, *range(12, 360)]))
    assert assessment.classification.estimate is None and "no fair figure" in text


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
