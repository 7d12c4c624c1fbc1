"""Small jobs for the launcher's tests. Other processes import this, so it needs torch alone."""

import os
import signal

from torch.distributed import DistBackendError

from twinlens.core.system import distributed
from twinlens.errors import InputError


def meet(misfortune):
    """Every process waits for the others, after the last has met its misfortune."""
    pids = distributed.gather_objects(os.getpid())
    if misfortune == "bad input everywhere":
        raise InputError("tiles/ is empty. Give a folder of images.")
    if misfortune == f"link fails in {distributed.rank()}":
        raise DistBackendError("NCCL error: could not create a shared memory segment")
    if distributed.rank() == distributed.count() - 1:
        if misfortune == "bad input":
            raise InputError("tiles/ is empty. Give a folder of images.")
        if misfortune == "bug":
            raise ZeroDivisionError("a bug")
        if misfortune in ("SIGKILL", "SIGSTOP"):
            os.kill(os.getpid(), getattr(signal, misfortune))
    distributed.barrier()
    return pids
