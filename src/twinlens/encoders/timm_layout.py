"""Models as timm saves them: a config that names an architecture, and its weights."""

import io
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from typing import Any

import timm
from torch import Tensor

from twinlens.encoders.building import spec_of_architecture
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.spec import EncoderSpec, working_size
from twinlens.encoders.transformers_layout import in_timms_shapes

# On whole grids of patches, SigLIP 2's NaFlex models are plain ViTs.
_NAFLEX = {f"naflexvit_{size}_patch16_siglip": size for size in ("base", "so400m")}
_NAFLEX_NAMES = {
    "embeds.pos_embed": "pos_embed",
    "embeds.proj.weight": "patch_embed.proj.weight",
    "embeds.proj.bias": "patch_embed.proj.bias",
}


def timm_spec(config: Mapping[str, Any], architecture: str | None = None) -> EncoderSpec:
    """Architectures that differ in their activation alone share one config, so one may be named."""
    architecture = architecture or config["architecture"].partition(".")[0]
    recorded = config.get("pretrained_cfg", config)
    options = {k: v for k, v in config.get("model_args", {}).items() if k != "num_classes"}
    tagged = f"{architecture}.{recorded.get('tag')}"
    is_published = tagged in timm.list_pretrained(f"{architecture}.*")
    name = tagged if is_published else architecture
    spec = spec_of_architecture(name, **options)
    own_classes = getattr(timm.models.get_pretrained_cfg(name), "num_classes", 0)
    if config.get("num_classes", 0) not in (0, own_classes):
        spec = replace(spec, options=options)  # it was fine-tuned as timm builds it
    elif is_published:  # timm may have written its own defaults into the config
        spec = replace(spec, options=options | spec_of_architecture(name).options)
    if projection := config.get("projection"):
        spec = replace(spec, options=spec.options | {"num_classes": projection})
    spec = replace(
        spec,
        mean=tuple(recorded.get("mean", spec.mean)),
        std=tuple(recorded.get("std", spec.std)),
        size=working_size(recorded.get("input_size", [spec.size])[-1]),
        norm_eps=config.get("norm_eps"),
        antialias_positions=True,
        licence=recorded.get("license") or spec.licence,
    )
    if architecture not in _NAFLEX:
        return spec
    side = options.pop("pos_embed_grid_size", [16])[0] * options.get("patch_size", 16)
    return replace(
        spec,
        architecture=f"vit_{_NAFLEX[architecture]}_patch16_siglip_256",
        options={"act_layer": "gelu_tanh"} | options | {"img_size": side},
        interpolation="bilinear",
    )


def timm_weights(encoder: Encoder, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without a classifier. Older keys, and the authors' own, go through timm's filter."""
    model = encoder.backbone
    expected, heads = model.state_dict(), model.pretrained_cfg.get("classifier") or ()
    # Norms and a second head may stand beside the classifier, and go with it.
    heads = [heads] if isinstance(heads, str) else heads
    prefixes = tuple(f"{head.partition('.')[0]}." for head in heads)

    def headless(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        is_head = {k for k in state if k.startswith(prefixes) or k == "mask_token"} - set(expected)
        return {key: value for key, value in state.items() if key not in is_head}

    if encoder.spec.interpolation == "bilinear":
        weights = in_timms_shapes({_NAFLEX_NAMES.get(k, k): v for k, v in weights.items()})
    found = headless(weights)
    family = vars(sys.modules[type(model).__module__])
    convert = family.get("checkpoint_filter_fn") or family.get("_checkpoint_filter_fn")
    if convert and found.keys() - expected.keys():
        # A filter may trip over weights of another family, which are then refused by their names.
        with suppress(Exception), redirect_stdout(io.StringIO()):
            return headless(convert(dict(weights), model))
    return found
