"""What the user has said so far, and the changes by which the log arrives at it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from twinlens.data.datasets.sources import ImageRef
from twinlens.runs.examples import AnswerFormat, Example, NamedAnswers, TagSets

Role = Literal["teach", "test", "audit"]
Rows = Sequence[Example[Any]]
Keyed = dict[str, Example[Any]]  # by `ImageRef.key`
PAGE, AUDIT_PAGE, EDIT = "the page", "the audit's page", "an edit"  # origins that are no file
LIKE_IMAGE = "\t"  # and a name: in place of a class, for a search from an image without a label


@dataclass(frozen=True)
class Wishes:
    max_error: float | None = None
    recall: Mapping[str, float] = field(default_factory=dict)


@dataclass
class Said:
    """An image that is both taught and audited has the same answer in both."""

    question: str
    answers: AnswerFormat[Any]
    teach: Keyed = field(default_factory=dict)
    test: Keyed = field(default_factory=dict)
    audit: Keyed = field(default_factory=dict)
    sample: list[ImageRef] = field(default_factory=list)  # the audit's images, in their order
    drawn: set[str] = field(default_factory=set)  # those of them that twinlens drew
    taught_names: set[str] = field(default_factory=set)  # of the examples, when the audit began
    auditors_names: set[str] = field(default_factory=set)  # that all of its answers could choose
    tried_at: set[int] = field(default_factory=set)  # the audit's sizes, under --max-error
    withdrawn: Keyed = field(default_factory=dict)  # examples, on the page or by an edit
    wishes: Wishes = Wishes()
    skipped: dict[str, ImageRef] = field(default_factory=dict)
    suggested: dict[str, ImageRef] = field(default_factory=dict)  # and so no random sample
    found: set[str] = field(default_factory=set)  # by a search for a class, or for mistakes
    corrected: set[str] = field(default_factory=set)  # the latter
    sought: str | None = None  # the class of the last list, if --like made it
    listed: Sequence[ImageRef] = ()
    refused: list[Example[str]] = field(default_factory=list)  # each is no member of that class
    keys: Sequence[str] = ()  # the classes, in the order of the page's keys
    of_fit: Keyed = field(default_factory=dict)  # the examples as `fit` last read them
    renamed: Mapping[str, str] = field(default_factory=dict)  # since then
    test_of_fit: Keyed = field(default_factory=dict)
    is_restarted: bool = False
    dormant: Keyed = field(default_factory=dict)  # from the page, of images that the run lacks now
    waiting: Rows = ()  # from the page, until the new run has made its model of its own table
    exports: dict[Role, tuple[str, str | None]] = field(default_factory=dict)  # name and digest
    drafts: Keyed = field(default_factory=dict)

    @property
    def is_blank(self) -> bool:
        """Whether another question would lose nothing."""
        return not any(
            (self.teach, self.test, self.sample, self.drafts, self.dormant, self.waiting)
        )

    @property
    def train(self) -> list[Example[Any]]:
        return list(self.teach.values())

    @property
    def known(self) -> list[Example[Any]]:
        """The examples, and the audit's answers for other images."""
        return [*self.train, *(each for key, each in self.audit.items() if key not in self.teach)]

    @property
    def checked(self) -> Keyed:
        """What is known, without a model's guesses."""
        return keyed(each for each in self.known if not each.is_guess)

    @property
    def tested(self) -> list[Example[Any]]:
        """An image whose answer is known cannot also test the model."""
        return [
            e for key, e in self.test.items() if key not in self.teach and key not in self.audit
        ]

    @property
    def audit_rows(self) -> list[Example[Any]]:
        """The whole sample, with None where there is no answer."""
        return [self.audit.get(image.key) or Example(image, None) for image in self.sample]

    @property
    def audited(self) -> list[Example[Any]]:
        """The first part of a random sample is one too. An image before its end was passed over."""
        rows = self.audit_rows
        return rows[: max((at + 1 for at, e in enumerate(rows) if e.answer is not None), default=0)]

    @property
    def awaited(self) -> list[ImageRef]:
        return [image for image in self.sample if image.key not in self.audit]

    @property
    def guesses(self) -> int:
        return sum(each.is_guess for each in self.teach.values())

    @property
    def newer_than_audit(self) -> list[str]:
        """Classes whose images the audit may call something else. A tag it just leaves open."""
        is_asked = self.audit and self.question == "classes"
        return sorted({*self.names(self.train)} - self.auditors_names) if is_asked else []

    def names(self, examples: Iterable[Example[Any]]) -> list[str]:
        return self.answers.names(examples) if isinstance(self.answers, NamedAnswers) else []

    def with_names(self, examples: Iterable[Example[Any]], new: Mapping[str, str]) -> Rows:
        if not new or not isinstance(answers := self.answers, NamedAnswers):
            return list(examples)
        return [
            each if each.answer is None else replace(each, answer=answers.renamed(each.answer, new))
            for each in examples
        ]

    def teaches_as(self, other: "Said") -> bool:
        """Whether a model of the one is a model of the other."""
        pairs = (self.teach, other.teach), (self.audit, other.audit), (self.test, other.test)
        return all(not differing(*pair) and not differing(*pair[::-1]) for pair in pairs)

    def asked(self, question: str, answers: AnswerFormat[Any]) -> "Said":
        """Another question has no use for these answers."""
        exports = self.exports if isinstance(answers, NamedAnswers) else {}
        return Said(question, answers, of_fit=self.of_fit, exports=exports, is_restarted=True)


def keyed(examples: Iterable[Example[Any]]) -> Keyed:
    return {each.image.key: each for each in examples}


def differing(examples: Keyed, others: Keyed) -> list[Example[Any]]:
    """Those that the others lack, or answer otherwise."""
    return [each for key, each in examples.items() if not each.says_as(others.get(key))]


@dataclass(frozen=True)
class Put:
    """Answers laid over the earlier ones, also as corrections. None takes an answer away."""

    role: Literal["teach", "audit"]
    rows: Rows

    def apply(self, said: Said) -> None:
        _leave_open(said, self.rows, is_audit=self.role == "audit")
        own, other = (said.teach, said.audit) if self.role == "teach" else (said.audit, said.teach)
        if self.role == "audit":
            taught = set(said.names(said.train))
            if said.audit.keys() <= keyed(self.rows).keys():  # its first answers, or all again
                said.taught_names, said.auditors_names = taught, set(taught)
            said.auditors_names |= set(said.names(self.rows)) - taught
        for each in self.rows:
            earlier = own.pop(key := each.image.key, None)  # so that the latest comes last
            if self.role == "teach":
                said.dormant.pop(key, None)
                said.withdrawn.pop(key, None)
                if each.answer is None and each.origin in (PAGE, EDIT):
                    said.withdrawn[key] = each
            if earlier and earlier.is_guess and said.corrected:  # it is there for being no mistake
                said.found.add(key)
            if each.origin == PAGE and not earlier and each.answer is not None:
                said.suggested[key] = each.image
                is_part = isinstance(tags := said.answers, TagSets) and tags.open_in(each.answer)
                said.found |= {key} if len(self.rows) > 1 or is_part else set()  # from the grid
            if each.answer is not None:
                own[key] = each
                said.skipped.pop(key, None)
                if key in other:
                    other[key] = replace(other[key], answer=each.answer, is_guess=False)


@dataclass(frozen=True)
class Draft(Put):
    """Answers that were begun on the page, and teach nothing until they are confirmed."""

    def apply(self, said: Said) -> None:
        for each in self.rows:
            said.drafts.pop(each.image.key, None)
        said.drafts |= keyed(each for each in self.rows if each.answer is not None)


@dataclass(frozen=True)
class Replace:
    """A role's examples, in place of the earlier ones. An audit's include the unanswered."""

    role: Role
    rows: Rows = ()

    def apply(self, said: Said) -> None:
        if self.role == "test":
            said.test = keyed(self.rows)
        elif self.role == "audit":
            said.audit, said.drawn, said.sample = {}, set(), [each.image for each in self.rows]
            said.tried_at = said.tried_at if self.rows else set()
            Put("audit", self.rows).apply(said)
        else:
            _leave_open(said, self.rows)
            said.teach, said.withdrawn, said.is_restarted = {}, {}, False
            _teach_beside_audit(said, self.rows)


@dataclass(frozen=True)
class FitTable:
    """The examples that `fit` read. Rows that it has read before overrule no later answer."""

    rows: Rows

    def apply(self, said: Said) -> None:
        table, before = keyed(self.rows), said.of_fit
        edited = keyed(differing(table, before) if before or not said.is_restarted else ())
        if said.is_restarted:
            own = [*said.withdrawn.values(), *(e for e in said.train if e.origin in (PAGE, EDIT))]
            # The new run has the table's names, also for classes that were renamed since.
            now = {
                name: said.renamed.get(name, name)
                for name in said.names(() if edited else self.rows)
            }
            back = {new: old for old, new in now.items() if [*now.values()].count(new) == 1}
            said.waiting = said.with_names((e for e in own if e.image.key not in edited), back)
            said.renamed = {}
            Replace("teach", self.rows).apply(said)
        else:
            _leave_open(said, said.with_names(edited.values(), said.renamed), but=table)
            said.teach = {k: e for k, e in said.teach.items() if k in table or k not in before}
            _teach_beside_audit(said, said.with_names(differing(edited, said.teach), said.renamed))
        said.of_fit = table


@dataclass(frozen=True)
class FitTest:
    """The test that `fit` read. Unless it has changed, it overrules nothing later."""

    rows: Rows

    def apply(self, said: Said) -> None:
        table = keyed(self.rows)
        if differing(table, said.test_of_fit) or len(table) != len(said.test_of_fit):
            said.test, said.test_of_fit = keyed(said.with_names(self.rows, said.renamed)), table


@dataclass(frozen=True)
class Learn:
    """A model was made of all that had been said until here."""

    def apply(self, said: Said) -> None:
        Put("teach", said.waiting).apply(said)
        said.waiting = ()
        said.tried_at |= {len(said.audit)} if said.wishes.max_error else set()


@dataclass(frozen=True)
class Restart:
    """A new run has taken the earlier one's place. Only the page's answers will outlive it."""

    images: Sequence[ImageRef] = ()  # of those answers, that it lacks

    def apply(self, said: Said) -> None:
        said.dormant |= keyed(said.teach.pop(i.key) for i in self.images if i.key in said.teach)
        said.test_of_fit = {}
        Replace("audit").apply(said)
        said.test, said.listed, said.sought = {}, (), None
        own = {e.image.key for e in (*said.train, *said.dormant.values()) if e.origin == PAGE}
        said.suggested = {key: image for key, image in said.suggested.items() if key in own}
        said.found, said.corrected = said.found & own, set()
        said.wishes, said.is_restarted = Wishes(), True


@dataclass(frozen=True)
class Rename:
    """All names change at once, so that two can be swapped. Two that get one name are merged."""

    new: Mapping[str, str]

    def apply(self, said: Said) -> None:
        def name(old: str) -> str:
            return self.new.get(old, old)

        every = {each: each for each in said.names(said.known)} | {**self.new}
        said.teach, said.test, said.audit, said.dormant = (
            keyed(said.with_names(each.values(), every))
            for each in (said.teach, said.test, said.audit, said.dormant)
        )
        said.taught_names = set(map(name, said.taught_names))
        said.auditors_names = set(map(name, said.auditors_names))
        said.wishes = replace(
            said.wishes, recall={name(n): r for n, r in said.wishes.recall.items()}
        )
        said.refused = [replace(each, answer=name(each.answer)) for each in said.refused]
        said.sought = said.sought and name(said.sought)
        said.renamed = {**self.new, **{old: name(new) for old, new in said.renamed.items()}}
        # A class keeps its key. One that joins another leaves its key unused.
        taken, keys = set(said.keys) - self.new.keys(), []
        for old in said.keys:
            keys.append("" if old in self.new and name(old) in taken else name(old))
            taken.add(name(old))
        said.keys = keys


@dataclass(frozen=True)
class Draw:
    """The audit's whole sample, of which twinlens has drawn those that are new to it."""

    images: Sequence[ImageRef]

    def apply(self, said: Said) -> None:
        keys = {image.key for image in self.images}
        said.drawn = keys - ({image.key for image in said.sample} - said.drawn)
        said.sample, said.audit = (
            list(self.images),
            {k: e for k, e in said.audit.items() if k in keys},
        )


@dataclass(frozen=True)
class Wish:
    wishes: Wishes

    def apply(self, said: Said) -> None:
        said.wishes = self.wishes


@dataclass(frozen=True)
class Skip:
    images: Sequence[ImageRef]
    undone: bool = False

    def apply(self, said: Said) -> None:
        for image in self.images:
            said.skipped.pop(image.key, None)
        said.skipped |= {} if self.undone else {image.key: image for image in self.images}


@dataclass(frozen=True)
class Offer:
    """Images that twinlens picked for the user."""

    images: Sequence[ImageRef]
    sought: str | None = None

    def apply(self, said: Said) -> None:
        said.suggested |= {image.key: image for image in self.images}
        said.found |= {image.key for image in self.images if self.sought}
        said.listed, said.sought = self.images, self.sought


@dataclass(frozen=True)
class Corrected:
    """Images that were labelled for being the model's mistakes, and so judge it unfairly."""

    images: Sequence[ImageRef]
    undone: bool = False

    def apply(self, said: Said) -> None:
        keys = {image.key for image in self.images}
        said.corrected = said.corrected - keys if self.undone else said.corrected | keys
        said.found = said.found - keys | said.corrected


@dataclass(frozen=True)
class Refuse:
    """Images that were offered as that class, and passed over."""

    images: Sequence[ImageRef]
    name: str

    def apply(self, said: Said) -> None:
        said.refused += [Example(image, self.name) for image in self.images]


@dataclass(frozen=True)
class Keys:
    order: Sequence[str]

    def apply(self, said: Said) -> None:
        said.keys = self.order


@dataclass(frozen=True)
class Exported:
    """The run's table of that role is as twinlens knows it while it has this digest."""

    role: Role
    name: str
    digest: str | None

    def apply(self, said: Said) -> None:
        said.exports = said.exports | {self.role: (self.name, self.digest)}


Answering = Put | Draft | Replace | FitTable | FitTest | Restart | Rename | Skip | Refuse
Change = Answering | Draw | Wish | Offer | Corrected | Keys | Exported | Learn


def _leave_open(said: Said, rows: Rows, but: Collection[str] = (), is_audit: bool = False) -> None:
    """What was said before these rows brought a tag says nothing of it. An audit's own answers
    name a tag where it first shows."""
    if not isinstance(tags := said.answers, TagSets):
        return

    def lacking(names: Iterable[str], examples: Keyed) -> list[str]:
        return [name for name in names if not any(name in e.answer for e in examples.values())]

    new = lacking(lacking(tags.names(rows), said.teach), said.audit)
    parts = (said.teach, new), (said.test, lacking(new, said.test))
    for part, names in parts if is_audit else (*parts, (said.audit, new)):
        for key in [k for k in (part if names else ()) if k not in but or part is said.audit]:
            part[key] = replace(part[key], answer=tags.left_open(part[key].answer, names))


def _teach_beside_audit(said: Said, rows: Rows) -> None:
    """The audit overrules a whole table, which only settles the tags that it leaves open."""
    for each in rows:
        if audited := said.audit.get(key := each.image.key):
            answer = audited.answer
            if isinstance(tags := said.answers, TagSets) and (unknown := {*tags.open_in(answer)}):
                given = [*tags.names_in(answer), *unknown & {*tags.names_in(each.answer)}]
                answer = tags.left_open(
                    tags.of_names(given), unknown & {*tags.open_in(each.answer)}
                )
            said.audit[key] = replace(audited, answer=answer)
            each = replace(each, answer=answer, is_guess=False)
        said.teach[key] = each
