"""Recording a step once as a CUDA graph and replaying it, so that the GPU never waits for Python.

The steps that decide whether this is safe are a rehearsal, and are undone. The run itself is then
the same whether it is replayed or not, and wherever it was resumed.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import cast

import torch
from torch import Tensor

from twinlens.core.system import console
from twinlens.errors import TwinlensError
from twinlens.methods.base import Momentum
from twinlens.training.feeding import Packet
from twinlens.training.gradients import forked_generators
from twinlens.training.schedules import Plan, Rates
from twinlens.training.snapshot import Attributes, Snapshot
from twinlens.training.step import Step, Stepped
from twinlens.training.tracing import (
    NotReplayable,
    Trace,
    UnknownStep,
    without_device_calls,
    without_host_draws,
    without_waits,
)

TakeStep = Callable[[int, Rates], Stepped]
Compiling = Callable[[], AbstractContextManager[None]]

# On an H100, compiling took so long, and then saved 27 to 44% of a replayed step.
_COMPILING_SECONDS, _COMPILING_SAVES = 25.0, 0.3
_TIMED_REPLAYS = 3
_MEMORY_NEEDED = 1.25  # times a step's: a recording cannot hand back the blocks that it has used
_TOO_LARGE = "nearly fills the memory"
_LOSS_TOLERANCE = 0.01


@contextmanager
def replayed(
    ordinary: Step, plan: Plan, first: int, compiling: Compiling | None
) -> Iterator[TakeStep]:
    """What takes the steps from `first` on: a replay if that is safe, or else `ordinary`.

    Within `compiling` the step is compiled, if that will be repaid.
    """
    take: TakeStep
    with ExitStack() as stack:
        cudnn = torch.backends.cudnn
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = True  # the shapes never change, so the fastest kernels are sought once
        try:
            if not ordinary.source.fix_shapes():
                raise NotReplayable("has images whose sizes differ too much")
            take = replay = Replay(ordinary, plan, first)
            stack.callback(replay.forget)
            with replay.rehearsal():
                replay.check()
                replay.record()
                saving = _COMPILING_SAVES * (plan.steps - first) * replay.seconds()
            if compiling and saving > _COMPILING_SECONDS:
                console.say("Compiling the step, which a run of this length repays.")
                stack.enter_context(_compiled(replay, compiling))
            # Or an observer's copy of the encoder would be compiled for its own shapes.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        except NotReplayable as reason:
            console.say(f"The step {reason}, so it is not replayed, and the GPU will be slower.")
            take = ordinary
        if take is ordinary:
            stack.close()
            torch.cuda.empty_cache()  # the rehearsal's blocks serve no other stream
        yield take


def _compiled(replay: "Replay", compiling: Compiling) -> ExitStack:
    """Records the compiled step or, if that does not pass, the plain one again."""
    try:
        with ExitStack() as stack:
            stack.enter_context(compiling())
            with replay.rehearsal():
                replay.record()
            return stack.pop_all()
    except TwinlensError:
        raise
    except Exception as error:  # the backward pass is compiled, and may fail, only as it runs
        console.say(f"The compiled step did not pass ({error!r:.200}), so it is left uncompiled.")
    with replay.rehearsal():
        replay.record()
    return ExitStack()


class Replay:
    """All that differs between steps reaches the graph in one packet, and in three rates."""

    def __init__(self, ordinary: Step, plan: Plan, first: int) -> None:
        self._ordinary, self._plan, self._first = ordinary, plan, first
        packet = ordinary.read(first)
        self._layout, self._bytes = packet.layout, packet.sent(ordinary.device)
        self._inputs, self._unknown = packet.opened(self._bytes), cast(int, UnknownStep())
        self._stream, self._copied = torch.cuda.Stream(), torch.cuda.Event()
        self._recorded: tuple[torch.cuda.CUDAGraph, Stepped] | None = None

    def __call__(self, step: int, rates: Rates) -> Stepped:
        self._copied.synchronize()  # one step waits its turn, and no more packets pile up pinned
        with self._ordinary.source.waiting:
            self._send(self._ordinary.ahead(step, 0))
        self._copied.record()
        self._ordinary.set_rates(rates)
        self._ordinary.reseed(step)  # a replay reads the generator's seed anew
        return self._replay()

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Steps on a stream of their own, as a recording needs, and undone afterwards."""
        self.forget()
        start, main = self._snapshot(), torch.cuda.current_stream()
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream), forked_generators(self._ordinary.device):
                yield
        finally:
            main.wait_stream(self._stream)
            start.restore()

    def check(self) -> None:
        """Trace two steps that are as far apart as the run's schedules go."""
        traces = Trace(), Trace()
        try:
            with torch.compiler.set_stance("force_eager"):
                ema = self._load(self._first)
                with without_device_calls():
                    self._run(ema)  # which also makes the optimiser's state, and fills caches
                attributes = Attributes(self._ordinary.method)
                for trace, step in zip(traces, (0, max(self._plan.steps - 1, 1)), strict=True):
                    ema = self._load(step)
                    with without_host_draws(), trace:
                        self._run(ema)
        except (TypeError, AttributeError, NotImplementedError) as error:
            # Code that insists on an int, or cannot be traced. Any other cause comes again.
            raise NotReplayable(f"cannot be rehearsed ({error!r})") from error
        Trace.require_like(*traces)
        for module, name in attributes.changed():
            if name != "logged":
                raise NotReplayable(f"changes {type(module).__name__}.{name} in Python")

    def record(self) -> None:
        """And compare the first replay with an ordinary step, half way through the schedules."""
        device, middle = self._ordinary.device, self._plan.steps // 2
        ema = self._load(self._first)
        self._run(ema)  # compiles, and chooses kernels
        torch.cuda.empty_cache()  # so that it next holds what one step uses
        start, _ = self._snapshot(), self._load(middle)
        with forked_generators(device, 0), without_waits():
            loss = self._run(ema).loss
        expected = self._snapshot()
        start.restore()
        used = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info(device)[0] < _MEMORY_NEEDED * used:
            raise NotReplayable(_TOO_LARGE)
        self._capture(ema)
        with forked_generators(device, 0):
            found = self._replay().loss
        if not (_is_close(found, loss) and self._snapshot().is_near(expected, start)):
            raise NotReplayable("gives other results when it is recorded")

    def seconds(self) -> float:
        """For one replay."""
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(_TIMED_REPLAYS):
            self._replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / _TIMED_REPLAYS

    def forget(self) -> None:
        """Free the graph's memory."""
        self._ordinary.method.logged.clear()
        if self._recorded is not None:
            self._recorded[0].reset()
        self._recorded = None

    def _capture(self, ema: Momentum) -> None:
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # whatever it freed on the GPU meanwhile could break the recording
        try:
            # By default, another thread's work on the GPU would break it too.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                stepped = self._run(ema)
        except torch.OutOfMemoryError as error:  # torch's own, which spoils nothing
            raise NotReplayable(_TOO_LARGE) from error
        except RuntimeError as error:
            raise TwinlensError(
                f"The step could not be recorded ({error!r:.200}). Nothing is lost. "
                "Repeat the command in a new process, with --compile off or --replay off."
            ) from error
        finally:
            if collects:
                gc.enable()
        self._recorded = graph, stepped

    def _replay(self) -> Stepped:
        assert self._recorded is not None
        graph, stepped = self._recorded
        graph.replay()
        return stepped

    def _load(self, step: int) -> Momentum:
        self._send(self._ordinary.read(step))
        return self._ordinary.set_rates(self._plan.rates(step))

    def _send(self, packet: Packet) -> None:
        if packet.layout != self._layout:
            raise NotReplayable("has a shape that changes")
        self._bytes.copy_(packet.bytes, non_blocking=True)

    def _run(self, ema: Momentum) -> Stepped:
        source, step = self._ordinary.source, self._unknown
        return self._ordinary.run(step, ema, lambda _: source.batch(self._inputs, step))

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._ordinary.method, self._ordinary.optimiser)


def _is_close(first: Tensor, second: Tensor) -> bool:
    return bool(torch.isclose(first, second, _LOSS_TOLERANCE, _LOSS_TOLERANCE))
