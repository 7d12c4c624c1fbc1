"""The system's refusals as one message, with the true cause and the remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinlens.core.settings.values import flag_name
from twinlens.errors import InputError, TwinlensError

_NO_MEMORY = (
    *("out of memory", "can't allocate memory", "not enough memory", "bad_alloc"),
    *("can't start new thread", "could not create a primitive"),
)
_BAD_PATH = (errno.EISDIR, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP)


@contextmanager
def explained_write_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise TwinlensError(
                f"There is no space left to write {path} ({cause}). "
                "Free some space and run the same command again; nothing was lost."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(
                f"Cannot write {path} ({cause}). Choose a folder that you can write to."
            ) from error
        if error.errno in (*_BAD_PATH, errno.EINVAL):
            raise InputError(f"Cannot write {path} ({cause}). Choose another path.") from error
        raise TwinlensError(
            f"Cannot write {path} ({cause}). Check its disk or mount, and repeat the command."
        ) from error


@contextmanager
def explained_failures(settings: object) -> Iterator[None]:
    """For a whole command: whatever no part of it has explained more closely."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (MemoryError, RuntimeError, OSError) as error:
        if lacks_memory(error):
            flags = ("size", "batch_size", "max_pixels")
            lower = [flag_name(flag) for flag in flags if hasattr(settings, flag)]
            raise TwinlensError(
                "There is not enough memory. Close other programs, or give a smaller "
                f"{' or '.join(lower) or 'model'}."
            ) from error
        if not isinstance(error, OSError):
            raise
        what = error.filename or "a file"
        raise TwinlensError(
            f"The system refused {what} ({error.strerror or error}). Check the path, its "
            "permissions and its disk, and repeat the command."
        ) from error


def lacks_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or any(text in str(error) for text in _NO_MEMORY)


def unreadable(path: Path, error: PermissionError) -> InputError:
    return InputError(
        f"Cannot read {path} ({error.strerror}). Check its permissions, or close the program that "
        "has it open."
    )
