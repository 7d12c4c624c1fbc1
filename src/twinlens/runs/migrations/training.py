"""What earlier releases stored of a fit's plan, in the present format."""

import re
from collections.abc import Mapping
from typing import Any

# The first release adapted by SimSiam with these heads, which an unfinished run's checkpoints hold.
_FIRST_SIMSIAM = {
    "simsiam": {
        "hidden_layers": 1,
        "hidden_width": 512,
        "output_width": 512,
        "predictor_width": 128,
    },
    "learning_rate": 2e-4,
}


def upgraded_plan(plan: Mapping[str, Any], method: str, steps_taken: int) -> dict[str, Any]:
    """From run.json's `plan`, or format 1's `choices`. Their sentences were made before the
    training, so they hold an estimate of the steps."""
    taken = f"{steps_taken:,} steps" if steps_taken else r"\g<0>"
    reasons = [re.sub(r"about [\d,]+ steps", taken, each) for each in plan.get("reasons", ())]
    has_first_heads = method == "simsiam" and plan.get("recipe_version", 1) == 1
    return {**plan, "reasons": reasons, **(_FIRST_SIMSIAM if has_first_heads else {})}
