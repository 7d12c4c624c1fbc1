"""The folder of `predict --maps`."""

import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image, PngImagePlugin

from twinlens.core.system import console, destinations, failures, replacing, storage
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.datasets.text import to_system
from twinlens.data.images.tiff import read_georeferencing
from twinlens.errors import InputError
from twinlens.model.sorting import unused

FORMAT_VERSION = 1
_MARKER = "twinlens_map"  # a text chunk, with the version and a checksum of the pixels


def require_apart(folder: Path, images: Sequence[Path]) -> None:
    if (inside := destinations.first_inside(images, [folder])) is not None:
        raise InputError(
            f"--maps {folder} holds the images {inside}. Give the maps a folder of their own."
        )
    if destinations.first_inside([folder], images) is not None:
        console.warn(
            f"{folder} lies among the images, so other commands will take the maps for some."
        )


class MapFolder:
    def __init__(self, folder: Path, images: Sequence[ImageRef]) -> None:
        """Refuses at once to replace anything but earlier maps."""
        self._paths = {
            i.name: folder / to_system(n) for i, n in zip(images, _names(images), strict=True)
        }
        with failures.explained_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for image in images:
                path = self._paths[image.name]
                if path.exists():
                    theirs = None if _is_map(path) else path
                else:
                    beside = filter(Path.exists, _sidecars(path))
                    theirs = next((each for each in beside if read_georeferencing(image)), None)
                if theirs:
                    raise InputError(
                        f"--maps would replace {theirs}, which twinlens did not write, or which "
                        "has been edited. Give another folder."
                    )

    def write(self, image: ImageRef, picture: Image.Image) -> None:
        path, notes = self._paths[image.name], PngImagePlugin.PngInfo()
        notes.add_text(_MARKER, _marker_of(picture))
        with replacing.atomic_file(path) as partial:
            picture.save(partial, "PNG", pnginfo=notes, compress_level=1)
        if placed := read_georeferencing(image):
            storage.write_text(_sidecars(path)[0], placed.world_file())
            if placed.epsg:  # where GDAL, and so QGIS, looks for a PNG's coordinate system
                system = f"<PAMDataset><SRS>EPSG:{placed.epsg}</SRS></PAMDataset>\n"
                storage.write_text(_sidecars(path)[1], system)


def _sidecars(path: Path) -> tuple[Path, Path]:
    return path.with_suffix(".pgw"), path.with_name(f"{path.name}.aux.xml")


def _names(images: Sequence[ImageRef]) -> list[str]:
    """None leads out of the folder, and no two are the same on any file system."""
    whole = [
        PurePosixPath(
            *(
                part.replace(":", "_")
                for part in image.name.replace("\\", "/").split("/")
                if part.strip(".")
            )
        )
        for image in images
    ]
    stems = [
        str(name.with_suffix("") if formats.has_image_suffix(name.name) else name) for name in whole
    ]
    keys = [unicodedata.normalize("NFC", stem).casefold() for stem in stems]
    uses, taken = Counter(keys), set[str]()
    names = [
        unused(stem if uses[key] == 1 else str(name), ".png", taken)
        for name, stem, key in zip(whole, stems, keys, strict=True)
    ]
    if clashing := [name for name, key in zip(names, keys, strict=True) if uses[key] > 1]:
        console.say(
            f"{len(clashing):,} images differ from another only in their suffix, which their maps "
            f"keep, as in {clashing[0]}."
        )
    return names


def _is_map(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError), PngImagePlugin.PngImageFile(path) as picture:
        return _MARKER in picture.info and picture.info[_MARKER] == _marker_of(picture)
    return False


def _marker_of(picture: Image.Image) -> str:
    """People correct maps, and an editor may keep the chunk."""
    return f"{FORMAT_VERSION} {zlib.crc32(picture.tobytes()):08x}"
