"""Break real `pretrain` runs, start them again, and compare them with unbroken ones, bit for bit.

    python benchmarks/survival.py IMAGES [CHECK ...]

kill      kill -9 at random moments, with a checkpoint at every step
devices   --devices 2: Ctrl-C, then kill -9 of the second process, then of the first
torchrun  two torchrun nodes on loopback: the second node is killed, then the first
"""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

STEPS, IMAGES = 24, 100
Job = list[subprocess.Popen]


def kill_tree(process: subprocess.Popen) -> None:
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


BLOWS: dict[str, dict[str, Callable[[Job], None]]] = {
    "kill": {f"kill -9, {n} of 3": lambda job: job[0].kill() for n in (1, 2, 3)},
    "devices": {
        "Ctrl-C": lambda job: os.killpg(job[0].pid, signal.SIGINT),
        "kill -9 of process 1": lambda job: psutil.Process(job[0].pid).children()[0].kill(),
        "kill -9 of process 0": lambda job: job[0].kill(),
    },
    "torchrun": {
        "kill -9 of node 1": lambda job: kill_tree(job[1]),
        "kill -9 of node 0": lambda job: kill_tree(job[0]),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, help=f"a folder; its first {IMAGES} files are used")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="default: all")
    parser.add_argument("--recipe", default="simsiam-cifar")
    options = parser.parse_args()
    for check in set(options.checks) - set(BLOWS):
        parser.error(f"there is no check {check}")

    random.seed(0)
    images = [str(path) for path in sorted(options.images.iterdir())[:IMAGES]]
    command = ["-m", "twinlens", "pretrain", *images, "--recipe", options.recipe]
    command += f"--encoder resnet10t --batch-size 16 --steps {STEPS} --log-every 1".split()
    verdicts = [survives(check, command) for check in options.checks or BLOWS]
    sys.exit(not all(verdicts))


def survives(check: str, command: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        print(f"{check}: unbroken: {finish(start(check, command, unbroken))}", flush=True)
        for number, (name, blow) in enumerate(BLOWS[check].items(), 1):
            job = start(check, command, broken)
            while last_step(broken) < 5 * number and all(each.poll() is None for each in job):
                time.sleep(0.02)
            time.sleep(random.uniform(0, 0.4))
            family = [each for root in job for each in psutil.Process(root.pid).children(True)]
            step, struck = last_step(broken), time.monotonic()
            blow(job)
            ending = finish(job)  # its pipes close only when every process has gone
            left = [
                each.pid for each in psutil.wait_procs(family, 5)[1] if each.status() != "zombie"
            ]
            took = time.monotonic() - struck
            print(f"{check}: {name} after step {step}: over in {took:.1f} s, {ending}", flush=True)
            assert not left, f"processes {left} were left running"
        print(f"{check}: continued: {finish(start(check, command, broken))}")
        same = all(
            (unbroken / name).read_bytes() == (broken / name).read_bytes()
            for name in ("model/model.safetensors", "metrics.jsonl")
        )
    print(f"{check}: weights and metrics are {'identical' if same else 'DIFFERENT'}\n", flush=True)
    return same


def start(check: str, command: list[str], out: Path) -> Job:
    command = [*command, "--out", str(out), "--checkpoint-every", "1" if check == "kill" else "3"]
    commands = [[*command, "--devices", "2" if check == "devices" else "1"]]
    if check == "torchrun":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        launcher = (
            f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
        )
        commands = [[*launcher.split(), "--node-rank", node, *command] for node in "01"]
    return [
        subprocess.Popen(
            [sys.executable, *words],
            env={"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), **os.environ},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        for words in commands
    ]


def finish(job: Job) -> str:
    """The exit statuses, and what twinlens said about stopping or continuing."""
    lines = [line for process in job for line in process.communicate()[1].splitlines()]
    said = [line for line in lines if line.startswith(("Error", "Interrupted", "Continuing"))]
    return " ".join([f"exit status {[process.returncode for process in job]}", *said])


def last_step(run: Path) -> int:
    try:
        return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["step"]
    except (OSError, IndexError, ValueError):
        return 0


if __name__ == "__main__":
    main()
