"""Labels that are probably no names of classes: gaps, second spellings, measurements and lists."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal

from twinlens.core.system.console import listed_briefly
from twinlens.data.datasets import formats

# In lower case, without spaces and punctuation.
_NO_ANSWER = re.compile(
    r"na|nan|nat|null|nil|undefined|todo|tbd|tbc|fixme|pending|skip(?:ped)?|unknown|unsure|unclear"
    r"|uncertain|notsure|dontknow|nolabel|notapplicable|tolabel|(?:un|not)(?:labell?ed|sorted"
    r"|assigned|classified|annotated|reviewed)"
)
# A spreadsheet's errors in any language, a database's gap, and a pivot table's.
_ERROR = re.compile(r"#[^a-z]{2,16}[!?]|#\w[/.]\w|#NV|#{2,}|Err:\d{3}|\\N|\(blank\)")
_DASH = re.compile(r"[-‐-―−?？.…_*/ ]+")
_REGION = re.compile(r"(?!OK|NG|NA)[A-Z]{2}|EMEA|APAC|LATAM")
_ELEMENTS = {"K", "Ca", "Mg", "Cl", "Fe", "Li"}
_FEWEST_SYMBOLS = 4  # from which the classes are characters

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{0,30})?")
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?(?:[biup]|em|strong|span|div|br)\b[^<>]*>|^\*\*\b|\b\*\*$")
_QUANTITY = re.compile(
    r"[~≈<>$€£]? ?([+−-]?(?:\d{1,30}(?:[ ',.]\d{3}){0,5}(?:[.,]\d{1,30})?|[.,]\d{1,30})"
    r"(?:[eE][+-]?\d{1,3})?) ?(\D{0,8}[23]?)"
)
_MOST_LEVELS = 12  # such as doses, or halves of stars
_FEWEST_FRACTIONS, _FEWEST_WITH_UNIT, _FEWEST_WHOLE, _FEWEST_FILES = 4, 6, 10, 4

_LIST = re.compile(
    r"\S ?[;|；] ?\S|[^\W\d][,，、][^\W\d_]|[\r\n]|^[\[{].*[,\]}]"
    r"|[\[{(] ?['\"].*['\"],? ?['\"\]})]|^[\[{] ?['\"]"
)
_SEPARATORS = r"[;|,]", r"[/+&]| and ", r"\s"
_MANY_CLASSES = 100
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
    old, every = {*known, *accepted}, [*known, *given]
    names, new = sorted({*every}), {*given} - old
    found = []
    if gaps := sorted(placeholders(names) & new):
        found.append(
            f"{listed_briefly(gaps)} would be a {'tag' if tags else 'class'}, but seems to mean "
            "that there is no label. Empty those cells, or leave those images out."
        )
    for alike in by_meaning(names).values():
        if len(alike) > 1 and new.intersection(alike):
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
        if (own := sorted(new.intersection(find(every)))) and not find(accepted or known):
            found.append(f"{_visibly(own[0])} {words}")
    return found


def doubts(names: Collection[str], new: Collection[str], tags: bool = False) -> list[str]:
    """Of the `new` ones among the names, where a refusal would too often be wrong."""
    found = [
        f"{name} counts as a name like any other. If it means that there is no label, empty "
        "those cells."
        for name in ("NA", "None")
        if name in new
    ]
    if not tags and (name := first_with_tags(sorted(names))) in new:
        found.append(f"{name} counts as one class. If it is several tags, add --tags.")
    return found


def placeholders(names: Collection[str]) -> set[str]:
    """Those that stand for no label. Some words are honest names in the right company."""
    symbols = [name for name in names if not any(map(str.isalnum, name))]
    are_signs = all(name in ("0", "1") or name.startswith("-") for name in names)
    is_honest = {
        "NA": any(map(_REGION.fullmatch, names)),
        "Na": not _ELEMENTS.isdisjoint(names),
        "None": any(name[:1].isupper() and name != "None" for name in names),  # else it is Python's
        "-": any("+" in name for name in symbols) or len(symbols) >= _FEWEST_SYMBOLS,
        "-1": are_signs or "-2" in names or "+1" in names,
    }

    def is_gap(name: str) -> bool:
        if name in is_honest:
            return not is_honest[name]
        if _DASH.fullmatch(name):
            return len(symbols) < _FEWEST_SYMBOLS
        # Na+ and NaN3 are names, and so is whatever has another script's letters.
        word = re.sub(r"[\s_\-./#<>()\[\]'’\"?!:*]", "", name).casefold()
        return bool(_ERROR.fullmatch(name) or _NO_ANSWER.fullmatch(word))

    return set(filter(is_gap, names))


def by_meaning(names: Iterable[str]) -> dict[str | Decimal, list[str]]:
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[meaning(name)].append(name)
    return spellings


def meaning(name: str) -> str | Decimal:
    """pandas writes 1 as 1.0 in a column that has a gap, and a spreadsheet 01 as 1."""
    if len(name) > _LONGEST:
        return name
    with suppress(UnicodeError):  # UTF-8 that a spreadsheet once read as Windows-1252
        name = name.encode("cp1252").decode()
    plain = html.unescape(_MARKUP.sub("", name))
    plain = unicodedata.normalize("NFKD", plain).casefold().replace("_", " ").replace("’", "'")
    plain = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")
    plain = " ".join(re.sub("[‐-―−]", "-", plain).split())
    if len(plain) > 4:  # an accent alone tells letters and short words apart
        plain = re.sub("(?<=[a-z])[\u0300-\u036f]+", "", plain)
    plain = re.sub(r"(?<=\w) ?[.,;?!]$", "", plain).strip("[]'\"") or plain
    plain = re.sub(r"(?<=[^\W\d])[ -]+(?=[^\W\d])|(?<=[^\W\d]{2}) (?=\d)", "", plain)
    plain = {"true": "1", "false": "0"}.get(plain, plain)
    # 1,000 may be a thousand, and 1.10 the class that follows 1.9.
    is_number = _NUMBER.fullmatch(plain) and not re.search(r",\d{3}$|^[1-9]\d?\.[12]0$", plain)
    return Decimal(plain.replace(",", ".")) if is_number else plain


def first_with_tags(names: Sequence[str]) -> str | None:
    """Perhaps several. "red oak" and "white oak" share a part too, but not all their parts."""
    for separator in _SEPARATORS:
        parts, uses, alone = _parts(names, separator)
        for name, own in parts.items():
            shared = [uses[part] > 1 for part in own]
            is_list = any(shared) if separator == _SEPARATORS[0] else all(shared) and own & alone
            if len(own) > 1 and is_list:
                return name
    return None


def _parts(
    names: Iterable[str], separator: str
) -> tuple[dict[str, set[str]], Counter[str], set[str]]:
    """Each name's, how many names have each, and those that are a whole name too."""
    split = {name: re.split(separator, name) for name in names}
    parts = {name: {part.strip(" ()'\"") for part in own} - {""} for name, own in split.items()}
    alone = {name for name, own in split.items() if len(own) == 1}
    return parts, Counter(part for own in parts.values() for part in own), alone


def _lists(labels: Sequence[str]) -> set[str]:
    """Surely several, unlike "Pepper, bell" and "rotten apple"."""
    names = {*labels}
    found = {name for name in names if _LIST.search(name[:_LONGEST])}
    # Among hundreds, a name is made of others by chance: "baseball bat".
    for separator in _SEPARATORS if len(names) < _MANY_CLASSES else ():
        parts, uses, alone = _parts(names, separator)
        # A few words in more combinations, of many lengths, are no phrases.
        are_mixed = alone and len(parts) > len(uses) and len({*map(len, parts.values())}) > 2
        for name, own in parts.items():
            is_list = own & alone if separator == _SEPARATORS[0] else own <= alone
            if len(own) > 1 and (are_mixed or (is_list and not _QUANTITY.fullmatch(name))):
                found.add(name)
    return found


def _measurements(labels: Sequence[str]) -> set[str]:
    """Numbers in one unit that seldom repeat. Whole ones may also number the classes."""
    by_unit: dict[str, dict[str, str]] = defaultdict(dict)
    counts, found = Counter(labels), set[str]()
    for name in counts:
        if quantity := _QUANTITY.fullmatch(name):
            by_unit[quantity[2].casefold()][name] = quantity[1]
    for unit, numbers in by_unit.items():
        kinds, uses = len(numbers), sum(counts[name] for name in numbers)
        whole = [re.fullmatch(r"([+-]?\d+)(?:[.,]0{1,2})?", each) for each in numbers.values()]
        if not all(whole):
            is_measured = kinds > _MOST_LEVELS or (kinds >= _FEWEST_FRACTIONS and 2 * kinds > uses)
        elif unit:
            is_measured = kinds >= _FEWEST_WITH_UNIT and 2 * kinds > uses
        else:
            values = [int(each[1]) for each in whole if each]
            is_code = any(re.match(r"0\d", name) for name in numbers)
            is_sparse = max(values) - min(values) > 2 * kinds and not is_code
            is_measured = kinds >= _FEWEST_WHOLE and 3 * kinds > 2 * uses and is_sparse
        found |= numbers.keys() if is_measured else set()
    return found


def _file_names(labels: Sequence[str]) -> set[str]:
    files = set(filter(formats.has_image_suffix, set(labels)))
    return files if len(files) >= max(_FEWEST_FILES, len(labels) / 2) else set()


def _visibly(name: str) -> str:
    """In quotation marks, with escapes, if it has anything that does not show."""
    is_plain = name.isprintable() and name == " ".join(name.split())
    return name[:_LONGEST] if is_plain else repr(name[:_LONGEST])
