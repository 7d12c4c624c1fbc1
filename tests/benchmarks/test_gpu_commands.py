"""make gpu-check and the CIFAR-10 reproduction, in tiny forms."""

import io
import re
import signal
import tarfile

import numpy as np
import pytest
from PIL import Image

from twinlens.jobs.pretrain import KnnMonitor

TINY = ["encoder.name=test_resnet", "small_stem=false", "batch_size=32", "epochs=5"]


def test_the_check_compares_and_times(script, capsys, monkeypatch):
    check = script("gpu_check")
    monkeypatch.delitem(script("gpu_speeds").TRAINING, "msn-imagenet")
    assert check.main(["results", "training", "embedding", "fit", "--tiny", "--rounds", "1"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"`fit`, fp32 \| [\d.]+% \| 100.0% \| 1.0000 \| yes", printed)
    assert len(re.findall(r"\| \d+\.\d\d× \|", printed)) == 3
    assert re.search(r"`fit`, batch 2 \| replayed \| 0 \| 0.0000 \| yes", printed)
    assert re.search(r"random weights \| \d+ s", printed)


def test_the_check_fails_with_a_part_and_is_refused_without_a_gpu(script, capsys, monkeypatch):
    check = script("gpu_check")
    monkeypatch.setitem(check.PARTS, "tests", lambda *_: False)
    assert check.main(["tests", "--tiny"]) == 1
    with pytest.raises(SystemExit):
        check.main([])
    assert "finds no CUDA device" in capsys.readouterr().err


@pytest.fixture
def archive(tmp_path):
    """In the published layout. Class 0 is red, and class 1 blue."""
    random, files = np.random.default_rng(0), {"batches.meta.txt": b"airplane\nbird\n\n"}
    for name in ("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"):
        planes = random.integers(0, 40, (16, 3, 1024), dtype=np.uint8)
        planes[0::2, 0] += 200
        planes[1::2, 2] += 200
        files[name] = np.c_[np.uint8([0, 1] * 8), planes.reshape(16, -1)].tobytes()
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return tmp_path / "cifar-10-binary.tar.gz"


def test_moco_is_scored_by_its_outputs_and_continues(script, archive, capsys, monkeypatch):
    widths, read = set(), KnnMonitor._read

    def noting(monitor, pixels):
        widths.add((found := read(monitor, pixels)).shape[1])
        return found

    def stop_at_two(monitor, done, steps):
        if done == 2:
            signal.raise_signal(signal.SIGINT)
        return watch(monitor, done, steps)

    words = ["moco", str(archive), str(archive.parent), *(f"--set={each}" for each in TINY)]
    main, watch = script("reproduce_cifar10").main, KnnMonitor.__call__
    monkeypatch.setattr(KnnMonitor, "_read", noting)
    monkeypatch.setattr(KnnMonitor, "__call__", stop_at_two)
    with pytest.raises(SystemExit, match="continues"):
        main(words)
    assert re.search(
        r"epoch 1 \| [\d.]+ \| 31.98 \|\n.*epoch 5 \|  \| 37.95", capsys.readouterr().out
    )
    main(words)
    printed = capsys.readouterr()
    assert "Continuing from step 3" in printed.err and widths == {128}
    assert re.findall(r"epoch (\d+) \| \d", printed.out) == ["1", "5"]
    red, _, blue = Image.open(archive.parent / "cifar10/test/airplane/00000.bmp").getpixel((3, 3))
    assert red >= 200 > blue


def test_simsiam_ends_with_a_linear_probe(script, archive, capsys, monkeypatch):
    module = script("reproduce_cifar10")
    monkeypatch.setitem(module.PAPERS["simsiam"].probe, "epochs", 2)
    module.main(["simsiam", str(archive), str(archive.parent), *(f"--set={each}" for each in TINY)])
    assert re.search(r"Linear probe \| [\d.]+ \| 91.80", capsys.readouterr().out)
