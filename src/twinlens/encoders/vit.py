"""Vision transformers: timm's own layers, with masked patches removed before they cost anything."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import GELU, Attention, Mlp
from timm.models.vision_transformer import Block, global_pool_nlc
from torch import Tensor, nn

from twinlens.encoders.encoder import Encoder, Trunk
from twinlens.encoders.spec import Pooling

# Plain products hold a matrix of every pair. With AMX the fused kernel wins from far fewer tokens.
_MOST_PLAIN_TOKENS = 512 if torch.cpu._is_amx_tile_supported() else 2048


class VitEncoder(Encoder):
    @property
    def width(self) -> int:
        return self.backbone.num_features * (2 if self.spec.pooling == "cls+mean" else 1)

    @property
    def patch_size(self) -> int:
        return self.backbone.patch_embed.patch_size[0]

    @property
    def depth(self) -> int:
        return len(self.backbone.blocks)

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        return _features(self.backbone, self.tokens(images, keep), self.spec.pooling)

    def split(self, top_blocks: int) -> tuple[Trunk, nn.Module]:
        first = self.depth - top_blocks
        return functools.partial(self._trunk, first), VitTop(self, first)

    def _trunk(self, blocks: int, images: Tensor, keep: Tensor | None = None) -> Tensor:
        return self.backbone.blocks[:blocks](self.tokens(images, keep))

    @property
    def patch_step(self) -> int:
        return self.patch_size

    def patches(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        vit, tokens, after = self.backbone, self.tokens(images), {}
        grid = images.shape[2] // self.patch_size, images.shape[3] // self.patch_size
        for level, block in enumerate(list(vit.blocks)[: max(levels)], start=1):
            tokens = block(tokens)
            if level in levels:
                after[level] = vit.norm(tokens[:, vit.num_prefix_tokens :]).unflatten(1, grid)
        return [after[level] for level in levels]

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        vit, tokens = self.backbone, self._trunk(self.depth, images)
        patches = vit.norm(tokens[:, vit.num_prefix_tokens :])
        rows = images.shape[2] // self.patch_size
        return _pooled(vit, tokens, self.spec.pooling), patches.unflatten(1, (rows, -1))

    def tokens(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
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

        prefix = [token for token in (vit.cls_token, vit.reg_token) if token is not None]
        if vit.pos_embed is not None:
            placed = 0 if vit.no_embed_class else vit.num_prefix_tokens
            positions = self._positions(vit.pos_embed[0, placed:], rows, columns)
            tokens = tokens + (positions if keep is None else F.embedding(keep, positions))
            if placed:
                prefix = [torch.cat(prefix, dim=1) + vit.pos_embed[:, :placed]]
        prefix = [token.expand(tokens.shape[0], -1, -1) for token in prefix]
        return vit.norm_pre(vit.pos_drop(torch.cat([*prefix, tokens], dim=1)))

    def _positions(self, table: Tensor, rows: int, columns: int) -> Tensor:
        """The position table, resized bicubically to (rows · columns, d), as two small products."""
        old_rows, old_columns = self.backbone.patch_embed.grid_size
        if not isinstance(rows, torch.SymInt) and (rows, columns) == (old_rows, old_columns):
            return table
        resizing = (self.spec.antialias_positions, table.dtype, table.device)
        # An exporter traces with placeholder tensors, which must not enter the cache.
        bicubic = _bicubic.__wrapped__ if torch.compiler.is_compiling() else _bicubic
        with torch.autocast(table.device.type, enabled=False):
            grid = bicubic(old_rows, rows, *resizing) @ table.reshape(old_rows, -1)
            grid = bicubic(old_columns, columns, *resizing) @ grid.reshape(rows, old_columns, -1)
        return grid.flatten(0, 1)


class VitTop(nn.Module):
    """The last blocks and the pooling, under the names that timm gives them."""

    def __init__(self, encoder: VitEncoder, first: int) -> None:
        super().__init__()
        vit = encoder.backbone
        self.blocks = nn.Sequential(*list(vit.blocks)[first:])
        self.norm, self.attn_pool, self.fc_norm = vit.norm, vit.attn_pool, vit.fc_norm
        self.global_pool, self.num_prefix_tokens = vit.global_pool, vit.num_prefix_tokens
        self.pool_include_prefix = vit.pool_include_prefix
        self.pooling, self.width = encoder.spec.pooling, encoder.width

    def forward(self, tokens: Tensor, keep: Tensor | None = None) -> Tensor:
        return _features(self, tokens, self.pooling)


def _features(vit: Any, tokens: Tensor, pooling: Pooling) -> Tensor:
    """Run the blocks of a timm ViT or a VitTop, and pool."""
    reads_class_token_only = pooling in ("cls", "cls-prenorm") and vit.global_pool == "token"
    for number, block in enumerate(vit.blocks, start=1):
        is_last = reads_class_token_only and number == len(vit.blocks)
        tokens = _class_token_through(block, tokens) if is_last else block(tokens)
    return _pooled(vit, tokens, pooling)


def _pooled(vit: Any, tokens: Tensor, pooling: Pooling) -> Tensor:
    if pooling != "cls-prenorm":
        tokens = vit.norm(tokens)
    patches = tokens[:, vit.num_prefix_tokens :]
    if pooling == "mean":
        return patches.mean(dim=1)
    if vit.attn_pool is not None:
        pooled = vit.attn_pool(tokens if vit.pool_include_prefix else patches)
    else:
        pooled = global_pool_nlc(
            tokens, vit.global_pool, vit.num_prefix_tokens, vit.pool_include_prefix
        )
    pooled = vit.fc_norm(pooled)
    return torch.cat([pooled, patches.mean(dim=1)], dim=1) if pooling == "cls+mean" else pooled


def _class_token_through(block: Any, tokens: Tensor) -> Tensor:
    """The block's output for the class token alone, (n, 1, d), at a quarter of the cost."""
    if hasattr(block, "heads"):  # a frozen block
        return block(tokens, queries=1)
    if not is_plain(block):
        return block(tokens)
    mixed = attend(block.attn.qkv(block.norm1(tokens)), block.attn.num_heads, queries=1)
    token = tokens[:, :1] + block.drop_path1(block.ls1(block.attn.proj(mixed)))
    return token + block.drop_path2(block.ls2(block.mlp(block.norm2(token))))


@functools.cache
@torch.inference_mode(False)  # the cached matrix may later meet a gradient
def _bicubic(
    old: int, new: int, antialias: bool, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The (new, old) matrix that resizes one axis: what interpolation makes of the identity."""
    exact = dtype if torch.compiler.is_compiling() else torch.float64  # ONNX resizes no doubles
    identity = torch.eye(old, dtype=exact)[None, None]
    matrix = F.interpolate(identity, (new, old), mode="bicubic", antialias=antialias)[0, 0]
    return matrix.to(device, dtype)


def attend(qkv: Tensor, heads: int, queries: int | None = None) -> Tensor:
    """(n, tokens, 3d) to (n, queries, d), for the first `queries` tokens or for all."""
    q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
    q = q[:, :, :queries]
    if fused_attention_is_slow(qkv.device, qkv.dtype) and q.shape[2] <= _MOST_PLAIN_TOKENS:
        mixed = (q * q.shape[-1] ** -0.5 @ k.transpose(2, 3)).softmax(dim=-1) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v)
    return mixed.transpose(1, 2).flatten(2)


def fused_attention_is_slow(device: torch.device, dtype: torch.dtype) -> bool:
    """On a CPU in bf16, the fused kernel takes 3 to 7 times as long as two plain products."""
    return device.type == "cpu" and dtype in (torch.bfloat16, torch.float16)


def choose_attention(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Point timm's own attention layers at the faster kernel."""
    for layer in module.modules():
        if isinstance(layer, Attention):
            layer.fused_attn = not fused_attention_is_slow(device, dtype)  # type: ignore[misc]


def is_plain(block: nn.Module) -> bool:
    """Whether this is the standard pre-norm block, which the shortcuts here reproduce."""
    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    attention = block.attn
    extras = (attention.q_norm, attention.norm, block.mlp.norm, getattr(attention, "gate", None))
    return (
        all(extra is None or isinstance(extra, nn.Identity) for extra in extras)
        and isinstance(block.norm1, nn.LayerNorm)
        and attention.attn_drop.p == attention.proj_drop.p == 0
    )


def is_standard(block: Any) -> bool:
    """Plain, and with the exact GELU."""
    has_gelu = is_plain(block) and isinstance(block.mlp.act, GELU | nn.GELU)
    return has_gelu and getattr(block.mlp.act, "approximate", "none") == "none"
