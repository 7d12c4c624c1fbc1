"""The manual builds, and its snippets run on the demo's digits."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tyro
from mkdocs.commands.build import build
from mkdocs.config import load_config
from tiny_runs import read_rows, short_training, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.encoders import loading
from twinlens.jobs.stages.demo_images import write_digits
from twinlens.model import loading as model_loading
from twinlens.verbs import VERBS, settings_class

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Pages whose commands would train for hours, or need a cluster or a bucket, are only parsed.
RUN = ["index", "fit", "python", "labelling", "duplicates", "export", "evaluation"]
RUN += ["defects", "regions", "objects", "maps", "decisions", "growing", "tools"]
FRESH = ["index", "python", "defects", "regions", "objects"]  # the other pages start from a run


def snippets(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("twinlens "):
            yield shlex.split(line.partition(" > ")[0], comments=True)[1:]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A few hundred of the demo's digits, under the names that the manual uses."""
    root, demo = tmp_path_factory.mktemp("manual"), tmp_path_factory.mktemp("demo")
    write_digits(demo)
    labels = {Path(row["path"]).name: row["label"] for row in read_rows(demo / "labels.csv")}
    images = sorted((demo / "images").iterdir())
    copies = {f"tiles/{path.name}": path for path in images[:90]}
    copies |= {f"new/{path.name}": path for path in images[90:95]}
    for folder in (demo / "test").iterdir():
        for number, path in enumerate(sorted(folder.iterdir())[:8]):
            copies[f"{'test' if number < 2 else 'train'}/{folder.name}/{path.name}"] = path
    for name, path in copies.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / name)
    write_labels(root / "labels.csv", [(f"tiles/{name}", label) for name, label in labels.items()])
    return root, tiny_encoder(tmp_path_factory.mktemp("encoder") / "tiny")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_has_flags_that_exist(page):
    for _, script in snippets(page):
        for verb, *words in commands(script):
            if not verb.startswith("--"):
                assert isinstance(tyro.cli(settings_class(verb), args=words), settings_class(verb))


@pytest.fixture
def small_default(digits, monkeypatch):
    small = twinlens.load(digits[1]).encoder
    monkeypatch.setattr(
        model_loading,
        "load_encoder",
        lambda name, **how: small if name == DEFAULT_ENCODER else loading.load_encoder(name, **how),
    )


def test_the_notebook_runs(small_default, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells, names = json.loads((ROOT / "examples/from_arrays.ipynb").read_bytes())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert names["summary"]["labels"] == 50 and names["accuracy"] > 0.2  # chance is 0.1 ± 0.03
    assert names["added"].summary["images"] == 500


@pytest.mark.parametrize("name", RUN)
@short_training()
def test_a_pages_snippets_run(name, digits, small_default, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(digits[0], tmp_path / "home"))
    if name not in FRESH:
        twinlens.fit("tiles", labels="labels.csv", out="run", steps=1)
    rows = read_rows(Path("labels.csv"))
    names = {
        key: [row[column] for row in rows]
        for key, column in (("paths", "path"), ("labels", "label"))
    }
    names["new_paths"] = sorted(Path("new").iterdir())
    ran = 0
    for language, script in snippets(ROOT / "docs" / f"{name}.md"):
        if language == "python":
            exec(script, names)
            ran += 1
        for words in commands(script):
            if words[0] != "label":  # it serves until it is stopped; tests/report drives it
                assert exit_status(words) == 0, words
                ran += 1
            if words[0] == "suggest":  # the reader fills the table in
                table = Path(words[words.index("--out") + 1])
                label = "good" if name == "defects" else "7"
                rows = read_rows(table)[: 30 if "--audit" in words else None]
                write_labels(table, [(row["path"], label) for row in rows])
    assert ran


def exit_status(words):
    try:
        return main(words)
    except SystemExit as stopped:
        return stopped.code or 0


def test_the_site_builds_with_every_verb_in_its_reference(tmp_path):
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path), strict=True)
    config.plugins.on_startup(command="build", dirty=False)
    build(config)
    reference = (tmp_path / "reference/index.html").read_text(encoding="utf-8")
    assert all(f"twinlens {verb}" in reference for verb in VERBS)
    assert "--checkpoint-every" in reference and "msn_loss" in reference
