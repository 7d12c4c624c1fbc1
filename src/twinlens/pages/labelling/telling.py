"""What a step of the page did, in words that follow "Undid" or "Redid"."""

from collections.abc import Sequence

from twinlens.core.system.console import counted, listed_briefly, printable
from twinlens.data.datasets.sources import ImageRef
from twinlens.runs.log import Step
from twinlens.runs.said import Put, Refuse, Rename, Rows, Said, Skip, keyed


def told(step: Step, before: Said) -> str:
    """The log holds only the changes, so a merge or a removal shows against what was `before`."""
    match step.changes:
        case [Rename(names)]:
            ((old, new),) = names.items()
            is_merged = new in before.names(before.known)
            return f"merging {old} into {new}" if is_merged else f"renaming {old} to {new}"
        case [Skip(images, True)]:
            return f"bringing back {counted(len(images), 'skipped image')}"
        case [Skip(images)]:
            return f"skipping {_named(images)}"
        case [Put("audit", [row])] if row.answer is None:
            return f"skipping {_named([row.image])}"
        case [Put(rows=[]), Refuse(images, name)]:
            return f"passing over {_named(images)} for {name}"
        case [Put(rows=[_, *_] as rows), *_]:
            return _of_labels(rows, before)
    return "an answer that changed nothing"


def _of_labels(rows: Rows, before: Said) -> str:
    known, gained, lost = keyed(before.known), set[str](), set[str]()
    for row in rows:
        earlier = known.pop(row.image.key, None)
        old, new = {*before.names([earlier] if earlier else [])}, {*before.names([row])}
        gained, lost = gained | new - old, lost | old - new
    images = _named([row.image for row in rows])
    if gained or not lost:
        names = before.names(rows) if len(rows) == 1 else sorted(gained)
        return f"labelling {images} " + (f"as {listed_briefly(names)}" if names else "with no tag")
    if len(rows) > 1 and lost.isdisjoint(before.names(known.values())):
        return f"removing {listed_briefly(sorted(lost))}, with its {counted(len(rows), 'label')}"
    return f"taking {listed_briefly(sorted(lost))} from {images}"


def _named(images: Sequence[ImageRef]) -> str:
    return printable(images[0].name) if len(images) == 1 else counted(len(images), "image")
