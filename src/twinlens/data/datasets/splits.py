"""The training, validation and test parts of an export, and which of them a flag reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeVar

from twinlens.core.system.console import listed_briefly
from twinlens.errors import InputError

Split = Literal["train", "validation", "test"]
T = TypeVar("T")

# Mostly the words that Hugging Face's `datasets` takes, which cover those of CVAT and Roboflow.
_STEMS: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training", "trainval"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation", "holdout"),
}
_WORDS = {w + end: split for split in _STEMS for w in _STEMS[split] for end in ("", "set", "data")}
_FILLERS = "set", "data", "split", "images", "of", "default"


class Placed(NamedTuple):
    """Where a file lies in a tree of folders."""

    part: str  # the folder's name, or "" outside any part
    folders: list[str]  # the others, from the outermost
    is_beside: bool = False  # in a folder next to the training part, such as ground_truth


def split_of(name: str) -> Split | None:
    """From any word of one name, as in `mnist-test`. `splits_of` is more careful."""
    return _first(_words(name))


def splits_of(names: Iterable[str]) -> dict[str, Split | None]:
    """For the names of an export's files, folders or subsets, which explain each other.

    A word that they all have says nothing. Without a training part, `blood-test-batch1` is a
    name like any other, though `Test`, or `cells-test` beside `cells`, is not.
    """
    words = {name: Counter(_words(name)) for name in set(names)}
    worded = [own for name, own in words.items() if name]
    common = reduce(Counter.__and__, worded) if len({*map(tuple, worded)}) > 1 else Counter()
    found = {name: _first(own - common) for name, own in words.items()}
    if "train" in found.values() or all(found.values()):
        return found
    plain = {frozenset[str](), *(frozenset(own) for n, own in words.items() if not found[n])}

    def is_clear(name: str) -> bool:
        is_folder = any(map(_is_part, name.split("/")))
        return is_folder or frozenset(words[name].keys() - _WORDS) in plain

    return {name: split if is_clear(name) else None for name, split in found.items()}


def are_alike(names: Iterable[str]) -> bool:
    """Whether only their parts differ, unlike those of `train_station` and `test_track`."""
    return len({frozenset(_words(name)).difference(_WORDS) for name in names}) == 1


def part_for(
    flag: str,
    items: Sequence[T],
    name_of: Callable[[T], str],
    source: object,
    is_answered: Callable[[T], object] = lambda _: True,
) -> tuple[list[T], str]:
    """--test reads the test part, or the validation part if only that has answers. Other flags
    read the rest. An export of one part is read whole, since the user chose it.

    Also gives a notice, or "".
    """
    names = [*map(name_of, items)]
    splits = splits_of(names)
    if len(found := set(splits.values())) < 2 or not found & {"test", "validation"}:
        return list(items), ""
    read = {name for name in splits if splits[name] in ("train", None)}
    if is_test := flag.endswith("-test"):
        answered = {name for name, each in zip(names, items, strict=True) if is_answered(each)}
        parts = ({n for n in answered if splits[n] == each} for each in ("test", "validation"))
        read = next(filter(None, parts), set())
    listed = listed_briefly(sorted(name or "the rest" for name in splits.keys() - read))
    if not read:
        lack = "no answers in a test or validation part" if is_test else "no training part"
        raise InputError(f"{flag} {source} has {lack}. Of {listed}, give one alone to use it.")
    chosen = [each for name, each in zip(names, items, strict=True) if name in read]
    own = listed_briefly(sorted(name or "the rest" for name in read))
    return chosen, f"{flag} {source}: of its parts, {own} is read, and not {listed}."


def placed(paths: Sequence[str]) -> list[Placed]:
    """Each path's outermost folder that is a part, as in `train/cat/` or `cat/train/`.

    One such name among others, as in `car/` and `train/`, is a class, unless the others' names
    come again inside it. So are `bullet_train/` and `test_tube/` among many.
    """
    folders = [tuple(path.split("/")[:-1]) for path in paths]
    children = defaultdict[tuple[str, ...], set[str]](set)
    for each in set(folders):
        for depth, name in enumerate(each):
            children[each[:depth]].add(name)
    by_depth = defaultdict[int, set[str]](set)
    for parent, names in children.items():
        by_depth[len(parent)] |= names
    # A class may lack a part, as bad/test does beside good/train.
    layers = {n for n, own in by_depth.items() if len(own) > 1 and all(map(_is_part, own))}
    parts = {}
    for parent, names in children.items():
        splits = splits_of(names)
        named = {name for name in names if splits[name]}
        inner = [children.get((*parent, name), set()) for name in named]
        are_clear = 2 * len(named) >= len(names) or any(map(_is_bare, named))
        is_set = are_clear and len({splits[name] for name in named}) > 1
        is_alone = len(names) == 1 and any(inner) and _is_bare(*names)
        if (
            is_set
            or is_alone
            or len(parent) in layers
            or any(each & (names - named) for each in inner)
        ):
            parts[parent] = splits

    def place(path: tuple[str, ...]) -> Placed:
        for depth, name in enumerate(path):
            splits = parts.get(path[:depth], {})
            if splits.get(name) and (len(splits) > 1 or depth in (0, *layers)):
                # Unpacking train.zip makes train/train/.
                is_doubled = children.get(path[: depth + 1]) == {name} and len(path) > depth + 2
                return Placed(name, [*path[:depth], *path[depth + 1 + is_doubled :]])
            if len(splits) > 1 and {"train"} < set(filter(None, splits.values())):
                return Placed("", list(path), is_beside=True)
        return Placed("", list(path))

    places = {each: place(each) for each in set(folders)}
    return [places[each] for each in folders]


def _words(name: str) -> list[str]:
    """Without numbers, and without the digests in shards' names."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\b[0-9a-f]{8,}\b", " ", name[:200]).casefold()
    name = re.sub(r"h[eo]ld[-_ ]?out", "holdout", name)
    return [word for word in re.findall(r"[^\W\d_]+", name) if word not in _FILLERS]


def _is_bare(name: str) -> bool:
    return set(_words(name)) <= _WORDS.keys()


def _is_part(name: str) -> bool:
    return bool(split_of(name)) and _is_bare(name)


def _first(words: Iterable[str]) -> Split | None:
    return next((_WORDS[word] for word in words if word in _WORDS), None)
