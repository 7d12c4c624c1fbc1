"""Random encoders, drawn as each paper draws them."""

import dataclasses
import math

import pytest
import torch

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.encoders.building import random_encoder
from twinlens.jobs.stages.pretraining import method_for, resolved_recipe, starting_encoder
from twinlens.methods.recipes.toml import RECIPES


def backbone_of(name, /, **changes):
    recipe = RECIPES[name]
    return random_encoder(dataclasses.replace(recipe.encoder, **changes), recipe.size).backbone


@pytest.mark.parametrize(
    ("name", "scale"), [("simsiam", 0), ("moco-v3", 0), ("moco-v2", 1), ("byol", 1)]
)
def test_only_simsiam_and_moco_v3_zero_a_blocks_last_norm(name, scale):
    block = backbone_of(f"{name}-imagenet", name="resnet10t").layer1[0]
    assert (block.bn2.weight == scale).all()
    assert (block.bn1.weight == 1).all()


@pytest.mark.parametrize(("name", "variance"), [("moco-v1", 1 / (3 * 27)), ("simsiam", 2 / 576)])
def test_mocos_notebook_leaves_its_stem_as_pytorch_draws_it(name, variance):
    stem = backbone_of(f"{name}-cifar").conv1.weight
    assert stem.std().item() == pytest.approx(math.sqrt(variance), rel=0.1)


@pytest.mark.parametrize(("name", "side"), [("resnet18", 4), ("resnet10t", 1)])
def test_the_cifar_stem_replaces_a_plain_one_only(name, side):
    maps = backbone_of("simsiam-cifar", name=name).forward_features(torch.rand(2, 3, 32, 32))
    assert maps.shape == (2, 512, side, side)


@pytest.mark.parametrize(
    ("name", "width", "depth", "heads", "patch"),
    [
        ("msn-imagenet", 384, 12, 6, 16),
        ("msn-imagenet-vit-b16", 768, 12, 12, 16),
        ("msn-imagenet-vit-b4", 768, 12, 12, 4),
        ("msn-imagenet-vit-l7", 1024, 24, 16, 7),
        ("moco-v3-imagenet-vit-s16", 384, 12, 12, 16),
        ("moco-v3-imagenet-vit-b16", 768, 12, 12, 16),
    ],
)
def test_the_papers_transformers(name, width, depth, heads, patch):
    with torch.device("meta"):
        vit = backbone_of(name, initialisation="standard")
    assert (vit.embed_dim, len(vit.blocks), vit.blocks[0].attn.num_heads) == (width, depth, heads)
    assert vit.pos_embed.shape[1] == 1 + (224 // patch) ** 2
    assert vit.norm.eps == 1e-6


def test_msns_transformer():
    vit = backbone_of("msn-imagenet", depth=1)
    for weight in (vit.cls_token, vit.pos_embed, vit.blocks[0].mlp.fc1.weight):
        assert weight.std().item() == pytest.approx(0.02, rel=0.2)
    assert vit.patch_embed.proj.weight.std().item() == pytest.approx((2 / 768) ** 0.5, rel=0.02)


def test_moco_v3_fixes_the_patch_projection_and_the_positions():
    vit = backbone_of("moco-v3-imagenet-vit-s16", depth=1)
    frozen = {name for name, weight in vit.named_parameters() if not weight.requires_grad}
    assert frozen == {"pos_embed", "patch_embed.proj.weight", "patch_embed.proj.bias"}
    assert not vit.pos_embed[0, 0].any()
    row, column, frequency = 3, 5, 10_000 ** (-7 / 96)
    expected = [wave(at * frequency) for at in (row, column) for wave in (math.sin, math.cos)]
    assert vit.pos_embed[0, 1 + 14 * row + column, 7::96].tolist() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("independent", [True, False])
def test_byols_target_starts_from_its_own_random_weights(independent):
    changes = [f"independent_target={independent}", "hidden_width=8"]
    flags = {"recipe": "byol-cifar", "out": "run", "encoder": "test_resnet", "set": changes}
    settings = PretrainSettings("images", **flags)
    recipe = resolved_recipe(settings)
    method = method_for(settings, recipe, starting_encoder(recipe, seed=0), image_count=9)
    for part in ("encoder", "projector"):
        online, target = (next(getattr(method, n).parameters()) for n in (part, f"target_{part}"))
        assert torch.equal(online, target) != independent
