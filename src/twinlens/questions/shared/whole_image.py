"""What the questions that read a whole image's embedding share: fit's plan, and suggestions."""

from collections.abc import Callable
from dataclasses import replace

from twinlens.core.settings.fit import FitSettings
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import START
from twinlens.data.datasets.sources import ImageRef
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.questions.base import Question, Suggestive, Tunable
from twinlens.questions.results import Fitted
from twinlens.runs.examples import Answer, NamedAnswers
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points
from twinlens.training.adapt.budget import lost_detail_text
from twinlens.training.adapt.plan import FitPlan


class WholeImageQuestion(Question[Answer, Fitted], Tunable, Suggestive):
    answers: NamedAnswers[Answer]
    learns_from_audit = True

    def suggest(self, run: FitRun, count: int, reading: ReadingSettings) -> list[ImageRef]:
        said, labels = run.said, run.said.known
        points = load_points(run, labels, reading, said.tested)
        guide = self.guide(points, run.record.kept)
        guide.estimate(labels)
        taken = points.positions(each.image for each in labels)
        skipped = points.positions(said.skipped.values())
        chosen = guide.choose(count, sorted(taken), skipped, guide.guess(labels))
        return [points.images[position] for position in chosen]

    def plan(
        self,
        settings: FitSettings,
        encoder: Encoder,
        typical: tuple[int, int],
        choose: Callable[[FitSettings], FitPlan],
    ) -> FitPlan:
        if not settings.tile:
            plan = choose(settings)
            lost = lost_detail_text(typical, max(plan.size, plan.start_size))
            return replace(plan, reasons=[*plan.reasons, *filter(None, [lost])])
        if settings.steps or settings.tuning_steps or settings.keep not in (None, START):
            raise InputError(
                "Training sees whole images, so it cannot adapt to --tile. Leave out --steps, "
                "--tuning-steps and --keep, or --tile."
            )
        step = encoder.size_step
        full = max(round(settings.tile / step), 1) * step
        size = settings.size or (full if encoder.takes(full) else encoder.spec.size)
        plan = choose(replace(settings, size=size, start_size=size, steps=0, time=None))
        reason = (
            f"An image's embedding is the mean over its tiles of {settings.tile} px, which the "
            f"starting encoder sees at {plan.size} px. Nothing is trained, and every tile is read, "
            "however long that takes."
        )
        return replace(plan, tile=settings.tile, reasons=[reason])
