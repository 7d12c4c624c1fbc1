"""How fast suggest --like finds a rare class, from one example and in rounds of 20.

    python benchmarks/searching.py SET RUN

RUN is a fit of SET/pool. Each class in turn is thinned to 1.5% of its embeddings. The adapted
encoder has seen the whole class, which flatters it; the starting one has seen nothing.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from processes import print_table

from twinlens.core.settings.reading import ReadingSettings
from twinlens.model.spaces.by_encoder import Spaces
from twinlens.questions.shared.guiding import Search
from twinlens.runs.examples import CLASS_NAMES, Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, load_points

SHARE, ROUND, SEEN, WANTED = 0.015, 20, 100, 20


def thinned(points: PointSet, is_member: np.ndarray, generator) -> tuple[PointSet, np.ndarray]:
    others = np.flatnonzero(~is_member)
    count = round(len(others) * SHARE / (1 - SHARE))
    kept = np.sort(np.r_[others, generator.choice(np.flatnonzero(is_member), count, replace=False)])
    spaces = Spaces({n: replace(f, rows=f.rows[kept]) for n, f in points.spaces.features.items()})
    return PointSet([points.images[at] for at in kept], points.rows[kept], spaces), is_member[kept]


def found_by_search(points: PointSet, encoder: str, is_member: np.ndarray, example: int) -> int:
    labels = [Example(points.images[example], "rare")]
    for _ in range(SEEN // ROUND):
        listed = Search(points, encoder, labels, [], CLASS_NAMES).likeliest("rare", None, ROUND)
        labels += [Example(points.images[at], "rare" if is_member[at] else "no") for at in listed]
    return sum(item.answer == "rare" for item in labels) - 1


def found_by_distance(points: PointSet, encoder: str, is_member: np.ndarray, example: int) -> int:
    space = points.spaces[encoder].points
    return int(is_member[np.argsort(-space @ space[example])[1 : SEEN + 1]].sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--examples", type=int, default=5, help="searches for each class")
    options = parser.parse_args()
    run, generator = FitRun.open(options.run), np.random.default_rng(0)
    points, truth = load_points(run, [], ReadingSettings()), LabelledSet(options.set).truth
    classes = np.array([truth[image.name] for image in points.images])
    ways = [
        (encoder, title, way)
        for encoder in ("start", "adapted")[: 2 if run.adapted else 1]
        for title, way in (("`similar`", found_by_distance), ("`--like`", found_by_search))
    ]
    found = []  # (classes, ways, examples)
    for name in np.unique(classes):
        few, is_member = thinned(points, classes == name, generator)
        examples = generator.choice(np.flatnonzero(is_member), options.examples, replace=False)
        found.append([[way(few, e, is_member, int(at)) for at in examples] for e, _, way in ways])
    rows = []
    for (encoder, title, _), own in zip(ways, np.swapaxes(found, 0, 1), strict=True):
        enough = own >= WANTED
        counts = f"{enough.sum()} of {own.size}", f"{enough.sum(axis=0).min()} of {len(own)}"
        rows.append([encoder, title, f"{own.mean():.0f}", *counts])
    header = ["Encoder", "By", f"Members among {SEEN} seen", f"Searches that find {WANTED}"]
    print_table([*header, "Classes, in the worst draw"], rows)


if __name__ == "__main__":
    main()
