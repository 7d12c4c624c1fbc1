"""The page for an audit: the drawn images in their order, with no guess to sway an answer."""

from collections.abc import Callable, Iterable

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError
from twinlens.pages.labelling.base import PageState, Shown
from twinlens.questions.base import Auditable
from twinlens.runs.audit_draws import drawn_on
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.said import AUDIT_PAGE, Draw, Put
from twinlens.runs.summary import Summary


class AuditState(PageState):
    """An image's id is its place among all that were drawn, since the browser keeps pictures."""

    role, origin = "audit", AUDIT_PAGE

    def __init__(
        self,
        run: FitRun,
        reading: ReadingSettings,
        question: Auditable,
        take_edits: Callable[[], bool],
        conclude: Callable[[], Summary],
        give_way: Callable[[], None],
    ) -> None:
        """`give_way` ends an audit that cannot go on. Only a first sample is drawn unasked."""
        self._give_way = give_way
        take_edits()
        if not run.said.newer_than_audit:  # which may be a slip, that a merge would mend
            give_way()
        if not run.said.sample:
            run.log.note(_drawn(run))
        super().__init__(run, reading, question, take_edits, conclude)

    def start(self) -> None:
        self._images: list[ImageRef] = []
        self._id_of: dict[str, int] = {}
        self.offer_skipped_again()
        self._follow()

    def image_at(self, position: int) -> ImageRef | None:
        return self._images[position] if 0 <= position < len(self._images) else None

    def answer(self, position: int, label: str | None) -> None:
        """An image that is skipped keeps any answer that it has."""
        with self.lock:
            if (image := self.image_at(position)) is None or image not in self.run.said.sample:
                raise InputError("That image is not in the audit.")
            earlier = self.run.said.audit.get(image.key)
            if label is not None or not earlier:
                answer = None if label is None else self._parsed(label)
                row = Example(image, answer, earlier.group if earlier else None)
                self._say(Put("audit", [row]))
            self._chosen: int | None = None

    def draw_more(self) -> None:
        with self.lock:
            self._require_readable()
            self._give_way()
            self.run.log.note(_drawn(self.run))
            self._commit()

    def show(self, position: int) -> None:
        self._chosen = position

    def offer_skipped_again(self) -> None:
        self._skips_since = len(self.run.log.steps)

    def wait(self) -> None:
        """Nothing runs in the background."""

    def view(self) -> Shown:
        with self.lock:
            said, latest = self.run.said, self.run.log.latest_images
            awaited, newer = self._ids(said.awaited), said.newer_than_audit
            skipped = {*self._ids(latest(self.origin, self._skips_since))} & {*awaited}
            closed = {self._chosen, *skipped}
            queue = [] if newer else [at for at in awaited if at not in closed]
            queue = queue if self._chosen is None else [self._chosen, *queue]
            answered = self._ids(each.image for each in reversed(self.labels))
            listed = {*answered, *skipped}  # all of them, since no grid leads back to an answer
            recent = dict.fromkeys([*self._ids(latest(self.origin)), *answered])
            return self._view(self.labels) | {
                "audit": len(said.sample),
                "current": self._shown(queue[0], skipped) if queue else None,
                "next": queue[1] if queue[1:] else None,
                "recent": [self._shown(at, skipped) for at in recent if at in listed],
                "estimates": [],
                "skipped": len(skipped),
                "newer": newer,
                "more": 0 if awaited else len(_drawn(self.run).images) - len(said.sample),
            }

    def _follow(self) -> None:
        for image in self.run.said.sample:
            if self._id_of.setdefault(image.key, len(self._images)) == len(self._images):
                self._images.append(image)
        self._chosen = None
        super()._follow()

    def _ids(self, images: Iterable[ImageRef]) -> list[int]:
        return [self._id_of[image.key] for image in images if image.key in self._id_of]

    def _show_again(self, image: ImageRef) -> None:
        self._chosen = self._id_of.get(image.key)

    def _shown(self, position: int, skipped: set[int]) -> Shown:
        given = self.run.said.audit.get((image := self._images[position]).key)
        return self._tile(position, image, given and given.answer, position in skipped)


def _drawn(run: FitRun) -> Draw:
    return drawn_on(run.said, run.manifest.distinct, AUDIT_SIZE, None)
