"""Whether a command may start or continue in a folder, and making room for it there."""

import itertools
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from twinlens.core.settings.reading import parse_bands, parse_value_range
from twinlens.core.settings.refit import example_flag_names
from twinlens.core.settings.values import (
    DEFAULT_ENCODER,
    GPU_ENCODER,
    PathLike,
    as_json,
    as_paths,
    flag_name,
)
from twinlens.core.system import console, destinations, distributed, failures, replacing
from twinlens.data.cache.arrays import close_files_in
from twinlens.errors import InputError
from twinlens.model.store import CONFIG, WEIGHTS, is_model_folder
from twinlens.runs.folder import RunFolder
from twinlens.runs.record import RunRecord, Verb
from twinlens.runs.run import Run
from twinlens.training.state import Checkpoints

_REPLACED = "replaced"  # in the hidden folder
_GIVEN = RunFolder("").given.name


class Claim:
    def __init__(
        self,
        out: PathLike,
        verb: Verb,
        settings: Mapping[str, object],
        overwrite: bool,
        inputs: Sequence[PathLike] = (),
    ) -> None:
        """`settings` are those that must be the same to continue."""
        self.folder, self.overwrite, self._inputs = RunFolder(out), overwrite, inputs
        self.new = RunRecord(verb, as_json(settings), started_in=os.fspath(Path.cwd()))

    def earlier(self) -> RunRecord | None:
        """The run to continue, if there is one. Refuses what `held` would, before any work."""
        run = None
        if distributed.is_first():
            self._require_results_replaceable()
            run = self._to_continue()
        return distributed.broadcast(run.record if run else None)

    def reserve(self) -> None:
        """Mark a new folder as a run's, so that files can be put there before the run starts."""
        self._to_continue()
        if not self.folder.is_run:
            self.new.write(self.folder.record)

    @contextmanager
    def held(self, earlier: RunRecord | None) -> Iterator[RunRecord]:
        """Lock the folder, and start or continue the run.

        An overwritten run is only set aside. It comes back if the new one is refused before it has
        any work of its own, so even a fault that takes the full decode to find costs nothing.
        """
        with ExitStack() as stack:
            record = self.new
            if distributed.is_first():
                stack.enter_context(self.folder.locked())
                run = self._to_continue()
                if (run.record if run else None) != earlier:
                    raise InputError(f"{self.folder.path} has just changed. Repeat the command.")
                if run:
                    record = run.migrated().record
                else:
                    stack.enter_context(self._starting(record))
            yield distributed.broadcast(record)
            if distributed.is_first():
                shutil.rmtree(self.folder.work / _REPLACED, ignore_errors=True)
                _remove_earlier_model(self.folder)

    def _require_results_replaceable(self) -> None:
        if not self.folder.is_run:
            return
        if replacing.is_unfinished(self.folder.path):
            with self.folder.locked():  # which completes it
                pass
        replacing.require_not_held(self.folder.results)
        replaced = [path for path in self.folder.parts if path.parent != self.folder.model]
        if (given := destinations.first_inside(self._inputs, replaced)) is not None:
            raise InputError(
                f"{given} is one of the files that this run replaces. Copy it out of "
                f"{self.folder.path}, and give the copy."
            )

    def _to_continue(self) -> Run | None:
        _require_usable(self.folder.path)
        if self.overwrite or not self.folder.is_run:
            return None
        run = Run.open(self.folder.path)
        earlier, asked = run.record, self.new.settings
        has_weights = self.folder.checkpoints.exists() or self.folder.model.exists()
        if earlier.stage == "new" or (earlier.verb == "pretrain" and not has_weights):
            return None  # it holds no work, so any settings may take its place
        remedy = "Add --overwrite to start again there, or choose another --out."
        if earlier.verb != self.new.verb:
            raise InputError(f"{self.folder.path} holds a {earlier.verb} run. {remedy}")
        changed = [key for key in asked if not _is_same(key, asked[key], earlier)]
        if not changed:
            return run
        if set(changed) <= {*example_flag_names(), "pixel_size"}:
            remedy = f"For new examples use twinlens refit, which takes seconds. {remedy}"
        differences = "; ".join(
            f"{flag_name(key)} was {_spelled(earlier.settings.get(key))}, "
            f"now {_spelled(asked[key])}"
            for key in changed
        )
        raise InputError(
            f"{self.folder.path} holds a run with other settings: {differences}. {remedy}"
        )

    @contextmanager
    def _starting(self, record: RunRecord) -> Iterator[None]:
        folder, aside = self.folder, RunFolder(self.folder.work / _REPLACED)
        replaces = self.overwrite and folder.is_run
        model = replacing.whole_folder(folder.model)
        has_model = is_model_folder(model)
        with failures.explained_write_errors(folder.path):
            with suppress(InputError):  # a damaged run cannot tell
                run = Run.open(folder.path).migrated()
                if run.record.added:
                    console.say(
                        "The new run has only IMAGES. Any of the images that were added from "
                        f"{console.listed_briefly(run.record.added, 3)} that it lacks need "
                        "twinlens add again."
                    )
                if folder.earlier_model.exists() and not run.record.reached("finished"):
                    has_model = False  # that is the finished one, and this a failed try's
            writer = folder.writer
            for path in folder.shown:
                writer.keep(path)
            shutil.rmtree(aside.path, ignore_errors=True)
            aside.work.mkdir(parents=True)
            for path, copy in zip(_accounts(folder), _accounts(aside), strict=True):
                if path.exists():
                    shutil.copy2(path, copy)
            for path in folder.state:
                writer.release(path)
            if has_model:
                with writer.folder(folder.earlier_model) as copy:
                    for name in (CONFIG, WEIGHTS):
                        with suppress(FileNotFoundError):
                            shutil.copy2(model / name, copy)
            record.write(folder.record)  # first, so that a crash leaves no stale record
            _move(folder, aside, [folder.cache] * replaces)  # a cache checks itself
        try:
            yield
        except BaseException as error:
            stage = Run.open(folder.path).record.stage
            untrained = stage == "prepared" and not any(Checkpoints(folder.checkpoints).steps())
            if replaces and (stage == "new" or (untrained and isinstance(error, InputError))):
                if has_model:
                    _remove_earlier_model(folder)
                _move(folder, RunFolder(aside.work / _REPLACED), [folder.cache, folder.log])
                _move(aside, folder, [aside.cache, *_accounts(aside)])
            shutil.rmtree(aside.path, ignore_errors=True)
            raise


def _accounts(folder: RunFolder) -> list[Path]:
    """What a new run goes on with. Labels given in the browser are the user's work, and stay."""
    return [folder.log, folder.writer.ledger, folder.record]


def _remove_earlier_model(folder: RunFolder) -> None:
    with suppress(OSError):
        folder.writer.remove((earlier := folder.earlier_model) / WEIGHTS)
        folder.writer.remove(earlier / CONFIG)
        earlier.rmdir()


def _require_usable(out: Path) -> None:
    """Refuse an --out that holds something other than a run."""
    if out.is_dir():
        with failures.explained_write_errors(out):
            foreign = [each for each in out.iterdir() if not each.name.startswith(".")]
        if not foreign or RunFolder(out).is_run:
            return
        cause = f"holds files that are not a twinlens run, such as {min(foreign).name}"
    elif os.path.lexists(out):
        cause = "is a file"
    else:
        return
    raise InputError(f"--out {out} {cause}. Give a new or empty folder.")


def _move(source: RunFolder, target: RunFolder, others: Sequence[Path]) -> None:
    """All that the run has made, and `others`. Only folders that this empties are removed."""
    paths = [*source.state, *source.shown, source.patches, *others]
    for path in filter(Path.exists, paths):
        moved = target.path / path.relative_to(source.path)
        moved.parent.mkdir(parents=True, exist_ok=True)
        close_files_in(path)
        shutil.move(path, moved)
        with suppress(OSError):
            for name in path.relative_to(source.path).parents[:-1]:
                (source.path / name).rmdir()


def _is_same(key: str, asked: Any, earlier: RunRecord) -> bool:
    """Under any spelling. A setting that did not exist then is no difference."""
    before: Any = earlier.settings.get(key, asked)
    if key == "encoder" and earlier.verb == "fit":  # left out, it is whichever default the run took
        before = earlier.encoder
        if asked is None:
            return before in (DEFAULT_ENCODER, GPU_ENCODER)
    if parse := {"bands": parse_bands, "value_range": parse_value_range}.get(key):
        return parse(before) == parse(asked)
    if key in example_flag_names() and before and asked and list in (type(before), type(asked)):
        pairs = itertools.zip_longest(as_paths(before), as_paths(asked), fillvalue="")
        return all(a == b or destinations.is_same(Path(earlier.started_in, a), b) for a, b in pairs)
    if before != asked and isinstance(before, str) and isinstance(asked, str):
        if Path(before).parts[-2:] == (_GIVEN, Path(asked).name):  # named by its contents
            return True
        path = Path(earlier.started_in, Path(before).expanduser())
        return os.path.lexists(path) and destinations.is_same(path, asked)
    return before == asked


def _spelled(value: object) -> str:
    return "not given" if value is None else str(value)
