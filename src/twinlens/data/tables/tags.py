"""Labels that hold any number of tags."""

from collections.abc import Iterable, Sequence

import numpy as np

TAG_SEPARATOR = ";"
NO_TAGS = TAG_SEPARATOR  # as a label, where an empty one stands for no answer
NONE = "none"  # the same, as people write it
UNSURE = "?"  # after a tag, if it is not known whether it applies


def tags_in(label: str) -> list[str]:
    return [tag for tag in label.split(TAG_SEPARATOR) if tag]


def names_in(label: str, tags: bool) -> list[str]:
    """The tags that it holds, or the class that it is."""
    return tags_in(label) if tags else [label]


def joined_tags(tags: Iterable[str]) -> str:
    """Each set of tags has one spelling."""
    kept = {tag.strip() for tag in tags if tag.strip().casefold() not in ("", NONE)}
    return TAG_SEPARATOR.join(sorted(kept)) or NO_TAGS


def label_marks(labels: Sequence[str], classes: Sequence[str], exclusive: bool) -> np.ndarray:
    """(labels, classes) bool: the class that each is, or the tags that it holds."""
    place = {name: at for at, name in enumerate(classes)}
    marks = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        names = names_in(label, not exclusive)
        marks[row, [place[name] for name in names if name in place]] = True
    return marks
