"""Work on a released run goes on, in a project that has moved since."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from released import observing
from released.projects import FIRST, cases
from tiny_runs import colour_images

import twinlens

UNFINISHED = ("fit-in-training", "fit-in-embedding", "pretrain-in-training")


@cases(*UNFINISHED, second=("tuning", "distilling"))
def test_a_killed_run_ends_as_the_unbroken_one_did(then, name, capsys):
    unbroken = then["unfinished"][name]
    getattr(twinlens, unbroken["verb"])(unbroken["argument"], **unbroken["flags"])
    if step := unbroken["from_step"]:
        assert f"Continuing from step {step}" in capsys.readouterr().err
    if unbroken["metrics"]:
        losses = observing.losses_in(Path(unbroken["result"], unbroken["metrics"]))
        assert losses == pytest.approx(unbroken["losses"], abs=2e-3)
    opaque = then["probes"][:3]
    embeddings = twinlens.load(unbroken["result"], precision="fp32").embed(opaque)
    np.testing.assert_allclose(embeddings, unbroken["embeddings"][:3], atol=2e-3)
    if unbroken["verb"] == "fit":  # rows from before the kill, and from after it
        predictions = observing.labels_in(Path(unbroken["result"], "predictions.csv"))
        assert predictions == then["refits"]["fit"]["predictions"]


@cases("overwritten")
def test_a_killed_overwrite_keeps_the_answers_of_the_run_that_it_replaced(then):
    twinlens.fit("images", out="runs/overwritten", **then["fit"])
    with observing.page_of("runs/overwritten") as page:
        seen = page.seen()
    for key in ("labels", "skipped"):
        assert seen[key] == then["overwritten"][key]


@cases("fit", "pretrain")
def test_a_finished_run_is_not_trained_again(then, name, capsys):
    metrics = Path("runs", name, "metrics.jsonl")
    before = metrics.read_bytes()
    summary = getattr(twinlens, name)("images", out=f"runs/{name}", **then[name])
    assert "already" in capsys.readouterr().err
    assert summary["steps"] == 4 and metrics.read_bytes() == before


@cases("fit", second=["converted"])
def test_a_run_takes_more_images(then, name):
    truth = colour_images(Path("more"), each=1, seed=5)
    assert twinlens.add(f"runs/{name}", "more").added == 3
    predictions = observing.labels_in(f"runs/{name}/predictions.csv")
    assert len(predictions) == 75 and predictions["000.png"] == truth["000.png"]


@cases("fit", second=["memory"])
def test_a_run_finds_its_images_to_train_on(then, name):
    """They moved with it. Those from memory lie inside the run."""
    assert twinlens.refit(f"runs/{name}", steps=2, keep="tuned")["tuning"]["steps"] == 2
    predictions = observing.labels_in(f"runs/{name}/predictions.csv")
    assert predictions == then["refits"][name]["predictions"]


@pytest.mark.parametrize("release, name", [(FIRST, "fit")])
def test_a_run_takes_a_question_that_its_release_did_not_know(then):
    twinlens.fit("images", out="runs/fit", **then["fit"])  # says where they are now
    good = [path for path in Path("images").iterdir() if then["truth"][path.name] == "red"]
    twinlens.refit("runs/fit", good=good[:12])
    scores = observing.column("runs/fit/predictions.csv", "score")
    lowest = sorted(scores, key=lambda image: float(scores[image]))[: len(good)]
    assert set(lowest) == {path.name for path in good}


@cases("fit")
def test_copies_of_its_images_are_known_for_that(then):
    Path("again").mkdir()
    for path in Path("images").iterdir():
        shutil.copy(path, f"again/copy-{path.name}")
    before = set(observing.suggested("runs/fit", audit=True, count=500, seed=0))
    assert twinlens.add("runs/fit", "again").added == 72
    assert set(observing.suggested("runs/fit", audit=True, count=500, seed=0)) == before


@cases("fit")
def test_a_file_that_changed_before_the_conversion_is_a_new_image(then):
    colour_images(Path("other"), each=1, seed=5)
    shutil.copy("other/000.png", "images/images-020.png")
    assert twinlens.add("runs/fit", "images").added == 1
    assert observing.labels_in("runs/fit/predictions.csv")["images-020.png"] == "red"


@cases("fit")
def test_only_what_the_user_edited_is_kept_when_its_results_are_replaced(then):
    for path in Path("runs/fit").rglob("*"):
        os.utime(path, (1e9, 1e9))  # and not in the order of their copying
    table = Path("runs/fit/predictions.csv")
    table.write_bytes(edited := table.read_bytes().replace(b",red,", b",rust,"))
    page = Path("runs/fit/report.html")
    page.write_bytes(noted := b"Our notes")
    twinlens.refit("runs/fit")
    kept = sorted(Path("runs/fit/earlier-tables").iterdir())
    assert [path.read_bytes() for path in kept] == [edited, noted]
