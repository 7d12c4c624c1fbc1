"""--masks, from the marks to the areas."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from sklearn.metrics import jaccard_score
from tiny_runs import read_rows

import twinlens
from twinlens.questions.regions.head import along_edges
from twinlens.questions.regions.scoring import Overlap
from twinlens.questions.shared.changes import allowed_turns

NAMES = ["background", "cell", "nucleus"]


def pixels_in(folder):
    return np.array([np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"))])


def changed_masks(cells, folder, change):
    folder.mkdir()
    for at, path in enumerate(sorted(cells.masks.iterdir())):
        Image.fromarray(change(at, np.array(Image.open(path)))).save(folder / path.name)
    return {"masks": folder, "classes": cells.classes}


def test_maps_areas_and_the_tests_figures_agree(cells, tmp_path):
    twinlens.predict(
        cells.run,
        cells.root / "test",
        out=tmp_path / "a.csv",
        maps=tmp_path / "maps",
        precision="fp32",
    )
    found, truth = pixels_in(tmp_path / "maps"), pixels_in(cells.root / "test-masks")
    ious = jaccard_score(truth.ravel(), found.ravel(), average=None)
    assert ious.min() > 0.7
    assert list(cells.summary["test"]["iou"].values()) == pytest.approx(ious, abs=1e-3)
    assert cells.summary["test"]["mean_iou"] > cells.summary["test"]["baseline_mean_iou"]
    assert Image.open(next((tmp_path / "maps").iterdir())).mode == "P"
    for row, drawn in zip(read_rows(tmp_path / "a.csv"), found, strict=True):
        shares = np.bincount(drawn.ravel(), minlength=3) / drawn.size
        assert [float(row[f"area({name})"]) for name in NAMES] == pytest.approx(shares, abs=1e-5)
        assert row["label"] == NAMES[shares.argmax()]


def test_edges_follow_the_image_and_not_the_patches(cells):
    """Beside the best that anything could do which answers once for each patch."""
    truth = pixels_in(cells.root / "test-masks")
    found = [
        drawn
        for _, drawn in twinlens.load(cells.run).predict_maps(
            sorted((cells.root / "test").iterdir())
        )
    ]
    patches = np.eye(3)[truth].reshape(-1, 8, 8, 8, 8, 3).sum(axis=(2, 4))
    assert (found != truth).sum() < 0.6 * (64 - patches.max(axis=3)).sum()


def test_strokes_are_enough_and_say_nothing_of_whole_images(cells, copy, tmp_path):
    strokes = np.arange(64)[:, None] % 8 == 3
    asked = changed_masks(
        cells, tmp_path / "m", lambda _, m: np.where(strokes, m, 255).astype(np.uint8)
    )
    run, caveat = copy(cells), "Only marked pixels count"
    assert caveat in cells.fit(tmp_path / "untested", **asked)["verdict"]["text"]
    tested = twinlens.refit(run, **asked)  # on whole masks
    assert tested["test"]["mean_iou"] > 0.7 and caveat not in tested["verdict"]["text"]
    assert (pixels_in(run / "earlier-tables/masks-1") == pixels_in(cells.masks)).all()
    restored = twinlens.refit(run, masks=run / "earlier-tables/masks-1")
    assert restored["estimate"] == cells.summary["estimate"]
    assert restored["estimate"]["interval"] is None  # from five images
    (sparse := tmp_path / "sparse").mkdir()
    for path in (cells.root / "test-masks").iterdir():
        marks = np.where(strokes, Image.open(path), 255).astype(np.uint8)
        Image.fromarray(marks).save(sparse / path.name)
    tested = twinlens.refit(run, test=sparse, test_images=cells.root / "test")
    assert caveat in tested["verdict"]["text"]


def test_the_estimate_holds_out_whole_images(cells, copy, tmp_path):
    """Each image is all one class, by turns. Only having seen it could tell which."""
    asked = changed_masks(cells, tmp_path / "m", lambda at, m: np.full_like(m, at % 2))
    summary = twinlens.refit(copy(cells), **asked)
    assert summary["estimate"]["mean_iou"] < 0.4
    assert "no better than guessing" in summary["verdict"]["text"]
    assert "Nothing is marked as nucleus" in summary["verdict"]["text"]


def test_a_class_in_one_image_has_no_estimate(cells, copy, tmp_path):
    asked = changed_masks(cells, tmp_path / "m", lambda at, m: m if at == 0 else m.clip(0, 1))
    summary = cells.fit(tmp_path / "untested", **asked)
    assert summary["estimate"]["iou"]["nucleus"] is None
    assert "leaves out nucleus" in summary["verdict"]["text"]
    tested = twinlens.refit(copy(cells), **asked)
    assert tested["test"]["iou"]["nucleus"] > 0 and "leaves out" not in tested["verdict"]["text"]


def test_one_marked_image_gives_a_model_and_no_estimate(cells, copy):
    summary = twinlens.refit(copy(cells), masks=cells.masks / "000.png")
    assert summary["estimate"] is None and list(summary["classes"]) == ["0", "1", "2"]


def test_marks_of_suggested_images_are_added_under_the_runs_names(cells, copy, tmp_path):
    run, new = copy(cells), tmp_path / "new"
    names = [each.path for each in twinlens.suggest(run, count=2)]
    assert len(names) == 2 and not set(names) & {path.name for path in cells.masks.iterdir()}
    twinlens.predict(run, [cells.root / "images" / name for name in names], maps=new)
    summary = twinlens.refit(run, add=new)
    assert summary["labels"] == 7 and list(summary["classes"]) == NAMES


def test_masks_among_the_images_are_no_images(cells, tmp_path):
    folder = shutil.copytree(cells.root / "images", tmp_path / "images")
    for path in cells.masks.iterdir():
        shutil.copy(path, folder / f"{path.stem}_mask.png")
    summary = cells.fit(tmp_path / "run", folder, masks=folder)
    assert summary["images"] == 16 and summary["estimate"] == cells.summary["estimate"]


def test_masks_that_fit_no_image_are_refused_by_name_before_any_work(cells, tmp_path):
    masks = shutil.copytree(cells.masks, tmp_path / "masks")
    Image.new("L", (64, 32)).save(masks / "007.png")
    with pytest.raises(twinlens.InputError, match=r"mask 007\.png is for 64×32 px.*has 64×64"):
        cells.fit(tmp_path / "run", masks=masks)
    (masks / "007.png").rename(masks / "other.png")
    with pytest.raises(twinlens.InputError, match=r"mask other\.png has no image"):
        cells.fit(tmp_path / "run", masks=masks)
    with pytest.raises(twinlens.InputError, match="only the class cell"):
        cells.fit(tmp_path / "run", **changed_masks(cells, tmp_path / "m", lambda _, m: m * 0 + 1))
    assert not (tmp_path / "run").exists()


def test_the_guided_filter_is_the_papers():
    rng = np.random.default_rng(0)
    guide, values = rng.random((9, 11, 3)), rng.random((9, 11))

    def mean(each):
        return ndimage.uniform_filter(each, 3, mode="nearest", axes=(0, 1))

    covariance = (
        mean(guide[..., None] * guide[..., None, :])
        - mean(guide)[..., None] * mean(guide)[..., None, :]
    )
    joint = mean(guide * values[..., None]) - mean(guide) * mean(values)[..., None]
    slopes = np.linalg.solve(covariance + 1e-4 * np.eye(3), joint[..., None])[..., 0]
    expected = (mean(slopes) * guide).sum(2) + mean(mean(values) - (slopes * mean(guide)).sum(2))
    tensors = torch.tensor(values)[None, None], torch.tensor(guide).permute(2, 0, 1)[None]
    np.testing.assert_allclose(along_edges(*tensors, 1)[0, 0], expected, atol=1e-6)


def test_turns_are_undone_and_flags_limit_them():
    image = torch.arange(6).view(1, 2, 3)
    assert all(turn.undo(turn.apply(image)).equal(image) for turn in allowed_turns(True, True))

    def views(turns, flips):
        return sorted(turn.apply(image).tolist() for turn in allowed_turns(turns, flips))

    assert views(True, False) == sorted(image.rot90(k, (1, 2)).tolist() for k in range(4))
    assert views(False, True) == sorted([image.tolist(), image.flip(2).tolist()])


@pytest.mark.parametrize(("count", "given"), [(5, 0), (12, 0.3), (40, 1)])
def test_the_interval_of_the_mean_iou_holds_or_is_not_given(count, given):
    """One image in eight is of a kind on which it only guesses."""
    rng = np.random.default_rng(0)

    def draw(count):
        right, share = rng.beta(60, 4, (2, count)), rng.beta(4, 8, count)
        right[:, rng.random(count) < 1 / 8] = 0.5
        rows = [
            [right[0] * share, (1 - right[0]) * share],
            [(1 - right[1]) * (1 - share), right[1] * (1 - share)],
        ]
        return Overlap((1e4 * np.moveaxis(rows, 2, 0)).astype(int))

    truth, found = draw(3000).mean_iou, [draw(count).interval() for _ in range(100)]
    assert all((needed > count) == (ends is None) for ends, needed in found)
    assert given / 2 <= np.mean([ends is not None for ends, _ in found]) <= 3 * given
    assert sum(not ends[0] <= truth <= ends[1] for ends, _ in found if ends) <= 5


def test_a_later_round_reads_255_as_the_first_did(cells, copy, tmp_path):
    strokes = np.arange(64)[:, None] % 8 == 3
    first = changed_masks(
        cells, tmp_path / "m", lambda _, m: np.where(strokes, m.clip(0, 1), 255).astype(np.uint8)
    )
    twinlens.refit(run := copy(cells), masks=first["masks"])
    name = twinlens.suggest(run, count=1)[0].path
    Image.fromarray(np.where(strokes, np.zeros((64, 64)), 255).astype(np.uint8)).save(
        tmp_path / name
    )
    classes = twinlens.refit(run, add=tmp_path / name)["classes"]
    assert {name: each["labelled"] for name, each in classes.items()} == {"0": 6, "1": 5}


def test_the_same_masks_again_keep_their_names_and_their_test(cells, copy):
    summary = twinlens.refit(copy(cells), masks=cells.masks)
    assert summary["test"] == cells.summary["test"]


def test_the_same_folder_of_masks_may_gain_a_class(cells, copy, tmp_path):
    folder = changed_masks(cells, tmp_path / "m", lambda _, mask: mask.clip(0, 1))["masks"]
    assert list(twinlens.refit(run := copy(cells), masks=folder)["classes"]) == ["0", "1"]
    shutil.copytree(cells.masks, folder, dirs_exist_ok=True)
    assert list(twinlens.refit(run, masks=folder)["classes"]) == ["0", "1", "2"]
