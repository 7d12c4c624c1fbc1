"""The sizes that an encoder can work at, and whether one holds the images' detail."""

from collections.abc import Sequence

from twinlens.encoders.encoder import Encoder

_PATCHES_A_SIDE = (5, 7, 9, 12)  # fewer than 5 was clearly worse
_LOSES_DETAIL = 2  # images shrunk by this factor or more get a word about it


def size_ladder(encoder: Encoder) -> list[int]:
    """From the smallest size that works to the one that the encoder was made for."""
    step = encoder.size_step if encoder.size_step > 1 else 16
    native = max(encoder.spec.size // encoder.size_step, 1) * encoder.size_step
    smaller = (n * step for n in _PATCHES_A_SIDE if n * step < native)
    return [*filter(encoder.takes, smaller), native]


def lost_detail_text(image_size: Sequence[int], size: int) -> str | None:
    width, height = image_size
    if max(width, height) < _LOSES_DETAIL * size:
        return None
    return (
        f"The images are about {width}×{height} px, and are shrunk to {size} px and described as "
        "a whole, so small details are lost. If the classes turn on those, raise --size, or read "
        "large images in pieces with --tile."
    )
