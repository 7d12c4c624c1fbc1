"""DINOv3, CLIP and SigLIP as their libraries save them, against those libraries' own outputs."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from random_weights import assert_same_features, normalised, random_images, scramble
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from twinlens.core.system.hardware import Hardware
from twinlens.encoders.building import at_fixed_size
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError
from twinlens.training.adapt.start import Start

SHAPE = {"hidden_size": 32, "intermediate_size": 43, "num_hidden_layers": 2}
SHAPE |= {"num_attention_heads": 2}
TOWER = SHAPE | {"patch_size": 8, "image_size": 32}
NAFLEX = SHAPE | {"patch_size": 8, "num_patches": 16}
TEXT = {"text_config": SHAPE | {"vocab_size": 4, "bos_token_id": 1, "eos_token_id": 2}}
BOTH = TEXT | {"vision_config": TOWER}
KINDS = [
    ("DINOv3ViTModel", TOWER | {"num_register_tokens": 4, "rope_theta": 30.0}),
    ("DINOv3ViTModel", TOWER | {"use_gated_mlp": True, "hidden_act": "silu"}),
    ("DINOv3ViTModel", TOWER | {"query_bias": False, "value_bias": False}),
    ("CLIPModel", BOTH | {"projection_dim": 12}),
    ("CLIPForImageClassification", BOTH),
    ("CLIPVisionModel", TOWER | {"hidden_act": "gelu", "layer_norm_eps": 0.01}),
    ("CLIPVisionModelWithProjection", TOWER | {"projection_dim": 12}),
    ("SiglipModel", BOTH),
    ("SiglipVisionModel", TOWER | {"image_size": 36}),
    ("SiglipVisionModel", TOWER | {"vision_use_head": False}),
    ("Siglip2Model", TEXT | {"vision_config": NAFLEX}),
    ("Siglip2VisionModel", NAFLEX),
]
SMALL = {"patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def saved(kind, settings, folder, **saving):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = scramble(model_class(model_class.config_class(**settings)))
    model.save_pretrained(folder, **saving)
    return model


def own_output(model, pixels):
    """The embedding, and the normalised patches (n, patches, d)."""
    tower, grid = getattr(model, "vision_model", model), [side // 8 for side in pixels.shape[2:]]
    if "Siglip2" in type(model).__name__:
        patches = pixels.unfold(2, 8, 8).unfold(3, 8, 8).movedim(1, 5).flatten(3).flatten(1, 2)
        output = tower(patches, torch.ones(patches.shape[:2]), torch.tensor([grid] * len(pixels)))
    else:
        output = tower(pixels, interpolate_pos_encoding=True)
    tokens, pooled = output.last_hidden_state, output.pooler_output
    tokens = tower.post_layernorm(tokens) if "CLIP" in type(model).__name__ else tokens
    pooled = tokens.mean(dim=1) if pooled is None else pooled
    projection = getattr(model, "visual_projection", torch.nn.Identity())
    return projection(pooled), tokens[:, -grid[0] * grid[1] :]


@pytest.mark.parametrize(("kind", "settings"), KINDS)
def test_sharded_models_compute_what_transformers_does(kind, settings, tmp_path):
    model = saved(kind, settings, tmp_path, max_shard_size="30KB")
    assert not (tmp_path / "model.safetensors").exists()
    encoder, family = load_encoder(str(tmp_path)), kind.partition("Model")[0]
    family = family.removesuffix("Vision").removesuffix("ForImageClassification")
    processor = getattr(transformers, f"{family}ImageProcessor")()
    for images in (random_images(2, encoder.spec.size), random_images(2, 24, 56)):
        pixels = normalised(images, processor.image_mean, processor.image_std)
        pooled, patches = own_output(model, pixels)
        trunk, top = encoder.split(1)
        assert_same_features(encoder(images), pooled)
        assert_same_features(top(trunk(images)), pooled)
        assert_same_features(encoder.patches(images, [2])[0].flatten(1, 2), patches)
        assert_same_features(encoder.with_spec(pooling="mean")(images), patches.mean(dim=1))
        assert top.width == encoder.width == pooled.shape[1]


@pytest.mark.parametrize(("kind", "settings"), [KINDS[6], KINDS[7]])
def test_a_masked_tower_sees_only_the_kept_patches(kind, settings, tmp_path):
    model, keep = saved(kind, settings, tmp_path), torch.tensor([[0, 5, 15], [9, 2, 3]])
    encoder, images = load_encoder(str(tmp_path)), random_images(2, 32)
    rows = torch.cat([keep[:, :1] * 0, keep + 1], dim=1) if "CLIP" in kind else keep
    model.vision_model.embeddings.register_forward_hook(
        lambda _, __, tokens: tokens[torch.arange(2)[:, None], rows]
    )
    expected, _ = own_output(model, normalised(images, encoder.spec.mean, encoder.spec.std))
    assert_same_features(encoder(images, keep), expected)


@pytest.mark.parametrize(("kind", "settings"), [KINDS[6], KINDS[7]])
def test_a_tower_shrinks_its_positions_far_as_timm_does(kind, settings, tmp_path):
    saved(kind, settings, tmp_path)
    encoder, images = load_encoder(str(tmp_path)), random_images(2, 16)
    expected = encoder.backbone(normalised(images, encoder.spec.mean, encoder.spec.std))
    assert_same_features(encoder(images), expected)
    assert_same_features(at_fixed_size(encoder, 16)(images), expected)


def test_an_early_clip_folder_loads(tmp_path):
    """In half precision and torch's format, with a buffer and a second config of its tower."""
    model = saved(*KINDS[3], tmp_path).half()
    numbers = {"vision_model.embeddings.position_ids": torch.arange(17)[None]}
    torch.save(model.state_dict() | numbers, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    config = {"model_type": "clip", "projection_dim": 12, "vision_config_dict": TOWER}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vision_config": {}}))
    encoder, images = load_encoder(str(tmp_path / "pytorch_model.bin")), random_images(2, 32)
    pixels = normalised(images, encoder.spec.mean, encoder.spec.std)
    assert_same_features(encoder(images), own_output(model.float(), pixels)[0])


@pytest.mark.parametrize(
    "settings",
    [
        {"image_mean": [0.1, 0.2, 0.3], "image_std": 0.7},
        {"do_normalize": False},
        {"rescale_factor": 1 / 127.5},
        {"do_rescale": False, "image_mean": 120, "image_std": 60},
    ],
)
def test_pixels_are_normalised_as_the_two_tower_processor_does(settings, tmp_path):
    saved(*KINDS[7], tmp_path)
    processor = transformers.SiglipImageProcessor(do_resize=False, **settings)
    nested = {"image_processor": json.loads(processor.to_json_string())}
    (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    levels = (255 * random_images(2, 8)).byte()
    expected = processor(levels, return_tensors="pt").pixel_values
    assert_same_features(load_encoder(str(tmp_path)).normalise(levels / 255, None), expected)


@pytest.mark.parametrize("index", [{}, {"weight_map": {"a": "../model.safetensors"}}])
def test_a_damaged_list_of_shards_is_refused(index, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="lists no shards"):
        load_encoder(str(tmp_path))


def saved_by_timm(name, options, folder, **timm_only):
    model = scramble(timm.create_model(name, **options, **timm_only))
    save_for_hf(model, folder, model_args=options, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("name", "timm_only", "size"),
    [
        ("vit_small_patch16_dinov3", {"num_classes": 3}, 256),  # fine-tuned on the mean patch
        ("vit_small_patch14_reg4_dinov2", {"dynamic_img_size": True}, 224),
        ("vit_base_patch16_clip_224.laion2b", {"dynamic_img_size": True}, 224),
        ("vit_base_patch16_siglip_256", {"dynamic_img_size": True}, 256),
        ("naflexvit_base_patch16_siglip", {}, 384),
    ],
)
def test_timms_folders_compute_what_timm_does(name, timm_only, size, tmp_path):
    model = saved_by_timm(name, SMALL, tmp_path, **timm_only)
    encoder = load_encoder(str(tmp_path))
    assert (encoder.patch_size, encoder.depth, encoder.spec.size) == (8, 2, size)
    for images in (random_images(1, size), random_images(2, 16, 56)):
        pixels = normalised(images, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
        assert_same_features(encoder(images), expected)


def test_timms_dinov3_is_read_at_its_class_token_as_its_authors_do(tmp_path):
    model, images = saved_by_timm("vit_small_patch16_dinov3", SMALL, tmp_path), random_images(2, 32)
    expected = model.forward_features(normalised(images))[:, 0]
    assert_same_features(load_encoder(str(tmp_path))(images), expected)


def test_keys_that_timm_would_filter_are_filtered_and_other_faults_still_named(tmp_path):
    options = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 1], "img_size": 56}
    model = saved_by_timm("swin_tiny_patch4_window7_224", options, tmp_path)
    buffers = {key: value.clone() for key, value in model.named_buffers()}
    weights = load_file(tmp_path / "model.safetensors") | buffers
    save_file(weights, tmp_path / "model.safetensors")
    images = random_images(2, 56)
    expected = model.forward_head(model.forward_features(normalised(images)), pre_logits=True)
    assert_same_features(load_encoder(str(tmp_path))(images), expected)
    save_file(weights | {"mystery": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"1 unexpected \(mystery\)"):
        load_encoder(str(tmp_path))


def test_attention_pooling_has_no_token_before_the_norm(tmp_path):
    saved(*KINDS[7], tmp_path)
    with pytest.raises(InputError, match=r"give cls or mean or cls\+mean"):
        load_encoder(str(tmp_path)).require_pooling("cls-prenorm")


def test_tokens_beyond_half_precision_are_stored_whole(tmp_path):
    saved(*KINDS[0], tmp_path)
    encoder, hardware = load_encoder(str(tmp_path)), Hardware(torch.device("cpu"), "bf16")
    assert Start(encoder, encoder, hardware, hardware).token_type is np.float16
    encoder.backbone.reg_token[0, 0, 0] = 1.5e5
    assert Start(encoder, encoder, hardware, hardware).token_type is np.float32
