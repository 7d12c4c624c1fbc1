import functools
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from random_weights import scramble
from sklearn.datasets import load_sample_image

import twinlens
from twinlens.cli import main
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.model.classify.assessment import fit_classifier
from twinlens.model.classify.label_index import LabelIndex
from twinlens.model.export.folders import EXAMPLE_IMAGE
from twinlens.model.export.graphs import Resizing
from twinlens.model.model import Branch, Model
from twinlens.model.spaces.features import Features
from twinlens.model.spaces.space import build_space
from twinlens.model.store import save_model

CLASSES = ["<b>é</b>", "=1+1", 'a "b"']
VIT = {"img_size": 64, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
RESNET = {"layers": [1, 1, 2, 1], "channels": [8, 8, 16, 16]}
FOLDERS = ("timm", "transformers")

# Runs each printed snippet on each image, in a process where twinlens cannot be imported.
RUNNER = """
import json, sys
sys.modules["twinlens"] = None
results = {}
for name, code in json.load(sys.stdin).items():
    exec(code, scope := {})
    results[name] = {k: scope[k].tolist() for k in ("embeddings", "probabilities") if k in scope}
    if "session" in scope and "classes" in scope:
        three = scope["images"].repeat(3, axis=0)
        results[name]["batch"] = scope["session"].run(None, {"images": three})[0].tolist()
        results[name]["classes"] = scope["classes"]
    if "processor" in scope:
        kind = scope.get("AutoModel") or scope["CLIPVisionModelWithProjection"]
        _, report = kind.from_pretrained(scope["folder"], output_loading_info=True)
        assert not any(report.values()), report
print(json.dumps(results))
"""


def branch(name, options, preprocessing, called="adapted", **spec):
    torch.manual_seed(0)
    encoder = build_encoder(replace(spec_of_architecture(name, **options), **spec))
    encoder = encoder.with_spec(
        source="owner/model", history=("adapted by msn",), licence="Apache-2.0"
    )
    return Branch(called, scramble(encoder), preprocessing)


def classifier(branches):
    """Fitted to patches of the photograph that the exports are run on."""
    flower = load_sample_image("flower.jpg")
    patches = [flower[top:, left:] for top in range(0, 300, 50) for left in range(0, 500, 50)]
    space = build_space([Features(Model(branches, precision="fp32").embed(patches))])
    return fit_classifier(space, LabelIndex.of(list(range(5, 59, 6)), sorted(CLASSES * 3)), None)


@functools.cache
def models():
    """Name → the model, and the forms to export."""
    dinov2 = branch("vit_small_patch14_dinov2", VIT, Preprocessing(40), pooling="cls+mean")
    padded = branch(
        "vit_base_patch16_224", VIT | {"reg_tokens": 2}, Preprocessing(32, "pad"), "start"
    )
    # Margins are even here; transformers places an odd one a pixel apart.
    msn = branch(
        "vit_base_patch16_224", VIT, Preprocessing(48, "crop", 0.86), pooling="cls-prenorm"
    )
    registers = branch("vit_small_patch14_reg4_dinov2", VIT, Preprocessing(80), pooling="mean")
    both = Model([dinov2, padded], classifier([dinov2, padded]))
    clip = "vit_base_patch16_clip_quickgelu_224", VIT | {"num_classes": 6}, Preprocessing(40)
    siglip = "vit_base_patch16_siglip_224", VIT | {"act_layer": "gelu_tanh"}
    dinov3 = branch("vit_small_patch16_dinov3", VIT, Preprocessing(40), pooling="cls+mean")
    families = {
        "dinov3": dinov3,
        "gated": branch("vit_small_plus_patch16_dinov3_qkvb", VIT, Preprocessing(40)),
        "clip": branch(*clip),
        "clip's tokens": branch(*clip, pooling="cls+mean", norm_eps=0.1),
        "siglip": branch(*siglip, Preprocessing(44), pooling="cls+mean"),
        "naflex": branch(*siglip, Preprocessing(40), interpolation="bilinear"),
    }
    return {name: (Model([each]), FOLDERS) for name, each in families.items()} | {
        "both": (both, ("onnx", *FOLDERS)),
        "padded": (Model([padded]), FOLDERS),
        "msn": (Model([msn]), FOLDERS),
        "registers": (Model([registers]), FOLDERS),
        "basic": (Model([branch("resnet18", RESNET, msn.preprocessing)]), ("onnx", *FOLDERS)),
        "bottleneck": (Model([branch("resnet50", RESNET, Preprocessing(40))]), FOLDERS),
        "eva": (Model([branch("eva02_tiny_patch14_224", VIT, Preprocessing(40))]), ("timm",)),
    }


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("export") / "it's here"
    root.mkdir()
    photograph = Image.fromarray(load_sample_image("flower.jpg"))
    photograph.resize((150, 100)).save(root / "wide.png")
    photograph.resize((25, 50)).save(root / "tall.png")
    snippets = {}
    for name, (model, forms) in models().items():
        save_model(model, root / name)
        for form in forms:
            code = twinlens.export(root / name, format=form, out=root / f"{name}.{form}").snippet
            snippets[f"{name}.{form} as printed"] = code
            for image in ("wide.png", "tall.png"):
                opening = f"image = Image.open({str(root / image)!r})"
                snippets[f"{name}.{form} {image}"] = code.replace(EXAMPLE_IMAGE, opening)
    finished = subprocess.run(
        [sys.executable, "-c", RUNNER], input=json.dumps(snippets), capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    return root, json.loads(finished.stdout.splitlines()[-1])


def test_exports_work_without_twinlens_and_compute_what_it_does(exports):
    root, results = exports
    errors = {}
    for name, (model, forms) in models().items():
        for form in forms:
            held = Model(model.branches[: None if form == "onnx" else 1], precision="fp32")
            for image in ("wide.png", "tall.png"):
                key, expected = f"{name}.{form} {image}", held.embed(root / image)
                difference = np.array(results[key]["embeddings"]) - expected
                errors[key] = np.linalg.norm(difference) / np.linalg.norm(expected)
    assert {key: error for key, error in errors.items() if not error < 5e-3} == {}

    found = results["both.onnx wide.png"]
    (predicted,) = twinlens.load(root / "both", precision="fp32").predict(
        root / "wide.png", probabilities=True
    )
    assert found["classes"] == CLASSES
    assert found["probabilities"][0] == pytest.approx([*predicted.probabilities.values()], abs=1e-3)
    np.testing.assert_allclose(found["batch"], found["embeddings"] * 3, atol=1e-4)

    graph = onnx.load(root / "both.onnx").graph
    (images,) = graph.input
    assert [d.dim_param or d.dim_value for d in images.type.tensor_type.shape.dim] == [*"nhw", 3]
    assert [each.name for each in (images, *graph.output)] == [
        "images",
        "embeddings",
        "probabilities",
    ]
    assert b"site-packages" not in (root / "both.onnx").read_bytes()


@pytest.mark.parametrize("form", FOLDERS)
def test_a_folder_says_what_it_holds_and_is_an_encoder_again(form, tmp_path, capsys):
    model, _ = models()["both"]
    save_model(model, tmp_path / "run")
    command = ["export", str(tmp_path / "run"), "--format", form, "--out", str(tmp_path / "out")]
    assert main(command) == main(command) == 0
    printed, card = capsys.readouterr().out, (tmp_path / "out" / "README.md").read_text()
    compile(printed, "printed", "exec")
    assert all("only the adapted encoder" in text for text in (printed, card))
    assert "base_model: owner/model\n" in card and "license: apache-2.0" in card
    again, images = twinlens.load(tmp_path / "out").encoder, torch.rand(2, 3, 40, 40)
    assert again.spec.size == 40
    torch.testing.assert_close(again(images), model.encoder(images)[:, :16], atol=1e-4, rtol=0)


@pytest.mark.parametrize("form", FOLDERS)
def test_a_projection_and_an_epsilon_come_back_from_a_folder(form, exports):
    (model, _), images = models()["clip's tokens"], torch.rand(2, 3, 40, 40)
    again = twinlens.load(exports[0] / f"clip's tokens.{form}").encoder
    torch.testing.assert_close(again(images), model.encoder.with_spec(pooling="cls")(images))


def test_rotary_positions_are_traced_for_any_grid():
    encoder, free = models()["dinov3"][0].encoder, dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    traced = torch.export.export(encoder, (torch.rand(2, 3, 24, 40),), dynamic_shapes=[free])
    images = torch.rand(2, 3, 56, 16)
    torch.testing.assert_close(traced.module()(images), encoder(images))


@pytest.mark.parametrize("resize", [("stretch", 1), ("pad", 1), ("crop", 1), ("crop", 0.875)])
def test_the_graph_resizes_as_pillow_does(resize):
    preprocessing, photograph = Preprocessing(70, *resize), load_sample_image("china.jpg")
    for shape in [(70, 70), (64, 64), (300, 400), (1, 1), (3, 400), (211, 90), (81, 333)]:
        pixels = photograph[-shape[0] :, : shape[1]].copy()
        found = Resizing(preprocessing)(torch.from_numpy(pixels)[None])[0].permute(1, 2, 0) * 255
        differences = np.abs(found.numpy().round() - preprocessing.apply(Image.fromarray(pixels)))
        assert np.quantile(differences, 0.99) <= 1 and differences.mean() < 0.25, shape


@pytest.mark.parametrize(
    ("name", "options", "spec", "form"),
    [
        ("resnet10t", RESNET, {}, "transformers"),
        ("wide_resnet50_2", RESNET, {}, "transformers"),
        ("seresnet18", RESNET, {}, "transformers"),
        ("resnetblur18", RESNET, {}, "transformers"),
        ("vit_base_patch16_224", VIT | {"pre_norm": True, "init_values": 0.5}, {}, "transformers"),
        ("vit_base_patch16_224", VIT | {"global_pool": "avg"}, {}, "transformers"),
        ("vit_base_patch16_224", VIT | {"qk_norm": True}, {}, "transformers"),
        ("vit_base_patch16_224", VIT | {"pos_embed": "none"}, {}, "transformers"),
        ("vit_base_patch16_siglip_gap_224", VIT, {}, "transformers"),
        ("vit_small_patch16_dinov3", VIT | {"global_pool": "avg"}, {}, "transformers"),
        ("eva02_tiny_patch14_224", VIT, {}, "transformers"),
        ("resnet18", RESNET, {"small_stem": True}, "transformers"),
        ("resnet18", RESNET, {"small_stem": True}, "timm"),
    ],
)
def test_a_network_that_the_library_lacks_is_refused(name, options, spec, form, tmp_path):
    encoder = build_encoder(replace(spec_of_architecture(name, **options), **spec))
    save_model(Model([Branch("adapted", encoder, Preprocessing(32))]), tmp_path / "run")
    with pytest.raises(twinlens.InputError, match="Use --format onnx"):
        twinlens.export(tmp_path / "run", format=form, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_nothing_but_an_earlier_export_is_replaced(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    save_model(models()["msn"][0], run)
    twinlens.export(run, format="timm", out=out)
    (out / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    for form in ("onnx", *FOLDERS):
        for target in (run, run / "model.safetensors", out):
            with pytest.raises(twinlens.InputError, match=r"holds something|is an input"):
                twinlens.export(run, format=form, out=target)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
