"""Feed damaged files to the readers. Each must be read, or refused with an InputError, quickly.

    python benchmarks/fuzz.py --seconds 60 --seed 0

Inputs that raise anything else, or take too long, are kept in the --keep folder.
"""

import argparse
import contextlib
import io
import random
import signal
import sys
import tarfile
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import imagecodecs
import numpy as np
import openpyxl
import pyarrow.parquet
import tifffile
from PIL import Image, PngImagePlugin

from twinlens.core.settings.reading import ReadingSettings, parse_bands, parse_value_range
from twinlens.core.settings.values import parse_duration
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images.preprocessing import Preprocessing, stream_pixels
from twinlens.data.images.survey import survey
from twinlens.data.tables.labels import read_labels
from twinlens.errors import InputError
from twinlens.runs.manifest import Entry, Manifest

SECONDS_FOR_ONE_INPUT = 10
READING = ReadingSettings(max_pixels=4_000_000, max_table_mb=10)
PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\x7f\r\n\t ,;\"'/\\.~=-09"),
    *(b"\xff\xfe", b"\xef\xbb\xbf", b"\xff\xff\xff\x7f", bytes(8), b"x" * 300, b"e\xcc\x81"),
    *(b"path", b"label", b"group", b"a.png", b"pool/", b"sep=;\n", b"file://", b".tar/"),
]

Reader = Callable[[Path], object]


class TooSlow(BaseException):
    """Not an Exception, which a reader could take for a decoder's error."""


def mutated(content: bytes, chance: random.Random) -> bytes:
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 4, 16])):
        at = chance.randrange(min(len(data), chance.choice([256, len(data)])) + 1)
        piece = chance.choice([*PIECES, *[chance.randbytes(1)] * 20, data[at : at + 40]])
        action = chance.random()
        if action < 0.6:
            data[at : at + len(piece)] = piece
        elif action < 0.8:
            data[at:at] = piece
        else:
            del data[at : at + chance.choice([1, 1, 8, len(data)])]
    return bytes(data)


def mutated_workbook(content: bytes, chance: random.Random) -> bytes:
    """Damage one XML part, since damage to the zip itself only ever fails its checksum."""
    source, result = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    victim = chance.choice([*source.namelist(), *["xl/worksheets/sheet1.xml"] * 10])
    with zipfile.ZipFile(result, "w") as archive:
        for name in source.namelist():
            part = source.read(name)
            archive.writestr(name, mutated(part, chance) if name == victim else part)
    return result.getvalue()


def read_pixels(path: Path) -> None:
    images = find_images([path], READING).images
    for bands in ((1,), (3, 2, 1)):
        list(stream_pixels(images, [Preprocessing(8, bands=bands)], READING, 8))
    survey(images, READING)


def write_samples(folder: Path) -> dict[Path, Reader]:
    """One sound file of each kind, with its reader."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), dtype=np.uint8)
    deep = pixels.astype(np.uint16) * 16
    (folder / "pool").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("png", "jpg", "gif", "bmp", "webp", "avif", "jp2", "ppm"):
        Image.fromarray(pixels).save(folder / f"pool/a.{suffix}", exif=exif)
    Image.fromarray(pixels).convert("P").save(folder / "pool/palette.tif")
    tifffile.imwrite(folder / "pool/tiled.tif", deep, tile=(16, 16), compression="zlib")
    tifffile.imwrite(folder / "pool/channels.tif", deep.transpose(2, 0, 1), imagej=True)
    (folder / "pool/deep.png").write_bytes(imagecodecs.png_encode(deep))
    tifffile.imwrite(folder / "pool/stack.tif", np.tile(pixels[..., 0], (6, 1, 1)))
    tifffile.imwrite(folder / "pool/pages.tif", np.tile(deep[..., 0], (6, 1, 1)), metadata=None)
    tifffile.imwrite(folder / "pool/infrared.tif", np.dstack([pixels, pixels[..., 0]]))
    tifffile.imwrite(folder / "pool/floats.tif", deep.astype(np.float32), photometric="rgb")
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("note", "a" * 2_000_000, zip=True)
    Image.fromarray(pixels).save(folder / "pool/long.png", pnginfo=texts, icc_profile=bytes(2**21))
    images = find_images([folder / "pool"], READING)

    few = {name: (folder / "pool" / name).read_bytes() for name in ("a.png", "a.jpg", "a.gif")}
    with tarfile.open(folder / "s.tar", "w") as tar:
        for name in few:
            tar.add(folder / "pool" / name, name)
    with zipfile.ZipFile(folder / "s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in few.items():
            archive.writestr(name, content)
    column = [{"bytes": content, "path": name} for name, content in few.items()]
    pyarrow.parquet.write_table(pyarrow.table({"image": column}), folder / "s.parquet", 2)
    (folder / "list.txt").write_text("pool/a.png\npool/deep.png\n")

    rows = [["path", "label", "group"], ["a.png", "cat", 1], ["pool/a.jpg", 7, 2], ["deep", "x", 2]]
    (folder / "header.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    (folder / "bare.csv").write_text('0;"a.png";cat\r\n1;tiled;dog\r\n')
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(folder / "l.xlsx")
    (folder / "duration").write_text("1h 30.5min")
    (folder / "bands").write_text("4,3,2")
    (folder / "range").write_text("-0.5,3e3")
    (folder / "tags.csv").write_text('image,choice\n/u/0a1b2c3d-a.png,"1.0;b"\na.jpg,b c\ndeep,\n')
    Manifest([Entry(image, "learnt") for image in images.images]).write(folder / "refs")

    readers: dict[Path, Reader] = {Path(image.path): read_pixels for image in images.images}
    for name in ("s.tar", "s.zip", "s.parquet", "list.txt"):
        readers[folder / name] = read_pixels
    for name in ("header.csv", "bare.csv", "tags.csv", "l.xlsx"):
        readers[folder / name] = lambda path: read_labels(path, images, READING)
    readers[folder / "duration"] = lambda path: parse_duration(path.read_text(errors="replace"))
    readers[folder / "bands"] = lambda path: parse_bands(path.read_text(errors="replace"))
    readers[folder / "range"] = lambda path: parse_value_range(path.read_text(errors="replace"))
    readers[folder / "refs"] = Manifest.read
    return readers


def outcome_of(reader: Reader, path: Path) -> str:
    signal.alarm(SECONDS_FOR_ONE_INPUT)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            reader(path)
    except InputError:
        return "refused"
    except (Exception, TooSlow) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(frame for frame in reversed(frames) if "twinlens" in frame.filename)
        return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    finally:
        signal.alarm(0)
    return "read"


def give_up(*_: object) -> None:
    raise TooSlow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("fuzz-failures"))
    options = parser.parse_args()
    chance, outcomes = random.Random(options.seed), Counter[str]()
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        readers = write_samples(Path(scratch))
        deadline = time.monotonic() + options.seconds
        while time.monotonic() < deadline:
            sample, reader = chance.choice(list(readers.items()))
            mutate = mutated_workbook if sample.suffix == ".xlsx" else mutated
            path = Path(scratch, f"{outcomes.total()}-{sample.name}")
            path.write_bytes(mutate(sample.read_bytes(), chance))
            outcome = outcome_of(reader, path)
            if outcome not in ("read", "refused", *outcomes):
                options.keep.mkdir(parents=True, exist_ok=True)
                (options.keep / path.name).write_bytes(path.read_bytes())
                print(f"{outcome}: {options.keep / path.name}", flush=True)
            outcomes[outcome] += 1
            path.unlink()
    print(", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()))
    return 1 if outcomes.keys() - {"read", "refused"} else 0


if __name__ == "__main__":
    sys.exit(main())
