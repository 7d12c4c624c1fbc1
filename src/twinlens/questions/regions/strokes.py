"""Marks that are painted on the page, a stroke at a time."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from twinlens.data.marks.marks import UNMARKED, Legend, Marks, counts_of, joined_legend

# Each stroke asks these of every marked image again.
numbers_of = lru_cache(2)(Marks.numbers)


@lru_cache(1024)
def _numbers_in(marks: Marks) -> np.ndarray:
    return np.flatnonzero(counts_of(numbers_of(marks)))


def images_by_class(marks: Sequence[Marks]) -> Counter[str]:
    """How many of them show each class of their legends."""
    legend, tables = joined_legend(marks)
    shown = Counter(
        number
        for own, table in zip(marks, tables, strict=True)
        for number in set(table[_numbers_in(own)].tolist())
    )
    return Counter({each.name: shown[each.number] for each in legend})


def painted(
    marks: Marks | None,
    size: tuple[int, int],
    legend: Legend,
    number: int,
    path: np.ndarray,
    width: float,
) -> Marks | None:
    """With a round brush along the `path` (n, 2), and under that `legend`, which has the earlier
    classes too. UNMARKED erases. None if nothing is left."""
    picture = Image.new("L", size, UNMARKED)
    if marks is not None:
        table = joined_legend([Marks(legend, b""), marks])[1][1]
        picture = Image.fromarray(numbers_of(marks)).point(table.tolist())
    draw, places = ImageDraw.Draw(picture), np.floor(path).astype(int).tolist()
    reach = round(max(width - 1, 0) / 2)
    draw.line([*map(tuple, places)], number, 2 * reach + 1)
    for x, y in places:
        draw.ellipse((x - reach, y - reach, x + reach, y + reach), number)
        draw.point((x, y), number)
    is_empty = picture.getextrema() == (UNMARKED, UNMARKED)
    return None if is_empty else Marks.of(legend, np.asarray(picture))
