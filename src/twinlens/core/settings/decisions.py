"""The flags that turn predictions into decisions."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from twinlens.core.settings.values import LabelSource, is_empty, one_word
from twinlens.errors import InputError

Rate = Annotated[float | str, one_word("RATE")]
Recalls = Annotated[
    str | Sequence[str] | Mapping[str, float], one_word("CLASS=RATE...", several=True)
]
_OFF = "off"
_FINEST = 1e-4  # proving that takes 30,000 audited images


@dataclass(frozen=True, kw_only=True)
class DecisionFlags:
    audit: LabelSource | None = None
    """The table of suggest --audit, filled in, or any other uniformly random sample of the run's
    images. It gives the unbiased accuracy and shares, and the two promises rest on it."""
    drop_audit: bool = False
    """Set the run's audit aside, as when the classes have come to mean something else."""
    max_error: Rate | None = None
    """Mark images for review, so that the others are wrong at most this often, such as 0.02.
    The run keeps it, until it is given as off."""
    recall: Recalls | None = None
    """Find at least this share of a class, a tag or anomalous, such as crack=0.95. The run keeps
    it, until it is given as crack=off. Of several, the first has the first choice."""

    def check_decisions(self) -> None:
        if is_empty(self.audit):
            raise InputError("--audit is empty. Give a path, or leave the flag out.")
        if self.audit is not None and self.drop_audit:
            raise InputError("--audit and --drop-audit contradict each other. Give one of them.")
        _ = self.wanted_error(None), self.wanted_recalls()

    def wanted_error(self, so_far: float | None) -> float | None:
        return so_far if self.max_error is None else _rate(self.max_error, "--max-error", 0.02)

    def wanted_recalls(self) -> dict[str, float | None]:
        """None turns one off."""
        given = self.recall
        if given is None:
            return {}
        if isinstance(given, Mapping):
            pairs: list[tuple[object, object]] = list(given.items())
        else:
            words = given if isinstance(given, list | tuple) else [given]
            pairs = [(name, rate) for name, _, rate in (str(w).rpartition("=") for w in words)]
        if not pairs or any(name == "" for name, _ in pairs):
            raise InputError("--recall takes a class and a share. Write it as --recall crack=0.95.")
        return {str(name): _rate(rate, f"--recall for {name}", 0.95) for name, rate in pairs}


def _rate(given: object, flag: str, example: float) -> float | None:
    text = str(given).strip().casefold()
    if text == _OFF:
        return None
    number = re.fullmatch(r"(\d*[.,]?\d+(?:e-\d+)?) ?(%?)", text, re.ASCII)
    rate = float(number[1].replace(",", ".")) / (100 if number[2] else 1) if number else math.nan
    if not _FINEST <= round(rate, 12) <= 1 - _FINEST:
        raise InputError(
            f"{flag} is {given}. Give a share above 0 and below 1, such as {example} or "
            f"{example:.0%}; no audit can prove 0 or 1. The word {_OFF} turns it off."
        )
    return round(rate, 12)
