"""What `fit` says of its plan, and of how a training went."""

from twinlens.core.system.console import format_duration
from twinlens.training.adapt.plan import FitPlan, Grounds
from twinlens.training.state import TrainingResult

_SAMPLED_BELOW = 0.9  # of the images
_MUCH_WAITING, _LONG_TRAINING = 0.1, 30  # a share of the time; seconds
_ENDED_EARLY = {
    "slowed down": "Training was cut short to keep --time, so --steps repeats it only roughly.",
    "learnt enough": "Training ended early, since more passes over these images would not help.",
}


def choices(plan: FitPlan, steps_taken: int | None = None) -> list[str]:
    """Before the training, a time gives only an estimate of the steps."""
    if (grounds := plan.grounds) is None:
        return plan.reasons
    said = _training(plan, grounds, steps_taken) if plan.steps else [_no_training(plan, grounds)]
    if grounds.tunes_by_time and plan.is_brief:
        said.append("Then comes a short training with the labels.")
    elif grounds.tunes_by_time:
        kept = format_duration(plan.tuning_seconds)
        said.append(f"About {kept} are kept for training with the labels.")
    if grounds.overrun:
        usual, needed = map(format_duration, grounds.overrun)
        said.append(
            f"The usual {usual} are not enough on this machine, so the run will take about "
            f"{needed}."
        )
    return said + plan.reasons


def training_notices(result: TrainingResult, is_brief: bool = False) -> list[str]:
    is_as_planned = is_brief and result.ended_early == "learnt enough"
    said = [_ENDED_EARLY[result.ended_early]] if result.ended_early and not is_as_planned else []
    if result.data_share >= _MUCH_WAITING and result.seconds >= _LONG_TRAINING:
        said.append(
            f"{result.data_share:.0%} of the training time went on reading images and making "
            "views. Put --out, which holds the image cache, on a fast local disk, or raise "
            "--batch-size."
        )
    return said


def _no_training(plan: FitPlan, grounds: Grounds) -> str:
    if grounds.steps_set_by == "familiar images":
        return (
            f"The starting encoder already tells these images apart (mean likeness "
            f"{grounds.likeness:.2f}), and training at a small size would cost accuracy. The run "
            f"uses a larger image size instead: {plan.size} px. --steps N trains all the same."
        )
    is_asked = grounds.steps_set_by == "flag"
    why = "--steps is 0" if is_asked else "--time leaves no room for training"
    return f"{why}, so the starting encoder is used as it is, at {plan.size} px."


def _training(plan: FitPlan, grounds: Grounds, steps_taken: int | None) -> list[str]:
    about = "about " if steps_taken is None and grounds.steps_set_by != "flag" else ""
    said = [
        f"Adapting the last {plan.blocks} of {grounds.depth} blocks at {plan.size} px for "
        f"{about}{steps_taken or plan.steps:,} steps. The starting encoder works at "
        f"{plan.start_size} px."
    ]
    if grounds.steps_set_by == "usefulness":
        said.append(
            "More steps would add little, so the run ends when these are done."
            if plan.is_brief
            else "More time would not help, so the run may end before --time."
        )
    if plan.train_images < _SAMPLED_BELOW * grounds.images:
        said.append(
            f"Training on a sample of {plan.train_images:,} images. Labelling all "
            f"{grounds.images:,} afterwards takes about {format_duration(plan.finishing_seconds)}."
        )
    views = (
        f"Training views: {'with' if plan.turns else 'no'} quarter turns, "
        f"{'with' if plan.flips else 'no'} flips, colour changes {plan.colour}. Unless a flag says "
        "otherwise, a change is used where changed images look like the set's own."
    )
    return [*said, views]
