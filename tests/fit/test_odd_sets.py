"""Sets with nothing in them, encoders of one size, and settings as Python programs have them."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import timm
import torch
from image_files import encoded, picture, write_files
from PIL import Image
from safetensors.torch import save_file
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.training.adapt import planning

SAME = {"blank": np.zeros((32, 32, 3), np.uint8), "the same picture": picture()}


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("kind", SAME)
def test_images_that_are_all_alike_get_no_confident_label(colours, tmp_path, capsys, kind, steps):
    pool = write_files(
        tmp_path / "pool", {f"{n}.png": encoded(SAME[kind]) + bytes(n) for n in range(24)}
    )  # no two are the same file
    labels = write_labels(tmp_path / "l.csv", [(f"{n}.png", "ab"[n % 2]) for n in range(8)])
    summary = colours.fit(tmp_path / "run", pool, labels=labels, steps=steps)
    assert f"24 of 24 sampled images are {kind}" in capsys.readouterr().err
    assert "all the same picture" in summary["verdict"]["text"]
    rows = [row for row in read_rows(tmp_path / "run/predictions.csv") if int(row["path"][:-4]) > 7]
    assert max(float(row["confidence"]) for row in rows) < 0.6
    assert twinlens.predict(tmp_path / "run", pool / "9.png")[0].confidence < 0.6
    assert len(twinlens.duplicates(tmp_path / "run")) == 24
    assert len(twinlens.suggest(tmp_path / "run")) <= 1


def test_good_images_that_are_all_alike_get_no_figure(tmp_path):
    files = {f"{n}.png": encoded(picture()) + bytes(n) for n in range(12)}
    pool, encoder = write_files(tmp_path / "pool", files), tiny_encoder(tmp_path / "encoder")
    text = twinlens.fit(pool, good=pool, encoder=encoder, out=tmp_path / "run")["verdict"]["text"]
    assert "all the same picture" in text and "%" not in text


@pytest.mark.parametrize("count", [1, 2, 3])
def test_very_few_images(colours, tmp_path, count):
    names = list(colours.truth)[:count]
    pool = write_files(tmp_path / "pool", {n: (colours.pool / n).read_bytes() for n in names})
    labels = write_labels(tmp_path / "l.csv", [(n, colours.truth[n]) for n in names[:2]])
    if count == 1:
        with pytest.raises(twinlens.InputError, match="only one image"):
            colours.fit(tmp_path / "run", pool, labels=None)
    else:
        summary = colours.fit(tmp_path / "run", pool, labels=labels)
        assert summary["estimate"] is None and "too few labels" in summary["verdict"]["text"]


def test_an_encoder_of_one_size_is_adapted_at_that_size(colours, tmp_path):
    name, sizes = "swin_tiny_patch4_window7_224", {"depths": [1, 1], "num_heads": [1, 1]}
    sizes |= {"embed_dim": 8, "img_size": 56}
    config = {"architecture": name, "model_args": sizes}
    config["pretrained_cfg"] = {"input_size": [3, 56, 56]}
    swin = write_files(tmp_path / "swin", {"config.json": json.dumps(config).encode()})
    save_file(
        timm.create_model(name, num_classes=0, **sizes).state_dict(), swin / "model.safetensors"
    )
    summary = colours.fit(tmp_path / "run", encoder=swin, size=None)
    assert (summary["size"], summary["start_size"], summary["steps"]) == (56, 56, 3)


def test_the_runs_predictions_are_those_of_its_model_whatever_is_fastest(colours, tmp_path):
    """The encoder is wide enough for int8, on the CPUs that choose it."""
    wide, run = tiny_encoder(tmp_path / "wide", width=192), tmp_path / "run"
    if "bf16" in colours.fit(run, encoder=wide, keep="both")["hardware"]:
        pytest.skip("bf16 rounds by the batch")
    kept = np.hstack([np.load(run / f"embeddings/{n}.npy") for n in ("adapted", "start")])
    exact = twinlens.load(run, precision="fp32").embed(sorted(colours.pool.iterdir()))
    np.testing.assert_allclose(kept, exact, atol=1e-4)


def test_the_planner_counts_on_all_the_decoding_threads(colours, tmp_path, monkeypatch):
    seen, budget = [], planning.Budget

    def noted(speeds, *rest):
        seen.append(speeds.decoding)
        return budget(speeds, *rest)

    monkeypatch.setattr(planning, "Budget", noted)
    monkeypatch.setattr("statistics.fmean", lambda _: 0.016)
    for threads in (1, 16):
        monkeypatch.setattr(planning, "decoding_threads", lambda threads=threads: threads)
        colours.fit(tmp_path / str(threads), steps=0, labels=None)
    assert seen == [0.016, 0.001]


def test_numpy_values_and_generators_are_settings(colours, tmp_path):
    flags = {"seed": np.int64(1), "steps": np.int32(0), "size": 16.0, "strict": np.True_}
    summary = colours.fit(tmp_path, colours.pool.glob("*.png"), **flags)
    assert (summary["images"], summary["settings"]["seed"], summary["size"]) == (60, 1, 16)
    for flags, told in (
        ({"steps": 2.5}, "a whole number"),
        ({"size": 100_000}, "8192 or less"),
        ({"labels": 3}, "labels is of type int. Give a path"),
        ({"labels": ""}, "--labels is empty"),
    ):
        with pytest.raises(twinlens.InputError, match=told):
            colours.fit(tmp_path / "other", **flags)


def test_a_tensor_or_a_float_array_is_the_picture_that_it_holds(colours, run):
    model, pixels = twinlens.load(run), np.array(Image.open(colours.pool / "000.png"))
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    expected = model.embed(pixels)
    with (colours.pool / "000.png").open("rb") as file:
        for given in (tensor, tensor[None], (tensor / 255).requires_grad_(), pixels * 1.0, file):
            np.testing.assert_allclose(model.embed(given), expected, atol=1e-5)


def test_a_model_keeps_its_range_and_says_when_new_images_miss_it(colours, tmp_path, capsys):
    for scale, folder in ((10, "pool"), (200, "other")):
        (tmp_path / folder).mkdir()
        for name in colours.truth:
            values = np.array(Image.open(colours.pool / name), np.uint16) * scale
            tifffile.imwrite(tmp_path / folder / f"{name[:3]}.tif", values)
    labels = write_labels(tmp_path / "l.csv", [(n[:3], c) for n, c in colours.truth.items()][:12])
    run = tmp_path / "run"
    summary = colours.fit(run, tmp_path / "pool", labels=labels, steps=0, value_range="0,2550")
    assert "--value-range 0.0,2550.0" in summary["command"]
    model = shutil.copytree(run / "model", tmp_path / "model")
    expected = twinlens.embed(model, colours.pool, out=tmp_path / "e.npz").embeddings
    found = twinlens.embed(model, tmp_path / "pool", out=tmp_path / "e.npz").embeddings
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "outside that range" not in capsys.readouterr().err
    with pytest.raises(twinlens.InputError, match="far outside the range 0 to 2550"):
        twinlens.predict(model, tmp_path / "other")
    assert "outside that range" in capsys.readouterr().err
    with pytest.raises(twinlens.InputError, match="all black in the range 0 to 2550"):
        twinlens.load(model).predict(np.full((8, 8, 3), 0.3))
    twinlens.refit(run, labels=labels, value_range="0,9")
    assert "run fit again" in capsys.readouterr().err
    found = twinlens.embed(
        model, tmp_path / "other", out=tmp_path / "e.npz", value_range=(0, 51000)
    )
    np.testing.assert_allclose(found.embeddings, expected, atol=1e-5)
