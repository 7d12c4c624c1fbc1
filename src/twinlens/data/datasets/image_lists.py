"""A text file that lists images, one path a line."""

# Paths are plain strings here, since a list may have a million of them.
# ruff: noqa: PTH111, PTH118, PTH120

import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats, shards, text
from twinlens.data.datasets.text import unguarded


class ImageList(NamedTuple):
    existing: list[str]
    missing: list[str]


def read_image_list(path: str, reading: ReadingSettings) -> ImageList | None:
    """Paths are taken from the list's folder, or else the working folder. None if not text."""
    decoded = text.decode_text(text.read_limited(Path(path), reading))
    if decoded is None:
        return None
    folder, listed = os.path.dirname(path), ImageList([], [])
    for line in text.split_lines(decoded.content):
        # A spreadsheet leaves delimiters after a single column.
        written = text.plain_path(unguarded(text.trimmed(line).rstrip(",;")))
        if not written:
            continue
        if existing := _existing(folder, line, written):
            listed.existing.append(existing)
        elif _is_a_path(written):
            listed.missing.append(os.path.join(folder, text.to_system(written)))
    return listed


def _existing(folder: str, line: str, written: str) -> str | None:
    spellings = [line, written, text.composed(written), unicodedata.normalize("NFD", written)]
    for base in (folder, ""):
        for spelling in dict.fromkeys(spellings):
            if "\0" not in spelling and os.path.lexists(
                path := os.path.join(base, os.path.expanduser(text.to_system(spelling)))
            ):
                return path
    return None


def _is_a_path(line: str) -> bool:
    """A heading or a comment is passed over, but a missing image must be reported."""
    if line.startswith("#"):
        return False
    words = re.split(r"[\s,;]", line)
    named = any(formats.has_image_suffix(word) or shards.is_shard(word) for word in words)
    return named or (len(words) == 1 and "/" in line)
