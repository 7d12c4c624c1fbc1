"""Changes to the labels that a run has: the page's answers, --add and --rename."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from twinlens.core.settings.refit import RefitSettings
from twinlens.core.settings.values import as_path
from twinlens.core.system import console
from twinlens.core.system.console import counted, listed_briefly
from twinlens.data.tables.labels import LabelledImage, NoLabels
from twinlens.data.tables.renaming import Renaming
from twinlens.errors import InputError
from twinlens.questions.base import Examples, question_named
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.label_store import LIKE_IMAGE, Answer, LabelStore


def with_answers(examples: Examples, answers: Answers) -> Examples:
    """The run's own examples, as the page and any edit of its table have left them."""
    answers.require_readable()
    table, own, renaming = str(answers.table), set(examples.train), answers.renaming
    train = [item if item in own else replace(item, origin=table) for item in answers.labels()]
    flags = examples.flags | ({"labels": table} if answers.unsaved else {})
    test = renaming.items(examples.test)
    changed = replace(examples, train=train, test=test, flags=flags)
    return replace(changed, renaming=renaming, has_answers=True)


def with_additions(examples: Examples, run: FitRun, settings: RefitSettings) -> Examples:
    """`examples` are the run's own, and the table of --add is laid over them."""
    assert settings.add is not None
    name = "tags" if settings.tags else examples.question
    if name != examples.question and run.labels.train:
        raise InputError(
            f"{settings.run} finds {examples.question}, and --add keeps the question. To ask for "
            "tags, give them all with --labels."
        )
    question, source = question_named(name), as_path(settings.add)
    try:
        rows = question.read_additions(source, run, settings, examples.train)
    except NoLabels as refusal:  # a round of suggest --like may hold no member
        rows, sought = list(refusal.blank), run.labels.last_sought and run.labels.last_suggested
        if not rows or not {item.image for item in rows} <= set(sought or ()):
            raise
    merged = {item.image.key: item for item in examples.train}
    fates = Counter[str]()
    for item in (item for item in rows if item.label):
        old = merged.get(item.image.key)
        item = replace(item, group=item.group or (old.group if old else None), origin=str(source))
        fates["new" if old is None else "unchanged" if old == item else "corrected"] += 1
        merged[item.image.key] = old if old is not None and old == item else item
    told = ", ".join(f"{count:,} {fate}" for fate, count in fates.items()) or "no member"
    console.say(f"Laid over the run's {counted(len(examples.train), 'label')}: {told}.")
    flags = examples.flags | {"tags": name == "tags"}
    flags[question.flag] = flags[question.flag] or str(source)
    blank = [item for item in rows if not item.label]
    return replace(examples, question=name, train=list(merged.values()), blank=blank, flags=flags)


def with_renames(examples: Examples, run: FitRun, settings: RefitSettings) -> Examples:
    """The audit and the promises follow in `with_own_audit`."""
    if settings.rename is None:
        return examples
    question = question_named(examples.question)
    if not question.takes_labels:
        raise InputError(
            f"--rename is for classes and tags, and {settings.run} finds {examples.question}. "
            "The names of regions come from --classes."
        )
    audited = examples.renaming.items(run.labels.audited)
    names = question.names([*examples.train, *audited])
    renaming = Renaming.asked(settings.rename, names, question.absence_is_an_answer)
    merged = Counter(map(renaming.name, names))
    for new in dict.fromkeys(renaming.new.values()):
        olds = listed_briefly([old for old in names if renaming.name(old) == new != old])
        console.say(f"Merging {olds} into {new}." if merged[new] > 1 else f"{olds} is now {new}.")
    return replace(
        examples,
        train=renaming.items(examples.train),
        test=renaming.items(examples.test),
        renaming=examples.renaming.then(renaming),
    )


def with_passed_over(store: LabelStore, examples: Examples) -> LabelStore:
    """An empty row in the answers to suggest --like is no member of what was sought."""
    if (sought := store.last_sought) is None:
        return store
    listed = {image.key for image in store.last_suggested}
    passed = [item.image for item in examples.blank if item.image.key in listed]
    answered = {item.label for item in examples.train if item.image.key in listed}
    if sought.startswith(LIKE_IMAGE) and len(answered) == 1:  # which names its class
        store = store.with_refused(passed, *answered)
    return store.with_refused(passed, sought)


def following(store: LabelStore, examples: Examples, is_first: bool) -> LabelStore:
    """What the store keeps beside the labels, once the model is made from these examples.

    An answer ends when a later table overrules or drops it. A new fit drops none.
    """
    store, renaming = with_passed_over(store, examples), examples.renaming
    if not question_named(examples.question).takes_labels:
        return store
    tags = examples.question == "tags"
    if tags != store.answers_are_tags:
        return replace(store, answers=(), undo=(), renames=(), keys=(), answers_are_tags=tags)
    before, now = (_label_of(each) for each in (store.train, examples.train))

    def carried(answer: Answer) -> Answer | None:
        own, was_saved = now.get(answer.image.key), before.get(answer.image.key) == answer.label
        if own is None:
            is_dropped = answer.label and was_saved and not is_first
            return None if is_dropped else answer
        if examples.has_answers:  # with any correction, so that it outlives a new fit
            return replace(answer, label=own) if answer.label else None
        stands = own == answer.label if examples.replaces else answer.stands_beside(own)
        return answer if stands else None

    said = before | {each.image.key: each.label for each in store.answers}
    answers = list(filter(None, map(carried, store.answers)))
    left = now | {each.image.key: each.label for each in answers}
    undo = [each for each in store.undo if said.get(each.image.key) == left.get(each.image.key)]
    return replace(
        store,
        answers=answers,
        undo=() if renaming else undo,
        renames=() if examples.has_answers or examples.replaces else store.renames,
        test=renaming.items(store.test),
        refused=renaming.items(store.refused),
        keys=store.keys if store.renames else renaming.keys(store.keys),  # the page moves its own
        last_sought=store.last_sought and renaming.name(store.last_sought),
        renamed={} if is_first else Renaming(store.renamed).then(renaming).new,
    )


def _label_of(items: Sequence[LabelledImage]) -> dict[str, str | None]:
    return {item.image.key: item.label for item in items}
