"""MSN's studies of masking, ME-MAX and shared views, each by changed flags of msn-small.

python benchmarks/msn_ablation.py DATA/eurosat RESULTS --jobs 2
"""

import math
import statistics

import pretraining_runs as runs
from processes import print_table

from twinlens.methods.recipes.toml import RECIPES

RECIPE = "msn-small"
# The flags that make each, and the paper's accuracy with 1% of ImageNet's labels (Tables 7 and 9).
VARIANTS = {
    "msn-twinlens": ({}, 59.8),
    "msn-no-me-max": ({"me_max": False}, None),
    "msn-focal": ({"masking": "focal"}, 39.3),
    "msn-none": ({"masking": "none"}, 49.3),
    "msn-random": ({"masking": "random"}, 52.3),
    "msn-same-crop": ({"masking": "random", "set": ["views.1.shares=crop"]}, 48.7),
    "msn-same-view": ({"masking": "random", "set": ["views.1.shares=all"]}, 7.0),
}


def studies() -> list[runs.Run]:
    return [runs.Run(name, {"recipe": RECIPE, **flags}) for name, (flags, _) in VARIANTS.items()]


def spelled(flags: dict) -> str:
    words = {"me_max": "--no-me-max", "masking": "--masking {}", "set": "--set {[0]}"}
    return " ".join(words[key].format(value) for key, value in flags.items()) or "--masking both"


def report(results, draws: bool) -> None:
    found = {name: own for name in VARIANTS if (own := runs.read_results(results, name))}
    prototypes = RECIPES[RECIPE].method.prototypes
    rows = [
        [
            f"`{spelled(VARIANTS[name][0])}`",
            f"{VARIANTS[name][1] or ''}",
            runs.knn_cell(own),
            f"{prototypes * math.exp(-runs.last(own, 'me_max')):.1f}",  # exp of the entropy
            *(
                f"{statistics.fmean(each['masked'][key] for each in own):.3f}"
                for key in ("cosine", "centred_cosine")
            ),
        ]
        for name, own in found.items()
    ]
    cosine = f"Cosine with {runs.DROPPED_SHARE:.0%} dropped"
    print_table(["Flags", "Paper", "kNN", "Prototypes in use", cosine, "Centred"], rows)
    if draws:
        figure, plots = runs.panels("kNN accuracy, %", "me_max", "effective_rank")
        for name, own in found.items():
            for axes, key in zip(plots, ("knn", "me_max", "effective_rank"), strict=True):
                axes.plot(*runs.curve(own, key), label=spelled(VARIANTS[name][0]))
        runs.save_plot(figure, "msn_ablation")


if __name__ == "__main__":
    chosen = runs.parser(__doc__).parse_args()
    runs.run_all(studies(), chosen)
    report(chosen.results, chosen.plot)
