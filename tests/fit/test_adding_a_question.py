"""Another package adds a question whose answer is a number, with flags of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from tiny_runs import read_rows, write_labels

import twinlens

ADDED = Path(__file__).with_name("added")
COMMANDS = {
    "help": "fit --help",
    "fit": "fit images --out run --encoder ENCODER --steps 0 --lux first.csv --test test.csv",
    "predict": "predict run images --out new.csv",
    "add examples": "refit run --add more.csv",
    "add images": "add run new",
    "own flag": "refit run --lux first.csv --ridge 1e9",
    "again": "refit run",
    "label": "label run",
    "audit": "suggest run --audit",
    "suggest": "suggest run",
    "rename": "refit run --rename 1=2",
    "tune": "refit run --steps 2",
    "promise": "refit run --max-error 0.1",
    "sort": "predict run images --sort-into sorted",
    "distill": "distill run --out student --encoder ENCODER --steps 2",
    "alone": "refit run --ridge 1",
    "two": "refit run --lux first.csv --labels first.csv",
    "classes": "refit run --labels classes.csv",
}


@pytest.fixture(scope="module")
def done(colours, tmp_path_factory):
    """Each command's status, its words, and a copy of the run after it."""
    folder, truth = tmp_path_factory.mktemp("added"), {}
    for number, level in enumerate(np.random.default_rng(0).permutation(np.arange(60, 192, 3))):
        path = folder / ("images" if number < 40 else "new") / f"{number:02d}.png"
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (32, 32), (level, level, 128)).save(path)
        truth[os.path.relpath(path, folder / "images").replace(os.sep, "/")] = int(level)
    rows = list(truth.items())
    for name, part in {"first": rows[:15], "more": rows[15:20], "test": rows[20:30]}.items():
        write_labels(folder / f"{name}.csv", part)
    write_labels(folder / "classes.csv", [(name, level > 125) for name, level in rows[:10]])
    commands = [
        [str(colours.encoder) if word == "ENCODER" else word for word in each.split()]
        for each in COMMANDS.values()
    ]
    path = os.pathsep.join([str(ADDED), *filter(None, [os.environ.get("PYTHONPATH")])])
    ran = subprocess.run(
        [sys.executable, ADDED / "commands.py", json.dumps(commands)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    found = {
        name: SimpleNamespace(status=status, text=text, run=folder / f"after-{number}")
        for number, (name, (status, text)) in enumerate(
            zip(COMMANDS, json.loads(ran.stdout), strict=True)
        )
    }
    return found | {"truth": truth, "folder": folder}


def summary(command):
    assert command.status == 0, command.text
    return json.loads((command.run / "summary.json").read_text())


def readings(table):
    return {row["path"]: float(row["lux"]) for row in read_rows(table)}


def test_its_flags_are_in_the_help(done):
    assert "--lux" in done["help"].text and "the penalty of its" in done["help"].text


def test_its_figure_is_true_and_the_same_everywhere(done):
    fit, truth = done["fit"], done["truth"]
    found, test = readings(fit.run / "predictions.csv"), summary(fit)["test"]
    error = np.mean([abs(found[name] - truth[name]) for name in list(truth)[20:30]])
    assert test["mean_error"] == pytest.approx(error, abs=1e-3)
    assert error < test["baseline_mean_error"] / 5
    for text in (fit.text, (fit.run / "report.html").read_text()):
        assert f"It is off by {test['mean_error']:.2f} lux" in text
    assert "--lux first.csv" in summary(fit)["command"]
    assert readings(done["folder"] / "new.csv") == pytest.approx(found, abs=1)


def test_it_takes_more_examples_and_images_and_keeps_what_is_replaced(done):
    assert summary(done["add examples"])["labels"] == 20
    assert readings(done["add images"].run / "predictions.csv").keys() == done["truth"].keys()
    assert summary(done["own flag"])["labels"] == 15
    earlier = read_rows(done["own flag"].run / "earlier-tables/labels-1.csv")
    assert {row["path"]: float(row["label"]) for row in earlier} == dict(
        list(done["truth"].items())[:20]
    )


def test_the_run_keeps_its_own_flag(done):
    mean = np.mean(list(done["truth"].values())[:15])
    for name in ("own flag", "again"):
        found = readings(done[name].run / "predictions.csv")
        assert list(found.values()) == pytest.approx([mean] * 44, abs=0.1)


@pytest.mark.parametrize(
    "name", ["label", "audit", "suggest", "rename", "tune", "promise", "sort", "distill"]
)
def test_a_verb_that_needs_an_ability_refuses(done, name):
    assert done[name].status == 2 and re.search("finds brightness|gives lux", done[name].text)


def test_its_flags_are_checked_like_the_others(done):
    assert "--ridge goes with --lux" in done["alone"].text
    assert "ask different questions" in done["two"].text
    assert summary(done["classes"])["question"] == "classes"


def test_without_the_package_its_model_is_refused(done):
    with pytest.raises(twinlens.InputError, match=r"'brightness'.*install the package"):
        twinlens.load(done["fit"].run / "model")
