"""Vision transformers: timm's own layers, with masked patches removed before they cost anything.

One class serves DINOv2, DINOv3, CLIP, SigLIP and their kin. They differ in their pooling, and in
their positions, which are added to the tokens or turn each block's queries and keys.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, get_args

import torch
import torch.nn.functional as F
from timm.models import Eva
from timm.models.vision_transformer import global_pool_nlc
from torch import Tensor, nn

from twinlens.encoders.blocks import class_token_through
from twinlens.encoders.encoder import Encoder, Trunk
from twinlens.encoders.spec import Pooling

# Keyword arguments for each block: none, or the patches' rotary positions as `rope`.
Turns = dict[str, Tensor]


class VitEncoder(Encoder):
    @property
    def width(self) -> int:
        vit, pooling = self.backbone, self.spec.pooling
        if pooling == "cls" and vit.num_classes:
            return vit.num_classes
        return vit.num_features * (2 if pooling == "cls+mean" else 1)

    @property
    def patch_size(self) -> int:
        return self.backbone.patch_embed.patch_size[0]

    @property
    def depth(self) -> int:
        return len(self.backbone.blocks)

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        """Attention pooling has only ever seen normalised tokens."""
        has_attention = self.backbone.attn_pool is not None
        return tuple(
            each for each in get_args(Pooling) if not (has_attention and "prenorm" in each)
        )

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        return _features(self.backbone, *self.tokens(images, keep), self.spec.pooling)

    def split(self, top_blocks: int) -> tuple[Trunk, nn.Module]:
        first = self.depth - top_blocks
        return functools.partial(self._trunk, first), VitTop(self, first)

    def _trunk(self, blocks: int, images: Tensor, keep: Tensor | None = None) -> Tensor:
        """Each token takes its rotary position along as further channels. The top then needs
        neither the grid nor the mask, however the tokens are stored, picked or cut into passes."""
        tokens, turns = self.tokens(images, keep)
        for block in list(self.backbone.blocks)[:blocks]:
            tokens = block(tokens, **turns)
        if not turns:
            return tokens
        rope = F.pad(turns["rope"][:, 0], (0, 0, self.backbone.num_prefix_tokens, 0))
        return torch.cat([tokens, rope.expand(len(tokens), -1, -1)], dim=2)

    @property
    def patch_step(self) -> int:
        return self.patch_size

    def patches(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        vit, (tokens, turns), after = self.backbone, self.tokens(images), {}
        grid = images.shape[2] // self.patch_size, images.shape[3] // self.patch_size
        for level, block in enumerate(list(vit.blocks)[: max(levels)], start=1):
            tokens = block(tokens, **turns)
            if level in levels:
                after[level] = vit.norm(tokens[:, vit.num_prefix_tokens :]).unflatten(1, grid)
        return [after[level] for level in levels]

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        vit, pooling = self.backbone, self.spec.pooling
        tokens = self._trunk(self.depth, images)[:, :, : vit.num_features]
        patches = vit.norm(tokens[:, vit.num_prefix_tokens :])
        if vit.attn_pool is not None and pooling != "mean":
            alone = vit.attn_pool(patches.flatten(0, 1)[:, None]).unflatten(0, patches.shape[:2])
            patches = torch.cat([alone, patches], dim=2) if pooling == "cls+mean" else alone
        patches = vit.head(patches) if pooling == "cls" else patches
        rows = images.shape[2] // self.patch_size
        return _pooled(vit, tokens, pooling), patches.unflatten(1, (rows, -1))

    def tokens(self, images: Tensor, keep: Tensor | None = None) -> tuple[Tensor, Turns]:
        """The first block's input, (n, prefix + kept patches, d). Only those are projected."""
        vit, side = self.backbone, self.patch_size
        rows, columns = images.shape[2] // side, images.shape[3] // side
        pixels = self.normalise(images[:, :, : rows * side, : columns * side], keep)
        patches = pixels.reshape(-1, 3, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5)
        patches = patches.reshape(-1, rows * columns, 3 * side * side)
        if keep is not None:
            patches = patches.gather(1, keep[..., None].expand(-1, -1, patches.shape[2]))
        projection = vit.patch_embed.proj
        tokens = F.linear(patches, projection.weight.flatten(1), projection.bias)
        tokens = vit.patch_embed.norm(tokens)

        def of_kept(table: Tensor) -> Tensor:
            return table[None] if keep is None else F.embedding(keep, table)

        prefix = [token for token in (vit.cls_token, vit.reg_token) if token is not None]
        if vit.pos_embed is not None:
            placed = 0 if vit.no_embed_class else vit.num_prefix_tokens
            tokens = tokens + of_kept(self._positions(vit.pos_embed[0, placed:], rows, columns))
            if placed:
                prefix = [torch.cat(prefix, dim=1) + vit.pos_embed[:, :placed]]
        prefix = [token.expand(tokens.shape[0], -1, -1) for token in prefix]
        tokens = vit.norm_pre(vit.pos_drop(torch.cat([*prefix, tokens], dim=1)))
        if getattr(vit, "rope", None) is None:
            return tokens, {}
        with torch.autocast(images.device.type, enabled=False):
            return tokens, {"rope": of_kept(_rotary(vit.rope, rows, columns))[:, None]}

    def _positions(self, table: Tensor, rows: int, columns: int) -> Tensor:
        """The patches' position table, resized to (rows · columns, d) as two small products."""
        old_rows, old_columns = self.backbone.patch_embed.grid_size
        if not isinstance(rows, torch.SymInt) and (rows, columns) == (old_rows, old_columns):
            return table
        antialias = self.spec.antialias_positions or isinstance(self.backbone, Eva)
        below = math.inf if antialias else self.spec.antialias_below
        how = (self.spec.interpolation, below, table.dtype, table.device)
        # An exporter traces with placeholder tensors, which must not enter the cache.
        resizing = _resizing.__wrapped__ if torch.compiler.is_compiling() else _resizing
        with torch.autocast(table.device.type, enabled=False):
            grid = resizing(old_rows, rows, *how) @ table.reshape(old_rows, -1)
            grid = resizing(old_columns, columns, *how) @ grid.reshape(rows, old_columns, -1)
        return grid.flatten(0, 1)


class VitTop(nn.Module):
    """The last blocks and the pooling, under the names that timm gives them."""

    def __init__(self, encoder: VitEncoder, first: int) -> None:
        super().__init__()
        vit = encoder.backbone
        self.blocks = nn.Sequential(*list(vit.blocks)[first:])
        self.norm, self.attn_pool, self.fc_norm = vit.norm, vit.attn_pool, vit.fc_norm
        self.head, self.num_features = vit.head, vit.num_features
        self.global_pool, self.num_prefix_tokens = vit.global_pool, vit.num_prefix_tokens
        self.pool_include_prefix = _pools_prefix(vit)
        self.pooling, self.width = encoder.spec.pooling, encoder.width

    def forward(self, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        width = self.num_features
        if tokens.shape[2] == width:
            return _features(self, tokens, {}, self.pooling)
        rope = tokens[:, None, self.num_prefix_tokens :, width:]
        return _features(self, tokens[:, :, :width], {"rope": rope}, self.pooling)


def _features(vit: Any, tokens: Tensor, turns: Turns, pooling: Pooling) -> Tensor:
    """Run the blocks of a timm ViT or a VitTop, and pool."""
    reads_class_token_only = pooling in ("cls", "cls-prenorm") and vit.global_pool == "token"
    for number, block in enumerate(vit.blocks, start=1):
        is_last = reads_class_token_only and number == len(vit.blocks)
        tokens = class_token_through(block, tokens, **turns) if is_last else block(tokens, **turns)
    return _pooled(vit, tokens, pooling)


def _pooled(vit: Any, tokens: Tensor, pooling: Pooling) -> Tensor:
    if pooling != "cls-prenorm":
        tokens = vit.norm(tokens)
    patches = tokens[:, vit.num_prefix_tokens :]
    if pooling == "mean":
        return patches.mean(dim=1)
    if vit.attn_pool is not None:
        pooled = vit.attn_pool(tokens if _pools_prefix(vit) else patches)
    else:
        pooled = global_pool_nlc(tokens, vit.global_pool, vit.num_prefix_tokens, _pools_prefix(vit))
    pooled = vit.fc_norm(pooled)
    if pooling == "cls":
        return vit.head(pooled)  # CLIP's projection into the space of its texts, or nothing
    return torch.cat([pooled, patches.mean(dim=1)], dim=1) if pooling == "cls+mean" else pooled


def _pools_prefix(vit: Any) -> bool:
    """timm's Eva has no such setting: it attends to all tokens, and averages the patches."""
    return getattr(vit, "pool_include_prefix", vit.attn_pool is not None)


def _rotary(rope: Any, rows: int, columns: int) -> Tensor:
    """(rows · columns, 2d / heads), sines and then cosines.

    DINOv3's are worked out here, since timm's code would fix the grid in an exported graph.
    """
    settings = ("normalize_coords", "grid_indexing", "grid_offset", "rotate_half", "aug_active")
    if [getattr(rope, each, None) for each in settings] != ["separate", "ij", 0, True, False]:
        return rope.get_embed((rows, columns))
    counts = (torch.arange(n, device=rope.periods.device) + 0.5 for n in (rows, columns))
    centres = [2 * each / (each[-1:] + 0.5) - 1 for each in counts]  # from -1 to 1
    places = torch.stack(torch.meshgrid(*centres, indexing="ij"), dim=2).flatten(0, 1)
    angles = (2 * torch.pi * places[:, :, None] / rope.periods).flatten(1).repeat(1, 2)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


@functools.cache
@torch.inference_mode(False)  # the cached matrix may later meet a gradient
def _resizing(
    old: int, new: int, mode: str, below: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The (new, old) matrix that resizes one axis: what interpolation makes of the identity.

    It antialiases where `new` is less than `below` times `old`.
    """
    exact = dtype if torch.compiler.is_compiling() else torch.float64  # ONNX resizes no doubles
    identity = torch.eye(old, dtype=exact)[None, None]
    resized = functools.partial(F.interpolate, identity, (new, old), mode=mode)
    matrix = resized(antialias=below == math.inf)[0, 0]
    if 0 < below < math.inf:  # by a tensor, since an exported graph learns `new` only as it runs
        is_small = torch.arange(new)[-1:] + 1 < below * old
        matrix = torch.where(is_small, resized(antialias=True)[0, 0], matrix)
    return matrix.to(device, dtype)
