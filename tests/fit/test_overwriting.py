"""--overwrite costs nothing unless the new run really starts."""

import shutil

import numpy as np
import pytest
from tiny_runs import colour_images, contents, page_of, write_labels

import twinlens
from twinlens.runs.fit_run import FitRun


@pytest.fixture
def pool(colours, tmp_path):
    """With a broken image that a quick look at the set passes over."""
    pool = shutil.copytree(colours.pool, tmp_path / "pool")
    for copy in range(3):
        shutil.copytree(colours.pool, pool / f"more-{copy}")
    (pool / "000a.png").write_bytes(b"broken")
    return pool


def answered(run):
    with page_of(run) as page:
        page.answer(30, "pink")
    return contents(run)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"encoder": "./typo"}, "does not exist"),
        ({"steps": None, "time": "0.001s"}, "too short"),
        ({"blocks": 9}, "has 3"),
        ({"bands": "7"}, "band 7"),
        ({"cache_gb": 1e-6}, "--cache-gb"),
        ({"test": "broken.csv"}, "--test"),
        # These take the full decode, or the first step, to find.
        ({"strict": True}, "000a.png"),
        ({"labels": "half-broken.csv"}, "only the class red"),
        ({"labels": "outside.csv"}, "only the class red"),
        ({"batch_size": 64, "no_memory": True}, "do not fit in the memory"),
    ],
)
def test_a_refused_command_leaves_the_run_as_it_was(
    colours, run, pool, tmp_path, monkeypatch, flags, named
):
    monkeypatch.chdir(tmp_path)
    write_labels(tmp_path / "broken.csv", [("pool/000a.png", "red")])
    write_labels(tmp_path / "half-broken.csv", [("pool/000.png", "red"), ("pool/000a.png", "blue")])
    shutil.copy(pool / "000a.png", "cut.png")
    write_labels(tmp_path / "outside.csv", [("pool/000.png", "red"), ("cut.png", "blue")])
    if flags.pop("no_memory", False):
        monkeypatch.setattr("twinlens.training.acceleration.free_bytes", lambda _: 0)
    before = answered(run)
    with pytest.raises(twinlens.InputError, match=named):
        colours.fit(run, pool, overwrite=True, **{"labels": labels(tmp_path)} | flags)
    assert contents(run) == before


def labels(folder):
    return write_labels(folder / "two.csv", [("pool/000.png", "red"), ("pool/001.png", "green")])


def test_a_run_can_be_its_own_successors_encoder(colours, run):
    colours.fit(run, encoder=run, overwrite=True, keep="adapted", labels=None)
    assert twinlens.load(run).encoder.spec.history == ("adapted by msn",) * 2
    assert not list(run.glob(".twinlens/replaced"))


def test_answers_outlive_it_and_follow_their_image_to_its_new_id(colours, run):
    answered(run)
    colours.fit(run, [*colours.pool.glob("0[2-5]*")], overwrite=True, labels=None, steps=0)
    said = (opened := FitRun.open(run)).said
    assert [(each.image.name, each.answer) for each in said.train] == [("030.png", "pink")]
    assert opened.manifest.id_of(said.train[0].image) == 10 and not said.test


def test_the_users_arrays_beside_the_runs_own_stay(colours, run):
    mine = twinlens.embed(run, colours.pool, out=run / "embeddings/all.npz").embeddings
    (run / "encoders/notes.txt").write_text("mine")
    colours.fit(run, overwrite=True, steps=0)
    assert (np.load(run / "embeddings/all.npz")["embeddings"] == mine).all()
    assert sorted(path.name for path in (run / "encoders").iterdir()) == ["notes.txt", "start"]
    assert not (run / "embeddings/adapted.npy").exists()


def test_the_finished_model_outlives_any_number_of_failed_tries(colours, run):
    finished = (run / "model/model.safetensors").read_bytes()
    flags = {"recipe": "msn-cifar", "encoder": colours.encoder, "size": 16, "batch_size": 8}
    for rate in (1e30, 1e29):
        with pytest.raises(twinlens.TwinlensError, match="finite"):
            twinlens.pretrain(colours.pool, out=run, overwrite=True, steps=6, lr=rate, **flags)
    assert (run / "earlier-model/model.safetensors").read_bytes() == finished


def test_a_refused_demo_writes_nothing_into_another_run(run):
    before = contents(run)
    with pytest.raises(twinlens.InputError, match="other settings"):
        twinlens.demo(out=run)
    assert contents(run) == before


def test_the_new_model_is_that_of_its_table_and_other_images_leave_no_answers(
    colours, run, tmp_path
):
    answered(run)
    assert list(colours.fit(run, overwrite=True, steps=0)["classes"]) == ["blue", "green", "red"]
    assert "pink" in twinlens.refit(run)["classes"]
    others = list(colour_images(tmp_path / "others", seed=7).items())[:12]
    labels = write_labels(tmp_path / "others.csv", others)
    colours.fit(run, tmp_path / "others", labels=labels, overwrite=True, steps=0)
    assert "pink" not in twinlens.refit(run)["classes"]
    assert any("pink" in table.read_text() for table in (run / "earlier-tables").iterdir())
