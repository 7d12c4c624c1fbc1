"""What was measured of a student, and whether it can take its teacher's place."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

_MOST_LOST, FEWEST_TO_JUDGE = 0.02, 100  # of accuracy; images
_MOST_POSSIBLE = 0.04  # a loss that chance, or the run's own probabilities, must leave no room for
_ONE_SIDED_95 = 1.645
_LEAST_FASTER = 3


class Shortfall(Enum):
    UNKNOWN = auto()  # whether it is as accurate
    LOSES_ON_TEST = auto()
    MISSES_CLASSES = auto()
    SLOW = auto()


@dataclass(frozen=True)
class Pair:
    student: float
    run: float


@dataclass(frozen=True)
class Agreement:
    """On images that the student was not trained on. With tags, on all of an image's."""

    images: int
    share: float
    interval: tuple[float, float]
    expected_loss: float
    """Of accuracy, if the run's probabilities are true. It cannot show a gain."""
    missed: list[str]
    """Classes of which the student finds under half of what the run does."""
    review: Pair | None
    """The shares that are marked for review."""


@dataclass(frozen=True)
class Accuracy:
    images: int
    student: float
    run: float
    differ: int = 0  # images that only one of the two gets right


@dataclass(frozen=True)
class StudentFigures:
    """What the student's distillation.json holds too."""

    path: Path
    encoder: str
    size: int
    steps: int
    images: int
    """That it was trained on."""
    agreement: Agreement
    test: Accuracy | None
    images_per_second: Pair
    megabytes: Pair
    hardware: str
    seconds: float

    @property
    def good_enough(self) -> bool | None:
        """None if it cannot be told."""
        return None if self.falls_short == [Shortfall.UNKNOWN] else not self.falls_short

    @property
    def falls_short(self) -> list[Shortfall]:
        agreed, test, found = self.agreement, self.test, []
        if test and test.images >= FEWEST_TO_JUDGE:
            lost, chance = test.run - test.student, _ONE_SIDED_95 * test.differ**0.5 / test.images
            if lost > max(_MOST_LOST + 1e-9, chance):
                found.append(Shortfall.LOSES_ON_TEST)
            elif lost > min(_MOST_LOST + 1e-9, _MOST_POSSIBLE - chance):
                found.append(Shortfall.UNKNOWN)
        elif agreed.images < FEWEST_TO_JUDGE or agreed.expected_loss > _MOST_POSSIBLE:
            found.append(Shortfall.UNKNOWN)
        if agreed.missed:
            found.append(Shortfall.MISSES_CLASSES)
        if self.times_faster < _LEAST_FASTER:
            found.append(Shortfall.SLOW)
        return found

    @property
    def times_faster(self) -> float:
        return self.images_per_second.student / self.images_per_second.run
