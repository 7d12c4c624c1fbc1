"""Taking new images into a finished run.

They enter the manifest as outside images, which are embedded a part at a time. They become the
run's own together with its results, so a killed command keeps its work and shows none of it.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import console
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.cache.stores import THUMBNAIL_SIDE, thumbnails_of
from twinlens.data.datasets.discovery import relative_name
from twinlens.data.datasets.sources import ImageRef, ImageSet, Skipped, identified, is_intact
from twinlens.data.images.parallel import in_tasks
from twinlens.data.images.workers import map_in_workers, reading_alone
from twinlens.runs.audit_draws import drawn_again
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.manifest import Entry
from twinlens.runs.said import EDIT, Put, Replace

_SAVED_EVERY, _SAVED_EVERY_ON_CUDA = 512, 8192  # images: a few seconds' work
_IMAGES_PER_TASK = 8


@dataclass
class Arrivals:
    new: list[ImageRef] = field(default_factory=list)
    moved: dict[int, Entry] = field(default_factory=dict)  # by id
    replacing: dict[str, int] = field(default_factory=dict)  # by a new one's name: its file's id
    known: int = 0
    skipped: list[Skipped] = field(default_factory=list)


def sort_arrivals(run: FitRun, found: ImageSet) -> Arrivals:
    """The run has a file if it has one with the same file name and contents."""

    def named(name: str) -> str:
        return relative_name(os.path.join(found.root, name), run.manifest.root)  # noqa: PTH118

    entries, by_name = run.manifest.entries, run.manifest.by_name
    id_of = {entries[at].image.place: at for at in run.manifest.own_ids}
    alike = {(_file_name(name), entries[at].checksum): at for name, at in by_name.items()}
    unsure = [
        replace(image, name=named(image.name))
        for image in found.images
        if image.place not in id_of or entries[id_of[image.place]].image.stamp != image.stamp
    ]
    arrivals = Arrivals(skipped=[replace(each, name=named(each.name)) for each in found.skipped])
    for image in identified(unsure):
        at = id_of.get(image.place)
        if at is None or not entries[at].image.agrees_with(image):
            at = alike.get((_file_name(image.name), image.checksum), by_name.get(image.name))
        if at is None or not (own := entries[at].image).agrees_with(image):
            copied = run.manifest.known(image)  # of which the run may know only the checksum
            arrivals.new.append(
                replace(image, contents=(copied or image).contents or image.contents)
            )
        elif (own.place, own.member) != (image.place, image.member) and not is_intact(own):
            moved = replace(image, name=own.name, contents=own.contents)
            arrivals.moved[at] = entries[at]._replace(image=moved)
    for image in arrivals.new:  # which may have the place or the name of one of the run's
        if (at := id_of.get(image.place, by_name.get(image.name))) is None:
            continue
        if is_intact(own := arrivals.moved.get(at, entries[at]).image):
            elsewhere = replace(own, name=relative_name(own.place, run.manifest.root))
            arrivals.moved[at] = entries[at]._replace(image=elsewhere)
        else:
            arrivals.replacing[image.name] = at
    arrivals.known = len(found.images) - len(arrivals.new)
    return arrivals


def embed_arrivals(run: FitRun, arrivals: Arrivals, reading: ReadingSettings) -> dict[int, Entry]:
    """The readable ones' entries by id, for `take_in`. The others join `arrivals.skipped`."""
    added: dict[int, Entry] = {}
    thumbnails: dict[int, bytes] = {}
    if not arrivals.new:
        return added
    way = replace(run.way_of(run.start), size=THUMBNAIL_SIDE, resize="pad")
    look = partial(thumbnails_of, way, reading_alone(reading))
    at_once = _SAVED_EVERY_ON_CUDA if choose_hardware().device.type == "cuda" else _SAVED_EVERY
    with console.progress("Embedding the new images", len(arrivals.new)) as bar:
        for part in in_tasks(_ids_of_files(run, arrivals.new).items(), at_once):
            images = [image for _, image in part]
            looks = map_in_workers(look, in_tasks(images, _IMAGES_PER_TASK), images)
            for (at, image), seen in zip(part, chain.from_iterable(looks), strict=True):
                if isinstance(seen, Skipped):
                    arrivals.skipped.append(seen)
                else:
                    thumbnails[at], added[at] = seen[0], Entry(image, "added", *seen[1])
            readable = {at: image for at, image in part if at in added}
            for encoder in run.record.encoders if readable else ():
                strictly = replace(reading, strict=True)
                found = run.embed(encoder, list(readable.values()), strictly, quietly=True)
                with run.embeddings(encoder.name) as stored:
                    stored.put(dict(zip(readable, found.embeddings, strict=True)))
            bar.advance(len(part))
    if thumbnails:
        run.add_thumbnails(thumbnails)
    return added


def take_in(run: FitRun, arrivals: Arrivals, added: dict[int, Entry]) -> None:
    """In memory. What was said of a picture that no file of the run holds any more ends."""
    before = run.manifest
    ids = (arrivals.replacing.get(entry.image.name) for entry in added.values())
    replaced = {at: before.entries[at]._replace(is_replaced=True) for at in ids if at is not None}
    run.change_entries(added | arrivals.moved | replaced)
    gone, said = before.own_id.keys() - run.manifest.own_id.keys(), run.said
    if ended := [Example(e.image, None) for e in said.train if e.image.key in gone]:
        run.log.note(Put("teach", ended))
    if woken := [each for key, each in said.dormant.items() if key in run.manifest.own_id]:
        run.log.note(Put("teach", woken), origin=EDIT)
    if gone & said.test.keys():
        run.log.note(Replace("test", [e for key, e in said.test.items() if key not in gone]))
    new = [
        i for i in run.manifest.distinct if i.key not in before.own_id and i.key not in said.test
    ]
    is_random = said.drawn or not run.record.audit_seems_chosen
    if said.sample and is_random and (new or gone):
        earlier = len(before.own_id.keys() - {each.image.key for each in said.tested})
        run.log.note(drawn_again(said, earlier, new, gone))


def _ids_of_files(run: FitRun, images: Sequence[ImageRef]) -> dict[int, ImageRef]:
    """An entry for each, also for copies. An example, or a killed command, may have made it."""
    outside = enumerate(run.manifest.entries)
    id_of = {(e.image.place, e.image.key): at for at, e in outside if e.role == "outside"}
    new = [image for image in images if (image.place, image.key) not in id_of]
    ids = run.manifest.append(new, run.folder.manifest)
    id_of.update(zip(((image.place, image.key) for image in new), ids, strict=True))
    return {id_of[image.place, image.key]: image for image in images}


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]
