"""Full disks, locked files and narrow consoles, and stand-ins for Windows and macOS."""

import errno
import io
import ntpath
import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from image_files import pngs, write_files
from tiny_runs import colour_images, contents, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import replacing
from twinlens.data.datasets.discovery import find_images
from twinlens.data.tables.labels import read_labels
from twinlens.jobs import embed
from twinlens.jobs.stages import publishing
from twinlens.model.spaces import neighbours


@pytest.fixture
def shouted(colours, tmp_path):
    rows = [(name, label.upper()) for name, label in list(colours.truth.items())[:12]]
    return write_labels(tmp_path / "shouted.csv", rows)


def hold(monkeypatch, name, times):
    """As Windows does while another program has the file open."""
    replace, refusals = Path.replace, iter(range(times))

    def unless_held(source, target):
        if Path(target).name == name and next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", unless_held)
    monkeypatch.setattr(replacing, "_WAITS", (0, 0))


@pytest.mark.parametrize("name", ["predictions.csv", "report.html"])
def test_a_result_that_excel_holds_open_changes_nothing(colours, run, shouted, monkeypatch, name):
    before = contents(run)
    hold(monkeypatch, name, times=1000)
    with pytest.raises(twinlens.TwinlensError, match=rf"{name}: another program.*Close it"):
        twinlens.refit(run, labels=shouted)
    with pytest.raises(twinlens.TwinlensError, match="Close it"):
        colours.fit(run, overwrite=True)
    assert contents(run) == before


def test_a_file_that_is_held_for_a_moment_is_waited_for(run, shouted, monkeypatch):
    hold(monkeypatch, "predictions.csv", times=2)
    assert "RED" in twinlens.refit(run, labels=shouted)["classes"]


def test_a_disk_that_fills_at_the_last_file_leaves_all_the_old_results(run, shouted, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(run)
    monkeypatch.setattr(publishing, "write_fit_report", full)
    assert main(["refit", str(run), "--labels", str(shouted)]) == 1
    assert before.items() <= contents(run).items() and not list(run.glob(".*partial"))


def test_a_kill_among_the_last_renames_is_told_and_then_made_good(
    run, shouted, monkeypatch, capsys
):
    put = replacing._put_in_place

    def until_the_model(partial, path):
        if path.name == "model":
            raise KeyboardInterrupt
        put(partial, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(replacing, "_put_in_place", until_the_model)
        twinlens.refit(run, labels=shouted)
    assert "red" in twinlens.load(run).classes and "interrupted" in capsys.readouterr().err
    twinlens.suggest(run)
    assert "RED" in twinlens.load(run).classes and "interrupted" not in capsys.readouterr().err


def test_no_open_file_is_removed_or_renamed(colours, tmp_path, monkeypatch):
    """Windows refuses that."""
    offences = []

    def watched(action):
        def act(*paths, **options):
            opened = [Path(each.path) for each in psutil.Process().open_files()]
            for path in paths[:2]:
                place = Path(path).resolve()
                offences.extend(p for p in opened if p.is_relative_to(place) and p.name != ".lock")
            return action(*paths, **options)

        return act

    for name in ("os.replace", "os.rename", "os.unlink", "shutil.rmtree"):
        module, function = name.split(".")
        monkeypatch.setattr(name, watched(getattr(sys.modules[module], function)))
    run, own = tmp_path / "run", tmp_path / "own"
    recipe = {"recipe": "simclr-cifar", "encoder": "test_resnet", "steps": 3, "batch_size": 4}
    recipe |= {"knn_train": colours.labels, "knn_test": colours.test, "checkpoint_every": 1}
    for overwrite in (False, True):
        colours.fit(run, test=colours.test, overwrite=overwrite, checkpoint_every=1)
        twinlens.refit(run, labels=colours.labels)
        twinlens.suggest(run, out=tmp_path / "next.csv")
        twinlens.predict(run, colours.pool, out=tmp_path / "p.csv")
        twinlens.embed(run, colours.pool, out=tmp_path / "e.npz")
        twinlens.export(run, format="timm", out=tmp_path / "exported")
        twinlens.pretrain(colours.pool, out=own, overwrite=overwrite, **recipe)
    colour_images(train := tmp_path / "train", each=5, seed=7, in_classes=True)
    twinlens.evaluate(run, protocol="fine-tune", epochs=1, train=train, test=colours.test)
    assert offences == [] and not (own / ".twinlens/cache").exists()


def test_a_printed_table_is_utf_8_on_a_narrow_console(colours, run, tmp_path, monkeypatch):
    write_files(tmp_path / "new", pngs("森林, río.png"))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    assert main(["predict", str(run), str(tmp_path / "new")]) == 0
    assert printed.getvalue().decode().splitlines()[1].startswith('"森林, río.png",')


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_line(colours, run, monkeypatch, capsys):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert main(["predict", str(run), str(colours.pool)]) == 1
    assert "no space left to write the output" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (MemoryError(), "not enough memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "smaller --size"),
        (OSError(errno.EIO, "Input/output error", "/mnt/share"), "/mnt/share (Input/output error)"),
    ],
)
def test_what_the_system_refuses_is_one_line(colours, run, monkeypatch, capsys, error, told):
    def fail(*_):
        raise error

    monkeypatch.setattr(embed, "with_choices_for", fail)
    assert main(["embed", str(run), str(colours.pool), "--out", str(run / "e.npz")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert told in line


def test_images_on_two_drives_are_refused_with_a_way_out(colours, monkeypatch):
    monkeypatch.setattr(os.path, "commonpath", lambda _: ntpath.commonpath(["C:/a", "D:/b"]))
    with pytest.raises(twinlens.InputError, match=r"different drives.*text file"):
        twinlens.inspect([colours.pool, colours.test])


@pytest.mark.parametrize("other", ["CAF\u00c9.png", "cafe\u0301.png"])
def test_a_file_is_one_image_under_the_spellings_that_macos_opens(tmp_path, other):
    pool = write_files(tmp_path / "pool", pngs("caf\u00e9.png", "b.png"))
    found = find_images([pool], ReadingSettings())
    if not (pool / other).exists():
        (pool / other).hardlink_to(pool / "caf\u00e9.png")
    table = write_labels(tmp_path / "labels.csv", [(f"pool/{other}", "x")])
    assert read_labels(table, found, ReadingSettings()).items[0].image is found.images[1]


def test_faiss_is_never_imported_on_macos(monkeypatch, capsys):
    points = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    monkeypatch.setattr(neighbours, "EXACT_UP_TO", 10)
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.setattr(sys, "platform", "darwin")
    found = neighbours.neighbours_within(points, 3)
    np.testing.assert_array_equal(found, np.argsort(-points @ points.T)[:, 1:4])
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["run.json", "examples.jsonl"])
def test_a_file_that_may_not_be_read_is_not_called_damaged(run, monkeypatch, name):
    opened = Path.open

    def refusing(path, *args, **options):
        if path.name == name:
            raise PermissionError(errno.EACCES, "Permission denied")
        return opened(path, *args, **options)

    monkeypatch.setattr(Path, "open", refusing)
    with pytest.raises(twinlens.InputError, match=rf"{name} \(Permission denied\). Check its"):
        twinlens.suggest(run)


def test_a_program_without_a_console(colours, run, tmp_path, monkeypatch):
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, None)
    assert main(["predict", str(run), str(colours.pool), "--out", str(tmp_path / "p.csv")]) == 0
