"""What is scored was never taught: every scene here has twins, and answers that mean nothing."""

import csv
import shutil
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from point_clouds import blobs
from scipy import ndimage
from tiny_runs import page_of, tiny_encoder

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.tables.labels import read_labels
from twinlens.jobs.stages.distilling.training import split_images
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space
from twinlens.model.splitting import Splitter, deal, hold_out
from twinlens.questions.base import question_named
from twinlens.questions.defects import question as defects
from twinlens.questions.defects.learning import scores_by
from twinlens.questions.regions.scoring import Comparing
from twinlens.questions.shared.splitting import already_taught
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import embed_examples, load_points

SCENES, READING = 150, ReadingSettings()


def scene(number):
    noise = np.random.default_rng(number).normal(size=(66, 66, 3))
    pixels = (
        128
        + 500 * ndimage.gaussian_filter(noise, (6, 6, 0))
        + 200 * ndimage.gaussian_filter(noise, (2, 2, 0))
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return path


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Each scene as it is, and shifted by a pixel and saved as JPEG."""
    root = tmp_path_factory.mktemp("twins")
    (root / "pool").mkdir()
    for number in range(SCENES):
        scene(number).crop((0, 0, 64, 64)).save(root / f"pool/{number:03d}a.png")
        scene(number).crop((1, 0, 65, 64)).save(root / f"pool/{number:03d}b.jpg", quality=95)
    encoder = tiny_encoder(root / "encoder", width=64)
    flags = {"encoder": encoder, "steps": 0, "size": 32, "precision": "fp32"}
    twinlens.fit(root / "pool", out=root / "run", **flags)
    names = sorted(path.name for path in (root / "pool").iterdir())
    coins = np.random.default_rng(0).choice(["x", "y"], SCENES).repeat(2).tolist()
    return SimpleNamespace(
        root=root, run=root / "run", names=names, labels=dict(zip(names, coins, strict=True))
    )


@pytest.fixture
def run(twins, tmp_path):
    return shutil.copytree(twins.run, tmp_path / "run")


def rows_of(twins, names):
    return [(twins.root / "pool" / name, twins.labels[name], "") for name in names]


@pytest.mark.parametrize("tags", [False, True])
def test_twins_do_not_lift_an_estimate_above_chance(twins, run, tags):
    summary = twinlens.refit(run, labels=dict(list(twins.labels.items())[:200]), tags=tags)
    assert summary["estimate"]["accuracy"] < 0.65
    opened, stated = FitRun.open(run), summary["estimate"]
    points = load_points(opened, labels := opened.said.known, READING)
    live = question_named(opened.said.question).guide(points, "start").estimate(labels, opened)
    assert [live.value, *live.interval] == pytest.approx([stated["accuracy"], *stated["interval"]])


@pytest.mark.parametrize("tags", [False, True])
def test_labels_that_a_search_found_give_no_figure_and_no_confidence(twins, run, tags):
    twinlens.refit(run, labels={twins.names[0]: "x", twins.names[2]: "y"}, tags=tags)
    for name in "xy":
        found = twinlens.suggest(run, like=name, count=10)
        summary = twinlens.refit(run, add={each.path: name for each in found})
    assert summary["labels"] == 22 and summary["estimate"] is None
    assert "no fair figure" in summary["verdict"]["text"]
    if not tags:
        with (run / "predictions.csv").open() as file:
            assert Counter(row["confidence"] for row in csv.DictReader(file))[""] == 278
        image = twins.root / "pool" / twins.names[-1]
        assert np.isnan(twinlens.predict(run, image)[0].confidence)


def test_the_page_scores_no_label_from_its_grid(twins, run):
    twinlens.refit(run, labels={twins.names[0]: "x", twins.names[2]: "y"})
    with page_of(run) as page:
        page.relabel(dict.fromkeys(range(100, 120, 2), "x"), "x")
        page.relabel(dict.fromkeys(range(120, 140, 2), "y"), "y")
        page.wait()
        assert not page.view()["estimates"] and "no fair figure" in page.view()["no_figure"]
        for position in range(200, 220, 2):
            page.answer(position, "xy"[position % 4 // 2])
        page.wait()
        live = page.view()["estimates"][-1]
        page.save_model()
    saved = page.summary["estimate"]
    assert live["tested"] == saved["images"] == 12
    assert [live["low"], live["high"]] == pytest.approx(saved["interval"])


def test_roboflows_variants_of_a_photograph_are_one_group():
    def group(name, given=None):
        name = name.format("0123456789abcdef" * 2, "fedcba9876543210" * 2)
        return Example(ImageRef(name, f"/{name}"), "x", given).group

    first = group("train/cat/a_jpg.rf.{0}.jpg")
    assert first and first == group("train/cat/a_jpg.rf.{1}.jpg")
    assert first == group("mine/cat/a_jpg.rf.{0}_jpg.rf.{1}.jpg")  # exported twice, and moved
    assert first not in (group("train/cat/b_jpg.rf.{0}.jpg"), group("train/dog/a_jpg.rf.{0}.jpg"))
    assert group("a.rf.jpg") is None and group("a_jpg.rf.{0}.jpg", "slide") == "slide"


@pytest.mark.parametrize("tags", [False, True])
def test_identical_tiles_are_called_so(twins, tmp_path, tags):
    (pool := tmp_path / "pool").mkdir()
    for side in range(40, 52):
        Image.new("RGB", (side, side)).save(pool / f"{side}.png")
    labels = {f"{side}.png": "xy"[side % 2] for side in range(40, 48)}
    flags = {"encoder": twins.root / "encoder", "steps": 0, "size": 32, "tags": tags}
    summary = twinlens.fit(pool, out=tmp_path / "run", labels=labels, **flags)
    assert "all the same" in summary["verdict"]["text"]


@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize("twin_is", ["audited", "labelled"])
def test_nor_an_audit(twins, run, tmp_path, tags, twin_is):
    audited = twins.names[:200] if twin_is == "audited" else twins.names[:200:2]
    labelled = twins.names[-20:] if twin_is == "audited" else twins.names[1:200:2]
    audit = table(tmp_path / "audit.csv", rows_of(twins, audited))
    labels = {name: twins.labels[name] for name in labelled}
    summary = twinlens.refit(run, labels=labels, tags=tags, audit=audit)
    assert summary["audit"]["is_random"] and summary["audit"]["accuracy"] < 0.65


def test_good_twins_vouch_for_each_other_no_more_than_a_named_group(twins, run, tmp_path):
    rows = [(twins.root / "pool" / name, "good", name[:3]) for name in twins.names[:24]]
    named = twinlens.refit(run, good=table(tmp_path / "named.csv", rows))["estimate"]
    apart = [(path, label, "") for path, label, _ in rows]
    found = twinlens.refit(run, good=table(tmp_path / "apart.csv", apart))["estimate"]
    assert found["threshold"] == pytest.approx(named["threshold"], rel=0.02)


def test_a_good_example_does_not_answer_for_its_audited_twin(twins, run, tmp_path):
    """Twins of the good examples raise as many false alarms as those did when held out."""
    pool, scores = twins.root / "pool", {}
    good = table(tmp_path / "good.csv", [(pool / n, "good", "") for n in twins.names[:48:2]])
    audit = table(tmp_path / "audit.csv", [(pool / n, "good", "") for n in twins.names[1:48:2]])
    untaught = defects._untaught_scores

    def watched(normal, reader, points, sample):
        images = [points.images[row] for row in sample.rows]
        scores.update(
            held_out=normal.good_scores,
            taught=scores_by(reader, images, normal.clusters, normal.bounds, normal.most_patches),
        )
        return scores.setdefault("audited", untaught(normal, reader, points, sample))

    with mock.patch.object(defects, "_untaught_scores", watched):
        twinlens.refit(run, good=good, audit=audit)
    held_out, taught, audited = (
        np.mean(scores[name]) for name in ("held_out", "taught", "audited")
    )
    assert abs(audited - held_out) < abs(taught - held_out) / 2


def test_marked_twins_are_held_out_together(twins, run, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    for at, name in enumerate(twins.names[:12]):
        kinds = np.random.default_rng(at // 2).integers(2, size=(4, 4), dtype=np.uint8)
        Image.fromarray(kinds.repeat(16, 0).repeat(16, 1)).save(masks / f"{name[:4]}.png")
    with mock.patch.object(Comparing, "add", autospec=True, side_effect=Comparing.add) as add:
        twinlens.refit(run, masks=masks)
    folds = [Counter(each.image.name[:3] for each in call.args[3]) for call in add.call_args_list]
    assert len(folds) > 1 and [count for fold in folds for count in fold.values()] == [2] * 6


def test_tuning_holds_twins_and_groups_back_together(twins, run, tmp_path):
    rows = [
        (path, label, f"slide {at // 4}" * (at < 40))
        for at, (path, label, _) in enumerate(rows_of(twins, twins.names[:120]))
    ]
    twinlens.refit(
        run, labels=table(tmp_path / "labels.csv", rows), steps=2, batch_size=8, keep="tuned"
    )
    opened = FitRun.open(run)
    seen = {opened.manifest.entries[each.id].image.name for each in opened.tuning.seen}
    is_seen = np.array([name in seen for name in twins.names[:120]])
    assert 0.6 < is_seen.mean() < 0.9 and (is_seen[::2] == is_seen[1::2]).all()
    assert (is_seen[:40].reshape(10, 4) == is_seen[:40:4, None]).all()


def test_a_student_is_not_taught_the_twins_of_its_judges(twins):
    opened = FitRun.open(twins.run)
    split = split_images(opened, [], 1000, seed=0)
    teaching, judging = (
        {opened.manifest.own[n].name[:3] for n in ids} for ids in (split.teaching, split.judging)
    )
    assert len(judging) > 20 and len(teaching) > 100 and not teaching & judging


def test_nor_their_groups():
    points, groups = build_space([Features(blobs()[0])]).points, np.arange(500) // 5
    teaching, judging = hold_out(points, groups, np.arange(0, 500, 50))
    assert len(judging) == 10 and len(teaching) > 400
    assert not set(groups[teaching]) & set(groups[judging])


def test_a_test_loses_copies_and_groups_of_the_examples_and_nothing_else(twins, run, tmp_path):
    picture = scene(0).crop((0, 0, 64, 64))
    picture.save(tmp_path / "encoded.jpg", quality=95)
    picture.resize((128, 128), Image.Resampling.BICUBIC).save(tmp_path / "resized.png")
    for name, number in ("unlabelled", 100), ("same-slide", 500), ("other-slide", 501):
        scene(number).crop((0, 0, 64, 64)).save(tmp_path / f"{name}.png")
    groups = {"encoded.jpg": "", "resized.png": "", "same-slide.png": "one"}
    groups |= {"other-slide.png": "two", "unlabelled.png": ""}
    listed = table(tmp_path / "test.csv", [(name, "x", group) for name, group in groups.items()])
    opened = FitRun.open(run)
    points = load_points(opened, [], READING)
    taught = [Example(image, "x", "one") for image in points.images[:20:2]]
    test, ids = embed_examples(opened, read_labels(listed, None, READING).items, READING, "{}")
    found = already_taught(opened, points, taught, test, ids, READING)
    dropped = {item.image.name for item, is_taught in zip(test, found, strict=True) if is_taught}
    assert {name.rpartition("/")[2] for name in dropped} == {
        "encoded.jpg",
        "resized.png",
        "same-slide.png",
    }


def test_an_audited_images_group_is_withheld_wherever_it_is():
    space, groups = build_space([Features(blobs()[0])]), np.arange(120) % 30
    audited = np.arange(0, 120, 7)
    folds = Splitter(space, np.arange(120), groups).folds_of(audited)
    assert sorted(np.concatenate([each.members for each in folds])) == list(range(len(audited)))
    for members, withheld in folds:
        assert set(np.flatnonzero(np.isin(groups, groups[audited[members]]))) <= set(withheld)
        assert len(withheld) < 30


def test_units_stay_whole_and_each_class_is_dealt_evenly():
    units, classes = np.arange(90) // 3, (np.arange(90) >= 60).astype(int)
    folds = deal(units, classes)
    assert (folds.reshape(30, 3) == folds[::3, None]).all()
    assert [np.bincount(folds[classes == kind]).tolist() for kind in (0, 1)] == [[12] * 5, [6] * 5]


def test_a_crowd_that_looks_the_same_is_still_held_out_in_turn():
    """Two kinds of part on a line: each kind is one picture, but for the sensor's noise."""
    points, kind = blobs((100, 100), noise=0.01)
    folds = Splitter(build_space([Features(points)]), np.arange(40), np.arange(40)).folds()
    assert all(len(set(folds[kind[:40] == each])) == 5 for each in (0, 1))
