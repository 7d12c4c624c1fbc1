import json
import os
import subprocess
import sys

import pytest
from image_files import pngs, write_files
from systems import posix_only

from twinlens import InputError
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.runs.manifest import Entry, Manifest

READING = ReadingSettings()


def names(*paths, **options):
    return [image.name for image in find_images(paths, READING, **options).images]


@posix_only
def test_a_messy_folder(tmp_path):
    wanted = ["A.JPG", "b, c.png", "no extension", "sub/é 日本.png", "wrong.txt"]
    clutter = [".a.png", "._A.JPG", ".git/a.png", "__MACOSX/a.png", "Thumbs.db", "run/a.png"]
    write_files(tmp_path, pngs(*wanted, *clutter, "out/a.png"))
    write_files(tmp_path, {"notes.txt": b"BM is no bitmap", "old.zip": b"junk"})
    (tmp_path / "run/run.json").write_text(json.dumps({"twinlens_run": 1}))
    os.mkfifo(tmp_path / "pipe")
    found = find_images([tmp_path], READING, exclude=[tmp_path / "out"])
    assert [image.name for image in found.images] == wanted
    assert found.skipped == []


@posix_only
def test_links_give_each_image_once_by_its_own_name(tmp_path):
    write_files(tmp_path, pngs("in/real/z.png", "other/far.png", "beside.png"))
    links = {"a.png": "real/z.png", "alias": "real", "real/up": "..", "top": "..", "to": "../other"}
    for name, target in {**links, "dead.png": "gone.png", "self.png": "self.png"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    found = find_images([tmp_path / "in"], READING)
    assert [image.name for image in found.images] == ["real/z.png", "to/far.png"]
    assert [each.name for each in found.skipped] == ["dead.png", "self.png"]
    with pytest.raises(InputError, match=r"dead\.png.*--strict"):
        find_images([tmp_path / "in"], ReadingSettings(strict=True))


def test_several_paths_as_a_shell_gives_them(tmp_path):
    write_files(tmp_path, {**pngs("a/x.png", "b/x.png"), "l.csv": b"a/x.png,cat", "c.bin": b"\0"})
    assert names(*tmp_path.iterdir(), tmp_path / "a/x.png") == ["a/x.png", "b/x.png"]
    assert names(tmp_path / "a/x.png") == ["x.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_list_of_images(tmp_path, encoding):
    write_files(tmp_path, pngs("a.png", "sub/b.png", "e\u0301.png", "unlisted.png"))
    lines = ["path", "# a/b", f'"{tmp_path}/a.png"', "", " sub\\b.png ", "é.png", ".", "x.png"]
    (tmp_path / "list.txt").write_bytes("\r\n".join(lines).encode(encoding))
    found = find_images([tmp_path / "list.txt"], READING)
    assert [image.name for image in found.images] == ["a.png", "e\u0301.png", "sub/b.png"]
    assert [each.name for each in found.skipped] == ["x.png"]


def test_accents_in_an_ascii_locale(tmp_path):
    write_files(tmp_path, {**pngs("é.png"), "l.csv": "path,label\né.png,ü\n".encode()})
    write_files(tmp_path, {"list.txt": "é.png".encode()})
    done = subprocess.run(
        [sys.executable, "-m", "twinlens", "inspect", "list.txt", "--labels", "l.csv", "--json"],
        env={**os.environ, "LC_ALL": "C"},
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    labels = json.loads(done.stdout)["labels"]
    assert (labels["classes"], labels["outside"]) == ({"ü": 1}, 0)


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        names(tmp_path / "missing")
    with pytest.raises(InputError, match="no images"):
        names(tmp_path)
    write_files(tmp_path, {**pngs("1/2/3/a.png"), "l.csv": b"path,label\n1/2/3/a.png,cat"})
    with pytest.raises(InputError, match="--labels"):
        names(tmp_path / "l.csv")
    assert find_images([tmp_path], ReadingSettings(max_depth=3)).images
    with pytest.raises(InputError, match="--max-depth"):
        find_images([tmp_path], ReadingSettings(max_depth=2))


def test_camera_raw_files_are_reported_and_not_read_as_their_preview(tmp_path):
    found = find_images([write_files(tmp_path, pngs("a.png", "b.NEF"))], READING)
    assert [(each.name, "raw" in each.reason) for each in found.skipped] == [("b.NEF", True)]


def test_references_survive_saving(tmp_path):
    images = find_images([write_files(tmp_path / "in", pngs("a\n.png", "é.png"))], READING).images
    Manifest([Entry(image, "learnt") for image in images]).write(tmp_path / "refs")
    assert Manifest.read(tmp_path / "refs").own == images
    (tmp_path / "refs").write_bytes((tmp_path / "refs").read_bytes()[:-20])
    with pytest.raises(InputError, match="Cannot read"):
        Manifest.read(tmp_path / "refs")
