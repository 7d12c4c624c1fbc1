"""Replacing files and folders so that a crash leaves the old contents or the new.

The new contents are written beside the old, under a hidden name, and then renamed. A link is
followed, so that it stays a link.
"""

import json
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil

from twinlens.core.system import console
from twinlens.core.system.failures import explained_write_errors
from twinlens.errors import TwinlensError

_PARTIAL = re.compile(r"\..*?(?:\.(\d{1,9})-\d+)?\.partial", re.DOTALL)  # with its writer's id
_JOURNAL = ".replacing.json"
_LONGEST_NAME = 50  # characters of a name that its hidden sibling repeats
_WAITS = (0.05, 0.2, 0.75)  # seconds; a virus scanner holds a new file for a moment

Opener = Callable[[Path], AbstractContextManager[Path]]
"""`atomic_file` or `atomic_folder` for what only twinlens opens, and a `Writer`'s for the rest."""

# Within `together`: each of its paths, and the new contents that wait to replace it.
_held_back: ContextVar[dict[Path, Path | None] | None] = ContextVar("held_back", default=None)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which replaces `path` if the block finishes."""
    with explained_write_errors(path):
        if is_stream(path):
            yield path
            return
        with _beside(path) as partial:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            with suppress(OSError):  # a private file stays private
                shutil.copymode(path, partial)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty scratch folder, whose files replace those of `path` if the block finishes.

    Whatever else lies in `path` stays.
    """
    with explained_write_errors(path):
        if (previous := whole_folder(path)) != path:
            previous.rename(_real(path))
        with _beside(path) as partial:
            partial.mkdir()
            yield partial
            new = [each.name for each in partial.iterdir()]

            def replaced(at: str, _names: list[str]) -> list[str]:
                return new if Path(at) == path else []

            if path.is_dir():
                shutil.copytree(path, partial, symlinks=True, ignore=replaced, dirs_exist_ok=True)


@contextmanager
def together(paths: Sequence[Path], folder: Path) -> Iterator[None]:
    """Of these paths in `folder`, all that the block writes are replaced, or none.

    A crash among the last renames leaves a journal, from which `finish` completes them.
    """
    finish(folder)
    journal = folder / _JOURNAL
    waiting: dict[Path, Path | None] = dict.fromkeys(paths)
    token = _held_back.set(waiting)
    try:
        yield
        require_not_held(paths)
        names = {path.name: partial.name for path, partial in waiting.items() if partial}
        with atomic_file(journal) as partial:
            partial.write_text(json.dumps(names), encoding="ascii")
    except BaseException:
        for abandoned in filter(None, [] if journal.exists() else waiting.values()):
            _remove(abandoned)
        raise
    finally:
        _held_back.reset(token)
    finish(folder)


def is_unfinished(folder: Path) -> bool:
    return (folder / _JOURNAL).exists()


def warn_if_unfinished(folder: Path) -> None:
    if is_unfinished(folder):
        console.warn(
            f"A command was interrupted while it replaced the results in {folder}, so they may "
            "disagree. Repeat that command."
        )


def finish(folder: Path) -> None:
    if not (journal := folder / _JOURNAL).exists():
        return
    with explained_write_errors(folder):
        for name, partial_name in json.loads(journal.read_bytes()).items():
            path = journal.with_name(name)
            if (partial := _real(path).with_name(partial_name)).exists():
                _put_in_place(partial, path)
        journal.unlink()


def require_not_held(paths: Sequence[Path]) -> None:
    """Renaming a file to itself changes nothing, and fails where replacing it would."""
    for path in filter(Path.is_file, paths):
        with explained_write_errors(path):
            _rename(_real(path), _real(path), path)


def remove_abandoned(folder: Path) -> None:
    """The scratch files of processes that were killed."""
    with suppress(OSError):
        for path in list(folder.iterdir()):
            found = _PARTIAL.fullmatch(path.name)
            if found and not (found[1] and psutil.pid_exists(int(found[1]))):
                _remove(path)


def whole_folder(path: Path) -> Path:
    """`path`, or its old contents if a crash fell between the two renames of `atomic_folder`."""
    previous = _previous(path)
    return previous if previous.is_dir() and not path.exists() else path


def is_stream(path: Path) -> bool:
    """A pipe or a device, which is written through."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    real, writer = _real(path), f"{os.getpid()}-{threading.get_native_id()}"
    partial = real.with_name(f".{real.name[:_LONGEST_NAME]}.{writer}.partial")
    real.parent.mkdir(parents=True, exist_ok=True)
    _remove(partial)
    try:
        yield partial
        if path in (waiting := _held_back.get() or {}):
            waiting[path] = partial
        else:
            _put_in_place(partial, path)
    except BaseException:
        _remove(partial)
        raise


def _put_in_place(partial: Path, path: Path) -> None:
    real, previous = _real(path), _previous(path)
    if not partial.is_dir():
        _rename(partial, real, path)
        return
    if real.exists():
        _remove(previous)
        _rename(real, previous, path)
    _rename(partial, real, path)
    _remove(previous)


def _rename(source: Path, target: Path, shown: Path) -> None:
    for wait in (*_WAITS, None):
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if not os.access(target.parent, os.W_OK):
                raise
            if wait is None:
                raise TwinlensError(
                    f"Cannot replace {shown}: another program, such as Excel, has it open, or it "
                    "is read-only. Close it, and repeat the command."
                ) from error
            time.sleep(wait)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _previous(path: Path) -> Path:
    real = _real(path)
    return real.parent / f".{real.name}.previous"
