"""A plan holds facts, and its sentences are made from them."""

import json
import shutil
from dataclasses import asdict, replace

from pydantic import TypeAdapter
from tiny_runs import contents, tiny_resnet

import twinlens
from twinlens.pages.plan import choices, training_notices
from twinlens.runs.migrations.runs import upgraded_plan
from twinlens.training.adapt.plan import FitPlan, Grounds
from twinlens.training.state import TrainingResult

PLAN = FitPlan(
    **{"size": 70, "start_size": 224, "features": "cls", "blocks": 4, "batch_size": 48},
    **{"mask_ratio": 0.3, "turns": True, "flips": False, "colour": "mild", "precision": "fp32"},
    **{"train_images": 900, "steps": 1200, "familiar": False, "finishing_seconds": 9.0},
    grounds=Grounds(
        steps_set_by="time", likeness=0.5, depth=12, images=900, tunes_by_time=False, overrun=None
    ),
)


def read_back(content):
    return TypeAdapter(FitPlan).validate_python(json.loads(json.dumps(content)))


def test_the_steps_are_an_estimate_until_they_are_taken():
    assert read_back(asdict(PLAN)) == PLAN
    assert "for about 1,200 steps" in choices(PLAN)[0]
    assert "for 1,100 steps" in choices(PLAN, 1100)[0]
    exact = replace(PLAN, grounds=replace(PLAN.grounds, steps_set_by="flag"))
    assert "for 1,200 steps" in choices(exact)[0]


def test_an_earlier_run_keeps_its_sentences_with_the_steps_that_it_took():
    old = {key: value for key, value in asdict(PLAN).items() if key != "grounds"}
    old |= {"reasons": ["Adapting for about 1,200 steps."], "recipe_version": 2, "start_seconds": 3}
    assert choices(read_back(upgraded_plan(old, "msn", 0))) == old["reasons"]
    plan = read_back(upgraded_plan(old, "simsiam", 1100))
    assert choices(plan) == ["Adapting for 1,100 steps."] and plan.simsiam is None


def test_only_an_unusual_training_gets_a_notice():
    assert training_notices(TrainingResult(steps=9, seconds=60, data_share=0.05)) == []
    slow = TrainingResult(steps=9, seconds=60, data_share=0.3, ended_early="slowed down")
    assert len(training_notices(slow)) == 2


def test_a_student_names_no_folder_that_its_run_lies_in(run, tmp_path):
    hidden, student = shutil.copytree(run, tmp_path / "jane.doe/run"), tmp_path / "public/student"
    twinlens.distill(hidden, out=student, encoder=tiny_resnet(tmp_path / "resnet"), steps=2)
    assert not any(b"jane.doe" in each for each in contents(student).values())
