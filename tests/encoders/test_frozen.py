import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_weights import assert_same_features, random_images, scramble
from sklearn.datasets import load_sample_images
from tiny_runs import tiny_encoder

import twinlens
from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.core.system.hardware import Hardware, choose_hardware
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.encoders.frozen import Int8NormLinear, as_images, freeze, run_frozen
from twinlens.encoders.loading import load_encoder

CPU = Hardware(torch.device("cpu"))
needs_int8 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="int8 needs AVX2"
)


def photographs(count):
    """Crops of 70 px from scikit-learn's two photographs."""
    places = [(0, 0), (100, 100), (40, 160), (140, 240)]
    halved = [photo[::2, ::2] for photo in load_sample_images().images]
    crops = [photo[y : y + 70, x : x + 70] for y, x in places for photo in halved]
    return as_images(np.stack(crops[:count]), CPU)


@torch.no_grad()
def check_frozen(encoder, precision, count):
    hardware, images = choose_hardware(precision, "cpu"), photographs(count)
    frozen = freeze(encoder, hardware)
    assert any(isinstance(part, Int8NormLinear) for part in frozen.modules()) == hardware.int8
    found = run_frozen(frozen, images, hardware)
    cosines = F.cosine_similarity(found, encoder(images))
    assert cosines.mean() >= (0.999999 if precision == "fp32" else 0.99), cosines

    among_others = torch.cat([images[:1], torch.ones_like(images[1:])])
    assert_same_features(run_frozen(frozen, among_others, hardware)[0], found[0])
    trunk, top = frozen.split(4)
    assert_same_features(run_frozen(top, run_frozen(trunk, images, hardware), hardware), found)


@pytest.fixture(scope="module")
def default_encoder():
    return load_encoder(DEFAULT_ENCODER).with_spec(pooling="cls+mean")


# Most CPUs emulate bf16, slowly, so it gets few images.
@pytest.mark.parametrize(
    ("precision", "count"), [("fp32", 2), ("bf16", 2), pytest.param("int8", 8, marks=needs_int8)]
)
def test_frozen_copies_are_faithful_and_ignore_the_rest_of_the_batch(
    default_encoder, precision, count
):
    check_frozen(default_encoder, precision, count)


@torch.no_grad()
def test_a_large_bias_of_the_keys_costs_half_precision_nothing(default_encoder):
    """DINOv2-B has such biases."""
    encoder, images = copy.deepcopy(default_encoder), photographs(2)
    for block in encoder.backbone.blocks:
        block.attn.qkv.bias.chunk(3)[1].add_(50)
    half = choose_hardware("bf16", "cpu")
    found = run_frozen(freeze(encoder, half), images, half)
    assert F.cosine_similarity(found, encoder(images)).min() > 0.999


@needs_int8
def test_int8_is_faithful_where_avx2_saturates():
    # oneDNN reads the cap once, when it starts.
    environment = {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": os.pathsep.join(sys.path)}
    finished = subprocess.run(
        [sys.executable, __file__], env=os.environ | environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [("resnet10t", {}), ("test_vit", {"qk_norm": True}), ("test_vit", {"act_layer": "gelu_tanh"})],
)
def test_other_encoders_freeze_unchanged_and_the_original_still_trains(name, options):
    encoder = scramble(build_encoder(spec_of_architecture(name, **options)))
    images = random_images(3, 32)
    expected = encoder(images).detach()
    assert_same_features(run_frozen(freeze(encoder.train(), CPU), images, CPU), expected)
    assert encoder.training and all(weight.requires_grad for weight in encoder.parameters())


@pytest.mark.parametrize("precision", ["fp32", pytest.param("int8", marks=needs_int8)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_small_patch16_dinov3_qkvb", {}),
        ("vit_base_patch16_clip_quickgelu_224", {"num_classes": 24}),
        ("vit_base_patch16_siglip_224", {"act_layer": "gelu_tanh"}),
    ],
)
def test_each_family_has_a_faithful_frozen_copy(name, options, precision):
    sizes = {"embed_dim": 192, "num_heads": 3, "depth": 4, "mlp_ratio": 1, "patch_size": 14}
    torch.manual_seed(0)
    check_frozen(
        scramble(build_encoder(spec_of_architecture(name, **sizes, **options))), precision, 2
    )


if __name__ == "__main__":
    check_frozen(load_encoder(DEFAULT_ENCODER).with_spec(pooling="cls+mean"), "int8", 8)


def test_a_model_with_packed_weights_can_still_be_copied(tmp_path):
    model, image = twinlens.load(tiny_encoder(tmp_path, 192)), np.zeros((8, 8, 3), np.uint8)
    np.testing.assert_array_equal(model.embed(image), copy.deepcopy(model).embed(image))
