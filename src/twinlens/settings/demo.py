"""The settings of `demo`."""

from dataclasses import dataclass

from twinlens.settings.values import DEFAULT_ENCODER, Duration, PathLike


@dataclass(frozen=True, kw_only=True)
class DemoSettings:
    """Run the main job on handwritten digits, which need no download.

    Writes scikit-learn's digits as image files, hides all but a few labels, runs fit, and prints
    the accuracy before and after.
    """

    out: PathLike = "twinlens-demo"
    """The run folder to write. The digits go into its folder digits."""
    time: Duration | None = None
    """Time for fit. The default is 100s, or longer on a machine that needs it."""
    encoder: PathLike = DEFAULT_ENCODER
    """The encoder to start from."""
    overwrite: bool = False
    """Start again in a folder that holds a run."""
