"""The outputs that a model with decisions has after its others."""

import json
from collections.abc import Sequence

import torch
from torch import Tensor

from twinlens.model.head import Head


def output_names(head: Head | None) -> tuple[str, ...]:
    if head is None or head.decisions.are_plain:
        return ()
    rule, correction = head.decisions.rule, head.decisions.correction
    review = ("review",) * (rule.review_below is not None)
    return "label", "confidence", *review, *("shares",) * (correction is not None)


def with_decisions(head: Head | None, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if head is None or not (names := output_names(head)):
        return tuple(outputs)
    said, confidence, review = head.decisions.rule(head.decided_by(outputs))
    label = said.float().argmax(dim=1) if head.exclusive else said
    found = {"label": label, "confidence": confidence, "review": review}
    if correction := head.decisions.correction:
        weight, offset = (torch.tensor(each.tolist()) for each in correction.votes)
        found["shares"] = said.float() @ weight + offset
    return *outputs, *(found[name] for name in names)


def metadata(head: Head | None) -> dict[str, str]:
    if head is None or head.decisions.are_plain:
        return {}
    return {"decisions": json.dumps(head.decisions.to_json(head.classes))}


def usage(head: Head) -> list[str]:
    """Code that runs it, with `session` and `images`."""
    names = output_names(head)
    label = (
        'classes[found["label"][0]]' if head.exclusive else 'np.array(classes)[found["label"][0]]'
    )
    return [
        "names = [each.name for each in session.get_outputs()]",
        'found = dict(zip(names, session.run(None, {"images": images})))',
        'classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])',
        f'print({label}, found["confidence"][0])  # the label follows the decisions',
        *['print("review" if found["review"][0] else "no review")'] * ("review" in names),
        *['print(found["shares"].mean(axis=0))  # over many images, their corrected shares']
        * ("shares" in names),
    ]
