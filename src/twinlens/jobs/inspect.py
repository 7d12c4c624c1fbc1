"""`twinlens inspect`: what twinlens sees, without training."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from twinlens.core.settings.inspect import InspectSettings
from twinlens.core.settings.reading import parse_bands, parse_value_range
from twinlens.core.settings.values import as_paths
from twinlens.core.system import console
from twinlens.core.system.console import format_duration
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageRef, ImageSet, Skipped, storage_position
from twinlens.data.images.decoders import BandsNeeded, UnreadableImage
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import band_count
from twinlens.data.images.survey import pages_notices, survey
from twinlens.data.tables.labels import Labels, read_labels
from twinlens.data.tables.slips import doubts, slips
from twinlens.data.tables.tags import names_in
from twinlens.errors import InputError
from twinlens.training.adapt.budget import forecasts

_LISTED = 20
_IMAGES_PER_TASK = 16
_JPEG_SMALLEST = 8.0


class _Facts(NamedTuple):
    image: ImageRef
    format: str
    bits: int
    bands: int
    size: tuple[int, int]  # upright
    more_pages: bool


def run(settings: InspectSettings) -> dict[str, Any]:
    """The object that --json prints."""
    parse_bands(settings.bands), parse_value_range(settings.value_range)
    found = find_images(as_paths(settings.images), settings)
    labels, examples = None, list[ImageRef]()
    if settings.labels is not None:
        read_rows = read_labels(
            Path(settings.labels), found, settings, tags=settings.tags, refuse=False
        )
        labels, examples = _labels(read_rows, found, settings), [e.image for e in read_rows.items]
    surveyed, notices, lenient = None, [], dataclasses.replace(settings, strict=False)
    try:
        surveyed = survey(found.images, lenient, examples=examples)
    except BandsNeeded as error:
        notices = [str(error)]
    except InputError:
        pass  # each image is listed, with its reason
    census = _census(found.images, settings, surveyed.shown if surveyed else None) + found.skipped
    read = [each for each in census if isinstance(each, _Facts)]
    readable = sorted((each.image for each in read), key=lambda image: image.name)
    skipped = sorted((e for e in census if isinstance(e, Skipped)), key=lambda each: each.name)
    if skipped and settings.strict:
        raise skipped[0].refusal()
    value_range, costs = None, []
    if surveyed:
        value_range, notices = surveyed.shown.value_range, surveyed.notices
        costs = forecasts(len(readable), surveyed.seconds_per_image)
    return {
        "images": len(readable),
        "skipped": len(skipped),
        "unreadable": [{"path": each.name, "reason": each.reason} for each in skipped],
        "formats": _tally(each.format for each in read),
        "bit_depths": _tally(each.bits for each in read),
        "bands": _tally(each.bands for each in read),
        "sizes": _sizes(each.size for each in read),
        "value_range": value_range and list(value_range),
        "labels": labels,
        "estimates": [dataclasses.asdict(each) for each in costs],
        "notices": notices + pages_notices([each.image.name for each in read if each.more_pages]),
    }


def describe(settings: InspectSettings, result: Mapping[str, Any]) -> str:
    if settings.json:
        return json.dumps(result, indent=2).replace("\x7f", "\\u007f")  # a control character too
    lines = [f"Images      {result['images']:,} readable, {result['skipped']:,} unreadable"]
    if sizes := result["sizes"]:
        spread = [f"{name} {size[0]}x{size[1]}" for name, size in sizes.items()]
        same = sizes["smallest"] == sizes["largest"]
        lines += [
            f"Sizes       {spread[1].replace('median', 'all') if same else ', '.join(spread)} px",
            f"Formats     {_counts(result['formats'])}",
            f"Bit depths  {_counts(result['bit_depths'])}",
            f"Bands       {_counts(result['bands'])}",
        ]
    lines += _section("Unreadable", [f"{e['path']}: {e['reason']}" for e in result["unreadable"]])
    notices = result["notices"]
    if labels := result["labels"]:
        classes = [f"{count:>7,}  {name}" for name, count in labels["classes"].items()]
        outside = f", {labels['outside']:,} outside IMAGES" if labels["outside"] else ""
        groups = f", {labels['groups']:,} groups" if labels["groups"] else ""
        kinds = console.counted(len(classes), "class")
        title = f"Labels: {labels['count']:,} images in {kinds}{groups}{outside}"
        lines += _section(title, classes, most=100)
        lines += _section("Faults in the labels", labels["problems"])
        notices = notices + labels["notices"]
    lines += _section("Notices", notices)
    costs = [
        f"at {each['size']:>3} px: {format_duration(each['prepare_seconds'])} to prepare, "
        f"{format_duration(each['pass_seconds'])} for one pass of the encoder, "
        f"{each['disk_bytes'] / 1e6:,.0f} MB of disk"
        for each in result["estimates"]
    ]
    title = (
        "Estimate for fit on this CPU, with the small encoder (two passes or more, and training)"
    )
    lines += _section(title, costs)
    return "\n".join(lines)


def _census(
    images: Sequence[ImageRef], settings: InspectSettings, shown: Preprocessing | None
) -> list[_Facts | Skipped]:
    """Decodes each image, since a header does not show that a file is cut short."""
    bands, census = parse_bands(settings.bands), []

    def facts_of(image: ImageRef) -> _Facts | Skipped:
        try:
            with named_errors(image):
                got = decode_source(image, settings.max_pixels, lambda *_: _JPEG_SMALLEST, bands)
                if shown and shown.value_range:  # which may not fit it
                    with suppress(BandsNeeded):  # that has a notice
                        shown.render(got)
        except UnreadableImage as error:
            return Skipped(image.name, error.reason)
        return _Facts(
            image, got.format, got.bits, band_count(got), got.upright_size, got.more_pages
        )

    tasks = in_tasks(sorted(images, key=storage_position), _IMAGES_PER_TASK)
    with console.progress("Reading images", len(images)) as bar:
        for some in map_in_threads(lambda task: [*map(facts_of, task)], tasks):
            census += some
            bar.advance(len(some))
    return census


def _tally(values: Iterable[object]) -> dict[str, int]:
    return dict(Counter(map(str, values)).most_common())


def _labels(labels: Labels, found: ImageSet, settings: InspectSettings) -> dict[str, Any]:
    classes = Counter(name for item in labels.items for name in names_in(item.label, settings.tags))
    inside = {image.place for image in found.images}
    labels.problems += (
        [] if settings.as_written else slips([*classes.elements()], tags=settings.tags)
    )
    if len(classes) == 1 and not settings.tags:
        labels.notices.append("There is only one class, and a classifier needs two or more.")
    return {
        "count": len(labels.items),
        "classes": dict(sorted(classes.items())),
        "groups": len({item.group for item in labels.items} - {None}),
        "outside": sum(item.image.place not in inside for item in labels.items),
        "unmatched": [dataclasses.asdict(each) for each in labels.unmatched],
        "problems": labels.problems,
        "notices": labels.notices + labels.warnings + doubts(classes, classes, settings.tags),
    }


def _sizes(sizes: Iterable[tuple[int, int]]) -> dict[str, list[int]] | None:
    """Width and height of the images with the fewest, the median and the most pixels."""
    by_area = sorted((width * height, width, height) for width, height in sizes)
    if not by_area:
        return None
    chosen = by_area[0], by_area[(len(by_area) - 1) // 2], by_area[-1]
    return {n: list(s[1:]) for n, s in zip(("smallest", "median", "largest"), chosen, strict=True)}


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _section(title: str, entries: Sequence[str], most: int = _LISTED) -> list[str]:
    more = [f"and {len(entries) - most:,} more; --json lists all"] if len(entries) > most else []
    return ["", title, *(f"  {entry}" for entry in [*entries[:most], *more])] if entries else []
