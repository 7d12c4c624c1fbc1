"""Each method's kNN accuracy before and after some CPU minutes of training from random weights.

OMP_NUM_THREADS=1 python benchmarks/methods.py DATA/eurosat RESULTS
"""

import pretraining_runs as runs
from processes import print_table

# The CIFAR recipes, with what a run of about a thousand steps at batch 64 needs changed.
_RESNET = {"encoder": "resnet10t"}
_MOCO = ("method.queue_size=1024", "method.batch_norm_groups=2", "optimisation.ema=0.98")
_LARS = ("method.hidden_width=1024", "optimisation.ema=0.98")
METHODS = {
    "simclr": {**_RESNET, "lr": 1.5},
    "moco-v2": {**_RESNET, "lr": 0.03, "set": _MOCO},
    "msn": {"set": runs.SMALL_MSN},
    "simsiam": {**_RESNET, "lr": 0.06},
    "byol": {**_RESNET, "lr": 1.5, "set": _LARS},
    "moco-v3": {**_RESNET, "lr": 1.5, "set": _LARS},
    "instdisc": _RESNET,
    "moco-v1": {**_RESNET, "lr": 0.03, "set": _MOCO},
    "pmsn": {"set": runs.SMALL_MSN},
}
# A random ResNet's batch norm has seen no image. This run changes its statistics and no weight.
CONTROL = {"recipe": "instdisc-cifar", **_RESNET, "lr": 1e-12, "steps": 50, "knn_every": 50}
BATCH_SIZE = 64


def report(results) -> None:
    figure, (plot,) = runs.panels("kNN accuracy, %", x_label="Share of the run")
    figure.set_size_inches(7, 4.4)
    rows = []
    for name in [*METHODS, "control"]:
        if (result := runs.read_result(results, f"method-{name}")) is None:
            continue
        summary = result["summary"]
        gain = 100 * (summary["knn"]["accuracy"] - summary["knn"]["start_accuracy"])
        rows.append(
            [
                f"`{name}`" if name in METHODS else "Batch-norm statistics alone",
                "resnet10t" if summary["settings"]["encoder"] == "resnet10t" else "small ViT",
                f"{summary['steps']:,}",
                f"{result['cpu_seconds'] / 60:.1f}",
                *runs.knn_cells(result),
                f"{gain:+.1f}",
            ]
        )
        if name in METHODS:
            steps, accuracies = runs.curve(result, "knn_accuracy")
            plot.plot([step / steps[-1] for step in steps], accuracies, marker=".", label=name)
    runs.save_plot(figure, "methods")
    header = ["Method", "Encoder", "Steps", "CPU minutes", "kNN before", "kNN after", "Gain"]
    print_table(header, rows)


def main() -> None:
    parser = runs.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=8, help="CPU minutes of steps a method")
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    chosen = parser.parse_args()
    if chosen.report:
        report(chosen.results)
        return
    runs.run_once(chosen.data, chosen.results, "method-control", batch_size=BATCH_SIZE, **CONTROL)
    for name in chosen.only:
        if runs.read_result(chosen.results, f"method-{name}") is not None:
            continue
        flags = {"recipe": f"{name}-cifar", "batch_size": BATCH_SIZE, **METHODS[name]}
        cost = runs.step_cost(chosen.data, chosen.results, **flags)
        quarter = max(round(chosen.minutes * 60 / cost["cpu_seconds"] / 4), 1)
        length = {"steps": 4 * quarter, "knn_every": quarter}
        runs.run_once(chosen.data, chosen.results, f"method-{name}", **flags, **length)


if __name__ == "__main__":
    main()
