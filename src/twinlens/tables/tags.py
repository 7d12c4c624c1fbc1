"""Labels that hold any number of tags."""

from collections.abc import Sequence

import numpy as np

TAG_SEPARATOR = ";"
NO_TAGS = TAG_SEPARATOR  # as a label, where an empty one stands for no answer


def tags_in(label: str) -> list[str]:
    return [tag for tag in label.split(TAG_SEPARATOR) if tag]


def label_marks(labels: Sequence[str], classes: Sequence[str], exclusive: bool) -> np.ndarray:
    """(labels, classes) bool: the class that each is, or the tags that it holds."""
    place = {name: at for at, name in enumerate(classes)}
    marks = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        names = [label] if exclusive else tags_in(label)
        marks[row, [place[name] for name in names if name in place]] = True
    return marks
