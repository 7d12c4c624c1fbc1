"""A timm backbone as a function from images to features."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from twinlens.encoders.spec import EncoderSpec, Pooling
from twinlens.errors import InputError

Trunk = Callable[..., Tensor]  # of images and, optionally, `keep`


class Encoder(nn.Module):
    """Images (n, 3, h, w) in [0, 1] to features (n, width).

    This class serves any timm model. The subclasses for ViTs and ResNets also know their blocks.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, backbone: nn.Module, spec: EncoderSpec) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.spec = spec
        device = next(backbone.parameters()).device
        for name, colour in (("pixel_mean", spec.mean), ("pixel_std", spec.std)):
            values = torch.tensor(colour, device=device).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    @property
    def width(self) -> int:
        return getattr(self.backbone, "head_hidden_size", self.backbone.num_features)

    @property
    def patch_size(self) -> int | None:
        """The side of a token in pixels, or None if tokens cannot be dropped."""
        return None

    @property
    def size_step(self) -> int:
        """Input sides should be multiples of this."""
        patch = getattr(getattr(self.backbone, "patch_embed", None), "patch_size", (1,))
        return patch if isinstance(patch, int) else patch[0]

    @property
    def depth(self) -> int:
        """The number of blocks that `split` can hand to the top."""
        return 1

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        """The kinds of features that it can give, the widest last."""
        return ("cls",)

    def require_pooling(self, pooling: Pooling) -> None:
        if pooling not in self.poolings:
            raise InputError(
                f"--features chooses among a ViT's tokens, and {self.spec.architecture} has no "
                f"{pooling}. Leave it out, or give {' or '.join(self.poolings)}."
            )

    def with_spec(self, **changes: Any) -> Self:
        """The same weights, shared, with another pooling, normalisation or description."""
        changed = type(self)(self.backbone, dataclasses.replace(self.spec, **changes))
        changed.training = self.training
        return changed

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        """`keep` (n, k) lists each image's kept patches, row-major; the rest cost nothing."""
        return self.backbone(self.normalise(images, keep))

    @property
    def patch_step(self) -> int:
        """Pixels from one of `patches` to the next."""
        raise InputError(
            f"{self.spec.architecture} cannot show where things are in an image. "
            "Give a ViT, such as DINOv2 or DINOv3, or a ResNet as --encoder."
        )

    def patches(self, images: Tensor, levels: Sequence[int]) -> list[Tensor]:
        """(n, rows, columns, d) after each of these blocks, counted from 1. Later ones are not run.

        The images' sides are multiples of `patch_step`.
        """
        raise NotImplementedError

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the same pass's last patches (n, rows, columns, d) in their space."""
        raise NotImplementedError

    @property
    def takes_any_size(self) -> bool:
        """Plain ViTs and ResNets do. Other families may take one side, or nothing small."""
        return type(self) is not Encoder

    def takes(self, size: int) -> bool:
        if self.takes_any_size:
            return True
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()(self.pixel_mean.expand(1, 3, size, size))
        except (AssertionError, RuntimeError, ValueError):
            return False
        finally:
            self.train(was_training)
        return True

    def require_size(self, size: int) -> None:
        if not self.takes(size):
            raise InputError(
                f"{self.spec.architecture} cannot take views of {size} px. Give another --size, "
                f"such as {self.spec.size}, or a ResNet or plain ViT as the encoder."
            )

    def split(self, top_blocks: int) -> tuple[Trunk, nn.Module]:
        """A trunk, and a top with `.width`, that share this encoder's weights and compose to it."""
        return (lambda images, keep=None: images), self

    def normalise(self, images: Tensor, keep: Tensor | None) -> Tensor:
        if keep is not None and self.patch_size is None:
            raise InputError(
                f"{self.spec.architecture} has no tokens to mask. "
                "Use a plain ViT, or set the mask ratio to 0."
            )
        return (images - self.pixel_mean) / self.pixel_std
