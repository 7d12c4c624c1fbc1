"""The student's folder, and the hidden one beside it that holds the work until then."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from twinlens.core.system import destinations, distributed, failures, storage
from twinlens.core.system.writer import Writer, entries_of, require_unedited
from twinlens.data.cache.arrays import close_files_in
from twinlens.errors import InputError, TwinlensError
from twinlens.model.model import Model
from twinlens.model.store import save_model
from twinlens.pages.student import Distilled
from twinlens.runs.folder import RunFolder
from twinlens.runs.protected import protected_by
from twinlens.training.state import Checkpoints, Diverged

FORMAT_VERSION = 1
_NOTES = "distillation.json"
_LONGEST_NAME = 200  # characters of --out that the hidden folder repeats


def check_destination(out: Path, run: Path) -> None:
    destinations.require_no_input(out, [RunFolder(run).model, *protected_by(run)])
    if destinations.is_same(out, Path.cwd()):
        raise InputError("--out is the current folder, which would be replaced. Name another.")
    if out.exists() and not (out.is_dir() and ((out / _NOTES).is_file() or not entries_of(out))):
        raise InputError(
            f"--out {out} holds something other than an earlier student. "
            "Name a new or empty folder."
        )
    with failures.explained_write_errors(out):
        require_unedited(out)
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.resolve().parent).close()


@contextmanager
def working_beside(out: Path) -> Iterator[RunFolder]:
    """Locked. It outlives a training that was cut off, which the same command continues."""
    real = out.resolve()
    work = RunFolder(real.with_name(f".{real.name[:_LONGEST_NAME]}.distilling"))
    work.cache = work.path / "cache"  # all of it is hidden
    if not distributed.is_first():
        yield work
        return
    with work.locked():
        try:
            yield work
        except TwinlensError as error:
            if isinstance(error, Diverged) or not Checkpoints(work.checkpoints).steps():
                _remove(work)
            raise
    if (plots := work.path / "tensorboard").is_dir():
        shutil.copytree(plots, out / plots.name, dirs_exist_ok=True)
    _remove(work)


def save_student(model: Model, result: Distilled, run: Path) -> None:
    notes = {key: value for key, value in asdict(result).items() if key != "path"}
    notes |= {"good_enough": result.good_enough, "shortfalls": result.shortfalls}
    # A student is handed on, so it finds its run only by a path that names no other folder.
    if (run := run.resolve()).parent in (student := result.path.resolve()).parents:
        notes["run"] = Path(os.path.relpath(run, student)).as_posix()
    notes = {"format_version": FORMAT_VERSION, **notes}
    save_model(model, result.path, Writer.beside(result.path).folder, {_NOTES: notes})


def run_of_student(folder: Path) -> Path | None:
    """Where its run was, if this is a student that was written beside it."""
    if not (folder / _NOTES).is_file():
        return None
    run = storage.read_versioned_json(folder / _NOTES, FORMAT_VERSION).get("run")
    return (folder / run).resolve() if isinstance(run, str) else None


def _remove(work: RunFolder) -> None:
    close_files_in(work.path)
    shutil.rmtree(work.path, ignore_errors=True)
