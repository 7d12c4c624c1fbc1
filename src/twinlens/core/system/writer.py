"""The one writer of the files that people see: tables, maps, pages, models and cards.

It notes the digest of each in a hidden folder beside them. So it can tell its own file from one
that was edited or put there since, which it never replaces or deletes without keeping a copy.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from twinlens.core.system import console, destinations, replacing
from twinlens.errors import InputError

HIDDEN = ".twinlens"
_SPARE_LINES = 200  # outdated ones, above which the ledger is written anew


class _Note(NamedTuple):
    digests: list[str]  # the new contents, and those that a crash would leave in their place
    about: str


class Writer:
    def __init__(self, folder: Path, kept_in: Path | None = None) -> None:
        """For files below `folder`. Copies go to `kept_in`, or else beside the originals."""
        self._folder, self._kept_in = folder, kept_in
        self.ledger = folder / HIDDEN / "written.jsonl"
        self._lines = 0

    @classmethod
    def beside(cls, out: Path) -> Self:
        return cls(Path(os.path.realpath(out)).parent)

    def is_own(self, path: Path) -> bool:
        digests = self._note_of(path).digests
        return bool(digests) and digest_of(path) in digests

    def is_edited(self, path: Path) -> bool:
        return bool(self._note_of(path).digests) and path.is_file() and not self.is_own(path)

    def about(self, path: Path) -> str:
        """What was noted with the file."""
        return self._note_of(path).about

    def paths(self) -> list[Path]:
        """Of all that it has written, whatever they hold now."""
        return [self._folder / name for name in self._notes]

    @contextmanager
    def file(self, path: Path, about: str = "") -> Iterator[Path]:
        """Yield a scratch path to write, which replaces `path` if the block finishes."""
        with replacing.atomic_file(path) as partial:
            yield partial
            if not replacing.is_stream(path):
                self._make_way(path, partial, about)

    @contextmanager
    def folder(self, path: Path) -> Iterator[Path]:
        """Yield an empty scratch folder, whose files replace those of `path` in one step."""
        with replacing.atomic_folder(path) as partial:
            yield partial
            for each in partial.iterdir():
                self._make_way(path / each.name, each, "")

    def adopt(self, path: Path) -> None:
        """A file that is known by other means to be as twinlens wrote it."""
        self._note(path, _Note([digest_of(path) or ""], ""))

    def release(self, path: Path) -> None:
        """Before it is written line by line, or removed by its name. Only a known edit is kept."""
        if self.is_edited(path):
            self.keep(path)
        if self._note_of(path).digests:  # whatever comes later is not its own, even the same bytes
            self._note(path, _Note([], ""))

    def remove(self, path: Path) -> None:
        self.keep(path)
        path.unlink(missing_ok=True)
        self.release(path)

    def keep(self, path: Path) -> None:
        """Copy it aside, unless it is empty, or as it was written, or has such a copy."""
        if not path.is_file() or not path.stat().st_size or self.is_own(path):
            return
        top, *rest = (name := Path(self._name(path))).parts
        marked = Path(top).with_stem(f"{Path(top).stem}-edited")
        usual = self._kept_in / name if self._kept_in else self._folder.joinpath(marked, *rest)
        if destinations.has_copy(path, usual):
            return
        with replacing.atomic_file(copy := destinations.first_unused(usual)) as partial:
            shutil.copyfile(path, partial)
            with suppress(OSError):  # a private file's copy is private
                shutil.copymode(path, partial)
        fate = "was edited" if self._note_of(path).digests else "may hold your own work"
        console.say(f"{path} {fate}. Before it is replaced, a copy is kept in {copy}.")

    def _make_way(self, path: Path, new: Path, about: str) -> None:
        digest, old = digest_of(new) or "", digest_of(path)
        earlier = self._note_of(path).digests
        if old not in (None, digest, *earlier):
            self.keep(path)
        self._note(path, _Note([digest, *(each for each in earlier if each == old)], about))

    def _note(self, path: Path, note: _Note) -> None:
        self._notes[name := self._name(path)] = note
        self._lines += 1
        is_long = self._lines > 2 * len(self._notes) + _SPARE_LINES
        notes = self._notes if is_long else {name: note}
        # Each entry begins its line, so that one that a crash cut short spoils no other.
        text = "".join(f"\n{json.dumps([name, *note])}" for name, note in notes.items())
        with suppress(OSError):  # a note that is lost costs a needless copy, and no more
            self.ledger.parent.mkdir(exist_ok=True)
            with self.ledger.open("w" if is_long else "a", encoding="ascii") as file:
                file.write(text)
        self._lines = len(notes) if is_long else self._lines

    @cached_property
    def _notes(self) -> dict[str, _Note]:
        notes = {}
        with suppress(OSError):
            self._lines = len(lines := self.ledger.read_bytes().splitlines())
            for line in lines:
                with suppress(ValueError, TypeError):
                    name, digests, about = json.loads(line)
                    notes[str(name)] = _Note([*digests], about)
        return notes

    def _name(self, path: Path) -> str:
        with suppress(ValueError):
            return path.relative_to(self._folder).as_posix()
        return Path(os.path.relpath(os.path.realpath(path), self._folder)).as_posix()

    def _note_of(self, path: Path) -> _Note:
        return self._notes.get(self._name(path), _Note([], ""))


def digest_of(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def entries_of(folder: Path) -> list[Path]:
    """Without the hidden ones, which outlive `rm *`, and which Finder and Git leave there."""
    return [each for each in folder.iterdir() if not each.name.startswith(".")]


def require_unedited(out: Path) -> None:
    """Of a folder that is handed on whole, where a copy under another name would be of no use."""
    writer = Writer.beside(out)
    for path in filter(writer.is_edited, entries_of(out) if out.is_dir() else ()):
        raise InputError(
            f"{path} was edited, and would be replaced. Move it away, or choose another --out."
        )
