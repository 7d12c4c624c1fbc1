"""What `distill` found, and whether the student can take the run's place."""

from dataclasses import dataclass
from pathlib import Path

from twinlens.core.system.console import format_duration, listed_briefly
from twinlens.jobs.stages.distilling.judging import Accuracy, Agreement, Pair

_MOST_LOST, _FEWEST_TO_JUDGE = 0.02, 100  # of accuracy; images
_MOST_EXPECTED = 0.04  # docs/distilling.md compares it with real losses
_LEAST_FASTER = 3


@dataclass(frozen=True)
class Distilled:
    """What the student's distillation.json holds too."""

    path: Path
    encoder: str
    size: int
    steps: int
    images: int
    """That it was trained on."""
    agreement: Agreement
    test: Accuracy | None
    images_per_second: Pair
    megabytes: Pair
    hardware: str
    seconds: float

    @property
    def good_enough(self) -> bool:
        return not self.shortfalls

    @property
    def shortfalls(self) -> list[str]:
        """What is wrong, then the remedy."""
        agreed, test, losses, found = self.agreement, self.test, [], []
        if test and test.images >= _FEWEST_TO_JUDGE:
            if (lost := test.run - test.student) > _MOST_LOST + 1e-9:
                losses.append(f"It loses {100 * lost:.1f} points on the test images.")
        elif agreed.images < _FEWEST_TO_JUDGE:
            found.append(
                f"{agreed.images} images are too few to judge it by. Give --test with "
                f"{_FEWEST_TO_JUDGE} or more, or the run more images."
            )
        elif (lost := agreed.expected_loss) > _MOST_EXPECTED:
            losses.append(
                f"By the run's own probabilities it loses about {100 * lost:.0f} points; --test "
                "would measure that."
            )
        if agreed.missed:
            losses.append(f"It misses most of what the run calls {listed_briefly(agreed.missed)}.")
        remedy = "Give it more --time or a larger --size, or the run more images."
        if (faster := self.times_faster) < _LEAST_FASTER:
            remedy = "Give a smaller --size or fewer --blocks, unless large files take the time."
            remedy = "Keep the run's own model." if losses else remedy
            losses.append(f"It is only {faster:.1f} times as fast.")
        return [*found, *losses, *[remedy] * bool(losses)]

    @property
    def times_faster(self) -> float:
        return self.images_per_second.student / self.images_per_second.run

    @property
    def text(self) -> str:
        agreed, speed, size = self.agreement, self.images_per_second, self.megabytes
        low, high = agreed.interval
        lines = [
            "The student is good enough to take the run's place."
            if self.good_enough
            else " ".join(["The student is NOT good enough.", *self.shortfalls]),
            f"Agreement  {agreed.share:.1%} (95% interval {low:.1%} to {high:.1%}) with the run, "
            f"on {agreed.images:,} images that it was not trained on",
        ]
        if test := self.test:
            lines.append(
                f"Accuracy   {test.student:.1%} against the run's {test.run:.1%}, on "
                f"{test.images:,} test images"
            )
        if review := agreed.review:
            lines.append(f"Review     {review.student:.1%} against {review.run:.1%} of the images")
        return "\n".join(
            [
                *lines,
                f"Speed      {speed.student:,.0f} against {speed.run:,.0f} images a second from "
                f"their files, {self.times_faster:.1f} times as fast ({self.hardware})",
                f"Size       {size.student:,.1f} against {size.run:,.1f} MB",
                f"Student    {self.encoder}, at {self.size} px",
                f"Training   {self.steps:,} steps on {self.images:,} images, "
                f"{format_duration(self.seconds)} in all",
            ]
        )
