"""The errors that reach the user as one message, without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class TwinlensError(Exception):
    """A job could not finish. The message gives the cause and the remedy. Exit status 1."""


class InputError(TwinlensError):
    """The input or the call is wrong. The message gives the cause and the remedy. Exit status 2."""


def nearest_name_hint(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest known name; empty if none is."""
    closest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {closest[0]}?" if closest else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the {module} package. Install twinlens with its '{extra}' extra: "
            f'pip install ".[{extra}]" in a clone.'
        ) from error
