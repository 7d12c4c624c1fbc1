"""Small jobs for the launcher's tests. Other processes import this, so it needs torch alone."""

import os
import signal

from twinlens import ranks
from twinlens.errors import InputError


def meet(misfortune):
    """Every process waits for the others, after the last has met its misfortune."""
    pids = ranks.gather_objects(os.getpid())
    if misfortune == "bad input everywhere":
        raise InputError("tiles/ is empty. Give a folder of images.")
    if ranks.rank() == ranks.count() - 1:
        if misfortune == "bad input":
            raise InputError("tiles/ is empty. Give a folder of images.")
        if misfortune == "bug":
            raise ZeroDivisionError("a bug")
        if misfortune in ("SIGKILL", "SIGSTOP"):
            os.kill(os.getpid(), getattr(signal, misfortune))
    ranks.barrier()
    return pids
