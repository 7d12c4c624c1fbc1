"""What a folder of class folders may be instead: a data set's splits, or one level too high."""

from collections.abc import Sequence
from pathlib import Path

from twinlens.core.system.console import listed_briefly

_TRAINING = ("train", "training")
_SPLITS = (*_TRAINING, "test", "testing", "val", "valid", "validation", "dev", "eval", "holdout")


def layout_warnings(source: Path, names: Sequence[str], flag: str) -> list[str]:
    """`names` are the labelled images' paths below `source`."""
    paths = [name.split("/") for name in names]
    classes = sorted({parts[0] for parts in paths})
    inner = sorted({"/".join(parts[:2]) for parts in paths if len(parts) > 2})
    splits = [name for name in classes if _split_of(name) in _SPLITS]
    # One folder named train is a vehicle, unless class folders lie in it.
    if len(splits) > 1 or any(each.partition("/")[0] in splits for each in inner):
        wanted = [name for name in splits if (_split_of(name) in _TRAINING) != (flag == "--test")]
        return [
            f"The classes are taken to be {listed_briefly(classes)}, which look like the splits "
            f"of a data set. If the class folders lie inside, give {flag} "
            f"{source / (wanted or splits)[0]}."
        ]
    if not inner:
        return []
    return [
        f"Only the folders directly in {source} are classes. The names of deeper ones, such as "
        f"{inner[0]}, are not used; if those are the classes, give the folder that holds them."
    ]


def _split_of(folder: str) -> str:
    """Also from names such as seg_train and test_set."""
    words = folder.casefold().replace("-", "_").replace(" ", "_").split("_")
    return next((word for word in words if word.rstrip("0123456789") in _SPLITS), "").rstrip(
        "0123456789"
    )
