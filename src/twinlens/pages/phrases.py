"""The fixed phrases for a scorecard's findings and steps. `wording.py` puts them together."""

from typing import NamedTuple

from twinlens.model.choosing import Effect, Reason
from twinlens.questions.scorecard import Basis, NextStep, Remark
from twinlens.questions.shared.auditing import EXAMPLE_ERROR
from twinlens.training.tune.account import FLATTERED

HEADINGS = "How good is it?", "What does it get wrong?", "What should I do next?"
BASES = {
    Basis.AUDIT: "{count} {among}images of a random audit",
    Basis.TEST: "{count} {among}test images",
    Basis.HELD_OUT: "{count} of your {among}examples",
}
EFFECTS: dict[Effect, str] = {
    "better": "helped: it added {}",
    "unclear": "made no clear difference",
    "worse": "did harm: it cost {}",
}
AGAINST: dict[Effect | None, str] = {  # the baseline, by the model's effect
    "better": ", which is clearly worse",
    "unclear": ", which is no clear difference",
    "worse": ", which is clearly better",
    None: "",
}
OUT_OF_SCOPE = "About {} of your images are near no label, and the figure says nothing of them."
COSTLY_RECALL = "The promise causes many false alarms. Ask for less, or audit more."
TEST_DIFFERS = "The test images give a clearly different figure, which is in the report."
SIGNALS = {
    "absent": "That is no better than chance. The {} may be wrong, or the difference may be too "
    "fine for it to see.",
    "unproven": "That does not yet show that it beats guessing. The {} may be too few or wrong, or "
    "the difference may be too fine for it to see.",
}
AUDIT_DOUBTS = {
    "gaps": "{passed_over:,} of the first {drawn:,} drawn images await an answer, and they may be "
    "the hard ones",
    "unlike": "the images have changed since the audit",
    "guesses": "some labels are a model's own guesses, which may repeat its answers",
    "outdated": "it was answered before there was a class {name}. Correct any such images in its "
    "table and give all of it to refit --audit again, or draw a new one",
    "suggested": "many of its images were picked by suggest or the labelling page",
    "even": "it has exactly as many images of each class",
    "lopsided": "the model calls {own:.0%} of it {name}, and {usual:.0%} of the others",
    "surer": "the model is more sure of its images than of the others",
    "less sure": "the model is less sure of its images than of the others",
}
PASSED_OVER = "The audit's figures leave out {} with no answer. --max-error counts those as wrong."
UNASKED = (
    "The audit is older than the tag {}, so its figures leave that out. Answer it in its table."
)
OBSTACLES: dict[str, tuple[str, ...]] = {  # and the remedy, unless that is to audit more
    "no audit": ("that takes a random audit",),
    "not random": ("the audit is no random sample",),
    "too few": ("the audit is too small",),
    "few groups": (
        "the audit has too few groups or scenes, and the images of each count as one",
        "Add and audit images of other ones.",
    ),
    "gaps": ("some of the audit's images await an answer", ""),
    "too many mistakes": (
        "even its surest answers are too often wrong",
        "Label more, or ask less.",
    ),
    "conflict": ("an earlier --recall takes too many of its images", "Ask less of one of them."),
    "outdated": ("a class or a tag is newer than the audit", ""),
    **{sign: (AUDIT_DOUBTS[sign], "") for sign in ("unlike", "guesses")},
}
KEPT = {
    "adapted": "The adapted encoder is kept",
    "start": "The starting encoder is kept",
    "both": "Both encoders are kept side by side",
    "tuned": "The tuned encoder is kept",
    "tuned+start": "The tuned encoder is kept beside the starting one",
}
ENCODERS = {"start": "starting", "unadapted": "starting", "adapted": "adapted", "tuned": "tuned"}
BECAUSE = {
    Reason.ASKED: "--keep says so",
    Reason.UNTRAINED: "there was no training",
    Reason.FAILED: "{risks.failure}",
    Reason.RISKY: "{risks.risk}, and no labels show a clear gain",
    Reason.SCRAMBLED: "training scrambled which images are alike (only {structure:.0%} of "
    "neighbours held), and no labels show a clear gain",
    Reason.START_SEES_MORE: "training went well, and the starting encoder sees more pixels",
    Reason.WENT_WELL: "training went well ({structure:.0%} of neighbours held)",
    Reason.BETTER_ALONE: "it sorts the labels better alone than beside the other",
    Reason.START_ADDS_NOTHING: "it sorts the labels better than the starting one, which adds "
    "nothing clear beside it",
    Reason.NEITHER_BETTER: "neither sorts the labels clearly better alone",
    Reason.NO_WORSE: "it does no worse than the others on labels that it was not trained on",
}


class Phrase(NamedTuple):
    text: str
    name: str = "{}"  # for each of the names that has several parts
    section: str | None = None  # of the report, which shows more


Phrases = dict[Remark, str | Phrase]  # a finding's {number} and {names} fill in

# These two tables are said only of a figure from held-out examples.
ON_THE_ESTIMATE: Phrases = {
    Remark.UNCHECKED_ALARMS: "That takes every rejected image for a false alarm. Only checking "
    "them tells how many are defects.",
    Remark.UNTESTED_CLASSES: "That says nothing of {names}: a class with one label or group "
    "cannot be tried without it, so label more.",
    Remark.ALL_ALIKE: "The labelled images of {names} are all near-copies of each other, which "
    "flatters that; label some that look different.",
    Remark.CORRECTED: "The labelled images are harder or easier than the others, and the figure "
    "allows for that.",
    Remark.FEW_GOOD: "More good examples would narrow the range.",
    Remark.SEEN_ONCE: "That leaves out {names}, which only one image shows.",
    Remark.LESSER_NETWORKS: "Those figures are of networks that learnt less than the model did. "
    "Only a test measures the model itself.",
}
HOW_ESTIMATED: Phrases = {
    Remark.FOLDS: "The estimate is by {number}-fold cross-validation.",
    Remark.UNSEEN_LABELS: "The estimate is by cross-validation of the {number:,} labels that it "
    "was not trained on.",
    Remark.GROUPED: "It holds out whole groups.",
    Remark.NEAR_COPIES: "{number:,} of the labelled images are near-copies of each other, and "
    "were held out together.",
}
CAVEATS: Phrases = {
    Remark.NO_LABELS: "That is unknown until some images have labels.",
    Remark.GUESSED_LABELS: "{number:,} labels may be a model's own guesses, so only --test can "
    "judge it. Keep only the rows that you checked, and give them without a confidence column.",
    Remark.CHOSEN_LABELS: "Images that a search for a class found are the easy ones, and give no "
    "fair figure. An audit gets one, and so do a few more labels given one by one.",
    Remark.UNCHECKED_CONFIDENCE: "It gives no confidence, since no label could be spared to check "
    "one on.",
    Remark.FEW_MASKS: "Other images may score far lower or higher. A range takes about {number:,} "
    "fully marked images, picked at random, as examples or as --test.",
    Remark.TOO_FEW_LABELS: "There are too few labels to tell: label at least three or four images "
    "for each class.",
    Remark.TOO_FEW_GROUPS: "There are too few labels to tell: label at least three or four images "
    "in different groups for each class.",
    Remark.TOO_FEW_MASKS: "A figure takes two marked images with two classes each.",
    Remark.ONE_SCENE: "A figure takes marked objects in two images that differ.",
    Remark.NO_DEFECTS: "How many defects it misses is unknown; give some with --defective or "
    "--test.",
    Remark.NO_SEPARATION: "The known defects do not show that it beats guessing.",
    Remark.STROKES: "Only marked pixels count, so that says nothing of whole images. Give fully "
    "marked ones as --test.",
    Remark.FLATTERED: FLATTERED,
}
NO_FIGURE = Remark.CHOSEN_LABELS, Remark.TOO_FEW_LABELS, Remark.TOO_FEW_GROUPS
UNLIKE = Remark.UNLIKE_ADDED, Remark.UNLIKE_UNAUDITED, Remark.UNLIKE_UNCOVERED
FAULTS: Phrases = {
    **dict.fromkeys(
        UNLIKE,
        "{number:,} added images are marked unlike the others ({names}) in predictions.csv. The "
        "figures and promises say nothing of such images.",
    ),
    Remark.NEAR_THRESHOLD: "{number:,} image{s_are} too close to call, and marked for review. "
    "Look there first for defects that it missed.",
    Remark.DOUBTFUL_LABELS: Phrase(
        "Labels worth a second look ({number:,}): {names}.", "{} ({}, looks like {})", "findings"
    ),
    Remark.DOUBTFUL_GOOD: Phrase(
        "Among your good examples, look again at {names}.", section="defects"
    ),
    Remark.DOUBTFUL_DEFECTS: "Look again at your known defects. They taught it what to reject, "
    "but unlike the test's, they look much like good images to it.",
    Remark.CONFUSED_CLASSES: Phrase(
        "Classes that are hard to tell apart: {names}.", "{} versus {}", "findings"
    ),
    Remark.UNREACHED: Phrase(
        "No label is near {number:,} images, such as {names}. They may be a class that has no "
        "label yet.",
        section="findings",
    ),
    Remark.SCARCE_TAGS: "Fewer than {number} labelled images have or lack {names}, so label more.",
    Remark.NEVER_MARKED: "Nothing is marked as {names}, so nothing will be called so.",
    Remark.MISSED: "Marked objects that it missed: {number:,}.",
    Remark.FALSE_FINDS: "Finds that are no marked object: {number:,}.",
    Remark.FEW_OBJECTS: "Fewer than {number} objects are marked as {names}, so mark more.",
    Remark.MOSTLY_ANOMALOUS: "Most images are rejected: unless most have defects, the good ones "
    "do not cover how they vary. Add good images of the other kinds.",
}
HOW_DONE: Phrases = {
    Remark.TOKEN_BASELINE: "That is logistic regression on the frozen encoder at {number} px.",
    Remark.PATCH_BASELINE: "That is logistic regression on the encoder's patches.",
    Remark.OBJECT_SIZE: "A typical object is about {number:.0f} px across. A find is right if it "
    "lies on a marked object of its kind that no other find has taken.",
    Remark.COPIES: "{number:,} of the files are exact copies. They count in the predictions, but "
    "not again in examples, audits, figures or shares.",
    Remark.SIZES_DIFFER: "As the sizes differ, the encoders differ in more than learning.",
    Remark.THRESHOLD: "It rejects an image that scores above {number:.3g}, as anomalous.",
    Remark.MOVED_THRESHOLD: "It rejects an image that scores above {number:.3g}, as anomalous. "
    "--recall put the threshold there.",
    Remark.TAKEN_AS_GOOD: "{number:,} unlabelled images that are as ordinary as the good ones "
    "also taught it what is normal.",
}
SAME_PICTURE = (
    "The images are all the same picture.",
    "There is nothing to tell apart, so no label can help.",
    "Its answers mean nothing.",
    "Check that these are the right files, and that --value-range suits them.",
)
ALARMING = Remark.NO_SEPARATION, Remark.MOSTLY_ANOMALOUS

_AUDIT = "suggest", "--audit --count {count} --out audit-{total}.csv"
STEPS: dict[NextStep, tuple[str, ...]] = {  # the words, the verb, and what follows the run
    NextStep.START_LABELLING: ("Say what you want, and give examples, in the browser.", "label"),
    NextStep.BRING_LABELS: (
        "Or bring a table with the columns path and label.",
        "refit",
        "--labels LABELS",
    ),
    NextStep.CHECK_LABELS: (
        "Check that each label is beside the right path.",
        "refit",
        "--labels LABELS",
    ),
    NextStep.CHECK_MASKS: ("Check that the marks belong to their images.",),
    NextStep.LABEL: ("Label the most useful images in the browser.", "label"),
    NextStep.ADD_LABELS: ("If you have more labels in a table, add them.", "refit", "--add LABELS"),
    NextStep.CHECK_IMAGES: ("Check the most useful images in the browser.", "label"),
    NextStep.ADD_GOOD: (
        "Check the rejected images, and give it those that are good.",
        "refit",
        "--add GOOD_ONES",
    ),
    NextStep.CHECK_GOOD: ("Remove any good example that has a defect.", "refit", "--good GOOD"),
    NextStep.MARK: ("Mark the most useful images in the browser.", "label"),
    NextStep.ENLARGE: ("{loss}",),
    NextStep.TILE: ("{loss}", "refit", "--tile 448"),
    NextStep.TEST: ("Measure it on other marked images.", "refit", "--test OTHER_MARKS"),
    NextStep.AUDIT: ("To prove how good it is, label a random sample: an audit.", *_AUDIT),
    NextStep.AUDIT_MORE: ("Audit more images, to get the promises.", *_AUDIT),
    NextStep.SETTLE_AUDIT: (
        "Answer the audit's table for the new class or tag, and give it again.",
        *("refit", "--audit AUDIT"),
    ),
    NextStep.ASK_FOR_REVIEW: (
        "Have the doubtful images marked for review.",
        *("refit", f"--max-error {EXAMPLE_ERROR}"),
    ),
    NextStep.REVIEW: ("Check the doubtful images, which predictions.csv marks for review.",),
    NextStep.PREDICT: ("Use it on new images.", "predict", "NEW_IMAGES --out new.csv"),
    NextStep.PREDICT_MAPS: (
        "Use it on new images.",
        "predict",
        "NEW_IMAGES --out new.csv --maps maps",
    ),
    NextStep.PREDICT_OBJECTS: (
        "Use it on new images.",
        "predict",
        "NEW_IMAGES --out counts.csv --objects objects.csv",
    ),
}
REMEDIES: dict[Remark, tuple[str, ...]] = {  # the most urgent first
    Remark.UNLIKE_ADDED: (
        "Give examples of the changed images: {examples}.",
        *("refit", "--add EXAMPLES"),
    ),
    Remark.UNLIKE_UNAUDITED: ("Audit the added images, which it lists first.", *_AUDIT),
    Remark.UNLIKE_UNCOVERED: (
        "The audit has too few of the changed images, or lacks a class among them. Add more.",
        *("add", "MORE_OF_THEM"),
    ),
    Remark.GUESSED_LABELS: ("Check the guesses, or measure it on a test.", "refit", "--test TEST"),
    Remark.UNREACHED: ("Label the images that no label is near, which it shows first.", "label"),
    Remark.DOUBTFUL_LABELS: ("Correct the labels that are wrong.", "refit", "--add CORRECTIONS"),
    Remark.CONFUSED_CLASSES: ("Label more of the classes that it mixes up.", "label"),
}
