import argparse
import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from random_weights import assert_same_features, normalised, random_images, scramble
from safetensors.torch import save_file
from torch import nn

from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness
from twinlens.data.augment.views import make_keep
from twinlens.encoders.building import encoder_with_weights
from twinlens.encoders.loading import load_encoder
from twinlens.errors import InputError

NARROW = (8, 16, 16, 32)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def resnet(name="resnet50", **options):
    return scramble(timm.create_model(name, num_classes=0, **{"channels": NARROW, **options}))


def vit(width=384, heads=6, depth=1, **options):
    shape = {"embed_dim": width, "num_heads": heads, "depth": depth, "img_size": 32, **options}
    return scramble(timm.create_model("vit_base_patch16_224", num_classes=0, **shape))


def under(prefix, network):
    return {prefix + key: value for key, value in network.state_dict().items()}


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 4))


def simsiam(network):
    state = under("module.encoder.", network) | under("module.encoder.fc.", mlp())
    state |= under("module.predictor.", mlp())
    return {"epoch": 100, "arch": "resnet50", "state_dict": state, "optimizer": {"state": {}}}


def moco(network, head):
    state = under("module.encoder_q.", network) | under("module.encoder_q.fc.", head)
    state |= {key: value + 1 for key, value in under("module.encoder_k.", network).items()}
    state |= {"module.queue": torch.zeros(4, 8), "module.queue_ptr": torch.zeros(1).long()}
    return {"epoch": 200, "arch": "resnet50", "state_dict": state}


def moco_v3(network, head):
    state = under("module.base_encoder.", network) | under(f"module.base_encoder.{head}.", mlp())
    state |= {key: value + 1 for key, value in under("module.momentum_encoder.", network).items()}
    return {"state_dict": state | under("module.predictor.", mlp()), "scaler": {"scale": 1.0}}


def msn(network):
    head = nn.ModuleDict({"fc1": nn.Linear(4, 4), "bn1": nn.BatchNorm1d(4), "fc3": nn.Linear(4, 4)})
    target = under("module.", network) | under("module.fc.", head)
    online = {key: value + 1 for key, value in target.items()}
    return {"encoder": online, "target_encoder": target, "prototypes": torch.zeros(8, 4)}


def saved(content, folder, name="checkpoint.pth.tar", **options):
    torch.save(content, folder / name, **options)
    return str(folder / name)


def assert_computes(encoder, network, side=32):
    images = random_images(2, side)
    assert_same_features(encoder(images), network(normalised(images)))


PUBLISHED = {
    "simsiam": (resnet, simsiam),
    "moco-v1": (resnet, lambda network: moco(network, nn.Linear(4, 4))),
    "moco-v2": (resnet, lambda network: moco(network, mlp())),
    "moco-v3": (resnet, lambda network: moco_v3(network, "fc")),
    "moco-v3-vit-small": (lambda: vit(heads=12), lambda network: moco_v3(network, "head")),
    "msn": (vit, msn),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_layouts_give_the_evaluated_backbone(name, tmp_path):
    build, layout = PUBLISHED[name]
    network = build()
    encoder = load_encoder(saved(layout(network), tmp_path))
    if name == "msn":
        network.norm = nn.Identity()
    assert_computes(encoder, network)
    assert ("NC" in encoder.spec.licence) == (name not in ("moco-v1", "moco-v2"))


def test_golden_msn_vit_through_its_checkpoint_layout(tmp_path):
    golden = np.load(Path(__file__).parents[1] / "golden" / "msn_vit.npz", allow_pickle=False)
    arrays = {key: torch.from_numpy(golden[key]) for key in golden}
    state = {k.replace("param.", "module."): v for k, v in arrays.items() if "param." in k}
    loaded = load_encoder(saved({"target_encoder": state}, tmp_path) + "@heads=1")
    options = loaded.spec.options | {"num_heads": int(golden["num_heads"])}
    spec = dataclasses.replace(loaded.spec, options=options, mean=(0.0,) * 3, std=(1.0,) * 3)
    prenorm = encoder_with_weights(spec, loaded.backbone.state_dict(), "golden").double()
    # Loading rounded the weights to float32.
    prenorm.backbone.load_state_dict({k.removeprefix("module."): v for k, v in state.items()})
    encoder, images = prenorm.with_spec(pooling="cls"), arrays["images"]
    assert encoder.patch_size == golden["patch_size"]
    view = View(images.shape[-1], mask_ratio=float(golden["mask_ratio"]))
    drawn = make_keep(view, encoder.patch_size, Randomness(0, 0, np.arange(1)), images.device)
    assert drawn.shape[1] == len(golden["keep"])
    outputs = {
        "cls": encoder(images),
        "cls_prenorm": prenorm(images),
        "cls_focal": encoder(arrays["focal_images"]),
        "cls_masked": encoder(images, arrays["keep"].expand(len(images), -1)),
    }
    for name, found in outputs.items():
        np.testing.assert_allclose(found, golden[name], rtol=1e-7, atol=1e-9, err_msg=name)


def cifar_resnet(stem):
    network = resnet("resnet18", stem_type="deep", stem_width=stem // 2)
    network.conv1, network.maxpool = nn.Conv2d(3, stem, 3, padding=1, bias=False), nn.Identity()
    return network


def torchvision_vit():
    network = scramble(torchvision.models.VisionTransformer(32, 8, 2, 3, 192, 100))
    network.heads.forward = lambda features: features
    return network


def torchvision_resnet():
    network = scramble(torchvision.models.resnet18())
    network.fc.forward = lambda features: features
    return network


PLAIN = {
    "torchvision resnet": torchvision_resnet,
    "torchvision vit": torchvision_vit,
    "resnet10t": lambda: resnet("resnet10t"),
    "resnet26d": lambda: resnet("resnet26d"),
    "resnext": lambda: resnet("resnext50_32x4d", layers=(1, 2, 1, 1), channels=(16, 32, 32, 64)),
    "wide": lambda: resnet("wide_resnet50_2", layers=(1, 1, 1, 1)),
    "cifar": lambda: cifar_resnet(64),
    "narrow cifar": lambda: cifar_resnet(16),
    "registers": lambda: vit(192, 3, reg_tokens=2, no_embed_class=True, init_values=1.0),
    "average": lambda: vit(192, 3, global_pool="avg", class_token=False, qkv_bias=False),
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_state_dicts_are_recognised_by_their_shapes(name, tmp_path):
    network = PLAIN[name]()
    save_file(network.state_dict(), tmp_path / "weights.safetensors")
    assert_computes(load_encoder(str(tmp_path / "weights.safetensors")), network)


def test_the_dinov2_authors_registers_have_no_position(tmp_path):
    network = vit(192, 3, reg_tokens=2)
    network.pos_embed[:, 1:3] = 0
    state = network.state_dict() | {"mask_token": torch.zeros(1, 192)}
    state["register_tokens"] = state.pop("reg_token")
    state["pos_embed"] = state["pos_embed"][:, [0, 3, 4, 5, 6]]
    assert_computes(load_encoder(saved(state, tmp_path)), network)


def test_old_files_with_flags_and_wrappers_load(tmp_path):
    network = resnet("resnet10t")
    content = {"model": under("module._orig_mod.", network), "args": argparse.Namespace(lr=1)}
    path = saved(content, tmp_path, "old.pt", _use_new_zipfile_serialization=False)
    assert_computes(load_encoder(path), network)


def test_what_the_file_cannot_show_is_said(tmp_path, capsys):
    network = vit(384, 6)
    assert_computes(load_encoder(saved(network.state_dict(), tmp_path)), network)
    assert "ImageNet's normalisation and 6 attention heads" in capsys.readouterr().err


def test_heads_that_no_published_vit_settles_must_be_given(tmp_path):
    network = vit(49, 7, mlp_ratio=1.5 / 49)
    path = saved(network.state_dict(), tmp_path)
    assert_computes(load_encoder(f"{path}@heads=7"), network)
    for said in ("", "@heads=2"):
        with pytest.raises(InputError, match="@heads=N"):
            load_encoder(path + said)
    for said in ("heads=0", "heads=7,mean=1", "mean=1:2,std=1", "mean=0,std=0", "depth=2"):
        with pytest.raises(InputError, match="Cannot understand"):
            load_encoder(f"{path}@{said}")


def test_the_statistics_of_a_classifier_of_timm_must_be_given(tmp_path):
    network, images = vit(192, 3), random_images(2, 32)
    state = network.state_dict() | under("head.", nn.Linear(192, 7))
    assert_computes(load_encoder(saved({"model": state}, tmp_path)), network)  # as DeiT's
    with pytest.raises(InputError, match=r"@mean=0\.5,std=0\.5"):
        load_encoder(path := saved(state, tmp_path))
    expected = network(normalised(images, [0.5] * 3, [0.2, 0.3, 0.4]))
    assert_same_features(load_encoder(f"{path}@mean=0.5,std=.2:.3:.4")(images), expected)


@pytest.mark.parametrize("name", ["test_convnext", "test_vit.r160_in1k"])
def test_a_timm_name_after_the_file_decides_the_architecture(name, tmp_path):
    network = scramble(timm.create_model(name))
    path = saved(network.state_dict(), tmp_path)
    images, config = random_images(2, 160), network.pretrained_cfg
    maps = network.forward_features(normalised(images, config["mean"], config["std"]))
    expected = network.forward_head(maps, pre_logits=True)
    assert_same_features(load_encoder(f"{path}@{name}")(images), expected)
    with pytest.raises(InputError, match="no tag"):
        load_encoder(f"{path}@test_vit.nothing")


@pytest.mark.parametrize(
    ("kind", "dropped", "added"),
    [
        ("simsiam", "layer3.1.bn2.running_var", None),
        ("simsiam", "layer4.2.", None),
        ("simsiam", "layer1.0.conv1.weight", None),
        ("simsiam", None, "module.encoder.layer4.3.conv1.weight"),
        ("simsiam", None, "module.mystery"),
        ("simsiam", None, "module.bn1.weight"),
        ("simsiam", None, "module.encoder.fc.mystery"),
        ("msn", "cls_token", None),
        ("msn", "pos_embed", None),
        ("msn", "blocks.11.", None),
        ("msn", None, "module.blocks.12.norm1.weight"),
    ],
)
def test_missing_and_extra_weights_are_refused_by_name(kind, dropped, added, tmp_path):
    content = msn(vit(192, 3, 12, mlp_ratio=0.1)) if kind == "msn" else simsiam(resnet())
    state = content.get("state_dict") or content["target_encoder"]
    for key in [key for key in state if dropped and dropped in key]:
        del state[key]
    if added:
        state[added] = torch.zeros(64)
    with pytest.raises(InputError, match=re.escape(dropped or added.split(".", 2)[-1])):
        load_encoder(saved(content, tmp_path))


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: msn(vit(192, 3, 12, mlp_ratio=0.1)), None),
        (lambda: msn(vit(192, 3, 13, mlp_ratio=0.1)), "13 blocks"),
        (lambda: msn(vit(192, 3, 6, mlp_ratio=0.1)), "6 blocks"),
        (lambda: msn(vit(192, 3, 12, mlp_ratio=0.1, qkv_bias=False)), "no qkv.bias"),
        (lambda: moco_v3(resnet(layers=(3, 4, 6, 2)), "fc"), "stages of [3, 4, 6, 2]"),
    ],
)
def test_whole_parts_that_no_published_model_lacks_are_warned_of(build, said, tmp_path, capsys):
    load_encoder(saved(build(), tmp_path))
    warnings = [line for line in capsys.readouterr().err.splitlines() if "Warning" in line]
    assert [said in line for line in warnings] == ([True] if said else [])


def test_moco_v3s_small_vit_keeps_its_twelve_heads_under_a_timm_name(tmp_path):
    network = scramble(timm.create_model("vit_small_patch32_224", num_classes=0, num_heads=12))
    path = saved(moco_v3(network, "head"), tmp_path)
    assert_computes(load_encoder(f"{path}@vit_small_patch32_224"), network, side=224)


class Lemniscate:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_pickled_objects_are_refused_and_not_run(tmp_path):
    path = saved({"state_dict": {}, "lemniscate": Lemniscate(tmp_path / "ran")}, tmp_path)
    with pytest.raises(InputError, match="pickled object"):
        load_encoder(path)
    assert not (tmp_path / "ran").exists()


def test_files_that_hold_no_usable_encoder_get_one_message(tmp_path):
    state = resnet("resnet10t").state_dict()
    whole = Path(saved(state, tmp_path)).read_bytes()
    for name, content in {"a.pt": b"", "b.pth": whole[:999], "c.safetensors": b"<html>"}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            load_encoder(str(tmp_path / name))
    for content, message in [
        (torch.zeros(3), "no weights"),
        ({"epoch": 3}, "not weights .epoch"),
        (mlp().state_dict(), "no ViT or ResNet"),
        ({"storage_tokens": torch.zeros(1)}, "@vit_small_patch16_dinov3"),
        (state | {"conv1.0.weight": torch.tensor(1.0)}, "fit no ViT or ResNet"),
        (state | {"bn1.bias": state["bn1.bias"] * torch.nan}, "bn1.bias .* not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            load_encoder(saved(content, tmp_path))
    with pytest.raises(InputError, match="does not exist"):
        load_encoder("absent.pth@resnet18")
