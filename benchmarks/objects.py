"""Objects from five marked images: points, outlines, generated hard cases, and the speed.

    python benchmarks/objects.py points SET      # pool/, points-5-D.csv, test/, test-points.csv
    python benchmarks/objects.py outlines SET    # also objects-5-D/ and test-objects/
    python benchmarks/objects.py speed SET
    python benchmarks/objects.py generated [CASE ...]

To save time a run has only the marked images, and those unmarked ones that it would learn from in
the whole pool, which gives the same model. The outlines' rival, a watershed, needs scikit-image.
"""

import argparse
import csv
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from labelled_sets import mean_and_spread
from PIL import Image, ImageDraw
from processes import print_table
from scipy import ndimage, optimize, spatial

import twinlens
from twinlens.data.datasets.sources import ImageRef, identified
from twinlens.jobs.stages.demo_images import draw_colonies
from twinlens.questions.objects.question import UNMARKED

DRAWS = 3
CASES = {  # the side of an image, and the radius and number of each set of its colonies
    "6 px": (192, [(3, None)]),
    "100 px": (900, [(50, 14)]),
    "6 and 100 px": (512, [(50, 3), (3, 60)]),
    "crowded": (192, [(7, 400)]),
    "rare": (560, [(7, 1)]),
}


def points_in(table):
    found = defaultdict(list)
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            found[Path(row["path"]).name] += (
                [(float(row["x"]), float(row["y"]))] if row["x"] else []
            )
    return found


def scores(truth, found, reach):
    """F1 of one-to-one matches, and the counts' summed error over the true count."""
    hits = error = 0
    for name in {*truth, *found}:
        true, said = (np.reshape(each[name], (-1, 2)) for each in (truth, found))
        far = spatial.distance.cdist(true, said) > reach
        hits += (~far[optimize.linear_sum_assignment(far)]).sum()
        error += abs(len(true) - len(said))
    true, said = (sum(map(len, each.values())) for each in (truth, found))
    return 2 * hits / (true + said), error / true


def fitted(root, names, work, **flags):
    (images := Path(tempfile.mkdtemp(dir=work)) / "pool").mkdir()
    pool = identified([ImageRef(path.stem, str(path)) for path in (root / "pool").iterdir()])
    pool.sort(key=lambda each: (each.name not in names, each.key))
    for each in pool[: len(names) + UNMARKED * ("points" in flags)]:
        shutil.copy(each.path, images)
    if (table := flags.get("points")) and table.is_file():
        flags["points"] = shutil.copy(table, images.parent)
    return images.parent / "run", twinlens.fit(images, out=images.parent / "run", **flags)


def from_points(root, draw, work, **flags):
    table = root / f"points-5-{draw}.csv"
    names = {Path(name).stem for name in points_in(table)}
    return fitted(root, names, work, points=table, **flags)


def found_by(run, root):
    twinlens.predict(run, root / "test", objects=(table := run.parent / "found.csv"))
    return points_in(table)


def points(root, work):
    truth, rows = points_in(root / "test-points.csv"), []
    for draw in range(DRAWS):
        run, summary = from_points(root, draw, work, test=root / "test-points.csv")
        own = scores(truth, found_by(run, root), float((root / "radius.txt").read_text()))
        stated = [
            summary[key][name] for name in ("f1", "count_error") for key in ("estimate", "test")
        ]
        rows.append([*own, *stated, summary["test"]["baseline_f1"]])
    header = ["F1", "Count error", "Its own F1: held out", "on the test"]
    header += ["Its own count error: held out", "on the test", "The baseline's F1"]
    print_table(["Set", *header], [[root.name, *map(mean_and_spread, zip(*rows, strict=True))]])


def outline_f1(pairs):
    """At an IoU of 0.5, at which an object can match only one."""
    hits = total = 0
    for true, said in pairs:
        both = np.zeros((int(true.max()) + 1, int(said.max()) + 1))
        np.add.at(both, (true, said), 1)
        either = both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both
        hits += np.count_nonzero((both / either.clip(1))[1:, 1:] > 0.5)
        total += np.count_nonzero(both[1:].sum(axis=1)) + np.count_nonzero(both[:, 1:].sum(axis=0))
    return 2 * hits / total


def split(inside, apart):
    from skimage import feature, segmentation

    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(inside), 1)
    peaks = feature.peak_local_max(
        depth, apart, labels=ndimage.label(inside)[0], exclude_border=False
    )
    seeds = np.zeros(inside.shape, int)
    seeds[*peaks.T] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-depth, seeds, mask=inside)


def outlines(root, work):
    """The watershed gets the distance between seeds that is best on the test."""
    test, rows = sorted((root / "test").iterdir()), []
    truth = [np.asarray(Image.open(root / f"test-objects/{path.stem}.png")) for path in test]
    for draw in range(DRAWS):
        marks = root / f"objects-5-{draw}"
        names = {path.stem for path in marks.iterdir()}
        (masks := work / f"masks-{draw}").mkdir()
        for path in marks.iterdir():
            Image.fromarray(np.asarray(Image.open(path)) > 0).save(masks / path.name)
        objects, regions = (
            [
                each
                for _, each in twinlens.load(fitted(root, names, work, **flags)[0]).predict_maps(
                    test
                )
            ]
            for flags in ({"points": marks}, {"masks": masks})
        )
        rivals = ([split(each > 0, apart) for each in regions] for apart in (3, 5, 8, 12))
        best = max(outline_f1(zip(truth, each, strict=True)) for each in rivals)
        rows.append([outline_f1(zip(truth, objects, strict=True)), best])
    means = map(mean_and_spread, zip(*rows, strict=True))
    print_table(["Set", "F1 of outlines", "Watershed"], [[root.name, *means]])


def speed(root, work):
    """Regions are taught by discs around the same points. Both write their files."""
    run, summary = from_points(root, 0, work)
    (masks := work / "masks").mkdir()
    for name, own in (marked := points_in(root / "points-5-0.csv")).items():
        pen = ImageDraw.Draw(mask := Image.new("1", Image.open(root / "pool" / name).size))
        for place in own:
            pen.circle(place, summary["radius"], 1)
        mask.save(masks / f"{Path(name).stem}.png")
    rival, _ = fitted(root, {Path(name).stem for name in marked}, work, masks=masks)
    rates = defaultdict(list)
    for _ in range(3):
        for model, flags in (
            (run, {"objects": work / "found.csv"}),
            (rival, {"maps": work / "maps"}),
        ):
            started = time.perf_counter()
            count = len(twinlens.predict(model, root / "test", **flags))
            rates[model].append(count / (time.perf_counter() - started))
    own, other = map(statistics.median, rates.values())
    row = [root.name, f"{summary['seconds']:.0f}", *(f"{e:.2f}" for e in (own, other, own / other))]
    print_table(["Set", "fit, s", "Objects, images/s", "Regions", "Ratio"], [row])


def generated(case, work):
    """In the rare case, every other image is empty."""
    (side, sets), rng = CASES[case], np.random.default_rng(0)
    root = Path(tempfile.mkdtemp(dir=work))
    for part, count, table in ("pool", 9, "points-5-0.csv"), ("test", 8, "test-points.csv"):
        (root / part).mkdir()
        rows = []
        for number in range(count):
            name, picture, own = f"{part}/{number}.png", None, []
            for radius, many in sets:
                many = 0 if case == "rare" and number % 2 else many
                image, numbers, colonies = draw_colonies(rng, side, side, radius, many)
                if picture is None:
                    picture, taken = np.array(image), ndimage.distance_transform_edt(numbers == 0)
                else:
                    is_free = [taken[int(y), int(x)] > 2 * radius for x, y, _ in colonies]
                    colonies = [each for each, free in zip(colonies, is_free, strict=True) if free]
                    picture[np.r_[False, is_free][numbers]] = np.array(image)[
                        np.r_[False, is_free][numbers]
                    ]
                own += colonies
            Image.fromarray(picture).save(root / name)
            if part == "test" or number < 5:
                rows += [(name, x, y) for x, y, _ in own] or [(name, "", "")]
        with (root / table).open("w", newline="") as file:
            csv.writer(file).writerows([("path", "x", "y"), *rows])
    truth, found = (
        points_in(root / "test-points.csv"),
        found_by(from_points(root, 0, work)[0], root),
    )
    f1, error = scores(truth, found, max(radius for radius, _ in sets) / len(sets) ** 2)
    return [case, str(sum(map(len, truth.values()))), f"{100 * f1:.1f}", f"{100 * error:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["points", "outlines", "speed", "generated"])
    parser.add_argument("sets", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if options.part == "generated":
            rows = [generated(case, Path(work)) for case in options.sets or CASES]
            print_table(["Case", "Test objects", "F1", "Count error"], rows)
        for root in () if options.part == "generated" else options.sets:
            globals()[options.part](Path(root).resolve(), Path(tempfile.mkdtemp(dir=work)))


if __name__ == "__main__":
    main()
