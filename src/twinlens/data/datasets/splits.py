"""The training, validation and test parts of an export, and which of them a flag reads."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from twinlens.errors import InputError

Split = Literal["train", "validation", "test"]
T = TypeVar("T")

# The words that Hugging Face's `datasets` takes, which cover those of CVAT and Roboflow.
_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def split_of(name: str) -> Split | None:
    """From a word of a file's, a folder's or a subset's name, as in `mnist-test.parquet`."""
    return next((_WORDS[w] for w in re.findall("[a-z]+", name.lower()) if w in _WORDS), None)


def part_for(
    flag: str, items: Sequence[T], name_of: Callable[[T], str], source: object
) -> tuple[list[T], str]:
    """--test reads the test part, or else the validation part. Other flags read the rest.

    An export of one part is read whole, since the user chose it. Also gives a notice, or "".
    """
    splits = [split_of(name_of(each)) for each in items]
    if len(found := set(splits)) < 2 or not found & {"test", "validation"}:
        return list(items), ""
    wanted: set[Split | None] = {"train", None}
    if flag == "--test":
        wanted = {"test" if "test" in found else "validation"}
    if not (chosen := [each for each, own in zip(items, splits, strict=True) if own in wanted]):
        raise InputError(
            f"{flag} {source} has only a validation and a test part, which are never taught. "
            "Give its training part, or one part alone."
        )
    read, others = (" and ".join(sorted(filter(None, s))) for s in (wanted, found - wanted))
    return chosen, f"{source}: its {read} part is read, and not the {others or 'other'} part."
