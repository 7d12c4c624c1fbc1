"""The looks of a run's images: to describe them for its model, and to compare new ones."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import Kept
from twinlens.core.system import storage
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.images.parallel import in_tasks
from twinlens.errors import InputError
from twinlens.model.measures import MEASURES
from twinlens.model.model import Model, reader_of
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.reading import TokenFiles
from twinlens.model.population import FEWEST_DESCRIBED, Comparison, Population
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.model.store import read_model
from twinlens.runs.fit_run import FitRun

_MOST_DESCRIBED = 600


def described_images(run: FitRun) -> list[ImageRef]:
    """A sample that stays much the same as the run grows. Up to half of it are examples, or a rare
    class might have no image in it. An audit speaks only for the run's own images."""
    left_out = {*run.said.test, *(image.key for image in run.unlike_images)}

    def drawn(images: Sequence[ImageRef], count: int) -> list[ImageRef]:
        usable = (each for each in images if each.key not in left_out)
        return sorted(usable, key=lambda each: zlib.crc32(ascii(each.key).encode()))[:count]

    embedded = [each.image for each in run.said.known if run.manifest.id_of(each.image) is not None]
    if run.said.audit:
        embedded = [each for each in embedded if each.key in run.manifest.own_id]
    examples = drawn(embedded, _MOST_DESCRIBED // 2)
    left_out |= {each.key for each in examples}
    return examples + drawn(run.manifest.distinct, _MOST_DESCRIBED - len(examples))


def population_of(
    run: FitRun, kept: Kept, model: Model, reading: ReadingSettings
) -> Population | None:
    """`model` has the `kept` encoders. The run keeps what had to be read from the files."""
    images, head = described_images(run), model.head
    cut = (head.layout, head.levels, kept) if isinstance(head, PatchHead) else None
    maker, stored = (
        repr((model.branches[0].preprocessing, cut)),
        storage.read_cache(run.folder.looks),
    )
    is_fresh = stored.get("maker") == maker
    known = dict(zip(stored["keys"].tolist(), stored["looks"], strict=True)) if is_fresh else {}
    known = {each.key: known[each.key] for each in images if each.key in known}
    if new := [each for each in images if each.key not in known and is_intact(each)]:
        known |= _read(run, model, new, replace(reading, strict=False), room=0)
        run.folder.work.mkdir(exist_ok=True)
        storage.write_arrays(run.folder.looks, maker=maker, keys=[*known], looks=[*known.values()])
    if len(known) >= FEWEST_DESCRIBED:
        images = [each for each in images if each.key in known]
    else:  # the files are gone, and only the embeddings can be described
        images = [each for each in images if each.key in run.manifest.own_id]
        known = {each.key: np.full(len(MEASURES), np.nan, np.float32) for each in images}
    is_enough = len(images) >= FEWEST_DESCRIBED
    return Population.of(_whole(run, kept, images, known)) if is_enough else None


def compared(
    run: FitRun, images: Sequence[ImageRef], reading: ReadingSettings
) -> Comparison | None:
    """New images, which the run has embedded, with those that it had."""
    kept, head = run.record.kept, None
    with suppress(InputError):  # its model is about to be replaced, and need not be there
        head = read_model(run.folder.model).head
    model, room = run.model(kept, head), run.record.given.cache_gb * 1e9
    if (population := population_of(run, kept, model, reading)) is None:
        return None
    known = _read(run, model, images, replace(reading, strict=True), room)
    looks = (_whole(run, kept, some, known) for some in in_tasks(images, _MOST_DESCRIBED))
    return population.compare(np.vstack([*map(population.deviations, looks)]))


def _read(
    run: FitRun, model: Model, images: Sequence[ImageRef], reading: ReadingSettings, room: float
) -> dict[str, np.ndarray]:
    """By key. `room` is the bytes of patch tokens that the run may gain."""
    reader = reader_of(model, replace(reading, bands=None, value_range=None))
    found = reader.looks(model.head, images, TokenFiles(run.folder.patches, room))
    return {images[at].key: look for at, look in found.items()}


def _whole(
    run: FitRun, kept: Kept, images: Sequence[ImageRef], known: dict[str, np.ndarray]
) -> np.ndarray:
    """With the run's embeddings, where only the measures were read."""
    looks = np.array([known[each.key] for each in images])
    if looks.shape[1] > len(MEASURES):
        return looks
    ids = np.array([*map(run.manifest.id_of, images)])
    return np.hstack([looks, *(run.embeddings(name).read(ids) for name in ENCODERS_OF[kept])])
