"""distill: the student gives the run's answers, and what it reports of itself is true."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from tiny_runs import colour_images, contents, tiny_resnet, write_labels

import twinlens
from twinlens.cli import main
from twinlens.encoders.building import first_blocks
from twinlens.jobs.stages.demo_images import write_fabric
from twinlens.jobs.stages.distilling.training import split_images
from twinlens.model.export import onnx_file
from twinlens.runs.fit_run import FitRun
from twinlens.training.batches import CachedBatches
from twinlens.training.distill.student import with_rare_ones_repeated
from twinlens.training.distill.verdict import Accuracy, Pair
from twinlens.training.state import TrainingState


@pytest.fixture(scope="module")
def taught(colours, tmp_path_factory):
    root = tmp_path_factory.mktemp("taught")
    made = SimpleNamespace(pool=root / "pool", run=root / "run", student=root / "student")
    made.truth = colour_images(made.pool, each=50)
    colours.fit(made.run, made.pool, labels=dict(list(made.truth.items())[:12]), test=colours.test)
    made.flags = {"encoder": tiny_resnet(root / "resnet"), "blocks": 3, "precision": "fp32"}
    made.flags |= {"steps": 50, "batch_size": 16, "size": 16}
    made.before, made.seen, chosen = contents(made.run), set(), CachedBatches.batch

    def spy(source, inputs, step):
        made.seen.update((batch := chosen(source, inputs, step)).indices.tolist())
        return batch

    with mock.patch.object(CachedBatches, "batch", spy):
        made.result = twinlens.distill(made.run, out=made.student, **made.flags)
    return made


def labels(model, images):
    return [each.label for each in twinlens.load(model, precision="fp32").predict(images)]


def test_the_student_learns_and_the_run_stays_as_it_was(taught, colours):
    images = sorted(colours.test.glob("*/*"))
    assert labels(taught.student, images) == [image.parent.name for image in images]
    assert taught.result.test == Accuracy(15, 1.0, 1.0)
    assert contents(taught.run) == taught.before
    assert not list(taught.student.parent.glob(".*.distilling"))
    notes = json.loads((taught.student / "distillation.json").read_text())
    size = (taught.student / "model.safetensors").stat().st_size / 1e6
    assert notes["megabytes"]["student"] == pytest.approx(size, rel=0.15)


def test_the_runs_labels_never_score_the_student(taught, colours):
    known = {each.image.path: each.answer for each in FitRun.open(taught.run).said.known}
    table = write_labels(taught.student.with_name("known.csv"), known.items())
    with pytest.raises(twinlens.InputError, match="the encoder's training labels"):
        twinlens.evaluate(taught.student, train=colours.test, test=table)


def test_agreement_is_that_on_images_it_never_saw(taught, tmp_path):
    paths = [taught.pool / name for name in taught.truth]
    unseen = [path for row, path in enumerate(paths) if row not in taught.seen]
    assert len(unseen) == taught.result.agreement.images == 15
    poor = twinlens.distill(taught.run, out=tmp_path / "poor", **taught.flags | {"steps": 1})
    same = np.equal(labels(tmp_path / "poor", unseen), labels(taught.run, unseen)).mean()
    assert poor.agreement.share == pytest.approx(same) and same < 0.9
    assert poor.agreement.expected_loss > taught.result.agreement.expected_loss + 0.1
    judged = replace(poor, agreement=replace(poor.agreement, images=100))
    assert not judged.good_enough


def test_neither_copies_of_the_judging_images_nor_test_images_teach(colours, tmp_path):
    truth = colour_images(tmp_path / "pool")
    for name in truth:
        shutil.copy(path := tmp_path / "pool" / name, path.with_name(f"copy-{name}"))
        Image.open(path).save(path.with_name(f"saved-again-{name}"), compress_level=0)
    colours.fit(tmp_path / "run", tmp_path / "pool", labels=dict(list(truth.items())[:6]), steps=0)
    run = FitRun.open(tmp_path / "run")
    assert len(run.manifest.own_id) == 2 * len(truth)  # other bytes make a near-copy
    test = [SimpleNamespace(image=image) for image in run.manifest.own[10:20]]
    split = split_images(run, test, 1000, seed=0)
    teaching, judging = (
        {run.manifest.own[n].name[-7:] for n in ids} for ids in (split.teaching, split.judging)
    )
    assert len(judging) >= 8 and not teaching & judging
    used = {run.manifest.own[n].read_bytes() for n in (*split.teaching, *split.judging)}
    assert not used & {item.image.read_bytes() for item in test}


@pytest.mark.parametrize(
    ("changes", "verdict", "cause"),
    [
        ({}, True, "is good enough"),
        ({"test": Accuracy(500, 0.92, 0.95, 25)}, False, "loses 3.0 points"),
        ({"test": Accuracy(100, 0.92, 0.95, 9)}, None, "unknown"),  # 6 against 3 may be chance
        ({"test": Accuracy(100, 0.9, 0.9, 16)}, None, "--test with 400"),
        ({"test": None}, None, "--test with 100"),
        ({"images_per_second": Pair(29, 10)}, False, "only 2.9 times as fast"),
    ],
)
def test_it_says_when_the_student_is_not_good_enough(taught, changes, verdict, cause):
    good = {"test": Accuracy(500, 0.93, 0.95, 20), "images_per_second": Pair(30, 10)}
    good["agreement"] = replace(taught.result.agreement, expected_loss=0.01)
    result = replace(taught.result, **good | changes)
    assert result.good_enough is verdict and cause in result.text


def test_a_rare_class_is_seen_more_often():
    said = np.eye(2, dtype=bool)[[0] * 16 + [1]]
    assert with_rare_ones_repeated(np.arange(17), said).tolist() == [*range(16), 16, 16, 16, 16]


def test_tags_keep_their_thresholds_but_not_the_promises(taught, colours, tmp_path):
    run = shutil.copytree(taught.run, tmp_path / "run")
    tags = {name: label + ";warm" * (label == "red") for name, label in taught.truth.items()}
    twinlens.refit(run, labels=dict(list(tags.items())[:24]), tags=True)
    drawn = {each.path: tags[each.path] for each in twinlens.suggest(run, audit=True, count=60)}
    twinlens.refit(run, audit=drawn, max_error=0.3, recall="red=0.5")
    test = write_labels(tmp_path / "test.csv", [(colours.test / "red/000.png", "warm;red")])
    result = twinlens.distill(run, out=tmp_path / "student", test=test, **taught.flags)
    student, teacher = twinlens.load(tmp_path / "student"), twinlens.load(run)
    assert (student.question, student.classes) == ("tags", teacher.classes)
    rule = student.head.decisions.rule
    assert rule == teacher.head.decisions.rule and rule.bars
    assert "not measured" in student.promises[0] and student.head.decisions.correction is None
    assert result.test == Accuracy(1, 1.0, 1.0) and result.agreement.share > 0.8
    assert student.predict(colours.test / "green/001.png")[0].label == "green"


def test_an_interrupted_student_ends_as_the_unbroken_one(taught, tmp_path, capsys):
    save, flags = TrainingState.save, taught.flags | {"checkpoint_every": 20}

    def save_then_stop(state):
        save(state)
        if state.step:
            raise KeyboardInterrupt

    with mock.patch.object(TrainingState, "save", save_then_stop), pytest.raises(KeyboardInterrupt):
        twinlens.distill(taught.run, out=tmp_path / "student", **flags)
    assert not (tmp_path / "student").exists()
    with (
        mock.patch("twinlens.jobs.distill.split_images", side_effect=twinlens.InputError("gone")),
        pytest.raises(twinlens.InputError),
    ):
        twinlens.distill(taught.run, out=tmp_path / "student", **flags)
    twinlens.distill(taught.run, out=tmp_path / "student", **flags)
    assert "Continuing from step 20" in capsys.readouterr().err
    ours, unbroken = (
        (each / "model.safetensors").read_bytes() for each in (tmp_path / "student", taught.student)
    )
    assert ours == unbroken


def test_the_runs_first_block_as_a_student_within_a_time(taught, tmp_path, capsys):
    words = ["distill", taught.run, "--encoder", taught.run, "--blocks", 1, "--out", tmp_path]
    with (
        mock.patch("twinlens.training.distill.student._MOST_EPOCHS", 0.1),
        mock.patch("twinlens.training.distill.student._ALWAYS_USEFUL_STEPS", 12),
    ):
        assert main([*map(str, words), "--time", "10m"]) == 0
    said = capsys.readouterr()
    assert "ends before --time" in said.err and "12 steps" in said.out
    assert twinlens.load(tmp_path).encoder.depth == 1


def test_first_blocks_compute_what_they_did_in_the_whole(taught, colours):
    images = torch.rand(2, 3, 32, 32)
    for name in (taught.flags["encoder"], colours.encoder):
        whole = twinlens.load(name).encoder
        short = first_blocks(whole, 2)
        assert short.depth == 2 and short(images).shape[1] == short.width
        torch.testing.assert_close(short.patches(images, [2]), whole.patches(images, [2]))


def test_what_cannot_be_distilled_is_refused_and_nothing_is_left(taught, colours, tmp_path):
    write_fabric(tmp_path, count=8, side=32)
    maps = {"good": tmp_path / "good.csv", "encoder": colours.encoder}
    twinlens.fit(tmp_path / "images", out=tmp_path / "maps", **maps)
    (tmp_path / "broken/red").mkdir(parents=True)
    (tmp_path / "broken/red/empty.png").touch()
    before = contents(tmp_path)
    for run, changes, cause in [
        (tmp_path / "maps", {}, "classes and tags"),
        (taught.student, {}, "not a run"),
        (taught.run, {"out": taught.run / "model"}, "a part of the run"),
        (taught.run, {"out": tmp_path / "images"}, "other than an earlier student"),
        (taught.run, {"out": tmp_path / "good.csv/x"}, "Cannot write .*good.csv.x "),
        (taught.run, {"strict": True, "test": tmp_path / "broken"}, "empty.png"),
        (taught.run, {"blocks": 5}, "--blocks is 5"),
        (taught.run, {"steps": None, "time": "1s"}, "too short"),
    ]:
        with pytest.raises(twinlens.InputError, match=cause):
            twinlens.distill(run, **taught.flags | {"out": tmp_path / "student"} | changes)
    assert contents(tmp_path) == before and not list(tmp_path.glob(".*"))


def test_images_that_changed_do_not_teach(colours, taught, tmp_path, capsys):
    pool, flags = shutil.copytree(colours.pool, tmp_path / "pool"), taught.flags | {"steps": 1}
    colours.fit(tmp_path / "run", pool, labels=dict(list(colours.truth.items())[:59]), steps=0)
    shutil.copy(pool / "001.png", pool / "000.png")
    (pool / "002.png").unlink()
    result = twinlens.distill(tmp_path / "run", out=tmp_path / "student", **flags)
    assert result.images + result.agreement.images == 58 and result.agreement.images >= 5
    assert "have changed or cannot be read, such as 000.png" in capsys.readouterr().err
    shutil.rmtree(pool)
    with pytest.raises(twinlens.InputError, match="60 of them are gone"):
        twinlens.distill(tmp_path / "run", out=tmp_path / "student", **flags)


@pytest.mark.parametrize("form", ["timm", "transformers"])
def test_a_shortened_resnet_is_exported_whole(taught, tmp_path, form):
    twinlens.export(taught.student, format=form, out=tmp_path / form)
    images = torch.rand(2, 3, 32, 32)
    ours, again = (
        twinlens.load(each).encoder(images) for each in (taught.student, tmp_path / form)
    )
    torch.testing.assert_close(again, ours)


def test_an_int8_file_gives_the_students_labels(taught, colours, tmp_path):
    export = twinlens.export(
        taught.student, format="onnx", precision="int8", out=tmp_path / "m.onnx"
    )
    session, images = onnxruntime.InferenceSession(export.path), sorted(colours.test.glob("*/*"))
    pixels = np.stack([np.asarray(Image.open(image)) for image in images])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    said = session.run(["probabilities"], {"images": pixels})[0].argmax(axis=1)
    assert [classes[at] for at in said] == labels(taught.student, images)
    assert export.int8.images == 112 and 0.9 < export.int8.cosine < 1
    assert b"DequantizeLinear" in export.path.read_bytes()
    assert str(Path.home()).encode() not in export.path.read_bytes()


def test_an_int8_file_that_answers_otherwise_is_not_kept(taught, tmp_path):
    real, flags = onnx_file._quantised, {"format": "onnx", "precision": "int8"}

    def badly(traced, pixels):
        graph = onnx.load_model_from_string(real(traced, pixels))
        weights = [w for w in graph.graph.initializer if w.name.endswith("_quantized")]
        assert weights
        for each in weights:
            each.raw_data = np.random.default_rng(0).bytes(len(each.raw_data))
        return graph.SerializeToString()

    with (
        mock.patch.object(onnx_file, "_quantised", badly),
        pytest.raises(twinlens.TwinlensError, match="int8 changes this model too much"),
    ):
        twinlens.export(taught.run, out=tmp_path / "m.onnx", **flags)
    assert not list(tmp_path.iterdir())
    moved = shutil.copytree(taught.student, tmp_path / "moved")
    with pytest.raises(twinlens.InputError, match="Give --images"):
        twinlens.export(moved, out=tmp_path / "m.onnx", **flags)
