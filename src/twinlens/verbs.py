"""The verbs, and how a verb's settings class becomes a Python function.

Verb `name` is the class `NameSettings` in `core/settings/name.py`, and in `jobs/name.py` the
functions `run(settings)` and, if the command line should print something,
`describe(settings, result)`.
"""

import importlib
import inspect
import os
import re
import textwrap
import typing
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, ParamSpec, TypeVar, cast

from twinlens.core.settings.explanations import explanations
from twinlens.errors import InputError, nearest_name_hint

VERBS = (
    "demo",
    "fit",
    "refit",
    "add",
    "predict",
    "embed",
    "pretrain",
    "recipes",
    "evaluate",
    "suggest",
    "label",
    "similar",
    "duplicates",
    "distill",
    "export",
    "inspect",
)

_WANTED = {"int": "a whole number", "float": "a number", "bool": "True or False"}

Arguments = ParamSpec("Arguments")
Settings = TypeVar("Settings")
Result = TypeVar("Result")


def settings_class(verb: str) -> type:
    module = importlib.import_module(f"twinlens.core.settings.{verb}")
    return getattr(module, f"{verb.capitalize()}Settings")


def job(verb: str) -> ModuleType:
    return importlib.import_module(f"twinlens.jobs.{verb}")


def as_function(
    settings: Callable[Arguments, Settings], run: Callable[[Settings], Result]
) -> Callable[Arguments, Result]:
    """A function whose arguments, defaults and help are those of the settings class."""
    name, hints = run.__module__.rpartition(".")[2], typing.get_type_hints(settings)
    declared, explained = inspect.signature(settings).parameters, explanations(settings)
    parameters = [declared[key].replace(annotation=inspect.Parameter.empty) for key in explained]
    parameters.sort(key=lambda parameter: parameter.kind)

    def verb(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for key in kwargs.keys() - declared.keys():
            raise InputError(f"{name} has no setting {key}.{nearest_name_hint(key, declared)}")
        given = inspect.signature(settings).bind(*args, **kwargs).arguments
        checked: Any = {key: _checked(key, value, hints[key]) for key, value in given.items()}
        return run(cast(Callable[..., Settings], settings)(**checked))

    entries = (_entry(each, hints[each.name], explained[each.name]) for each in parameters)
    parts = [inspect.getdoc(settings), inspect.getdoc(run), "\n".join(["Args:", *entries])]
    verb.__doc__ = "\n\n".join(filter(None, parts))
    verb.__name__ = verb.__qualname__ = name
    verb.__module__ = "twinlens"
    verb.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return verb


def _entry(parameter: inspect.Parameter, hint: Any, explanation: str) -> str:
    kind = inspect.formatannotation(hint).replace("str, os.PathLike[str]", "path")
    kind = re.sub(r"Optional\[(.*)]", r"\1 | None", kind.replace("str | os.PathLike[str]", "path"))
    kind = re.sub(r"collections\.abc\.|typing\.", "", kind)
    default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
    text = re.sub(
        r"(?<!\S)--(?!no-)([a-z-]+)", lambda f: f"`{f[1].replace('-', '_')}`", explanation
    )
    body = textwrap.indent(textwrap.fill(text, 80), " " * 8)
    return f"    {parameter.name}: {kind}{default}\n{body}"


def _checked(name: str, value: Any, hint: Any) -> Any:
    """As plain Python. Only choices and numbers are enforced: bands may be a tuple, say."""
    import pydantic  # the command line has tyro, and its help should not wait for this

    if Iterable[Any] in typing.get_args(hint):  # images or labels, which the verb looks into
        return list(value) if isinstance(value, Iterator) else value
    kind = type(value).__name__
    if hasattr(value, "tolist"):  # from NumPy, torch or pandas
        value = value.tolist()
    elif isinstance(value, Iterator):  # such as Path.glob's
        value = list(value)
    try:
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        valid = pydantic.TypeAdapter(hint, config=config).validate_python(value)
    except pydantic.ValidationError as error:
        first, *others = error.errors()
        if first["type"] == "literal_error" and value is not None:
            raise InputError(f"{name} is {value!r}. Give {first['ctx']['expected']}.") from None
        wanted = _WANTED.get(first["type"].partition("_")[0])
        if wanted and not others and value is not None:
            raise InputError(f"{name} is {value!r}. Give {wanted}.") from None
        if value is not None and os.PathLike[str] in typing.get_args(hint):
            raise InputError(f"{name} is a {kind}. Give a path.") from None
        return value
    return valid if isinstance(valid, int | float) else value
