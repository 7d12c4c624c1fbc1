"""The page for an audit: the drawn images in their order, with no guess to sway an answer."""

from collections.abc import Callable
from pathlib import Path

from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.suggest import AUDIT_SIZE
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage, NoLabels
from twinlens.data.tables.writing import digest_of, keep_edited, write_labels
from twinlens.errors import InputError
from twinlens.pages.labelling.base import RECENT, PageState, Shown
from twinlens.runs.audit_draws import awaited, with_draw
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Summary


class AuditState(PageState):
    """An image's id is its id in the run.

    The answers live in the table alone, which is written before the page moves on.
    """

    def __init__(
        self, run: FitRun, settings: RefitSettings, refit_run: Callable[[], Summary]
    ) -> None:
        """`refit_run` gives the table to refit."""
        super().__init__(run, settings)
        self._settings, self._refit_run = settings, refit_run
        if not awaited(run.labels):
            run.save_labels(with_draw(run.labels, run.manifest.own, AUDIT_SIZE, None))
        elif not run.labels.drawn:  # what a table of the user's own passed over
            run.save_labels(with_draw(run.labels, run.manifest.own, 0, None))
        self._drawn = [run.manifest.own_id[image.key] for image in run.labels.drawn]
        self._label_of = self._saved()
        self._skipped: list[int] = []
        self._undo: list[tuple[int, str | None]] = []
        self._chosen: int | None = None
        self._digest: str | None = None
        self.follow_table()
        self._write(self._label_of)

    @property
    def table(self) -> Path:
        return self.run.folder.audit

    def image_at(self, position: int) -> ImageRef | None:
        return self._image_at(position) if position in self._drawn else None

    def answer(self, position: int, label: str | None) -> None:
        with self.lock:
            if position not in self._drawn:
                raise InputError("That image is not in the audit.")
            self.follow_table()
            before = self._label_of.get(position)
            if label is not None:
                self._write(self._label_of | {position: self._spelled(label)})
            self._skipped = [each for each in self._skipped if each != position]
            self._skipped += [position] * (position not in self._label_of)
            self._undo, self._chosen = [*self._undo, (position, before)], None

    def undo(self) -> None:
        with self.lock:
            if self._undo:
                self.follow_table()
                position, before = self._undo[-1]
                others = {at: label for at, label in self._label_of.items() if at != position}
                self._write(others | ({position: before} if before else {}))
                self._skipped = [each for each in self._skipped if each != position]
                self._undo, self._chosen = self._undo[:-1], position

    def show(self, position: int) -> None:
        self._chosen = position if position in self._drawn else None

    def offer_skipped_again(self) -> None:
        self._skipped = []

    def labels(self) -> list[LabelledImage]:
        return [LabelledImage(self._image_at(at), label) for at, label in self._label_of.items()]

    @property
    def can_save(self) -> bool:
        given = [*self.run.labels.train, *self.labels()]
        kinds = {item.label for item in given} if self.tags else self.question.names(given)
        return self._label_of != self._saved() and len(kinds) > 1

    def save_model(self) -> None:
        with self.lock:
            self.follow_table()
            self.summary, self._undo = self._refit_run(), []

    def wait(self) -> None:
        """Nothing runs in the background."""

    def view(self) -> Shown:
        with self.lock:
            closed = {*self._label_of, *self._skipped, self._chosen}
            queue = [at for at in self._drawn if at not in closed]
            queue = queue if self._chosen is None else [self._chosen, *queue]
            recent = list(dict.fromkeys(at for at, _ in reversed(self._undo)))[:RECENT]
            return self._view(self._label_of.values()) | {
                "audit": len(self._drawn),
                "current": self._shown(queue[0]) if queue else None,
                "next": queue[1] if queue[1:] else None,
                "recent": [*map(self._shown, recent)],
                "estimates": [],
                "labels": len(self._label_of),
                "skipped": len(self._skipped),
                "can_undo": bool(self._undo),
            }

    def _image_at(self, position: int) -> ImageRef:
        return self.run.manifest.entries[position].image

    def _shown(self, position: int) -> Shown:
        name = console.printable(self._image_at(position).name)
        label, skipped = self._label_of.get(position), position in self._skipped
        return {"id": position, "name": name, "label": label, "skipped": skipped, "guess": None}

    def _saved(self) -> dict[int, str]:
        audited = self.run.labels.for_drawing.audited
        own = ((self.run.manifest.own_id[i.image.key], i.label) for i in audited)
        drawn = set(self._drawn)
        return {position: label for position, label in own if position in drawn}

    def follow_table(self) -> None:
        """Answers from an earlier page, and edits by hand. Whatever else it holds is kept aside."""
        if (digest := digest_of(self.table)) in (self._digest, None):
            return
        run, drawn = self.run, set(self._drawn)
        known = run.labels.with_audited(run.labels.train)
        try:
            rows = self.question.read_audit(self.table, run, self._settings, known)
        except NoLabels:
            return
        found = {run.manifest.own_id.get(item.image.key, -1): item.label for item in rows}
        if any(label for at, label in found.items() if at not in drawn):
            keep_edited(self.table, run.folder.earlier_tables / self.table.name)
        merged = self._label_of | {at: label for at, label in found.items() if at in drawn}
        self._hold({at: label for at, label in merged.items() if label}, digest)

    def _write(self, label_of: dict[int, str]) -> None:
        rows = [LabelledImage(self._image_at(at), label_of.get(at, "")) for at in self._drawn]
        self._hold(label_of, write_labels(self.table, rows))

    def _hold(self, label_of: dict[int, str], digest: str | None) -> None:
        self._label_of, self._digest, store = label_of, digest, self.run.labels
        self._note_change(self.question.names([*store.with_audited(store.train), *self.labels()]))
