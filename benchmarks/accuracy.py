"""twinlens beside the frozen baseline on one set: accuracy over the five draws, and the time.

    python benchmarks/accuracy.py SET --out RUN [--time 10m] [--give-labels] [-- FIT FLAGS]

SET holds pool/, labels-K-D.csv for K = 1 and 4, truth.csv and test/CLASS/. Training never sees a
label, so one fit serves every draw through refit. A finished RUN is scored again without fitting.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from pathlib import Path

from labelled_sets import LabelledSet, mean_and_spread, read_table
from processes import print_table, python

import twinlens
from twinlens.settings.values import DEFAULT_ENCODER

BASELINE_TEST_IMAGES = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time", default="10m")
    parser.add_argument("--give-labels", action="store_true", help="give fit the first draw of 4")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--fit-only", action="store_true", help="score later, on a busy machine")
    options, fit_flags = parser.parse_known_args()
    data, run = LabelledSet(options.set.resolve()), options.out

    if not (run / "summary.json").exists():
        labels = ["--labels", data.draws(4)[0]] if options.give_labels else []
        length = [] if "--steps" in fit_flags else ["--time", options.time]
        fit = command("fit", data.root / "pool", "--out", run, *length, *labels, *fit_flags)
        print(f"fit: {fit.seconds:.0f} s, peak memory {fit.peak_megabytes:.0f} MB")
        refit = command("refit", run, "--labels", data.draws(4)[0])
        print(f"refit: {refit.seconds:.1f} s, peak memory {refit.peak_megabytes:.0f} MB")
    summary = json.loads((run / "summary.json").read_text())
    print(
        f"{summary['images']:,} images, {summary['steps']} steps at {summary['size']} px, start at "
        f"{summary['start_size']} px, {summary['seconds']:.0f} s; {summary['hardware']}"
    )
    if options.fit_only:
        return

    frozen = None if options.no_baseline else baseline(data)
    rows = []
    for count in (1, 4):
        scored = [score(data, run, draw) for draw in data.draws(count)]
        covered = [each["covered"] for each in scored if each["covered"] is not None]
        rows.append(
            [
                str(count),
                mean_and_spread(frozen[count]) if frozen else "",
                *(
                    mean_and_spread([each[key] for each in scored])
                    for key in ("start", "test", "pool")
                ),
                f"{statistics.fmean(each['calibration'] for each in scored):.3f}",
                f"{sum(covered)} of {len(covered)}" if covered else "",
                " ".join(each["kept"] for each in scored),
            ]
        )
    header = ["Labels a class", "Baseline", "Start", "twinlens, test", "twinlens, pool"]
    print_table([*header, "Calibration error", "Interval holds", "Kept"], rows)
    print(
        f"The last draw through predict, from a copy of model/: {predicted_alone(data, run):.1%} "
        f"(pool {scored[-1]['pool']:.1%})"
    )


def command(*words: object):
    return python("-m", "twinlens", *words)


def score(data: LabelledSet, run: Path, draw: Path) -> dict:
    summary = twinlens.refit(run, labels=draw, test=data.root / "test")
    test, estimate = summary["test"], summary["estimate"]
    rows = read_table(run / "predictions.csv")
    return {
        "test": test["accuracy"],
        "start": test["start_accuracy"],
        "pool": statistics.fmean(row["label"] == data.truth[row["path"]] for row in rows),
        "calibration": test["calibration_error"],
        "covered": estimate
        and estimate["interval"][0] <= test["accuracy"] <= estimate["interval"][1],
        "kept": summary["verdict"]["kept"],
    }


def evenly(data: LabelledSet) -> list[Path]:
    return data.test_images[:: -(-len(data.test_images) // BASELINE_TEST_IMAGES)]


def predicted_alone(data: LabelledSet, run: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        model = twinlens.load(shutil.copytree(run / "model", Path(scratch) / "model"))
        predictions = model.predict(evenly(data))
    return statistics.fmean(each.label == Path(each.path).parent.name for each in predictions)


def baseline(data: LabelledSet) -> dict[int, list[float]]:
    """Frozen DINOv2-S at 224 px in fp32, its class token at unit length, logistic regression."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import normalize

    model, test = twinlens.load(DEFAULT_ENCODER, precision="fp32"), evenly(data)
    features, truth = normalize(model.embed(test)), [path.parent.name for path in test]

    def accuracy(draw: Path) -> float:
        labels = data.labels(draw)
        known = normalize(model.embed([data.root / "pool" / name for name in labels]))
        return LogisticRegression(C=100).fit(known, list(labels.values())).score(features, truth)

    return {count: [accuracy(draw) for draw in data.draws(count)] for count in (1, 4)}


if __name__ == "__main__":
    main()
