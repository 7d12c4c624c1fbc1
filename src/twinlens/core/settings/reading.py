"""How images and tables are read. Every verb that reads them inherits these settings."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from tyro.conf import DisallowNone

from twinlens.core.settings.values import one_word
from twinlens.errors import InputError

MAX_PIXELS = 300_000_000

ValueRangeFlag = Annotated[str | Sequence[float], one_word("LOW,HIGH")]


@dataclass(frozen=True, kw_only=True)
class ReadingSettings:
    bands: str | None = None
    """Which bands of a multi-band image to show as red, green and blue, counted from 1: 4,3,2.
    One number shows that band as grey."""
    value_range: ValueRangeFlag | None = None
    """The values that are black and white in 16-bit and float images, such as 0,3000. The default
    is the model's, or else is chosen from the images."""
    strict: bool = False
    """Stop at an unreadable image instead of skipping it."""
    as_written: bool = False
    """Take every label as a name, even one that looks like a slip: todo, Red beside red, or a
    measurement. A run needs it only for names that are new to it."""
    max_pixels: int = MAX_PIXELS
    """Refuse an image with more pixels than this."""
    max_table_mb: int = 256
    """Refuse a labels table or a list of images larger than this many megabytes."""
    max_depth: int = 64
    """Refuse folders nested deeper than this."""


@dataclass(frozen=True, kw_only=True)
class ReportingSettings(ReadingSettings):
    """Of the verbs that write a run's report."""

    private_report: DisallowNone[bool | None] = None
    """Leave every picture and path out of report.html. The run remembers it, until you give
    --no-private-report."""


def parse_bands(bands: str | int | Sequence[int] | None) -> tuple[int, ...] | None:
    """Band numbers, counted from 1, from text such as "4,3,2" or from the numbers themselves."""
    if bands is None:
        return None
    text = str(bands) if isinstance(bands, str | int) else ",".join(map(str, bands))
    words = re.split(r"[,\s]+", text.strip())
    if len(words) > 3 or not all(re.fullmatch("[1-9][0-9]{0,4}", word) for word in words):
        raise InputError(
            f"--bands {text} does not name one to three bands. "
            "Count from 1 and separate with commas, as in --bands 4,3,2."
        )
    return tuple(map(int, words))


def parse_value_range(given: str | Sequence[float] | None) -> tuple[float, float] | None:
    """From text such as "0,3000", or from the two numbers."""
    if given is None:
        return None
    try:
        low, high = map(
            float, re.split(r"[,\s]+", given.strip()) if isinstance(given, str) else given
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise InputError(
            f"--value-range {given} is no range. Give two numbers, with low below high, as in "
            "--value-range 0,3000."
        )
    return low, high
