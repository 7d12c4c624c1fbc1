"""Fetching a model's files from the Hugging Face Hub, once."""

import errno
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.core.system import console
from twinlens.errors import InputError, TwinlensError

# The default encoder is Apache-2.0 from this revision on.
PINNED_REVISIONS = {DEFAULT_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
PINNED_LICENCES = {DEFAULT_ENCODER: "Apache-2.0"}

PROCESSOR = "preprocessor_config.json"

_ATTEMPTS = 3
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_OPTIONAL_FILES = (PROCESSOR, "README.md")


def hub_folder(name: str) -> Path:
    """The cached folder of `owner/model` or `owner/model@revision`.

    A model that is already cached is used without touching the network.
    """
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    repository, _, revision = name.partition("@")
    wanted = revision or PINNED_REVISIONS.get(repository)
    try:
        config, weights = (
            try_to_load_from_cache(repository, file, revision=wanted)
            for file in (_CONFIG, _WEIGHTS)
        )
        if isinstance(config, str) and isinstance(weights, str):
            _complete(repository, Path(config))
            return Path(config).parent
        _download(repository, _CONFIG, wanted)
        console.say(f"Downloading {repository}; later runs need no network.")
        for file in _OPTIONAL_FILES:
            _download(repository, file, wanted)
        return Path(str(_download(repository, _WEIGHTS, wanted))).parent
    except HFValidationError as error:
        raise _unknown(name) from error


def _complete(repository: str, config: Path) -> None:
    """transformers caches a model without its processor, which holds the pixel statistics."""
    from huggingface_hub import try_to_load_from_cache

    commit = config.parent.name
    is_unknown = try_to_load_from_cache(repository, PROCESSOR, revision=commit) is None
    if is_unknown and b'"model_type"' in config.read_bytes():
        with suppress(TwinlensError):  # the loader then says what it assumes
            _download(repository, PROCESSOR, commit)


def _download(repository: str, file: str, revision: str | None) -> str | None:
    from huggingface_hub import constants, errors, hf_hub_download

    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return hf_hub_download(repository, file, revision=revision)
        except errors.HFValidationError:
            raise
        except Exception as error:  # the HTTP library's errors share no narrower base
            causes = list(_causes(error))
            responses = (getattr(each, "response", None) for each in causes)
            status = next((each.status_code for each in responses if each is not None), None)
            if status in (401, 403, 404) and file in _OPTIONAL_FILES:
                return None
            if status in (401, 404) or isinstance(error, errors.GatedRepoError):
                raise (_unknown if file == _CONFIG else _unusable)(repository) from error
            if getattr(error, "errno", None) in _DISK_FAULTS or "os error 28" in str(error):
                raise TwinlensError(
                    f"Cannot store the encoder {repository} in {constants.HF_HUB_CACHE} "
                    f"({getattr(error, 'strerror', error)}). Free some space there, or set HF_HOME "
                    "to a folder that you can write to."
                ) from error
            never_connected = isinstance(error, errors.LocalEntryNotFoundError)
            if never_connected or status == 403 or attempt == _ATTEMPTS:
                cause, remedy = _network_fault(causes[-1], status)
                raise InputError(
                    f"Could not download the encoder {repository} from {constants.ENDPOINT} "
                    f"({cause}), and it is not cached. {remedy}, or give --encoder a local "
                    "weights file or folder."
                ) from error
            console.warn(f"The download of {file} broke off; trying again.")
            time.sleep(attempt)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _network_fault(root: BaseException, status: int | None) -> tuple[str, str]:
    """The cause and the remedy."""
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set", "Unset it for the first run"
    if status == 403:
        return "HTTP 403, access forbidden", "Check the name, your proxy and your token"
    if status == 407:
        return "HTTP 407, the proxy wants a login", "Put your login in HTTPS_PROXY"
    if status is not None:
        return f"the server answered HTTP {status}", "Try again later"
    if isinstance(root, errors.FileMetadataError):
        return "a proxy or a login page answered instead", "Log in to the network"
    cause = " ".join(str(root).split())[:160] or type(root).__name__
    if "certificate" in cause.lower():
        return cause, "Set SSL_CERT_FILE to your network's certificates"
    return cause, "Connect to the network for the first run"


def _unknown(name: str) -> InputError:
    return InputError(
        f"Unknown encoder {name}: there is no such file or folder, and the Hugging Face Hub offers "
        f"no {_CONFIG} under that name. Check the spelling, or log in if the model is gated."
    )


def _unusable(name: str) -> InputError:
    return InputError(
        f"The model {name} exists, but offers no {_WEIGHTS}: its weights are gated, or in a form "
        "that is not supported, such as pytorch_model.bin or shards. Save it as one safetensors "
        "file and give that folder, or choose another encoder."
    )
