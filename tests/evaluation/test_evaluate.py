import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from random_weights import scramble
from sklearn.neighbors import KNeighborsClassifier
from torchvision import transforms

import twinlens
from twinlens.cli import main
from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.model.model import Branch, Model
from twinlens.model.store import save_model

COLOURS = {"red": (190, 60, 60), "green": (60, 190, 60), "blue": (60, 60, 190)}


def write_set(folder, count, seed, spread=10):
    random = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            blocks = random.normal(colour, spread, (4, 5, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(blocks).resize((70, 56)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("evaluate")
    torch.manual_seed(0)
    encoder = scramble(build_encoder(spec_of_architecture("test_vit", depth=2, img_size=48)))
    save_model(Model([Branch("adapted", encoder, Preprocessing(48))]), root / "model")
    train, test = write_set(root / "train", 6, 0), write_set(root / "test", 4, 1)
    return {"model": root / "model", "train": train, "test": test}


def command(sets, *flags, **changed):
    paths = {name: str(path) for name, path in (sets | changed).items()}
    return ["evaluate", paths["model"], "--train", paths["train"], "--test", paths["test"], *flags]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--protocol linear",
        "--protocol low-shot",
        "--protocol low-shot --shots 50% --features cls+mean --size 32",
        "--features mean",
        "--protocol linear --probe msn --epochs 20 --lr 1",
        "--protocol fine-tune --epochs 5",
    ],
)
def test_every_protocol_learns_the_labels_that_it_is_given(sets, flags, tmp_path, capsys):
    # Two test classes swap names, so only the 7 blue images are right.
    for old, new in {"red": "green", "green": "red", "blue": "blue"}.items():
        shutil.copytree(sets["test"] / old, tmp_path / new)
    for number in range(3):
        shutil.copy(tmp_path / "blue" / "0.png", tmp_path / "blue" / f"copy{number}.png")
    assert main(command(sets, "--json", *flags.split(), test=tmp_path)) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["accuracy"], result["test_images"]) == (pytest.approx(7 / 15), 15)


def test_knn_scores_the_papers_centre_crop(sets, tmp_path):
    train, test = write_set(tmp_path / "a", 10, 2, 400), write_set(tmp_path / "b", 30, 3, 400)
    encoder = twinlens.load(sets["model"]).encoder
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [transforms.Resize(55, bicubic), transforms.CenterCrop(48), transforms.ToTensor()]

    def embedded(folder):
        paths = sorted(folder.glob("*/*.png"))
        images = torch.stack([transforms.Compose(steps)(Image.open(path)) for path in paths])
        return encoder(images).detach(), [path.parent.name for path in paths]

    reference = KNeighborsClassifier(5, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    expected = reference.fit(*embedded(train)).score(*embedded(test))
    found = twinlens.evaluate(sets["model"], train=train, test=test, neighbours=5, precision="fp32")
    assert found.accuracy == pytest.approx(expected) and expected < 0.9
    assert found.settings["crop_fraction"] == 0.875


def test_low_shot_gives_the_mean_and_spread_of_its_splits(sets, tmp_path):
    train = write_set(tmp_path, 10, 2, 300)
    found = twinlens.evaluate(
        sets["model"], train=train, test=sets["test"], protocol="low-shot", shots=1, splits=4
    )
    assert (found.train_images, len(found.split_accuracies)) == (3, 4)
    assert found.accuracy == pytest.approx(np.mean(found.split_accuracies))
    assert 0 < found.accuracy_std == pytest.approx(np.std(found.split_accuracies, ddof=1))


def test_copies_of_training_images_are_not_scored(sets, tmp_path, capsys):
    """The two new images are filed wrongly, so only the copies could be answered rightly."""
    copies = shutil.copytree(sets["train"], tmp_path / "copies")
    for path in list(copies.rglob("*.png")):
        path.rename(path.with_stem(f"renamed-{path.stem}"))
    with pytest.raises(twinlens.InputError, match="Every image of --test is in --train"):
        twinlens.evaluate(sets["model"], train=sets["train"], test=copies)
    for path in list(copies.glob("red/*.png")):
        Image.open(path).resize((140, 112)).save(path.with_suffix(".jpg"), quality=95)
    shutil.copy(sets["test"] / "red" / "0.png", copies / "blue")
    shutil.copy(sets["test"] / "blue" / "0.png", copies / "red")
    found = twinlens.evaluate(sets["model"], train=sets["train"], test=copies)
    assert (found.train_images, found.test_images, found.accuracy) == (18, 2, 0)
    assert "18 images of --test are left out" in capsys.readouterr().err


def test_the_defaults_suit_a_small_set_and_are_never_int8(sets, monkeypatch, capsys):
    monkeypatch.setattr("twinlens.core.system.hardware._fastest_precision", lambda _: "int8")
    monkeypatch.setattr("twinlens.core.system.hardware._cpu_has_int8", lambda: True)
    assert main(command(sets)) == 0
    assert "precision fp32, seed 0, neighbours 2," in capsys.readouterr().out


@pytest.mark.parametrize("flags", ["", "--protocol linear --probe msn --epochs 20 --lr 1"])
def test_unreadable_images_are_skipped_without_shifting_the_labels(
    sets, flags, tmp_path, tmp_path_factory, capsys
):
    shutil.copytree(sets["train"], tmp_path, dirs_exist_ok=True)
    for number in range(5):
        (tmp_path / "blue" / f"broken{number}.png").write_bytes(b"no image")
    test = shutil.copytree(sets["test"], tmp_path_factory.mktemp("test"), dirs_exist_ok=True)
    (test / "blue" / "broken.png").write_bytes(b"no image either")
    assert main(command(sets, *flags.split(), train=tmp_path, test=test)) == 0
    printed = capsys.readouterr()
    assert "accuracy: 100.0%" in printed.out and "18 training and 12 test images" in printed.out
    assert "5 unreadable images" in printed.err and "1 unreadable images" in printed.err
    for path in (tmp_path / "red").iterdir():
        path.write_bytes(b"no image")
    assert main(command(sets, *flags.split(), train=tmp_path)) == 2
    assert "class red" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 1}, "--shots needs --protocol low-shot"),
        ({"protocol": "linear", "epochs": 3}, "--epochs needs"),
        ({"protocol": "low-shot", "splits": 3}, "--splits needs --shots"),
        ({"protocol": "low-shot", "shots": 7}, "only 6 of the class"),
        ({"protocol": "low-shot", "shots": 0.5}, "a percentage such as 1%"),
        ({"protocol": "fine-tune", "layer_decay": 2}, "up to 1"),
        ({"temperature": 0}, "--temperature"),
    ],
)
def test_wrong_settings_are_refused(sets, settings, message):
    with pytest.raises(twinlens.InputError, match=message):
        twinlens.evaluate(**sets, **settings)


def test_a_pretraining_checkpoint_is_the_encoder_that_its_run_kept(sets, tmp_path):
    shape = [f"encoder.{each}" for each in ("width=16", "depth=1", "heads=2", "patch_size=8")]
    shape += ["method.hidden_width=16", "optimisation.ema=0.5"]
    twinlens.pretrain(
        sets["train"], recipe="msn-cifar", out=tmp_path, steps=2, batch_size=4, set=shape
    )
    checkpoint = max((tmp_path / "checkpoints").glob("step-*"))
    found, kept = twinlens.load(checkpoint).encoder, twinlens.load(tmp_path).encoder
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(found(images), kept(images))
    assert twinlens.evaluate(**sets | {"model": checkpoint}).settings["temperature"] == 0.1


@pytest.fixture(scope="module")
def multispectral(tmp_path_factory):
    """Five-band, 16-bit images whose classes differ in the last two bands alone, and their run."""
    root, random = tmp_path_factory.mktemp("bands"), np.random.default_rng(0)
    for band in (3, 4):
        (root / "images" / str(band)).mkdir(parents=True)
        for number in range(6):
            pixels = random.integers(0, 500, (40, 50, 5), dtype=np.uint16)
            pixels[..., band] += 3000
            path = root / "images" / str(band) / f"{number}.tif"
            tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    flags = {"encoder": "test_resnet", "size": 48, "steps": 2, "batch_size": 4, "bands": "5,4,1"}
    twinlens.pretrain(root / "images", recipe="simclr-cifar", out=root / "run", **flags)
    return root / "images", root / "run"


@pytest.mark.parametrize("flags", [{}, {"protocol": "fine-tune", "epochs": 1, "lr": 1e-6}])
def test_a_run_is_scored_on_the_bands_that_it_learnt_from(multispectral, flags, tmp_path):
    images, run = multispectral
    test = shutil.copytree(images, tmp_path / "test")
    for path in test.rglob("*.tif"):
        flipped = tifffile.imread(path)[::-1]
        tifffile.imwrite(path, flipped, photometric="minisblack", planarconfig="contig")
    found = twinlens.evaluate(run, train=images, test=test, **flags)
    assert found.accuracy == 1
    assert found.settings["precision"] != "int8"  # a ResNet has no blocks for that


def test_a_checkpoint_sees_images_as_its_run_does(multispectral):
    images, run = multispectral
    paths, checkpoint = sorted(images.glob("*/*.tif")), max((run / "checkpoints").glob("step-*"))
    for name in (checkpoint, f"{checkpoint}@test_resnet"):
        assert np.array_equal(twinlens.load(name).embed(paths), twinlens.load(run).embed(paths))


def test_a_damaged_checkpoint_is_not_scored(multispectral, tmp_path):
    content = bytearray(max((multispectral[1] / "checkpoints").glob("step-*")).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "step.safetensors").write_bytes(content)
    with pytest.raises(twinlens.InputError, match=r"step\.safetensors is damaged"):
        twinlens.load(tmp_path / "step.safetensors")


def test_other_families_are_fine_tuned_and_refuse_sizes_that_they_cannot_take(sets, tmp_path):
    encoder = build_encoder(spec_of_architecture("densenet121", block_config=(1, 1, 1, 1)))
    save_model(Model([Branch("start", encoder, Preprocessing(32))]), tmp_path / "model")
    dense = sets | {"model": tmp_path / "model"}
    assert twinlens.evaluate(**dense, protocol="fine-tune", epochs=1).test_images == 12
    with pytest.raises(twinlens.InputError, match="densenet121 cannot take views of 16 px"):
        twinlens.evaluate(**dense, size=16)


def test_sets_that_cannot_be_compared_are_refused(sets, tmp_path, capsys):
    for name, message in [("red", "only the class red"), ("green", "--train lacks: blue")]:
        shutil.copytree(sets["train"] / name, tmp_path / name)
        assert main(command(sets, train=tmp_path)) == 2
        assert message in capsys.readouterr().err


def test_divergence_is_an_error_and_not_an_accuracy(sets, capsys):
    assert main(command(sets, "--protocol", "fine-tune", "--lr", "1e30", "--epochs", "5")) == 1
    assert "finite" in capsys.readouterr().err


def test_masked_features_are_those_of_the_kept_patches(sets, capsys):
    flags = ["--mask-ratio", "0.6", "--resize", "stretch", "--precision", "fp32", "--json"]
    assert main(command(sets, *flags)) == 0
    result, model = json.loads(capsys.readouterr().out), twinlens.load(sets["model"])
    images = [Image.open(path).resize((48, 48)) for path in sorted(sets["test"].glob("*/*"))]
    pixels = torch.stack(list(map(transforms.ToTensor(), images)))
    view, randomness = View(48, mask_ratio=0.6), Randomness(0, 0, np.arange(12))
    keep = make_keep(view, 16, randomness, pixels.device)
    whole, masked = model.encoder(pixels), model.encoder(pixels, keep)
    expected = [
        torch.cosine_similarity(whole - centre, masked - centre).mean().item()
        for centre in (0, whole.mean(dim=0))
    ]
    assert keep.shape == (12, 3) and expected[1] < 0.999
    assert list(result["masked"].values()) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--mask-ratio 1", "between 0 and 1"), ("--mask-ratio 0.5 --protocol fine-tune", "needs")],
)
def test_masks_that_cannot_be_used_are_refused(sets, flags, message, capsys):
    assert main(command(sets, *flags.split())) == 2
    assert message in capsys.readouterr().err
