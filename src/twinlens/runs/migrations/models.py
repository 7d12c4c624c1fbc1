"""Saved models of formats 1 and 6, in the present format.

Nothing is written. A run keeps its encoders' folders as they were, also after it is converted.
"""

import re
from collections.abc import Mapping
from typing import Any

from twinlens.errors import InputError

Json = Mapping[str, Any]


def upgraded_model(config: Json, origin: str) -> Json:
    """From what config.json holds. The arrays need no change: they are a student's kind."""
    if config["format_version"] == 6:  # it lacks only fields whose defaults are what it did
        return config
    if config["format_version"] != 1:
        raise InputError(
            f"{origin} has format_version {config['format_version']}, which no release of twinlens "
            "wrote. Make the model again with this version."
        )
    encoders = [
        {
            "name": entry["name"],
            "encoder": _upgraded_spec(entry["encoder"]),
            "preprocessing": upgraded_preprocessing(entry["preprocessing"]),
        }
        for entry in config["encoders"]
    ]
    question = "classes" if config["classes"] else None
    return {**config, "question": question, "decisions": None, "encoders": encoders}


def upgraded_checkpoint_note(note: Json) -> dict[str, Any]:
    """From format 1 of the note that lets a checkpoint be loaded as an encoder."""
    preprocessing = upgraded_preprocessing(
        note.get("preprocessing", {"size": note["spec"]["size"]})
    )
    return {**note, "spec": _upgraded_spec(note["spec"]), "preprocessing": preprocessing}


def upgraded_preprocessing(preprocessing: Json) -> Json:
    """Format 1 took every fourth band for opacity."""
    return {**preprocessing, "alpha": "opacity"}


def _upgraded_spec(spec: Json) -> Json:
    """Format 1 wrote the history after the source."""
    source, *history = re.split(r", (?=(?:adapted|trained) by )", spec["source"])
    return {**spec, "source": source, "history": history}
