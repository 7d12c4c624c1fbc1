"""A scorecard in words, once, for the console, the report's first screen and the labelling page."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from twinlens.core.settings.refit import START, WITH_TUNED
from twinlens.core.system.console import listed_briefly, percent
from twinlens.pages import phrases
from twinlens.pages.phrases import Phrase
from twinlens.pages.promises import audit_caveats, exactly, promises_of
from twinlens.questions.scorecard import (
    ACCURACY,
    Basis,
    Finding,
    Gain,
    Measure,
    Metric,
    Mistake,
    NextStep,
    Remark,
    Scorecard,
)
from twinlens.runs.summary import Advice

_NAMES, _NAMED_MISTAKES, _NAMED_SHARES = 3, 2, 12
_HIGH = 0.9  # a figure, which finer pictures can add little to
_COSTLY = 0.1  # of the images, as false alarms that a --recall adds


class Figure(NamedTuple):
    name: str
    value: str
    note: str


class Line(NamedTuple):
    text: str
    sections: Sequence[str | None] = ()  # it links to the first of these that the report has


@dataclass(frozen=True)
class Wording:
    headline: str
    alarming: bool
    figures: list[Figure]
    quality: list[str]
    wrong: list[Line]
    advice: list[Advice]
    technical: list[str] = field(default_factory=list)
    shares: list[str] = field(default_factory=list)  # the report has a table instead

    @property
    def text(self) -> str:
        """The plain words first."""
        lines = [self.headline, *self.quality, *(each.text for each in self.wrong)]
        return "\n".join([*lines, "", " ".join(self.technical), *self.shares]).strip()


def worded(card: Scorecard) -> Wording:
    if card.has(Remark.SAME_PICTURE):  # no figure means anything, and the labels are not to blame
        headline, quality, wrong, step = phrases.SAME_PICTURE
        return Wording(headline, True, [], [quality], [Line(wrong)], [Advice(step)])
    is_chance = card.signal == "absent"
    return Wording(
        "It does no better than guessing." if is_chance else card.headline,
        is_chance or card.has(*phrases.ALARMING),
        _figures(card),
        _quality(card),
        _wrong(card) or [Line("Nothing is known of its mistakes yet.")],
        _advice(card),
        _technical(card),
        _shares(card),
    )


def spelled(value: float | None, metric: Metric, basis: Basis | None = None) -> str:
    """Only a test is usually large enough for a decimal."""
    if value is None:
        return "–"
    digits = int(basis is Basis.TEST)
    return format(value, metric.spelling) if metric.spelling else percent(value, digits)


def probably(measure: Measure, interval: tuple[float, float] | None = None) -> str:
    ends = [spelled(end, measure.metric) for end in interval or measure.interval or ()]
    return f"probably {' to '.join(ends)}" if ends else ""


def images_of(basis: Basis, count: int, among: str = "") -> str:
    return phrases.BASES[basis].format(count=f"{count:,}", among=among and f"{among} ")


def statement(measure: Measure, classes: int) -> str:
    """A leading figure, with its interval, what it was measured on, and what it speaks for."""
    metric, basis = measure.metric, measure.basis
    claim = metric.claim.format(spelled(measure.value, metric, basis))
    claim += f" ({probably(measure)})" if measure.interval else ""
    scope = f"For images of the {classes:,} classes that you labelled, " * _is_scoped(measure)
    unseen = ", each hidden from it in turn" * (basis is Basis.HELD_OUT)
    source = metric.source or images_of(basis, measure.images, metric.among) + unseen
    return f"{scope}{claim}, going by {source}."


def _is_scoped(measure: Measure) -> bool:
    """Labels say nothing of a class that has none, as a random audit does."""
    return measure.metric == ACCURACY and measure.basis is Basis.HELD_OUT


def _figures(card: Scorecard) -> list[Figure]:
    figures = []
    for each in card.figures:
        metric, basis = each.metric, each.basis
        note = probably(each) or images_of(basis, each.images, metric.among)
        note += ", for the labelled classes" * _is_scoped(each)
        figures.append(Figure(metric.name, spelled(each.value, metric, basis), note))
        if each.baseline is not None:
            usual = spelled(each.baseline, metric, basis)
            figures.append(Figure("The usual method", usual, "on the same images"))
    if review := card.max_error:
        note = "no promise" if review.obstacle else f"for at most {exactly(review)} wrong"
        figures.append(Figure("To review", f"{review.review:,}", note))
    taught = f"{card.examples or 0:,}", f"for {card.images:,} images"
    return [*figures, Figure(card.example_name.capitalize(), *taught)]


def _quality(card: Scorecard) -> list[str]:
    said = []
    for each in card.figures:
        said.append(statement(each, len(card.classes)))
        if card.unreached and _is_scoped(each):
            said.append(phrases.OUT_OF_SCOPE.format(percent(card.unreached)))
        if warning := phrases.SIGNALS.get(card.signal or ""):
            said.append(warning.format(card.example_name))
        if each.baseline is not None:
            usual = spelled(each.baseline, each.metric, each.basis)
            said.append(f"The usual method gets {usual}{phrases.AGAINST[each.against_baseline]}.")
        said += _beside_the_test(card, each)
    said += [line.text for line in _findings(card, phrases.ON_THE_ESTIMATE, of_estimate=True)]
    moot = phrases.NO_FIGURE if card.figures else ()
    caveats = {remark: each for remark, each in phrases.CAVEATS.items() if remark not in moot}
    said += [line.text for line in _findings(card, caveats)]
    if card.learning and card.learning.effect != "unclear" and card.signal != "absent":
        said.append(_learning(card, card.learning))
    said = [*(said or ["That is unknown."]), *_tuning(card)]
    said += audit_caveats(card.audit) if card.audit else []
    return said + [" ".join(each).strip() for each in promises_of(card)]


def _beside_the_test(card: Scorecard, audited: Measure) -> list[str]:
    """The audit's figure is the one that is stated, so a test is told of only if it disagrees."""
    tests = (e.interval for e in card.measured(Basis.TEST) if e.metric == audited.metric)
    own, test = audited.interval, next(tests, None)
    is_apart = own and test and (test[1] < own[0] or own[1] < test[0])
    return [phrases.TEST_DIFFERS] * bool(is_apart)


def _gain(training: str, gain: Gain) -> str:
    """Its size alone: the figures before and after are of other models than the stated one."""
    points = f"{100 * abs(gain.after - gain.before):.{int(gain.basis is Basis.TEST)}f} points"
    effect = phrases.EFFECTS[gain.effect].format(points)
    return f"{training} {effect}, going by {images_of(gain.basis, gain.images)}."


def _learning(card: Scorecard, gain: Gain) -> str:
    undone = " So it is not used." * (card.kept == START and gain.effect != "better")
    return _gain("Learning from your unlabelled images", gain) + undone


def _tuning(card: Scorecard) -> list[str]:
    if card.tuning is None:
        return []
    if not card.tuning:
        return [
            "Training with labels cannot be judged, since too few labels are left that it did not "
            "use. Label more images."
        ]
    is_judged = any(each.basis is Basis.HELD_OUT for each in card.tuning)
    why = "" if is_judged else ", since too few labels are left to judge it"
    unused = (
        "" if card.kept in WITH_TUNED else f" It is not used{why}; --keep tuned overrules that."
    )
    return [_gain("Training with labels", card.tuning[0]) + unused]


def _wrong(card: Scorecard) -> list[Line]:
    said = []
    if found := card.mistakes:
        among = images_of(found.basis, found.images)
        if found.basis is Basis.HELD_OUT and card.has(Remark.CORRECTED):  # a count would differ
            said.append(Line("It gets some of your examples wrong.", ("mistakes",)))
        elif found.wrong:
            said.append(Line(f"It gets {found.wrong:,} of {among} wrong.", ("mistakes", "test")))
        else:
            said.append(Line(f"It gets none of {among} wrong. Rarer mistakes would not show."))
        said += [Line(_mistake(card, e)) for e in found.commonest[:_NAMED_MISTAKES] if e.count > 1]
    for each in card.figures:
        ranked = _worst_first(each)
        for name, value in ranked[:1] if len({value for _, value in ranked}) > 1 else ():
            kind = each.metric.name.lower()
            said.append(Line(f"It does worst on {name}, where the {kind} is {value}.", [kind]))
    own = [each for each in card.findings if isinstance(each.remark, str)]
    return said + _findings(card, phrases.FAULTS) + [_line(e, str(e.remark)) for e in own]


def _mistake(card: Scorecard, each: Mistake) -> str:
    counts = f"{each.count:,} of {each.of:,}"
    if each.given is None:
        return f"It sees {each.said} in {counts} images that lack it."
    if each.said is None:
        return f"It misses {each.given} in {counts} images that have it."
    return f"{counts} {card.truths.get(each.given, each.given)} images are {card.fate(each.said)}."


def _technical(card: Scorecard) -> list[str]:
    kept = phrases.KEPT[card.kept]
    if decision := card.decision:
        kept += f", because {phrases.BECAUSE[decision.reason].format_map(vars(decision))}"
    said, figures = [f"{kept}."], card.figures
    if card.learning and card.learning.effect == "unclear":
        said.append(_learning(card, card.learning))
    for basis in Basis:
        # Whoever gives a test is told its result, though an audit's is the one that counts.
        own = [
            each
            for each in card.measured(basis)
            if each.metric.name
            and each.value is not None
            and (card.stated(each.metric) is each or (basis is Basis.TEST and each.metric.claim))
            and (each not in figures or each.by_class)
        ]
        if own:
            images = images_of(basis, max(each.images for each in card.measured(basis)))
            said.append(f"On {images}: {'; '.join(_in_brief(card, each) for each in own)}.")
    compared = (e for basis in Basis for e in card.measured(basis) if any(e.by_encoder.values()))
    if (each := next(compared, None)) and len(card.sizes) > 1:
        alone = ", ".join(f"{name} {value}" for name, value in each_encoder(card, each).items())
        said.append(f"Each encoder alone, on {images_of(each.basis, each.images)}: {alone}.")
    if any(each.baseline is not None for each in card.measures):
        said.append(f"The usual method, or baseline, is {card.baseline}.")
    lines = _findings(card, phrases.HOW_DONE) + _findings(card, phrases.HOW_ESTIMATED, True)
    ranges = ["The ranges are 95% intervals."] * any(each.interval for each in figures)
    return [*said, *(line.text for line in lines), *ranges]


def each_encoder(card: Scorecard, measure: Measure) -> dict[str, str]:
    return {
        f"the {phrases.ENCODERS[name]} one at {card.sizes[name]} px": spelled(
            value, measure.metric, measure.basis
        )
        for name, value in measure.by_encoder.items()
        if name in card.sizes and value is not None
    }


def _in_brief(card: Scorecard, measure: Measure) -> str:
    metric, basis = measure.metric, measure.basis
    notes = [listed_briefly([" ".join(each) for each in _worst_first(measure)])]
    if measure not in card.figures:
        notes.insert(0, probably(measure))
        if measure.baseline is not None and card.stated(metric) is measure:
            notes.append(f"baseline {spelled(measure.baseline, metric, basis)}")
    note = "; ".join(filter(None, notes))
    name = metric.name[0].lower() + metric.name[1:]
    return f"{name} {spelled(measure.value, metric, basis)}{note and f' ({note})'}"


def _worst_first(measure: Measure) -> list[tuple[str, str]]:
    known = sorted((value, name) for name, value in measure.by_class.items() if value is not None)
    return [(name, spelled(value, measure.metric, measure.basis)) for value, name in known]


def _findings(card: Scorecard, table: phrases.Phrases, of_estimate: bool = False) -> list[Line]:
    if of_estimate and not any(each.basis is Basis.HELD_OUT for each in card.figures):
        return []
    by_remark = {each.remark: each for each in card.findings}
    return [_line(by_remark[key], phrase) for key, phrase in table.items() if key in by_remark]


def _line(finding: Finding, phrase: str | Phrase) -> Line:
    phrase = Phrase(phrase) if isinstance(phrase, str) else phrase
    names = [each if isinstance(each, str) else phrase.name.format(*each) for each in finding.names]
    known = {"number": finding.number, "s_are": " is" if finding.number == 1 else "s are"}
    return Line(phrase.text.format(**known, names=listed_briefly(names, _NAMES)), [phrase.section])


def _advice(card: Scorecard) -> list[Advice]:
    """What mends a fault comes before the question's own steps, and no flag comes twice."""
    # Where the labels as a whole are in doubt, so are the faults that were found with them.
    faults = phrases.UNLIKE if card.signal in phrases.SIGNALS else phrases.REMEDIES
    steps: list[Advice | tuple[str, ...]] = [phrases.REMEDIES[e] for e in faults if card.has(e)]
    for name, each in card.recall.items():
        if (each.false_alarms or 0) - (each.false_alarms_before or 0) > _COSTLY * card.images:
            less = f"--recall {shlex.quote(f'{name}=RATE')}"
            steps.insert(0, Advice(phrases.COSTLY_RECALL, "refit", less))
    total = card.to_audit + (card.audit.images if card.audit else 0)  # which names its table
    known = {"count": card.to_audit, "total": total, "loss": card.lost_detail}
    form = "a table of path and label" if card.auditable else "marks"
    known["examples"] = f"{form}, with a few each of {listed_briefly([*card.classes])}"
    is_high = any((e.value or 0) >= _HIGH for e in card.figures if e.metric == card.leading[-1])
    for own in sorted(card.steps, key=lambda step: is_high and step is NextStep.TILE):
        steps.append(own if isinstance(own, Advice) else phrases.STEPS[own])
    by_command: dict[tuple[str, str], Advice] = {}
    for step in steps:
        if not isinstance(step, Advice):
            step = Advice(*(each.format_map(known) for each in step))
        by_command.setdefault((step.verb or step.text, step.arguments.partition(" ")[0]), step)
    return [e for e in by_command.values() if not (e.verb == "label" and card.is_all_answered)]


def _shares(card: Scorecard) -> list[str]:
    shares = sorted(
        (-each.share, card.truths.get(name, name), each.share_interval)
        for name, each in card.classes.items()
        if each.share is not None and each.share_interval
    )
    lines = [
        f"  {name}: {percent(-share, 1)} ({percent(low, 1)} to {percent(high, 1)})"
        for share, name, (low, high) in shares
    ]
    if len(lines) > _NAMED_SHARES:
        lines[_NAMED_SHARES:] = ["  summary.json has the others."]
    return ["Shares of the images, corrected by the audit:", *lines] if lines else []
