"""What `distill` says of a student."""

from twinlens.core.system.console import format_duration, listed_briefly
from twinlens.training.distill.verdict import FEWEST_TO_JUDGE, Shortfall, StudentFigures

NO_PROMISE = (
    "This model is a student, with the thresholds of its run. The run's promises were not measured "
    "for it: audit its own answers before you rely on them."
)
_VERDICTS = {
    True: "The student is good enough to take the run's place.",
    False: "The student is NOT good enough.",
    None: "It is unknown whether the student is good enough.",
}


class Distilled(StudentFigures):
    """The figures, with their words."""

    @property
    def shortfalls(self) -> list[str]:
        """What is wrong, then the remedy."""
        agreed, test, found = self.agreement, self.test, self.falls_short
        lost = 100 * (test.run - test.student) if test else 0
        words = {
            Shortfall.UNKNOWN: "These images cannot tell whether it is as accurate as the run. "
            f"Give --test with {max(FEWEST_TO_JUDGE, 4 * test.images if test else 0):,} or more.",
            Shortfall.LOSES_ON_TEST: f"It loses {lost:.1f} points on the test images.",
            Shortfall.MISSES_CLASSES: "It misses most of what the run calls "
            f"{listed_briefly(agreed.missed)}.",
            Shortfall.SLOW: f"It is only {self.times_faster:.1f} times as fast.",
        }
        said, is_slow = [words[each] for each in found], Shortfall.SLOW in found
        if set(found) - {Shortfall.UNKNOWN, Shortfall.SLOW}:
            more = "Give it more --time or a larger --size, or the run more images."
            said.append("Keep the run's own model." if is_slow else more)
        elif is_slow:
            said.append(
                "Give a smaller --size or fewer --blocks, unless large files take the time."
            )
        return said

    @property
    def text(self) -> str:
        agreed, speed, size = self.agreement, self.images_per_second, self.megabytes
        low, high = agreed.interval
        lines = [
            " ".join([_VERDICTS[self.good_enough], *self.shortfalls]),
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
        lines += [
            f"Speed      {speed.student:,.0f} against {speed.run:,.0f} images a second from "
            f"their files, {self.times_faster:.1f} times as fast ({self.hardware})",
            f"Size       {size.student:,.1f} against {size.run:,.1f} MB",
            f"Student    {self.encoder}, at {self.size} px",
            f"Training   {self.steps:,} steps on {self.images:,} images, "
            f"{format_duration(self.seconds)} in all",
        ]
        return "\n".join(lines)
