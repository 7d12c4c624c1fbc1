"""`twinlens inspect`: what twinlens sees, without training."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from twinlens.core.settings.inspect import InspectSettings
from twinlens.core.settings.reading import parse_bands, parse_value_range
from twinlens.core.settings.values import PathLike, as_paths
from twinlens.core.system.console import format_duration
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.census import Census, take_census
from twinlens.data.images.survey import pages_notices, survey
from twinlens.data.tables.labels import examine_labels
from twinlens.data.tables.tags import names_in
from twinlens.errors import InputError
from twinlens.training.adapt.costs import forecasts

_LISTED = 20


def run(settings: InspectSettings) -> dict[str, Any]:
    """The object that --json prints."""
    parse_bands(settings.bands), parse_value_range(settings.value_range)
    found = find_images(as_paths(settings.images), settings)
    labels = None if settings.labels is None else _labels(settings.labels, found, settings)
    census = take_census(found.images, settings)
    skipped = sorted([*found.skipped, *census.skipped], key=lambda each: each.name)
    if skipped and settings.strict:
        raise skipped[0].refusal()
    value_range, notices, costs = None, [], []
    if census.readable:
        try:
            surveyed = survey(census.readable, settings)
            value_range, notices = surveyed.shown.value_range, surveyed.notices
            costs = forecasts(len(census.readable), surveyed.seconds_per_image)
        except InputError as bands_needed:
            notices = [str(bands_needed)]
    return {
        "images": len(census.readable),
        "skipped": len(skipped),
        "unreadable": [{"path": each.name, "reason": each.reason} for each in skipped],
        "formats": dict(census.formats.most_common()),
        "bit_depths": {str(bits): count for bits, count in census.bit_depths.most_common()},
        "bands": {str(bands): count for bands, count in census.band_counts.most_common()},
        "sizes": _sizes(census),
        "value_range": value_range and list(value_range),
        "labels": labels,
        "estimates": [dataclasses.asdict(each) for each in costs],
        "notices": notices + pages_notices(census.with_more_pages),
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
        title = f"Labels: {labels['count']:,} images in {len(classes):,} classes{groups}{outside}"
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
    lines += _section("Estimate for fit on this CPU (two passes or more, and training)", costs)
    return "\n".join(lines)


def _labels(source: PathLike, found: ImageSet, settings: InspectSettings) -> dict[str, Any]:
    labels = examine_labels(Path(source), found, settings, tags=settings.tags)
    classes = Counter(name for item in labels.items for name in names_in(item.label, settings.tags))
    inside = {image.key for image in found.images}
    if len(classes) == 1 and not settings.tags:
        labels.notices.append("There is only one class, and a classifier needs two or more.")
    return {
        "count": len(labels.items),
        "classes": dict(sorted(classes.items())),
        "groups": len({item.group for item in labels.items} - {None}),
        "outside": sum(item.image.key not in inside for item in labels.items),
        "unmatched": [dataclasses.asdict(each) for each in labels.unmatched],
        "problems": labels.problems,
        "notices": labels.notices + labels.warnings,
    }


def _sizes(census: Census) -> dict[str, list[int]] | None:
    """Width and height of the images with the fewest, the median and the most pixels."""
    by_area = sorted((width * height, width, height) for width, height in census.sizes.elements())
    if not by_area:
        return None
    chosen = by_area[0], by_area[(len(by_area) - 1) // 2], by_area[-1]
    return {n: list(s[1:]) for n, s in zip(("smallest", "median", "largest"), chosen, strict=True)}


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _section(title: str, entries: Sequence[str], most: int = _LISTED) -> list[str]:
    more = [f"and {len(entries) - most:,} more; --json lists all"] if len(entries) > most else []
    return ["", title, *(f"  {entry}" for entry in [*entries[:most], *more])] if entries else []
