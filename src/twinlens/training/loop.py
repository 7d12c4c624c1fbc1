"""The one training loop. It never asks which method it is running."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch

from twinlens.core.settings.training import LoopFlags
from twinlens.core.system import console, distributed, heap
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.batch_norm import synchronised
from twinlens.encoders.blocks import choose_attention
from twinlens.methods.base import Method, Outputs
from twinlens.model.checkpoint import SavedAs, encoder_note
from twinlens.training.acceleration import accelerated, channels_last, explained_memory
from twinlens.training.batches import BatchSource
from twinlens.training.gradients import cut_batch, forked_generators
from twinlens.training.metrics import MetricsLog, Spread, measure_spread
from twinlens.training.optimisers import Optimiser
from twinlens.training.replay import TakeStep, replayed
from twinlens.training.schedules import Plan, Rates
from twinlens.training.small_maps import small_maps_as_products
from twinlens.training.state import DeferredInterrupts, TrainingResult, TrainingState
from twinlens.training.step import Step

Observer = Callable[[int, int], Mapping[str, float] | None]
"""(steps done, steps in all) → values for that step's line of metrics, if there are any."""
Pacing = Callable[[int, int], int]
"""(steps done, steps in all) → the steps in all from now on."""

_WATCH_EVERY = 10


def train(
    method: Method,
    source: BatchSource,
    plan: Plan,
    hardware: Hardware,
    flags: LoopFlags,
    checkpoints: Path | None = None,
    metrics: Path | None = None,
    observers: Sequence[Observer] = (),
    pace: Pacing | None = None,
    saved_as: SavedAs | None = None,
    start_values: Mapping[str, float] | None = None,
) -> TrainingResult:
    """Train `method` in place, continuing from the folder `checkpoints` if it holds any.

    Every process of a job calls this. Only the first writes, and only it calls `observers` and
    `pace`. Ctrl-C and SIGTERM save, then raise KeyboardInterrupt. `start_values` are what the
    observers would have given before the first step. Without the two paths, nothing is written.
    """
    pieces = cut_batch(plan.batch_size, flags.micro_batch)
    method.check_batch(min(sum(piece.lengths) for piece in pieces))
    device = hardware.device
    method.to(device).train()
    with ExitStack() as stack:
        enter = stack.enter_context
        stack.callback(heap.give_back)
        enter(forked_generators(device))
        enter(torch.enable_grad())
        enter(channels_last(method, hardware))  # before the optimiser copies the weights' layout
        optimiser = Optimiser(method, plan.optimisation, hardware)
        state = TrainingState(method, optimiser, plan, checkpoints, encoder_note(method, saved_as))
        resumed = state.resume()
        if not resumed:
            distributed.copy_from_first(state.tensors())
        if pace is None:
            state.steps = plan.steps
        log = None
        if distributed.is_first() and metrics is not None:
            log = enter(closing(MetricsLog(metrics, state.step, flags.tensorboard)))
            if state.step == 0:
                log.plot(0, start_values or {})
        if state.step >= state.steps:
            return state.result()

        _held = heap.hold_top()
        choose_attention(method, device, hardware.dtype)
        recompute, compiled = flags.activation_checkpointing, flags.compile == "on"
        # A pass that is repeated needs its generator set in the middle of the step.
        is_one_pass = len(pieces) == distributed.count() == 1 and not recompute
        replays = flags.replay == "auto" and device.type == "cuda" and is_one_pass
        accelerate = partial(accelerated, method, source, recompute=recompute)
        enter(accelerate(compiled=compiled))
        enter(small_maps_as_products(method, hardware))
        if method.synchronised_batch_norm:
            enter(synchronised(method))
        reseeds = not method.supervised or checkpoints is not None
        ordinary = Step(method, source, pieces, optimiser, hardware, flags.seed, reseeds)
        stack.callback(ordinary.ahead.close)
        enter(explained_memory(ordinary, hardware, sum(pieces[-1].lengths)))
        interrupts = enter(DeferredInterrupts())
        if log is not None and checkpoints is not None and not resumed:
            state.save()  # so that there are good weights to go back to from the first step on
        if state.step:
            console.say(f"Continuing from step {state.step:,} of {state.steps:,}.")
        take: TakeStep = ordinary
        if replays:
            compiling = partial(accelerate, compiled=True) if flags.compile == "auto" else None
            course = replace(plan, steps=state.steps)
            take = enter(replayed(ordinary, course, state.step, compiling))
        bar = enter(console.progress("Training", state.steps, state.step))
        # Kept on the device, so that the host need not wait for each loss.
        finite = torch.ones((), dtype=torch.bool, device=device)
        last_finite_step = torch.tensor(state.step, device=device)
        waited_before = state.data_seconds - source.waiting.seconds

        while state.step < state.steps:
            started = time.perf_counter()
            rates = replace(plan, steps=state.steps).rates(state.step)
            loss, outputs, logged = take(state.step, rates)
            finite &= loss.isfinite()
            last_finite_step += finite
            state.step += 1

            # The first process decides the length and when to save. Any process may ask to stop.
            steps, due = 0, False
            if distributed.is_first():
                steps = max(pace(state.step, state.steps), state.step) if pace else state.steps
                due = state.is_due(flags.checkpoint_every)
            state.steps, save, stop = distributed.largest(steps, due, interrupts.requested)
            last = state.step == state.steps
            save = save or stop or last
            watched = state.step == 1 or state.step % _WATCH_EVERY == 0 or last
            if (watched or save or device.type == "cpu") and not finite:
                raise state.roll_back(int(last_finite_step) + 1, "The loss")
            state.seconds += time.perf_counter() - started
            state.data_seconds = source.waiting.seconds + waited_before
            if save and distributed.largest(not state.is_finite())[0]:
                raise state.roll_back(state.step, "The weights")

            spread = cache(partial(measure_spread, next(iter(outputs.values()))))
            if watched and not method.supervised:
                state.collapse.see(state.step, spread())
            if log is not None:
                observed: dict[str, float] = {}
                for observer in observers:
                    observed |= observer(state.step, state.steps) or {}
                if observed or state.step == 1 or state.step % flags.log_every == 0 or last:
                    line = _line(logged, loss, spread(), rates, state.step / plan.steps_per_epoch)
                    log.write(state.step, line | observed)
                if save and checkpoints is not None:
                    log.sync()
                    state.save()
            bar.total = state.steps
            bar.advance()
            if stop or last:
                distributed.barrier()  # nobody leaves before the checkpoint is written
            if stop:
                raise KeyboardInterrupt
    return state.result()


def _line(
    logged: Outputs, loss: torch.Tensor, spread: Spread, rates: Rates, epoch: float
) -> dict[str, float]:
    """No times are among these, so a resumed run writes the very same file."""
    return {
        "epoch": epoch,
        "loss": loss.item(),
        "output_std": spread.output_std,
        "effective_rank": spread.effective_rank,
        "lr": rates.lr,
        **{name: value.item() for name, value in logged.items()},
    }
