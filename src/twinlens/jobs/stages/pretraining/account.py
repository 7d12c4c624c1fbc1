"""What `pretrain` tells of a run: before it starts, and in its summary."""

import math
from dataclasses import asdict, replace
from typing import Any

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.values import as_json
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.encoders.encoder import Encoder
from twinlens.methods.recipes.definition import Recipe
from twinlens.methods.recipes.tables import marked_if_edited, to_table
from twinlens.runs.run import Run
from twinlens.runs.summary import Summary
from twinlens.training.schedules import Plan


def announce(recipe: Recipe, encoder: Encoder, plan: Plan, hardware: Hardware) -> None:
    """The settings in use, and any that would quietly defeat another."""
    epochs, warmup = plan.steps / plan.steps_per_epoch, plan.optimisation.warmup_epochs
    patches = f" in {encoder.patch_size} px patches" if encoder.patch_size else ""
    console.say(
        f"{recipe.based_on}: {recipe.encoder.name} at {recipe.size} px{patches} on "
        f"{plan.image_count:,} images, {plan.steps:,} steps ({epochs:.4g} epochs) of batch "
        f"{plan.batch_size}, learning rate {plan.optimisation.lr:.6g}"
        f"{f' after {warmup:.3g} epochs of warm-up' if warmup else ''}; "
        f"{replace(hardware, int8=False)}."
    )
    if 0 < plan.steps <= plan.warmup_steps:
        console.warn(
            f"The warm-up takes {plan.warmup_steps:,} steps, so the run never reaches that rate. "
            "Lower warmup_epochs or warmup_steps."
        )
    if recipe.stored_side < recipe.size:
        console.warn(
            f"Images are shrunk to stored_side, {recipe.stored_side} px, and then enlarged for "
            f"views of {recipe.size} px. Raise it, or set the size with --size, which scales both."
        )


def resolved_settings(
    settings: PretrainSettings, recipe: Recipe, plan: Plan, hardware: Hardware
) -> dict[str, Any]:
    epochs = max(math.ceil(plan.steps / plan.steps_per_epoch), 1)
    in_use = replace(recipe, optimisation=plan.optimisation, epochs=epochs)
    resolved = asdict(settings) | {
        "method": settings.own_method_name or recipe.method.name,
        "encoder": recipe.encoder.name,
        "size": recipe.size,
        "steps": plan.steps,
        "batch_size": plan.batch_size,
        "lr": plan.optimisation.lr,
        "precision": hardware.precision,
        "recipe_in_use": to_table(marked_if_edited(in_use, settings.method is not None)),
    }
    if settings.method_arguments is not None:
        resolved["method_arguments"] = settings.method_arguments
    return as_json(resolved)


def verdict(run: Run, summary: Summary) -> str:
    used = run.record.resolved
    text = (
        f"Trained {used['encoder']} by {used['method']} for {used['steps']:,} steps "
        f"on {len(run.manifest.own):,} images."
    )
    if "knn" in summary:
        before, after = summary["knn"]["start_accuracy"], summary["knn"]["accuracy"]
        text += f" kNN accuracy went from {before:.1%} to {after:.1%}."
    return f"{text} {summary['collapse']}" if summary["collapse"] else text
