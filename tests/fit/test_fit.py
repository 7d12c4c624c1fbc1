import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import colour_images, read_rows, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.methods import MethodName
from twinlens.encoders.building import build_encoder, spec_of_architecture


def weights(run, name="adapted"):
    tensors = load_file(run / "encoders" / name / "model.safetensors")
    return {key.split(".", 2)[2]: value for key, value in tensors.items()}


def same_weights(first, second):
    return all(value.equal(weights(second)[key]) for key, value in weights(first).items())


def test_the_run_folder_holds_what_the_manual_lists(colours, finished):
    rows = read_rows(finished / "predictions.csv")
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert {row["path"]: row["label"] for row in rows} == colours.truth
    assert all(1 / 3 <= float(row["confidence"]) <= 1 for row in rows)
    assert (finished / "skipped.csv").read_text() == "path,reason\n"
    metrics = [json.loads(line) for line in (finished / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in metrics] == [1, 3]
    assert {"loss", "output_std", "effective_rank", "lr"} <= metrics[0].keys()
    summary = json.loads((finished / "summary.json").read_text())
    assert [summary[key] for key in ("images", "skipped", "steps", "size")] == [60, 0, 3, 16]
    assert summary["test"]["accuracy"] == summary["test"]["start_accuracy"] == 1
    assert summary["seconds"] > 0 and summary["train_images_per_second"] > 0
    assert "100.0% of its answers are right" in summary["verdict"]["text"]
    assert (finished / "report.html").exists() and not (finished / ".twinlens/cache").exists()


def test_only_the_last_blocks_and_the_norm_are_trained(finished):
    start, adapted = weights(finished, "start"), weights(finished)
    changed = {".".join(key.split(".")[:2]) for key in start if not start[key].equal(adapted[key])}
    assert changed == {"blocks.2", "norm.weight", "norm.bias"}


def test_the_recorded_command_repeats_a_run_that_was_given_a_time(colours, tmp_path):
    summary = colours.fit(tmp_path / "timed", steps=None, size=None, batch_size=None, time="1h")
    assert summary["steps"] == 25  # twenty passes over 60 images; more time cannot help
    assert any("More time would not help" in line for line in summary["choices"])
    words = shlex.split(summary["command"])[1:]
    words[words.index("NEW")] = str(tmp_path / "again")
    assert main(words) == 0
    assert same_weights(tmp_path / "timed", tmp_path / "again")


def test_the_seed_decides_the_result_and_test_images_do_not(colours, finished, tmp_path):
    colours.fit(tmp_path / "same")
    colours.fit(tmp_path / "other", seed=1)
    assert same_weights(finished, tmp_path / "same")
    assert read_rows(finished / "predictions.csv") == read_rows(tmp_path / "same/predictions.csv")
    assert not same_weights(finished, tmp_path / "other")


def test_test_images_inside_the_folder_are_labelled_but_not_learnt_from(
    colours, finished, tmp_path
):
    pool = shutil.copytree(colours.pool, tmp_path / "pool")
    shutil.copytree(colours.test, pool / "held")
    labels = shutil.copy(colours.labels, tmp_path)
    summary = colours.fit(tmp_path / "run", pool, labels=labels, test=pool / "held")
    assert same_weights(finished, tmp_path / "run")
    assert summary["images"] == len(read_rows(tmp_path / "run/predictions.csv")) == 75


@pytest.mark.parametrize("method", MethodName.__args__[1:])
def test_every_method_adapts(colours, tmp_path, method, capsys):
    summary = colours.fit(tmp_path, method=method, steps=2)
    assert ("known to harm" in capsys.readouterr().err) == (method == "instdisc")
    assert summary["settings"]["method"] == method
    name = "blocks.2.mlp.fc1.weight"
    assert not weights(tmp_path)[name].equal(weights(tmp_path, "start")[name])


def test_a_resnet_from_a_local_file_adapts_without_masks(colours, tmp_path):
    from safetensors.torch import save_file

    path = tmp_path / "resnet.safetensors"
    save_file(build_encoder(spec_of_architecture("resnet18")).backbone.state_dict(), path)
    summary = colours.fit(tmp_path / "run", encoder=path, size=32, steps=1)
    assert summary["settings"]["mask_ratio"] == 0
    assert twinlens.load(tmp_path / "run").predict(colours.pool / "020.png")[0].label == "blue"


def test_an_earlier_run_is_a_starting_encoder(colours, run, tmp_path):
    twinlens.refit(run, labels=colours.labels, keep="adapted")
    summary = colours.fit(tmp_path / "next", encoder=run, steps=0)
    assert (summary["steps"], summary["verdict"]["kept"]) == (0, "start")
    assert all(v.equal(weights(run)[k]) for k, v in weights(tmp_path / "next", "start").items())


def test_fewer_images_than_the_batch_and_a_broken_one(colours, tmp_path):
    truth = colour_images(tmp_path / "pool", each=2)
    (tmp_path / "pool/broken.jpg").write_bytes(b"")
    labels = write_labels(tmp_path / "labels.csv", list(truth.items())[:3])
    summary = colours.fit(tmp_path / "run", tmp_path / "pool", labels=labels, batch_size=64)
    assert "too few labels to tell" in summary["verdict"]["text"]
    assert [row["path"] for row in read_rows(tmp_path / "run/skipped.csv")] == ["broken.jpg"]
    assert [row["path"] for row in read_rows(tmp_path / "run/predictions.csv")] == list(truth)


def test_images_outside_the_training_sample_get_the_same_embeddings_as_predict(colours, tmp_path):
    colours.fit(tmp_path, train_images=20, keep="both", precision="fp32")
    stored = np.hstack([np.load(tmp_path / f"embeddings/{n}.npy") for n in ("adapted", "start")])
    model = twinlens.load(tmp_path, precision="fp32")
    fresh = model.embed([colours.pool / name for name in colours.truth])
    np.testing.assert_allclose(stored, fresh, atol=1e-4)


def test_a_run_that_diverges_keeps_the_start_and_says_why(colours, tmp_path):
    summary = colours.fit(tmp_path, lr=1e30, steps=6)
    assert summary["verdict"]["kept"] == "start"
    assert "stopped being finite" in summary["verdict"]["text"]
    assert {r["path"]: r["label"] for r in read_rows(tmp_path / "predictions.csv")} == colours.truth


@pytest.mark.parametrize("stage", ["prepared", "training", "trained", "embedded"])
def test_an_interrupted_run_continues_to_the_same_weights(
    colours, finished, tmp_path, monkeypatch, stage
):
    replace = Path.replace

    def interrupted(partial, path):
        """Right after the record or a checkpoint says that the run has come so far."""
        replace(partial, path)
        if path.name == "run.json" and json.loads(path.read_text())["stage"] == stage:
            raise KeyboardInterrupt
        if stage == "training" and path.name == "step-00000002.safetensors":
            raise KeyboardInterrupt

    words = ["fit", colours.pool, "--labels", colours.labels, "--encoder", colours.encoder]
    words += ["--out", tmp_path, "--steps", 3, "--size", 16, "--batch-size", 8]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert main([*map(str, words), "--checkpoint-every", "1"]) == 130
    assert main([*map(str, words)]) == 0
    assert same_weights(finished, tmp_path)
    assert (tmp_path / "metrics.jsonl").read_text() == (finished / "metrics.jsonl").read_text()


def test_two_processes_label_every_image_once_with_the_same_encoder(colours, tmp_path):
    colours.fit(tmp_path / "one", precision="fp32")
    colours.fit(tmp_path / "two", precision="fp32", devices=2)
    one, two = (np.load(tmp_path / f"{name}/embeddings/adapted.npy") for name in ("one", "two"))
    np.testing.assert_allclose(two, one, atol=2e-3)
    rows = read_rows(tmp_path / "two/predictions.csv")
    assert [(row["path"], row["label"]) for row in rows] == list(colours.truth.items())


def test_copies_of_one_image_are_refused_as_that(colours, tmp_path):
    (tmp_path / "pool").mkdir()
    for number in range(20):
        Image.new("RGB", (16, 16), "grey").save(tmp_path / f"pool/{number}.png")
    labels = write_labels(tmp_path / "labels.csv", [(f"{n}.png", n % 2) for n in range(10)])
    for given in (labels, None):
        with pytest.raises(twinlens.InputError, match="Give images that differ"):
            colours.fit(tmp_path / "run", tmp_path / "pool", labels=given)
