"""PNGs with more metadata than Pillow accepts. Its limits are globals of the caller's program."""

import io
import os
import struct
import zlib
from contextlib import suppress
from typing import BinaryIO

from PIL import PngImagePlugin

_SIGNATURE_BYTES, _CHECKSUM_BYTES = 8, 4
_HEADER = struct.Struct(">I4s")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")  # any of which may hold the orientation
_BEST_COMPRESSION = 1032  # deflate's limit


def without_long_metadata(file: BinaryIO) -> BinaryIO:
    """The file itself, or a copy without the colour profile and texts that are too long."""
    dropped: list[tuple[int, int]] = []
    room = min(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY) - 1
    start = file.seek(_SIGNATURE_BYTES)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        length, kind = _HEADER.unpack(header)
        end = start + _HEADER.size + length + _CHECKSUM_BYTES
        if kind in _TEXTS or (kind == b"iCCP" and length * _BEST_COMPRESSION > room):
            size = length if length > room else _unpacked_size(kind, file.read(length), room)
            if size > room:
                dropped.append((start, end))
            else:
                room -= size
        if kind == b"IEND" or not kind.isalpha():
            break
        start = file.seek(end)
    if not dropped:
        return file
    kept, position = io.BytesIO(), 0
    for start, end in [*dropped, (file.seek(0, os.SEEK_END), 0)]:
        file.seek(position)
        kept.write(file.read(max(start - position, 0)))
        position = end
    return kept


def _unpacked_size(kind: bytes, content: bytes, most: int) -> int:
    rest = content.partition(b"\0")[2]  # after the keyword
    if kind == b"tEXt" or (kind == b"iTXt" and rest[:1] != b"\1"):
        return len(content)
    packed = rest[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else rest[1:]
    with suppress(zlib.error):
        return len(zlib.decompressobj().decompress(packed, most + 1))
    return len(content)
