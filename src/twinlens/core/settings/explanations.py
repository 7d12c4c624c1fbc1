"""A setting is explained once, by the docstring under its field."""

import ast
import functools
import inspect
from itertools import pairwise


@functools.cache
def explanations(kind: type) -> dict[str, str]:
    """By field: those of the dataclass itself first, then its parents'."""
    found: dict[str, str] = {}
    for parent in (each for each in kind.__mro__ if "__dataclass_fields__" in vars(each)):
        (definition,) = ast.parse(inspect.getsource(parent)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case (ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text)))):
                    found.setdefault(field, " ".join(text.split()))
    return found
