"""--good, from the examples to the threshold."""

import shutil
from statistics import NormalDist

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from tiny_runs import contents, read_rows, write_labels

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.jobs.stages.demo_images import draw_fabric
from twinlens.questions.defects.examples import read_known
from twinlens.questions.defects.head import image_scores
from twinlens.questions.defects.learning import cluster
from twinlens.questions.defects.scoring import auroc, most_false_alarms, place_threshold
from twinlens.runs.fit_run import FitRun

READING = ReadingSettings()


def is_defective(name):
    return int(name[:3]) % 6 == 2


def test_the_table_ranks_defects_first_and_is_what_predict_gives(fabric, tmp_path):
    rows = read_rows(fabric.run / "predictions.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "score", "review"] and len(rows) == 48
    scores = [float(row["score"]) for row in rows]
    assert roc_auc_score([is_defective(row["path"]) for row in rows], scores) > 0.9
    threshold = fabric.summary["estimate"]["threshold"]
    given = {row["path"].removeprefix("images/") for row in read_rows(fabric.good)}
    for row, score in zip(rows, scores, strict=True):
        is_open = row["path"] not in given
        assert (row["label"] == "anomalous") == (is_open and score > threshold)
        assert (row["review"] == "true") == (is_open and float(row["confidence"]) < 0.8)
    for _ in range(2):  # the second replaces the first
        twinlens.predict(
            fabric.run, fabric.root / "images", out=tmp_path / "a.csv", precision="fp32"
        )
    assert [float(row["score"]) for row in read_rows(tmp_path / "a.csv")] == pytest.approx(
        scores, rel=1e-2
    )


def test_the_tests_figures_are_those_of_the_saved_model(fabric):
    found = twinlens.predict(fabric.run, fabric.root / "test", precision="fp32")
    bad = np.array([each.path.startswith("defective") for each in found])
    called, test = np.array([each.label == "anomalous" for each in found]), fabric.summary["test"]
    assert test["auroc"] == pytest.approx(roc_auc_score(bad, [each.score for each in found]))
    assert (test["false_alarms"], test["caught"]) == (called[~bad].mean(), called[bad].mean())


def test_heat_lies_on_the_defect_and_has_one_scale(fabric):
    rng, model = np.random.default_rng(5), twinlens.load(fabric.run)
    images, masks = zip(*(draw_fabric(rng, 64, at < 8) for at in range(12)), strict=True)
    maps = np.array([heat for _, heat in model.predict_maps(images)])
    assert maps.dtype == np.uint16
    assert roc_auc_score(np.ravel(masks), maps.ravel()) > 0.85
    assert maps[8:].max() < np.median(maps[:8].max(axis=(1, 2)))


def test_a_defect_that_most_images_have_does_not_become_normal(fabric, tmp_path):
    rng, folder = np.random.default_rng(1), tmp_path / "images"
    folder.mkdir()
    for number in range(40):
        image = draw_fabric(rng, 64, False)[0]
        if number >= 8:
            image.paste((20, 20, 30), (24, 24, 40, 40))
        image.save(folder / f"{number:03d}.png")
    summary = fabric.fit(tmp_path / "run", folder)
    assert {row["label"] for row in read_rows(tmp_path / "run/predictions.csv")[8:]} == {
        "anomalous"
    }
    assert summary["unlabelled"]["taken_as_good"] <= 8
    assert "Most images are rejected" in summary["verdict"]["text"]


def test_good_images_called_defective_do_not_beat_guessing(fabric, copy, tmp_path):
    others = [
        p for p in sorted((fabric.root / "images").iterdir())[24:] if not is_defective(p.name)
    ]
    good = [fabric.root / row["path"] for row in read_rows(fabric.good)]
    untested = fabric.fit(tmp_path / "untested", good=good, defective=others[:10])
    assert "do not show that it beats guessing" in untested["verdict"]["text"]
    tested = twinlens.refit(copy(fabric), good=good, defective=others[:10])["verdict"]["text"]
    assert "Look again at your known defects" in tested and "beat guessing" not in tested
    assert "Look again at your known defects" not in fabric.summary["verdict"]["text"]


def test_what_is_kept_of_normal_has_a_fixed_size():
    patches = torch.nn.functional.normalize(torch.randn(50_000, 4, generator=torch.manual_seed(0)))
    assert cluster(patches, [4]).centres.shape == cluster(patches[:5000], [4]).centres.shape


@pytest.mark.parametrize("count", [4, 16, 200])
@pytest.mark.parametrize("kind", ["random", "two kinds", "one shift", "no pool"])
def test_the_stated_false_alarms_hold(count, kind):
    """A tenth of the pool is defective. Over a day, the good images' scores drift upwards."""
    rng = np.random.default_rng(0)

    def draw(n, day=kind == "one shift"):
        rare = (kind == "two kinds") * (rng.random(n) < 0.1)
        return np.exp(rng.normal(0, 0.2, n) + rare + day * rng.random(n))

    new, found = draw(20_000), []
    for _ in range(100):
        good, pool = draw(count, day=False), np.r_[draw(135), 10 * draw(15)]
        limit = place_threshold(good, np.array([])).value
        others = pool[: 0 if kind == "no pool" else None] > limit
        found.append([(new > limit).mean(), *most_false_alarms(good > limit, 1, others)])
    rates, about, surely = np.array(found).T
    assert (rates <= surely).mean() >= 0.92
    assert 0.03 < rates.mean() <= about.mean() + 0.01 < rates.mean() + 0.2


def test_good_examples_of_one_shift_do_not_hide_the_false_alarms(fabric, tmp_path):
    rng, folder = np.random.default_rng(2), tmp_path / "images"
    folder.mkdir()
    for number in range(40):
        image = np.asarray(draw_fabric(rng, 64, False)[0])
        Image.fromarray(image[..., ::-1] if number >= 28 else image).save(folder / f"{number}.png")
    summary = fabric.fit(tmp_path / "run", folder, good=[folder / f"{n}.png" for n in range(15)])
    assert summary["estimate"]["false_alarms_interval"][1] > 12 / 25
    assert summary["estimate"]["false_alarms"] >= 12 / 25
    assert summary["next"][0]["arguments"] == "--add GOOD_ONES"
    checked = write_labels(tmp_path / "a.csv", [(f"{n}.png", "good") for n in range(28, 40)])
    assert twinlens.refit(tmp_path / "run", audit=checked)["estimate"]["false_alarms"] >= 12 / 25
    rows = read_rows(tmp_path / "run/predictions.csv")
    assert {(e["label"], e["review"]) for e in rows if int(e["path"][:-4]) >= 28} == {
        ("good", "false")
    }


def test_a_suspect_good_example_is_shown(fabric, copy):
    good = [fabric.root / row["path"] for row in read_rows(fabric.good)]
    summary = twinlens.refit(run := copy(fabric), good=[*good, fabric.root / "images/044.png"])
    assert summary["findings"]["doubtful_labels"][0]["path"] == "044.png"
    assert "--good GOOD" in [each["arguments"] for each in summary["next"][:2]]
    gallery = (run / "report.html").read_text().split("Good examples that look defective")[1]
    assert "044.png" in gallery.split("</article>")[0]


def test_the_default_precision_gives_the_scores_of_fp32(fabric):
    images = sorted((fabric.root / "test/good").iterdir())
    default, exact = (twinlens.load(fabric.run, precision=each) for each in ("auto", "fp32"))
    assert default.predict(images) == exact.predict(images)


def test_a_larger_image_has_no_more_false_alarms_and_keeps_a_small_defect():
    torch.manual_seed(0)
    small, large = (1 + torch.empty(100, n, n).exponential_(5) for n in (32, 96))
    limit = image_scores(small).quantile(0.95)
    assert torch.equal(image_scores(small, 32**2), image_scores(small))
    assert (image_scores(large) > limit).all()
    assert (image_scores(large, 32**2) > limit).float().mean() < 0.1
    large[:, :3, :3] = 5
    assert (image_scores(large, 32**2) > limit).all()


def test_known_defects_move_the_threshold_to_fewer_errors():
    good = np.exp(np.random.default_rng(0).normal(0, 0.2, 30))
    near, plain, far = (
        place_threshold(good, np.array(d)) for d in ([1.3, 1.35, 1.4], [], [3, 4, 5])
    )
    assert near.value < plain.value < far.value and far.caught.all()


def test_auroc_is_scikit_learns_and_its_interval_holds():
    rng, bad = np.random.default_rng(0), np.arange(40) >= 32
    scores = rng.integers(0, 8, 40) + 2 * bad
    assert auroc(scores[~bad], scores[bad])[0] == pytest.approx(roc_auc_score(bad, scores))
    found = [auroc(rng.normal(0, 1, 32), rng.normal(3, 2, 8))[1] for _ in range(200)]
    truth = NormalDist().cdf(3 / 5**0.5)
    assert np.mean([low <= truth <= high for low, high in found]) > 0.92


@pytest.fixture
def known(tmp_path):
    for name in ("a b.png", "c d.png", "e f.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    images = find_images([tmp_path], READING)

    def read(name, text, flag="--good"):
        (tmp_path / name).write_text(text)
        return [
            (i.image.name[0], i.label)
            for i in read_known([tmp_path / name], images, READING, flag)
            if i.label
        ]

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.csv", "path\na b.png\nc d.png\n"),
        ("g.csv", "a b.png\nc d.png\n"),
        ("g.csv", "batch,path\n1,a b.png\n2,c d.png\n"),
        ("g.csv", "path,label\na b.png,OK\nc d.png,Good\ne f.png,\n"),
        ("g.txt", "a b.png\nc d.png\n"),
    ],
)
def test_lists_of_good_images(known, name, text):
    assert known(name, text) == [("a", "good"), ("c", "good")]


@pytest.mark.parametrize("header", ["path,label\n", "path,verdict\n", ""])
def test_a_table_that_also_lists_defects_does_not_make_them_good(known, header):
    assert known("g.csv", f"{header}a b.png,good\nc d.png,crack\n") == [
        ("a", "good"),
        ("c", "anomalous"),
    ]


@pytest.mark.parametrize(
    ("text", "flag", "message"),
    [
        ("path,label\na b.png,0\nc d.png,1\n", "--good", "does not say which images are good"),
        ("path,label\na b.png,scratch\nc d.png,\n", "--good", "does not say which"),
        ("path,defective\na b.png,yes\nc d.png,no\n", "--good", "does not say which"),
        ("path,label\na b.png,\nc d.png,\n", "--good", "no rows with both"),
        ("path\na b.png\n", "--test", "label"),
        ("path\nnone.png\n", "--good", "none.png, and there is no such image"),
    ],
)
def test_unclear_tables_are_refused(known, text, flag, message):
    with pytest.raises(twinlens.InputError, match=message):
        known("g.csv", text, flag)


def test_refusals_leave_the_run_as_it_was(fabric, copy):
    run, images = copy(fabric), sorted((fabric.root / "images").iterdir())
    before = contents(run)
    for flags, message in [
        ({"good": images[:2]}, "at least 4"),
        ({"good": images[:5], "defective": images[4]}, "is given two answers"),
        ({"good": fabric.good, "labels": fabric.good}, "different questions"),
        ({"defective": images[2]}, "goes with --good"),
        ({"test": fabric.root / "images"}, "in one named good"),
        ({"keep": "both"}, "is for classes"),
        ({"tile": 5}, "--tile is 5"),
    ]:
        with pytest.raises(twinlens.InputError, match=message):
            twinlens.refit(run, **flags)
    assert contents(run) == before


def test_answers_to_suggest_are_added(fabric, copy, tmp_path):
    run = copy(fabric)
    names = [each.path for each in twinlens.suggest(run, count=6)]
    rows = [(name, "anomalous" if is_defective(name) else "good") for name in names]
    summary = twinlens.refit(run, add=write_labels(tmp_path / "checked.csv", rows))
    assert summary["labels"] == 16 + 6 and summary["test"]["images"] == 24
    assert summary["classes"]["anomalous"]["labelled"] == sum(map(is_defective, names))


def test_a_run_changes_its_question_and_loses_nothing(fabric, copy, tmp_path):
    run, table = copy(fabric), read_rows(fabric.run / "predictions.csv")
    labels = write_labels(tmp_path / "l.csv", [(f"{n:03d}.png", "ab"[n % 2]) for n in range(8)])
    summary = twinlens.refit(run, labels=labels)
    assert summary["question"] == twinlens.load(run).question == "classes"
    assert "--good" not in summary["command"] and not FitRun.open(run).said.test
    assert fabric.fit(run, test=fabric.root / "test")["question"] == "classes"
    assert twinlens.refit(run, good=run / "earlier-tables/labels-1.csv")["question"] == "defects"
    assert read_rows(run / "predictions.csv") == table


def test_refit_alone_keeps_the_examples_and_the_test(fabric, copy):
    summary = twinlens.refit(copy(fabric))
    assert (summary["estimate"], summary["test"]) == (
        fabric.summary["estimate"],
        fabric.summary["test"],
    )


def test_images_that_have_gone_are_named(fabric, tmp_path):
    images = shutil.copytree(fabric.root / "images", tmp_path / "images")
    fabric.fit(tmp_path / "run", images, good=sorted(images.iterdir())[3:8])
    (images / "040.png").unlink()
    twinlens.refit(tmp_path / "run")
    assert len(read_rows(tmp_path / "run/predictions.csv")) == 47
    (images / "004.png").unlink()
    with pytest.raises(twinlens.InputError, match=r"004\.png is gone"):
        twinlens.refit(tmp_path / "run")


def test_an_encoder_is_trained_only_to_be_kept(fabric, tmp_path):
    flags = {"steps": 2, "batch_size": 8, "test": fabric.root / "test"}
    unkept = fabric.fit(tmp_path / "unkept", **flags)
    assert fabric.summary["steps"] == unkept["steps"] == 0 and unkept["verdict"]["kept"] == "start"
    summary = fabric.fit(run := tmp_path / "run", keep="adapted", **flags)
    assert summary["steps"] == 2 and summary["verdict"]["kept"] == "adapted"
    assert twinlens.load(run).branches[0].name == "adapted"
    assert twinlens.refit(run, keep="start")["test"]["auroc"] == fabric.summary["test"]["auroc"]


def test_copies_vouch_for_nothing(fabric, copy, tmp_path):
    (tmp_path / "good").mkdir()
    for row in read_rows(fabric.good)[:8]:
        for twin in "ab":
            shutil.copy(fabric.root / row["path"], tmp_path / f"good/{twin}{row['path'][-7:]}")
    summary = twinlens.refit(copy(fabric), good=tmp_path / "good")
    assert summary["estimate"]["good_images"] == 8 and summary["unlabelled"]["considered"] == 40


def test_the_original_of_a_re_encoded_example_is_not_taken_as_another_image(fabric, copy, tmp_path):
    (tmp_path / "good").mkdir()
    for number, row in enumerate(read_rows(fabric.good)[:8]):
        Image.open(fabric.root / row["path"]).save(tmp_path / f"good/{number}.jpg", quality=98)
    summary = twinlens.refit(copy(fabric), good=tmp_path / "good")
    assert summary["unlabelled"]["considered"] == 48 - 8


def test_tables_and_folders_are_given_together(fabric, copy, tmp_path):
    (more := tmp_path / "more").mkdir()
    for seed in range(100, 112):
        draw_fabric(np.random.default_rng(seed), 64, False)[0].save(more / f"{seed}.png")
    summary = twinlens.refit(copy(fabric), good=[fabric.good, more])
    assert summary["labels"] == 16 + 12


def test_a_perfect_score_on_few_images_is_not_certain(fabric):
    assert fabric.summary["test"]["auroc"] > 0.95 > 0.9 > fabric.summary["test"]["interval"][0]
