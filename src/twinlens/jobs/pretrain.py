"""Train an encoder by a recipe."""

import shlex
from pathlib import Path

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.values import as_json
from twinlens.core.system import console, distributed
from twinlens.core.system.hardware import choose_hardware
from twinlens.core.system.stopwatch import Stopwatch
from twinlens.jobs.stages.pretraining.setup import Setup, defining_settings, set_up
from twinlens.jobs.stages.pretraining.training import train_by_recipe
from twinlens.methods.recipes.resolving import resolved_recipe
from twinlens.model.store import is_model_folder
from twinlens.runs.claiming import Claim
from twinlens.runs.run import Run
from twinlens.runs.summary import Summary, read_summary


def run(settings: PretrainSettings) -> Summary:
    """Returns what summary.json holds."""
    resolved_recipe(settings)  # a wrong call is refused before any process starts
    return distributed.run(_pretrain, settings, devices=settings.devices)


def describe(settings: PretrainSettings, summary: Summary) -> str:
    out = shlex.quote(str(settings.out))
    skipped = f"{summary['skipped']:,} files were skipped; skipped.csv says why."
    return "\n".join(
        [
            summary["verdict"]["text"],
            *([skipped] if summary["skipped"] else []),
            f"The report is {Path(settings.out) / 'report.html'}.",
            f"The encoder is in {Path(settings.out) / 'model'}. Next:",
            f"  twinlens evaluate {out} --train LABELS --test LABELS",
            f"  twinlens fit IMAGES --encoder {out} --labels LABELS --out NEW",
        ]
    )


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
                train_by_recipe(run, setup, watch)
            distributed.barrier()
            return read_summary(run)


def _is_finished(run: Run, setup: Setup) -> bool:
    """Other images for the kNN accuracy are measured by going through the last checkpoint."""
    if not run.record.reached("finished"):
        return False
    run.require_same_images(setup.found)
    asked = as_json({"knn_train": setup.settings.knn_train, "knn_test": setup.settings.knn_test})
    asked["knn_reads"] = setup.settings.knn_reads
    same = asked.items() <= ({"knn_reads": "features"} | run.record.resolved).items()
    return same and run.folder.summary.is_file() and is_model_folder(run.folder.model)
