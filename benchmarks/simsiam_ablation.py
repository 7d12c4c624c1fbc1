"""SimSiam with and without the stop-gradient (the paper's Figure 2), and without the predictor.

OMP_NUM_THREADS=1 python benchmarks/simsiam_ablation.py DATA/cifar10 RESULTS
"""

import pretraining_runs as runs
from processes import print_table

SHARED = {"recipe": "simsiam-cifar", "encoder": "resnet10t", "batch_size": 64, "lr": 0.06}
VARIANTS = {
    "simsiam-whole": ("SimSiam", {}),
    "simsiam-no-stop-gradient": ("--no-stop-gradient", {"stop_gradient": False}),
    "simsiam-no-predictor": ("--no-predictor", {"predictor": False}),
}
PANELS = {
    "loss": "Loss",
    "output_std": "output_std",
    "effective_rank": "effective_rank",
    "knn_accuracy": "kNN accuracy, %",
}


def report(results) -> None:
    figure, plots = runs.panels(*PANELS.values())
    rows, ranks = [], {}
    for name, (label, _) in VARIANTS.items():
        if (result := runs.read_result(results, name)) is None:
            continue
        for axes, key in zip(plots, PANELS, strict=True):
            axes.plot(*runs.curve(result, key), label=label)
        last = result["metrics"][-1]
        width = result["summary"]["settings"]["recipe_in_use"]["method"]["output_width"]
        ranks[name] = last["effective_rank"]
        rows.append(
            [
                f"`{label}`" if label.startswith("--") else label,
                f"{last['loss']:.3f}",
                f"{last['output_std'] * width**0.5:.2f}",
                f"{last['effective_rank']:.1f}",
                *runs.knn_cells(result),
                "yes" if result["summary"]["collapse"] else "no",
            ]
        )
    plots[1].set_ylim(bottom=0)
    plots[2].set_ylim(bottom=0)
    runs.save_plot(figure, "simsiam_ablation")
    header = ["Run", "Loss", "`output_std` × √d", "`effective_rank`", "kNN before", "kNN after"]
    print_table([*header, "Warns of collapse"], rows)
    if {"simsiam-whole", "simsiam-no-stop-gradient"} <= ranks.keys():
        share = ranks["simsiam-no-stop-gradient"] / ranks["simsiam-whole"]
        print(f"Without the stop-gradient the rank is {share:.2f} of that with it (target: < 1/3).")


def main() -> None:
    parser = runs.parser(__doc__)
    parser.add_argument("--steps", type=int, default=300)
    chosen = parser.parse_args()
    if chosen.report:
        report(chosen.results)
        return
    for name, (_, flags) in VARIANTS.items():
        length = {"steps": chosen.steps, "knn_every": max(chosen.steps // 5, 1)}
        runs.run_once(chosen.data, chosen.results, name, **SHARED, **length, **flags)


if __name__ == "__main__":
    main()
