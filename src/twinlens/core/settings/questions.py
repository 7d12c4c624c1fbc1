"""The questions that a run can be asked, and the flags that ask them.

Each is a package: one in `twinlens/questions`, or any that has an entry point in the group
`twinlens.questions`. `questions/base.py` says what it holds.
"""

import importlib
from dataclasses import Field, field, fields
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, Literal

from twinlens.errors import InputError

DEFAULT_QUESTION, DEFECTS = "classes", "defects"
_BUILT_IN = DEFAULT_QUESTION, "tags", DEFECTS, "regions", "objects"


def example_flag(*, asks: str | None = None, needs: str | None = None, default: Any = None) -> Any:
    """A field that says where examples are, or how they are read.

    One that `asks` a question and `needs` no other flag is the source of that question's examples.
    """
    return field(default=default, metadata={"asks": asks, "needs": needs})


def example_flags(settings: Any) -> list[Field[Any]]:
    return [each for each in fields(settings) if "asks" in each.metadata]


def question_module(name: str, part: Literal["flags", "question", "head"]) -> ModuleType:
    """A model needs only the head, and the command's help only the flags, which load far less."""
    if (
        package := f"twinlens.questions.{name}" if name in _BUILT_IN else _added().get(name)
    ) is None:
        raise InputError(
            f"This twinlens cannot answer the question {name!r}. Upgrade twinlens, or install the "
            "package that adds it."
        )
    return importlib.import_module(f"{package}.{part}")


def added_flags() -> tuple[type, ...]:
    return tuple(question_module(name, "flags").Flags for name in _added())


@cache
def _added() -> dict[str, str]:
    return {each.name: each.value for each in entry_points(group="twinlens.questions")}
