"""The papers' augmentations, for 224 px and for CIFAR's 32 px."""

from dataclasses import replace

from twinlens.core.settings.views import View

MOCO_V1 = View(
    224, crop_area=(0.2, 1.0), flip=0.5, jitter=(0.4, 0.4, 0.4, 0.4), grey=0.2, grey_first=True
)
MOCO_V2 = View(
    224,
    crop_area=(0.2, 1.0),
    flip=0.5,
    jitter=(0.4, 0.4, 0.4, 0.1),
    jitter_probability=0.8,
    grey=0.2,
    blur=0.5,
)
SIMCLR = replace(
    MOCO_V2, crop_area=(0.08, 1.0), interpolation="bicubic", jitter=(0.8, 0.8, 0.8, 0.2)
)


def moco_v3(smallest_crop: float) -> tuple[View, ...]:
    """BYOL's two unlike views: the first always blurred, the second at times solarised."""
    view = replace(MOCO_V2, crop_area=(smallest_crop, 1.0), jitter=(0.4, 0.4, 0.2, 0.1))
    return replace(view, blur=1.0), replace(view, blur=0.1, solarise=0.2)


BYOL = tuple(
    replace(view, interpolation="bicubic", additive_brightness=True) for view in moco_v3(0.08)
)


def msn(mask_ratio: float) -> tuple[View, ...]:
    """The target, one randomly masked anchor and ten focal anchors."""
    whole = replace(MOCO_V2, crop_area=(0.3, 1.0))
    focal = replace(MOCO_V2, size=96, count=10, crop_area=(0.05, 0.3))
    return whole, replace(whole, mask_ratio=mask_ratio), focal


def for_cifar(*views: View) -> tuple[View, ...]:
    return tuple(replace(view, size=32, blur=0.0) for view in views)


# Focal crops are larger and fewer than on ImageNet: 5% of a CIFAR image is 7 px a side.
MSN_CIFAR = (
    *for_cifar(*msn(0.3)[:2]),
    replace(MOCO_V2, size=16, count=4, crop_area=(0.15, 0.4), blur=0.0),
)
