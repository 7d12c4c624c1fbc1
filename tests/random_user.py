"""A user who does anything to a run, and keeps a plain account of what they have said.

A picture is a number. Each action changes `self.said` as the manual says that it should, and gives
the call that does it, or None if it does not apply just now.
"""

import copy
import hashlib
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tiny_runs import COLOURS, contents, read_rows, write_labels

import twinlens
from twinlens.core.settings.label import LabelSettings
from twinlens.jobs.label import open_page
from twinlens.runs.folder import RunFolder

RUN = Path("run")
WITH_NAMES = "classes", "tags"


@dataclass
class Account:
    question: str = "classes"
    files: dict = field(default_factory=dict)  # the run's: the picture that it saw in each
    teach: dict = field(default_factory=dict)  # by picture
    test: dict = field(default_factory=dict)
    audit: dict = field(default_factory=dict)
    names: dict = field(default_factory=lambda: {name: name for name in [*COLOURS, "any"]})
    from_page: set = field(default_factory=set)
    undo: list = field(default_factory=list)
    max_error: float | None = None
    is_saved: bool = True

    def put(self, answers):
        for picture, answer in answers.items():
            self.teach.pop(picture, None)
            self.from_page.discard(picture)
            if answer is not None:
                self.teach[picture] = answer
                self.audit |= {picture: answer} if picture in self.audit else {}

    def rename(self, old, new):
        def renamed(answer):
            if isinstance(answer, tuple):
                return tuple(sorted({renamed(each) for each in answer}))
            return new if answer == old else answer

        for part in (self.teach, self.test, self.audit, self.names):
            part.update({key: renamed(answer) for key, answer in part.items()})


class User:
    def __init__(self, encoder, seed):
        self.encoder, self.chance, self.noise = (
            encoder,
            random.Random(seed),
            np.random.default_rng(seed),
        )
        self.said, self.count = Account(), 0
        self.colours, self.bytes, self.on_disk = [], [], {}
        for number in range(36):
            self.write(f"{number:03d}.png", self.new_picture())
        for number in range(4):
            self.write(f"copy-{number}.png", self.chance.randrange(36))
        self.first = dict(self.on_disk)
        write_labels(Path("first.csv"), [(f"{n:03d}.png", self.colours[n]) for n in range(9)])

    # ---- pictures and tables

    def new_picture(self):
        self.colours.append(colour := list(COLOURS)[len(self.colours) % 3])
        blotches = np.clip(COLOURS[colour] + self.noise.normal(0, 45, (4, 4, 3)), 0, 255)
        Image.fromarray(blotches.astype(np.uint8)).resize((32, 32), Image.BICUBIC).save("new.png")
        self.bytes.append(Path("new.png").read_bytes())
        return len(self.bytes) - 1

    def write(self, name, picture):
        Path("images").mkdir(exist_ok=True)
        Path("images", name).write_bytes(self.bytes[picture])
        self.on_disk[name] = picture

    def picture_of(self, image):
        digests = [hashlib.sha256(each).hexdigest()[:16] for each in self.bytes]
        return digests.index(image.contents[8:])

    def fresh(self, stem):
        self.count += 1
        return f"{stem}-{self.count}"

    def answer(self, picture):
        colour, names = self.colours[picture], self.said.names
        return {
            "classes": names[colour],
            "tags": tuple(sorted({names[colour], *[names["any"]] * (picture % 2)})),
            "defects": "anomalous" if colour == "blue" else "good",
            "regions": 8 + picture % 16,  # the column at which its second class begins
        }[self.said.question]

    def some(self, each, besides=()):
        """Of each colour, among those that the run has and a file still holds."""
        own = sorted({p for n, p in self.said.files.items() if self.on_disk[n] == p} - set(besides))
        parts = ([p for p in own if self.colours[p] == colour] for colour in COLOURS)
        return [p for part in parts for p in self.chance.sample(part, min(each, len(part)))]

    def source(self, answers):
        """A table or a folder, which names any file with the picture, or a copy elsewhere."""
        folder, rows = Path(self.fresh("given")), []
        folder.mkdir()
        for picture, answer in answers.items():
            own = [n for n, p in self.on_disk.items() if p == picture == self.said.files.get(n)]
            name = self.chance.choice(own)
            if self.said.question == "regions":
                mask = np.broadcast_to(np.arange(32) >= answer, (32, 32)).astype(np.uint8)
                Image.fromarray(mask).save(folder / name)
            elif self.chance.random() < 0.3:
                shutil.copy(Path("images", name), folder / (name := f"elsewhere-{picture}.png"))
            rows.append((name, spelled(answer)))
        return folder if self.said.question == "regions" else write_labels(folder / "t.csv", rows)

    def name_for(self, picture):
        return next(name for name, p in self.said.files.items() if p == picture)

    def refit(self, **flags):
        self.said.is_saved = True
        return lambda: twinlens.refit(RUN, **flags)

    # ---- verbs

    def fit(self, **flags):
        settings = {"labels": "first.csv", "steps": 2, "size": 16, "batch_size": 8} | flags
        return twinlens.fit("images", out=RUN, encoder=self.encoder, checkpoint_every=1, **settings)

    def start(self):
        """Also with --overwrite, which keeps what was given on the page."""
        old = self.said
        own = old.from_page & set(self.on_disk.values())
        back = {old.names[name]: name for name in COLOURS}  # the table's names return
        kept = {p: back.get(old.teach[p], old.teach[p]) for p in own if old.question == "classes"}
        if any(self.on_disk[name] != picture for name, picture in list(self.first.items())[:9]):
            return None
        table = {picture: self.colours[picture] for picture in range(9)}
        self.said = Account(files=dict(self.on_disk), teach=table | kept, from_page=set(kept))
        self.said.is_saved = not kept
        return lambda: self.fit(overwrite=True)

    def fit_again(self):
        return self.fit if self.on_disk == self.said.files else None

    def ask(self):
        """The same question or another. The examples are replaced."""
        said, question = self.said, self.chance.choice([*WITH_NAMES * 2, "defects", "regions"])
        if question != said.question:
            self.said = said = Account(question, said.files)
        answers = {
            picture: self.answer(picture)
            for picture in self.some(1 if question == "regions" else 4)
        }
        given = self.source(answers)
        answers = {p: said.audit.get(p, answer) for p, answer in answers.items()}
        said.teach, said.from_page, said.undo = answers, set(), []
        flag = {"defects": "good", "regions": "masks"}.get(question, "labels")
        # An audit that has a name which the new labels lack would be set aside.
        drop = bool(said.audit) and names_in(said.audit) != names_in(answers)
        said.audit = {} if drop else said.audit
        return self.refit(**{flag: given}, tags=question == "tags", drop_audit=drop)

    def add_examples(self):
        answers = {picture: self.answer(picture) for picture in self.some(1)}
        if not names_in(answers) <= names_in(self.said.teach):
            return None
        new = {p: answer for p, answer in answers.items() if self.said.teach.get(p) != answer}
        self.said.put(new)
        self.said.undo = [] if new else self.said.undo
        return self.refit(add=self.source(answers))

    def answer_suggestions(self):
        said = self.said
        like = self.chance.choice([None, self.name_for(self.some(1)[0])])
        pictures = [said.files[each.path] for each in twinlens.suggest(RUN, count=3, like=like)]
        assert not set(pictures) & {*said.teach, *said.audit, *said.test}
        answers = {p: self.answer(p) for p in pictures if self.on_disk[self.name_for(p)] == p}
        if not answers or not names_in(answers) <= names_in(said.teach):
            return None
        said.put(answers)
        said.undo = []
        return self.refit(add=self.source(answers))

    def give_a_test(self):
        said = self.said
        pictures = [*self.some(1, [*said.teach, *said.audit]), *self.some(1)[:1]]
        if not set(pictures) - {*said.teach, *said.audit} or (RUN / "tuning").exists():
            return None
        said.test, said.undo = {picture: self.answer(picture) for picture in pictures}, []
        return self.refit(test=self.source(said.test))

    def audit(self):
        said = self.said
        if said.question == "regions":
            return None
        drawn = [each.path for each in twinlens.suggest(RUN, audit=True, count=12, seed=0)]
        pictures = [said.files[name] for name in drawn]
        assert len(set(pictures)) == len(pictures)
        assert not set(pictures) & {*said.audit, *(said.test.keys() - said.teach.keys())}
        if not drawn or any(self.on_disk[name] != said.files[name] for name in drawn):
            return None
        answers = {picture: self.answer(picture) for picture in pictures}
        said.audit |= answers
        said.teach |= {p: answer for p, answer in answers.items() if p in said.teach}
        said.max_error, said.undo = 0.3, []
        return self.refit(audit=self.source(answers), max_error=0.3)

    def drop_audit(self):
        self.said.audit, self.said.undo = {}, []
        return self.refit(drop_audit=True)

    def rename(self):
        if self.said.question not in WITH_NAMES:
            return None
        old, new = self.chance.choice(sorted(names_in(self.said.teach))), self.fresh("name")
        self.said.rename(old, new)
        self.said.undo = []
        return self.refit(rename={old: new})

    def refit_alone(self):
        return self.refit()

    def tune(self):
        if self.said.question in WITH_NAMES and self.are_intact():
            return self.refit(steps=2, checkpoint_every=1, keep="tuned")
        return None

    def add_images(self):
        said = self.said
        self.write(f"{self.fresh('later')}.png", self.new_picture())
        self.write(f"{self.fresh('later')}.png", self.chance.choice(self.some(1)))
        gone = set(said.files.values()) - set(self.on_disk.values())
        for part in (said.teach, said.test, said.audit):
            for picture in gone & part.keys():
                del part[picture]
                said.undo = []
        said.files, said.is_saved = dict(self.on_disk), True
        said.from_page -= gone
        return lambda: twinlens.add(RUN, "images")

    def use(self):
        """The verbs that change nothing."""
        out, image = self.fresh("out"), Path("images", self.name_for(self.some(1)[0]))
        calls = [
            lambda: twinlens.predict(RUN, "images", out=f"{out}.csv"),
            lambda: twinlens.embed(RUN, "images", out=f"{out}.npz"),
            lambda: twinlens.similar(RUN, image),
            lambda: twinlens.duplicates(RUN),
            lambda: twinlens.export(RUN, format="timm", out=out),
        ]
        if self.said.question in WITH_NAMES and self.are_intact():
            calls.append(lambda: twinlens.distill(RUN, out=out, encoder=self.encoder, steps=1))
        return self.chance.choice(calls)

    # ---- files

    def are_intact(self):
        files = self.said.files
        return all(self.on_disk[n] == p for n, p in files.items()) and set(self.said.teach) <= set(
            files.values()
        )

    def replace_a_file(self):
        """For defects and regions, an example's file is needed, which another test checks."""
        said = self.said
        spared = {*said.teach, *said.audit, *said.test} if said.question not in WITH_NAMES else ()
        if names := [n for n, p in said.files.items() if p not in spared and int(p) >= 9]:
            self.write(self.chance.choice(names), self.new_picture())
        return lambda: None

    def label_a_replaced_file(self):
        said = self.said
        names = [name for name, picture in said.files.items() if self.on_disk[name] != picture]
        if not names or said.question != "classes" or said.files[names[0]] in said.teach:
            return None
        answer = self.answer(picture := self.on_disk[names[0]])
        if answer not in names_in(said.teach) or picture in said.teach:
            return None
        said.put({picture: answer})
        said.undo = []
        return self.refit(add=write_labels(Path(f"{self.fresh('t')}.csv"), [(names[0], answer)]))

    def edit_the_table(self):
        said, table = self.said, RUN / "labels.csv"
        if said.question not in WITH_NAMES or not table.exists():
            return None
        picture = next(iter(self.some(1, [*said.teach, *said.audit])), None)
        if picture is None or not names_in({0: self.answer(picture)}) <= names_in(said.teach):
            return None
        if self.on_disk[name := self.name_for(picture)] != picture:
            return None
        rows = [(row["path"], row["label"]) for row in read_rows(table)]
        write_labels(table, [*rows, (name, spelled(self.answer(picture)))])
        said.put({picture: self.answer(picture)})
        said.from_page.add(picture)
        said.undo = []
        twinlens.refit(RUN)
        said.is_saved = True
        return lambda: None

    # ---- the page

    def on_the_page(self, action, audit=False, saves=True):
        class Closed(Exception):
            """As if the server were killed."""

        def call():
            with pytest.raises(Closed), open_page(LabelSettings(RUN, audit=audit)) as (page, _):
                ids = range(len(self.said.files) + 20)
                images = {at: image for at in ids if (image := page.image_at(at))}
                action(page, {self.picture_of(image): at for at, image in images.items()})
                page.wait()
                if saves:
                    page.save_model()
                raise Closed

        self.said.is_saved = saves
        return call

    def page_action(self):
        said = self.said
        if said.question not in WITH_NAMES:
            return None
        before = copy.deepcopy((said.teach, said.test, said.audit, said.names, said.from_page))
        free = self.some(1, [*said.teach, *said.audit, *said.test])
        free = [p for p in free if names_in({0: self.answer(p)}) <= names_in(said.teach)]
        kind = self.chance.choice(["answer", "grid", "skip", "rename", "undo", "redo", "nothing"])
        if kind == "grid" and said.question == "tags":  # the account has no open tags
            kind = "answer"
        answers = {picture: self.answer(picture) for picture in free[: 3 if kind == "grid" else 1]}
        old, new = self.chance.choice(sorted(names_in(said.teach))), self.fresh("name")
        if (kind in ("answer", "grid", "skip") and not answers) or (
            kind in ("undo", "redo") and not said.undo
        ):
            return None
        if kind == "undo":
            said.teach, said.test, said.audit, said.names, said.from_page = said.undo.pop()
        elif kind == "rename":
            said.rename(old, new)
        elif kind in ("answer", "grid"):
            said.put(answers)
            said.from_page |= answers.keys()
        if kind not in ("undo", "redo", "nothing"):
            said.undo.append(before)
        actions = {
            "answer": lambda page, at: page.answer(at[free[0]], spelled(answers[free[0]])),
            "grid": lambda page, at: page.relabel(
                {at[p]: spelled(x) for p, x in answers.items()}, old
            ),
            "skip": lambda page, at: page.answer(at[free[0]], None),
            "rename": lambda page, _: page.rename(old, new),
            "undo": lambda page, _: page.undo(),
            "redo": lambda page, _: (page.undo(), page.redo()),
            "nothing": lambda page, _: page.view(),
        }
        print(kind)
        return self.on_the_page(actions[kind], saves=self.chance.random() < 0.5)

    def audit_on_the_page(self):
        said = self.said
        if said.question == "regions" or not (
            drawn := twinlens.suggest(RUN, audit=True, count=1, seed=0)
        ):
            return None
        answer = self.answer(picture := said.files[drawn[0].path])
        if said.question == "defects" and self.on_disk[drawn[0].path] != picture:
            return None
        said.audit[picture], said.undo = answer, []
        said.teach |= {picture: answer} if picture in said.teach else {}

        def answer_it(page, at):
            page.answer(at[picture], spelled(answer))

        return self.on_the_page(answer_it, audit=True, saves=self.chance.random() < 0.5)

    # ---- mistakes

    def make_a_mistake(self):
        one_class = write_labels(Path("one-class.csv"), [("000.png", "red"), ("003.png", "red")])
        mistakes = [
            lambda: twinlens.fit("images", out=RUN, overwrite=True, encoder="./typo"),
            lambda: self.fit(overwrite=True, blocks=99),
            lambda: self.fit(overwrite=True, labels=RUN / "predictions.csv"),
            lambda: twinlens.refit(RUN, labels="missing.csv"),
            lambda: twinlens.refit(RUN, labels=one_class, test=one_class),
            lambda: twinlens.refit(RUN, rename="nobody=x"),
            lambda: twinlens.predict(RUN, "images", out=RUN / "predictions.csv"),
            lambda: twinlens.embed(RUN, "images", out=RUN / "model/model.safetensors"),
            lambda: twinlens.suggest(RUN, out="first.csv"),
        ]
        with RunFolder(RUN).locked():  # which tidies up after a kill
            before = contents(RUN)
        with pytest.raises(twinlens.InputError):
            self.chance.choice(mistakes)()
        assert contents(RUN) == before
        return lambda: None


def spelled(answer):
    return ";".join(answer) if isinstance(answer, tuple) else str(answer)


def names_in(answers):
    each = [answer if isinstance(answer, tuple) else (answer,) for answer in answers.values()]
    return {name for own in each for name in own if isinstance(name, str)}
