"""The layout, the masks, the charts and the matrix, each against an answer known in advance."""

import numpy as np
import pytest
from PIL import Image
from sklearn.manifold import trustworthiness

from twinlens.model.spaces.space import unit
from twinlens.pages.report.maps import lay_out, marker, remembered
from twinlens.pages.report.pictures import PageImages, as_jpeg, data_address, with_masks
from twinlens.pages.report.plots import draw_confusion, draw_curves
from twinlens.pages.report.sections import collected_by_prototypes


def test_the_layout_keeps_neighbours_and_parts_clusters():
    generator, cluster = np.random.default_rng(0), np.arange(300) % 12
    points = generator.normal(size=(12, 32))[cluster] + 0.5 * generator.normal(size=(300, 32))
    points = unit(points).astype(np.float32)
    places = lay_out(points)
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    assert (cluster[distances.argsort(axis=1)[:, 1:11]] == cluster[:, None]).all()
    assert trustworthiness(points, places, n_neighbors=5) > 0.97


@pytest.mark.parametrize(("count", "width"), [(2, 1), (3, 2), (4, 3), (50, 8)])
@pytest.mark.parametrize("copies", [False, True])
def test_few_points_and_exact_copies_stay_on_the_map(count, width, copies):
    points = unit(np.random.default_rng(0).normal(size=(count, width))).astype(np.float32)
    places = lay_out(0 * points if copies else points)
    assert places.shape == (count, 2) and (abs(places - 0.5) < 0.5001).all()


def test_a_kept_layout_is_redone_for_other_images_or_when_damaged(tmp_path):
    path, rows = tmp_path / "map.npz", np.arange(3)

    def fetch(rows, value):
        return remembered(path, rows, lambda: np.full((3, 2), value))[0, 0]

    assert [fetch(rows, 1), fetch(rows, 2), fetch(rows + 1, 3)] == [1, 1, 3]
    path.write_bytes(path.read_bytes()[:50])
    assert fetch(rows + 1, 4) == 4


def test_classes_differ_in_shape_as_well_as_colour():
    assert len({marker(kind)[1] for kind in range(10)}) == 10
    assert len({marker(kind) for kind in range(100)}) == 100


def test_masks_cover_exactly_the_dropped_patches():
    drawn = with_masks(np.full((1, 8, 8, 3), 255, np.uint8), np.array([[1, 2, 3]]), patch_size=4)
    hidden = np.zeros((8, 8), bool)
    hidden[:4, :4] = True
    assert np.array_equal(drawn[0, :, :, 0] != 255, hidden)
    drawn = with_masks(np.full((1, 8, 8, 3), 255, np.uint8), np.array([[1]]), patch_size=4)
    assert (drawn[0, :4, 4:] == 255).all() and (drawn == 255).sum() == 4 * 4 * 3


def test_a_long_curve_is_thinned_and_agrees_with_its_axes():
    records = [{"step": step, "loss": 4 - step / 2500} for step in range(5001)]
    (curve,) = draw_curves([*records, {"step": 5001, "loss": None}])
    height = {float(text): curve.plot.y(level) for level, text in curve.plot.y_ticks.items()}
    assert len(curve.plot.line) < 300 and (curve.first, curve.last) == ("4", "2")
    assert [curve.plot.y(curve.plot.line[at][1]) for at in (0, -1)] == [height[4], height[2]]
    assert height[4] < height[2]


@pytest.mark.parametrize("value", [0.0, -1.0, 1e-9, 3e30])
def test_a_flat_curve_of_one_step_has_distinct_ticks(value):
    for curve in draw_curves([{"step": 1, "loss": value, "lr": abs(value), "mine": value}]):
        assert len({*curve.plot.y_ticks.values()}) == len(curve.plot.y_ticks) > 1


def test_a_large_matrix_keeps_its_worst_classes_and_its_totals():
    counts = 10 * np.eye(300, dtype=int)
    counts[250, 299] = 30
    counts[100:130, 250] = 1
    confusion = draw_confusion(counts, [str(number) for number in range(300)])
    rows = {row.name: row for row in confusion}
    assert len(rows) == 20
    assert rows["250"].cells[list(rows).index("299")][0] == 30 and rows["250"].recall == 0.25
    assert all(sum(n for n, _ in row.cells) == counts[int(k)].sum() for k, row in rows.items())


def test_prototypes_show_the_images_that_chose_them():
    scores = np.array([[0, 1, 0], [0.5, 0, 0.9], [0, 0, 1], [0.1, 0, 1]])
    found = collected_by_prototypes(scores, np.array([10, 11, 12, 13]), ["a", "a", "b", "b"])
    assert (found.count, found.used) == (3, 2)
    assert [(each.name, each.share, each.examples) for each in found.largest] == [
        ("67% b", 0.75, [12, 13, 11]),
        ("100% a", 0.25, [10]),
    ]


def test_the_pictures_to_be_judged_are_the_first_to_be_large():
    small, large = (as_jpeg(Image.new("RGB", (side, side)), 75) for side in (96, 384))
    images = PageImages([], lambda _: small, lambda _: large)
    wanted = [(at, 1 + at % 2) for at in range(800)]  # typical and doubtful ones in turn
    found = images.encode(wanted, 7_000_000)
    assert {each for each in wanted if found[each] == data_address(large)} == set(wanted[1::2])
