"""Masks as people have them."""

import io
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import RefitSettings
from twinlens.data.datasets.discovery import find_images
from twinlens.data.marks.class_list import read_class_list
from twinlens.data.marks.marks import USUAL_COLOURS, classes_of, map_colours
from twinlens.questions.base import ExampleSource
from twinlens.questions.regions.examples import read_marked, under_one_legend
from twinlens.questions.regions.pairing import Naming
from twinlens.questions.regions.question import QUESTION

READING = ReadingSettings()
MASK = np.zeros((12, 16), np.uint8)
MASK[2:6, 3:9], MASK[7:11, 10:14] = 1, 2
NAMES = "land\nroad\nwater\n"
COLOURS = np.array([(10, 20, 30), (60, 16, 152), (226, 169, 41)], np.uint8)
INVERTING = [(255 - value,) * 3 for value in range(256)]  # as ImageJ shows binary masks
VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)


@pytest.fixture
def read(tmp_path):
    """Gives the first image's class numbers, and their names."""
    (tmp_path / "images/deep").mkdir(parents=True)
    (tmp_path / "masks").mkdir()
    for name in ("deep/a.v2.jpg", "b.jpg"):
        Image.new("RGB", (16, 12)).save(tmp_path / "images" / name)

    def read(content, classes=None, name="a.v2.png"):
        path, given = tmp_path / "masks" / name, None
        if name.endswith(".tif") and isinstance(content, np.ndarray):
            tifffile.imwrite(path, content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
        if classes:
            (tmp_path / "classes.txt").write_text(classes)
            given = read_class_list(tmp_path / "classes.txt", READING)
        images = find_images([tmp_path / "images"], READING)
        (item,) = read_marked(path.parent, images, Naming(given), READING, "--masks")
        assert item.image.name == "deep/a.v2.jpg"
        return item.answer.numbers().tolist(), [
            each.name for each in classes_of(item.answer.legend)
        ]

    return read


def with_palette(indexes, colours):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


@pytest.mark.parametrize(
    ("content", "classes", "name"),
    [
        (MASK, NAMES, "a.v2.png"),
        (MASK, NAMES, "a.v2_mask.png"),
        (MASK, NAMES, "a.v2.jpg.png"),
        (MASK.astype(np.uint16), NAMES, "a.v2.png"),
        (MASK.astype(np.int32), NAMES, "a.v2.tif"),
        (MASK.astype(np.float32), NAMES, "a.v2.tif"),
        (np.dstack([MASK] * 3), NAMES, "a.v2.png"),
        (with_palette(MASK, COLOURS), NAMES, "a.v2.png"),
        (with_palette(MASK, COLOURS), NAMES, "a.v2.tif"),
        (with_palette(MASK, [(0, 0, 0)] * 3), NAMES, "a.v2.png"),
        (with_palette(2 - MASK, [(2, 2, 2), (1, 1, 1), (0, 0, 0)]), NAMES, "a.v2.png"),
        (np.array([0, 128, 255], np.uint8)[MASK], NAMES, "a.v2.png"),
        (VOC[MASK], NAMES, "a.v2.png"),
        (COLOURS[MASK], "land #0A141E\nroad,60,16,152\nwater:226,169,41::\n", "a.v2.png"),
        (COLOURS[MASK], "land #0a141e\nroad #3c1098\nwater #e2a929", "a.v2.tif"),
        (np.array([0, 1, 900], np.uint16)[MASK], "0,land\n1,road\n900,water", "a.v2.png"),
        (with_palette(MASK, [(min(127 * v, 255),) * 3 for v in range(256)]), NAMES, "a.v2.png"),
        (with_palette(MASK, INVERTING), NAMES, "a.v2.png"),
    ],
)
def test_every_form_of_a_mask_gives_the_same_marks(read, content, classes, name):
    assert read(content, classes, name) == (MASK.tolist(), NAMES.split())


@pytest.mark.parametrize(
    "content",
    [
        255 * MASK.clip(0, 1),
        MASK > 0,
        with_palette(255 * MASK.clip(0, 1), INVERTING),
        with_palette(1 - MASK.clip(0, 1), [(255, 255, 255), (0, 0, 0)]),
        with_palette(1 - MASK.clip(0, 1), [(255, 255, 255), (0, 0, 0)] + [(255, 255, 255)] * 2),
        65535 * MASK.clip(0, 1).astype(np.uint16),
        np.array([(0, 0, 0, 0), (255, 0, 0, 255)], np.uint8)[MASK.clip(0, 1)],
    ],
)
def test_two_classes(read, content):
    assert read(content) == (MASK.clip(0, 1).tolist(), ["background", "foreground"])


def test_lists_in_any_order_and_names_that_end_in_numbers(read):
    two = MASK.clip(0, 1)
    assert read(255 * two, "1 cell\n0 back") == (two.tolist(), ["back", "cell"])
    assert read(255 * two, "cell") == (two.tolist(), ["background", "cell"])
    assert read(MASK, "grade 3\ngrade 2\ngrade 1") == (
        MASK.tolist(),
        ["grade 3", "grade 2", "grade 1"],
    )


def test_it_says_how_255_was_taken(read, capsys):
    read(255 * MASK.clip(0, 1))
    assert "255 is a class" in capsys.readouterr().err
    values = np.where(MASK == 2, 255, MASK).astype(np.uint8)
    assert read(values) == (values.tolist(), ["0", "1"])
    assert "255 is taken as unmarked" in capsys.readouterr().err
    assert read(values, "0 land\n1 road\n255 water") == (MASK.tolist(), NAMES.split())


def test_0_and_transparency_can_be_unmarked(read):
    expected = np.where(MASK, MASK, 255)
    assert read(MASK, "unmarked\nroad\nwater")[0] == expected.tolist()
    painted = np.dstack([COLOURS[MASK], 255 * MASK.clip(0, 1)])
    assert read(painted) == (np.where(MASK, MASK - 1, 255).tolist(), ["#3c1098", "#e2a929"])


@pytest.mark.parametrize(
    ("content", "classes", "name", "message"),
    [
        (MASK, None, "a.v2.jpg", "is a JPEG"),
        (MASK + 1, NAMES, "a.v2.png", "holds 3, which is no class"),
        (np.arange(192, dtype=np.uint8).reshape(12, 16) % 50, None, "a.v2.png", "50 different"),
        (MASK.astype(np.float32) / 4, None, "a.v2.tif", "holds fractions"),
        (COLOURS[MASK], NAMES, "a.v2.png", "has the colour #0a141e, and no class has"),
        (np.array([0, 1, 3], np.uint8)[MASK], NAMES, "a.v2.png", "holds 3, which is no class"),
    ],
)
def test_what_is_unclear_is_refused(read, content, classes, name, message):
    with pytest.raises(twinlens.InputError, match=message):
        read(content, classes, name)


def test_stored_values_count_in_tiffs_of_few_bits(read, tmp_path):
    two = MASK.clip(0, 1).tolist()
    assert read(MASK > 0, None, "a.v2.tif")[0] == two  # tifffile's True shows black
    assert read(Image.fromarray(MASK > 0), None, "a.v2.tif")[0] == two
    tifffile.imwrite(path := tmp_path / "two-bits.tif", MASK, bitspersample=2)
    assert read(SimpleNamespace(save=path.replace), None, "a.v2.tif")[0] == MASK.tolist()


BIG = MASK.repeat(4, 0).repeat(4, 1)
TWO = BIG.clip(0, 1)
STROKES = np.where(np.arange(48)[:, None] % 16 > 10, BIG, 255).astype(np.uint8)


def photograph(seed=0):
    noise = np.random.default_rng(seed).integers(0, 40, (*BIG.shape, 3))
    return (60 * BIG[..., None] + 30 + noise).astype(np.uint8)


@pytest.fixture
def run(tmp_path):
    """Reads round after round of masks as refit does, with nothing fitted."""
    known = []

    def write(files):
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str | bytes):
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
            else:
                (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(
                    path
                )

    def read(flag, folder, files=None, classes=None, images="images"):
        """Each image's pixels, as class names."""
        write({f"{folder}/{name}": content for name, content in (files or {}).items()})
        write({"names.txt": classes or ""})
        settings = RefitSettings("run", masks=folder, classes=classes and tmp_path / "names.txt")
        found = find_images([tmp_path / images], READING)
        rows = QUESTION.read(ExampleSource([tmp_path / folder], flag, found, settings, [*known]))
        rows = [replace(each, origin=str(tmp_path / folder)) for each in rows]
        if flag != "--test":
            known[0 if flag == "--masks" else len(known) :] = rows
        legend, marked = under_one_legend(rows, under_one_legend(known)[0])
        names = np.array([each.name for each in legend] + ["?"] * (256 - len(legend)))
        return {each.image.name: names[each.kinds()].tolist() for each in marked}

    def draw(kinds):
        """A map, from each pixel's place among the run's classes."""
        classes, palette = under_one_legend(known)[0], np.zeros((256, 3))
        palette[numbers := np.array([each.number for each in classes])] = map_colours(classes)
        return with_palette(numbers[kinds], palette), named(kinds, [c.name for c in classes])

    write({f"images/{name}.png": photograph(at) for at, name in enumerate("abc")})
    return SimpleNamespace(write=write, read=read, draw=draw, known=known)


def named(kinds, names):
    names = names.split() if isinstance(names, str) else names
    return np.array(names + ["?"] * (256 - len(names)))[kinds].tolist()


def encoded(image, kind, **options):
    Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def geotiff(values, no_data, **options):
    tags = [(42113, "s", 0, str(no_data), True)]
    tifffile.imwrite(file := io.BytesIO(), values, extratags=tags, **options)
    return file.getvalue()


def reordered(image):
    used = np.unique(image)[::-1]
    return image.remap_palette(used.tolist())


RUNS = {
    "0 and 255": (255 * TWO, None),
    "0 and 255, named": (255 * TWO, "ground\ncell"),
    "greys": (np.array([0, 128, 255], np.uint8)[BIG], NAMES),
    "greys on 0": (np.array([0, 128, 255], np.uint8)[BIG], "unmarked\nroad\nwater"),
    "numbers": (BIG, None),
    "gaps": (np.array([3, 7, 9], np.uint8)[BIG], None),
    "strokes on 0": (STROKES + 1, "unmarked\n" + NAMES),
    "strokes on 255": (STROKES, NAMES),
    "colours": (COLOURS[BIG], None),
    "colours, named": (COLOURS[BIG], "land #0a141e\nroad #3c1098\nwater #e2a929"),
    "palette": (with_palette(BIG, VOC), None),
    "palette, named": (with_palette(BIG, COLOURS), NAMES),
    "layer": (np.array([(0, 0, 0, 0), (255, 0, 0, 255)], np.uint8)[TWO], None),
}
EDITORS = [lambda m: m, reordered, lambda m: m.convert("RGB"), lambda m: m.convert("RGBA")]


@pytest.mark.parametrize(("mask", "classes"), RUNS.values(), ids=RUNS)
def test_a_map_can_be_given_back_however_it_was_saved(run, mask, classes):
    first = run.read("--masks", "masks", {"a.png": mask}, classes)
    kinds = BIG if len(under_one_legend(run.known)[0]) == 3 else TWO
    start, (drawn, names) = [*run.known], run.draw(kinds[::-1])
    for at, save in enumerate(EDITORS):
        given = {"b.png": save(drawn)}
        for flag in ("--test", "--add", "--masks"):
            assert run.read(flag, f"maps{at}", given) == {"b.png": names}, (at, flag)
            run.known[:] = start
        for folder, listed in (("masks", None), ("masks", classes), ("other", classes)):
            found = run.read("--masks", folder, given | {"a.png": mask}, listed)
            assert found == first | {"b.png": names}, (at, folder, listed)
            run.known[:] = start
        run.known.clear()  # A new run may have other names. It cannot tell whose palette is right.
        if not (classes and isinstance(mask, Image.Image) and save is reordered):
            found = np.ravel([*run.read("--masks", "masks", None, classes).values()])
            pairs = set(zip(found, np.ravel([first["a.png"], names]), strict=True))
            assert len(pairs) == len(set(found)) == len(np.unique([first["a.png"], names])), at
        else:
            with pytest.raises(twinlens.InputError, match="has the colour"):
                run.read("--masks", "masks", None, classes)
        run.known[:] = start


@pytest.mark.parametrize(("mask", "classes"), RUNS.values(), ids=RUNS)
def test_later_masks_and_the_runs_own_are_read_as_the_first(run, tmp_path, mask, classes):
    first = run.read("--masks", "masks", {"a.png": mask}, classes)
    corner = np.asarray(mask).copy()
    corner[:] = corner[0, 0]  # alone, this one would mean something else
    corner = with_palette(corner, mask.getpalette()) if isinstance(mask, Image.Image) else corner
    later = {"b.png": first["a.png"], "c.png": [[first["a.png"][0][0]] * 64] * 48}
    for again in (False, True):
        assert run.read("--add", "c", {"c.png": corner}) == {"c.png": later["c.png"]}
        assert run.read("--test", "b", {"b.png": mask}) == {"b.png": later["b.png"]}
        assert run.read("--add", "b") == {"b.png": later["b.png"]}
        if not again:
            QUESTION.answers.export(tmp_path / "kept", run.known)
            assert run.read("--masks", "kept") == first | later
    run.known.clear()
    assert run.read("--masks", "kept") == first | later


def test_what_was_erased_in_a_map_is_unmarked(run):
    run.read("--masks", "masks", {"a.png": 255 * TWO})
    drawn, names = run.draw(TWO)
    erased = np.array(drawn.convert("RGBA"))
    erased[TWO == 0] = 0
    assert run.read("--add", "m", {"b.png": erased})["b.png"] == named(
        255 - 254 * TWO, "- foreground"
    )
    assert run.read("--add", "m", {"b.png": np.asarray(drawn)})["b.png"] == names  # bare numbers
    erased[:8] = 1, 2, 3, 255
    with pytest.raises(twinlens.InputError, match="has the colour #010203"):
        run.read("--add", "m", {"b.png": erased})


def test_a_map_from_before_a_class_was_gained(run):
    run.read("--masks", "masks", {"a.png": 2 * TWO})
    drawn, names = run.draw(TWO)
    run.read("--masks", "masks", {"a.png": BIG})
    assert run.read("--add", "maps", {"b.png": drawn}) == {"b.png": names}


def test_a_map_of_a_run_that_polygons_gave_a_class(run):
    run.read("--masks", "masks", {"a.png": 255 * TWO})
    shape = '{"label": "pond", "shape_type": "rectangle", "points": [[2, 2], [9, 9]]}'
    run.read("--add", "drawn", {"b.json": f'{{"imagePath": "b.png", "shapes": [{shape}]}}'})
    drawn, names = run.draw(BIG)
    assert names == named(BIG, "background foreground pond")
    found = run.read("--add", "more", {"c.png": drawn.convert("RGB"), "a.png": 255 * TWO})
    assert found == {"a.png": named(TWO, "background foreground"), "c.png": names}


def test_a_list_overrules_the_run(run):
    run.read("--masks", "masks", {"a.png": BIG}, NAMES)
    other = {"b.png": 2 - BIG, "_classes.csv": "Pixel Value, Class\n0, water\n1, road\n2, land"}
    for flag in ("--test", "--add"):
        assert run.read(flag, "more", other) == {"b.png": named(BIG, NAMES)}
    swapped = "land\nwater\nroad"
    assert run.read("--masks", "masks", None, swapped) == {"a.png": named(BIG, swapped)}


def test_one_colour_of_strokes_is_no_whole_mask_in_a_run_of_strokes(run):
    layer = np.array([(0, 0, 0, 0), (0, 0, 255, 255), (255, 0, 0, 255)], np.uint8)
    run.read("--masks", "masks", {"a.png": layer[BIG]})
    assert run.read("--add", "more", {"b.png": layer[TWO]})["b.png"] == named(TWO, "? #0000ff")


def test_255_that_may_be_either_is_refused_until_it_is_listed(run):
    with pytest.raises(twinlens.InputError, match=r"b\.png holds only 0 and 255"):
        run.read("--masks", "masks", {"a.png": TWO, "b.png": 255 * TWO})
    found = run.read("--masks", "masks", None, "0 ground\n1 cell\n255 cell")
    assert found["a.png"] == found["b.png"] == named(TWO, "ground cell")


@pytest.mark.parametrize(
    ("kind", "no_data"),
    [
        ("u1", 127),
        ("u1", 0),
        ("u2", 9999),
        ("i2", -9999),
        ("f4", np.finfo("f4").max),
        ("f4", np.nan),
    ],
)
def test_a_geotiffs_no_data_is_unmarked(run, kind, no_data):
    values = np.where(STROKES == 255, no_data, STROKES + 1.0).astype(kind)
    found = run.read("--masks", "masks", {"a.tif": geotiff(values, float(no_data))})
    assert found["a.png"] == named(STROKES, "1 2 3")
    if kind == "u1":
        colours = np.random.default_rng(0).integers(0, 65535, (3, 256)).astype(np.uint16)
        run.known.clear()
        assert (
            run.read(
                "--masks", "masks", {"a.tif": geotiff(values, float(no_data), colormap=colours)}
            )
            == found
        )


def test_no_data_of_0_is_the_background_where_nothing_else_is(run):
    found = run.read("--masks", "one", {"a.tif": geotiff(TWO, 0)})
    assert found["a.png"] == named(TWO, "background foreground")
    found = run.read("--masks", "two", {"a.tif": geotiff(BIG, 0)}, "background\nroad\nwater")
    assert found["a.png"] == named(BIG, "background road water")


def objects(count):
    """Squares of 2 px, on a grid."""
    numbers = np.zeros((16, 21), np.uint16)
    numbers.flat[:count] = np.random.default_rng(count).permutation(count) + 1
    return np.pad(np.kron(numbers, np.pad(np.ones((2, 2), np.uint16), (0, 1))), ((0, 0), (0, 1)))


def test_numbered_objects_are_one_class(run):
    def two(count, name="foreground"):
        return named(objects(count).clip(0, 1), ["background", name])

    found = run.read("--masks", "many", {"a.png": objects(300), "b.png": objects(2)})
    assert found == {"a.png": two(300), "b.png": two(2)}
    assert run.read("--add", "more", {"c.png": objects(3)}) == {"c.png": two(3)}
    assert run.read("--masks", "few", {"a.png": objects(2)}, "cell") == {"a.png": two(2, "cell")}
    assert run.read("--masks", "images", {"a_cp_masks.tif": objects(2)}) == {"a.png": two(2)}


def test_classes_of_one_part_each_are_no_objects(run, capsys):
    organs = {"a.png": objects(12), "b.png": objects(11)}
    found = run.read("--masks", "organs", organs)
    assert found["a.png"] == named(objects(12), [*map(str, range(13))])
    assert "If the values number objects" in " ".join(capsys.readouterr().err.split())
    for listed in "background\nliver", "background,liver,spleen":
        with pytest.raises(twinlens.InputError, match="is no class"):
            run.read("--masks", "organs", None, listed)


def test_thin_classes_and_popular_colours_are_kept(run):
    lines = np.zeros_like(BIG)
    lines[1:42:6] = np.arange(1, 8)[:, None]
    names = "a b c d e f g h"
    listed = names.replace(" ", "\n")
    for at, mask in enumerate((36 * lines, with_palette(lines, USUAL_COLOURS[7::-1]))):
        run.known.clear()
        assert run.read("--masks", f"m{at}", {"a.png": mask}, listed) == {
            "a.png": named(lines, names)
        }
    found = run.read("--masks", "colours", {"a.png": np.dstack([lines, 0 * lines, 9 * lines])})
    assert len(np.unique(found["a.png"])) == 8


def test_a_list_that_may_lack_the_background_is_doubted(run, capsys):
    run.read("--masks", "masks", {"a.png": BIG}, "cat\ndog\ncow\nhen")
    assert "leaves out the background" in " ".join(capsys.readouterr().err.split())


def test_black_and_white_jpegs(run):
    files = {"a.jpg": encoded(255 * TWO, "JPEG", quality=70), "b.png": 255 * TWO, "c.jpg": 0 * TWO}
    two, none = (named(each, "background foreground") for each in (TWO, 0 * TWO))
    assert run.read("--masks", "masks", files) == {"a.png": two, "b.png": two, "c.png": none}
    with pytest.raises(twinlens.InputError, match="is a JPEG"):
        run.read("--masks", "three", {"a.jpg": np.array([0, 128, 255], np.uint8)[BIG]})


def test_strokes_on_a_copy_of_the_photograph_are_refused(run):
    with pytest.raises(twinlens.InputError, match="Paint on an empty layer"):
        run.read("--masks", "m", {"a.png": photograph() * (STROKES[..., None] == 255)})


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_is_turned_by_exif_only_if_its_size_asks_for_it(run, orientation, capsys):
    (exif := Image.Exif())[274] = orientation
    run.write({f"turned/{n}.jpg": encoded(photograph(), "JPEG", exif=exif) for n in "ab"})
    shown = np.asarray(
        ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(BIG, "PNG", exif=exif))))
    )
    found = run.read("--masks", "masks", {"a.png": BIG, "b.png": shown}, images="turned")
    assert found["b.jpg"] == named(shown, "0 1 2")
    assert found["a.jpg"] == named(shown if orientation == 6 else BIG, "0 1 2")
    assert "EXIF" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(("s.ome.tif", m) for m in ("s_mask.ome.tif", "s-labels.png", "s.png", "s.ome_mask.png")),
        ("s.tif", "s.ome.tiff"),
        ("s_img.tif", "s_masks.tif"),
        ("image_7.png", "mask_7.png"),
        ("deep/s.png", "deep/mask_s.png"),
    ],
)
def test_a_mask_finds_its_image(run, image, mask):
    run.write({f"images/{image}": photograph()})
    assert list(run.read("--masks", "masks", {mask: BIG})) == [image]


def test_a_mask_takes_no_namesake_from_another_folder(run):
    run.write({"images/plate1/s.png": photograph(), "images/train/t.png": photograph()})
    for at, name in enumerate(("plate2/s.png", "test/t.png")):
        with pytest.raises(twinlens.InputError, match="has no image"):
            run.read("--masks", f"masks{at}", {name: BIG})
    with pytest.raises(twinlens.InputError, match="marked twice"):  # neither mask is an image
        run.read("--masks", "masks", {"a.png": BIG, "old_masks/a.png": BIG})
    with pytest.raises(twinlens.InputError, match="Export the project as JSON"):
        run.read("--masks", "brush", {"task-1-annotation-2-by-1-tag-Cell-0.png": BIG})


@pytest.mark.parametrize(
    ("image", "mask", "images", "masks"),
    [
        ("{}/1.jpg", "{}/1_mask.png", "", ""),  # Roboflow
        ("{}/1.jpg", "{}/1_mask.png", "/train", ""),
        ("{}/images/1.jpg", "{}/masks/1.png", "", ""),
        ("images/{}/1.jpg", "masks/{}/1.png", "/images", "/masks"),
        ("images/{}/1.jpg", "annotations/{}/1.png", "/images/train", ""),
        ("{}_images/1.jpg", "{}_masks/1.png", "", ""),
    ],
)
def test_only_the_training_part_is_taught(run, image, mask, images, masks):
    for at, part in enumerate(("train", "valid", "test")):
        run.write(
            {f"set/{image.format(part)}": photograph(at), f"set/{mask.format(part)}": BIG + at}
        )
    listed = "\n".join("abcde")
    for flag, part, names in (("--masks", "train", "a b c"), ("--test", "test", "c d e")):
        ((name, found),) = run.read(flag, f"set{masks}", None, listed, f"set{images}").items()
        assert found == named(BIG, names) and (
            part in name or (name == "1.jpg" and part == "train")
        )


def test_the_parts_of_a_voc_export(run):
    files = {
        f"Segmentation{kind}/{n}.png": COLOURS[BIG] for kind in ("Class", "Object") for n in "ab"
    }
    files |= {"ImageSets/Segmentation/Train.txt": "a\n", "ImageSets/Segmentation/Test.txt": "b\n"}
    files["labelmap.txt"] = "land:10,20,30::\nroad:60,16,152::\nwater:226,169,41::"
    assert run.read("--masks", "voc", files) == {"a.png": named(BIG, NAMES)}
    assert run.read("--test", "voc") == {"b.png": named(BIG, NAMES)}


def test_white_beside_light_greys_is_not_left_out_unasked(read):
    with pytest.raises(twinlens.InputError, match="smoothed edges"):
        read(np.array([0, 143, 255], np.uint8)[MASK])


def test_vocs_void_is_unmarked_without_a_list_and_qgiss_opacity_is_no_name(read):
    numbers, names = read(np.array([*VOC[:2], (224, 224, 192)], np.uint8)[MASK])
    assert numbers == np.array([0, 1, 255])[MASK].tolist() and len(names) == 2
    listed = "".join(f"{at} 0 {at} 0 255 {name}\n" for at, name in enumerate(NAMES.split()))
    assert read(MASK, listed) == (MASK.tolist(), NAMES.split())
