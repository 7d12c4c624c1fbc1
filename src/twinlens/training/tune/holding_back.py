"""Which labels are kept from the training, so that they can judge its result."""

import numpy as np

from twinlens.model.classify.comparing import FEWEST_TO_JUDGE
from twinlens.model.classify.label_index import LabelIndex

_SHARE, _MOST = 0.2, 500


def hold_back(known: LabelIndex, always: np.ndarray, never: np.ndarray, seed: int) -> np.ndarray:
    """A fifth of each class, in whole groups, and at most half. All three masks are (labels,).

    A group with one of `always` is held back, and else none with one of `never` is.
    """
    groups, count = known.groups, len(known.classes)
    sizes = np.bincount(known.targets, minlength=count)
    share = np.clip(_SHARE, FEWEST_TO_JUDGE / len(groups), _MOST / len(groups))
    wanted = np.minimum(np.ceil(share * sizes - 1e-9), sizes // 2)
    held = np.isin(groups, groups[always])
    have = np.bincount(known.targets[held & ~never], minlength=count)
    is_open = ~held & ~np.isin(groups, groups[never])
    members: dict[int, list[int]] = {}
    for position in np.random.default_rng(seed).permutation(len(groups)).tolist():
        if is_open[position]:
            members.setdefault(int(groups[position]), []).append(position)
    for own in members.values():
        more = have + np.bincount(known.targets[own], minlength=count)
        is_nearer = np.abs(more - wanted).sum() < np.abs(have - wanted).sum()
        is_first = not have[more > have].any()  # a class's groups may all be large
        if (is_nearer or is_first) and (more <= sizes // 2)[more > have].all():
            held[own], have = True, more
    return held
