"""What an audit of a given size will buy."""

import math

from twinlens.model.decisions.confidence import (
    REVIEW_CONFIDENCE,
    fewest_to_prove,
    lowest_provable,
    wilson,
)

_HIGH = 0.9  # an accuracy
_SHARE = 0.1
_RECALLS = 0.9, 0.95


def what_it_buys(count: int) -> list[str]:
    def reach(share: float) -> str:
        low, high = wilson(share, count)
        return f"±{50 * (high - low):.1f} points"

    finest = math.ceil(1000 * lowest_provable(count, REVIEW_CONFIDENCE)) / 1000
    needed = " and ".join(f"{fewest_to_prove(1 - recall)} for {recall:.0%}" for recall in _RECALLS)
    return [
        f"With {count:,} audited images, at best (intervals of 95%):",
        f"  The accuracy is known to {reach(_HIGH)} if it is near {_HIGH:.0%}, and to {reach(0.5)} "
        "at worst.",
        f"  A share near {_SHARE:.0%} is known to {reach(_SHARE)}, or better with a good model.",
        f"  --max-error can be promised down to {finest:.1%}, but only if the audit finds no "
        "mistake at all.",
        f"  --recall needs audited images of its class: {needed}. A class with {_SHARE:.0%} of the "
        f"images will have about {_SHARE * count:,.0f}.",
    ]
