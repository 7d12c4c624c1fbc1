"""The settings of `label`."""

from dataclasses import KW_ONLY, dataclass

from tyro.conf import Positional

from twinlens.core.settings.reading import ReportingSettings
from twinlens.core.settings.values import PathLike
from twinlens.errors import InputError


@dataclass(frozen=True)
class LabelSettings(ReportingSettings):
    """Give examples in the browser: label images, paint regions, or click objects.

    On a run without examples, it first asks what you want to do. Every answer is saved at once in
    the run. Ctrl-C stops the page, and rewrites the model, the predictions and the report.
    """

    run: Positional[PathLike]
    """A folder that fit wrote."""
    _: KW_ONLY
    audit: bool = False
    """Label the random sample of suggest --audit instead, or a new one, with no guesses shown.
    The answers go to audit.csv in the run."""
    port: int = 0
    """The port on 127.0.0.1 to listen on. 0 takes any free one."""

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise InputError(f"--port is {self.port}. Give 1 to 65535, or 0 for any free port.")
