"""The accuracy's interval and the confidence, from labels gathered in every way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from trials import draw_rows, embedded_test, test_items

from claims import Bench, Claim
from twinlens.core.settings.reading import ReadingSettings
from twinlens.model.classify.validation import expected_calibration_error
from twinlens.model.decisions.audit import Judged
from twinlens.model.spaces.by_encoder import ENCODERS_OF
from twinlens.questions.base import Examples, question_named
from twinlens.questions.scorecard import Basis, Measure
from twinlens.questions.shared.evidence import Evidence
from twinlens.questions.shared.guiding import Search
from twinlens.runs.examples import Example
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.runs.record import Asked

# A run, and its draws. One with two encoders takes several times as long.
DRAWS = {"eurosat": 2, "fashion-short": 2, "blood": 2, "flowers": 4, "groceries": 5}
DRAWS |= {"screws": 6, "magnets": 5, "aerial-tags": 8}
POOL = 2000  # images; any others are left out
SCREENFUL = 20
WORST_CALIBRATION = 0.2


class Labeller:
    """Knows every answer, and changes nothing in the run."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.name, self.run, data = name, FitRun.open(bench.run(name)), bench.set(name)
        self.asked = Asked("tags" if name.endswith("tags") else "classes")
        self.question = question_named(self.asked.question)
        self.answers = self.question.answers
        beyond = [Example(image, None) for image in self.run.manifest.own[POOL:]]
        self.points = load_points(self.run, [], ReadingSettings(), beyond)
        self.truth = np.array([data.truth[image.name] for image in self.points.images])
        items = test_items(data)
        self.test = embedded_test(self.run, items)
        self.test_truth = np.array([item.label for item in items])

    def labels(self, rows: np.ndarray, meaning: dict[str, str] | None = None) -> list[Example]:
        texts = ((meaning or {}).get(name, name) for name in self.truth[rows])
        pairs = zip(rows, texts, strict=True)
        return [Example(self.points.images[row], self.answers.parse(text)) for row, text in pairs]

    def suggested(self, labels: list[Example], counts: list[int]) -> list[Example]:
        """So many more in each round, as `suggest` and the page choose them."""
        guide = self.question.guide(self.points, self.run.record.kept)
        for count in counts:
            guide.learn(labels)
            taken = sorted(self.points.positions(each.image for each in labels))
            labels = labels + self.labels(guide.choose(count, taken, [], guide.guess(labels)))
        return labels

    def from_grid(self, labels: list[Example]) -> list[Example]:
        """The true members among a screenful of each class's likeliest."""
        answers, found, refused = self.answers, [], []
        for name in (names := answers.names(labels)):
            search = Search(self.points, self.run.record.kept, labels + found, refused, answers)
            for each in self.labels(search.likeliest(name, None, SCREENFUL)):
                if name not in answers.names_in(each.answer):
                    refused.append(replace(each, answer=name))
                elif answers.exclusive:
                    found.append(each)
                else:
                    found.append(replace(each, answer=answers.left_open((name,), names)))
        return found

    def claims(
        self,
        how: str,
        labels: list[Example],
        meaning: dict[str, str] | None = None,
        found: list[Example] | None = None,
    ) -> Iterator[Claim]:
        """`found` are further labels, from the grid."""
        question, labels, found = self.question, labels + (found or []), found or []
        points = replace(self.points, found=lambda: [each.image.key for each in found])
        fitted = question.fit_head(
            self.run, points, Examples(self.asked, labels), ReadingSettings()
        )
        stated = next(iter(question.results(fitted).scorecard.figures), None)
        judged = self.judged(fitted.head, fitted.choice.kept, meaning or {})
        kind = self.asked.question
        yield against(f"Interval for {kind}, by set", self.name, stated, judged.right)
        yield against(f"Interval for {kind}, by labels", how, stated, judged.right)
        if how == "From suggest, many" or (found and stated):
            live = question.guide(points, self.run.record.kept).estimate(labels, self.run)
            live = live if isinstance(live, Measure) else None
            yield against("The page's interval", self.name, live, judged.right)
            shown, saved = (each and (each.value, each.interval) for each in (live, stated))
            yield Claim("The page's figure is the saved one", self.name, shown == saved)

        few = "one label per class" if how == "1 per class" else "more labels"
        error = expected_calibration_error(judged.confidence, judged.right)
        held = error < WORST_CALIBRATION if fitted.head.gives_confidence else None
        error = None if held is None else error
        yield Claim(f"Calibration error under 0.2, with {few}", self.name, held, found=error)

        order = np.random.default_rng(len(labels) + int(judged.right.sum())).permutation(
            judged.right.size
        )
        given, rest = np.split(order, [len(order) // 10])
        test = Judged(*(each[given] for each in vars(judged).values()))
        stated = Evidence(Basis.TEST, fitted.head.classes, self.answers.exclusive, test).measures()[
            0
        ]
        yield against("A test's interval", self.name, stated, judged.right[rest])

    def judged(self, head, kept: str, meaning: dict[str, str]) -> Judged:
        """The test images. An estimate speaks only for the classes that have a label."""
        answers = [self.answers.parse(meaning.get(text, text)) for text in self.test_truth]
        truth = self.answers.as_array(answers, head.classes)
        counts = truth.any(axis=1) | (not self.answers.exclusive)
        embeddings = np.hstack([self.test[name][counts] for name in ENCODERS_OF[kept]])
        return Judged.of(head.decisions.rule, head.probabilities(embeddings), truth[counts])


def against(what: str, where: str, stated: Measure | None, right: np.ndarray) -> Claim:
    if stated is None:
        return Claim(what, where, None)
    (low, high), found = stated.interval, float(right.mean())
    return Claim(what, where, bool(low <= found <= high), stated.value, found, high - low)


def of_classes(user: Labeller, generator: np.random.Generator, draw: int) -> Iterator[Claim]:
    classes = np.unique(user.truth).tolist()
    many = 4 if len(classes) > 20 else 1

    def drawn(counts: dict[str, int], meaning: dict[str, str] | None = None) -> list[Example]:
        truth = np.array([(meaning or {}).get(name, name) for name in user.truth])
        return user.labels(draw_rows(truth, counts, generator.integers(2**32)), meaning)

    for count in (1, 4, 16, 100):
        if count <= 4 or (
            2 * count * len(classes) <= len(user.truth) and (count < 100 or not draw)
        ):
            yield from user.claims(f"{count} per class", drawn(dict.fromkeys(classes, count)))
    rows = generator.permutation(len(user.truth))[: many * (40, 100)[draw % 2]]
    yield from user.claims("At random", user.labels(rows))

    labels = user.suggested(drawn(dict.fromkeys(classes, 1)), [many * 15] * 2)
    yield from user.claims("From suggest, few", labels)
    yield from user.claims("From suggest, many", user.suggested(labels, [many * 40, 60]))
    if many > 1:
        return
    for count in (1, 4):
        labels = drawn(dict.fromkeys(classes, count))
        yield from user.claims(
            f"The grid, after {count} per class", labels, None, user.from_grid(labels)
        )
    if len(classes) < 4:
        return
    order = generator.permutation(classes).tolist()
    halves = {name: "ab"[place % 2] for place, name in enumerate(order)}
    one = {name: "ab"[name != order[0]] for name in classes}
    for how, meaning, counts in (
        ("Merged into two", halves, {"a": 50, "b": 50}),
        ("One class, 5 + 15", one, {"a": 5, "b": 15}),
        ("One class, 20 + 80", one, {"a": 20, "b": 80}),
    ):
        yield from user.claims(how, drawn(counts, meaning), meaning)


def of_tags(user: Labeller, generator: np.random.Generator, draw: int) -> Iterator[Claim]:
    def drawn(count: int) -> list[Example]:
        return user.labels(generator.permutation(len(user.truth))[:count])

    for count in (15, 40, 160):
        yield from user.claims(f"{count} at random", drawn(count))
    labels = user.suggested(drawn(5), [15, 20])
    yield from user.claims("From suggest, few", labels)
    yield from user.claims("From suggest, many", user.suggested(labels, [40, 80]))
    for count in (5, 30):
        labels = drawn(count)
        yield from user.claims(f"The grid, after {count}", labels, None, user.from_grid(labels))


def claims(bench: Bench) -> Iterator[Claim]:
    for number, (name, draws) in enumerate(DRAWS.items()):
        user = Labeller(bench, name)
        for draw in range(draws):
            gather = of_classes if user.answers.exclusive else of_tags
            yield from gather(user, np.random.default_rng([bench.seed, number, draw]), draw)
