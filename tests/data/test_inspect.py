import json
import subprocess
import sys

import numpy as np
import pytest
from image_files import encoded, picture, pngs, write_files

import twinlens
from twinlens.cli import main


@pytest.fixture
def arguments(tmp_path):
    files = {
        **pngs("a.png", "b.png"),
        "c.jpg": encoded(picture(size=(100, 60)), "JPEG"),
        "d.png": encoded(np.arange(20, dtype=np.uint16).reshape(4, 5)),
        "cut.jpg": encoded(picture(size=(100, 60)), "JPEG")[:-100],
        "l.csv": b"path,label\na.png,cat\nb.png,cat\nc.jpg,\x1b[2Jdog\ngone.png,dog\n",
    }
    return ["inspect", str(write_files(tmp_path, files)), "--labels", str(tmp_path / "l.csv")]


def test_json(arguments, capsys):
    assert main([*arguments, "--json"]) == 0
    seen = json.loads(capsys.readouterr().out)
    assert (seen["images"], seen["skipped"], seen["unreadable"][0]["path"]) == (4, 1, "cut.jpg")
    assert seen["formats"] == {"PNG": 3, "JPEG": 1}
    assert seen["bit_depths"] == {"8": 3, "16": 1}
    assert seen["sizes"] == {"smallest": [5, 4], "median": [48, 32], "largest": [100, 60]}
    assert seen["value_range"] == [0, 19]
    assert seen["labels"]["classes"] == {"cat": 2, "\x1b[2Jdog": 1}
    assert seen["labels"]["unmatched"] == [{"row": 5, "path": "gone.png"}]
    assert seen["estimates"][1]["disk_bytes"] > 4 * 3 * 224**2
    assert twinlens.inspect(arguments[1], labels=arguments[3])["labels"] == seen["labels"]


def test_text(arguments, capsys):
    assert main(arguments) == 0
    text = capsys.readouterr().out
    for fact in ("4 readable, 1 unreadable", "cut.jpg: the JPEG", "2  cat", "gone.png", "Estimate"):
        assert fact in text
    assert "\x1b" not in text


def test_refusals(arguments, capsys):
    assert main([*arguments, "--strict"]) == 2
    assert "cut.jpg" in capsys.readouterr().err
    assert main([*arguments[:3], "nowhere.csv"]) == 2
    assert "--labels nowhere.csv does not exist" in capsys.readouterr().err


def test_torch_is_not_imported(arguments):
    code = (
        f"import sys, twinlens; twinlens.inspect({arguments[1]!r}); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
