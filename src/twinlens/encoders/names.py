"""What a user writes for an encoder, where it is not simply a path."""

import difflib
import re
from pathlib import Path
from typing import Any, NamedTuple

import timm

from twinlens.errors import InputError

_NUMBER = r"-?(\d+\.?\d*|\.\d+)"
_COLOUR = rf"{_NUMBER}(:{_NUMBER}:{_NUMBER})?"
_FACT = re.compile(rf"heads=[1-9]\d*|(mean|std)={_COLOUR}")


class Said(NamedTuple):
    """After the @ of a weights file."""

    architecture: str | None
    heads: dict[str, int]  # as an option for timm
    statistics: dict[str, Any]  # mean and std

    @classmethod
    def of(cls, text: str) -> "Said":
        words = text.replace(",", " ").split()
        name = words.pop(0) if words and "=" not in words[0] else None
        facts = dict(word.split("=") for word in words if _FACT.fullmatch(word))
        colours = {key: each.split(":") for key, each in facts.items() if key != "heads"}
        statistics = {key: (*map(float, each * 3),)[:3] for key, each in colours.items()}
        if len(facts) < len(words) or len(colours) == 1 or min(statistics.get("std", [1])) <= 0:
            raise InputError(
                f"Cannot understand @{text}. After a weights file, write a timm name, heads=, or "
                "both mean= and std=, as in @heads=6,mean=0.5,std=0.23:0.22:0.22."
            )
        return cls(name, {"num_heads": int(facts["heads"])} if "heads" in facts else {}, statistics)


def timm_repository(name: str) -> str:
    if not timm.is_model(architecture := name.partition(".")[0]):
        raise absent(name)
    available = timm.list_pretrained(f"{architecture}.*")
    if not available or ("." in name and name not in available):
        offered = f"It has {', '.join(available[:6])}." if available else "Choose another encoder."
        raise InputError(f"timm has no pretrained weights named {name}. {offered}")
    config = timm.models.get_pretrained_cfg(name)
    assert config is not None
    return config.hf_hub_id or f"timm/{architecture}.{config.tag}"


def path_hint(name: str) -> str:
    """A sentence, with a leading space, that offers a like name in the same folder; or nothing."""
    path = Path(name).expanduser()
    close = difflib.get_close_matches(path.name, [each.name for each in path.parent.glob("*")], 1)
    return f" Did you mean {Path(name).with_name(close[0])}?" if close else ""


def absent(name: str) -> InputError:
    """For a name that is neither a path nor one of timm's, and may be a slip for either."""
    close = difflib.get_close_matches(name, timm.list_models(), 1, cutoff=0.8)
    hint = path_hint(name) or (f" Did you mean {close[0]}?" if close else " Check the path.")
    return InputError(
        f"The run or encoder {name} does not exist.{hint} A published encoder goes by its Hugging "
        "Face id, such as facebook/dinov2-small, or its timm name."
    )
