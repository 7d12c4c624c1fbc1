"""The files of a model on the Hugging Face Hub, which are fetched once and only if they serve."""

import errno
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from twinlens.core.settings.values import DEFAULT_ENCODER, GPU_ENCODER
from twinlens.core.system import console
from twinlens.encoders.names import path_hint
from twinlens.encoders.weight_files import WEIGHTS, has_weights, weight_files
from twinlens.errors import InputError, TwinlensError

# The default encoders are Apache-2.0 at these revisions.
PINNED_REVISIONS = {
    DEFAULT_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    GPU_ENCODER: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
PINNED_LICENCES = dict.fromkeys(PINNED_REVISIONS, "Apache-2.0")
CONFIG, CARD = "config.json", "README.md"
# The second is a two-tower model's, with the first one's content under "image_processor".
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)


def hub_folder(name: str, check: Callable[[Path], object]) -> Path:
    """The cached folder of `owner/model` or `owner/model@revision`.

    A model that is already cached is used without touching the network. Otherwise `check` gets the
    folder before any weights are fetched.
    """
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    wanted = revision or PINNED_REVISIONS.get(repository)
    with suppress(ValueError):  # a malformed name, which the download refuses
        config = try_to_load_from_cache(repository, CONFIG, revision=wanted)
        if isinstance(config, str) and has_weights(folder := Path(config).parent):
            # transformers caches a model without its processor, which holds the pixel statistics.
            known = [try_to_load_from_cache(repository, f, revision=wanted) for f in PROCESSORS]
            is_open = None in known and not any(isinstance(each, str) for each in known)
            if is_open and b'"model_type"' in Path(config).read_bytes():
                with suppress(TwinlensError):  # the loader then says what it assumes
                    _first_of(repository, PROCESSORS, folder.name)
            return folder
    if not (found := _download(repository, CONFIG, wanted)):
        raise InputError(
            f"{repository} has no {CONFIG}, so it is no model of timm or transformers. Give its "
            "timm name, or download its weights and give FILE@NAME."
        )
    folder = found.parent
    _first_of(repository, PROCESSORS, wanted)
    check(folder)
    console.say(f"Downloading {repository}; later runs need no network.")
    _download(repository, CARD, wanted)
    if not _first_of(repository, WEIGHTS, folder.name):
        raise InputError(
            f"The model {repository} exists, but offers no {WEIGHTS[0]}, pytorch_model.bin or "
            "shards of them. Choose another encoder, or convert its weights and give their folder."
        )
    for file in weight_files(folder):
        if not file.is_file():
            _download(repository, file.name, folder.name)
    return folder


def card_licence(path: Path | None) -> str | None:
    """Terms of the authors' own are called "other", and named beside that."""
    card = path.read_text(encoding="utf-8", errors="replace") if path and path.is_file() else ""
    stated = dict(re.findall(r"^(license|license_name): *[\"']?([^\s\"']+)", card, re.MULTILINE))
    return stated.get("license_name") or stated.get("license")


def _first_of(repository: str, files: tuple[str, ...], revision: str | None) -> bool:
    return any(_download(repository, file, revision) for file in files)


def _download(repository: str, file: str, revision: str | None) -> Path | None:
    """None for a file that the model lacks. The client retries a broken connection."""
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the HTTP library's errors share no narrower base
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (error.__cause__ if is_wrapped else None) or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, errors.GatedRepoError) and file != CARD:
            raise _gated(repository, revision) from error
        is_absent = isinstance(cause, errors.RemoteEntryNotFoundError)
        if is_absent or (status == 404 and file != CONFIG):
            return None
        if status in (401, 403) and file in (*PROCESSORS, CARD):
            return None
        if isinstance(cause, errors.RevisionNotFoundError):
            raise InputError(
                f"{repository} has no revision {revision}. Correct it, or leave it out."
            ) from error
        no_path = f"There is no run, file or folder {repository}.{path_hint(repository)} "
        if status in (401, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"{no_path}The Hugging Face Hub shows no model of that name either. Check the "
                "spelling, or run hf auth login if the model is private."
            ) from error
        if getattr(error, "errno", None) in _DISK_FAULTS or "os error 28" in str(error):
            raise TwinlensError(
                f"Cannot store the encoder {repository} in {constants.HF_HUB_CACHE} "
                f"({getattr(error, 'strerror', error)}). Free some space there, or set HF_HOME "
                "to a folder that you can write to."
            ) from error
        fault = f"HTTP {status}" if status else " ".join(str(cause).split())[:200]
        is_named = file != CONFIG or repository in PINNED_REVISIONS
        raise InputError(
            ("" if is_named else no_path)
            + f"Could not download the encoder {repository} from {constants.ENDPOINT} ({fault}), "
            "and it is not cached. Connect to the network, check your proxy, SSL_CERT_FILE and "
            "HF_HUB_OFFLINE, and try again, or give --encoder a local weights file or folder."
        ) from error


def _gated(repository: str, revision: str | None) -> InputError:
    """A gated model's card is open to all."""
    from huggingface_hub import constants

    licence = None
    with suppress(TwinlensError):
        licence = card_licence(_download(repository, CARD, revision))
    return InputError(
        f"{repository} is gated: its authors give it only to those who accept its terms"
        f"{f' ({licence})' if licence else ''}. Read and accept them at "
        f"{constants.ENDPOINT}/{repository}. Once access is granted, run hf auth login with that "
        "account or set HF_TOKEN, and try again."
    )
