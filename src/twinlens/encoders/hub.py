"""Fetching a model's files from the Hugging Face Hub, once."""

import errno
from contextlib import suppress
from functools import partial
from pathlib import Path

from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.core.system import console
from twinlens.errors import InputError, TwinlensError

# The default encoder is Apache-2.0 from this revision on.
PINNED_REVISIONS = {DEFAULT_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
PINNED_LICENCES = {DEFAULT_ENCODER: "Apache-2.0"}

PROCESSOR = "preprocessor_config.json"

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_OPTIONAL_FILES = (PROCESSOR, "README.md")
_ABSENT = {
    _CONFIG: "Unknown encoder {}: there is no such file or folder, and the Hugging Face Hub offers "
    "no config.json under that name. Check the spelling, or log in if the model is gated.",
    _WEIGHTS: "The model {} exists, but offers no model.safetensors: its weights are gated, or in "
    "a form that is not supported, such as pytorch_model.bin or shards. Save it as one safetensors "
    "file and give that folder, or choose another encoder.",
}


def hub_folder(name: str) -> Path:
    """The cached folder of `owner/model` or `owner/model@revision`.

    A model that is already cached is used without touching the network.
    """
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    wanted = revision or PINNED_REVISIONS.get(repository)
    cached = partial(try_to_load_from_cache, repository, revision=wanted)
    with suppress(ValueError):  # a malformed name, which the download refuses
        if isinstance(config := cached(_CONFIG), str) and isinstance(cached(_WEIGHTS), str):
            # transformers caches a model without its processor, which holds the pixel statistics.
            if cached(PROCESSOR) is None and b'"model_type"' in Path(config).read_bytes():
                with suppress(TwinlensError):  # the loader then says what it assumes
                    _download(repository, PROCESSOR, Path(config).parent.name)
            return Path(config).parent
    _download(repository, _CONFIG, wanted)
    console.say(f"Downloading {repository}; later runs need no network.")
    for file in _OPTIONAL_FILES:
        _download(repository, file, wanted)
    return Path(str(_download(repository, _WEIGHTS, wanted))).parent


def _download(repository: str, file: str, revision: str | None) -> str | None:
    """None for an optional file that the model lacks. The client retries a broken connection."""
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return hf_hub_download(repository, file, revision=revision)
    except Exception as error:  # the HTTP library's errors share no narrower base
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        status = getattr(getattr(cause or error, "response", None), "status_code", None)
        if status in (401, 403, 404) and file in _OPTIONAL_FILES:
            return None
        is_refused = isinstance(error, errors.GatedRepoError | errors.HFValidationError)
        if status in (401, 404) or is_refused:
            raise InputError(_ABSENT[file].format(repository)) from error
        if getattr(error, "errno", None) in _DISK_FAULTS or "os error 28" in str(error):
            raise TwinlensError(
                f"Cannot store the encoder {repository} in {constants.HF_HUB_CACHE} "
                f"({getattr(error, 'strerror', error)}). Free some space there, or set HF_HOME "
                "to a folder that you can write to."
            ) from error
        fault = f"HTTP {status}" if status else " ".join(str(cause or error).split())[:200]
        raise InputError(
            f"Could not download the encoder {repository} from {constants.ENDPOINT} ({fault}), and "
            "it is not cached. Connect to the network, check your proxy, SSL_CERT_FILE and "
            "HF_HUB_OFFLINE, and try again, or give --encoder a local weights file or folder."
        ) from error
