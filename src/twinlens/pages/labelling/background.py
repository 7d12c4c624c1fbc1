"""Work that follows the answers without holding them up."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from twinlens.core.system import console


class Background:
    """Runs `work` in a thread whenever asked. Requests made meanwhile become one more run."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._thread = work, ThreadPoolExecutor(1, "twinlens-label")
        self._latest = self._thread.submit(lambda: None)
        self._latest.result()
        self.failure: str | None = None  # of the latest run

    @property
    def busy(self) -> bool:
        return not self._latest.done()

    def ask(self) -> None:
        if self._latest.running() or self._latest.done():  # else it has yet to start, and will do
            self._latest = self._thread.submit(self._run)

    def wait(self) -> None:
        while self.busy:
            self._latest.result()

    def _run(self) -> None:
        try:
            self._work()
            self.failure = None
        except Exception as error:  # labelling can go on, and the answers are safe
            self.failure = f"The guesses are out of date ({error!r}). Your answers are saved."
            console.warn(self.failure)
