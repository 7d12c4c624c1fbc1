"""An encoder as the folder that timm loads, or that transformers does.

For transformers every plain ViT is a DINOv2 model, which is the same network with optional layer
scales and registers. Its ViTModel would add an untrained pooling layer.
"""

import math
import re
from typing import Any

import torch
from PIL import Image
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import at_fixed_size, takes_any_size
from twinlens.encoders.resnet import ResNetEncoder
from twinlens.encoders.vit import VitEncoder, is_standard
from twinlens.errors import InputError
from twinlens.model.export.folders import Converted, feature_code
from twinlens.model.model import Branch

_CROP_MODES = {"stretch": "squash", "pad": "border", "crop": "center"}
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
    any_size = {"dynamic_img_size": True} if takes_any_size(spec.architecture) else {}
    config = {
        "architecture": spec.architecture,
        "num_classes": 0,
        "num_features": encoder.backbone.num_features,
        "model_args": any_size | spec.options,
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "fixed_input_size": known.get("fixed_input_size", False),
            "interpolation": "bicubic",
            "crop_mode": _CROP_MODES[branch.preprocessing.resize],
            "crop_pct": _crop_pct(branch.preprocessing),
            "mean": spec.mean,
            "std": spec.std,
            "num_classes": 0,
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
    tokens, first = "model.forward_features(images)", "model.forward_head(tokens)"
    features = feature_code(encoder, "model(images)", tokens, "model.norm", first)
    code = ["images = transform(image)[None]", *features]
    return Converted("timm", encoder.backbone.state_dict(), {"config.json": config}, loading, code)


def _crop_pct(preprocessing: Preprocessing) -> float:
    """timm rounds the resized side down, and twinlens to the nearest."""
    if preprocessing.resize != "crop":
        return 1.0
    side = preprocessing.size / preprocessing.crop_fraction
    agree = math.floor(side) == round(side)
    return preprocessing.crop_fraction if agree else preprocessing.size / (round(side) + 0.01)


def as_transformers(branch: Branch) -> Converted:
    encoder = at_fixed_size(branch.encoder, branch.preprocessing.size)
    if isinstance(encoder, VitEncoder) and _is_standard_vit(encoder.backbone):
        config, weights = _as_dinov2(encoder)
    elif isinstance(encoder, ResNetEncoder) and _is_standard_resnet(encoder):
        config, weights = _as_resnet(encoder)
    else:
        stem = " with a 3×3 stem" if encoder.spec.small_stem else ""
        raise InputError(
            f"This {encoder.spec.architecture}{stem} has no equal in transformers, for which "
            "twinlens writes standard ViTs with a class token, and standard ResNets. "
            f"Use --format onnx{'' if stem else ' or --format timm'}."
        )
    files = {"config.json": config, "preprocessor_config.json": _processor(branch)}
    loading = [
        "from transformers import AutoImageProcessor, AutoModel",
        "processor = AutoImageProcessor.from_pretrained(folder)",
        "model = AutoModel.from_pretrained(folder)",
    ]
    output, tokens = "model(**inputs).pooler_output.flatten(1)", "model(**inputs).last_hidden_state"
    features = feature_code(encoder, output, tokens, "model.layernorm", "tokens[:, 0]")
    code = ['inputs = processor(images=image, return_tensors="pt")', *features]
    return Converted("transformers", weights, files, loading, code)


def _is_standard_vit(vit: Any) -> bool:
    return (
        all(map(is_standard, vit.blocks))
        and vit.blocks[0].mlp.fc1.out_features % vit.embed_dim == 0
        and vit.blocks[0].attn.proj.bias is not None
        and vit.global_pool == "token"
        and vit.pos_embed is not None
        and isinstance(vit.norm, nn.LayerNorm)
        and all(isinstance(each, nn.Identity) for each in (vit.norm_pre, vit.patch_embed.norm))
    )


def _as_dinov2(encoder: VitEncoder) -> _Files:
    vit, first = encoder.backbone, encoder.backbone.blocks[0]
    width, registers = vit.embed_dim, vit.num_reg_tokens
    config = {
        "model_type": "dinov2_with_registers" if registers else "dinov2",
        "architectures": ["Dinov2WithRegistersModel" if registers else "Dinov2Model"],
        "image_size": encoder.spec.size,
        "patch_size": encoder.patch_size,
        "hidden_size": width,
        "num_hidden_layers": encoder.depth,
        "num_attention_heads": first.attn.num_heads,
        "mlp_ratio": first.mlp.fc1.out_features // width,
        "hidden_act": "gelu",
        "layer_norm_eps": vit.norm.eps,
        "qkv_bias": first.attn.qkv.bias is not None,
    } | ({"num_register_tokens": registers} if registers else {})

    # Where the class token and the registers have positions, those are added in here.
    prefix = torch.cat([each for each in (vit.cls_token, vit.reg_token) if each is not None], dim=1)
    placed = 0 if vit.no_embed_class else vit.num_prefix_tokens
    prefix = prefix + vit.pos_embed[:, :placed] if placed else prefix
    positions = torch.cat([torch.zeros(1, 1, width), vit.pos_embed[:, placed:]], dim=1)
    weights = {
        "embeddings.cls_token": prefix[:, :1],
        "embeddings.mask_token": torch.zeros(1, width),
        "embeddings.position_embeddings": positions,
        **({"embeddings.register_tokens": prefix[:, 1:]} if registers else {}),
        **vit.patch_embed.proj.state_dict(prefix="embeddings.patch_embeddings.projection."),
        **vit.norm.state_dict(prefix="layernorm."),
    }
    for number, block in enumerate(vit.blocks):
        at = f"encoder.layer.{number}."
        for name in ("norm1", "norm2", "mlp"):
            weights |= getattr(block, name).state_dict(prefix=f"{at}{name}.")
        weights |= block.attn.proj.state_dict(prefix=f"{at}attention.output.dense.")
        for kind, fused in block.attn.qkv.state_dict().items():
            for part, third in zip(("query", "key", "value"), fused.chunk(3), strict=True):
                weights[f"{at}attention.attention.{part}.{kind}"] = third
        for place, scale in enumerate((block.ls1, block.ls2), start=1):
            weights[f"{at}layer_scale{place}.lambda1"] = getattr(scale, "gamma", torch.ones(width))
    return config, weights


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
