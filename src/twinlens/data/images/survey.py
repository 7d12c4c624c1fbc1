"""A quick look at a sample of the images, for the choices that are made once for the set."""

import math
import statistics
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets import formats
from twinlens.data.datasets.sources import ImageRef
from twinlens.data.images import rendering
from twinlens.data.images.decoders import BandsNeeded, UnreadableImage
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.ranges import is_blank
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.spreads import Spread, common_range, known_values
from twinlens.errors import InputError

_FIRST_SAMPLE, _FIRST_SAMPLE_PIXELS = 9, 20_000_000
_SAMPLE_PER_SUFFIX, _MOST_SUFFIXES = 3, 8
# Deep images get a second, larger sample, from which their range is taken. It holds a plate of 96
# wells of 4 megapixels, so that the few controls are among them.
_RANGE_SAMPLE, _RANGE_SAMPLE_PIXELS = 1024, 410_000_000
_MOSTLY = 0.5
_TYPICAL = Preprocessing(size=112)


@dataclass(frozen=True)
class Survey:
    median_size: tuple[int, int]
    """Upright width and height."""
    shown: Preprocessing
    """The bands, range and alpha of the whole set. Its size and resizing are yet to be chosen."""
    seconds_per_image: float
    """To decode and resize one, on one core."""
    notices: list[str]
    with_more_pages: list[str]
    """The names of those that were seen."""


@dataclass(frozen=True)
class _Look:
    size: tuple[int, int]
    band_count: int
    spread: Spread | None
    opaque_share: float | None
    is_translucent: bool
    more_pages: bool
    checksum: int  # of the picture, shrunk
    is_blank: bool
    seconds: float


def survey(
    images: Sequence[ImageRef],
    reading: ReadingSettings,
    saved: Preprocessing | None = None,
    examples: Sequence[ImageRef] = (),
    is_taught: bool = False,
) -> Survey:
    """Look at evenly spaced images, and at some of every extension.

    What the flags, or else a model's `saved` preprocessing, have settled is not chosen again. A
    model that `is_taught` takes no range from them, or each answer would depend on the others.
    """
    asked = (saved or _TYPICAL).as_asked(reading)
    chooses_range = saved is None or not (asked.value_range or is_taught)
    looks: dict[ImageRef, _Look] = {}
    errors: dict[ImageRef, UnreadableImage] = {}

    def look_at(group: Sequence[ImageRef], count: int) -> list[_Look]:
        sample = _evenly_spaced(group, count)
        new = [image for image in sample if image not in looks and image not in errors]
        results = map_in_threads(lambda image: _look(image, asked.bands, reading), new)
        for image, result in zip(new, results, strict=True):
            if isinstance(result, _Look):
                looks[image] = result
            else:
                errors[image] = result
        return [looks[image] for image in sample if image in looks]

    typical = look_at(images, _FIRST_SAMPLE)
    if sum(math.prod(look.size) for look in typical) < _FIRST_SAMPLE_PIXELS:
        typical = look_at(images, 5 * _FIRST_SAMPLE)  # which includes the first ones
    by_suffix = defaultdict(list)
    for image in images:
        by_suffix[formats.suffix_of(image.name)].append(image)
    for group in sorted(by_suffix.values(), key=len, reverse=True)[:_MOST_SUFFIXES]:
        look_at(group, _SAMPLE_PER_SUFFIX)
        deep = [math.prod(look.size) for look in map(looks.get, group) if look and look.spread]
        if deep and chooses_range:
            look_at(group, min(_RANGE_SAMPLE, _RANGE_SAMPLE_PIXELS // max(deep)))

    need_bands = [error for error in errors.values() if isinstance(error, BandsNeeded)]
    if need_bands and len(need_bands) >= len(looks):
        raise need_bands[0]
    if errors and reading.strict:
        raise next(iter(errors.values()))
    typical = typical or look_at(images, _RANGE_SAMPLE) or list(looks.values())
    if not (seen := list(looks.values())):
        raise InputError(
            f"None of the {len(errors):,} images tried can be read. "
            f"{next(iter(errors.values()), '')} twinlens inspect lists the reason for each."
        )
    shown = _with_alpha(asked, seen)
    if chooses_range:
        shown = _with_range(shown, seen, examples, reading)
    for image, look in looks.items() if shown.alpha == "data" else ():
        if look.spread and look.band_count == 3 and look.opaque_share is not None:
            with named_errors(image):  # with its fourth band as data, it asks for --bands
                shown.render(decode_source(image, reading.max_pixels))
    return Survey(
        median_size=(
            statistics.median_low(look.size[0] for look in typical),
            statistics.median_low(look.size[1] for look in typical),
        ),
        shown=shown,
        # The slowest is left out: it has paid for importing a decoder.
        seconds_per_image=statistics.fmean(
            sorted(look.seconds for look in typical)[: max(len(typical) - 1, 1)]
        ),
        notices=[
            *_band_notices(seen, shown),
            *_range_notices(seen, shown, asked.value_range is not None),
            *([] if saved else _sameness_notices(seen)),
            *map(str, need_bands[:1]),
        ],
        with_more_pages=[image.name for image, look in looks.items() if look.more_pages],
    )


def _evenly_spaced(items: Sequence[ImageRef], count: int) -> list[ImageRef]:
    count = min(count, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def pages_notices(names: Sequence[str]) -> list[str]:
    """For the files that hold more than one picture."""
    return [
        f"Some files, such as {name}, hold several pages, planes or frames. Only the first is "
        "used; if a TIFF's pages are bands, choose them with --bands."
        for name in names[:1]
    ]


def _look(
    image: ImageRef, bands: tuple[int, ...] | None, reading: ReadingSettings
) -> _Look | UnreadableImage:
    started = time.thread_time()
    try:
        with named_errors(image):
            decoded = decode_source(image, reading.max_pixels, _TYPICAL.shrink, bands)
            pixels = _TYPICAL.apply(rendering.render(decoded, bands, None, "opacity"))
            seconds = time.thread_time() - started
            return _Look(
                decoded.upright_size,
                rendering.band_count(decoded),
                Spread.of(decoded, bands),
                rendering.opaque_share(decoded),
                rendering.is_translucent(decoded),
                decoded.more_pages,
                zlib.crc32(pixels.tobytes()),
                bool((pixels == pixels[0, 0]).all()),
                seconds,
            )
    except UnreadableImage as error:
        return error.with_traceback(None)


def _with_range(
    asked: Preprocessing, looks: list[_Look], examples: Sequence[ImageRef], reading: ReadingSettings
) -> Preprocessing:
    spreads = [look.spread for look in looks if look.spread]
    # A stray file among 8-bit ones sets no scale for those to come.
    is_stray = len(spreads) == 1 and len(looks) > _FIRST_SAMPLE and not asked.value_range
    if is_stray or not spreads:
        return asked
    most = _RANGE_SAMPLE_PIXELS // max(math.prod(look.size) for look in looks)
    sample = _evenly_spaced(examples, min(max(most, _FIRST_SAMPLE), _RANGE_SAMPLE))
    seen = map_in_threads(lambda image: _look(image, asked.bands, reading), sample)
    taught = [look.spread for look in seen if isinstance(look, _Look) and look.spread]
    if not examples:  # any of them may become one
        taught = [each for each in spreads if each.quantiles[0] < each.quantiles[-1]]
    shown = asked.value_range or common_range(spreads)
    return replace(asked, value_range=shown, known=known_values(shown, spreads, taught))


def _with_alpha(asked: Preprocessing, looks: list[_Look]) -> Preprocessing:
    shares = [look.opaque_share for look in looks if look.opaque_share is not None]
    if shares and asked.alpha == "auto" and asked.bands is None:
        is_opacity = np.median(shares) >= rendering.LEAST_OPAQUE
        asked = replace(asked, alpha="opacity" if is_opacity else "data")
    return asked


def _band_notices(looks: list[_Look], shown: Preprocessing) -> list[str]:
    notices, bands = [], shown.bands
    spelled = f"--bands {','.join(map(str, bands or ()))}"
    for count in sorted({look.band_count for look in looks}):
        if bands is None and count == 2:
            notices.append("Images with 2 bands are shown as red and green. --bands chooses.")
        elif bands is not None and count == 1 and max(bands) > 1:
            notices.append(f"Images with one band are shown as grey, whatever {spelled} says.")
        elif bands is not None and count > 1 and (unused := count - len(set(bands))) > 0:
            notices.append(f"Of {count} bands, {spelled} leaves {unused} unused.")
    if not any(look.is_translucent for look in looks):
        return notices
    if shown.alpha == "data":
        notices.append(
            "The last band is marked as alpha but is seldom opaque, so it is taken as data, such "
            "as near infrared, and is not used. --bands 4,1,2 would use it."
        )
    elif bands is not None and shown.alpha == "auto":
        notices.append(f"With {spelled}, a band that is marked as alpha makes nothing transparent.")
    else:
        notices.append(
            "Transparent parts are shown over white. If the alpha band is data, such as near "
            "infrared, give --bands 1,2,3."
        )
    return notices


def _range_notices(looks: list[_Look], shown: Preprocessing, is_given: bool) -> list[str]:
    spreads = [look.spread for look in looks if look.spread]
    if shown.value_range is None:
        alone = "Each 16-bit or float image is scaled on its own. --value-range sets one range."
        return [alone] * bool(spreads)
    black, white = shown.value_range
    if not spreads:
        return [f"These images have 8 bits, so the range {black:g} to {white:g} is not applied."]
    how = "" if is_given else ", one range for the whole set. --value-range sets another"
    notices = [
        f"16-bit and float images are scaled from {black:g} (black) to {white:g} (white){how}."
    ]
    quantiles = np.array([each.quantiles for each in spreads])
    if is_given and (outside := ((quantiles < black) | (quantiles > white)).mean()) > _MOSTLY:
        own = ",".join(f"{end:g}" for end in common_range(spreads))
        notices.append(
            f"Warning: {outside:.0%} of their values lie outside that range. If "
            f"these images are on another scale, give --value-range={own}."
        )
    elif lost := sum(is_blank(*each.lights(shown.value_range)[[0, -1]]) for each in spreads):
        notices.append(
            f"Warning: {lost:,} of {len(spreads):,} sampled images are all black or all white in "
            "that range. If they are on another scale, put them on one, or give --value-range."
        )
    return notices


def _sameness_notices(looks: list[_Look]) -> list[str]:
    # Alone, a flat deep image is shown mid-grey, so its values tell it from another.
    pictures = Counter((k.checksum, k.spread and k.spread.quantiles[-1]) for k in looks)
    blank, copies = sum(look.is_blank for look in looks), max(pictures.values())
    if blank > _MOSTLY * len(looks):
        found = f"{blank} of {len(looks)} sampled images are blank, in one flat colour"
    elif copies > max(_MOSTLY * len(looks), 1):
        found = f"{copies} of {len(looks)} sampled images are the same picture"
    else:
        return []
    return [f"Warning: {found}, so there is little to learn. Check how they were saved."]
