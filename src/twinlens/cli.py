"""Arguments in, exit status out. Nothing heavy is imported until a verb runs."""

import gc
import io
import os
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from types import FrameType, ModuleType

import tyro

from twinlens.core.system import console
from twinlens.core.system.failures import explained_failures
from twinlens.core.system.stopwatch import command_started
from twinlens.errors import InputError, TwinlensError, nearest_name_hint
from twinlens.verbs import VERBS, job, settings_class

_SEVERAL = "--recall", "--rename", "--good", "--defective", "--test-images"
_CONTINUING = "fit", "pretrain", "demo", "add", "distill"  # after an interruption
_LONG = *_CONTINUING, "refit", "predict", "embed", "evaluate"
_COMPLETION_SHELLS = ("bash", "zsh", "tcsh", "fish")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    handler = signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may have letters that the locale lacks
            stream.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", ".*decompression bomb")  # --max-pixels is the limit
    started = command_started.set(time.monotonic())
    try:
        _dispatch(words, is_program=arguments is None)
    except TwinlensError as error:
        with suppress(OSError):
            print(console.printable(f"Error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        console.say("Interrupted.")
        trains = any(word.partition("=")[0] in ("--time", "--steps") for word in words)
        if trains or (words and words[0] in _CONTINUING):
            console.say(
                "Repeat the command, without --overwrite if it had begun to embed or train."
                if "--overwrite" in words
                else "The same command continues the run."
            )
        return 130
    except BrokenPipeError:
        pass  # The reader, such as `head`, has what it wanted.
    finally:
        _drop_unwritable_output()
        command_started.reset(started)
        signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
    return 0


def _dispatch(words: list[str], is_program: bool) -> None:
    if not words:
        raise InputError(f"Name a verb.\n\n{_overview()}")
    verb, *rest = words
    if verb in ("-h", "--help"):
        console.show(_overview())
    elif verb == "--version":
        console.show(f"twinlens {version('twinlens')}")
    elif verb == "--completion":
        _print_completion(rest)
    elif verb in VERBS:
        settings = tyro.cli(settings_class(verb), prog=f"twinlens {verb}", args=_gathered(rest))  # type: ignore[var-annotated]
        module = _imported_for_good(verb) if is_program else job(verb)
        with explained_failures(settings):
            result = module.run(settings)
        if hasattr(module, "describe"):
            console.show(module.describe(settings, result))
    else:
        hint = nearest_name_hint(verb, VERBS)
        raise InputError(f"There is no verb {verb}.{hint} twinlens --help lists them.")


def _imported_for_good(verb: str) -> ModuleType:
    """The garbage collector would search torch's objects again and again, also at the exit."""
    if verb in _LONG:
        console.say(f"twinlens {verb}: loading PyTorch.")
    gc.disable()
    module = job(verb)
    gc.freeze()
    gc.enable()
    return module


def _gathered(words: list[str]) -> list[str]:
    """A flag that takes several values may be repeated, where tyro would keep only the last."""
    groups: list[list[str]] = [[]]
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _SEVERAL and sum(each.partition("=")[0] == flag for each in words) > 1:
            earlier = next((each for each in groups if each[:1] == [flag]), [flag])
            groups = [*(each for each in groups if each is not earlier), earlier]
            earlier += [value] * bool(equals)
        elif word.startswith("--"):
            groups.append([word])
        else:
            groups[-1].append(word)
    return [word for group in groups for word in group]


def _overview() -> str:
    lines = [
        f"  {verb:<12}{(settings_class(verb).__doc__ or '').splitlines()[0]}" for verb in VERBS
    ]
    return "\n".join(
        [
            "usage: twinlens VERB ... | --version | --completion SHELL",
            "",
            "Learn from unlabelled images, and turn a few labels into a classifier.",
            "",
            *lines,
            "",
            "twinlens VERB --help lists a verb's settings.",
        ]
    )


def _print_completion(words: list[str]) -> None:
    if len(words) != 1 or words[0] not in _COMPLETION_SHELLS:
        raise InputError(f"--completion needs one shell: {', '.join(_COMPLETION_SHELLS)}.")
    tyro.extras.subcommand_cli_from_dict(
        {verb: settings_class(verb) for verb in VERBS},
        prog="twinlens",
        args=["--tyro-print-completion", words[0]],
    )


def _drop_unwritable_output() -> None:
    """Python would try it again on exit, and print a traceback."""
    for stream in filter(None, (sys.stdout, sys.stderr)):  # pythonw has neither
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _interrupt(_signal: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt
