"""The verbs, and how a verb's settings class becomes a Python function.

Verb `name` is the class `NameSettings` in `settings/name.py`, and the functions `run(settings)`
and, if the command line should print something, `describe(settings, result)` in `jobs/name.py`.
"""

import dataclasses
import functools
import importlib
import inspect
import typing
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, ParamSpec, TypeVar

from twinlens.errors import InputError, nearest_name_hint

VERBS = (
    "demo",
    "fit",
    "refit",
    "predict",
    "embed",
    "pretrain",
    "recipes",
    "evaluate",
    "suggest",
    "label",
    "similar",
    "duplicates",
    "export",
    "inspect",
)

Arguments = ParamSpec("Arguments")
Settings = TypeVar("Settings")
Result = TypeVar("Result")


def settings_class(verb: str) -> type:
    module = importlib.import_module(f"twinlens.settings.{verb}")
    return getattr(module, f"{verb.capitalize()}Settings")


def job(verb: str) -> ModuleType:
    return importlib.import_module(f"twinlens.jobs.{verb}")


def as_function(
    settings: Callable[Arguments, Settings], run: Callable[[Settings], Result]
) -> Callable[Arguments, Result]:
    """A function whose arguments, defaults and help are those of the settings class."""
    signature = inspect.signature(settings)
    name = run.__module__.rpartition(".")[2]

    @functools.wraps(run)
    def verb(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for key in kwargs.keys() - signature.parameters.keys():
            hint = nearest_name_hint(key, signature.parameters)
            raise InputError(f"{name} has no setting {key}.{hint}")
        chosen = settings(*args, **kwargs)
        _check_choices(chosen)
        return run(chosen)

    verb.__name__ = verb.__qualname__ = name
    verb.__module__ = "twinlens"
    verb.__doc__ = settings.__doc__
    verb.__signature__ = signature.replace(  # type: ignore[attr-defined]
        return_annotation=inspect.signature(run).return_annotation
    )
    return verb


def _check_choices(settings: Any) -> None:
    """Refuse what the command line would: a value that is none of a field's choices."""
    hints = typing.get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        hint, value = hints[field.name], getattr(settings, field.name)
        options = [hint] if typing.get_origin(hint) is Literal else typing.get_args(hint)
        options = [option for option in options if option is not type(None)]
        if value is None or not options:
            continue
        if all(typing.get_origin(option) is Literal for option in options):
            choices = [choice for option in options for choice in typing.get_args(option)]
            if value not in choices:
                listed = ", ".join(map(str, choices))
                raise InputError(f"{field.name} is {value!r}. Choose one of {listed}.")
