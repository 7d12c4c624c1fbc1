"""Telling images from other files: by their first bytes, and by their names."""

import re
from contextlib import suppress
from pathlib import Path

HEAD_BYTES = 64

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "AVIF": rb"....ftyp(?:avi[fs]|m(?:if|sf)1(?:....){1,8}avi[fs])",
    "HEIC": rb"....ftyp(?:he[iv][cxms]|m(?:if|sf)1)",
    "JPEG 2000": rb"\x00\x00\x00\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "PNM": rb"P[1-6f]\s+(?:#|\d+\s+\d)",
}
_FORMATS = list(_SIGNATURES)
_SIGNATURE = re.compile(b"|".join(b"(%s)" % each for each in _SIGNATURES.values()), re.DOTALL)

# Pictures that twinlens cannot show as a viewer does. They are reported, not passed over.
# Most camera raw files are TIFFs whose first page is only a small preview.
_RAW = {"arw", "cr2", "cr3", "dng", "nef", "nrw", "orf", "pef", "raf", "rw2", "srw"}
_FOREIGN = {"czi", "dcm", "exr", "jxl", "lif", "nd2"}
_IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "tif", "tiff", "webp", "gif", "bmp"),
    *("avif", "avifs", "heic", "heif", "hif", "jp2", "j2k", "jpx", "jpf"),
    *("pbm", "pgm", "ppm", "pnm", "pfm"),
    *_RAW,
    *_FOREIGN,
}
_SYSTEM_NAMES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found"),
}


def format_of(head: bytes) -> str | None:
    """The image format that starts with these bytes."""
    found = _SIGNATURE.match(head)
    return _FORMATS[found.lastindex - 1] if found and found.lastindex else None


def suffix_of(name: str) -> str:
    """The extension in lower case, without its dot."""
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def has_image_suffix(name: str) -> bool:
    return suffix_of(name) in _IMAGE_SUFFIXES


def is_image_file(path: str, name: str) -> bool:
    """By its name, so that a broken image is reported, or else by its first bytes."""
    if has_image_suffix(name):
        return True
    with suppress(OSError):
        if Path(path).is_file():  # opening a pipe would wait
            with Path(path).open("rb", buffering=0) as file:
                return format_of(file.read(HEAD_BYTES)) is not None
    return False


def is_clutter(name: str) -> bool:
    """Whether one part of a path is hidden, a system's own, or a GeoTIFF's overview or mask."""
    lower = name.lower()
    return lower.startswith(".") or lower in _SYSTEM_NAMES or lower.endswith((".ovr", ".msk"))


def unsupported_reason(name: str) -> str | None:
    suffix = suffix_of(name)
    if suffix in _RAW:
        return "camera raw files are not read; export it as JPEG or TIFF"
    if suffix in _FOREIGN:
        return f".{suffix} files are not read; export it as PNG or TIFF"
    return None


def describe_non_image(head: bytes) -> str:
    """Why a file that starts with these bytes is no image."""
    if not head:
        return "the file is empty"
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if text.startswith((b"<!doctype html", b"<html", b"<head", b"<body")):
        return "it is an HTML page, not an image"
    if text.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not an image; run git lfs pull"
    if not head.strip(b"\x00"):
        return "it starts with zeros, as an unfinished copy does"
    return "it is not an image in a known format"
