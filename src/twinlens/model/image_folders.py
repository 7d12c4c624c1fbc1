"""The folders that `predict` fills: copies of the images by class, and their maps."""

import json
import math
import re
import shutil
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from PIL import Image, PngImagePlugin

from twinlens.core.system import console, destinations, failures, storage
from twinlens.core.system.writer import HIDDEN, Writer, entries_of
from twinlens.data.datasets.formats import has_image_suffix
from twinlens.data.datasets.sources import ImageRef, as_found, digest
from twinlens.data.images.tiff import read_georeferencing
from twinlens.errors import InputError
from twinlens.model.patches.reading import SMALL_PIXELS

# Separators, and what Windows refuses: the folder may be opened on any system.
_FORBIDDEN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICE_NAMES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes
_UNFINISHED = ".twinlens-unfinished"  # a folder, which also holds the copy being made
FORMAT_VERSION = 1
_MARKER = "twinlens_map"  # a text chunk, with the version and a checksum of the pixels
_SOURCE = "twinlens_source"  # another, with the digest of the image


def require_usable_folder(folder: Path) -> None:
    """A new or empty one, or one whose sorting was interrupted."""
    with failures.explained_write_errors(folder):
        is_used = folder.exists() and (not folder.is_dir() or bool(entries_of(folder)))
        if is_used and not (folder / _UNFINISHED).is_dir():
            raise InputError(f"--sort-into {folder} is not empty. Give a new or empty folder.")


def copy_into_classes(images: Sequence[ImageRef], labels: Sequence[str], folder: Path) -> None:
    """No name can lead out of `folder`, and no copy replaces any file."""
    taken: set[str] = set()
    folders = {label: _unused(harmless(label), "", taken) for label in sorted(set(labels))}
    copies = {}
    for image, label in zip(images, labels, strict=True):
        name = PurePosixPath(harmless(PurePosixPath(image.name).name))
        copies[folder / _unused(f"{folders[label]}/{name.stem}", name.suffix, taken)] = image
    guesses = json.dumps([path.relative_to(folder).as_posix() for path in copies])
    for path in folder.glob("[!.]*/[!.]*") if (folder / _UNFINISHED).exists() else ():
        source = copies.pop(path, None) if path.is_file() else None
        if source is None or path.read_bytes() != source.read_bytes():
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
    with suppress(OSError):  # the folder above may be read-only
        (mark := unchecked_mark(folder)).parent.mkdir(exist_ok=True)
        mark.write_text(guesses, encoding="ascii")


def unchecked_mark(folder: Path) -> Path:
    """It lists where a model put the files. The folder itself holds nothing but classes."""
    return (whole := folder.resolve()).parent / HIDDEN / f"{whole.name}.unchecked"


def harmless(name: str) -> str:
    name = name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore")
    name = _FORBIDDEN.sub("_", name) or "_"
    return f"_{name}" if _DEVICE_NAMES.fullmatch(name) else name


def _unused(stem: str, suffix: str, taken: set[str]) -> str:
    name, number = stem + suffix, 1
    while _folded(name) in taken:
        number += 1
        name = f"{stem} ({number}){suffix}"
    taken.add(_folded(name))
    return name


def _folded(name: str) -> str:
    """Some file systems ignore case and the form of accents, so names must differ beyond those."""
    return unicodedata.normalize("NFC", name).casefold()


def require_apart(folder: Path, images: Sequence[Path]) -> None:
    if (inside := destinations.first_inside(images, [folder])) is not None:
        raise InputError(
            f"--maps {folder} holds the images {inside}. Give the maps a folder of their own."
        )


class MapFolder:
    def __init__(self, folder: Path, images: Sequence[ImageRef]) -> None:
        """Refuses at once to replace anything but earlier maps of the same images or files."""
        self._paths = {name: folder / own for name, own in _map_names(images).items()}
        self._writer = Writer.beside(folder)  # so that the folder holds nothing but maps
        with failures.explained_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            changed = [image for image in images if not self._check(image)]
        if changed:
            console.say(
                f"{len(changed):,} files, such as {changed[0].name}, have changed since their "
                "maps were made, which are replaced."
            )

    @contextmanager
    def writing(self) -> Iterator[Callable[[ImageRef, Image.Image], None]]:
        """Gives `write`. A small map is written while the next is made; a large one is not held."""
        behind: list[Future[None]] = []

        def write(image: ImageRef, picture: Image.Image) -> None:
            behind.append(thread.submit(self._write, image, picture))
            while len(behind) > (math.prod(picture.size) <= SMALL_PIXELS):
                behind.pop(0).result()

        with ThreadPoolExecutor(1, "twinlens-write") as thread:
            yield write
        for last in behind:
            last.result()

    def _write(self, image: ImageRef, picture: Image.Image) -> None:
        path, notes = self._paths[image.name], PngImagePlugin.PngInfo()
        notes.add_text(_MARKER, _marker_of(picture))
        notes.add_text(_SOURCE, as_found(image).contents)
        with self._writer.file(path, about=digest([image.place])) as partial:
            picture.save(partial, "PNG", pnginfo=notes, compress_level=1)
        if placed := read_georeferencing(image):
            storage.write_text(_sidecars(path)[0], placed.world_file(), self._writer.file)
            if placed.epsg:  # where GDAL, and so QGIS, looks for a PNG's coordinate system
                system = f"<PAMDataset><SRS>EPSG:{placed.epsg}</SRS></PAMDataset>\n"
                storage.write_text(_sidecars(path)[1], system, self._writer.file)

    def _check(self, image: ImageRef) -> bool:
        """False if its map is of what the file held before."""
        path, writer = self._paths[image.name], self._writer
        if not path.exists():
            theirs = [each for each in _sidecars(path) if each.exists() and not writer.is_own(each)]
            if theirs and read_georeferencing(image):
                raise _not_ours(theirs[0])
            return True
        if not writer.is_own(path):
            if writer.is_edited(path) or not _is_map(path):
                raise _not_ours(path)
            writer.adopt(path)  # it was copied here
        source = source_of_map(ImageRef(path.name, str(path)))
        if source is None or source == as_found(image).contents:
            return True
        if writer.about(path) != digest([image.place]):
            raise InputError(
                f"--maps would replace {path}, which is the map of another image named "
                f"{image.name}. Give another folder, or remove the earlier maps."
            )
        return False


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"--maps would replace {path}, which twinlens did not write, or which has been edited. "
        "Give another folder."
    )


def _sidecars(path: Path) -> tuple[Path, Path]:
    return path.with_suffix(".pgw"), path.with_name(f"{path.name}.aux.xml")


def _map_names(images: Sequence[ImageRef]) -> dict[str, str]:
    """By the images' names. None leads out of the folder, and none clash on any file system."""
    whole, stems = {}, {}
    for image in images:
        parts = re.split(r"[/\\]", image.name.replace(":", "_"))
        whole[image.name] = path = PurePosixPath(*(part for part in parts if part.strip(".")))
        stems[image.name] = str(path.with_suffix("") if has_image_suffix(path.name) else path)
    uses, taken = Counter(map(_folded, stems.values())), set[str]()
    clashing = {name: str(whole[name]) for name, stem in stems.items() if uses[_folded(stem)] > 1}
    names = {name: _unused(stem, ".png", taken) for name, stem in (stems | clashing).items()}
    if clashing:
        console.say(
            f"{len(clashing):,} images differ from another only in their suffix, which their maps "
            f"keep, as in {names[next(iter(clashing))]}."
        )
    return names


def source_of_map(file: ImageRef) -> str | None:
    """The digest of the image that it was made from. Other masks have none."""
    with suppress(OSError, SyntaxError, ValueError), file.open() as opened:
        return PngImagePlugin.PngImageFile(opened).info.get(_SOURCE)
    return None


def _is_map(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError), PngImagePlugin.PngImageFile(path) as picture:
        return _MARKER in picture.info and picture.info[_MARKER] == _marker_of(picture)
    return False


def _marker_of(picture: Image.Image) -> str:
    """People correct maps, and an editor may keep the chunk."""
    return f"{FORMAT_VERSION} {zlib.crc32(picture.tobytes()):08x}"
