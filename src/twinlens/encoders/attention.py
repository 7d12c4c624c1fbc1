"""Self-attention, by the kernel that suits the device and the number format."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import GELU, Attention, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

# Plain products hold a matrix of every pair. With AMX the fused kernel wins from far fewer tokens.
_MOST_PLAIN_TOKENS = 512 if torch.cpu._is_amx_tile_supported() else 2048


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
