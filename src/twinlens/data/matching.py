"""Which image a path in a table means."""

import re
from urllib.parse import unquote

from twinlens.data.text import trimmed


def plain_path(written: str) -> str:
    """A path as typed or pasted, with "/" and without quotation marks or "file://"."""
    path = trimmed(written)
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if path.lower().startswith("file://"):
        path = re.sub(r"^(?:localhost)?(?:/(?=[A-Za-z]:))?", "", unquote(path[7:]))
    return path.replace("\\", "/")
