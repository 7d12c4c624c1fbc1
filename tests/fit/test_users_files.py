"""No verb loses a file that the user has edited or put there."""

import shutil
from pathlib import Path

import pytest
from tiny_runs import colour_images, contents, read_rows

import twinlens
from twinlens.core.system.writer import Writer


@pytest.fixture(autouse=True)
def here(colours, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colours.pool, "pool")


def edit(path, old=b"\n", new=b" \n"):
    Path(path).write_bytes(edited := Path(path).read_bytes().replace(old, new, 1))
    return edited


def test_what_was_edited_or_put_in_a_run_outlives_refit_and_overwrite(colours):
    shutil.copytree("run/model", "run/earlier-model")
    folders = [path for path in Path("run").rglob("*") if path.is_dir() and path.name[0] != "."]
    names = ["cache/tokens.npy", "patches/notes.txt", "checkpoints/step-2-best.safetensors"]
    names += ["embeddings/map-mine.npz", "encoders/tuned-1-best/config.json"]
    planted = [*(folder / "mine.txt" for folder in folders), *(Path("run", n) for n in names)]
    for path in planted:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    kept_model = contents(Path("run/earlier-model"))
    verbs = [
        lambda: twinlens.refit("run", steps=1, keep="tuned"),
        lambda: colours.fit("run", overwrite=True, steps=0),
    ]
    for verb in verbs:
        shown = "predictions.csv", "skipped.csv", "summary.json", "report.html", "model/config.json"
        edited = [
            edit(Path("run", name), new=b" " * (1 + verbs.index(verb)) + b"\n") for name in shown
        ]
        verb()
        assert set(edited) <= set(contents(Path("run/earlier-tables")).values())
        assert [path.read_text() for path in planted] == [*map(str, planted)]
        assert contents(Path("run/earlier-model")) == kept_model
    before = contents(Path("run/earlier-tables"))
    twinlens.refit("run")
    assert (
        contents(Path("run/earlier-tables")) == before and not Path("run/earlier-model-2").exists()
    )


def test_an_edited_encoder_and_edited_metrics_outlive_overwrite(colours):
    edited = {edit("run/encoders/adapted/config.json"), edit("run/metrics.jsonl")}
    for _ in range(2):
        colours.fit("run", overwrite=True, steps=0)
    assert set(contents(Path("run/earlier-tables")).values()) == edited


def test_predictions_corrected_in_place_teach_and_their_notes_are_kept():
    lines = Path("run/predictions.csv").read_text().replace(",red,", ",rust,").splitlines()
    noted = "".join(f"{line},{'seen' if at else 'note'}\n" for at, line in enumerate(lines))
    Path("run/predictions.csv").write_text(noted)
    assert "rust" in twinlens.refit("run", labels="run/predictions.csv")["classes"]
    assert Path("run/earlier-tables/predictions-1.csv").read_text() == noted


@pytest.mark.parametrize("format, name", [("csv", "p.csv"), ("cvat", "p.xml")])
def test_corrections_outlive_another_model_and_other_images(colours, format, name):
    for images in ("pool", colours.test):
        twinlens.predict("run", images, out=name, format=format)
    assert not list(Path().glob("p-*"))
    corrected = edit(name, b"green", b"olive")
    twinlens.refit("run", rename="red=rust")
    twinlens.predict("run", "pool", out=name, format=format)
    assert [path.read_bytes() for path in Path().glob("p-edited-1.*")] == [corrected]


def test_an_earlier_table_without_a_record_is_kept_unless_it_is_the_same(colours):
    twinlens.predict("run", "pool", out="p.csv")
    for images, copies in ("pool", 0), (colours.test, 1):
        shutil.rmtree(".twinlens")
        twinlens.predict("run", images, out="p.csv")
        assert [len(read_rows(path)) for path in Path().glob("p-*")] == [60] * copies


def test_an_edited_card_stops_the_export_and_an_unedited_one_does_not():
    for _ in range(2):
        twinlens.export("run", format="timm", out="encoder")
    card = edit("encoder/README.md", b"# An image", b"# Our image")
    with pytest.raises(twinlens.InputError, match=r"README\.md was edited"):
        twinlens.export("run", format="timm", out="encoder")
    Path("encoder/README.md").rename("ours.md")
    Path("encoder/.gitattributes").write_text("ours")
    twinlens.export("run", format="timm", out="encoder")
    assert Path("ours.md").read_bytes() == card and not list(Path().glob("encoder-*"))
    assert Path("encoder/.gitattributes").read_text() == "ours"


def test_a_map_is_replaced_only_by_that_of_the_same_image_or_file(capsys):
    for day, seed in ("monday", 1), ("tuesday", 2):
        colour_images(Path(day), each=1, seed=seed)
    twinlens.predict("run", "monday", maps="maps")
    before = contents(Path("maps"))
    with pytest.raises(twinlens.InputError, match="map of another image"):
        twinlens.predict("run", "tuesday", maps="maps")
    twinlens.predict("run", shutil.copytree("monday", "moved"), maps="maps")
    assert contents(Path("maps")) == before and len(list(Path("maps").iterdir())) == 3
    shutil.copy("tuesday/000.png", "moved")
    twinlens.predict("run", "moved", maps="maps")
    assert "such as 000.png, have changed" in capsys.readouterr().err


def test_maps_among_the_images_are_no_images_until_a_photograph_takes_their_place():
    twinlens.predict("run", "pool/000.png", maps="pool/maps")
    assert len(twinlens.predict("run", "pool")) == 60
    shutil.copy("pool/001.png", "pool/maps/000.png")
    assert len(twinlens.predict("run", "pool")) == 61


def test_the_record_survives_a_crash_damage_and_long_use():
    path = Path("t.txt").absolute()

    def write(text):
        with Writer.beside(path).file(path) as partial:
            partial.write_text(text)

    for number in range(220):
        write(str(number))
    ledger = Writer.beside(path).ledger
    assert len(ledger.read_text().splitlines()) < 200
    write("new")
    path.write_text("219")  # as if the rename had never been made
    ledger.write_bytes(ledger.read_bytes() + b'\n["t.txt", ["\xff')
    write("newer")
    write("newest")
    assert not list(Path().glob("t-*"))
