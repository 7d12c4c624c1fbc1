import pytest
import torch
import transformers
from random_weights import assert_same_features, normalised, random_images, scramble

from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.encoders.hub import PINNED_REVISIONS
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "patch_size": 4}
VIT |= {"image_size": 24}
RESNET = {"depths": [1, 2, 1, 1], "embedding_size": 64, "hidden_sizes": [8, 16, 16, 32]}
KINDS = {
    "Dinov2Model": VIT,
    "Dinov2WithRegistersModel": VIT | {"num_register_tokens": 3},
    "ViTModel": VIT | {"intermediate_size": 48},
    "ViTForImageClassification": VIT | {"intermediate_size": 48, "qkv_bias": False},
    "ViTMSNModel": VIT | {"intermediate_size": 48},
    "ViTMSNForImageClassification": VIT | {"intermediate_size": 48},
    "ResNetModel": RESNET | {"layer_type": "basic"},
    "ResNetForImageClassification": RESNET | {"layer_type": "bottleneck"},
}


def save_random(kind, settings, folder):
    model_class = getattr(transformers, kind)
    model = scramble(model_class(model_class.config_class(**settings)))
    model.save_pretrained(folder)
    return model.base_model


@torch.no_grad()
def test_the_default_encoder_computes_what_transformers_does():
    encoder = load_encoder(DEFAULT_ENCODER).with_spec(pooling="cls+mean")
    revision = PINNED_REVISIONS[DEFAULT_ENCODER]
    reference = transformers.AutoModel.from_pretrained(
        DEFAULT_ENCODER, revision=revision, local_files_only=True
    )
    for images in (random_images(1, 224), random_images(2, 70), random_images(1, 42, 84)):
        tokens = reference(normalised(images)).last_hidden_state
        expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        assert_same_features(encoder(images), expected)
    assert encoder.spec.licence == "Apache-2.0"


@torch.no_grad()
@pytest.mark.parametrize("kind", KINDS)
def test_models_saved_by_transformers_compute_the_same(kind, tmp_path):
    reference = save_random(kind, KINDS[kind], tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]}'
    )
    encoder = load_encoder(str(tmp_path))
    for side in (24, 16):
        images = random_images(2, side)
        options = {"interpolate_pos_encoding": True} if kind.startswith("ViT") else {}
        output = reference(normalised(images, (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)), **options)
        is_resnet = kind.startswith("ResNet")
        expected = output.pooler_output.flatten(1) if is_resnet else output.last_hidden_state[:, 0]
        assert_same_features(encoder(images), expected)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("ViTModel", {"hidden_act": "relu"}),
        ("ViTModel", {"num_channels": 1}),
        ("ResNetModel", {"hidden_act": "silu"}),
        ("ResNetForImageClassification", {"downsample_in_bottleneck": True}),
    ],
)
def test_variants_that_would_compute_something_else_are_refused(kind, change, tmp_path):
    save_random(kind, KINDS[kind] | change, tmp_path)
    with pytest.raises(InputError, match="cannot load"):
        load_encoder(str(tmp_path))


@pytest.mark.parametrize(("kind", "mean"), [("ViTModel", 0.5), ("ViTMSNModel", 0.485)])
def test_without_a_processor_the_familys_statistics_are_assumed_aloud(kind, mean, tmp_path, capsys):
    save_random(kind, KINDS[kind], tmp_path)
    assert load_encoder(str(tmp_path)).spec.mean[0] == mean
    assert "no preprocessor_config.json" in capsys.readouterr().err
