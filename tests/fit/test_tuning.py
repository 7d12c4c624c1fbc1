"""refit --time: the labels train the encoder, and never score it."""

import shlex
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tiny_runs import QUICK, colour_images, contents, read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.label import LabelSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.jobs.label import open_page
from twinlens.jobs.stages import tuning
from twinlens.jobs.stages.teaching import Teaching
from twinlens.model import choosing
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.training.state import TrainingState
from twinlens.training.tune.account import marked_as_tuned, saw_unknown_labels

BRIEF = {"steps": 4, "batch_size": 8}
LONG = {"steps": 150, "lr": 3e-3, "precision": "fp32"}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Flat and blotchy images of any colour. A random encoder mostly sees the colour."""
    root, generator = tmp_path_factory.mktemp("marked"), np.random.default_rng(0)
    truth = {}
    for number in range(300):
        label, contrast = [("flat", 8), ("blotchy", 40)][number % 2]
        pixels = generator.uniform(60, 195, 3) + generator.normal(0, contrast, (4, 4, 3))
        pixels = pixels.repeat(4, 0).repeat(4, 1)
        name = f"pool/{number:03d}.png" if number < 200 else f"test/{label}/{number}.png"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name)
        truth[name.removeprefix("pool/")] = label
    made = SimpleNamespace(pool=root / "pool", test=root / "test", run=root / "run")
    made.labels = dict(list(truth.items())[:120])
    made.truth, made.encoder = dict(list(truth.items())[:200]), tiny_encoder(root / "encoder")
    made.table = write_labels(root / "labels.csv", made.labels.items())
    made.fit = QUICK | {"encoder": made.encoder, "labels": made.table, "blocks": 3}
    made.fit |= {"turns": False, "flips": False, "colour": "none", "precision": "fp32"}
    made.before = twinlens.fit(made.pool, out=made.run, test=made.test, **made.fit)
    made.tuned = shutil.copytree(made.run, root / "tuned")
    made.after = twinlens.refit(made.tuned, **LONG)
    return made


@pytest.fixture
def plain(marked, tmp_path):
    return shutil.copytree(marked.run, tmp_path / "plain")


@pytest.fixture
def tuned(marked, tmp_path):
    return shutil.copytree(marked.tuned, tmp_path / "tuned")


def seen_by(folder):
    run = FitRun.open(folder)
    return {run.manifest.entries[each.id].image.name for each in run.tuning.seen}


def weights_of(folder):
    run = FitRun.open(folder)
    return load_file(run.folder.encoders / run.tuned.weights / "model.safetensors")


def curves_of(folder):
    page = (folder / "report.html").read_text()
    return page.partition("How training with labels went")[2].partition("</section>")[0]


def assert_same_weights(first, second, **tolerance):
    tolerance = tolerance or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(weights_of(first), weights_of(second), **tolerance)


def test_it_learns_what_the_embeddings_lacked_and_the_model_has_it(marked):
    before, after = marked.before["test"]["accuracy"], marked.after["test"]["accuracy"]
    assert after >= before + 0.05
    assert marked.after["verdict"]["kept"].startswith("tuned")
    assert marked.after["tuning"]["test"]["before"] == pytest.approx(before)
    assert f"it added {100 * (after - before):.1f} points" in marked.after["verdict"]["text"]
    assert "After training with labels" in (marked.tuned / "report.html").read_text()
    paths = sorted(marked.test.glob("*/*"))
    found = twinlens.load(marked.tuned / "model").predict(paths)
    assert (
        np.mean([p.label == path.parent.name for p, path in zip(found, paths, strict=True)])
        == after
    )
    table = {row["path"]: row["label"] for row in read_rows(marked.tuned / "predictions.csv")}
    rest = list(marked.truth)[120:]
    again = twinlens.load(marked.tuned).predict([marked.pool / name for name in rest])
    assert [table[name] for name in rest] == [each.label for each in again]
    assert not (marked.tuned / ".twinlens/cache").exists() and not list(
        marked.tuned.glob("checkpoints/*")
    )


def test_the_estimate_has_only_labels_that_it_was_not_trained_on(marked):
    unseen, summary = marked.labels.keys() - seen_by(marked.tuned), marked.after
    assert len(unseen) == summary["tuning"]["held_back"] == summary["estimate"]["images"]
    assert len(unseen) == pytest.approx(120 / 5, abs=5)  # near-copies go together
    assert summary["tuning"]["labels"] == 120 - len(unseen)
    assert summary["tuning"]["estimate"]["images"] == len(unseen)


def test_what_the_held_back_labels_say_changes_no_weight(marked, plain, tmp_path):
    """Not through the guesses for other images either."""
    other = shutil.copytree(plain, tmp_path / "other")
    twinlens.refit(plain, **BRIEF)
    held, swap = marked.labels.keys() - seen_by(plain), {"flat": "blotchy", "blotchy": "flat"}
    lies = {name: swap[label] if name in held else label for name, label in marked.labels.items()}
    mask = np.array([name in held for name in marked.labels])
    with mock.patch("twinlens.jobs.stages.teaching.hold_back", return_value=mask):
        twinlens.refit(other, labels=lies, **BRIEF)
    assert_same_weights(plain, other)


def embedding_as(values):
    """Stands in for a training's result, which `values(task, shape)` gives."""

    def carry_out(task, really=tuning.carry_out):
        result, rows = really(task), np.load(task.files.embeddings, mmap_mode="r+")
        rows[:] = values(task, rows.shape)
        rows.flush()
        return result

    return mock.patch.object(tuning, "carry_out", carry_out)


def noise(_task, shape):
    return np.random.default_rng(0).normal(size=shape)


def test_shuffled_labels_give_chance_even_if_they_are_learnt_by_heart(marked, plain):
    def by_heart(task, shape):
        rows, taught = noise(task, shape), task.lesson.labelled
        rows[taught, :2] += 8 * task.lesson.marks[taught]
        return rows

    answers = np.random.default_rng(1).permutation(list(marked.truth.values())).tolist()
    shuffled = dict(zip(marked.truth, answers, strict=True))
    summary = twinlens.refit(plain, labels=shuffled, steps=40, lr=5e-3)
    assert summary["tuning"]["estimate"]["after"] < 0.7 and not summary["beats_guessing"]
    with embedding_as(by_heart):
        summary = twinlens.refit(plain, keep="tuned", **BRIEF)
    assert summary["estimate"]["accuracy"] < 0.7 and not summary["beats_guessing"]
    # The control: an estimate that forgot what the encoder saw would be fooled.
    with mock.patch("twinlens.model.spaces.by_encoder.Taught.includes", lambda _, rows: rows < 0):
        assert twinlens.refit(plain)["estimate"]["accuracy"] > 0.75
    audit = [each.path for each in twinlens.suggest(plain, audit=True, count=100, seed=0)]
    audited = twinlens.refit(plain, audit={name: shuffled[name] for name in audit})
    assert audited["audit"]["accuracy"] < 0.65


def test_a_later_refit_trains_nothing_and_needs_no_images(marked, tmp_path):
    pool = shutil.copytree(marked.pool, tmp_path / "pool")
    twinlens.fit(pool, out=(run := tmp_path / "run"), tuning_steps=2, keep="tuned", **marked.fit)
    shutil.rmtree(pool)
    with mock.patch("twinlens.training.tune.work.timed_training", side_effect=AssertionError):
        summary = twinlens.refit(run, labels=marked.truth, keep="tuned")
    assert summary["estimate"]["images"] <= 200 - len(seen_by(run))

    before = contents(run)
    with pytest.raises(twinlens.InputError, match=r"200 of them are gone.*Nothing was changed"):
        twinlens.refit(run, time="1m")
    assert contents(run) == before
    shutil.copytree(marked.pool, pool)
    shutil.copy(pool / "001.png", pool / "000.png")
    with pytest.raises(twinlens.InputError, match=r"1 of them changed.*000.png"):
        twinlens.refit(run, **BRIEF)
    assert contents(run) == before


def test_with_only_its_own_labels_left_it_is_not_kept(marked, tuned):
    own = {name: marked.labels[name] for name in seen_by(tuned)}
    summary = twinlens.refit(tuned, labels=own)
    assert summary["verdict"]["kept"] in ("start", "adapted", "both")
    assert "not used, since too few labels are left to judge it" in summary["verdict"]["text"]
    assert twinlens.refit(tuned, keep="tuned")["estimate"] is None


def test_copies_of_its_images_do_not_score_it(marked, tuned, tmp_path):
    seen = seen_by(tuned)
    for name, label in marked.labels.items():
        (tmp_path / "copies" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(marked.pool / name, tmp_path / "copies" / label)
    with pytest.raises(twinlens.InputError, match="is a copy of one"):
        twinlens.refit(tuned, test=tmp_path / "copies")
    twinlens.refit(tuned, add=tmp_path / "copies")
    run = FitRun.open(tuned)
    points = load_points(run, run.said.train, ReadingSettings())
    taught = points.spaces["tuned"].was_taught(np.arange(len(points.images)))
    assert taught.tolist() == [image.name[-7:] in seen for image in points.images]
    assert taught.sum() == len(seen)
    others = dict(list(marked.truth.items())[120:])
    summary = twinlens.refit(tuned, labels=others, test=tmp_path / "copies")
    assert summary["test"]["images"] == 120 - len(seen)


def test_groups_are_held_back_whole_and_stay_known(marked, plain, tmp_path):
    def table(names):
        rows = [f"{n},{marked.truth[n]},slide-{int(n[:3]) // 2 % 20}\n" for n in names]
        (tmp_path / "grouped.csv").write_text("path,label,group\n" + "".join(rows))
        return tmp_path / "grouped.csv"

    twinlens.refit(plain, labels=table(marked.labels), **BRIEF)
    groups = {each.group for each in FitRun.open(plain).tuning.seen}
    assert len(groups) < 20 and len(seen_by(plain)) == 6 * len(groups)
    twinlens.refit(plain, labels=table(marked.truth))
    run = FitRun.open(plain)
    space = load_points(run, run.said.train, ReadingSettings()).spaces["tuned"]
    expected = [f"slide-{number // 2 % 20}" in groups for number in range(200)]
    assert space.was_taught(np.arange(200)).tolist() == expected


def test_a_ruined_encoder_is_not_kept_and_does_not_replace_a_good_one(marked, tuned, plain, capsys):
    twinlens.refit(tuned, keep="start")
    with embedding_as(noise):
        twinlens.refit(tuned, **BRIEF)
        assert "is undone" in capsys.readouterr().err
        assert_same_weights(tuned, marked.tuned)
        assert [path.name for path in tuned.glob("encoders/tuned*")] == ["tuned-1"]
        assert curves_of(tuned) == curves_of(marked.tuned) and ">150<" in curves_of(tuned)
        name = min(n for n in seen_by(tuned) if marked.labels[n] == "blotchy")
        assert twinlens.refit(tuned, add={name: "flat"}, **BRIEF)["tuning"]["steps"] == 150
        twinlens.refit(plain, **BRIEF)
    summary = twinlens.refit(plain, labels=marked.truth)
    assert not summary["tuning"]["is_kept"] and summary["estimate"]["images"] == 200
    assert "tuned" not in twinlens.load(plain).feature_kind


def test_a_training_that_diverges_leaves_the_run_as_a_plain_refit_would(plain, capsys):
    summary = twinlens.refit(plain, steps=6, lr=1e30, keep="tuned")
    assert "stopped being finite" in capsys.readouterr().err
    assert "tuning" not in summary and not (plain / ".twinlens/cache").exists()


def test_an_audit_never_trains_it(marked, tuned):
    seen, drawn = seen_by(tuned), twinlens.suggest(tuned, audit=True, count=60, seed=0)
    audit = {each.path: marked.truth[each.path] for each in drawn}
    with mock.patch.object(Teaching, "right_before_and_after", return_value=(0, 0)):
        assert twinlens.refit(tuned, audit=audit, **BRIEF)["tuning"]["steps"] == 154
    assert seen <= seen_by(tuned) and not (seen_by(tuned) - seen) & audit.keys()


def test_it_goes_on_unless_a_label_that_it_saw_has_changed(marked, tuned):
    seen = seen_by(tuned)
    summary = twinlens.refit(tuned, rename="flat=even", steps=2, lr=1e-9)
    assert summary["tuning"]["steps"] == 152 and seen_by(tuned) == seen
    stored = {path.name for path in tuned.glob("e*/*tuned*")}
    assert stored == {"map-tuned-2.npz", "tuned-2", "tuned-2.npy"}
    name = min(n for n in seen if marked.labels[n] == "blotchy")
    with mock.patch.object(Teaching, "right_before_and_after", return_value=(0, 0)):
        assert twinlens.refit(tuned, add={name: "even"}, **BRIEF)["tuning"]["steps"] == 4


@pytest.mark.parametrize("stop_in", ["training", "results"])
def test_an_interrupted_command_changes_no_result_and_continues(plain, tmp_path, stop_in, capsys):
    whole = shutil.copytree(plain, tmp_path / "whole")
    flags, save, before = BRIEF | {"checkpoint_every": 2}, TrainingState.save, contents(plain)
    twinlens.refit(whole, **flags)

    def save_then_stop(state):
        save(state)
        if state.step == 2:
            raise KeyboardInterrupt

    stop = mock.patch.object(TrainingState, "save", save_then_stop)
    if stop_in == "results":
        stop = mock.patch(
            "twinlens.jobs.stages.publishing.write_fit_report", side_effect=KeyboardInterrupt
        )
    with stop, pytest.raises(KeyboardInterrupt):
        twinlens.refit(plain, **flags)
    assert before.items() <= contents(plain).items()
    capsys.readouterr()
    twinlens.refit(plain, **flags)
    assert ("Continuing from step 2" in capsys.readouterr().err) == (stop_in == "training")
    assert_same_weights(plain, whole)
    assert (plain / "tuning/metrics.jsonl").read_text() == (
        whole / "tuning/metrics.jsonl"
    ).read_text()


def test_two_processes_train_as_one_does(plain, tmp_path):
    shared = shutil.copytree(plain, tmp_path / "shared")
    twinlens.refit(plain, precision="fp32", **BRIEF)
    twinlens.refit(shared, precision="fp32", devices=2, **BRIEF)
    one, two = (np.load(each / "embeddings/tuned-1.npy") for each in (plain, shared))
    np.testing.assert_allclose(one, two, atol=2e-3)
    assert np.abs(one[:200] - np.load(plain / "embeddings/adapted.npy")[:200]).max() > 0.01


def test_it_serves_tags(marked, plain):
    def tags(name):
        is_red = np.asarray(Image.open(marked.pool / name))[..., 0].mean() > 128
        return ";".join(["blotchy"] * (marked.truth[name] == "blotchy") + ["red"] * int(is_red))

    labels = {name: tags(name) or "none" for name in marked.labels}
    test = {name: tags(name) or "none" for name in list(marked.truth)[120:]}
    summary = twinlens.refit(plain, labels=labels, tags=True, test=test, keep="tuned+start", **LONG)
    assert summary["estimate"]["images"] <= 120 - summary["tuning"]["labels"] < 30
    assert summary["test"]["accuracy"] > summary["tuning"]["test"]["before"]
    assert twinlens.load(plain).question == "tags"


def test_shuffled_tags_that_are_learnt_by_heart_are_not_kept(marked, plain):
    def by_heart(task, shape):
        rows, taught = noise(task, shape), task.lesson.labelled
        rows[taught, :2] += 8 * task.lesson.marks[taught].clip(0)
        return rows

    answers = np.random.default_rng(2).choice(["a", "b", "a;b", "none"], 200).tolist()
    labels = dict(zip(marked.truth, answers, strict=True))
    with embedding_as(by_heart):
        summary = twinlens.refit(plain, labels=labels, tags=True, keep="tuned", **BRIEF)
    assert summary["estimate"]["accuracy"] < 0.45 and not summary["beats_guessing"]
    # Not even if luck favours it on the labels that were held back.
    lucky = choosing.Decision("tuned", choosing.Reason.NO_WORSE)
    with mock.patch.object(choosing, "decide_on_tuned", return_value=lucky):
        summary = twinlens.refit(plain, **BRIEF)
    assert not summary["tuning"]["is_kept"] and summary["estimate"]["images"] == 200


def test_fit_repeats_by_its_command_and_a_new_run_starts_without_labels(marked, tmp_path, capsys):
    first, second = tmp_path / "first", tmp_path / "second"
    summary = twinlens.fit(marked.pool, out=first, tuning_steps=3, keep="tuned", **marked.fit)
    assert (
        main([str(second) if w == "NEW" else w for w in shlex.split(summary["command"])[1:]]) == 0
    )
    assert_same_weights(first, second)

    flags = marked.fit | {"steps": 0, "overwrite": True}
    twinlens.fit(marked.pool, out=second, **flags | {"encoder": first})
    assert "tuned with labels" not in twinlens.load(second).encoder.spec.history
    assert not list(second.rglob("tun*")) and "flattered" not in capsys.readouterr().err


@pytest.mark.parametrize("tags", [False, True])
def test_a_tuned_model_is_not_scored_elsewhere_on_what_trained_it(marked, tmp_path, tags):
    """Under other names, too."""
    seen, model = sorted(seen_by(marked.tuned)), marked.tuned / "model"
    pool, test = tmp_path / "pool", shutil.copytree(marked.test, tmp_path / "test")
    pool.mkdir()
    for name, label in marked.truth.items():
        shutil.copy(marked.pool / name, (test / label if name in seen[:10] else pool) / f"x{name}")
    labels = {f"x{name}": marked.truth[name] for name in [*seen[10:20], *list(marked.truth)[120:]]}
    flags = marked.fit | {"encoder": model, "steps": 0, "labels": labels, "tags": tags}
    summary = twinlens.fit(pool, out=tmp_path / "run", test=test, **flags)
    assert 0 < summary["estimate"]["images"] <= 80
    assert summary["test"]["images"] == 100 and "flattered" not in summary["verdict"]["text"]
    only_seen = {f"x{name}": marked.labels[name] for name in seen[10:]}
    assert not twinlens.refit(tmp_path / "run", labels=only_seen, tags=tags).get("estimate")
    if not tags:
        train = write_labels(tmp_path / "t.csv", [(pool / n, own) for n, own in labels.items()])
        assert twinlens.evaluate(model, train=train, test=test).test_images == 100


def test_an_encoder_that_an_earlier_version_tuned_is_known_as_such(marked):
    encoder = twinlens.load(marked.tuned / "model").encoder
    assert not saw_unknown_labels(encoder)
    assert saw_unknown_labels(marked_as_tuned(encoder.with_spec(taught=()), [7]))


def test_the_other_verbs_work_on_a_tuned_run(marked, tuned, tmp_path):
    colour_images(tmp_path / "more", each=1)
    assert twinlens.add(tuned, tmp_path / "more").summary["tuning"]["is_kept"]
    assert len(twinlens.suggest(tuned, count=3)) == 3
    with open_page(LabelSettings(tuned)) as (page, _):
        page.wait()
        assert 0 < page.view()["estimates"][-1]["tested"] <= 120 - len(seen_by(tuned))
    assert twinlens.refit(tuned, time="20s", lr=1e-9, batch_size=200)["tuning"]["steps"] > 150
    assert len(read_rows(tuned / "predictions.csv")) == 203
    good = [marked.pool / name for name in list(marked.truth)[:10:2]]
    with pytest.raises(twinlens.InputError, match="not for a run that finds defects"):
        twinlens.refit(tuned, good=good, **BRIEF)
    summary = twinlens.refit(tuned, good=good)
    assert summary["verdict"]["kept"] == "start" and "--tuning-steps" not in summary["command"]


def test_too_few_labels_train_nothing_unless_asked(marked, plain, capsys):
    few = dict(list(marked.labels.items())[:4])
    assert "tuning" not in twinlens.refit(plain, labels=few, **BRIEF)
    assert "too few labels can be held back" in capsys.readouterr().err
    summary = twinlens.refit(plain, keep="tuned", **BRIEF)
    assert summary["tuning"]["labels"] == 4 and summary["estimate"] is None
    assert twinlens.refit(plain, **BRIEF)["verdict"]["kept"] == "tuned"  # it trains nothing


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"time": "1s"}, "--time is too short"),
        ({"time": "1m", "steps": 3}, "Give one of them"),
        ({"time": "soon"}, "soon"),
        ({"lr": 0.1}, "--lr is for training"),
        ({"size": 32}, "--size is for training"),
        ({"keep": "tuned"}, "needs an encoder that labels trained"),
    ],
)
def test_refusals_change_nothing(plain, flags, cause):
    before = contents(plain)
    with pytest.raises(twinlens.InputError, match=cause):
        twinlens.refit(plain, **flags)
    assert contents(plain) == before
