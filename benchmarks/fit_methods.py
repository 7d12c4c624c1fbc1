"""What each method gains in `fit` over the starting encoder, at the same size and steps.

    python benchmarks/fit_methods.py RESULTS DATA/eurosat:70 DATA/blood:98

Each set comes with its size in pixels. Both encoders get twinlens's classifier, from each of the
set's draws of 4 labels per class, and are scored on all of test/. Finished runs are not repeated.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import get_args

from labelled_sets import LabelledSet, mean_and_spread
from processes import in_parallel, print_table
from trials import Trial

import twinlens
from twinlens.core.settings.methods import MethodName
from twinlens.core.settings.refit import ADAPTED, START
from twinlens.core.system.storage import write_json
from twinlens.model.spaces.by_encoder import Spaces

LABELS_A_CLASS = 4


def measure(data: Path, size: int, method: str, seed: int, options) -> None:
    flags = {"size": size, "start_size": size, "steps": options.steps, "encoder": options.encoder}
    with tempfile.TemporaryDirectory() as run:
        summary = twinlens.fit(data / "pool", out=run, method=method, seed=seed, **flags)
        trial = Trial(LabelledSet(data.resolve()), Path(run), test_images=None)
        draws = range(len(trial.data.draws(LABELS_A_CLASS)))
        labels = [trial.known(trial.drawn(LABELS_A_CLASS, draw)) for draw in draws]
        result = {"hardware": summary["hardware"], "collapse": trial.run.record.training.collapse}
        features, test = trial.spaces.features, trial.test
        for name in (START, ADAPTED):  # each in turn as if it were the run's only encoder
            alone, trial.test = Spaces({START: features[name]}), {START: test[name]}
            result[name] = [trial.accuracy(trial.answer(known, alone)) for known in labels]
    write_json(_path(options.results, data, method, seed), result)


def _path(results: Path, data: Path, method: str, seed: int | str) -> Path:
    return results / f"{data.name}-{method}.{seed}.json"


def report(results: Path, sets: list[tuple[Path, int]]) -> None:
    def found(data: Path, method: str) -> list[dict]:
        paths = results.glob(_path(results, data, method, "*").name)
        return [json.loads(path.read_text()) for path in sorted(paths)]

    def cells(runs: list[dict]) -> list[str]:
        if not runs:
            return ["", ""]
        start, adapted = ([x for run in runs for x in run[name]] for name in (START, ADAPTED))
        gain = 100 * (statistics.fmean(adapted) - statistics.fmean(start))
        return [mean_and_spread(adapted), f"{gain:+.1f}"]

    starts = [found(data, "*") for data, _ in sets]
    first = [cell for runs in starts for cell in (mean_and_spread(runs[0][START]), "")]
    rows = [
        [f"`{method}`", *(cell for data, _ in sets for cell in cells(found(data, method)))]
        for method in get_args(MethodName)
        if any(found(data, method) for data, _ in sets)
    ]
    header = [cell for data, size in sets for cell in (f"`{data.name}`, {size} px", "Gain")]
    print_table(["`--method`", *header], [["The start", *first], *rows])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("sets", nargs="+", metavar="SET:PX")
    parser.add_argument("--methods", nargs="+", default=get_args(MethodName))
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, on one core each")
    parser.add_argument("--encoder", default="facebook/dinov2-small")
    options = parser.parse_args(arguments)
    sets = [(Path(path), int(size)) for path, size in (s.rsplit(":", 1) for s in options.sets)]
    jobs = [
        (data, size, method, seed, options)
        for seed in range(options.seeds)
        for method in options.methods
        for data, size in sets
        if not _path(options.results, data, method, seed).exists()
    ]
    in_parallel(measure, jobs, options.jobs)
    report(options.results, sets)


if __name__ == "__main__":
    main()
