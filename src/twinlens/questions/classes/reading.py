"""Reading the examples of classes."""

from collections.abc import Sequence
from pathlib import Path

from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.audits import read_audit_table
from twinlens.data.tables.class_names import as_added, lookalikes
from twinlens.data.tables.labels import LabelledImage, read_labels_aloud
from twinlens.errors import InputError
from twinlens.questions.base import Asking
from twinlens.questions.classes.outcome import ClassOutcome
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.runs.fit_run import FitRun


class ClassesReading(WholeImageQuestion[ClassOutcome]):
    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return read_labels_aloud(source, images, settings, flag, blanks=True)

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = super().read_additions(source, run, settings, known)
        given = as_added([item for item in rows if item.label], known, "--add")
        if known and (new := sorted(set(self.names(given)) - set(self.names(known)))):
            console.say(f"New to the run: {listed_briefly(new)}.")
        return given + [item for item in rows if not item.label]

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_audit_table(source, run.images, settings, self.names(known))
        for warning in lookalikes(self.names(rows)):
            console.warn(warning)
        if known and (new := sorted(set(self.names(rows)) - set(self.names(known)))):
            console.warn(
                f"No label has the audit's {listed_briefly(new)}, which now counts as a class. If "
                "it is misspelt, correct it and give the table again."
            )
        return rows

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        return sorted({item.label for item in examples} - {""})

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        classes = sorted({item.label for item in examples})
        if len(classes) < 2:
            found = f"only the class {classes[0]}" if classes else "no class"
            raise InputError(
                f"The readable images in {source} have {found}, and a classifier needs at least "
                "two classes. Label some images of another class."
            )
