import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.data.cache.stores import encode_thumbnail
from twinlens.data.images.likeness import Sketch, same_picture

GROUPS = [
    {"00.png", "=shrunk.jpg"},
    {"01.png", "01-small.jpg", *(f"01-exact-{number}.png" for number in range(12))},
    {"02.png", "02-squeezed.jpg"},
    {"sea-0.png", "sea-0.bmp"},
]


def cell(seed):
    """Look-alikes: the same dark disc in the middle of a faint texture of their own."""
    texture = np.random.default_rng(seed).normal(0, 14, (12, 12, 1)) + np.array([220, 190, 180])
    image = Image.fromarray(texture.clip(0, 255).astype(np.uint8)).resize((200, 200))
    ImageDraw.Draw(image).ellipse((70, 70, 130, 130), fill=(150, 110, 170))
    return image


def sea(seed):
    pixels = np.full((200, 200, 3), (30, 50, 80), np.uint8)
    pixels[seed, seed] += 1
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    pool = folder / "pool"
    pool.mkdir()
    for number in range(30):
        cell(number).save(pool / f"{number:02d}.png")
    cell(0).resize((70, 70)).save(pool / "=shrunk.jpg", quality=70)
    cell(1).resize((110, 110)).save(pool / "01-small.jpg", quality=70)
    cell(2).resize((160, 90)).save(pool / "02-squeezed.jpg", quality=70)
    for number in range(12):  # more than an image has candidates
        shutil.copy(pool / "01.png", pool / f"01-exact-{number}.png")
    for number in range(3):
        sea(number).save(pool / f"sea-{number}.png")
    sea(0).save(pool / "sea-0.bmp")
    for label, image in (("a", cell(3).resize((110, 110))), ("b", cell(99))):
        (folder / "test" / label).mkdir(parents=True)
        image.save(folder / "test" / label / "x.jpg", quality=70)
    encoder = str(tiny_encoder(folder / "encoder"))
    twinlens.fit(pool, out=folder / "run", encoder=encoder, steps=0, size=16)
    return folder


def groups_in(frame):
    return sorted(sorted(paths) for _, paths in frame.groupby("group").path)


def test_copies_are_grouped_and_look_alikes_are_not(planted, tmp_path, capsys):
    before, out = sorted((planted / "pool").iterdir()), tmp_path / "copies.csv"
    frame = pd.DataFrame(twinlens.duplicates(planted / "run", out=out))
    assert groups_in(frame) == sorted(map(sorted, GROUPS))
    rows = read_rows(out)
    assert len(rows) == len(frame) and {"group": "1", "path": "'=shrunk.jpg"} in rows
    assert sorted((planted / "pool").iterdir()) == before
    assert "Warning" not in capsys.readouterr().err


def test_a_test_image_with_a_copy_in_the_pool_is_named(planted, tmp_path, capsys):
    run = shutil.copytree(planted / "run", tmp_path / "run")
    warning = "1 test image has a copy in the pool"
    found = twinlens.duplicates(run, test=planted / "test")
    assert [each.path for each in found if each.is_test] == ["../test/a/x.jpg"]
    said = capsys.readouterr().err
    assert warning in said and "../test/a/x.jpg is a copy of 03.png" in said

    labels = write_labels(tmp_path / "labels.csv", [("05.png", "a"), ("06.png", "b")])
    test = write_labels(tmp_path / "test.csv", [("02.png", "a"), ("07.png", "b")])
    twinlens.refit(run, labels=labels, test=test)
    assert main(["duplicates", str(run)]) == 0
    said = capsys.readouterr().err
    assert warning in said and "02.png is a copy of 02-squeezed.jpg" in said

    assert main(["duplicates", str(run), "--out", str(labels)]) == 2
    assert len(read_rows(labels)) == 2


def test_a_turned_copy_is_the_same_picture_and_a_marked_or_tinted_one_is_not():
    def same(image):
        return same_picture(*(Sketch.of(encode_thumbnail(each)) for each in (cell(0), image)))

    marked, (red, green, blue) = cell(0), cell(0).split()
    ImageDraw.Draw(marked).ellipse((20, 20, 34, 34), fill="black")
    assert same(cell(0).rotate(90)) and same(ImageOps.mirror(cell(0)))
    assert not same(marked) and not same(Image.merge("RGB", (blue, green, red)))
