"""Reading every image once, to count what a set holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from twinlens.core.settings.reading import ReadingSettings, parse_bands
from twinlens.core.system import console
from twinlens.data.datasets.sources import ImageRef, Skipped, storage_position
from twinlens.data.images.decoded import UnreadableImage
from twinlens.data.images.parallel import in_tasks, map_in_threads
from twinlens.data.images.reading import decode_source, named_errors
from twinlens.data.images.rendering import band_count

_IMAGES_PER_TASK = 16
_JPEG_SMALLEST = 8.0

_Facts = tuple[str, int, int, tuple[int, int], bool]


@dataclass
class Census:
    readable: list[ImageRef] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)
    bit_depths: Counter[int] = field(default_factory=Counter)
    band_counts: Counter[int] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Upright width and height."""
    with_more_pages: list[str] = field(default_factory=list)


def take_census(images: Sequence[ImageRef], reading: ReadingSettings) -> Census:
    """Decodes each image, since a header does not show that a file is cut short."""

    bands = parse_bands(reading.bands)

    def facts_of(image: ImageRef) -> _Facts | Skipped:
        try:
            with named_errors(image):
                decoded = decode_source(image, reading.max_pixels, lambda *_: _JPEG_SMALLEST, bands)
        except UnreadableImage as error:
            return Skipped(image.name, error.reason)
        return (
            decoded.format,
            decoded.bits,
            band_count(decoded),
            decoded.upright_size,
            decoded.more_pages,
        )

    census = Census()
    tasks = in_tasks(sorted(images, key=storage_position), _IMAGES_PER_TASK)
    with console.progress("Reading images", len(images)) as bar:
        for results in map_in_threads(lambda task: [(i, facts_of(i)) for i in task], tasks):
            for image, facts in results:
                if isinstance(facts, Skipped):
                    census.skipped.append(facts)
                    continue
                census.readable.append(image)
                census.formats[facts[0]] += 1
                census.bit_depths[facts[1]] += 1
                census.band_counts[facts[2]] += 1
                census.sizes[facts[3]] += 1
                census.with_more_pages += [image.name] * facts[4]
            bar.advance(len(results))
    census.readable.sort(key=lambda image: image.name)
    return census
