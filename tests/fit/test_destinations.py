"""What --out and --sort-into may replace."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from systems import posix_only
from tiny_runs import contents, read_rows, write_labels

import twinlens
from twinlens.core.system import destinations, replacing
from twinlens.data.datasets.sources import ImageRef

VERBS = {
    "predict": lambda out: twinlens.predict("run", "pool", out=out),
    "embed": lambda out: twinlens.embed("run", "pool", out=out),
    "suggest": lambda out: twinlens.suggest("run", out=out),
    "duplicates": lambda out: twinlens.duplicates("run", out=out),
    "export": lambda out: twinlens.export("run", format="onnx", out=out),
}


@pytest.fixture(autouse=True)
def here(colours, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colours.pool, "pool")
    shutil.copy(colours.labels, "labels.csv")


@pytest.mark.parametrize("verb", VERBS)
def test_no_input_and_no_foreign_file_is_replaced(verb):
    np.savez("mine.npz", paths=np.arange(3))
    Path("mine.onnx").write_bytes(b"\x08\x07")
    Path("notes.csv").write_text("path,label,confidence\n000.png,red,1,check this\n")
    before = contents(Path())
    targets = ["labels.csv", "pool/000.png", "mine.npz", "mine.onnx", "notes.csv"]
    targets += ["run/model/config.json", "run/predictions.csv", "run/embeddings/start.npy"]
    for target in [*targets, "pool/../run/examples.jsonl"]:
        with pytest.raises(twinlens.InputError, match="--out"):
            VERBS[verb](target)
    assert contents(Path()) == before


@pytest.mark.parametrize("verb", ["predict", "embed", "suggest", "duplicates"])
def test_an_empty_file_and_an_earlier_result_are_replaced(verb):
    Path("run/result").touch()
    for _ in range(2):
        VERBS[verb]("run/result")
    assert b"path" in Path("run/result").read_bytes()


def test_predictions_that_became_the_labels_are_kept():
    twinlens.predict("run", "pool", out="p.csv", probabilities=True)
    twinlens.predict("run", "pool", out="p.csv")
    twinlens.refit("run", labels="p.csv")
    for model in ("run", "run/model"):
        with pytest.raises(twinlens.InputError, match="an input"):
            twinlens.predict(model, "pool", out="./p.csv")


def test_an_export_does_not_replace_its_own_source():
    twinlens.export("run", format="timm", out="exported")
    with pytest.raises(twinlens.InputError, match="an input"):
        twinlens.export("exported", format="transformers", out="exported")


@posix_only
def test_links_and_pipes_are_written_through_and_a_private_file_stays_so():
    Path("real.csv").touch(0o600)
    Path("link.csv").symlink_to("real.csv")
    twinlens.predict("run", "pool", out="link.csv")
    assert Path("link.csv").is_symlink() and len(read_rows(Path("real.csv"))) == 60
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    twinlens.predict("run", "pool", out="pipe")
    assert os.read(reader, 1 << 16) == Path("real.csv").read_bytes()
    os.close(reader)


def test_two_writers_of_one_file_each_write_it_whole():
    def write(text):
        with replacing.atomic_file(Path("p.csv")) as partial:
            partial.write_text(text)

    with replacing.atomic_file(Path("p.csv")) as partial, ThreadPoolExecutor() as other:
        partial.write_text("first")
        other.submit(write, "second").result()
        assert Path("p.csv").read_text() == "second"
    assert Path("p.csv").read_text() == "first"


def test_an_interrupted_sorting_continues_and_replaces_nothing(colours, monkeypatch):
    read = ImageRef.read_bytes

    def stop_halfway(image):
        if image.name == "030.png":
            raise KeyboardInterrupt
        return read(image)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ImageRef, "read_bytes", stop_halfway)
        twinlens.predict("run", "pool", sort_into="pool/sorted")
    mine = write_labels(Path("pool/sorted/red/mine.csv"), [])
    with pytest.raises(twinlens.InputError, match=r"mine\.csv"):
        twinlens.predict("run", "pool", sort_into="pool/sorted")
    mine.unlink()
    twinlens.predict("run", "pool", sort_into="pool/sorted")
    assert {p.name: p.parent.name for p in contents(Path("pool/sorted"))} == colours.truth


def test_the_users_own_groups_are_no_table_of_copies():
    Path("groups.csv").write_text("group,path\npatient-1,000.png\n")
    with pytest.raises(twinlens.InputError, match="holds something else"):
        VERBS["duplicates"]("groups.csv")


def test_the_table_may_lie_among_the_sorted_copies():
    twinlens.predict("run", "pool", out="sorted/tables/p.csv", sort_into="sorted")
    assert len(list(Path("sorted").glob("*/[!.]*"))) == 61


def test_a_drive_without_inode_numbers_tells_files_apart(monkeypatch):
    real = Path.stat

    def numberless(path, **options):
        mode, _, *rest = found = real(path, **options)
        return os.stat_result((mode, 0, *rest), {"st_mtime_ns": found.st_mtime_ns})

    monkeypatch.setattr(Path, "stat", numberless)
    assert len(twinlens.predict("run", "pool", out="p.csv")) == 60
    assert not destinations.is_same("p.csv", "labels.csv")
    with pytest.raises(twinlens.InputError, match="an input"):
        twinlens.predict("run", "pool", out="pool/../run/predictions.csv")
