"""All that a run knows about its labels, in one file that is written whole."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from twinlens.core.system import storage
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.marks.marks import Marks
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.renaming import Renaming

FORMAT_VERSION = 5  # 2 had no marks, 3 no audit, and 4 neither refusals nor renaming
LIKE_IMAGE = "\t"  # and a name: in place of a class, for a search from an image without a label

StoredImage = int | list[Any]
"""An id. While --overwrite replaces the manifest, it is the image's whole reference."""


@dataclass(frozen=True)
class Answer:
    image: ImageRef
    label: str | None = None  # None takes the run's label away
    skipped: bool = False
    over: str | None = None  # the run's label when this was said; any other one is newer
    step: int = 0  # in the undo history, equal for what is undone together; 0 stands alone

    def stands_beside(self, label: str | None) -> bool:
        return label in (None, self.over, self.label)


_ROWS = {
    **dict.fromkeys(("train", "of_fit", "test", "audit", "refused"), LabelledImage),
    **dict.fromkeys(("answers", "undo"), Answer),
}
_LISTS = "suggested", "last_suggested", "drawn"


@dataclass(frozen=True)
class LabelStore:
    train: Sequence[LabelledImage] = ()  # what the model was fitted on
    of_fit: Sequence[LabelledImage] = ()  # as `fit` last read them, to tell what has been edited
    test: Sequence[LabelledImage] = ()  # the last that were given
    suggested: Sequence[ImageRef] = ()  # picked by `suggest` or the page, and so no random sample
    last_suggested: Sequence[ImageRef] = ()
    last_sought: str | None = None  # the class of that list, if --like made it
    refused: Sequence[LabelledImage] = ()  # offered as that class, and passed over
    audit: Sequence[LabelledImage] = ()  # a random sample; an empty label was passed over
    audit_seems_chosen: bool = False  # and not drawn at random
    drawn: Sequence[ImageRef] = ()  # for the audit, in the order of the draw
    answers: Sequence[Answer] = ()
    """From the page, the oldest first. They outlive a refit with other labels."""
    undo: Sequence[Answer] = ()  # what each undo goes back to
    answers_are_tags: bool = False
    renames: Sequence[Sequence[Any]] = ()
    """From the page, and not yet in the model: each a step of the undo history, and a mapping."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """What `fit`'s tables call the classes that have been renamed since."""
    keys: Sequence[str] = ()  # the classes, in the order of the page's keys
    table: str = "labels.csv"  # the export, in the run folder
    digests: Sequence[str | None] = (None,)
    """What the export may be if nobody else has changed it; None for no file."""
    fingerprint: str = ""  # of the run's images when this was written

    def with_examples(
        self,
        train: Sequence[LabelledImage],
        test: Sequence[LabelledImage],
        of_fit: Sequence[LabelledImage] = (),
    ) -> Self:
        """Without new test images the earlier ones stay, and so stay fit for testing."""
        return replace(self, train=train, test=test or self.test, of_fit=of_fit or self.of_fit)

    def with_suggested(self, images: Sequence[ImageRef]) -> Self:
        by_key = {image.key: image for image in (*self.suggested, *images)}
        return replace(self, suggested=list(by_key.values()))

    def with_refused(self, images: Sequence[ImageRef], name: str) -> Self:
        new = [LabelledImage(image, name) for image in images]
        return replace(self, refused=list(dict.fromkeys([*self.refused, *new])))

    @property
    def audited(self) -> list[LabelledImage]:
        return [item for item in self.audit if item.label]

    def with_audit(self, audit: Sequence[LabelledImage]) -> Self:
        """The draw ends with the audit that it belongs to, or when another table takes over."""
        kept, drawn = _keys(audit), {image.key for image in self.drawn}
        earlier = _keys(self.for_drawing.audit)
        goes_on = kept == _keys(self.audit) or (bool(kept) and kept <= earlier | drawn)
        return replace(self, audit=audit, drawn=self.drawn if goes_on else ())

    @property
    def for_drawing(self) -> Self:
        """A draw adds to a random audit, and takes the place of any other."""
        return replace(self, audit=()) if self.audit_seems_chosen else self

    def with_audited(self, labels: Sequence[LabelledImage]) -> list[LabelledImage]:
        return joined(labels, self.audit)

    def test_beside(self, labels: Sequence[LabelledImage]) -> list[LabelledImage]:
        """Without those that have since been given as labels."""
        labelled = _keys(labels)
        return [item for item in self.test if item.image.key not in labelled]

    def kept_beside(
        self, labels: Sequence[LabelledImage], blank: Sequence[LabelledImage]
    ) -> list[LabelledImage]:
        """Answers to `suggest` are added to the labels; any other table replaces them all.

        A blank row takes back an answer that an earlier version of the same table gave.
        """
        given, awaited = _keys(labels), {image.key for image in self.suggested} - _keys(self.train)
        restated = [item for item in self.train if item.image.key in given]
        versions = {os.path.realpath(item.origin or "") for item in (*labels[:1], *restated)}
        is_one_round = len(versions) == 1 and len({item.origin for item in self.train}) > 1
        asked = self.suggested if is_one_round else self.last_suggested
        if not given <= awaited | {image.key for image in asked}:
            return []
        blanked = _keys(blank) & {image.key for image in self.suggested}
        return [
            item
            for item in self.train
            if item.image.key not in given
            and not (item.image.key in blanked and os.path.realpath(item.origin or "") in versions)
        ]

    def with_edits(self, table: Sequence[LabelledImage], tags: bool) -> list[LabelledImage]:
        """The labels, with whatever has changed in `fit`'s table since it was read."""
        before = set(self.of_fit)
        edited = Renaming(self.renamed, tags).items([i for i in table if i not in before])
        stale = _keys(edited) | (_keys(self.of_fit) - _keys(table))
        return [item for item in self.train if item.image.key not in stale] + edited

    @property
    def images(self) -> list[ImageRef]:
        items: tuple[LabelledImage | Answer, ...] = (
            *self.train,
            *self.of_fit,
            *self.test,
            *self.audit,
            *self.refused,
            *self.answers,
            *self.undo,
        )
        listed = (image for part in _LISTS for image in getattr(self, part))
        return [*(each.image for each in items), *listed]

    def write(self, path: Path, stored: Callable[[ImageRef], StoredImage | None]) -> None:
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, **vars(self)}
        marks: dict[Marks, int] = {}  # each once, though `of_fit` repeats them

        def cell(value: object) -> object:
            return marks.setdefault(value, len(marks)) if isinstance(value, Marks) else value

        for part in _ROWS:
            rows = (vars(each).values() for each in content[part])
            content[part] = [[stored(image), *map(cell, rest)] for image, *rest in rows]
        content["marks"] = [each.to_json() for each in marks]
        for part in _LISTS:
            content[part] = [stored(image) for image in content[part]]
        storage.write_text(path, json.dumps(content))

    @classmethod
    def read(cls, path: Path, image_of: Callable[[StoredImage, str], ImageRef]) -> Self:
        """`image_of` also gets the fingerprint. Empty if there is no file yet."""
        if not path.exists():
            return cls()
        content = storage.read_versioned_json(path, FORMAT_VERSION)
        del content["format_version"]
        with storage.explained_damage(path):
            of, content = (
                content["fingerprint"],
                {"audit": [], "drawn": [], "refused": []} | content,
            )
            marks = [*map(Marks.from_json, content.pop("marks", ()))]
            for part, kind in _ROWS.items():
                for row in content[part] if kind is LabelledImage else ():
                    row[4:] = [marks[at] for at in row[4:] if at is not None]
                content[part] = [kind(image_of(image, of), *rest) for image, *rest in content[part]]
            for part in _LISTS:
                content[part] = [image_of(image, of) for image in content[part]]
            content["table"] = Path(content["table"]).name
            return cls(**content)


def joined(labels: Sequence[LabelledImage], audit: Sequence[LabelledImage]) -> list[LabelledImage]:
    """The labels, and the audit's answers for other images."""
    labelled = _keys(labels)
    return [*labels, *(i for i in audit if i.label and i.image.key not in labelled)]


def _keys(labels: Sequence[LabelledImage]) -> set[str]:
    return {item.image.key for item in labels}
