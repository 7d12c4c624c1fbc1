"""Each method's kNN accuracy before and after some CPU minutes of training from random weights.

OMP_NUM_THREADS=1 python benchmarks/methods.py DATA/eurosat RESULTS
"""

import pretraining_runs as runs
import torch
from processes import print_table

from twinlens.methods.byol import BYOL
from twinlens.settings.methods import BYOLSettings


class NormalisedBYOL(BYOL):
    """BYOL whose projector ends in batch norm, as SimSiam's does. The target starts as a copy."""

    def __init__(self, encoder, views):
        super().__init__(encoder, views, BYOLSettings(hidden_width=1024))

    def _new_projector(self):
        norm = torch.nn.BatchNorm1d(self.settings.output_width, affine=False)
        return super()._new_projector().append(norm)


# The CIFAR recipes, with what a run of about a thousand steps at batch 64 needs changed.
_RESNET = {"encoder": "resnet10t"}
_MOCO = ("method.queue_size=1024", "method.batch_norm_groups=2", "optimisation.ema=0.98")
_LARS = ("method.hidden_width=1024", "optimisation.ema=0.98")
_BYOL = (*_LARS, "encoder.initialisation=zero-last-norm")
_SIMSIAM_SGD = (
    "optimiser=sgd",
    "weight_decay=5e-4",
    "decay_vectors=true",
    "constant_lr_parts=[predictor]",
)
METHODS = {
    "simclr": {**_RESNET, "lr": 1.5},
    "moco-v1": {**_RESNET, "lr": 0.03, "set": _MOCO},
    "moco-v2": {**_RESNET, "lr": 0.03, "set": _MOCO},
    "moco-v3": {**_RESNET, "lr": 1.5, "set": _LARS},
    "instdisc": {**_RESNET, "lr": 0.003},
    "simsiam": {**_RESNET, "lr": 0.06},
    "byol": {**_RESNET, "lr": 0.5, "set": _BYOL},
    "msn": {"set": runs.SMALL_MSN},
    "pmsn": {"set": runs.SMALL_MSN},
}
# Runs of the same length that show why a method gains little.
CONTRASTS = {
    "instdisc-recipe-rate": {"recipe": "instdisc-cifar", **_RESNET},
    "byol-fast": {"recipe": "byol-cifar", **_RESNET, "lr": 1.5, "set": _LARS},
    "byol-sgd": {"recipe": "byol-cifar", **_RESNET, "lr": 0.06, "set": (*_BYOL, *_SIMSIAM_SGD)},
    "byol-output-norm": {"recipe": "byol-cifar", **METHODS["byol"], "method": NormalisedBYOL},
}
RUNS = {name: {"recipe": f"{name}-cifar", **flags} for name, flags in METHODS.items()} | CONTRASTS
# A random ResNet's batch norm has seen no image. This run changes its statistics and no weight.
CONTROL = {"recipe": "instdisc-cifar", **_RESNET, "lr": 1e-12, "steps": 50, "knn_every": 50}
BATCH_SIZE = 64


def report(results) -> None:
    figure, (plot,) = runs.panels("kNN accuracy, %", x_label="Share of the run")
    figure.set_size_inches(7, 4.4)
    rows = []
    for name in [*RUNS, "control"]:
        if (result := runs.read_result(results, f"method-{name}")) is None:
            continue
        summary = result["summary"]
        gain = 100 * (summary["knn"]["accuracy"] - summary["knn"]["start_accuracy"])
        rows.append(
            [
                f"`{name}`",
                "resnet10t" if summary["settings"]["encoder"] == "resnet10t" else "small ViT",
                f"{summary['steps']:,}",
                f"{result['cpu_seconds'] / 60:.1f}",
                *runs.knn_cells(result),
                f"{gain:+.1f}",
                f"{result['metrics'][-1]['effective_rank']:.1f}",
            ]
        )
        if name in METHODS:
            steps, accuracies = runs.curve(result, "knn_accuracy")
            plot.plot([step / steps[-1] for step in steps], accuracies, marker=".", label=name)
    runs.save_plot(figure, "methods")
    header = ["Run", "Encoder", "Steps", "CPU minutes", "kNN before", "kNN after", "Gain"]
    print_table([*header, "`effective_rank`"], rows)


def main() -> None:
    parser = runs.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=9, help="CPU minutes of steps a run")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    chosen = parser.parse_args()
    if chosen.report:
        report(chosen.results)
        return
    runs.run_once(chosen.data, chosen.results, "method-control", batch_size=BATCH_SIZE, **CONTROL)
    for name in chosen.only:
        if runs.read_result(chosen.results, f"method-{name}") is not None:
            continue
        flags = {"batch_size": BATCH_SIZE, **RUNS[name]}
        cost = runs.step_cost(chosen.data, chosen.results, steps=40, **flags)
        quarter = max(round(chosen.minutes * 60 / cost["cpu_seconds"] / 4), 1)
        length = {"steps": 4 * quarter, "knn_every": quarter}
        runs.run_once(chosen.data, chosen.results, f"method-{name}", **flags, **length)


if __name__ == "__main__":
    main()
