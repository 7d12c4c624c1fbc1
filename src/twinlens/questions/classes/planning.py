"""fit's plan for the questions that read a whole image's embedding."""

from collections.abc import Callable
from dataclasses import replace

from twinlens.adaptation.plan import FitPlan
from twinlens.adaptation.resolution import lost_detail_text
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.questions.base import Fitted, Question
from twinlens.settings.fit import FitSettings
from twinlens.settings.refit import START


class WholeImageQuestion(Question[Fitted]):
    learns_from_audit = True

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
        if settings.steps or settings.keep not in (None, START):
            raise InputError(
                "Training sees whole images, so it cannot adapt to --tile. Leave out --steps and "
                "--keep, or --tile."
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
