"""Keeping losses out of half precision, where logits over a small temperature overflow."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def in_full_precision(loss: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `loss` without autocast, on float32 copies of its half-precision arguments."""

    @functools.wraps(loss)
    def widened(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor))
        with torch.autocast(next(tensors).device.type, enabled=False):
            return loss(*map(_widen, args), **{key: _widen(value) for key, value in kwargs.items()})

    return widened


def _widen(value: Any) -> Any:
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value
