"""A model notices images that are unlike its own, and then promises nothing."""

import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageFilter
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.model.measures import MEASURES, measures_of_bytes
from twinlens.model.population import Population

COLOURS = {"dark": (40, 70, 40), "sand": (200, 170, 120), "sky": (110, 140, 190)}


def picture(name, generator):
    light = generator.uniform(0.9, 1.1)
    pixels = light * np.array(COLOURS[name]) * generator.normal(1, 0.08, (32, 32, 1))
    return pixels.clip(0, 255).astype(np.uint8)


def pictures(count, seed, names=tuple(COLOURS)):
    generator = np.random.default_rng(seed)
    return [picture(names[at % len(names)], generator) for at in range(count)]


def times(*gains):
    return lambda pixels: (pixels * np.array(gains)).clip(0, 255).astype(np.uint8)


def by_pillow(work):
    return lambda pixels: np.asarray(work(Image.fromarray(pixels)))


def saved(folder, images):
    folder.mkdir()
    for at, pixels in enumerate(images):
        Image.fromarray(pixels).save(folder / f"{at:03}.png")
    return folder


def answers(folder, numbers):
    return [(folder / f"{at:03}.png", [*COLOURS][at % 3]) for at in numbers]


def drawn_answers(run, table):
    twinlens.suggest(run, audit=True, count=60, out=table)
    paths = [row["path"] for row in read_rows(table)]
    return write_labels(table, [(path, [*COLOURS][int(path[-7:-4]) % 3]) for path in paths])


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    pool, run = saved(folder / "pool", pictures(120, 0)), folder / "run"
    labels = write_labels(folder / "labels.csv", answers(pool, range(12)))
    encoder = str(tiny_encoder(folder / "encoder"))
    twinlens.fit(pool, out=run, labels=labels, encoder=encoder, steps=0, size=32)
    twinlens.refit(run, audit=drawn_answers(run, folder / "audit.csv"), max_error=0.1)
    return run


CHANGES = {
    "darker": times(0.5, 0.5, 0.5),
    "redder": times(1.25, 1, 0.75),
    "blurrier": by_pillow(lambda image: image.filter(ImageFilter.GaussianBlur(2))),
    "larger": by_pillow(lambda image: image.resize((96, 96), Image.Resampling.NEAREST)),
    "greyer": by_pillow(lambda image: image.convert("L").convert("RGB")),
    "more overexposed": lambda pixels: np.r_[np.full_like(pixels[:10], 255), pixels[10:]],
}


@pytest.mark.parametrize("how", CHANGES)
def test_a_change_is_named_and_ends_the_corrected_shares(audited, how, capsys):
    model = twinlens.load(audited)
    found = model.predict([*map(CHANGES[how], pictures(30, 1))])
    assert all(each.unlike and each.review for each in found)
    assert how in capsys.readouterr().err
    assert all(each.share is None for each in model.shares(found).values())


@pytest.mark.parametrize("names", [tuple(COLOURS), ("dark",), ("sand",)])
def test_another_mix_of_classes_is_no_change(audited, names, capsys):
    model = twinlens.load(audited)
    found = model.predict(pictures(40, 2, names))
    assert not any(each.unlike for each in found) and "changed" not in capsys.readouterr().err
    assert model.shares(found)[names[0]].share == pytest.approx(1 / len(names), abs=0.05)


def test_the_command_marks_the_changed_part_of_a_batch_and_promises_nothing(
    audited, tmp_path, capsys
):
    same, out = pictures(60, 3), str(tmp_path / "out.csv")
    assert main(["predict", str(audited), str(saved(tmp_path / "same", same)), "--out", out]) == 0
    assert "at most 10%" in (said := capsys.readouterr().err) and "95% interval" in said
    assert {row["unlike"] for row in read_rows(tmp_path / "out.csv")} == {"false"}

    mixed = saved(tmp_path / "mixed", [*same[:36], *map(CHANGES["blurrier"], same[36:])])
    assert main(["predict", str(audited), str(mixed), "--out", out]) == 0
    rows, said = read_rows(tmp_path / "out.csv"), capsys.readouterr().err
    assert [row["unlike"] for row in rows] == ["false"] * 36 + ["true"] * 24
    assert {row["review"] for row in rows} == {"true"}
    assert "at most" not in said and "interval" not in said and f"add {audited} {mixed}" in said


def test_added_images_stay_unlike_until_the_audit_covers_them(audited, tmp_path):
    run = shutil.copytree(audited, audited.with_name("grown"))
    dim, later = ([*map(times(0.6, 0.6, 0.6), pictures(60, seed))] for seed in (4, 5))
    night = saved(tmp_path / "night", dim)
    result = twinlens.add(run, night)
    rows = read_rows(run / "predictions.csv")
    assert result.unlike and "darker" in result.summary["verdict"]["text"]
    assert all((row["unlike"] == "true") == ("night" in row["path"]) for row in rows)
    assert all(row["review"] == "true" for row in rows if row["unlike"] == "true")
    assert result.summary["classes"]["sky"]["share"] is None
    assert not any("are wrong at most" in each for each in twinlens.load(run).promises)

    twinlens.refit(run, add=write_labels(tmp_path / "more.csv", answers(night, range(3))))
    assert all(each.unlike for each in twinlens.load(run).predict(later))
    twinlens.refit(run, audit=drawn_answers(run, tmp_path / "audit.csv"))
    model = twinlens.load(run)
    assert not any(each.unlike for each in model.predict(later))
    assert any("are wrong at most" in each for each in model.promises)
    assert {row["unlike"] for row in read_rows(run / "predictions.csv")} == {"false"}


def test_answers_of_one_class_do_not_vouch_for_the_others(audited, tmp_path):
    run = shutil.copytree(audited, audited.with_name("sandy"))
    dimmed = times(0.6, 0.6, 0.6)
    twinlens.add(run, saved(tmp_path / "night", [*map(dimmed, pictures(60, 4, ["sand"]))]))
    twinlens.suggest(run, audit=True, count=60, out=(table := tmp_path / "audit.csv"))
    paths = [row["path"] for row in read_rows(table)]
    kinds = ["sand" if "night" in each else [*COLOURS][int(each[-7:-4]) % 3] for each in paths]
    summary = twinlens.refit(run, audit=write_labels(table, zip(paths, kinds, strict=True)))
    assert "lacks a class" in summary["next"][0]["text"]
    assert all(e.unlike for e in twinlens.load(run).predict([*map(dimmed, pictures(30, 5))]))


def test_examples_from_outside_do_not_extend_an_audit_to_changed_images(audited, tmp_path):
    run, dimmed = shutil.copytree(audited, audited.with_name("outside")), times(0.6, 0.6, 0.6)
    night = saved(tmp_path / "night", [*map(dimmed, pictures(30, 4))])
    twinlens.refit(run, add=write_labels(tmp_path / "more.csv", answers(night, range(30))))
    assert all(e.unlike for e in twinlens.load(run).predict([*map(dimmed, pictures(30, 5))]))


def test_a_batch_of_a_new_class_is_no_change_once_it_is_named(audited, tmp_path, monkeypatch):
    monkeypatch.setitem(COLOURS, "rose", (220, 40, 160))
    run = shutil.copytree(audited, audited.with_name("rosy"))
    new = saved(tmp_path / "rose", pictures(30, 7, ["rose"]))
    assert twinlens.add(run, new).unlike
    named = [(path, "rose") for path in sorted(new.iterdir())[:4]]
    twinlens.refit(run, add=write_labels(tmp_path / "rose.csv", named), drop_audit=True)
    found = twinlens.load(run).predict(pictures(30, 8, ["rose"]))
    assert {(each.label, each.unlike) for each in found} == {("rose", False)}


def test_a_stray_frame_ends_no_promise_but_several_that_come_one_by_one_do(audited, tmp_path):
    run, promised = shutil.copytree(audited, audited.with_name("stray")), []
    for at, pixels in enumerate(map(times(0.2, 0.2, 0.2), pictures(4, 6, ["sand"]))):
        summary = twinlens.add(run, saved(tmp_path / f"frame-{at}", [pixels])).summary
        promised.append(summary["decisions"]["max_error"]["promised"])
    assert promised == [True, True, True, False]
    assert sum(row["unlike"] == "true" for row in read_rows(run / "predictions.csv")) == 4


def test_in_other_tiles_it_cannot_tell(audited):
    assert twinlens.load(audited).predict(pictures(3, 1), tile=32)[0].unlike is None


def test_a_run_whose_files_are_gone_still_describes_their_embeddings(tmp_path):
    pool, encoder = saved(tmp_path / "pool", pictures(30, 0)), str(tiny_encoder(tmp_path / "e"))
    twinlens.fit(pool, out=tmp_path / "run", encoder=encoder, steps=0, size=32)
    shutil.rmtree(pool)
    twinlens.refit(tmp_path / "run", labels={f"{n:03}.png": [*COLOURS][n % 3] for n in range(9)})
    model = twinlens.load(tmp_path / "run")
    assert not any(each.unlike for each in model.predict(pictures(20, 1)))
    noise = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
    assert all(each.unlike for each in model.predict(times(1, 0, 1)(noise)))


def test_a_defect_is_no_change_and_a_dim_lamp_is_one_in_onnx_too(tmp_path):
    pool = saved(tmp_path / "good", pictures(20, 0, ["sand"]))
    encoder, run = str(tiny_encoder(tmp_path / "encoder")), tmp_path / "run"
    twinlens.fit(pool, out=run, good=pool, encoder=encoder)
    scratched = np.array(pictures(20, 1, ["sand"]))
    scratched[:, 10:12, 4:24] = 20
    dim = np.array([*map(times(0.7, 0.7, 0.7), pictures(20, 2, ["sand"]))])
    model = twinlens.load(run)
    assert {(e.label, e.unlike) for e in model.predict(scratched)} == {("anomalous", False)}
    assert all(each.unlike and each.review for each in model.predict(dim))
    twinlens.export(run, format="onnx", out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    mixed = np.r_[scratched, times(0.3, 0.3, 0.3)(dim[:2])]
    unlike, review = session.run(["unlike", "review"], {"images": mixed})
    assert unlike.tolist() == [False] * 20 + [True] * 2 and review[20:].all()
    assert session.run(["unlike"], {"images": dim})[0].all()


def test_a_shift_within_each_class_s_own_spread_shows_in_a_batch():
    generator = np.random.default_rng(0)
    centres, lights = generator.normal(0, 1, (4, 64)), np.array([-3.0, -1, 0, 1])

    def looks(classes, shift=0.0):
        measures = np.zeros((len(classes), len(MEASURES)))
        measures[:, 1] = lights[classes] + shift + generator.normal(0, 0.3, len(classes))
        embeddings = centres[classes] + generator.normal(0, 0.2, (len(classes), 64))
        return np.c_[measures, embeddings].astype(np.float32)

    population = Population.of(looks(np.arange(400) % 4))
    darkest, dimmed = looks(np.zeros(50, int)), looks(np.full(50, 3), -0.9)
    assert not population.compare(population.deviations(darkest)).unlike.any()
    assert population.compare(population.deviations(dimmed)).how == ["darker"]
    assert not population.compare(population.deviations(dimmed[:1])).unlike.any()


def test_the_measures_of_a_flat_colour():
    (found,) = measures_of_bytes(np.full((1, 16, 16, 3), (250, 122, 58), np.uint8), [400])
    red, green, blue = np.array([250, 122, 58]) / 255 + 0.02
    expected = np.log([20, (red + green + blue) / 3, red / blue, green / (red * blue) ** 0.5])
    assert found[:4] == pytest.approx(expected, abs=1e-4) and found[-1] == 0
