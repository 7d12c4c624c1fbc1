"""The files of a run or a model, and those it was taught from, which no --out may replace."""

from contextlib import suppress
from pathlib import Path

from twinlens.core.settings.refit import example_flag_names
from twinlens.core.settings.values import PathLike, as_paths
from twinlens.errors import InputError
from twinlens.model.store import CONFIG, WEIGHTS
from twinlens.runs.folder import RunFolder
from twinlens.runs.run import Run


def protected_by(model: PathLike) -> list[Path]:
    """`model` is a run, a model folder, or the name of any encoder."""
    folder = RunFolder(model)
    if not folder.is_run and RunFolder(folder.path.parent).model == folder.path:
        folder = RunFolder(folder.path.parent)
    if not folder.is_run:
        given = Path(model).expanduser()
        return [given] if given.is_file() else [given / CONFIG, given / WEIGHTS]
    paths = [*folder.parts, folder.earlier_tables]
    with suppress(InputError):  # a damaged run's model still serves
        record = Run.open(folder.path).record
        first = [record.settings.get(name) for name in example_flag_names()]
        flags = (*first, *record.asked.flags.values())
        tables = [path for each in flags if isinstance(each, str | list) for path in as_paths(each)]
        found = [Path(at, table) for table in tables for at in ("", record.started_in)]
        paths += [path for path in found if path.is_file()]
    return paths
