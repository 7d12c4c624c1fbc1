"""Transformer blocks: which ones the shortcuts reproduce, and the attention that those share."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention, Mlp, apply_rot_embed_cat
from timm.models.eva import EvaAttention, EvaBlock
from timm.models.vision_transformer import Block
from torch import Tensor, nn

# Plain products hold a matrix of every pair. With AMX the fused kernel wins from far fewer tokens.
_MOST_PLAIN_TOKENS = 512 if torch.cpu._is_amx_tile_supported() else 2048


def is_plain(block: Any) -> bool:
    """Whether this is the standard pre-norm block, or DINOv3's, which adds rotary positions."""
    attention = getattr(block, "attn", None)
    kinds = type(block), type(attention), type(getattr(block, "mlp", None))
    is_dinov3 = kinds == (EvaBlock, EvaAttention, Mlp) and block.attn.rotate_half
    if not is_dinov3 and kinds != (Block, Attention, Mlp):
        return False
    extras = (block.attn.q_norm, block.attn.norm, block.mlp.norm, getattr(attention, "gate", None))
    return (
        all(extra is None or isinstance(extra, nn.Identity) for extra in extras)
        and isinstance(block.norm1, nn.LayerNorm)
        and block.attn.qkv is not None
        and block.attn.attn_drop.p == block.attn.proj_drop.p == 0
    )


def qkv_bias(attention: Any) -> Tensor | None:
    if getattr(attention, "q_bias", None) is None:
        return attention.qkv.bias
    return torch.cat([attention.q_bias, attention.k_bias, attention.v_bias])


def bias_that_matters(attention: Any) -> Tensor | None:
    """Without the keys', which softmax cancels unless positions turn them. Training lets it drift
    so far that, in half precision, it would round away what tells the keys apart."""
    bias = qkv_bias(attention)
    if bias is None or isinstance(attention, EvaAttention):
        return bias
    queries, keys, values = bias.chunk(3)
    return torch.cat([queries, torch.zeros_like(keys), values])


def layer_scale(block: Any, branch: int) -> Tensor | None:
    """The gains of a plain block's first or second branch."""
    if type(block) is EvaBlock:
        return getattr(block, f"gamma_{branch}")
    return getattr(getattr(block, f"ls{branch}"), "gamma", None)


def class_token_through(block: Any, tokens: Tensor, **rope: Tensor) -> Tensor:
    """The block's output for the class token alone, (n, 1, d), at a quarter of the cost."""
    if hasattr(block, "heads"):  # a frozen block
        return block(tokens, queries=1, **rope)
    if not is_plain(block):
        return block(tokens, **rope)

    def scaled(branch: int, change: Tensor) -> Tensor:
        gain = layer_scale(block, branch)
        return change if gain is None else change * gain

    qkv = F.linear(block.norm1(tokens), block.attn.qkv.weight, qkv_bias(block.attn))
    mixed = attend(qkv, block.attn.num_heads, queries=1, **rope)
    token = tokens[:, :1] + block.drop_path1(scaled(1, block.attn.proj(mixed)))
    return token + block.drop_path2(scaled(2, block.mlp(block.norm2(token))))


def attend(
    qkv: Tensor, heads: int, queries: int | None = None, rope: Tensor | None = None
) -> Tensor:
    """(n, tokens, 3d) to (n, queries, d), for the first `queries` tokens or for all.

    `rope` (..., patches, 2d / heads) holds the sines and cosines that turn the last tokens.
    """
    q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
    if rope is not None:
        q, k = _turned(q, rope), _turned(k, rope)
    q = q[:, :, :queries]
    if fused_attention_is_slow(qkv.device, qkv.dtype) and q.shape[2] <= _MOST_PLAIN_TOKENS:
        mixed = (q * q.shape[-1] ** -0.5 @ k.transpose(2, 3)).softmax(dim=-1) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v)
    return mixed.transpose(1, 2).flatten(2)


def _turned(heads: Tensor, rope: Tensor) -> Tensor:
    first = heads.shape[2] - rope.shape[-2]
    patches = apply_rot_embed_cat(heads[:, :, first:], rope, half=True)
    return torch.cat([heads[:, :, :first], patches.to(heads.dtype)], dim=2)


def fused_attention_is_slow(device: torch.device, dtype: torch.dtype) -> bool:
    """On a CPU in bf16, the fused kernel takes 3 to 7 times as long as two plain products."""
    return device.type == "cpu" and dtype in (torch.bfloat16, torch.float16)


def choose_attention(module: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Point timm's own attention layers at the faster kernel."""
    for layer in module.modules():
        if isinstance(layer, Attention | EvaAttention):
            layer.fused_attn = not fused_attention_is_slow(device, dtype)  # type: ignore[misc]
