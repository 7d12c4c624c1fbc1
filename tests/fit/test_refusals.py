"""Bad input ends with status 2 and one message, before any training, and harms nothing."""

import errno
import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from tiny_runs import contents, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.system import storage
from twinlens.runs.folder import RunFolder
from twinlens.verbs import VERBS


def refusal(capsys, *words):
    capsys.readouterr()
    assert main([str(word) for word in words]) == 2
    message = capsys.readouterr().err
    assert message.count("Error:") == 1 and "Traceback" not in message
    return message


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--labels", "header.csv"], "header.csv"),
        (["--labels", "ghost.csv"], "ghost.png"),
        (["--labels", "single.csv"], "only the class red"),
        (["--encoder", "resnet_nonsense"], "run or encoder resnet_nonsense does not exist"),
        (["--time", "0.001s"], "needs about"),
        (["--time", "soon"], "--time soon"),
        (["--time", "1m", "--steps", "2"], "--time and --steps"),
        (["--blocks", "9"], "has 3"),
        (["--no-stop-gradient"], "is not for msn"),
        (["--test", "single.csv"], "Add --labels"),
        (["--cache-gb", "0.00001"], "--cache-gb"),
    ],
)
def test_a_wrong_call_leaves_the_folder_free_for_the_right_one(
    colours, tmp_path, capsys, monkeypatch, flags, named
):
    monkeypatch.chdir(tmp_path)
    write_labels(tmp_path / "header.csv", [])
    write_labels(tmp_path / "ghost.csv", [("000.png", "red"), ("ghost.png", "blue")])
    write_labels(tmp_path / "single.csv", [("000.png", "red"), ("003.png", "red")])
    call = ["fit", colours.pool, "--out", "run", "--encoder", colours.encoder]
    assert named in refusal(capsys, *call, *flags)
    assert not (tmp_path / "run/checkpoints").exists()
    assert main([*map(str, call), "--steps", "0"]) == 0


def test_missing_and_empty_folders(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    for name in ("empty", "missing"):
        assert name in refusal(capsys, "fit", tmp_path / name, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_that_holds_something_else_is_never_touched(colours, tmp_path, capsys):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "thesis.txt" in refusal(capsys, "fit", colours.pool, "--out", tmp_path, "--overwrite")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_other_settings_need_overwrite_which_spares_the_users_files(colours, run):
    mine = [run / "notes.txt", run / "model/exported.onnx", run / "labels.csv"]
    for path in mine:
        path.write_text("mine")
    before = contents(run)
    with pytest.raises(twinlens.InputError, match=r"--seed was 0, now 5.*--overwrite"):
        colours.fit(run, seed=5)
    assert contents(run) == before
    assert colours.fit(run, seed=5, steps=0, overwrite=True)["steps"] == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (run / "encoders/adapted").exists()


def test_images_may_move_but_not_change(colours, run, tmp_path):
    pool = shutil.copytree(colours.pool, tmp_path / "moved")
    assert colours.fit(run, pool, test=colours.test)["steps"] == 3
    Image.new("RGB", (32, 32)).save(pool / "030.png")
    with pytest.raises(twinlens.InputError, match="images have changed"):
        colours.fit(run, pool, test=colours.test)


def test_a_second_process_is_kept_out(colours, run, capsys):
    with RunFolder(run).locked():
        assert "Another twinlens" in refusal(capsys, "refit", run, "--labels", colours.labels)


@pytest.mark.parametrize(
    ("code", "status", "said"), [(errno.ENOSPC, 1, "no space"), (errno.EROFS, 2, "Cannot write")]
)
def test_a_disk_that_refuses_leaves_the_old_results(
    colours, run, capsys, monkeypatch, code, status, said
):
    def refuse(_descriptor):
        raise OSError(code, "refused")

    before = contents(run)
    monkeypatch.setattr(storage.os, "fsync", refuse)
    assert main(["refit", str(run), "--labels", str(colours.labels)]) == status
    assert said in capsys.readouterr().err
    assert contents(run) == before


@pytest.mark.parametrize("name", ["run.json", "model/config.json"])
def test_a_newer_format_is_refused_by_name(colours, run, capsys, name):
    content = json.loads((run / name).read_text()) | {"format_version": 99}
    (run / name).write_text(json.dumps(content))
    words = ["refit", run, "--labels", colours.labels]
    message = refusal(capsys, *(words if name == "run.json" else ["predict", run, colours.test]))
    assert name in message and "99" in message and "Upgrade" in message


def test_python_refuses_what_the_command_line_would(colours, tmp_path):
    with pytest.raises(twinlens.InputError, match="Did you mean labels"):
        colours.fit(tmp_path, lables="x")
    with pytest.raises(twinlens.InputError, match="Give 'stretch', 'pad' or 'crop'"):
        colours.fit(tmp_path, resize="squash")


def test_help_imports_no_torch():
    script = """
import contextlib, sys
from twinlens.cli import main
for verb in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main([verb, "--help"])
main(["--help"])
main(["--completion", "bash"])
"""
    check = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", check + script, *VERBS], capture_output=True, text=True
    )
    assert all(f"twinlens {verb}" in done.stdout for verb in VERBS)
    assert "complete -" in done.stdout
    assert done.stdout.splitlines()[-1] == "False"
