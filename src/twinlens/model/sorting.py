"""Copying images into a folder for each class."""

import re
import shutil
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from twinlens.core.system import console, failures
from twinlens.data.datasets.sources import ImageRef
from twinlens.errors import InputError

# Separators, and what Windows refuses: the folder may be opened on any system.
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes
_UNFINISHED = ".twinlens-unfinished"  # a folder, which also holds the copy being made


def require_usable_folder(folder: Path) -> None:
    """A new or empty one, or one whose sorting was interrupted."""
    with failures.explained_write_errors(folder):
        is_used = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
        if is_used and not (folder / _UNFINISHED).is_dir():
            raise InputError(f"--sort-into {folder} is not empty. Give a new or empty folder.")


def copy_into_classes(images: Sequence[ImageRef], labels: Sequence[str], folder: Path) -> None:
    """No name can lead out of `folder`, and no copy replaces any file."""
    taken: set[str] = set()
    folders = {label: unused(harmless(label), "", taken) for label in sorted(set(labels))}
    copies = {}
    for image, label in zip(images, labels, strict=True):
        name = PurePosixPath(harmless(PurePosixPath(image.name).name))
        copies[folder / unused(f"{folders[label]}/{name.stem}", name.suffix, taken)] = image
    for path in folder.glob("[!.]*/[!.]*") if (folder / _UNFINISHED).exists() else ():
        if (
            path not in copies
            or not path.is_file()
            or path.read_bytes() != copies.pop(path).read_bytes()
        ):
            raise InputError(
                f"--sort-into {folder} holds {path.relative_to(folder)}, which this command would "
                "not put there. Give a new or empty folder."
            )
    partial = folder / _UNFINISHED / "copy"
    with failures.explained_write_errors(folder), console.progress("Copying", len(copies)) as bar:
        partial.parent.mkdir(parents=True, exist_ok=True)
        for target, image in copies.items():
            target.parent.mkdir(exist_ok=True)
            partial.write_bytes(image.read_bytes())
            partial.rename(target)
            bar.advance()
        shutil.rmtree(partial.parent)


def harmless(name: str) -> str:
    name = name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")
    name = _FORBIDDEN.sub("_", name) or "_"
    return f"_{name}" if _DEVICE_NAMES.fullmatch(name) else name


def unused(stem: str, suffix: str, taken: set[str]) -> str:
    """Some file systems ignore case and the form of accents, so names must differ beyond those."""
    name, number = stem + suffix, 1
    while (key := unicodedata.normalize("NFC", name).casefold()) in taken:
        number += 1
        name = f"{stem} ({number}){suffix}"
    taken.add(key)
    return name
