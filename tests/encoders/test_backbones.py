import pytest
import timm
import torch
from random_weights import assert_same_features, normalised, random_images, scramble

from twinlens.core.settings.recipes import Backbone
from twinlens.encoders.building import (
    build_encoder,
    encoder_with_weights,
    random_encoder,
    spec_of_architecture,
)
from twinlens.encoders.loading import load_encoder
from twinlens.encoders.vit import VitEncoder
from twinlens.errors import InputError

SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
VITS = {
    "class token": {},
    "layer scale and registers": {"init_values": 1.0, "reg_tokens": 2, "no_embed_class": True},
    "registers with positions": {"reg_tokens": 2},
    "average": {"global_pool": "avg", "class_token": False},
    "average beside a class token": {"global_pool": "avg"},
    "average with the prefix": {"global_pool": "avg", "pool_include_prefix": True},
    "attention pooling": {"global_pool": "map", "class_token": False},
    "pre-norm": {"pre_norm": True, "act_layer": "quick_gelu"},
    "normed queries": {"qk_norm": True},
    "no positions": {"pos_embed": "none"},
}
ROTARY = {
    "vit_small_patch16_dinov3": {"global_pool": "token"},
    "vit_small_patch16_dinov3_qkvb": {"global_pool": "token"},
    "vit_small_plus_patch16_dinov3": {"global_pool": "avg"},
    "eva02_tiny_patch14_224": {},
    "vit_pe_core_tiny_patch16_384": {},
}
OTHERS = {
    "deit_tiny_distilled_patch16_224": SMALL,
    "vit_small_patch16_rope_mixed_224": SMALL,
    "resnetv2_50": {"layers": (1, 1, 1, 1), "channels": (32, 32, 64, 64)},
    "resnet10t": {"channels": (8, 8, 16, 16)},
}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def pair(name, options, **timm_only):
    """An encoder, and timm's own model with the same weights as a function of the same images."""
    model = scramble(timm.create_model(name, num_classes=0, **options, **timm_only))
    spec = spec_of_architecture(name, **options)
    encoder = encoder_with_weights(spec, model.state_dict(), name)
    return encoder, model, lambda images: model(normalised(images, spec.mean, spec.std))


def vit_pair(kind):
    encoder, *rest = pair("vit_base_patch16_224", SMALL | VITS[kind], dynamic_img_size=True)
    return encoder.with_spec(antialias_positions=True), *rest


@pytest.mark.parametrize("kind", VITS)
def test_vits_compute_what_timm_does_whole_and_split(kind):
    encoder, _, reference = vit_pair(kind)
    assert isinstance(encoder, VitEncoder)
    for images in (random_images(2, 32), random_images(2, 16, 48)):
        if kind == "no positions" and images.shape[2] != 32:
            continue
        expected = reference(images)
        assert_same_features(encoder(images), expected)
        for top_blocks in (0, 1, 3):
            trunk, top = encoder.split(top_blocks)
            assert_same_features(top(trunk(images)), expected)
            assert top.width == encoder.width == expected.shape[1]


@pytest.mark.parametrize("kind", ["class token", "layer scale and registers", "average"])
def test_masked_patches_never_reach_the_blocks(kind):
    encoder, model, reference = vit_pair(kind)
    images, keep = random_images(2, 32), torch.tensor([[0, 5, 15], [9, 2, 3]])
    prefix = model.num_prefix_tokens
    rows = torch.cat([torch.arange(prefix).expand(2, -1), keep + prefix], dim=1)
    model.patch_drop.forward = lambda tokens: tokens[torch.arange(2)[:, None], rows]
    lengths = []
    encoder.backbone.blocks[0].register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0].shape[1])
    )
    assert_same_features(encoder(images, keep), reference(images))
    assert lengths == [prefix + 3]


@pytest.mark.parametrize("name", ROTARY)
def test_rotary_vits_compute_what_timm_does_whole_split_and_masked(name):
    encoder, model, reference = pair(name, SMALL | ROTARY[name], dynamic_img_size=True)
    images, keep = random_images(2, 24, 48), torch.tensor([[0, 5, 17], [9, 2, 3]])
    assert_same_features(encoder(random_images(2, 32)), reference(random_images(2, 32)))
    whole, prefix = reference(images), model.num_prefix_tokens
    # Hidden from attention, a patch is as good as dropped, and all keep their own positions.
    rows = torch.cat([torch.arange(prefix).expand(2, -1), keep + prefix], dim=1)
    seen = torch.zeros(2, prefix + 18, dtype=torch.bool).scatter(1, rows, True)
    inputs = normalised(images, encoder.spec.mean, encoder.spec.std)
    tokens = model.forward_features(inputs, attn_mask=seen[:, None, None])
    masked = model.forward_head(tokens[torch.arange(2)[:, None], rows])
    for kept, expected in ((None, whole), (keep, masked)):
        assert_same_features(encoder(images, kept), expected)
        for top_blocks in (0, 1, 3):
            trunk, top = encoder.split(top_blocks)
            assert_same_features(top(trunk(images, kept).flip(0)), expected.flip(0))
    levels = model.forward_intermediates(inputs, [0, 2], norm=True, intermediates_only=True)
    for found, expected in zip(encoder.patches(images, [1, 3]), levels, strict=True):
        assert_same_features(found, expected.movedim(1, 3))


@pytest.mark.parametrize("pooling", ["cls", "mean", "cls+mean"])
@pytest.mark.parametrize(
    "options", [VITS["attention pooling"], {"global_pool": "max", "num_classes": 5}]
)
def test_a_maps_patch_is_what_an_image_of_that_patch_alone_would_give(options, pooling):
    spec = spec_of_architecture("vit_base_patch16_224", **SMALL, **options, fc_norm=False)
    encoder = scramble(build_encoder(spec)).with_spec(pooling=pooling)
    features, patches = encoder.with_patches(random_images(2, 8))
    assert_same_features(features, encoder(random_images(2, 8)))
    assert features.shape[1] == encoder.width
    assert_same_features(patches[:, 0, 0].repeat(1, encoder.width // patches.shape[3]), features)


def test_each_pooling_reads_the_tokens_that_it_names():
    encoder, model, _ = vit_pair("layer scale and registers")
    images = random_images(2, 32)
    inputs = normalised(images, encoder.spec.mean, encoder.spec.std)
    tokens = model.forward_features(inputs)
    model.norm = torch.nn.Identity()
    expected = {
        "mean": tokens[:, 3:].mean(dim=1),
        "cls+mean": torch.cat([tokens[:, 0], tokens[:, 3:].mean(dim=1)], dim=1),
        "cls-prenorm": model.forward_features(inputs)[:, 0],
    }
    for pooling, features in expected.items():
        assert_same_features(encoder.with_spec(pooling=pooling)(images), features)


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_compute_what_timm_does_and_refuse_masks(name):
    is_vit = OTHERS[name] is SMALL
    encoder, _, reference = pair(
        name, OTHERS[name], **({"dynamic_img_size": True} if is_vit else {})
    )
    trunk, top = encoder.split(1)
    for images in (random_images(2, 32), random_images(2, 48)):
        assert_same_features(encoder(images), reference(images))
        assert_same_features(top(trunk(images)), reference(images))
    assert encoder.width == reference(images).shape[1]
    with pytest.raises(InputError, match="no tokens to mask"):
        encoder(images, torch.zeros(2, 1).long())


def test_a_random_dinov3_takes_the_recipes_shape_and_reads_its_class_token():
    shape = Backbone(name="vit_small_patch16_dinov3", patch_size=8, width=32, depth=2, heads=2)
    encoder, images = scramble(random_encoder(shape, 32)), random_images(2, 32)
    tokens = encoder.backbone.forward_features(normalised(images))
    assert tokens.shape[1:] == (1 + 4 + 16, 32)
    assert_same_features(encoder(images), tokens[:, 0])


def test_loading_weights_leaves_the_random_stream_alone():
    encoder, _, _ = vit_pair("class token")
    before = torch.random.get_rng_state()
    encoder_with_weights(encoder.spec, encoder.backbone.state_dict(), "test")
    assert torch.equal(torch.random.get_rng_state(), before)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet188", "Did you mean resnet18"),
        ("resnet18.nothing", "no pretrained weights named"),
        ("./absent", "does not exist"),
        ("my-runs/2026/leaves", "does not exist"),
        ("runn", "The run or encoder runn does not exist. Did you mean run?"),
        ("run@heads=2", "does not exist"),
    ],
)
def test_unknown_names_are_refused_without_a_download(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    with pytest.raises(InputError, match=message):
        load_encoder(name)


def test_a_stored_spec_cannot_make_timm_load_a_file():
    with pytest.raises(InputError, match="checkpoint_path is not allowed"):
        build_encoder(spec_of_architecture("resnet10t", checkpoint_path="weights.pth"))
