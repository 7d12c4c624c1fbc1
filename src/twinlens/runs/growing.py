"""Taking new images into a finished run.

They enter the manifest as outside images, which are embedded a part at a time. One last write makes
them the run's own, so a killed command keeps its work and shows none of it.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.data.cache.fingerprints import checksums_of
from twinlens.data.cache.thumbnails import SIDE, encode_thumbnail
from twinlens.data.datasets.discovery import relative_name
from twinlens.data.datasets.sources import ImageRef, ImageSet, Skipped
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.preprocessing import load_shown, skipping
from twinlens.runs.fit_run import FitRun
from twinlens.runs.manifest import Entry

_SAVED_EVERY = 512  # images


@dataclass
class Arrivals:
    new: dict[ImageRef, int] = field(default_factory=dict)  # with their checksums
    moved: dict[int, Entry] = field(default_factory=dict)  # by id
    changed: list[str] = field(default_factory=list)  # names of the run's, with other contents
    known: int = 0
    skipped: list[Skipped] = field(default_factory=list)


class _Seen(NamedTuple):
    entry: Entry
    thumbnail: bytes


def sort_arrivals(run: FitRun, found: ImageSet) -> Arrivals:
    """The run has an image if it has that file, or one with the same file name and bytes."""

    def named(name: str) -> str:
        return relative_name(os.path.join(found.root, name), run.record.root)  # noqa: PTH118

    entries, id_of = run.manifest.entries, run.manifest.own_id
    by_name = {entries[at].image.name: at for at in run.manifest.own_ids}
    by_contents = {(_file_name(name), entries[at].checksum): at for name, at in by_name.items()}
    unsure = [
        replace(image, name=named(image.name))
        for image in found.images
        if image.key not in id_of or entries[id_of[image.key]].image.stamp != image.stamp
    ]
    arrivals = Arrivals(skipped=[replace(each, name=named(each.name)) for each in found.skipped])
    for image, checksum in zip(unsure, checksums_of(unsure), strict=True):
        at = id_of.get(image.key, by_name.get(image.name))
        if at is not None:
            arrivals.changed += [image.name] * (entries[at].checksum not in (0, checksum))
        elif not checksum or (at := by_contents.get((_file_name(image.name), checksum))) is None:
            arrivals.new[image] = checksum
        elif not os.path.exists((own := entries[at].image).path):  # noqa: PTH110
            arrivals.moved[at] = entries[at]._replace(image=replace(image, name=own.name))
    arrivals.known = len(found.images) - len(arrivals.new)
    return arrivals


def embed_arrivals(run: FitRun, arrivals: Arrivals, reading: ReadingSettings) -> dict[int, Entry]:
    """The readable ones' entries by id, for `take_in`. The others join `arrivals.skipped`."""
    added: dict[int, Entry] = {}
    thumbnails: dict[int, bytes] = {}
    if not arrivals.new:
        return added
    with console.progress("Embedding the new images", len(arrivals.new)) as bar:
        for part in in_tasks(list(arrivals.new), _SAVED_EVERY):
            looks = _look_at(run, part, reading)
            arrivals.skipped += [each for each in looks if isinstance(each, Skipped)]
            seen = [each for each in looks if isinstance(each, _Seen)]
            images = [each.entry.image for each in seen]
            ids = run.manifest.add(images, run.folder.manifest)
            for encoder in run.record.encoders if seen else ():
                found = run.embed(encoder, images, replace(reading, strict=True), quietly=True)
                with run.embeddings(encoder.name) as stored:
                    stored.put(dict(zip(ids, found.embeddings, strict=True)))
            for at, (entry, thumbnail) in zip(ids, seen, strict=True):
                added[at] = entry._replace(checksum=arrivals.new[entry.image])
                thumbnails[at] = thumbnail
            bar.advance(len(part))
    if thumbnails:
        run.add_thumbnails(thumbnails)
    return added


def take_in(run: FitRun, entries: dict[int, Entry]) -> None:
    manifest = run.manifest.with_entries(entries)
    manifest.write(run.folder.manifest)
    run.manifest = manifest
    vars(run).pop("labels", None)  # which name the images as they were


def _look_at(
    run: FitRun, images: Sequence[ImageRef], reading: ReadingSettings
) -> list[_Seen | Skipped]:
    way = replace(run.start.preprocessing, size=SIDE, resize="pad")

    def look(image: ImageRef) -> _Seen | Skipped:
        found = skipping(lambda source: load_shown(source, way, reading, way.shrink), reading)(
            image
        )
        if isinstance(found, Skipped):
            return found
        return _Seen(Entry(image, "added", 0, *found[1]), encode_thumbnail(found[0]))

    return list(map_in_threads(look, images))


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]
