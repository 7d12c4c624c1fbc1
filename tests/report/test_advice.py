"""The first step follows from what is wrong, and a figure says which images it speaks for."""

from dataclasses import replace

import pytest

from twinlens.pages.wording import worded
from twinlens.questions.scorecard import (
    ACCURACY,
    Basis,
    ClassCount,
    Finding,
    Gain,
    Measure,
    NextStep,
    RecallPromise,
    Remark,
    Scorecard,
)

CARD = Scorecard(
    headline="1,000 images sorted into 2 classes.",
    kept="adapted",
    images=1000,
    leading=[ACCURACY],
    measures=[Measure(ACCURACY, Basis.HELD_OUT, 40, 0.425, (0.3, 0.6))],
    classes={"cat": ClassCount(20, 500), "sea lion": ClassCount(20, 500)},
    signal="found",
    steps=[NextStep.AUDIT, NextStep.LABEL, NextStep.PREDICT],
)
UNREACHED = Finding(Remark.UNREACHED, 220, ["a.png"])
DOUBTFUL = Finding(Remark.DOUBTFUL_LABELS, 1, [("a.png", "cat", "sea lion")])
COSTLY = RecallPromise(0.9, None, 0.95, None, 29, false_alarms=300, false_alarms_before=10)


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({}, "suggest RUN --audit"),
        ({"findings": [DOUBTFUL]}, "refit RUN --add CORRECTIONS"),
        ({"findings": [DOUBTFUL, UNREACHED]}, "label RUN"),
        ({"findings": [UNREACHED, Finding(Remark.UNLIKE_ADDED, 9, ["darker"])]}, "--add EXAMPLES"),
        (
            {"findings": [UNREACHED], "signal": "absent", "steps": [NextStep.CHECK_LABELS]},
            "--labels",
        ),
        ({"recall": {"sea lion": COSTLY}}, "--recall 'sea lion=RATE'"),
    ],
)
def test_what_mends_the_worst_fault_comes_first(changes, first):
    commands = [each.command("RUN") for each in worded(replace(CARD, **changes)).advice]
    assert first in commands[0] and len(set(commands)) == len(commands)


def test_identical_images_are_not_blamed_on_the_labels():
    words = worded(replace(CARD, signal="absent", findings=[Finding(Remark.SAME_PICTURE)]))
    assert "same picture" in words.headline and words.alarming
    assert "labels may be" not in words.text and not any(each.verb for each in words.advice)


def test_only_a_figure_from_labels_is_limited_to_their_classes():
    card = replace(CARD, unreached=0.22, findings=[UNREACHED])
    own, beside, *_ = worded(card).quality
    assert "the 2 classes that you labelled" in own and "22%" in beside
    tested = replace(card, measures=[replace(CARD.measures[0], basis=Basis.TEST)])
    assert "labelled" not in " ".join(worded(tested).quality)


def test_a_gain_is_told_by_its_size_and_not_by_more_accuracies():
    gain = Gain(Basis.TEST, 500, 0.88, 0.928, "better")
    said = " ".join(worded(replace(CARD, learning=gain)).quality)
    assert "4.8 points" in said and "88" not in said and "92" not in said
