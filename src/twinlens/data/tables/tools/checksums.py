"""An image's checksum, in a form that comes back from every labelling tool.

Of an uploaded tag, CVAT keeps only the label and the number of its group, which has 31 bits. Its
own numbers count up from the highest in use, so these are large, and end in 000.
"""

import re

from twinlens.data.datasets.sources import ImageRef


def checksum_of(image: ImageRef) -> str:
    return f"1{image.checksum % 1_000_000:06d}000"


def checksum_in(value: object) -> str:
    """Or "" for any other value."""
    return found[1] if (found := re.fullmatch(r"(1[0-9]{6}000)(\.0)?", str(value))) else ""
