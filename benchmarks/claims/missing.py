"""Classes that have no label: whether the report shows them, and how often it raises a false group.

Two classes are left out, or one of five. Only the first three groups' pictures and the gallery
count as shown. The control shows as many random pictures. With 4 labels a class the labels choose
the encoder, which also serves the draw that has every class; otherwise it is the run's own choice.
"""

from collections.abc import Iterator

import numpy as np

from claims import Bench, Claim
from twinlens.core.settings.reading import ReadingSettings
from twinlens.model.classify.assessment import assess
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.classify.suggesting import choose_images
from twinlens.model.classify.unreached import Unreached, find_unreached
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points

RUNS = "eurosat-short", "eurosat", "fashion-short", "fashion", "blood", "flowers"
DRAWS, GROUPS, SUGGESTED = 20, 3, 5
# Labels for each class, and whether they are drawn by class.
LABELS = {"4 a class": (4, True), "1 a class": (1, True), "16 a class": (16, True)}
LABELS |= {"as many as 4 a class, at random": (4, False)}


def claims(bench: Bench) -> Iterator[Claim]:
    for name in RUNS:
        yield from _claims_of(bench, name)


def _claims_of(bench: Bench, name: str) -> Iterator[Claim]:
    run, table = FitRun.open(bench.run(name)), bench.set(name).truth
    points = load_points(run, [], ReadingSettings())
    truth, spaces = np.array([table[image.name] for image in points.images]), points.spaces
    classes, generator = np.unique(truth), np.random.default_rng([bench.seed, RUNS.index(name)])

    def drawn(labels: str, missing: np.ndarray) -> LabelIndex:
        (each, by_class), present = LABELS[labels], np.setdiff1d(classes, missing)
        order = generator.permutation(np.flatnonzero(np.isin(truth, present)))
        rows = np.concatenate([order[truth[order] == kind][:each] for kind in present])
        rows = rows if by_class else order[: len(rows)]
        if len(set(truth[rows])) < len(present):
            return drawn(labels, missing)
        return LabelIndex.of(rows.tolist(), truth[rows].tolist())

    for labels in LABELS:
        for _ in range(DRAWS):
            missing = generator.choice(classes, 2 if len(classes) > 5 else 1, replace=False)
            whole, part = drawn(labels, missing[:0]), drawn(labels, missing)
            said, space = dict[str, bool](), spaces[run.record.kept]
            if labels == "4 a class":  # all that refit does, which also chooses the encoder
                assessed = assess(spaces, part, run.record.risks)
                found, space = assessed.unreached, spaces[assessed.decision.kept]
                sure = assessed.classification.confidence
                first = truth[choose_images(space, SUGGESTED, part.rows, sure)]
                said[f"Each is among suggest's first {SUGGESTED}"] = np.isin(missing, first).all()
                if found.groups:
                    kinds = truth[found.groups[0].examples[:1]]
                    said["… and the first group's class among its first 2"] = kinds[0] in first[:2]
            else:
                found = find_unreached(space, part)
            said["No group when no class is missing"] = not find_unreached(space, whole).groups
            for what, held in said.items():
                yield Claim(f"{what} ({labels})", name, bool(held))
            for what, *values in _scored(found, truth, missing, generator):
                if labels == "4 a class" or what.startswith(("Each", "A group")):
                    yield Claim(f"{what} ({labels})", name, *values)


def _scored(
    found: Unreached, truth: np.ndarray, missing: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple]:
    """The claim and whether it held, then perhaps a stated share and a found one."""
    raised = truth[[row for group in found.groups[:GROUPS] for row in group.examples]]
    shown = np.r_[raised, truth[found.farthest]]
    control = generator.choice(truth, len(shown), replace=False)
    for what, own in {
        "Each missing class is shown": shown,
        "… by chance": control,
    }.items():
        yield what, bool(np.isin(missing, own).all()), None, float(np.isin(own, missing).mean())
    yield "A group is raised, mostly of a missing class", _is_mostly(raised, missing)
    yield "… and each missing class is in a group", bool(np.isin(missing, raised).all())
    if found.groups:
        share, true = found.size / len(truth), float(np.isin(truth, missing).mean())
        yield "Their share is right within a half", abs(share - true) <= true / 2, share, true


def _is_mostly(shown: np.ndarray, missing: np.ndarray) -> bool:
    return bool(2 * np.isin(shown, missing).sum() > len(shown))
