"""A list in one cell, as Python, NumPy, JSON, Postgres, Spark or R writes it."""

import ast
import json
import re
import warnings
from contextlib import suppress

_EMPTY = "()", "set()", "frozenset()", "c()", "character(0)"
_CALL = re.compile(r"(?:array|tensor|list|frozenset)\((.*[\]}])(?:,\s*d\w+=.{1,20})?\)", re.DOTALL)
_BRACKETS = re.compile(r"""\[(.*)]|\{(.*)}|c?\((['"].*|\d+,[\d, ]*)\)""", re.DOTALL)
_QUOTED = r"""[bu]?'(?:[^'\\]|\\.)*'|[bu]?"(?:[^"\\]|\\.)*\""""
_BARE = r"""[^\s,:'"\[\]{}](?:[^,'"\[\]{}]|(?<=\w)')*"""
_ITEM = re.compile(rf"\s*(?:(?:np\.\w+\()?({_QUOTED})\)?|np\.\w+\(([\d.-]+)\)|({_BARE}))\s*,?")
_MARKS = {"0", "1", "True", "False", "true", "false"}


class LossyList(ValueError):
    """A list that does not hold its names. The text says why, and what to do."""


def listed(text: str) -> list[str] | None:
    """Its items, or None if the text is no flat list."""
    if text in _EMPTY:
        return []
    if not (found := _BRACKETS.fullmatch(call[1] if (call := _CALL.fullmatch(text)) else text)):
        return None
    inner, at, items = found[found.lastindex or 0].strip(), 0, list[str]()
    while at < len(inner):
        if not (item := _ITEM.match(inner, at)):
            return None
        at, words = item.end(), (bare := item[2] or item[3] or "").split()
        if any(word.endswith(("...", "…")) for word in words):
            raise LossyList("a list that was cut short at its dots. Join the tags with semicolons")
        if item[1]:
            items.append(_unquoted(item[1]))
        elif all(re.fullmatch(r"-?\d+\.?\d*|True|False", word) for word in words):
            items += [re.sub(r"\.0*$", "", word) for word in words]  # NumPy has no commas
        else:
            items.append(bare.strip())
    if _MARKS.issuperset(items) and len(items) > len(set(items)):
        raise LossyList("a row of 0 and 1, which names no tag. Give each tag a column of its own")
    return items


def _unquoted(text: str) -> str:
    with suppress(ValueError):
        return json.loads(text)  # whose escapes are not quite Python's
    with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
        return value.decode() if isinstance(value, bytes) else value
    return text.lstrip("bu")[1:-1]
