"""Whether a finished run sees its images large enough for its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system import storage
from twinlens.data.tables.labels import LabelledImage
from twinlens.runs.fit_run import FitRun
from twinlens.training.adapt import resolution
from twinlens.training.adapt.resolution import Trial

# Labelled images, up to the encoder's own size and beyond it: a few seconds on a CPU.
_TRIED_ON, _TRIED_ON_BEYOND = 64, 32


@dataclass(frozen=True)
class Detail:
    image_size: tuple[int, int] | None
    text: str | None = None
    larger: int | None = None  # a size that does clearly better, if one was found


def judge_detail(run: FitRun, labels: Sequence[LabelledImage], reading: ReadingSettings) -> Detail:
    """Reads a few labelled images again if they hold more than the run saw, and are still there."""
    size = max(run.plan.start_size, run.plan.size)
    reading = replace(reading, strict=False)
    if (typical := run.typical_size(reading)) is None:
        return Detail(None)
    if run.plan.tile:
        return Detail(typical)
    as_it_is = Detail(typical, resolution.lost_detail_text(typical, size))
    if not labels or resolution.holds_detail(size, max(typical)):
        return as_it_is

    def present(items: list[LabelledImage]) -> Trial:
        images = [item.image for item in items]
        found = (run.embed(e, images, reading).embeddings for e in (run.adapted, run.start) if e)
        return max((Trial.of(each, items) for each in found), key=lambda trial: trial.accuracy)

    encoder = run.model_of(run.start).encoder
    sizes = [each for each in resolution.sizes_with_detail(encoder, max(typical)) if each > size]
    if not sizes:
        return as_it_is
    # Straight to the encoder's own size, and from there one step at a time.
    native = resolution.size_ladder(encoder)[-1]
    larger = max((each for each in sizes if each <= native), default=sizes[0])
    sample = resolution.trial_sample(labels, _TRIED_ON if larger <= native else _TRIED_ON_BEYOND)
    if not sample or not present(sample).has_room:
        return as_it_is
    ids = run.manifest.add([item.image for item in sample])
    embedded = _embedded_at(larger, run, ids, reading)
    readable = [item for item, each in zip(sample, ids, strict=True) if each in embedded]
    if 2 * len(readable) <= len(sample):
        return as_it_is
    features = np.array([embedded[each] for each in ids if each in embedded])
    before, after = present(readable), Trial.of(features, readable)
    if not after.clearly_beats(before):
        return as_it_is
    text = (
        f"A larger size does clearly better: in a quick trial on {len(readable)} labelled "
        f"images, {after.accuracy:.0%} at {larger} px against {before.accuracy:.0%} now."
    )
    return Detail(typical, text, larger)


def _embedded_at(
    size: int, run: FitRun, ids: list[int], reading: ReadingSettings
) -> dict[int, np.ndarray]:
    """The starting encoder's embeddings by id. They are cached, for the next refit's trial."""
    stored = storage.read_cache(path := run.folder.embeddings / f"trial-{size}-px.npz")
    known = dict(zip(stored.get("ids", ()), stored.get("embeddings", ()), strict=True))
    if new := [each for each in ids if each not in known]:
        enlarged = replace(run.start.preprocessing, size=size)
        model = run.model_of(replace(run.start, preprocessing=enlarged))
        images = [run.manifest.entries[each].image for each in new]
        found = model.apply(images, reading, f"Trying {size} px")
        known.update(zip((new[at] for at in found.positions), found.embeddings, strict=True))
        storage.write_arrays(path, ids=list(known), embeddings=list(known.values()))
    return known
