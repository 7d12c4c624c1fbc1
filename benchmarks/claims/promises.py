"""What audits state and promise: over many random audits, and after sequences of verbs.

They are judged on the set's test images, apart from the claims that name the run's own.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from labelled_sets import LabelledSet
from PIL import Image
from trials import draw_rows, embedded_test, test_items

import twinlens
from claims import Bench, Claim
from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.discovery import relative_name
from twinlens.model.classify.assessment import probabilities_at
from twinlens.model.decisions.audit import Judged
from twinlens.model.decisions.promises import decide
from twinlens.model.decisions.rule import Rule
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Examples, question_named
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.runs.record import Asked

AUDITS = {"magnets": 32, "screws": 32, "aerial-tags": 30, "eurosat-short": 12, "groceries": 8}
SIZES, ERRORS, RECALLS = (100, 300), (0.05, 0.1, 0.2), (0.7, 0.9)
LOOPED, MOST_AUDITED = {"magnets": 0.1, "screws": 0.05}, 600
SEQUENCES, VERBS = 3, ("copies", "suggest", "grid", "rename", "new class", "audit")
FEWEST_TESTED = 20  # images, to judge a promise by


class Test:
    def __init__(self, data: LabelledSet, run: FitRun) -> None:
        items = test_items(data)
        self.labels, self.embeddings = [each.label for each in items], embedded_test(run, items)

    def probabilities(self, head, kept: str) -> np.ndarray:
        return head.probabilities(np.hstack([self.embeddings[e] for e in ENCODERS_OF[kept]]))


def marks(labels, classes) -> np.ndarray:
    return np.array([np.isin(classes, label.split(";")) for label in labels])


def interval(what: str, where: str, value, ends, found: float) -> Claim:
    if not ends:
        return Claim(what, where, None)
    held = ends[0] - 1e-9 <= found <= ends[1] + 1e-9
    return Claim(what, where, bool(held), value, float(found), ends[1] - ends[0])


def error(what: str, where: str, most: float, is_made: bool, rule: Rule, test: Judged) -> Claim:
    if not is_made:
        return Claim(what, where, None)
    wrong = ~test.right[test.confidence >= rule.review_below]
    found = float(wrong.sum() / max(len(wrong), 1))
    return Claim(what, where, found <= most, most, found)


def recall(what: str, where: str, least: float, is_made: bool, kind: int, test: Judged) -> Claim:
    found = float(test.said[test.truth[:, kind], kind].mean())
    return Claim(what, where, found >= least, least, found) if is_made else Claim(what, where, None)


class Auditor:
    """Makes the head that refit would, without writing the run's files."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.name, self.run, data = name, FitRun.open(bench.run(name)), bench.set(name)
        self.points, self.test = load_points(self.run, [], ReadingSettings()), Test(data, self.run)
        self.truth = np.array([data.truth[image.name] for image in self.points.images])
        self.asked = Asked("tags" if name.endswith("tags") else "classes")

    def draw(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and the order in which the images are audited."""
        labelled = draw_rows(self.truth, dict.fromkeys(self.truth, 4), generator.integers(2**31))
        if self.asked.question == "tags":
            labelled = generator.permutation(len(self.truth))[:40]
        return labelled, generator.permutation(len(self.truth))

    def fitted(self, labelled: np.ndarray, audited: np.ndarray):
        question, images = question_named(self.asked.question), self.points.images
        train, audit = (
            [Example(images[at], question.answers.parse(self.truth[at] or "none")) for at in rows]
            for rows in (labelled, audited)
        )
        examples = Examples(self.asked, train, (), audit, {each.image.key for each in audit})
        return question.fit_head(self.run, self.points, examples, ReadingSettings())

    def judged(self, fitted, rule: Rule) -> Judged:
        chances = self.test.probabilities(fitted.head, fitted.choice.kept)
        return Judged.of(rule, chances, marks(self.test.labels, fitted.head.classes))

    def once(self, generator: np.random.Generator, size: int) -> Iterator[Claim]:
        labelled, order = self.draw(generator)
        fitted, where = self.fitted(labelled, order[:size]), self.name
        card = question_named(self.asked.question).results(fitted).scorecard
        audit, plain = fitted.audit.answers, Rule(fitted.head.exclusive)
        test, figure = self.judged(fitted, plain), card.figures[0]
        stated = where, figure.value, figure.interval, test.right.mean()
        yield interval("Audited accuracy", *stated)
        rows, truth = fitted.audit.unlabelled, marks(self.truth, fitted.head.classes)
        chances = probabilities_at(self.points.spaces[fitted.choice.kept], fitted.head, rows)
        own, shares = Judged.of(plain, chances, truth[rows]), truth.mean(axis=0)
        found = own.right.mean()
        yield interval("Audited accuracy, on the run's other images", *stated[:3], found)
        for each, found in zip(card.classes.values(), shares, strict=True):
            yield interval("The run's shares", where, each.share, each.share_interval, found)
        yield from self._another_mix(generator, fitted.head.decisions.correction, test)
        for most in ERRORS:
            ruling = decide(audit, plain, {}, most)
            promise = where, most, not ruling.review.obstacle, ruling.rule
            yield error("--max-error", *promise, test)
            yield error("--max-error, on the run's other images", *promise, own)
        for kind in np.flatnonzero(test.truth.sum(axis=0) >= FEWEST_TESTED).tolist():
            for least in RECALLS:
                ruling = decide(audit, plain, {kind: least}, None)
                is_made, ruled = not ruling.recall[kind].obstacle, self.judged(fitted, ruling.rule)
                yield recall("--recall", where, least, is_made, kind, ruled)

    def _another_mix(self, generator, correction, test: Judged) -> Iterator[Claim]:
        if correction is None:
            yield Claim("New images' shares", self.name, None)
            return
        weights = test.truth @ generator.dirichlet(np.ones(test.truth.shape[1])) + 1e-3
        batch = generator.choice(len(weights), len(weights) // 3, False, weights / weights.sum())
        pairs = zip(correction.shares(test.said[batch]), test.truth[batch].mean(0), strict=True)
        for each, found in pairs:
            yield interval("New images' shares", self.name, each.share, each.interval, found)

    def until_promised(self, generator: np.random.Generator, most: float) -> Claim:
        """Audits as many more as twinlens advises, each time."""
        (labelled, order), earlier, size = self.draw(generator), 0, SIZES[0]
        while size <= MOST_AUDITED:
            fitted = self.fitted(labelled, order[:size])
            ruling = decide(replace(fitted.audit.answers, earlier=earlier), Rule(), {}, most)
            if ruling.review.obstacle != "too few":
                break
            earlier, size = size, size + ruling.review.more_needed
        found = most, not ruling.review.obstacle, ruling.rule, self.judged(fitted, Rule())
        return error("--max-error, audited on until it is promised", self.name, *found)


class User:
    """Of magnets, who at first calls two of the defects by one name."""

    def __init__(self, bench: Bench, folder: Path, generator: np.random.Generator) -> None:
        data, self.generator = bench.set("magnets"), generator
        self.test = Test(data, FitRun.open(bench.run("magnets")))
        self.run, self.pool = (
            shutil.copytree(bench.run("magnets"), folder / "run"),
            data.root / "pool",
        )
        self.truth = dict(data.truth)
        self.names = {name: name for name in self.truth.values()} | {"crack": "break"}
        paths, truth = np.array([*self.truth]), np.array([*self.truth.values()])
        self.first = paths[draw_rows(truth, dict.fromkeys(truth, 4), generator.integers(2**31))]
        asked = {"max_error": 0.2, "recall": {"good": 0.8}}
        self.summary = twinlens.refit(
            self.run, labels=self.said(self.first), audit=self.drawn(200), **asked
        )

    def said(self, paths) -> dict[str, str]:
        return {str(path): self.names[self.truth[path]] for path in paths}

    def drawn(self, count: int) -> dict[str, str]:
        seed = int(self.generator.integers(2**31))
        return self.said(
            e.path for e in twinlens.suggest(self.run, audit=True, count=count, seed=seed)
        )

    def do(self, verb: str) -> None:
        if verb == "copies":
            self.summary = twinlens.add(self.run, self._copies()).summary
            return
        if verb == "audit":
            flags = {"audit": self.drawn(120)}
        elif verb == "rename":
            flags, self.names["fray"] = {"rename": {"fray": "frayed"}}, "frayed"
        elif verb == "new class":
            self.names["crack"] = "crack"
            known = (each.image.name for each in FitRun.open(self.run).said.train)
            flags = {"add": self.said(path for path in known if self.truth[path] == "crack")}
        else:  # the grid confirms the likeliest of a class
            listed = twinlens.suggest(self.run, count=30, like="uneven" if verb == "grid" else None)
            flags = {"add": self.said(each.path for each in listed)}
        self.summary = twinlens.refit(self.run, **flags)

    def _copies(self) -> Path:
        """Of labelled and audited images, half of them encoded anew."""
        (folder := self.run.with_name("copies")).mkdir()
        known = [each.image.name for each in FitRun.open(self.run).said.known]
        for at, name in enumerate(self.generator.permutation(known)[:40]):
            copy = Path(shutil.copy(self.pool / name, folder / f"copy-{name}"))
            if at % 2:
                Image.open(self.pool / name).save(copy, quality=80)
            self.truth[relative_name(str(copy.resolve()), str(self.pool))] = self.truth[name]
        return folder

    def claims(self, where: str) -> Iterator[Claim]:
        head, summary = twinlens.load(self.run).head, self.summary
        rule, decisions, audit = head.decisions.rule, summary["decisions"], summary["audit"]
        truth = marks([self.names[label] for label in self.test.labels], head.classes)
        test = Judged.of(rule, self.test.probabilities(head, summary["verdict"]["kept"]), truth)
        stated = audit.get("accuracy"), audit.get("interval"), test.right.mean()
        yield interval("Audited accuracy after verbs", where, *stated)
        is_made = decisions["max_error"]["promised"]
        yield error("--max-error after verbs", where, 0.2, is_made, rule, test)
        is_made, good = decisions["recall"]["good"]["promised"], head.classes.index("good")
        yield recall("--recall after verbs", where, 0.8, is_made, good, test)


def claims(bench: Bench) -> Iterator[Claim]:
    for number, (name, audits) in enumerate(AUDITS.items()):
        auditor, generator = Auditor(bench, name), np.random.default_rng([bench.seed, number])
        for at in range(audits):
            yield from auditor.once(generator, SIZES[at % len(SIZES)])
        for _ in range(audits // 4 if name in LOOPED else 0):
            yield auditor.until_promised(generator, LOOPED[name])
    for number in range(SEQUENCES):
        generator = np.random.default_rng([bench.seed, number, 1])
        with tempfile.TemporaryDirectory() as folder:
            user = User(bench, Path(folder), generator)
            for verb in generator.permutation(VERBS).tolist():
                user.do(verb)
                yield from user.claims(verb)
                if verb == "new class":  # which ends the promises
                    user.do("audit")
                    yield from user.claims("a new class, and a new audit")
