"""Values beyond the range, and odd values among ordinary ones."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import tifffile
import torch
from scipy.spatial.distance import pdist

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.images import ranges
from twinlens.data.images.preprocessing import Preprocessing, load_shown
from twinlens.data.images.reading import customary_range, fit_8_bits
from twinlens.data.images.survey import survey
from twinlens.model.patches.layout import Canvas, Layout

READING, DRAW = ReadingSettings(), np.random.default_rng


def changed(values, where, to):
    values = values.copy()
    values[where] = to
    return values


def land(count=20):
    return list(DRAW(0).integers(1000, 2000, (count, 20, 20), np.uint16))


def surveyed(folder, images, examples=(0,), reading=READING, **options):
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(images):
        tifffile.imwrite(folder / f"{number:03d}.tif", values)
    found = find_images([folder], READING).images
    return survey(found, reading, examples=[found[at] for at in examples], **options).shown


def shown(values, way):
    return np.asarray(load_shown(values, way, READING, None)[0])


@pytest.fixture(scope="module")
def way(tmp_path_factory):
    return surveyed(tmp_path_factory.mktemp("land"), land())


def test_only_what_lies_beyond_the_range_is_tinted(way):
    way = replace(way, value_range=(1000, 2000), known=replace(way.known, plain=(0.0, 1.0)))
    values = np.full((20, 20), 1200.0)
    values[0, :7] = 2000, 3000, 5000, 12000, 500, -3000, np.nan
    pixels = shown(values, way).astype(int)
    assert (pixels[1:] == 51).all() and (pixels[0, 0] == 255).all() and not pixels[0, 6].any()
    assert pdist(pixels[0, :7]).min() > 50
    assert (shown(values, replace(way, known=None))[0, :3] == 255).all()
    assert Preprocessing.from_json(json.loads(json.dumps(asdict(way)))) == way


def test_peaks_that_are_ordinary_in_the_set_are_only_clipped(tmp_path):
    peaks = np.linspace(1500, 3500, 20)
    images = [changed(each, np.s_[0, :3], peak) for each, peak in zip(land(), peaks, strict=True)]
    way = surveyed(tmp_path, images)
    assert shown(images[-1], way)[0, 0].tolist() == [255] * 3
    assert np.ptp(shown(changed(images[0], np.s_[0, :3], 9000), way)[0, 0]) > 100


def test_what_a_given_range_cuts_off_in_most_images_is_only_clipped(tmp_path):
    way = surveyed(tmp_path, land(), reading=ReadingSettings(value_range="1400,1500"))
    assert np.ptp(shown(land()[0].clip(1020, 1980), way), axis=2).max() == 0


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (land()[0] * 5, "all white"),
        (changed(land()[0], np.s_[:4], 9000), "20% of its values lie far outside"),
        (land()[0] / 2000, "all black"),
        (changed(np.zeros((20, 20), np.uint16), (3, 3), 1500), "all black"),
        (np.full((20, 20), 65535, np.uint16), "all white"),
        (np.full((20, 20), np.nan), "missing"),
    ],
    ids=range(6),
)
def test_an_image_that_the_range_does_not_fit_is_refused_and_changes_no_other(
    way, tmp_path, values, reason
):
    with pytest.raises(twinlens.InputError, match=reason):
        shown(values, way)
    assert shown(values, replace(way, scores_values=True)).shape == (20, 20, 3)
    beside = surveyed(tmp_path, [*land(), values])
    assert beside.value_range == pytest.approx(way.value_range, abs=2)


def test_ordinary_images_with_something_odd_are_answered(way):
    glint, fill = changed(land()[0], np.s_[:2, :2], 30000), changed(land()[0], np.s_[:8], 65535)
    for values in (glint, fill, land()[0] + 300, np.zeros((9, 9), np.uint8)):
        shown(values, way)
    shown(np.zeros((20, 20), np.uint16), replace(way, value_range=(0, 2000)))
    star = changed(np.full((999, 999), 900, np.uint16), np.s_[1::6, 1:30:6], 1500)
    assert shown(star, way).any()


@pytest.mark.parametrize("rare", [land()[0] * 5, land()[0] // 500], ids=["bright", "empty"])
def test_an_example_vouches_for_its_kind(tmp_path, rare):
    with pytest.raises(twinlens.InputError):
        shown(rare, surveyed(tmp_path, [*land(), rare]))
    for examples in ((0, 20), ()):
        shown(rare + 1, surveyed(tmp_path, [*land(), rare], examples))


def test_empty_wells_are_answered_though_the_sample_had_none(tmp_path):
    empty = list(DRAW(0).integers(400, 420, (21, 20, 20), np.uint16))
    way = surveyed(tmp_path, [changed(each, np.s_[:3, :3], 12000) for each in empty[:20]])
    assert shown(empty[20], way).max() <= 1
    with pytest.raises(twinlens.InputError, match="all black"):
        shown(empty[20] * 0, way)


def test_fractions_are_refused_where_the_ground_is_zero_too(tmp_path):
    cells = [changed(each, np.s_[3:], 0) for each in land()]
    way = surveyed(tmp_path, cells)
    shown(cells[0] // 1000, way)
    with pytest.raises(twinlens.InputError, match="all black"):
        shown(cells[0] / 65535, way)


def test_mountains_and_the_sea_are_answered_among_lowland(tmp_path):
    lowland = [each - 990 for each in land(40)]
    rare = [lowland[0] + 9000, lowland[1] + 12000, lowland[0] * 0]
    way = surveyed(tmp_path, [*lowland, *rare])
    assert way.value_range[1] < 1100
    pictures = [shown(each, way) for each in (*rare, lowland[2] + 13000)]
    assert pdist([each.mean(axis=(0, 1)) for each in pictures[:3]]).min() > 5


def test_inspect_lists_what_the_range_would_skip(tmp_path):
    surveyed(tmp_path / "images", [*land(), land()[0] / 2000, land()[0] * 5])
    for example, skipped in ("000", ["020.tif", "021.tif"]), ("021", ["020.tif"]):
        (tmp_path / "labels.csv").write_text(f"path,label\n001.tif,a\n{example}.tif,b\n")
        found = twinlens.inspect(tmp_path / "images", labels=tmp_path / "labels.csv")
        assert [each["path"] for each in found["unreadable"]] == skipped


def test_a_model_of_8_bit_images_takes_no_range_from_others(tmp_path):
    assert surveyed(tmp_path, land(), saved=Preprocessing(8), is_taught=True).value_range is None
    pictures = [(each // 8).astype(np.uint8) for each in land()]
    assert surveyed(tmp_path, [*pictures[:19], land()[0] / 4000]).value_range is None


@pytest.mark.parametrize("odd", [1.3, 50, 1e6, -0.3, -9999, np.nan, np.inf])
@pytest.mark.parametrize("shape", [(24, 24), (24, 24, 3)])
def test_one_odd_value_leaves_a_pictures_other_pixels_alone(odd, shape):
    picture = DRAW(0).integers(20, 90, shape, np.uint8)
    expected = np.asarray(twinlens.read_image(picture))[1:]
    with np.errstate(over="ignore"):
        floats = changed(picture / 255, (0, 0), odd)
        forms = [floats, floats.astype(np.float16), torch.tensor(floats).float(), floats * 255]
        forms = forms if len(shape) == 3 else forms[:3]
    if np.isfinite(odd):
        forms += [changed(picture.astype(kind), (0, 0), odd * 255) for kind in ("i4", "i8")]
    for form in forms:
        np.testing.assert_array_equal(np.asarray(twinlens.read_image(form))[1:], expected)
        np.testing.assert_array_equal(shown(form, Preprocessing(8))[1:], expected)


def test_one_odd_value_does_not_change_a_stretch():
    values = changed(changed(land()[0], np.s_[1, :2], 1000), np.s_[2, :2], 2000)
    for odd in (0, 65535):
        found = np.asarray(twinlens.read_image(changed(values, (0, 0), odd)))
        np.testing.assert_allclose(found[1:, :, 0], (values[1:] - 1000) * 0.255, atol=0.51)


def test_a_few_dim_spots_on_zero_are_stretched():
    values = changed(np.zeros((99, 99), np.uint16), np.s_[:3, :3], 300)
    assert np.asarray(twinlens.read_image(values)).max() == 255


def test_arrays_become_bytes_only_if_nothing_is_lost():
    pictures = list(DRAW(0).integers(0, 100, (6, 12, 12, 3)) / 255)
    assert fit_8_bits([each.astype(np.float16) for each in pictures], (0, 1), 999)
    for odd in (pictures[0] * 9000, pictures[0] + 0.001, changed(pictures[0], (0, 0), 1.3)):
        assert customary_range([*pictures, odd], 999) == (0, 1)
        assert not fit_8_bits([*pictures, odd], (0, 1), 999)
    assert customary_range([each * 9000 for each in pictures], 999) is None


def test_dim_whole_numbers_keep_the_models_scale(way):
    values = np.full((9, 9), 200)
    assert (shown(values, replace(way, value_range=(0, 1000))) == 51).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_extremes_lie_where_a_viewer_shows_them_and_pass_over_lone_pixels(
    tmp_path, monkeypatch, way, orientation
):
    monkeypatch.setattr(ranges, "_VALUES_PER_STRIP", 200)
    values = changed(np.full((40, 60), 1500, np.float32), np.s_[2:4, 12], 6000)
    values[0, 0], values[20, 30], values[39, 40] = 65535, 0, np.nan
    tifffile.imwrite(path := tmp_path / "a.tif", values, extratags=[(274, "H", 1, orientation)])
    way = replace(way, value_range=(1000, 2000), scores_values=True)
    canvas = Canvas.load(path, Layout(10, 24, 24), way, READING)
    odd = np.argwhere((np.asarray(canvas.image) != 128).any(axis=2))
    assert len(odd) == 2
    assert (canvas.extremes[0] == 0.5).all()
    assert torch.equal(canvas.extremes[1], changed_cell(canvas.grid, odd[0] // 10))


def changed_cell(grid, cell):
    return torch.from_numpy(changed(np.full(grid, 0.5, np.float32), tuple(cell), 5))
