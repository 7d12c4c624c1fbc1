"""What each hand-written acceleration gains, or this source against another checkout's.

    python benchmarks/accelerations.py DATA [PART_OF_A_NAME ...]
    python benchmarks/accelerations.py DATA --against OTHER/src

DATA holds the sets cifar10, flowers and eurosat. Two live processes do the same work, one with the
acceleration and one without, and take turns step by step, so that both meet the same machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from processes import print_table

ENCODER = "facebook/dinov2-small"
WARM_UP = 2

# What to patch in twinlens, and with what, to do without each.
WITHOUT = {
    "channels-last": ("training.acceleration._is_convolutional", lambda _: False),
    "small maps": ("training.small_maps._suits", lambda _: False),
    "reused memory": ("core.system.heap.hold_top", lambda: None),
    "class token only": ("encoders.vit.class_token_through", lambda block, tokens: block(tokens)),
    "short passes": ("encoders.frozen._PIXELS_A_PASS", {"cpu": 2**40}),
    "folded blocks": ("encoders.frozen.is_plain", lambda _: False),
    "packed weights": ("encoders.frozen._can_pack", lambda _: False),
    "int8": ("encoders.frozen._LEAST_INT8_WIDTH", 2**40),
    "plain attention": ("encoders.blocks.fused_attention_is_slow", lambda *_: False),
}
TRIALS = [
    ("channels-last", "resnet", "fp32"),
    ("channels-last", "resnet", "bf16"),
    ("small maps", "resnet", "bf16"),
    ("reused memory", "resnet", "fp32"),
    ("reused memory", "embed", "int8"),
    ("class token only", "vit", "fp32"),
    ("class token only", "embed", "fp32"),
    ("short passes", "embed", "fp32"),
    ("short passes", "embed", "bf16"),
    ("folded blocks", "embed", "fp32"),
    ("folded blocks", "embed", "bf16"),
    ("packed weights", "embed", "fp32"),
    ("packed weights", "embed", "bf16"),
    ("int8", "embed", "int8"),
    ("int8", "fit", "int8"),
    ("plain attention", "vit", "bf16"),
    ("plain attention", "embed", "bf16"),
]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help="only trials with one of these in their name")
    parser.add_argument("--against", type=Path, help="the folder that holds another twinlens/")
    parser.add_argument("--turns", type=int, default=10, help="timed steps of each process")
    options = parser.parse_args()

    from twinlens.core.system.hardware import choose_hardware

    has_bf16, trials, rows = choose_hardware().precision == "bf16", TRIALS, []
    if options.against:
        trials = [("this source", *each) for each in dict.fromkeys(t[1:] for t in TRIALS)]
    for name, work, precision in trials:
        wanted = any(part in f"{name} {work} {precision}" for part in options.names or [""])
        if not wanted or (precision == "bf16" and not has_bf16):
            continue
        words = [options.data, work, precision]
        other = (words, options.against) if options.against else ([*words, name], None)
        ours, theirs = take_turns([(words, None), other], options.turns)
        gains = sorted(slow / fast for fast, slow in zip(ours, theirs, strict=True))
        low, middle, high = statistics.quantiles(gains)
        step, gain = f"{statistics.median(ours):.2f}", f"{middle:.2f}× ({low:.2f} to {high:.2f})"
        rows.append([name, work, precision, step, gain])
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["With", "Work", "Numbers", "Seconds a step", "Speed (middle half)"], rows)


def take_turns(contenders: list[tuple[list, Path | None]], turns: int) -> list[list[float]]:
    """Each one's seconds for each step. Who goes first alternates."""
    workers = []
    for words, source in contenders:
        environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        command = [sys.executable, __file__, "worker", str(turns), *map(str, words)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen(command, env=environment, **pipes))
        workers[-1].stdout.readline()
    seconds: list[list[float]] = [[] for _ in workers]
    for turn in range(WARM_UP + turns):
        for worker, own in list(zip(workers, seconds, strict=True))[:: (-1) ** turn]:
            time.sleep(0.2)  # the other's threads spin for a moment after their work
            print(file=worker.stdin, flush=True)
            own.append(float(worker.stdout.readline()))
    for worker in workers:
        worker.communicate()
    return [own[WARM_UP:] for own in seconds]


def worker(turns: str, data: str, work: str, precision: str, without: str | None = None) -> None:
    """After each step, it prints the step's seconds and waits for a line."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    import twinlens

    if without:
        mock.patch(f"twinlens.{WITHOUT[without][0]}", WITHOUT[without][1]).start()
    started, steps = time.perf_counter(), 1 + WARM_UP + int(turns)

    def step_done(*_: object) -> None:
        nonlocal started
        print(time.perf_counter() - started, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        started = time.perf_counter()

    def pool(name: str, count: int) -> list[Path]:
        return sorted(Path(data, name, "pool").iterdir())[:count]

    register_optimizer_step_post_hook(step_done)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w") as progress:
        flags = {"out": out, "precision": precision, "steps": steps, "checkpoint_every": steps}
        with mock.patch("sys.stderr", progress):
            if work == "resnet":
                twinlens.pretrain(
                    pool("cifar10", 1280), recipe="simsiam-cifar", batch_size=128, **flags
                )
            elif work == "vit":
                twinlens.pretrain(
                    pool("flowers", 128), recipe="msn-imagenet", batch_size=8, **flags
                )
            elif work == "fit":
                twinlens.fit(pool("eurosat", 640), size=98, start_size=98, **flags)
            else:
                model, paths = twinlens.load(ENCODER, precision=precision), pool("flowers", 64)
                for _ in range(steps):
                    step_done(model.embed(paths))


if __name__ == "__main__":
    worker(*sys.argv[2:]) if sys.argv[1:2] == ["worker"] else main()
