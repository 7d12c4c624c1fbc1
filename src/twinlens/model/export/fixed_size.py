"""An encoder rebuilt for one input size."""

from dataclasses import replace

import torch
from timm.layers import resample_abs_pos_embed

from twinlens.encoders.building import encoder_with_weights, takes_any_size
from twinlens.encoders.encoder import Encoder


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
            weights["pos_embed"] = resample_abs_pos_embed(
                weights["pos_embed"],
                new_size=backbone.patch_embed.dynamic_feat_size((size, size)),
                old_size=backbone.patch_embed.grid_size,
                num_prefix_tokens=0 if backbone.no_embed_class else backbone.num_prefix_tokens,
                # Other transformers than the plain ViT run through timm, which antialiases.
                antialias=spec.antialias_positions or encoder.patch_size is None,
            )
    return encoder_with_weights(spec, weights, spec.source).requires_grad_(False)
