"""The projects that the releases made, and which runs each holds."""

import json
import shutil
import tarfile
from functools import cache
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST, SECOND = RELEASES = "fde4db2", "e124f0d"


def cases(*in_both, second=()):
    """Parametrises a test by `release` and `name`."""
    pairs = [(release, name) for release in RELEASES for name in in_both]
    return pytest.mark.parametrize("release, name", pairs + [(SECOND, name) for name in second])


class Projects:
    def __init__(self, folder):
        self._folder = folder
        self._unpacked = cache(self._unpack)

    def _unpack(self, release):
        with tarfile.open(FIXTURES / f"{release}.tar.xz") as archive:
            archive.extractall(self._folder / release, filter="data")
        return self._folder / release

    def copy(self, release, runs, target):
        """With new times on its files, as after cp -r. Returns what the release said."""
        source = self._unpacked(release)

        def other_runs(folder, names):
            return set(names) - set(runs) if Path(folder) == source / "runs" else ()

        shutil.copytree(source, target, ignore=other_runs, copy_function=shutil.copyfile)
        return json.loads((target / "expected.json").read_text())
