"""From a spec to an encoder: with random weights, with given ones, or with another's."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchEmbed, resample_abs_pos_embed
from timm.models import Eva, ResNet, VisionTransformer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from twinlens.core.settings.recipes import Backbone
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.resnet import ResNetEncoder, four_stages
from twinlens.encoders.spec import EncoderSpec, working_size
from twinlens.encoders.vit import VitEncoder
from twinlens.errors import InputError, nearest_name_hint

_TRANSFORMER_FAMILIES = ("vision_transformer", "vision_transformer_hybrid", "deit", "eva")
# timm reads these as places to load weights from, which a stored spec must not decide.
_LOADING_OPTIONS = ("checkpoint_path", "pretrained", "cache_dir")


def spec_of_architecture(name: str, **options: Any) -> EncoderSpec:
    """The spec of a timm architecture, with the normalisation that timm records for it or its tag.

    Where timm's default is not how the authors ran the weights, it takes the authors' way.
    """
    _require_architecture(name)
    architecture = name.partition(".")[0]
    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    if "_dinov3" in architecture and takes_any_size(architecture):
        options = {"global_pool": "token"} | options
    if name != architecture and "quickgelu" in str(config.notes).lower():
        options = {"act_layer": "quick_gelu"} | options
    return EncoderSpec(
        architecture=architecture,
        options=options,
        mean=tuple(config.mean),  # type: ignore[arg-type]
        std=tuple(config.std),  # type: ignore[arg-type]
        size=working_size(config.input_size[-1]),
    )


def takes_any_size(architecture: str) -> bool:
    """Whether this is a transformer that timm can make resize its positions to the input."""
    return timm.models.is_model_in_modules(architecture, _TRANSFORMER_FAMILIES)


def build_encoder(spec: EncoderSpec, **training_options: Any) -> Encoder:
    """An encoder with random weights. `training_options`, such as drop_path_rate, are not saved."""
    _require_architecture(spec.architecture)
    options = {"num_classes": 0, **spec.options, **training_options}
    for key in options:
        if key.startswith(_LOADING_OPTIONS):
            raise InputError(f"The encoder option {key} is not allowed. Remove it.")
    if takes_any_size(spec.architecture):
        options["dynamic_img_size"] = True
    try:
        backbone: Any = timm.create_model(spec.architecture, **options)
    except (TypeError, AssertionError) as error:
        raise InputError(
            f"{spec.architecture} does not take the options {spec.options} ({error}). Remove them, "
            "or choose another encoder."
        ) from error
    if options["num_classes"]:
        backbone.head.bias = None  # CLIP's projection has none
    if spec.norm_eps is not None:
        for layer in backbone.modules():
            if isinstance(layer, nn.LayerNorm):
                layer.eps = spec.norm_eps
    # Mixed rotary positions are learnt for each block, so a token cannot carry them.
    is_vit = type(backbone) in (VisionTransformer, Eva) and not getattr(backbone, "rope_mixed", 0)
    if is_vit and type(backbone.patch_embed) is PatchEmbed:
        return VitEncoder(backbone, spec)
    if type(backbone) is not ResNet:
        return Encoder(backbone, spec)
    if spec.small_stem:
        _shrink_stem(backbone)
    return ResNetEncoder(backbone, spec)


def _shrink_stem(resnet: Any) -> None:
    resnet.conv1 = nn.Conv2d(3, resnet.bn1.num_features, 3, padding=1, bias=False)
    nn.init.kaiming_normal_(resnet.conv1.weight, mode="fan_out", nonlinearity="relu")
    resnet.maxpool = nn.Identity()


def encoder_with_weights(spec: EncoderSpec, weights: Mapping[str, Tensor], origin: str) -> Encoder:
    return filled(empty_encoder(spec), weights, origin)


def empty_encoder(spec: EncoderSpec) -> Encoder:
    """Drawing weights only to replace them takes longer than loading them: 0.2 s for a ViT-S."""
    with torch.random.fork_rng(devices=[]), _SkipRandomFills():
        return build_encoder(spec)


def filled(encoder: Encoder, weights: Mapping[str, Tensor], origin: str) -> Encoder:
    """In evaluation mode. Missing, extra or misshapen weights are refused by name."""
    expected = encoder.backbone.state_dict()
    faults = {
        "missing": [k for k in expected if k not in weights and "num_batches_tracked" not in k],
        "unexpected": [key for key in weights if key not in expected],
        "of the wrong shape": [
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        ],
    }
    listed = [
        f"{len(keys)} {fault} ({', '.join(keys[:5])}{', ...' * (len(keys) > 5)})"
        for fault, keys in faults.items()
        if keys
    ]
    if listed:
        raise InputError(
            f"The weights in {origin} do not fit {encoder.spec.architecture}: {'; '.join(listed)}. "
            "Give a complete checkpoint of a supported architecture."
        )
    encoder.backbone.load_state_dict({**expected, **weights})
    return encoder.eval()


def _require_architecture(name: str) -> None:
    # timm would take a name such as hf-hub:x/y as an instruction to download.
    if ":" in name or not timm.is_model(name):
        hint = nearest_name_hint(name, timm.list_models())
        raise InputError(
            f"Unknown encoder {name}.{hint} Give a Hugging Face id such as facebook/dinov2-small, "
            "a timm name, a weights file or folder, or a run."
        )


class _SkipRandomFills(TorchFunctionMode):
    _unfilled: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_"):
            self._unfilled = args[0] if args else kwargs["tensor"]
            return self._unfilled
        # timm goes on to shape its truncated normal.
        if name in ("erfinv_", "mul_", "add_", "clamp_") and args[0] is self._unfilled:
            return self._unfilled
        return func(*args, **(kwargs or {}))


def require_blocks(encoder: Encoder, count: int) -> None:
    if count > encoder.depth:
        raise InputError(
            f"--blocks is {count}, and {encoder.spec.architecture} has {encoder.depth}. "
            f"Give {encoder.depth} or fewer."
        )


def first_blocks(encoder: Encoder, count: int) -> Encoder:
    """As an encoder of their own."""
    require_blocks(encoder, count)
    spec = encoder.spec
    if count == encoder.depth:
        return encoder
    options: dict[str, Any] = {"depth": count}
    if isinstance(encoder, ResNetEncoder):
        options = _first_stages(encoder, count)
    history = (*spec.history, f"cut to {count} of {encoder.depth} blocks")
    spec = replace(spec, options=spec.options | options, history=history)
    with torch.random.fork_rng(devices=[]):
        short = build_encoder(spec)
    short.backbone.load_state_dict(encoder.backbone.state_dict(), strict=False)
    return short.eval()


def _first_stages(encoder: ResNetEncoder, count: int) -> dict[str, list[int]]:
    stages: list[Any] = encoder.stages[:count]
    widths = [each["num_chs"] for each in encoder.backbone.feature_info[1 : count + 1]]
    return four_stages([*map(len, stages)], [width // stages[0][0].expansion for width in widths])


@torch.no_grad()
def at_fixed_size(encoder: Encoder, size: int) -> Encoder:
    """The same function at `size` px, with no positions left to resize.

    Libraries differ in how they resize positions, so an export must not leave that to them.
    """
    backbone, spec = encoder.backbone, replace(encoder.spec, size=size)
    weights = backbone.state_dict()
    if takes_any_size(spec.architecture):
        spec = replace(spec, options=spec.options | {"img_size": size})
        if "pos_embed" in weights:
            new = backbone.patch_embed.dynamic_feat_size((size, size))
            old = backbone.patch_embed.grid_size
            # Only the plain ViT can do without: the others are as timm runs them.
            always = spec.antialias_positions or type(backbone) is not VisionTransformer
            weights["pos_embed"] = resample_abs_pos_embed(
                weights["pos_embed"],
                new_size=new,
                old_size=old,
                num_prefix_tokens=0 if backbone.no_embed_class else backbone.num_prefix_tokens,
                interpolation=spec.interpolation,
                antialias=always or new[0] < spec.antialias_below * old[0],
            )
    return encoder_with_weights(spec, weights, spec.source).requires_grad_(False)


def is_architecture(name: str) -> bool:
    """Whether `name` is a bare timm name, and not pretrained weights, a file or a run."""
    return name.isidentifier() and timm.is_model(name) and not Path(name).exists()


def random_encoder(backbone: Backbone, size: int) -> Encoder:
    """Draw an encoder for images of `size` px from torch's global generator.

    Settings for ViTs leave a ResNet alone, and the other way round, so any encoder fits a recipe.
    """
    spec = dataclasses.replace(
        spec_of_architecture(backbone.name), mean=backbone.mean, std=backbone.std, size=size
    )
    if timm.models.is_model_in_modules(backbone.name, ["resnet"]):
        zero_last_norm = backbone.initialisation in ("zero-last-norm", "moco-v3")
        with torch.device("meta"):
            has_plain_stem = isinstance(build_encoder(spec).backbone.conv1, nn.Conv2d)
        spec = dataclasses.replace(spec, small_stem=backbone.small_stem and has_plain_stem)
        resnet = build_encoder(spec, zero_init_last=zero_last_norm)
        if spec.small_stem and backbone.stem_initialisation == "pytorch":
            resnet.backbone.conv1.reset_parameters()
        return resnet
    if not timm.models.is_model_in_modules(backbone.name, ["vision_transformer", "deit", "eva"]):
        return build_encoder(spec)

    shape = {
        "img_size": size,
        "patch_size": backbone.patch_size,
        "embed_dim": backbone.width,
        "depth": backbone.depth,
        "num_heads": backbone.heads,
    }
    options = {key: value for key, value in shape.items() if value is not None}
    try:
        encoder = build_encoder(dataclasses.replace(spec, options=spec.options | options))
    except InputError as error:
        raise InputError(
            f"{backbone.name} cannot be built with {options} ({error.__cause__}). "
            "Give an encoder.width that encoder.heads divides."
        ) from error
    if isinstance(encoder, VitEncoder) and backbone.initialisation == "msn":
        _start_as_msn(encoder.backbone)
    if isinstance(encoder, VitEncoder) and backbone.initialisation == "moco-v3":
        _start_as_moco_v3(encoder.backbone)
    return encoder


def _start_as_msn(vit: Any) -> None:
    linear_weights = [layer.weight for layer in vit.modules() if isinstance(layer, nn.Linear)]
    for weight in (*linear_weights, vit.cls_token, vit.pos_embed):
        if weight is not None:
            nn.init.normal_(weight, std=0.02)
    nn.init.kaiming_normal_(vit.patch_embed.proj.weight, mode="fan_in")
    _zero_bias(vit.patch_embed.proj)


@torch.no_grad()
def _start_as_moco_v3(vit: Any) -> None:
    """The paper finds that training is steadier when the patch projection stays random."""
    for name, layer in vit.named_modules():
        if isinstance(layer, nn.Linear):
            for weight in layer.weight.chunk(3 if name.endswith("qkv") else 1):
                nn.init.xavier_uniform_(weight)
    projection = vit.patch_embed.proj
    nn.init.xavier_uniform_(projection.weight.flatten(1))
    _zero_bias(projection)
    projection.requires_grad_(False)
    if vit.pos_embed is not None:
        rows, columns = vit.patch_embed.grid_size
        positions = sine_cosine_positions(rows, columns, vit.embed_dim)
        vit.pos_embed.zero_()  # the class token has no position
        vit.pos_embed[0, vit.pos_embed.shape[1] - len(positions) :, : positions.shape[1]] = (
            positions
        )
        vit.pos_embed.requires_grad_(False)


def sine_cosine_positions(rows: int, columns: int, width: int) -> Tensor:
    """Row-major patches, each as sines and cosines of its row, then of its column."""
    frequencies = 10_000 ** -(torch.arange(width // 4) / (width // 4))
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    angles = [axis.reshape(-1, 1) * frequencies for axis in (row, column)]
    return torch.cat([wave(angle) for angle in angles for wave in (torch.sin, torch.cos)], dim=1)


def _zero_bias(layer: nn.Conv2d) -> None:
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
