"""Reading the examples of tags."""

from collections.abc import Sequence
from pathlib import Path

from twinlens.core.settings.values import Images
from twinlens.core.system import console
from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.tables.audits import read_audit_table
from twinlens.data.tables.class_names import lookalikes
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.tags import NONE
from twinlens.errors import InputError
from twinlens.questions.base import Asking
from twinlens.questions.shared.whole_image import WholeImageQuestion
from twinlens.questions.tags.examples import as_tags, read_tags, require_single_tags, tags_of
from twinlens.questions.tags.outcome import TagOutcome
from twinlens.runs.fit_run import FitRun


class TagsReading(WholeImageQuestion[TagOutcome]):
    def source(self, settings: Asking) -> Images | None:
        return settings.labels if settings.tags else None

    def read_examples(
        self, source: Path, images: ImageSet, settings: Asking, flag: str
    ) -> list[LabelledImage]:
        return read_tags(source, images, settings, flag)

    def read_again(self, source: Path, run: FitRun, settings: Asking) -> list[LabelledImage]:
        asked = {image.key for image in run.labels.suggested}
        return read_tags(source, run.images, settings, "--labels", lambda i: i.key in asked)

    def read_additions(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_tags(source, run.images, settings, "--add", lambda _: True)
        if known and (new := sorted(set(tags_of(rows)) - set(tags_of(known)))):
            require_single_tags(new, tags_of(known), source)
            console.warn(
                f"{listed_briefly(new)} is new to the run, whose other labels count as lacking it. "
                "Correct those that have it."
            )
        return rows

    def read_audit(
        self, source: Path, run: FitRun, settings: Asking, known: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_audit_table(source, run.images, settings, tags_of(known), tags=True)
        rows = as_tags(rows, source, "--audit")
        for warning in lookalikes(tags_of(rows)):
            console.warn(warning)
        if not all(item.label for item in rows):
            console.say(f"An empty row is no answer. Write {NONE} where no tag applies.")
        if new := sorted(set(tags_of(rows)) - set(tags_of(known))):
            console.warn(
                f"No label has the audit's {listed_briefly(new)}, which now counts as a tag."
            )
        return rows

    def read_test(
        self, source: Path, images: ImageSet, settings: Asking, train: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        rows = read_tags(source, images, settings, "--test")
        if new := sorted(set(tags_of(rows)) - set(tags_of(train))):
            console.warn(f"No label has the test's {listed_briefly(new)}, which is not scored.")
        return rows

    def names(self, examples: Sequence[LabelledImage]) -> list[str]:
        return tags_of(examples)

    def require_enough(self, examples: Sequence[LabelledImage], source: object) -> None:
        if len({item.label for item in examples}) < 2:
            raise InputError(
                f"The readable images in {source} all have the same tags, so there is nothing to "
                "learn. Add images with other tags, or with none."
            )

    def after_suggesting(self, run: FitRun, table: str) -> tuple[str, list[str]]:
        return f"Fill in their tags, joined by semicolons, or {NONE}", ["--add", table]
