"""What the user said on the labelling page, and the plain table that shows it.

The table holds the run's labels with the answers laid over them. The label store knows the table's
digest, so an edit by hand is noticed, and becomes answers too.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console, destinations, replacing
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.renaming import Renaming
from twinlens.data.tables.writing import digest_of, keep_edited, write_labels
from twinlens.errors import InputError
from twinlens.runs.label_store import Answer, LabelStore, joined
from twinlens.runs.run import Run
from twinlens.runs.table_edits import Edit, read_edit

_STEPS_UNDONE_AT_MOST = 100


class Answers:
    """Reading changes no file. To change anything, hold the run's lock."""

    def __init__(self, run: Run, reading: ReadingSettings) -> None:
        self._run, self._reading = run, reading
        stored, self.tags = run.labels, run.record.question == "tags"
        self._own = {item.image.key: item for item in stored.train}
        if self.tags and not stored.answers_are_tags:  # format 4 kept those for classes
            stored = replace(stored, answers=(), undo=())
        self._answers = {
            each.image.key: each
            for each in stored.answers
            if each.stands_beside(self._own_label(each.image))
        }
        self._before, self._renames = list(stored.undo), list(stored.renames)  # step -1 stays
        self._digests = list(stored.digests)
        self._edit: Edit | None = None  # that has been taken over, and not yet written
        self.table = run.folder.path / stored.table
        self.fault: str | None = None  # why the table, as it was edited, cannot be read
        self.follow_table()

    def labels(self) -> list[LabelledImage]:
        merged = dict(self._own)
        for key, answer in self._answers.items():
            own = self._own.get(key)
            if answer.label is None:
                merged.pop(key, None)
            elif own is None or own.label != answer.label:
                merged[key] = LabelledImage(answer.image, answer.label, own.group if own else None)
        return list(merged.values())

    def with_audited(self) -> list[LabelledImage]:
        return joined(self.labels(), self.renaming.items(self._run.labels.audit))

    def given(self) -> list[Answer]:
        """Labels and skips, the oldest first."""
        return [each for each in self._answers.values() if each.label or each.skipped]

    def skipped(self) -> list[ImageRef]:
        return [each.image for each in self._answers.values() if each.skipped]

    @property
    def renaming(self) -> Renaming:
        """What the audit, the test and the promises have yet to follow."""
        steps = (Renaming(new, self.tags) for _, new in self._renames)
        return reduce(Renaming.then, steps, Renaming({}, self.tags))

    @property
    def can_undo(self) -> bool:
        return bool(self._before or self._last_step())

    @property
    def unsaved(self) -> bool:
        """Whether the run's model was made from other labels than these."""
        return set(self.labels()) != set(self._own.values()) or bool(self.renaming)

    def answer(self, image: ImageRef, label: str | None) -> None:
        """None skips the image, which keeps any label that it has."""
        with self._saving():
            kept = label or self._present(image).label
            self._step([Answer(image, kept, skipped=kept is None)])

    def relabel(self, labels: Mapping[ImageRef, str | None]) -> None:
        """Many at once, which one undo takes back. None takes a label away."""
        with self._saving():
            self._step([Answer(image, label) for image, label in labels.items()])

    def rename(self, old: str, new: str) -> None:
        with self._saving():
            renaming = Renaming({old: new}, self.tags)
            now = ((item, renaming.label(item.label)) for item in self.labels())
            step = self._step([Answer(i.image, label) for i, label in now if label != i.label])
            self._renames.append([step, renaming.new])

    def undo(self) -> list[ImageRef]:
        """The images whose answers were taken back."""
        with self._saving():
            step = self._last_step()
            undone = [each for each in self._before if each.step == step][None if step else -1 :]
            self._before = self._before[: len(self._before) - len(undone)]
            self._renames = [each for each in self._renames if each[0] != step]
            for before in undone:
                self._put(before)
                if not before.skipped and before.label == self._own_label(before.image):
                    del self._answers[before.image.key]
        return [each.image for each in undone]

    def forget_skips(self) -> None:
        with self._saving():
            for image in self.skipped():
                self._put(Answer(image))

    def save(self) -> None:
        with self._saving():
            pass

    def require_readable(self) -> None:
        if self.fault:
            raise InputError(self.fault)

    def in_store(self, store: LabelStore) -> LabelStore:
        """With the answers as they stand, and the table as it has been read."""
        answers, undo = list(self._answers.values()), self._before
        store = replace(store, answers=answers, undo=undo, renames=self._renames)
        store = replace(store, answers_are_tags=self.tags or store.answers_are_tags)
        return replace(store, table=self.table.name, digests=self._digests)

    def follow_table(self) -> bool:
        """Take over what was changed by hand. True if the table is not as it was."""
        found, self.fault = digest_of(self.table), None
        if found in self._digests:
            return False
        if found is None:  # removed, to start afresh
            self._answers, self._before, self._renames = {}, [], []
        elif self._digests == [None]:
            theirs, found = self.table, None
            self.table = destinations.first_unused(theirs.with_name("labels.csv"), start=2)
            console.say(f"{theirs} is your own, and stays as it is. The run's is {self.table}.")
        else:
            try:
                self._take(read_edit(self.table, self._run, self.labels(), self._reading))
            except InputError as error:
                self.fault = (
                    f"{self.table} was edited, and cannot be read. {error} Or delete it, to go "
                    "back to the labels of the saved model."
                )
                return False
        self._digests = [found]
        return True

    def keep_edit(self) -> None:
        """Whatever writing the table afresh would lose."""
        edit, self._edit = self._edit, None
        kept = self._run.folder.earlier_tables / "labels.csv"
        if edit and edit.has_notes:
            keep_edited(self.table, kept)
        if edit and (removed := sum(label is None for label in edit.labels.values())):
            write_labels(kept := destinations.first_unused(kept), edit.before)
            console.say(
                f"The edit of {self.table} removes {console.counted(removed, 'label')}. The "
                f"earlier labels are kept in {kept}."
            )

    def _take(self, edit: Edit) -> None:
        """It is the last word, so no undo goes back behind it."""
        keys, renaming = {image.key for image in edit.labels}, edit.renaming
        self._before = [
            replace(each, label=each.label and renaming.label(each.label))
            for each in self._before
            if each.image.key not in keys
        ]
        for image, label in edit.labels.items():
            self._put(Answer(image, label))
        if renaming or (edit.labels and self._renames):
            self._before = [] if self._renames else self._before
            self._renames = [[-1, self.renaming.then(renaming).new]]
        self._edit = edit

    def _step(self, answers: Sequence[Answer]) -> int:
        step = self._last_step() + 1
        before = [replace(self._present(each.image), step=step) for each in answers]
        oldest = step - _STEPS_UNDONE_AT_MOST
        self._before = [each for each in [*self._before, *before] if each.step > oldest]
        self._renames = [[-1 if at <= oldest else at, new] for at, new in self._renames]
        for answer in answers:
            self._put(answer)
        return step

    def _last_step(self) -> int:
        return max([0, *(each.step for each in self._before), *(at for at, _ in self._renames)])

    def _present(self, image: ImageRef) -> Answer:
        return self._answers.get(image.key, Answer(image, self._own_label(image)))

    def _own_label(self, image: ImageRef) -> str | None:
        return self._own[image.key].label if image.key in self._own else None

    def _put(self, answer: Answer) -> None:
        self._answers.pop(answer.image.key, None)
        self._answers[answer.image.key] = replace(
            answer, over=self._own_label(answer.image), step=0
        )

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """A change that cannot be written is taken back, so the page never shows one."""
        self.follow_table()
        self.require_readable()
        earlier = dict(self._answers), list(self._before), list(self._renames)
        try:
            yield
            self._write()
        except Exception:
            self._answers, self._before, self._renames = earlier
            raise

    def _write(self) -> None:
        self.keep_edit()
        store = self.in_store(self._run.labels)
        # The store goes first and knows both tables, so a crash between the two loses nothing.
        with replacing.atomic_file(self.table) as partial:
            digests = [digest_of(self.table), write_labels(partial, self.labels())]
            self._run.save_labels(replace(store, digests=digests))
        self._digests = digests[1:]
        self._run.save_labels(replace(store, digests=self._digests))
