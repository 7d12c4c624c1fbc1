"""Train an encoder by a recipe."""

import copy
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.recipes import Recipe
from twinlens.core.settings.refit import ADAPTED
from twinlens.core.settings.values import as_json
from twinlens.core.system import console, distributed, storage
from twinlens.core.system.hardware import Hardware, choose_hardware, to_device
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.data.cache.preparing import JobShare, prepare, prepare_whole
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.jobs.stages.pretraining import (
    Setup,
    defining_settings,
    method_for,
    resolved_recipe,
    set_up,
    training_plan,
)
from twinlens.methods.base import Method
from twinlens.methods.recipes.toml import Table, marked_if_edited, to_table
from twinlens.model.checkpoint import SavedAs
from twinlens.model.model import Branch, Model
from twinlens.model.store import is_model_folder, save_model
from twinlens.pages.plan import training_notices
from twinlens.pages.report.pretrain import NEXT_STEPS, PretrainReport
from twinlens.runs.claiming import Claim
from twinlens.runs.record import RunEncoder
from twinlens.runs.run import Run
from twinlens.runs.summary import Recap, Summary, read_summary, summarise
from twinlens.training.batches import PixelBatches
from twinlens.training.evaluate.frozen import knn_votes
from twinlens.training.loop import train
from twinlens.training.schedules import Plan
from twinlens.training.state import Diverged

_KNN_FLAGS = ("knn_train", "knn_test", "knn_reads")


def run(settings: PretrainSettings) -> Summary:
    """Returns what summary.json holds."""
    resolved_recipe(settings)  # a wrong call is refused before any process starts
    return distributed.run(_pretrain, settings, devices=settings.devices)


def describe(settings: PretrainSettings, summary: Summary) -> str:
    recap, out = Recap.model_validate(summary), Path(settings.out)
    files = console.counted(recap.skipped, "file")
    skipped = [f"Skipped {files}; skipped.csv says why."] * bool(recap.skipped)
    places = f"The report is {out / 'report.html'}.\nThe encoder is in {out / 'model'}. Next:"
    commands = [f"  {each.command(out)}" for each in NEXT_STEPS]
    return "\n".join([recap.verdict.text, *skipped, places, *commands])


def _pretrain(settings: PretrainSettings) -> Summary:
    watch, recipe = Stopwatch(), resolved_recipe(settings)
    claim = Claim(settings.out, "pretrain", defining_settings(settings, recipe), settings.overwrite)
    earlier = claim.earlier()
    with choose_hardware(settings.precision).in_use() as hardware:
        setup = set_up(settings, recipe, hardware)
        with claim.held(earlier) as record:  # nothing has been written, or deleted, until now
            run = Run(claim.folder, record)
            if distributed.broadcast(_is_finished(run, setup)):
                console.say(
                    f"{run.folder.path} is already finished. Add --overwrite to start again."
                )
            else:
                _train(run, setup, watch)
            distributed.barrier()
            return read_summary(run)


def _is_finished(run: Run, setup: Setup) -> bool:
    """Other images for the kNN accuracy are measured by going through the last checkpoint."""
    if not run.record.reached("finished"):
        return False
    run.require_same_images(setup.found)
    asked = as_json({flag: getattr(setup.settings, flag) for flag in _KNN_FLAGS})
    same = asked.items() <= ({"knn_reads": "features"} | run.record.resolved).items()
    return same and run.folder.summary.is_file() and is_model_folder(run.folder.model)


def _train(run: Run, setup: Setup, watch: Stopwatch) -> None:
    """From the images to the run's model, report and summary."""
    settings, recipe, hardware, folder = setup.settings, setup.recipe, setup.hardware, run.folder
    if run.record.encoders:  # a run that continues keeps the range and the bands that it began with
        setup = replace(setup, preprocessing=run.record.encoders[0].preprocessing)
    whole, is_first = replace(setup.preprocessing, size=recipe.stored_side), distributed.is_first()
    prepared = prepare_whole(setup.found.images, folder.cache, whole, settings, JobShare.of_job())
    run.adopt(prepared.within(setup.found), prepared.facts, prepared.fingerprint)
    plan = training_plan(settings, recipe, len(prepared.images), prepared.fingerprint)
    method = method_for(settings, recipe, setup.encoder, plan.image_count)
    trained = Branch(ADAPTED, _as_saved(method, setup), setup.preprocessing)  # shares its weights
    entry = RunEncoder(ADAPTED, setup.preprocessing, whitening=0, trained=True)
    run.update("prepared", encoders=[entry], hardware=str(hardware))
    # Both look at the encoder now, before a checkpoint replaces its weights.
    report = PretrainReport(prepared, trained, hardware, plan) if is_first else None
    knn = None
    if setup.knn_sets and is_first:
        knn = KnnMonitor(setup, method, trained.encoder, plan.steps_per_epoch, folder.cache)
    _announce(recipe, setup.encoder, plan, hardware)
    patch_size, preparing = setup.encoder.patch_size, watch.seconds
    source = PixelBatches(
        prepared.pixels, method.views, plan.batch_size, settings.seed, hardware.device, patch_size
    )
    try:
        result = train(
            *(method, source, plan, hardware, settings, folder.checkpoints, folder.metrics),
            observers=[knn] if knn else [],
            saved_as=SavedAs(trained.encoder.spec, setup.preprocessing),
            start_values={"knn_accuracy": knn.accuracy(0)} if knn else None,
        )
    except Diverged:
        if is_first:  # the loop has gone back to the last good weights
            save_model(Model([trained]), folder.model, folder.writer.folder)
        raise
    distributed.barrier()
    if report is None:
        return
    for notice in training_notices(result):
        console.say(notice)
    save_model(Model([trained]), folder.model, folder.writer.folder)
    resolved = _resolved_settings(settings, recipe, plan, hardware)
    run.update("trained", training=result, resolved=resolved)
    text = (
        f"Trained {recipe.encoder.name} by {settings.own_method_name or recipe.method.name} for "
        f"{plan.steps:,} steps on {len(run.manifest.own):,} images."
    )
    own: Summary = {"collapse": result.collapse}
    if knn:
        before, after = knn.accuracy(0), knn.accuracy(plan.steps)
        own |= {"knn": Recap.Knn(accuracy=after, start_accuracy=before).model_dump()}
        text += f" kNN accuracy went from {before:.1%} to {after:.1%}."
    text += f" {result.collapse}" if result.collapse else ""

    def summary() -> Summary:
        rest = watch.seconds + result.earlier_seconds - preparing - result.seconds
        run.update(seconds={"preparing": preparing, "training": result.seconds, "results": rest})
        return summarise(run, {"kept": ADAPTED, "text": text}) | own

    run.write_skipped()
    folder.writer.adopt(folder.metrics)
    report.write(run, settings, Recap.model_validate(summary()), method)
    storage.write_json(folder.summary, summary(), folder.writer.file)
    run.update("finished")
    folder.remove_cache()


def _as_saved(method: Method, setup: Setup) -> Encoder:
    encoder, recipe = cast(Encoder, method.result_encoder), setup.recipe
    name = setup.settings.own_method_name or recipe.method.name
    return encoder.with_spec(
        pooling=recipe.encoder.features if recipe.encoder.features in encoder.poolings else "cls",
        size=setup.preprocessing.size,
        history=(*encoder.spec.history, f"trained by {name}"),
    )


def _announce(recipe: Recipe, encoder: Encoder, plan: Plan, hardware: Hardware) -> None:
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


def _resolved_settings(
    settings: PretrainSettings, recipe: Recipe, plan: Plan, hardware: Hardware
) -> Table:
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


class KnnMonitor:
    """An observer of the training loop. It decodes the two labelled sets once, into `folder`."""

    def __init__(
        self, setup: Setup, method: Method, saved: Encoder, steps_per_epoch: int, folder: Path
    ) -> None:
        """`saved` is the method's encoder, with the features that the model will give."""
        self._setup, self._encoder, self._head, self._sets = setup, saved, None, []
        if setup.settings.knn_reads == "outputs":
            self._encoder, self._head = saved.with_spec(pooling="cls"), method.result_head
            if self._head is None:
                raise InputError(
                    "--knn-reads outputs needs the method to have a projector or a result_head."
                )
        self._asked_steps = {epoch * steps_per_epoch for epoch in setup.settings.knn_epochs}
        for labelled in setup.knn_sets or ():
            cache = folder / labelled.flag.removeprefix("--")
            prepared = prepare(labelled.images, cache, [setup.preprocessing], setup.settings)
            labels = labelled.as_prepared(prepared.images, prepared.skipped).labels
            self._sets.append((FromCache(prepared.pixels[0].read, np.arange(len(labels))), labels))
        self._by_step = {0: self._measure()}

    def __call__(self, done: int, steps: int) -> dict[str, float]:
        every = self._setup.settings.knn_every or max(steps // 10, 1)
        is_due = done in self._asked_steps if self._asked_steps else done % every == 0
        return {"knn_accuracy": self.accuracy(done)} if is_due or done == steps else {}

    def accuracy(self, step: int) -> float:
        """As measured at that step, or else now."""
        if step not in self._by_step:
            self._by_step[step] = self._measure()
        return self._by_step[step]

    def _measure(self) -> float:
        (learnt, labels), (scored, truth) = self._sets
        temperature = self._setup.recipe.knn_temperature
        votes = knn_votes(self._read(learnt), labels, self._read(scored), temperature=temperature)
        return float((votes.argmax(dim=1).cpu().numpy() == truth).mean())

    @torch.no_grad()
    def _read(self, pixels: FromCache) -> Tensor:
        hardware = self._setup.hardware
        features = to_device(embed_while_training(self._encoder, pixels, hardware), hardware.device)
        if self._head is None:
            return features
        return copy.deepcopy(self._head).to(hardware.device).eval()(features)
