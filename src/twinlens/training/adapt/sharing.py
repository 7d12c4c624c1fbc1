"""Whether `fit` gives a part of its time to training with the labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.refit import WITH_TUNED
from twinlens.data.tables.labels import LabelledImage
from twinlens.training.adapt.budget import Budget, Split

# It costs another pass over the images, and leaves a fifth of the labels for the estimate. So it
# takes this share of the time only with so many labels, and so many images in its steps. Fewer
# labels were not measured.
_SHARE, _LABELS, _LABELS_A_CLASS, _IMAGES = 0.45, 32, 4, 2000


def share_with_labels(
    settings: FitSettings,
    labels: Sequence[LabelledImage],
    budget: Budget,
    split_of: Callable[[Budget], Split],
) -> tuple[Split, float] | None:
    """What is then left for adapting, and the seconds that the labels get."""
    if settings.steps is not None or settings.tuning_steps == 0:
        return None
    seconds = _SHARE * budget.seconds
    split = split_of(replace(budget, seconds=budget.seconds - seconds))
    if settings.tuning_steps or settings.keep in WITH_TUNED:
        return split, seconds
    fewest = max(_LABELS, _LABELS_A_CLASS * len({item.label for item in labels}))
    has_time = split.steps > 0 and budget.tuned_images(seconds, split.size) >= _IMAGES
    return (split, seconds) if has_time and len(labels) >= fewest and not settings.keep else None
