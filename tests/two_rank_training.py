"""The runs that test_ranks.py compares between one process and two."""

import os
import signal
from contextlib import suppress

from tiny_training import METHODS, logged, record_gradients, run, tiny_method, tiny_plan

from twinlens.core.system import distributed

# name → (method, batch size, flags)
CASES = {name: (name, 16, {}) for name in METHODS} | {
    "msn, shared unevenly": ("msn", 15, {}),
    "msn, in micro-batches": ("msn", 16, {"micro_batch": 6}),
    "simclr, recomputed": ("simclr", 16, {"activation_checkpointing": True}),
}


def train_case(case, folder):
    name, batch, flags = CASES[case]
    method = tiny_method(name)
    gradients, hook = record_gradients(method)
    with hook:
        run(method, folder, tiny_plan(name, batch=batch), **flags)
    distributed.barrier()
    return {"gradients": gradients[0], "losses": logged(folder, "loss"), "end": method.state_dict()}


def train_instdisc(folder, stop_after=None):
    """Six steps. Only the last process is asked to stop."""
    method = tiny_method("instdisc")
    before_step = method.before_step

    def ask_to_stop(step, ema):
        before_step(step, ema)
        if step + 1 == stop_after and distributed.rank() == distributed.count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    method.before_step = ask_to_stop
    with suppress(KeyboardInterrupt):
        run(method, folder, tiny_plan("instdisc", 6))
    return method.state_dict()


def everything(folder):
    """Each result is a list by rank."""
    results = {case: train_case(case, folder / case) for case in CASES}
    train_instdisc(folder / "left by two", stop_after=3)
    train_instdisc(folder / "broken", stop_after=2)
    for name in ("left by one", "broken", "unbroken"):
        results[name] = train_instdisc(folder / name)

    spare = tiny_method("simsiam")
    spare.unused = tiny_method("simsiam").predictor
    paced = run(spare, folder / "paced", tiny_plan(steps=50), pace=lambda done, steps: 3)
    results["paced"] = paced.steps
    return {name: distributed.gather_objects(result) for name, result in results.items()}
