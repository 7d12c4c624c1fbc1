"""The page for an audit: the drawn images in their order, with no guess to sway an answer."""

from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.pages.labelling.base import RECENT, PageState, Shown
from twinlens.runs.examples import Example
from twinlens.runs.said import AUDIT_PAGE, Put


class AuditState(PageState):
    """An image's id is its place in the audit's sample."""

    role, origin = "audit", AUDIT_PAGE

    def start(self) -> None:
        self._sample = list(self.run.said.sample)
        self._skipped: set[int] = set()
        self._recent: list[int] = []
        self._chosen: int | None = None
        self._follow()

    def image_at(self, position: int) -> ImageRef | None:
        return self._sample[position] if 0 <= position < len(self._sample) else None

    def answer(self, position: int, label: str | None) -> None:
        with self.lock:
            if (image := self.image_at(position)) is None:
                raise InputError("That image is not in the audit.")
            earlier = self.run.said.audit.get(image.key)
            answer = (earlier and earlier.answer) if label is None else self._parsed(label)
            self._say(Put("audit", [Example(image, answer, earlier.group if earlier else None)]))
            self._skipped = self._skipped - {position} | ({position} if answer is None else set())
            self._recent, self._chosen = [position, *self._recent], None

    def show(self, position: int) -> None:
        self._chosen = position

    def offer_skipped_again(self) -> None:
        self._skipped = set()

    def wait(self) -> None:
        """Nothing runs in the background."""

    def view(self) -> Shown:
        with self.lock:
            closed, audit = {*self._skipped, self._chosen}, self.run.said.audit
            queue = [
                at for at, i in enumerate(self._sample) if at not in closed and i.key not in audit
            ]
            queue = queue if self._chosen is None else [self._chosen, *queue]
            return self._view(self.labels) | {
                "audit": len(self._sample),
                "current": self._shown(queue[0]) if queue else None,
                "next": queue[1] if queue[1:] else None,
                "recent": [*map(self._shown, list(dict.fromkeys(self._recent))[:RECENT])],
                "estimates": [],
                "skipped": len(self._skipped),
            }

    def _show_again(self, image: ImageRef) -> None:
        self._chosen = next(
            (at for at, each in enumerate(self._sample) if each.key == image.key), None
        )
        self._skipped, self._recent = self._skipped - {self._chosen}, self._recent[1:]

    def _shown(self, position: int) -> Shown:
        image = self._sample[position]
        given = self.run.said.audit.get(image.key)
        return {
            "id": position,
            "name": console.printable(image.name),
            "label": self._spelled(given.answer) if given else None,
            "skipped": position in self._skipped,
            "guess": None,
        }
