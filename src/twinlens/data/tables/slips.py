"""Labels that are probably no names of classes: gaps, second spellings, measurements and lists."""

import html
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats

# What programs and people write for no label, and then a spreadsheet's errors in any language.
GAP = re.compile(
    r"(?i:[_<(\[]*(?:n[/.]a\.?|nan|null|undefined|to.?do(?::.*)?|tbd|fixme"
    r"|(?:to|needs).?(?:label|check|review)|not.set|(?:un|not.?)(?:labell?ed|sorted|assigned|checked))"
    r"[>)\]?!]*)|NA|<NA>|NaT|None|-1|\\N|\(blank\)|[-‐-―?？.…_]+"
    r"|#[^a-z]{2,16}[!?]|#\w[/.]\w|#NV|#{2,}|Err:\d{3}"
)
# Some of those are names beside such others: North America, a severity, a stain, a character.
_NAME_BESIDE = {"NA": r"(?!OK|NG)[A-Z]{2}|EMEA|APAC", "None": r"[A-Z].*", "-": r"\++|[!=]"}
_NAME_BESIDE |= {"-1": r"-2|\+1", "?": "!", ".": "[,!]", "_": "!"}
# These name a class of its own as often as they leave an image open.
_DOUBT = re.compile(
    r"na|nil|unknown|unsure|uncertain|unclear|not.?sure|unclassified|skip(?:ped)?|pending|tbc",
    re.IGNORECASE,
)

_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?(?:[biup]|em|strong|span|div|br)\b[^<>]*>|^\*\*\b|\b\*\*$")
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{0,30})?")
_NO_NUMBER = re.compile(r",\d{3}$|^[1-9]\d?\.[1-4]0$")  # a thousand, and the class after 1.9
_TWO_THINGS = ["Cardigan", "cardigan"]  # ImageNet's dog, and its jacket
_FEWEST_LETTERS = 10  # more than a scale of grades has, so that a and A are two classes

_QUANTITY = re.compile(  # a sign, a number with its thousands and its exponent, and a unit
    r"[~≈<>$€£]? ?([+−-]?(?:\d{1,30}(?:[ ',.]\d{3}){0,5}(?:[.,]\d{1,30})?|[.,]\d{1,30})"
    r"(?:[eE][+-]?\d{1,3})?)(?:[^\d;|]{1,9}[23]?)?"
)
_MOST_LEVELS = 12  # such as doses, or halves of stars
_FEWEST_WHOLE = 10  # more than there are speed limits, or coins
_FILLED = 0.85  # of their range, by the numbers of classes; counts leave more gaps
_FEWEST_ALIKE = 4  # fractions or file names, for them to be no chance

_LIST = re.compile(r"\S ?[;|；] ?\S|[^\W\d][,，、][^\W\d_]|[\r\n]|^[\[{].*[\]}]$|[\[{(] ?['\"].*,")
_RANGE = re.compile(r"\([^()]*\]|\[[^\[\]]*\)")  # as pandas and R name their bins
_COMMAS, _SIGNS, _SPACES = r"[;|,]", r"[/+&]| and ", r"\s"
_LONGEST = 300  # characters of a name that are looked at


def slips(
    given: Sequence[str],
    known: Sequence[str] = (),
    accepted: Sequence[str] = (),
    tags: bool = False,
) -> list[str]:
    """Each with its remedy. All three hold a name as often as an image has it.

    `known` are the run's, which `given` joins. What is `accepted` has been let in before.
    """
    every = [*known, *given]
    names, new = {*every}, {*given} - {*known, *accepted}
    found = []
    if unlabelled := sorted(gaps(names) & new):
        found.append(
            f"{listed_briefly(unlabelled)} would be a {'tag' if tags else 'class'}, but seems to "
            "mean that there is no label. Empty those cells, or leave those images out."
        )
    for alike in by_meaning(names).values():
        if len(alike) > 1 and new.intersection(alike) and alike != _TWO_THINGS:
            found.append(
                f"{' and '.join(map(_visibly, alike))} differ only in how they are written, and "
                "would count apart. Spell them alike."
            )
    remedy = "Join tags with semicolons." if tags else "For tags, add --tags."
    for find, words in (
        (_lists, f"looks like several tags. {remedy}"),
        (_measurements, "and others look like measurements. Sort them into a few named ranges."),
        (_file_names, "and others look like file names. Name the column of classes label."),
    ):
        if (own := new.intersection(find(every))) and not find(accepted or known):
            found.append(f"{_visibly(min(own))} {words}")
    return found


def doubts(names: Collection[str], new: Collection[str], tags: bool = False) -> list[str]:
    """Of the `new` ones among the names, where a refusal would too often be wrong."""
    found = [
        f"{name} counts as a name like any other. If it means that there is no label, empty "
        "those cells."
        for name in sorted(new)
        if _DOUBT.fullmatch(name) or re.fullmatch("None|(?i:no.?label)", name)  # a bottle's defect
    ]
    if not tags and (name := first_with_tags(sorted(names))) in new:
        found.append(f"{name} counts as one class. If it is several tags, add --tags.")
    return found


def gaps(names: Collection[str]) -> set[str]:
    """Those that surely stand for no label."""

    def is_name(word: str) -> bool:
        if word == "-1" and {*names} <= {"-1", "0", "1"}:
            return True
        company = _NAME_BESIDE.get(word)
        return bool(company and any(re.fullmatch(company, n) for n in names if n != word))

    return {name for name in names if GAP.fullmatch(name[:_LONGEST]) and not is_name(name)}


def no_answers(names: Collection[str]) -> set[str]:
    """Those that may stand for no label, for where the classes are known."""
    return gaps(names) | set(filter(_DOUBT.fullmatch, names))


def by_meaning(names: Collection[str]) -> dict[str | Decimal, list[str]]:
    letters = {name for name in names if len(name) == 1 and name.isalpha()}
    apart = letters if len(letters) >= _FEWEST_LETTERS else ()
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[name if name in apart else _meaning(name)].append(name)
    return spellings


def first_with_tags(names: Sequence[str]) -> str | None:
    """Perhaps several. "red oak" and "white oak" share a part too, but not all their parts."""
    for separator in (_COMMAS, _SIGNS, _SPACES):
        joined, uses, alone = _parts(names, separator)
        for name, own in joined.items():
            shared = [uses[part] > 1 for part in own]
            if any(shared) if separator == _COMMAS else all(shared) and own & alone:
                return name
    return None


def _meaning(name: str) -> str | Decimal:
    """pandas writes 1 as 1.0 in a column that has a gap, and a spreadsheet 01 as 1."""
    if len(name) > _LONGEST:
        return name
    with suppress(UnicodeError):  # UTF-8 that a spreadsheet once read as Windows-1252
        name = name.encode("cp1252").decode()
    plain = html.unescape(_MARKUP.sub("", name)).replace("\0", "")
    plain = unicodedata.normalize("NFKD", plain).casefold().replace("_", " ").replace("’", "'")
    plain = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")
    plain = " ".join(re.sub("[‐-―−]", "-", plain).split())
    if len(plain) > 4:  # an accent alone tells letters and short words apart
        plain = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", plain)
    plain = re.sub(r"(?<=\w) ?[.,;?!]+$", "", plain).strip("[]'\"") or plain
    plain = re.sub(r"(?<=[^\W\d])[ -]+(?=[^\W\d])|(?<=[^\W\d]{2}) (?=\d)", "", plain)  # sea lake
    plain = {"true": "1", "false": "0"}.get(plain, plain)
    is_number = _NUMBER.fullmatch(plain) and not _NO_NUMBER.search(plain)
    return Decimal(plain.replace(",", ".")) if is_number else plain


def _parts(
    names: Iterable[str], separator: str
) -> tuple[dict[str, set[str]], Counter[str], set[str]]:
    """Of the names that have several; how many names have each part; and the undivided names."""
    split = {name: re.split(separator, name) for name in names}
    parts = {name: {part.strip(" ()'\"") for part in own} - {""} for name, own in split.items()}
    uses = Counter(part for own in parts.values() for part in own)
    joined = {name: own for name, own in parts.items() if len(own) > 1}
    return joined, uses, {name for name, own in split.items() if len(own) == 1}


def _lists(labels: Sequence[str]) -> set[str]:
    """Surely several, unlike "Pepper, bell" and "rotten apple"."""
    names = {name[:_LONGEST] for name in labels if not _QUANTITY.fullmatch(name)}
    if any(map(_RANGE.fullmatch, names)):
        return set()
    found = set(filter(_LIST.search, names))
    for separator in (_COMMAS, _SIGNS, _SPACES):
        joined, uses, alone = _parts(names, separator)
        # A few words in more combinations, of several lengths, are no phrases.
        if alone and len(names) > len(uses) and len({*map(len, joined.values())}) > 1:
            found |= joined.keys()
        wholly = {name for name, own in joined.items() if own <= alone}
        partly = {name for name, own in joined.items() if own & alone}
        # Under a quarter may be chance: "baseball bat", and "harmonica, harp" beside "harp".
        likely = partly if separator == _COMMAS else wholly
        if 4 * len(likely) >= len(names):
            found |= likely
        elif separator != _SPACES:
            found |= wholly
    return found


def _measurements(labels: Sequence[str]) -> set[str]:
    """Numbers that seldom repeat. Whole ones may number the classes, and then lie close."""
    numbers = {name: found[1] for name in {*labels} if (found := _QUANTITY.fullmatch(name))}
    repeats = sum(name in numbers for name in labels) / max(len(numbers), 1)
    whole = [re.fullmatch(r"([+-]?\d+)(?:[.,]0{0,2})?", each) for each in numbers.values()]
    if not all(whole):
        is_measured = len(numbers) > _MOST_LEVELS or (repeats < 2 and len(numbers) >= _FEWEST_ALIKE)
    else:
        values = sorted({int(each[1]) for each in whole if each})
        if len(values) < _FEWEST_WHOLE or any(re.match(r"0\d", name) for name in numbers):
            return set()
        step = math.gcd(*(each - values[0] for each in values))  # 10 for decades
        is_measured = repeats < 3 and len(values) < _FILLED * ((values[-1] - values[0]) / step + 1)
    return set(numbers) if is_measured else set()


def _file_names(labels: Sequence[str]) -> set[str]:
    files = set(filter(formats.has_image_suffix, set(labels)))
    return files if len(files) >= max(_FEWEST_ALIKE, len(labels) / 2) else set()


def _visibly(name: str) -> str:
    """In quotation marks, with escapes, if it has anything that does not show."""
    is_plain = name.isprintable() and name == " ".join(name.split())
    return name[:_LONGEST] if is_plain else repr(name[:_LONGEST])
