"""The questions that a run can be asked. Each is a folder in `twinlens/questions`."""

import importlib
from types import ModuleType
from typing import Literal

from twinlens.errors import InputError

QUESTIONS = ["defects", "regions", "tags", "classes"]
"""The first whose examples are given is asked. Without any examples, it is the last."""


def question_module(name: str, part: Literal["question", "head"]) -> ModuleType:
    """A model needs only the head, which loads far less than the rest."""
    if name not in QUESTIONS:
        raise InputError(f"This twinlens cannot answer the question {name!r}. Upgrade twinlens.")
    return importlib.import_module(f"twinlens.questions.{name}.{part}")
