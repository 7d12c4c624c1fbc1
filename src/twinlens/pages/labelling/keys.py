"""Which key assigns which class. A class keeps its key for as long as it exists."""

from collections.abc import Collection, Sequence

KEYS = "1234567890cdefhijkopqrtvwxy"  # the other letters are the page's commands


def placed(order: Sequence[str], before: Collection[str], now: Collection[str]) -> list[str]:
    """The `order` of the keys, with a place for each class that there is `now`.

    A class that has gone keeps its place, since an undo may bring it back, until keys run short.
    """
    order, new, gone = list(order), sorted(set(now) - set(order)), set(before) - set(now)
    if len(new) == len(gone) == 1 and gone <= set(order):  # it was renamed
        order[order.index(gone.pop())] = new.pop()
    for name in new:
        unused = [at for at, each in enumerate(order[: len(KEYS)]) if each not in now]
        if len(order) >= len(KEYS) and unused:
            order[unused[0]] = name
        else:
            order.append(name)
    return order
