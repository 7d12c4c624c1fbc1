"""The end of `fit`, and all of `refit`: from a run's embeddings and its log to its files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from twinlens.core.settings.questions import DEFAULT_QUESTION
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import WITH_TUNED, source_flag
from twinlens.core.system import console
from twinlens.data.datasets.sources import is_intact
from twinlens.errors import InputError
from twinlens.jobs.stages.examples import points_for, require_enough, require_kept
from twinlens.jobs.stages.publishing import publish
from twinlens.jobs.stages.revising import settle_wishes
from twinlens.jobs.stages.tuning import Request, tune
from twinlens.questions.base import Examples, question_named
from twinlens.questions.shared.splitting import already_taught
from twinlens.runs.examples import Example, NamedAnswers
from twinlens.runs.exports import export, keep_earlier_examples, table_of
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import PointSet, embed_examples
from twinlens.runs.record import Asked
from twinlens.runs.said import Learn
from twinlens.runs.summary import Summary
from twinlens.training.state import DeferredInterrupts

_TAUGHT = "has taught the run, as itself, as another file of the same picture, or by its group"


def conclude(
    run: FitRun, asked: Asked, reading: ReadingSettings, request: Request | None = None
) -> Summary:
    """Of all that has been said. The caller holds the lock. A `request` first tunes the encoder."""
    settle_wishes(run)
    ended = {"audit": not run.said.audit, "test": not run.said.test}
    flags = {name: value for name, value in asked.flags.items() if not ended.get(name)}
    asked = question_named(asked.question).settled(run, replace(asked, flags=flags))
    examples, points = replace(Examples.of(run.said, asked), has_changed=run.has_changed), None
    if not (flags or examples.are_enough):  # a few answers from the page, which wait for more
        examples = Examples(replace(asked, question=DEFAULT_QUESTION), [])
    require_enough(examples, examples.taught)
    if examples.question.reads_pixels:
        examples = _with_intact_files(examples)
    _warn_if_trained_on(run, examples.test)
    if request:
        with run.timing("tuning"):
            points = tune(run, examples, request)
        keep = request.settings.keep if points else examples.keep  # an earlier one would hide it
        if keep in WITH_TUNED and run.tuned is None:
            console.warn(f"There is no tuned encoder, so --keep {keep} is left out.")
            keep = None
        examples = replace(examples, asked=replace(asked, keep=keep))
    summary = _write(run, examples, *_fit_head(run, examples, reading, points), reading)
    if request:
        run.remove_working_files()
        run.folder.remove_editions(but=run.tuned.stored_as if run.tuned else None)
    return summary


def _fit_head(
    run: FitRun, examples: Examples[Any], reading: ReadingSettings, earlier: PointSet | None
) -> tuple[PointSet, Any]:
    """`earlier` are these examples' points from before the encoder was tuned."""
    question = examples.question
    require_kept(run, examples.keep)
    with run.timing("classifier"):
        points = points_for(run, examples, reading)
        if earlier is not None:
            points.spaces.reuse(earlier.spaces)
        fitted = question.fit_head(run, points, examples, reading)
    if examples.test:
        with run.timing("test"):
            test, ids = _scored(run, points, examples, reading)
            fitted = question.score(fitted, test, ids) if test else fitted
    return points, fitted


def _scored(
    run: FitRun, points: PointSet, examples: Examples[Any], reading: ReadingSettings
) -> tuple[list[Example[Any]], list[int]]:
    """With their ids. A new test must have some, and the run's own never stops a command."""
    test, ids = embed_examples(run, examples.test, reading, "The test image {} is not scored")
    kept: list[bool] = []
    if test:
        kept = (~already_taught(run, points, examples.taught, test, ids, reading)).tolist()
    if not any(kept) and run.said.test.keys() != run.log.as_saved.test.keys():
        raise InputError(f"Every --test image is unreadable, or {_TAUGHT}. Test on others.")
    if count := len(test) - sum(kept):
        console.say(f"{count:,} test images are not scored: each {_TAUGHT}.")
    return [*compress(test, kept)], [*compress(ids, kept)]


def _with_intact_files(examples: Examples[Any]) -> Examples[Any]:
    for each in (each for each in examples.known if not is_intact(each.image)):
        fate = "has changed" if Path(each.image.path).exists() else "is gone"
        raise InputError(
            f"{examples.asked.question.capitalize()} are found in the image files, and the example "
            f"{each.image.path} {fate}. Put it back, give refit the examples again, or repeat the "
            "fit command with the images' new place."
        )
    test = [each for each in examples.test if is_intact(each.image)]
    if lost := len(examples.test) - len(test):
        console.warn(f"{lost:,} test images are gone or have changed, and are not scored.")
    return replace(examples, test=test)


def _warn_if_trained_on(run: FitRun, test: Sequence[Example[Any]]) -> None:
    keys = {each.image.key for each in test}
    roles = {e.role for e in run.manifest.entries if e.image.key in keys and e.is_own}
    if (run.adapted and "learnt" in roles) or (run.tuned and roles - {"held out"}):
        console.warn(
            "The encoder was adapted on some of these test images, without their labels, which "
            "may flatter the test accuracy. Give --test to a new fit to keep them out."
        )


def _write(
    run: FitRun, examples: Examples[Any], points: PointSet, fitted: Any, reading: ReadingSettings
) -> Summary:
    question, said, learnt = examples.question, run.said, run.log.as_learnt
    if waiting := len(said.waiting):
        console.say(
            f"{waiting:,} answers from the page are kept. twinlens refit learns from them too."
        )
    run.log.note(Learn())
    roles, source = list(said.exports), examples.asked.flags.get(source_flag(said.question))
    first = source[0] if isinstance(source, list) else source
    is_mixed = any(each.origin != first for each in said.train)
    if isinstance(said.answers, NamedAnswers) and is_mixed and "teach" not in roles:
        roles.append("teach")  # no one table holds them all
    if len({each.origin for each in said.audit.values()}) > 1 and "audit" not in roles:
        roles.append("audit")
    outdated = run.log.as_saved.exports
    tables = [table_of(run, role) for role in roles]
    with run.timing("results"), DeferredInterrupts(), run.replacing_results(tables):
        keep_earlier_examples(run, learnt)
        for role in roles:
            export(run, role, saves=False)
        run.log.save(whole=True)
        run.save_manifest()
        run.update(asked=examples.asked)
        summary = publish(run, question, fitted, points, reading)
    for role in outdated.keys() - said.exports.keys():  # of a question that had tables
        run.folder.writer.remove(run.folder.path / Path(outdated[role][0]).name)
    return summary
