"""A run is driven through random verbs, refusals, full disks, Ctrl-C and kills."""

import errno
import json
import os
import random
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from tiny_runs import contents, read_rows, write_labels

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.folder import RunFolder
from twinlens.runs.run import Run

RUN = Path("run")
STEPS = 14


class User:
    def __init__(self, colours, seed):
        self.colours, self.chance = colours, random.Random(seed)
        self.given = set()  # every (image, label) that the run has held
        self.tables = 0

    def truth(self, name):
        return self.colours.truth.get(name) or Path(name).parent.name  # of an added image

    def table(self, names):
        self.tables += 1
        spell = self.chance.choice([str, str, str.upper])
        rows = [(name, spell(self.truth(name))) for name in names]
        return write_labels(Path(f"table-{self.tables}.csv"), rows)

    def fit(self, **flags):
        self.colours.fit(RUN, **{"steps": 2, "checkpoint_every": 1} | flags)

    def overwrite(self):
        self.fit(overwrite=True)

    def replace_labels(self):
        twinlens.refit(RUN, labels=self.table(self.chance.sample(list(self.colours.truth), 9)))

    def correct_labels(self):
        if Run.open(RUN).record.question == "classes":
            twinlens.refit(RUN, add=self.table(self.chance.sample(list(self.colours.truth), 6)))

    def tune(self):
        if Run.open(RUN).record.question == "classes":
            twinlens.refit(RUN, steps=2, checkpoint_every=1, keep="tuned")

    def add_images(self):
        twinlens.add(RUN, self.colours.test / self.chance.choice(["red", "blue"]))

    def ask_for_defects(self):
        red = [name for name, label in self.colours.truth.items() if label == "red"]
        twinlens.refit(RUN, good=[self.colours.pool / name for name in self.chance.sample(red, 5)])

    def answer_suggestions(self):
        asked = [each.path for each in twinlens.suggest(RUN, count=4)]
        twinlens.refit(RUN, labels=self.table(asked))

    def audit(self):
        asked = [each.path for each in twinlens.suggest(RUN, audit=True, count=5, seed=0)]
        rows = [(name, self.truth(name)) for name in asked]
        if Run.open(RUN).record.question == "defects":
            rows = [(name, "good" if label == "red" else "anomalous") for name, label in rows]
        twinlens.refit(RUN, audit=write_labels(Path("audit.csv"), rows), max_error=0.3)

    def answer_on_the_page(self):
        with FitRun.changing(RUN) as run:
            if run.record.question != "classes":  # the page refuses
                return
            answers = Answers(run, ReadingSettings())
            known = {item.image.key for item in answers.labels()}
            image = self.chance.choice([i for i in run.manifest.own if i.key not in known])
            answers.answer(image, self.truth(image.name))

    def predict(self):
        twinlens.predict(RUN, self.colours.test, out="predicted.csv")

    def make_a_mistake(self):
        one_class = write_labels(Path("one-class.csv"), [("000.png", "red"), ("003.png", "red")])
        mistakes = [
            lambda: self.fit(overwrite=True, encoder="./typo"),
            lambda: self.fit(overwrite=True, blocks=99),
            lambda: self.fit(overwrite=True, labels=RUN / "predictions.csv"),
            lambda: twinlens.refit(RUN, labels="missing.csv"),
            lambda: twinlens.refit(RUN, labels=one_class, test=one_class),
            lambda: twinlens.predict(RUN, self.colours.pool, out=RUN / "predictions.csv"),
            lambda: twinlens.embed(RUN, self.colours.pool, out=RUN / "model/model.safetensors"),
            lambda: twinlens.suggest(RUN, out=self.colours.labels),
        ]
        with RunFolder(RUN).locked():  # which tidies up after a kill
            before = contents(RUN)
        with pytest.raises(twinlens.InputError):
            self.chance.choice(mistakes)()
        assert contents(RUN) == before

    def check(self):
        run = Run.open(RUN)
        stored = *run.labels.train, *run.labels.answers, *run.labels.audited
        held = {(each.image.name, each.label) for each in stored}
        tables = (RUN / "earlier-tables").glob("[la]*.csv")
        kept = {(row["path"], row["label"]) for table in tables for row in read_rows(table)}
        assert self.given <= held | kept
        self.given |= held

        if not run.record.reached("finished"):
            has_own = (RUN / "model/model.safetensors").exists() and not (
                RUN / ".replaced"
            ).exists()
            assert twinlens.load(RUN / ("model" if has_own else "earlier-model")).classes
            return
        classes = twinlens.load(RUN).classes
        if not (RUN / ".replacing.json").exists():
            summary = json.loads((RUN / "summary.json").read_text())
            assert twinlens.load(RUN).question == run.record.question == summary["question"]
            assert classes == list(summary["classes"])
            if run.record.question == "defects":
                assert {item.label for item in run.labels.train} == {"good"}
                assert "score" in read_rows(RUN / "predictions.csv")[0]
                return
            assert classes == sorted({i.label for i in (*run.labels.train, *run.labels.audited)})
            assert classes == sorted({row["label"] for row in read_rows(RUN / "predictions.csv")})


@contextmanager
def trouble(kind, after):
    """At the disk operation after this many. A kill leaves the folder as it was just then."""
    count = 0

    def troubled(action):
        def act(*args, **options):
            nonlocal count
            count += 1
            if count == after + 1 and kind == "kill":
                shutil.copytree(RUN, "killed")
            elif count == after + 1:
                raise KeyboardInterrupt if kind == "ctrl-c" else OSError(errno.ENOSPC, "Disk full")
            return action(*args, **options)

        return act

    operations = {name: troubled(getattr(os, name)) for name in ("fsync", "replace", "rename")}
    with mock.patch.multiple(os, **operations), suppress(KeyboardInterrupt):
        yield
    if Path("killed").exists():
        shutil.rmtree(RUN)
        Path("killed").rename(RUN)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", "3"))))
def test_no_label_and_no_finished_model_is_lost(colours, tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    user = User(colours, seed)
    verbs = [user.fit, user.fit, user.overwrite, user.predict, user.answer_on_the_page]
    verbs += [user.replace_labels, user.answer_suggestions, user.audit] * 2 + [user.ask_for_defects]
    verbs += [user.correct_labels, user.add_images, user.add_images, user.tune, user.tune]
    user.fit()
    user.check()
    for _ in range(STEPS):
        kind = user.chance.choice(["none", "none", "mistake", "kill", "kill", "ctrl-c", "full"])
        verb, after = user.chance.choice(verbs), user.chance.randrange(60)
        print(kind, verb.__name__, after)
        if kind == "mistake":
            user.make_a_mistake()
        else:
            with trouble(kind, -1 if kind == "none" else after):
                try:
                    verb()
                except twinlens.TwinlensError as error:
                    assert any(w in str(error) for w in ("no space", "unfinished", "no model yet"))
        user.check()
    user.fit()
    user.check()
    assert Run.open(RUN).record.reached("finished") and not (RUN / "earlier-model").exists()
