"""Finding an image under the address or the new name that a labelling tool gave it."""

import re
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from twinlens.data.datasets.sources import ImageRef, ImageSet
from twinlens.data.datasets.text import composed
from twinlens.data.tables.matching import Matcher

UPLOAD_PREFIX = re.compile(r"(?:.*/)?(?:[0-9a-f]{8}-)(?=[^/]+$)")  # Label Studio's
_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=([^&]*)")
_ADDRESS = re.compile(r"(?:https?|s3|gs|azure-blob)://[^/]*(/[^?]*)|(/data/upload/.*)")
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$")  # a_jpg.rf.HASH.jpg was a.jpg


class ToolPaths:
    def __init__(self, matcher: Matcher, images: ImageSet | None) -> None:
        self._matcher, self._images = matcher, images.images if images else []

    def find(self, written: str) -> list[ImageRef]:
        """As `Matcher.find`, which comes first."""
        find, path = self._matcher.find, written
        if found := find(written):
            return found
        if address := _LOCAL_FILE.search(written) or _ADDRESS.match(written):
            path = unquote(address[address.lastindex or 1], errors="surrogateescape").lstrip("/")
            if found := find(path) or find(f"/{path}"):
                return found
        if renamed := _ROBOFLOW.search(path):
            return self._by_letters.get(_letters(renamed[1]), [])
        name, is_upload = UPLOAD_PREFIX.subn("", path, 1)
        return (find(name) or self._by_letters.get(_letters(name), [])) if is_upload else []

    def namesakes(self, written: str) -> list[ImageRef]:
        """The images that were added from a folder of their own, under this path."""
        added = self._by_letters.get(_letters(written.rpartition("/")[2]), [])
        return [i for i in added if i.name.startswith("../") and i.name.endswith(f"/{written}")]

    @cached_property
    def _by_letters(self) -> dict[str, list[ImageRef]]:
        """Uploading replaces or drops a name's spaces and punctuation."""
        index = defaultdict(list)
        for image in self._images:
            index[_letters(image.name.rpartition("/")[2])].append(image)
        return index


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", composed(name).casefold())
