"""The settings of `demo`."""

from dataclasses import dataclass
from typing import Literal

from twinlens.core.settings.values import DEFAULT_ENCODER, Duration, PathLike


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    """Run the main job on example images, which need no download.

    Writes the images and a few examples, runs fit, and prints how it does on test images.
    """

    out: PathLike = "twinlens-demo"
    """The run folder to write. The images go into its folder digits, fabric, cells or plates."""
    question: Literal["classes", "defects", "regions", "objects"] = "classes"
    """The classes of scikit-learn's handwritten digits, the defects in drawn fabric, the
    regions of drawn cells, or the colonies on drawn plates."""
    time: Duration | None = None
    """Time for fit, with classes. The default is 100s, or longer on a machine that needs it."""
    encoder: PathLike = DEFAULT_ENCODER
    """The encoder to start from."""
    overwrite: bool = False
    """Start again in a folder that holds a run."""
