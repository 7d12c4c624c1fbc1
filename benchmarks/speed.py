"""twinlens beside the fastest peers, on the same images, models, views, batches and threads.

    python benchmarks/speed.py DATA [PART ...]

DATA holds the sets cifar10 and flowers. Every contender is a process of its own, and the
contenders take turns. Run it on an idle machine. docs/speed.md explains the columns.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from processes import Finished, print_table, python, ratio, take_turns, with_range

CONTENDERS = Path(__file__).with_name("speed_contenders.py")
TRAINING = {"simsiam": ("simsiam-cifar", "cifar10", 128), "msn": ("msn-imagenet", "flowers", 8)}
PARTS = (*TRAINING, "embed", "prepare", "operations")
ENCODER = "facebook/dinov2-small"
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}  # no bf16, no VNNI


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default all")
    parser.add_argument("--steps", type=int, default=10, help="timed steps, after one to warm up")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    parser.add_argument("--threads", type=int, help="default: as twinlens chooses")
    parser.add_argument(
        "--workers", type=int, nargs="+", default=[0, 2], help="counts that tuned lightly tries"
    )
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part}")

    if options.threads:
        os.environ["OMP_NUM_THREADS"] = str(options.threads)
    parts = options.parts or PARTS
    machine = contender("machine", *[TRAINING[p][0] for p in parts if p in TRAINING]).answer
    os.environ["OMP_NUM_THREADS"] = str(machine["threads"])
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or it would ask its server
    peaks = ", ".join(f"{name} {peak / 1e9:,.0f}" for name, peak in machine["peaks"].items())
    print(f"{machine['name']}; {machine['threads']} threads; matrix products in GFLOP/s: {peaks}\n")

    others = {"embed": embed, "prepare": prepare, "operations": operations}
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            if part in TRAINING:
                training(*TRAINING[part], options, machine)
            else:
                others[part](options, Path(scratch))


def training(recipe: str, data: str, batch: int, options, machine: dict) -> None:
    shared = [recipe, options.data / data / "pool", batch, options.steps]
    entries = {
        "twinlens": ["twinlens", *shared],
        "lightly, stock": ["lightly", *shared, "stock", 8],
    }
    for workers in options.workers:
        entries[f"lightly, tuned, {workers} workers"] = ["lightly", *shared, "tuned", workers]
    runs = take_turns(entries, options.rounds, lambda words: contender(*words))

    def each(name: str, key: str) -> list[float]:
        """Images a second in each round, over all of its timed steps."""
        return [batch / statistics.fmean(run.answer[key]) for run in runs[name]]

    rows = []
    for name in runs:
        speed, precision = (
            statistics.median(each(name, "seconds")),
            runs[name][0].answer["precision"],
        )
        waiting = runs[name][0].answer["data_share"]
        rows.append(
            [
                f"{name} ({precision})",
                with_range(each(name, "seconds")),
                ratio(each("twinlens", "seconds"), each(name, "seconds")),
                f"{statistics.median(each(name, 'cpu_seconds')):.3g}",
                with_range([run.peak_megabytes for run in runs[name]], "{:,.0f}"),
                f"{speed * machine['operations'][recipe] / machine['peaks'][precision]:.0%}",
                f"{waiting:.1%}",
            ]
        )
    header = [f"{recipe}, batch {batch}", "Images/s (range)", "twinlens is", "Images/CPU s"]
    print_table([*header, "Peak MB", "Share of peak", "Waiting for data"], rows)


def embed(options, scratch: Path) -> None:
    import numpy as np

    folder = options.data / "flowers" / "test"
    command = ["-m", "twinlens", "embed", ENCODER, folder, "--size", 224, "--out"]
    entries = {
        "twinlens": ([*command, scratch / "fast.npz"], {}),
        "twinlens, held to AVX2": ([*command, scratch / "old.npz"], AVX2_ONLY),
        "twinlens --precision fp32": ([*command, scratch / "exact.npz", "--precision", "fp32"], {}),
        "transformers": ([CONTENDERS, "transformers", ENCODER, folder, scratch / "peer.npz"], {}),
    }
    runs = take_turns(entries, options.rounds, lambda entry: python(*entry[0], **entry[1]))
    fast, old, exact, peer = (
        np.load(scratch / f"{n}.npz")["embeddings"] for n in ("fast", "old", "exact", "peer")
    )
    assert len(fast) == len(peer), "the contenders read different images"
    speeds = {name: [len(fast) / run.seconds for run in runs[name]] for name in runs}
    rows = [
        [
            name,
            with_range(speeds[name]),
            ratio(speeds[name], speeds["transformers"]),
            f"{max(run.peak_megabytes for run in runs[name]):,.0f}",
        ]
        for name in runs
    ]
    header = [f"embed, {len(fast)} images, whole process", "Images/s (range)", "To transformers"]
    print_table([*header, "Peak MB"], rows)
    for name, found in (("the default", fast), ("AVX2", old)):
        norms = np.linalg.norm(found, axis=1) * np.linalg.norm(exact, axis=1)
        print(f"Mean cosine of {name} to fp32: {((found * exact).sum(axis=1) / norms).mean():.4f}")


def prepare(options, scratch: Path) -> None:
    speeds = contender("prepare", options.data / "flowers" / "pool", scratch).answer
    rows = [
        [name, with_range(each), ratio(speeds["twinlens"], each)] for name, each in speeds.items()
    ]
    print_table(
        ["12-megapixel JPEGs to 224 px, one thread", "Images/s (range)", "twinlens is"], rows
    )


def operations(options, scratch: Path) -> None:
    """Counts, not timings, for docs/scaling.md."""
    recipes = ("simsiam-cifar", "simsiam-imagenet", "msn-imagenet")
    rows = [
        [recipe, f"{each['operations'] / 1e9:.1f}", f"{each['gradient_bytes'] / 1e6:.0f}"]
        for recipe, each in contender("operations", *recipes).answer.items()
    ]
    print_table(["Recipe", "GFLOP an image", "MB of gradients a step"], rows)


def contender(*words: object) -> Finished:
    return python(CONTENDERS, *words)


if __name__ == "__main__":
    main()
