"""A run goes through random verbs, page actions, moves, full disks, Ctrl-C and kills.

After each step, it is compared with the user's own account of what they said.
"""

import copy
import errno
import html
import json
import os
import re
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from random_user import RUN, WITH_NAMES, User, names_in, spelled
from tiny_runs import read_rows

import twinlens
from twinlens.runs.folder import RunFolder
from twinlens.runs.run import Run

STEPS = 24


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


def held(user):
    """What the run has, in the terms of the user's account."""
    run = Run.open(RUN)

    def plain(examples):
        return {
            user.picture_of(each.image): int(each.answer.numbers()[0].argmax())
            if run.said.question == "regions"
            else each.answer
            for each in examples.values()
        }

    files = {image.name: user.picture_of(image) for image in run.manifest.own}
    said = run.said
    return (
        said.question,
        files,
        *map(plain, (said.teach, said.test, said.audit)),
        said.wishes.max_error,
    )


def expected(said):
    return said.question, said.files, said.teach, said.test, said.audit, said.max_error


def an_image_is_its_contents(said, rows):
    assert rows.keys() == said.files.keys()
    if said.question in WITH_NAMES:  # the others read the files anew
        for picture in set(said.files.values()):
            own = [rows[name] | {"path": ""} for name, p in said.files.items() if p == picture]
            assert all(row == own[0] for row in own)
            if (answer := (said.teach | said.audit).get(picture)) is not None:
                assert own[0]["label"] == spelled(answer)


def the_tables_follow_the_log(user, ever):
    """Whatever has been a label can be found again."""
    said = user.said
    if said.question in WITH_NAMES and (RUN / "labels.csv").exists():
        labels = sorted(row["label"] for row in read_rows(RUN / "labels.csv"))
        assert labels == sorted(map(spelled, said.teach.values()))
    if said.is_saved:
        now = {
            (p, spelled(x)) for p, x in (said.teach | said.audit).items() if not isinstance(x, int)
        }
        tables = (RUN / "earlier-tables").glob("[la]*.csv")
        kept = {row["label"] for table in tables for row in read_rows(table)}
        assert {label for _, label in ever - now} <= kept
        ever |= now


def what_is_scored_was_never_taught(said, summary):
    tested = said.test.keys() - said.teach.keys() - said.audit.keys()
    test = summary.get("test") or {}
    count = test.get("images") or test.get("good_images", 0) + test.get("defective_images", 0)
    assert count <= len(tested) and (count == len(tested) or "tuning" in summary)
    taught = said.teach | said.audit if said.question in WITH_NAMES else said.teach
    assert summary["labels"] == len(taught)
    assert summary.get("audit", {}).get("images", 0) == len(said.audit)


def a_promise_belongs_to_this_model_and_these_images(said, summary, model):
    decision = summary.get("decisions", {}).get("max_error", {})
    assert decision.get("asked") == said.max_error
    made = [each for each in model.promises if not each.startswith("No promise")]
    assert bool(made) == bool(decision.get("promised"))
    if made:
        audit = summary["audit"]
        assert (
            audit["is_random"]
            and audit["passed_over"] <= (audit["images"] + audit["passed_over"]) / 10
        )
        assert said.audit.keys() <= set(said.files.values())


def a_figure_is_stated_once(said, summary):
    if said.question != "classes":
        return
    audit = summary.get("audit", {})
    tells = audit.get("is_random") and audit["images"] >= 20
    if stated := audit if tells else summary.get("test") or summary["estimate"]:
        report = html.unescape((RUN / "report.html").read_text(encoding="utf-8"))
        for text in (summary["verdict"]["text"], report):
            figures = set(re.findall(r"([\d.]+)% of its answers are right", text))
            assert len(figures) == 1 and abs(float(*figures) - 100 * stated["accuracy"]) <= 0.5


def check(user, ever):
    said, model = user.said, twinlens.load(RUN)
    assert held(user) == expected(said)
    the_tables_follow_the_log(user, ever)
    if said.is_saved:
        summary = json.loads((RUN / "summary.json").read_text())
        assert model.question == summary["question"] == said.question
        if said.question in WITH_NAMES:
            assert (
                set(model.classes)
                == set(summary["classes"])
                == names_in(said.teach) | names_in(said.audit)
            )
        an_image_is_its_contents(said, {r["path"]: r for r in read_rows(RUN / "predictions.csv")})
        what_is_scored_was_never_taught(said, summary)
        a_promise_belongs_to_this_model_and_these_images(said, summary, model)
        a_figure_is_stated_once(said, summary)


def recover(user, before, is_new):
    """A troubled command has happened whole or not at all. A new fit is continued."""
    with RunFolder(RUN).locked():
        pass
    if is_new:
        has_own = (RUN / "model/model.safetensors").exists() and not (
            RUN / ".twinlens/replaced"
        ).exists()
        assert twinlens.load(RUN / ("model" if has_own else "earlier-model")).classes
        user.fit(overwrite=Run.open(RUN).record.reached("finished"))
        assert not (RUN / "earlier-model").exists()
        return
    if held(user) != expected(user.said):
        user.said = before
    user.said.undo, user.said.is_saved = [], True
    twinlens.refit(RUN)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", "3"))))
def test_the_run_holds_what_the_user_said(colours, tmp_path, monkeypatch, seed):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    user, ever = User(colours.encoder, seed), set()

    def move_the_project():
        here, there = Path.cwd(), tmp_path / user.fresh("project")
        shutil.copytree(here, there, copy_function=shutil.copyfile)
        os.chdir(there)
        shutil.rmtree(here / "images")
        if user.chance.random() < 0.5:  # other pictures take the old place
            (here / "images").mkdir()
            for name in user.on_disk:
                (here / "images" / name).write_bytes(user.bytes[0])
        return lambda: None

    actions = [user.start, user.fit_again, user.add_examples, user.answer_suggestions, user.use]
    actions += [user.give_a_test, user.drop_audit, user.rename, user.refit_alone, user.tune]
    actions += [user.replace_a_file, user.label_a_replaced_file, user.edit_the_table]
    actions += [user.make_a_mistake, user.audit_on_the_page, move_the_project]
    actions += [user.ask, user.audit, user.add_images] * 2 + [user.page_action] * 5
    user.start()()
    check(user, ever)
    for _ in range(STEPS):
        action, before = user.chance.choice(actions), copy.deepcopy(user.said)
        kind = user.chance.choice(["none"] * 6 + ["kill", "kill", "ctrl-c", "full"])
        print(action.__name__, kind, after := user.chance.randrange(40))
        if (call := action()) is None:
            user.said = before
        elif kind == "none" or action in (user.use, user.edit_the_table):
            call()
        else:
            with trouble(kind, after):
                try:
                    call()
                except twinlens.TwinlensError as error:
                    assert "no space" in str(error)
            recover(user, before, action == user.start)
        check(user, ever)
