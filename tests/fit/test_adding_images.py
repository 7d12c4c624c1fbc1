"""A run that grows."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image
from tiny_runs import colour_images, contents, read_rows

import twinlens
from twinlens.cli import main
from twinlens.model.model import Model
from twinlens.runs.fit_run import FitRun


@pytest.fixture
def new(tmp_path):
    """Named unlike the pool's."""
    colour_images(tmp_path / "new", each=4, seed=7, in_classes=True)
    return tmp_path / "new"


def predicted(run):
    return {row["path"]: row["label"] for row in read_rows(run / "predictions.csv")}


def in_folder(run, folder):
    return {name: label for name, label in predicted(run).items() if f"/{folder.name}/" in name}


def test_only_the_new_images_are_embedded_and_every_verb_sees_them(colours, run, new, monkeypatch):
    shutil.copy(colours.pool / "020.png", new / "blue" / "copy.png")
    embedded, apply = set(), Model.apply

    def noting(model, sources, *others):
        embedded.update(each.path for each in sources)
        return apply(model, sources, *others)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "apply", noting)
        result = twinlens.add(run, [new, colours.pool / "000.png"])
    assert (result.added, result.known, result.unlike) == (13, 1, False)
    assert embedded == {str(path) for path in new.glob("*/0*")}
    assert result.summary["images"] == 73 and result.summary["test"]["images"] == 15

    labels = in_folder(run, new)
    assert len(labels) == 13 and all(name.split("/")[-2] == own for name, own in labels.items())
    assert {n: label for n, label in predicted(run).items() if n not in labels} == colours.truth
    (copy,) = (name for name in labels if name.endswith("copy.png"))
    assert twinlens.similar(run, "020.png", count=1)[0].path == copy
    assert [each.path for each in twinlens.duplicates(run)] == ["020.png", copy]
    assert set(labels) - {copy} <= {
        each.path for each in twinlens.suggest(run, like="red", count=99)
    }
    assert set(labels) - {copy} <= {each.path for each in twinlens.suggest(run, audit=True)}
    assert twinlens.refit(run, add={copy: "navy"})["classes"]["navy"]["labelled"] == 1


def test_the_same_images_again_change_nothing_wherever_they_lie(colours, run, new, tmp_path):
    twinlens.add(run, new)
    before = contents(run)
    for images in (new, colours.pool, shutil.copytree(new, tmp_path / "copied")):
        assert twinlens.add(run, images).added == 0
    colours.fit(run, test=colours.test)
    assert contents(run) == before
    assert twinlens.add(run, new.rename(tmp_path / "moved")).added == 0
    assert all(os.path.exists(image.path) for image in FitRun.open(run).manifest.own)  # noqa: PTH110


def test_labelled_and_test_images_from_elsewhere_keep_their_parts(colours, run, new):
    twinlens.refit(run, add=new)
    summary = twinlens.add(run, [new, colours.test]).summary
    assert (summary["images"], summary["labels"], summary["test"]["images"]) == (87, 24, 15)
    assert sum(each["predicted"] for each in summary["classes"].values()) == 87
    assert all(name.split("/")[-2] == own for name, own in in_folder(run, colours.test).items())


@pytest.mark.parametrize("stop_at", ["add_thumbnails", "replacing_results"])
def test_a_killed_command_keeps_its_embeddings_and_is_finished_by_the_next(
    run, new, monkeypatch, stop_at
):
    def stop(*_):
        raise KeyboardInterrupt

    before = predicted(run)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FitRun, stop_at, stop)
        twinlens.add(run, new)
    assert predicted(run) == before and twinlens.similar(run, "000.png")
    monkeypatch.setattr(Model, "apply", None)
    assert twinlens.add(run, new).summary["images"] == len(predicted(run)) == 72


def test_unlike_images_get_a_warning_with_a_command_that_works(
    colours, run, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stripes").mkdir()
    for number in range(12):
        stripes = np.tile(np.arange(32) // (number % 4 + 1) % 2 * 255, (32, 1)).astype(np.uint8)
        Image.fromarray(stripes.T if number % 2 else stripes).save(f"stripes/{number}.png")
    (tmp_path / "stripes/broken.png").write_text("no image")
    result = twinlens.add(run, "stripes")
    assert result.unlike and (result.added, result.skipped) == (12, 1)
    assert read_rows(run / "skipped.csv")[0]["path"].endswith("broken.png")
    command = capsys.readouterr().err.partition("  twinlens fit")[2].splitlines()[0].split()
    assert main(["fit", *command, "--steps", "0", "--encoder", str(colours.encoder)]) == 0
    again = FitRun.open("NEW")
    assert len(again.manifest.own) == 72
    assert {i.image.path: i.answer for i in again.said.train} == {
        i.image.path: i.answer for i in FitRun.open(run).said.train
    }


def test_a_folder_that_grew_can_be_added_and_fitted_again(colours, tmp_path):
    pool, run = shutil.copytree(colours.pool, tmp_path / "pool"), tmp_path / "run"
    good = [pool / name for name, label in colours.truth.items() if label == "red"][:6]
    flags = {"labels": None, "good": good, "steps": None, "size": 32}
    colours.fit(run, pool, **flags)
    colour_images(pool / "later", each=2, seed=3)
    with pytest.raises(twinlens.InputError, match="twinlens add"):
        colours.fit(run, pool, **flags)
    assert twinlens.add(run, pool).added == 6
    assert colours.fit(run, pool, **flags)["images"] == 66
    assert predicted(run)["later/002.png"] == "anomalous" and twinlens.suggest(run)
    summary = twinlens.refit(run, add={"later/000.png": "good", "later/001.png": "bad"})
    assert (summary["question"], summary["labels"]) == ("defects", 8)
