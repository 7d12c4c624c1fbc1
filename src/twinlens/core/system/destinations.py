"""Whether an --out may be written. This is found out before the work, not after it."""

import filecmp
import functools
import glob
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from twinlens.core.settings.values import PathLike
from twinlens.core.system import failures, replacing
from twinlens.errors import InputError


def require_replaceable(
    out: Path,
    is_earlier_result: Callable[[Path], bool],
    inputs: Iterable[PathLike],
    flag: str = "--out",
) -> None:
    """Only an empty file or an earlier result of the same kind is replaced, and no input."""
    with failures.explained_write_errors(out):
        if out.is_dir():
            raise InputError(f"{flag} {out} is a folder. Give the name of a file.")
        if replacing.is_stream(out):
            return
        require_no_input(out, inputs, flag)
        if out.exists() and out.stat().st_size and not is_earlier_result(out):
            raise InputError(f"{flag} {out} exists, and holds something else. Choose another name.")
        if out.exists() and not os.access(out, os.W_OK):
            raise InputError(f"{flag} {out} is read-only. Choose another name.")
        folder = Path(os.path.realpath(out)).parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    replacing.require_not_held([out])


def require_no_input(out: Path, inputs: Iterable[PathLike], flag: str = "--out") -> None:
    for each in inputs:
        if first_inside([out], [each]) is not None:
            raise InputError(
                f"{flag} {out} would replace {each}, which is an input or a part of the run. "
                "Choose another name."
            )


def first_inside(paths: Iterable[PathLike], places: Iterable[PathLike]) -> PathLike | None:
    """The first that is one of `places` or lies below one, under any spelling. None need exist."""
    identity = functools.cache(_identity)  # a shell's thousands of paths share their folders
    outer = {identity(_real(place)) for place in places}
    for path in paths:
        real = _real(path)
        if any(identity(each) in outer for each in (real, *real.parents)):
            return path
    return None


def is_same(first: PathLike, second: PathLike) -> bool:
    with suppress(OSError, ValueError):
        return _identity(_real(first)) == _identity(_real(second))
    return os.path.normpath(first) == os.path.normpath(second)


def first_unused(path: Path, start: int = 1) -> Path:
    """For labels.csv, the first of labels-1.csv, labels-2.csv and so on that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(start))
    return next(each for each in numbered if not os.path.lexists(each))


def has_copy(path: Path, usual: Path) -> bool:
    """Whether another file that `first_unused` has named for `usual` holds the same bytes."""
    numbered = usual.parent.glob(f"{glob.escape(usual.stem)}-*")
    return any(each != path and filecmp.cmp(each, path, shallow=False) for each in numbered)


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _identity(real: Path) -> tuple[int, int] | str:
    with suppress(OSError, ValueError):
        found = real.stat()
        if found.st_ino:  # on Windows, WebDAV and some cloud drives give every file 0
            return found.st_dev, found.st_ino
    return os.path.normcase(real)
