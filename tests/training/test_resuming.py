import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from systems import posix_only
from tiny_training import METHODS, logged, run, same_bits, tiny_method, tiny_plan

from twinlens.errors import InputError, TwinlensError
from twinlens.model.checkpoint import read_checkpoint
from twinlens.training.state import Checkpoints, Diverged


class Crash(BaseException):
    """Stands for kill -9: the loop saves nothing on the way out."""


def at_step(step, action):
    return [lambda done, steps: action() if done == step else None]


def crash():
    raise Crash


def crashed_run(folder, name="simsiam", **options):
    """Dies in step 6 of 8, mid-epoch, with checkpoints of steps 2 and 4."""
    options = {"observers": at_step(6, crash), "checkpoint_every": 2} | options
    with pytest.raises(Crash):
        run(tiny_method(name, dropout=0.1), folder, tiny_plan(name, 8), **options)
    return Checkpoints(folder / "checkpoints")


def assert_ends_like_an_unbroken_run(folder, name="simsiam", **options):
    """Returns the steps that the continued run took."""
    resumed, unbroken, taken = tiny_method(name, dropout=0.1), tiny_method(name, dropout=0.1), []
    run(resumed, folder, tiny_plan(name, 8), observers=[lambda n, _: taken.append(n)], **options)
    run(unbroken, folder / "unbroken", tiny_plan(name, 8), **options)
    assert same_bits(resumed.state_dict(), unbroken.state_dict())
    metrics = [(each / "metrics.jsonl").read_bytes() for each in (folder, folder / "unbroken")]
    assert metrics[0] == metrics[1]
    return taken


@pytest.mark.parametrize("name", METHODS)
def test_a_crashed_run_ends_with_the_same_bits(name, tmp_path):
    assert crashed_run(tmp_path, name).steps() == [4, 2]
    assert assert_ends_like_an_unbroken_run(tmp_path, name) == [5, 6, 7, 8]


def test_so_does_one_in_micro_batches(tmp_path):
    crashed_run(tmp_path, "msn", micro_batch=8)
    assert assert_ends_like_an_unbroken_run(tmp_path, "msn", micro_batch=8) == [5, 6, 7, 8]


def test_half_written_files_are_cleared_away(tmp_path):
    folder = crashed_run(tmp_path).folder
    (folder / ".step-00000006.safetensors.partial").write_bytes(b"half")
    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 6, "lo')
    assert_ends_like_an_unbroken_run(tmp_path)
    assert not list(folder.glob(".*"))
    modes = {path.stat().st_mode for path in [*folder.iterdir(), tmp_path / "metrics.jsonl"]}
    assert len(modes) == 1  # whoever may read the run may read its checkpoints


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(number, tmp_path):
    def twice():  # as when it is sent to the process and to its group
        os.kill(os.getpid(), number)
        os.kill(os.getpid(), number)

    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        method = tiny_method("simsiam", dropout=0.1)
        run(method, tmp_path, tiny_plan(steps=8), observers=at_step(4, twice))
    assert signal.getsignal(number) is before
    assert assert_ends_like_an_unbroken_run(tmp_path) == [6, 7, 8]


DAMAGE = {
    "cut short": lambda content: content[: len(content) // 2],
    "empty": lambda content: b"",
    "one bit of a weight": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "one digit of the header": lambda content: content.replace(b'steps\\": 8', b'steps\\": 9'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back(damage, tmp_path, capsys):
    path = crashed_run(tmp_path).path(4)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert assert_ends_like_an_unbroken_run(tmp_path) == [3, 4, 5, 6, 7, 8]
    assert f"{path} is damaged" in capsys.readouterr().err


def test_with_every_checkpoint_damaged_training_starts_again(tmp_path, capsys):
    for path in crashed_run(tmp_path).folder.iterdir():
        path.write_bytes(b"<html>")
    assert assert_ends_like_an_unbroken_run(tmp_path)[0] == 1
    assert "starts again" in capsys.readouterr().err


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    path = crashed_run(tmp_path).path(4)
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | {"twinlens_checkpoint": json.dumps({"format_version": 99})}
    save_file({key: each.clone() for key, each in load_file(path).items()}, path, metadata)
    with pytest.raises(InputError, match="format_version 99"):
        run(tiny_method("simsiam"), tmp_path, tiny_plan(steps=8))
    assert path.exists()


def test_other_images_or_another_method_are_refused_and_nothing_is_harmed(tmp_path):
    crashed_run(tmp_path)
    with pytest.raises(InputError, match="images have changed"):
        run(tiny_method("simsiam"), tmp_path, replace(tiny_plan(steps=8), fingerprint="other"))
    with pytest.raises(InputError, match="another method"):
        run(tiny_method("byol"), tmp_path, tiny_plan(steps=8))
    assert assert_ends_like_an_unbroken_run(tmp_path)[0] == 5


def test_a_full_disk_gives_a_message_and_harms_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))

    options = {"observers": at_step(5, fill_disk), "checkpoint_every": 2}
    with pytest.raises(TwinlensError, match="no space left"):
        try:
            run(tiny_method("simsiam", dropout=0.1), tmp_path, tiny_plan(steps=8), **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert assert_ends_like_an_unbroken_run(tmp_path)[0] == 5


def test_a_finished_run_only_loads_its_weights(tmp_path):
    first, again = tiny_method("byol"), tiny_method("byol")
    result = run(first, tmp_path, tiny_plan("byol"))
    repeated = run(again, tmp_path, tiny_plan("byol"), observers=at_step(4, crash))
    assert repeated == replace(result, earlier_seconds=result.seconds)
    assert same_bits(first.state_dict(), again.state_dict())


def test_a_non_finite_loss_goes_back_to_the_last_good_weights(tmp_path):
    method, seen = tiny_method("simsiam"), {}

    def spoil(done, steps):
        seen[done] = {key: value.clone() for key, value in method.state_dict().items()}
        if done == 4:  # still finite, and saved, but the next pass overflows
            method.predictor[0].weight.data[0, :2] = torch.tensor([3e38, -3e38])

    with pytest.raises(Diverged, match=r"at step 5\..*of step 3.*lower --lr"):
        run(method, tmp_path, tiny_plan(steps=8), observers=[spoil], checkpoint_every=1)
    assert same_bits(method.state_dict(), seen[3])
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    assert same_bits(read_checkpoint(checkpoints.path(checkpoints.steps()[0]))["method"], seen[3])
    assert np.isfinite(logged(tmp_path, "loss")).all()


def test_weights_spoilt_by_the_last_update_are_not_returned(tmp_path):
    method = tiny_method("simsiam")
    method.predictor[-1].bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(Diverged, match="weights stopped being finite at step 1"):
        run(method, tmp_path, tiny_plan(steps=1))
    assert same_bits(method.state_dict(), tiny_method("simsiam").state_dict())


def test_a_revised_length_survives_and_equals_one_given_from_the_start(tmp_path):
    def plan(steps):
        return tiny_plan("msn", steps, schedule="trapezoid", warmup_steps=2, **level)

    level = {"final_weight_decay": None, "stretch": 1.0}
    options = {"observers": at_step(5, crash), "checkpoint_every": 2}
    with pytest.raises(Crash):
        run(tiny_method("msn"), tmp_path, plan(20), pace=lambda n, s: 8 if n == 3 else s, **options)
    revised, given = tiny_method("msn"), tiny_method("msn")
    assert run(revised, tmp_path, plan(20), pace=lambda done, steps: steps).steps == 8
    run(given, tmp_path / "given", plan(8))
    assert same_bits(revised.state_dict(), given.state_dict())


def test_a_checkpoint_of_format_1_still_continues(tmp_path):
    """The files come from step 2 of a 4-step run of release 0.1.0. Never write them again."""
    kept = Path(__file__).with_name("format-1")
    shutil.copytree(kept / "checkpoints", tmp_path / "checkpoints")
    run(tiny_method("msn"), tmp_path, tiny_plan("msn"))
    assert logged(tmp_path, "step") == [3, 4]
    assert logged(tmp_path, "loss") == pytest.approx(logged(kept, "loss")[2:], rel=1e-3)
