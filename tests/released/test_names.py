"""Every flag, function, argument and import that a release offered is still there."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest

from twinlens.cli import main

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures/released-names.json").read_text())
# The default is now "100s, or longer if the machine needs it", which None stands for.
SAME_IN_EFFECT = {("twinlens.demo", "*time='100s'"): "*time=None"}
SAME_IN_EFFECT["twinlens.refit", "*labels"] = "*labels=None"  # no longer required
SAME_IN_EFFECT["twinlens.suggest", "*count=10"] = "*count=None"  # 10, unless it is an audit


@pytest.mark.parametrize(("verb", "flags"), RELEASED["flags"].items(), ids=RELEASED["flags"])
def test_flags(verb, flags, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit):
        main([verb, "--help"])
    listed = re.findall(
        r"^\W{1,3}((?:--[\w-]+[^,\n]{0,40}?, )*--[\w-]+)", capsys.readouterr().out, re.M
    )
    assert set(flags.split()) <= set(re.findall(r"--[\w-]+", " ".join(listed)))


@pytest.mark.parametrize(("name", "arguments"), RELEASED["names"].items(), ids=RELEASED["names"])
def test_names_keep_their_arguments_order_and_defaults(name, arguments):
    found = pkgutil.resolve_name(name)
    if arguments is None:
        assert found is not None
        return
    then = [SAME_IN_EFFECT.get((name, each), each) for each in arguments.split()]
    parameters = inspect.signature(found).parameters.values()
    now = [spelled(each) for each in parameters if each.name != "self"]
    positional = [each for each in then if not each.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all("=" in each for each in set(now) - set(then))


def spelled(parameter):
    """As the list has them: * for a keyword, and = for a default."""
    name = "*" * (parameter.kind is parameter.KEYWORD_ONLY) + parameter.name
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return name + default.replace(" ", "")
