"""An encoder as the folder that timm loads, or that transformers does.

For transformers every plain ViT is a DINOv2 model, which is the same network with optional layer
scales and registers. Its ViTModel would add an untrained pooling layer.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.blocks import layer_scale, qkv_bias
from twinlens.encoders.building import (
    at_fixed_size,
    empty_encoder,
    encoder_with_weights,
    takes_any_size,
)
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import calibration_images
from twinlens.encoders.resnet import ResNetEncoder
from twinlens.encoders.transformers_config import family_of, transformers_spec
from twinlens.encoders.transformers_layout import from_transformers, to_transformers
from twinlens.encoders.vit import VitEncoder
from twinlens.errors import InputError
from twinlens.model.export.folders import Converted, feature_code
from twinlens.model.model import Branch

_CROP_MODES = {"stretch": "squash", "pad": "border", "crop": "center"}
_ACTIVATIONS = {"GELUTanh": "gelu_pytorch_tanh", "QuickGELU": "quick_gelu", "SiLU": "silu"}
_Files = tuple[dict[str, Any], dict[str, Tensor]]  # config.json and the weights


def as_timm(branch: Branch) -> Converted:
    size = branch.preprocessing.size
    if branch.encoder.spec.small_stem:
        raise InputError(
            "This ResNet has the CIFAR recipes' 3×3 stem and no max-pool, which a timm folder "
            "cannot describe. Use --format onnx."
        )
    encoder = at_fixed_size(branch.encoder, size)
    spec, known = encoder.spec, encoder.backbone.pretrained_cfg
    is_dynamic = takes_any_size(spec.architecture) and size % encoder.size_step == 0
    weights, projection = encoder.backbone.state_dict(), spec.options.get("num_classes", 0)
    options: dict[str, Any] = {"dynamic_img_size": True} if is_dynamic else {}
    if isinstance(encoder, VitEncoder):  # without this, twinlens would read DINOv3's class token
        options["global_pool"] = encoder.backbone.global_pool
    config = {
        "architecture": spec.architecture,
        "num_classes": projection,
        "num_features": encoder.backbone.num_features,
        "model_args": options | spec.options,
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "fixed_input_size": known.get("fixed_input_size", False),
            "interpolation": "bicubic",
            "crop_mode": _CROP_MODES[branch.preprocessing.resize],
            "crop_pct": _crop_pct(branch.preprocessing),
            "mean": spec.mean,
            "std": spec.std,
            "num_classes": projection,
            "first_conv": known.get("first_conv"),
            "classifier": known.get("classifier"),
            "license": spec.licence,
        },
    }
    loading = [
        "import timm",
        'model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()',
        "transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))",
    ]
    # timm's config has no words for these two, so they are for twinlens to read again.
    if projection:
        config["projection"], weights["head.bias"] = projection, torch.zeros(projection)
    if spec.norm_eps and _epsilons(encoder) != _epsilons(
        empty_encoder(replace(spec, norm_eps=None))
    ):
        config["norm_eps"] = spec.norm_eps
        loading += [
            "for layer in model.modules():",
            "    if isinstance(layer, torch.nn.LayerNorm):",
            f"        layer.eps = {spec.norm_eps}  # timm's folder cannot record it",
        ]
    if projection and spec.pooling != "cls":
        loading.append("model.head = torch.nn.Identity()")
    tokens, first = "model.forward_features(images)", "model.forward_head(tokens)"
    features = feature_code(encoder, "model(images)", tokens, "model.norm", first)
    code = ["images = transform(image)[None]", *features]
    return Converted("timm", weights, {"config.json": config}, loading, code)


def _epsilons(encoder: Encoder) -> set[float]:
    return {layer.eps for layer in encoder.modules() if isinstance(layer, nn.LayerNorm)}


def _crop_pct(preprocessing: Preprocessing) -> float:
    """timm rounds the resized side down, and twinlens to the nearest."""
    if preprocessing.resize != "crop":
        return 1.0
    side = preprocessing.size / preprocessing.crop_fraction
    agree = math.floor(side) == round(side)
    return preprocessing.crop_fraction if agree else preprocessing.size / (round(side) + 0.01)


def as_transformers(branch: Branch) -> Converted:
    encoder = at_fixed_size(branch.encoder, branch.preprocessing.size)
    found = _as_vit(encoder) if isinstance(encoder, VitEncoder) else None
    if isinstance(encoder, ResNetEncoder) and _is_standard_resnet(encoder):
        found = _as_resnet(encoder)
    if found is None:
        stem = " with a 3×3 stem" if encoder.spec.small_stem else ""
        raise InputError(
            f"This {encoder.spec.architecture}{stem} has no equal in transformers, for which "
            "twinlens writes the ViTs of DINOv2, DINOv3, CLIP and SigLIP, and standard ResNets. "
            f"Use --format onnx{'' if stem else ' or --format timm'}."
        )
    config, weights = found
    files = {"config.json": config, "preprocessor_config.json": _processor(branch)}
    family, is_projected = family_of(config), "projection_dim" in config
    kind = config["architectures"][0] if is_projected else "AutoModel"
    loading = [
        f"from transformers import AutoImageProcessor, {kind}",
        "processor = AutoImageProcessor.from_pretrained(folder)",
        f"model = {kind}.from_pretrained(folder)",
    ]
    output, tokens = "model(**inputs).pooler_output.flatten(1)", "model(**inputs).last_hidden_state"
    norms = {"dinov3_vit": "norm", "clip": "post_layernorm", "siglip": "post_layernorm"}
    norm = f"model.{norms.get(family, 'layernorm')}"
    if is_projected and encoder.spec.pooling == "cls":
        output = "model(**inputs).image_embeds"
    elif family in ("clip", "siglip") and encoder.spec.pooling != "cls":
        loading.append('model = getattr(model, "vision_model", model)')
    tokens = f"{norm}({tokens})" if family == "clip" else tokens
    first = "model.head(tokens)" if family == "siglip" else "tokens[:, 0]"
    features = feature_code(encoder, output, tokens, norm, first)
    code = ['inputs = processor(images=image, return_tensors="pt")', *features]
    return Converted("transformers", weights, files, loading, code)


@torch.no_grad()
def _as_vit(encoder: VitEncoder) -> _Files | None:
    """In the nearest family, if what is read back from that computes the same."""
    with suppress(InputError, AttributeError):  # it has a part too many, or too few
        config, weights = _in_nearest_family(encoder)
        spec = transformers_spec(config, encoder.spec.source)
        spec = replace(spec, mean=encoder.spec.mean, std=encoder.spec.std)
        again = encoder_with_weights(spec, from_transformers(family_of(config), weights), "")
        image = calibration_images(1, encoder.spec.size)
        found, expected = (each.with_spec(pooling="cls+mean")(image) for each in (again, encoder))
        if (found - expected).norm() <= 1e-5 * expected.norm():
            return config, weights
    return None


def _in_nearest_family(encoder: VitEncoder) -> _Files:
    vit, first = encoder.backbone, encoder.backbone.blocks[0]
    weights, width, hidden = vit.state_dict(), vit.embed_dim, first.mlp.fc2.in_features
    config = {
        "image_size": encoder.spec.size,
        "patch_size": encoder.patch_size,
        "hidden_size": width,
        "num_hidden_layers": encoder.depth,
        "num_attention_heads": first.attn.num_heads,
        "hidden_act": _ACTIVATIONS.get(type(first.mlp.act).__name__, "gelu"),
        "layer_norm_eps": vit.norm.eps,
    }
    registers, has_bias = max(vit.num_prefix_tokens - 1, 0), qkv_bias(first.attn) is not None
    if getattr(vit, "rope", None) is not None:
        family, kind, name = "dinov3", "dinov3_vit", "DINOv3ViTModel"
        config |= {
            "query_bias": has_bias,
            "value_bias": has_bias,
            "rope_theta": vit.rope.temperature,
        }
        config |= {"num_register_tokens": registers, "use_gated_mlp": hasattr(first.mlp, "fc1_g")}
        weights.setdefault("reg_token", torch.zeros(1, 0, width))
        weights["embeddings.mask_token"] = torch.zeros(1, 1, width)
    elif vit.attn_pool is not None:
        family, kind, name = "siglip", "siglip_vision_model", "SiglipVisionModel"
    elif not isinstance(vit.norm_pre, nn.Identity):
        family, kind = "clip", "clip_vision_model"
        name = "CLIPVisionModelWithProjection" if vit.num_classes else "CLIPVisionModel"
        config |= {"projection_dim": vit.num_classes} if vit.num_classes else {}
    else:
        family, kind = "dinov2", "dinov2_with_registers" if registers else "dinov2"
        name = "Dinov2WithRegistersModel" if registers else "Dinov2Model"
        config |= {"qkv_bias": has_bias} | ({"num_register_tokens": registers} if registers else {})
        weights |= _as_dinov2_has_them(vit)
    config |= (
        {"mlp_ratio": hidden // width} if family == "dinov2" else {"intermediate_size": hidden}
    )
    return {"model_type": kind, "architectures": [name], **config}, to_transformers(family, weights)


def _as_dinov2_has_them(vit: Any) -> dict[str, Tensor]:
    """Layer scales always; and the class token and registers with their positions added in."""
    width, placed = vit.embed_dim, 0 if vit.no_embed_class else vit.num_prefix_tokens
    weights = {"embeddings.mask_token": torch.zeros(1, width)}
    if vit.cls_token is not None and vit.pos_embed is not None:
        own = F.pad(vit.pos_embed[:, :placed], (0, 0, 0, vit.num_prefix_tokens - placed))
        weights["cls_token"] = vit.cls_token + own[:, :1]
        weights["pos_embed"] = F.pad(vit.pos_embed[:, placed:], (0, 0, 1, 0))
        if vit.reg_token is not None:
            weights["reg_token"] = vit.reg_token + own[:, 1:]
    for (number, block), branch in product(enumerate(vit.blocks), (1, 2)):
        if layer_scale(block, branch) is None:
            weights[f"blocks.{number}.ls{branch}.gamma"] = torch.ones(width)
    return weights


def _is_standard_resnet(encoder: ResNetEncoder) -> bool:
    net, blocks = encoder.backbone, [block for stage in encoder.stages for block in stage]  # type: ignore[attr-defined]
    known = (nn.Sequential, BasicBlock, Bottleneck, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)

    def is_usual(block: Any) -> bool:
        inner = block.bn3.num_features // 4 if hasattr(block, "bn3") else block.bn2.num_features
        return (
            all(type(layer) in known for layer in block.modules())
            and block.conv2.weight.shape == (inner, inner, 3, 3)
            and block.conv2.dilation == (1, 1)
            and (not block.downsample or getattr(block.downsample[0], "kernel_size", 0) == (1, 1))
        )

    has_standard_stem = getattr(net.conv1, "kernel_size", None) == (7, 7)
    return has_standard_stem and type(net.maxpool) is nn.MaxPool2d and all(map(is_usual, blocks))


def _as_resnet(encoder: ResNetEncoder) -> _Files:
    net, stages = encoder.backbone, list[Any](encoder.stages)
    is_bottleneck = isinstance(net.layer1[0], Bottleneck)
    config = {
        "model_type": "resnet",
        "architectures": ["ResNetModel"],
        "layer_type": "bottleneck" if is_bottleneck else "basic",
        "embedding_size": net.bn1.num_features,
        "depths": [len(stage) for stage in stages],
        "hidden_sizes": [s[0].conv2.out_channels * (4 if is_bottleneck else 1) for s in stages],
        "hidden_act": "relu",
    }
    return config, {_resnet_name(key): value for key, value in net.state_dict().items()}


def _resnet_name(key: str) -> str:
    key = re.sub(r"^conv1\.", "embedder.embedder.convolution.", key)
    key = re.sub(r"^bn1\.", "embedder.embedder.normalization.", key)
    key = re.sub(r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", key)
    key = re.sub(r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution", key)
    key = re.sub(r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization", key)
    key = key.replace("downsample.0", "shortcut.convolution")
    return key.replace("downsample.1", "shortcut.normalization")


def _processor(branch: Branch) -> dict[str, Any]:
    size, crops = branch.preprocessing.size, branch.preprocessing.resize == "crop"
    square = {"height": size, "width": size}
    short_side = round(size / branch.preprocessing.crop_fraction)
    return {
        "image_processor_type": "BitImageProcessor",
        "do_convert_rgb": True,
        "do_resize": True,
        "size": {"shortest_edge": short_side} if crops else square,
        "resample": Image.Resampling.BICUBIC,
        "do_center_crop": crops,
        "crop_size": square,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": branch.encoder.spec.mean,
        "image_std": branch.encoder.spec.std,
    }
