"""tuning.json, beside the tuned encoder's weights: which labels it saw, and what was done."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from twinlens.core.system import storage
from twinlens.core.system.replacing import Opener
from twinlens.encoders.encoder import Encoder

FORMAT_VERSION = 1
_MARK = "tuned with labels"  # in the encoder's spec, which goes wherever its weights do
FLATTERED = (
    "Labels have trained this encoder in an earlier version, which did not note their images. Any "
    "accuracy on those is flattered, so score it on others."
)
_FILE = "tuning.json"


class SeenLabel(NamedTuple):
    id: int  # in the manifest
    label: str
    group: str | None


@dataclass(frozen=True)
class Account:
    seen: list[SeenLabel]
    """All that the training drew on, directly or through the guesses for other images."""
    held_back: int
    set_aside: int  # of `seen`, as probably wrong
    pseudo_labels: int
    blocks: int
    steps: int  # these two over all the commands that went on with it
    seconds: float

    def agrees_with(self, labels: Mapping[int | None, Hashable]) -> bool:
        """Whether these labels, by id, still say what it learnt, under whatever names."""
        now = {(each.label, labels.get(each.id)) for each in self.seen}
        return len(now) == len(dict(now)) and None not in dict(now).values()

    def write(self, folder: Path, opened: Opener) -> None:
        content = {"format_version": FORMAT_VERSION} | asdict(self)
        storage.write_json(folder / _FILE, content, opened)

    @staticmethod
    def read(folder: Path) -> "Account":
        content = storage.read_versioned_json(folder / _FILE, FORMAT_VERSION)
        with storage.explained_damage(folder / _FILE):
            return TypeAdapter(Account).validate_python(content)


def marked_as_tuned(encoder: Encoder, checksums: Iterable[int]) -> Encoder:
    earlier = (each for each in encoder.spec.history if each != _MARK)
    taught = {*encoder.spec.taught, *checksums, *[0] * saw_unknown_labels(encoder)}
    return encoder.with_spec(history=(*earlier, _MARK), taught=tuple(sorted(taught)))


def saw_labels(encoder: Encoder) -> bool:
    return _MARK in encoder.spec.history


def saw_unknown_labels(encoder: Encoder) -> bool:
    """Earlier versions of twinlens did not note which images tuned an encoder."""
    return saw_labels(encoder) and 0 in (encoder.spec.taught or [0])
