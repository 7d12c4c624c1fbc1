"""Small images and shards, made in code."""

import io
import tarfile
import zipfile

import numpy as np
from PIL import Image

from twinlens.data.images.preprocessing import load_shown


def picture(seed=0, size=(48, 32)):
    """Smooth colours that no flip or turn leaves alike. (height, width, 3) uint8."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def pngs(*names):
    """A different picture for each name: picture(0), picture(1), ..."""
    return {name: encoded(picture(seed)) for seed, name in enumerate(names)}


def write_shard(path, contents):
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for name, content in contents.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
    else:
        import pyarrow.parquet

        images = [{"bytes": content, "path": name} for name, content in contents.items()]
        table = pyarrow.table({"label": list(range(len(images))), "image": images})
        pyarrow.parquet.write_table(table, path, row_group_size=2)
    return path


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def load_pixels(source, way, reading):
    """The square that an encoder takes."""
    return way.apply(load_shown(source, way, reading, way.shrink)[0])
