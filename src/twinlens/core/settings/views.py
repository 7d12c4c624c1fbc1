"""How an image becomes the views that a method compares."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from twinlens.errors import InputError

_PROBABILITIES = (
    "flip",
    "vertical_flip",
    "quarter_turns",
    "jitter_probability",
    "grey",
    "blur",
    "solarise",
)


@dataclass(frozen=True)
class View:
    """One kind of view. `View(size)` alone is the whole image, squeezed to a square."""

    size: int
    """Side in pixels."""
    _: KW_ONLY
    count: int = 1
    """Views of this kind per image. They share one tensor: row v·B + i is view v of image i."""
    crop_area: tuple[float, float] = (1.0, 1.0)
    """Range of the crop's share of the image. (1, 1) takes the whole image."""
    crop_aspect: tuple[float, float] = (3 / 4, 4 / 3)
    """Range of the crop's width over its height."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """How the crop is resized."""
    antialias: bool = True
    """Filter as Pillow does when a crop shrinks. Without it, views are cheaper."""
    flip: float = 0.0
    """Probability of swapping left and right."""
    vertical_flip: float = 0.0
    """Probability of swapping top and bottom."""
    quarter_turns: bool = False
    """Turn by 0, 90, 180 or 270 degrees, each as likely."""
    jitter: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """Strengths for brightness, contrast, saturation and hue, applied in random order."""
    jitter_probability: float = 1.0
    """Probability of any jitter."""
    additive_brightness: bool = False
    """Add to the brightness, as BYOL does, instead of multiplying it."""
    grey: float = 0.0
    """Probability of dropping the colour."""
    grey_first: bool = False
    """Drop the colour before the jitter, as InstDisc and MoCo v1 do."""
    blur: float = 0.0
    """Probability of a Gaussian blur."""
    blur_sigma: tuple[float, float] = (0.1, 2.0)
    """Range of the blur's standard deviation, in pixels of the view."""
    solarise: float = 0.0
    """Probability of inverting every value from one half up."""
    mask_ratio: float = 0.0
    """Share of the patches that are dropped. Needs a vision transformer."""
    shares: Literal["nothing", "crop", "all"] = "nothing"
    """What it takes from the first view of the same image: the crop and flips, or the colour
    changes too. Its size and its mask stay its own. MSN's Table 9 tries both."""

    def __post_init__(self) -> None:
        for name in ("size", "count"):
            self._require(name, getattr(self, name) >= 1, "1 or more")
        for name in _PROBABILITIES:
            self._require(name, 0 <= getattr(self, name) <= 1, "a probability from 0 to 1")
        for name in ("crop_area", "crop_aspect", "blur_sigma"):
            low, high = getattr(self, name)
            self._require(name, 0 < low <= high, "two numbers above 0, the smaller first")
        self._require("crop_area", self.crop_area[1] <= 1, "shares of at most 1")
        self._require("mask_ratio", 0 <= self.mask_ratio < 1, "a share from 0 to under 1")
        in_range = min(self.jitter) >= 0 and self.jitter[3] <= 0.5
        self._require("jitter", in_range, "four strengths of 0 or more, the last at most 0.5")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InputError(f"A view's {name} is {getattr(self, name)}. Give {wanted}.")
