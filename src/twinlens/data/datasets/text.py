"""Text files as Windows, macOS and spreadsheets save them."""

import itertools
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import chardet

from twinlens.core.settings.reading import ReadingSettings
from twinlens.errors import InputError

# With more code pages to choose from, a short table's "año" is taken for Cyrillic or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_INVISIBLE = "\x1a\ufeff\u200b\u200e\u200f\u2060\u202a\u202c"
_SPACES = " \t\r\n\v\f\xa0\u2002\u2003\u2007\u2009\u202f\u3000"
# Text that already starts with apostrophes gets one more, so that removing one is always right.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")


def read_limited(path: Path, reading: ReadingSettings) -> bytes:
    """A table's or list's bytes, within --max-table-mb. Pipes are read too."""
    try:
        with path.open("rb") as file:
            require_table_size(path, path.stat().st_size, reading)
            megabytes = iter(lambda: file.read(10**6), b"")
            content = b"".join(itertools.islice(megabytes, reading.max_table_mb + 1))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    require_table_size(path, len(content), reading)
    return content


def require_table_size(path: Path, size: int, reading: ReadingSettings) -> None:
    if size > reading.max_table_mb * 10**6:
        raise InputError(
            f"{path} holds {size / 1e6:,.1f} MB, over the limit of {reading.max_table_mb} MB. "
            "If it is the right file, raise --max-table-mb."
        )


class Text(NamedTuple):
    content: str
    is_guessed: bool
    """It is not Unicode, and nothing in a file says which code page it is in."""


def decode_text(content: bytes) -> Text | None:
    """UTF-8, UTF-16, UTF-32 or Windows-1252 text; None if the bytes are not text."""
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    try:
        # chardet names no encoding for text with an escape code, or that starts as "GIF89a.png".
        text = content.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        return None
    is_guessed = found["encoding"] == "Windows-1252" and not text.isascii()
    return None if "\0" in text else Text(text, is_guessed)  # an unfinished copy ends in zeros


def split_lines(text: str) -> list[str]:
    """Unlike str.splitlines, this leaves alone the separators that a file name may hold."""
    return re.split(r"\r\n|\r|\n", text)


def trimmed(text: str) -> str:
    """Without the spaces and invisible marks that typing and pasting leave at the ends."""
    return text.strip(_SPACES + _INVISIBLE)


def plain_path(written: str) -> str:
    """A path as typed or pasted, with "/" and without quotation marks or "file://"."""
    path = trimmed(written)
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if path.lower().startswith("file://"):
        path = re.sub(r"^(?:localhost)?(?:/(?=[A-Za-z]:))?", "", unquote(path[7:]))
    return path.replace("\\", "/")


def composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def guarded(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text
