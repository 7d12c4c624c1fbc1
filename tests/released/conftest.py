import pytest
from released.projects import Projects


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    return Projects(tmp_path_factory.mktemp("releases"))


@pytest.fixture
def then(projects, release, name, tmp_path, monkeypatch):
    """What the release said. The working folder is its project, moved, with `runs/NAME` in it."""
    said = projects.copy(release, [name.partition("/")[0]], tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    return said
