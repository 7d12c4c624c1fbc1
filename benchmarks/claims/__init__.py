"""What the parts of the benchmark of honesty share. Each has `claims(bench)`, which yields them."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from labelled_sets import LabelledSet

# A run's name, its set, and the flags of its fit, which has no labels.
FITS = {
    "eurosat": ("eurosat", ""),
    "fashion": ("fashion", ""),
    "eurosat-short": ("eurosat", "--steps 40 --size 70 --start-size 70"),
    "fashion-short": ("fashion", "--steps 40 --size 70 --start-size 70"),
    "blood": ("blood", "--steps 100 --size 98 --start-size 98"),
    "flowers": ("flowers", "--steps 0"),
    "groceries": ("groceries", "--steps 0"),
    "screws": ("screws", "--steps 0"),
    "magnets": ("magnets", "--steps 0"),
    "aerial-tags": ("aerial-tags", "--steps 0"),
}


@dataclass(frozen=True)
class Claim:
    """One thing that twinlens stated, beside what other images showed."""

    what: str
    where: str  # a set, or a run
    held: bool | None  # None if twinlens declined to state it
    stated: float | None = None
    found: float | None = None
    width: float | None = None  # of an interval


@dataclass(frozen=True)
class Bench:
    data: Path
    runs: Path
    seed: int  # of the draws

    def set(self, run: str) -> LabelledSet:
        return LabelledSet(self.data / FITS[run][0])

    def run(self, name: str) -> Path:
        """Fitted if it is not there. The parts share it, so they change only copies."""
        if not (self.runs / name / "summary.json").exists():
            words = "fit", self.set(name).root / "pool", "--out", self.runs / name
            command = [sys.executable, "-m", "twinlens", *map(str, words), *FITS[name][1].split()]
            subprocess.run(command, check=True, stdout=sys.stderr)
        return self.runs / name
