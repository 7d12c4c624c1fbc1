import os
import socket
import subprocess
import sys

import psutil
import pytest
import rank_jobs
import torch
import two_rank_training as cases
from systems import posix_only
from tiny_training import logged, relative_error, same_bits

from twinlens.core.system import distributed
from twinlens.core.system.distributed import launching
from twinlens.errors import InputError, TwinlensError

pytestmark = posix_only


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    cases.train_instdisc(folder / "left by one", stop_after=3)
    return folder, distributed.run(cases.everything, folder, devices=2)


@pytest.mark.parametrize("case", cases.CASES)
def test_two_processes_compute_what_one_does(case, two, tmp_path):
    one, (first, second) = cases.train_case(case, tmp_path), two[1][case]
    assert first["losses"][0] == pytest.approx(one["losses"][0], rel=1e-4)
    assert first["losses"] == pytest.approx(one["losses"], rel=2e-3, abs=1e-5)
    assert relative_error(first["gradients"], one["gradients"]) < 1e-4
    assert same_bits(first["gradients"], second["gradients"])
    for name, gradient in one["gradients"].items():  # a small part must not hide in the norm
        if gradient.ndim > 1:
            assert relative_error({name: first["gradients"][name]}, {name: gradient}) < 1e-3

    # MoCo's running averages are each process's own, as in the authors' code.
    own = ("running_", "batches") if case in ("moco-v1", "moco-v2") else ("batches",)
    ends = [
        {key: value for key, value in each["end"].items() if not any(part in key for part in own)}
        for each in (one, first, second)
    ]
    assert same_bits(ends[1], ends[2])
    assert relative_error(ends[1], ends[0]) < 2e-3


def test_a_checkpoint_continues_on_another_number_of_processes(two):
    folder, results = two
    assert logged(folder / "left by two", "step") == [1, 2, 3]
    for end in (cases.train_instdisc(folder / "left by two"), results["left by one"][1]):
        assert relative_error(end, results["unbroken"][0]) < 1e-4


def test_two_processes_resume_with_the_same_bits(two):
    folder, results = two
    assert same_bits(results["broken"][0], results["unbroken"][0])
    assert logged(folder / "broken") == logged(folder / "unbroken")


def test_all_follow_the_first_processs_pace_and_unused_weights_do_no_harm(two):
    assert two[1]["paced"] == [3, 3]


def test_a_lone_process_needs_no_set_up():
    assert distributed.run(rank_jobs.meet, None) == [os.getpid()]
    assert (distributed.rank(), distributed.count(), distributed.share(7)) == (0, 1, slice(0, 7))


@pytest.mark.parametrize(
    ("misfortune", "kind", "message"),
    [
        ("bad input", InputError, r"^tiles/ is empty"),
        ("SIGKILL", TwinlensError, r"Process 1 of the job \(signal 9\) has died"),
        ("link fails in 0", TwinlensError, r"(?s)shared memory segment.*NCCL_DEBUG=INFO"),
        ("link fails in 1", TwinlensError, r"(?s)shared memory segment.*NCCL_DEBUG=INFO"),
    ],
)
def test_a_failing_process_ends_the_job_with_one_error(misfortune, kind, message, capfd):
    before = dict(os.environ), torch.get_num_threads(), psutil.Process().children()
    with pytest.raises(TwinlensError, match=message) as caught:
        distributed.run(rank_jobs.meet, misfortune, devices=2)
    assert type(caught.value) is kind
    assert capfd.readouterr() == ("", "")
    assert (dict(os.environ), torch.get_num_threads(), psutil.Process().children()) == before
    assert distributed.count() == 1


def test_settings_that_cannot_reach_other_processes_are_refused():
    with pytest.raises(InputError, match="torchrun"):
        distributed.run(rank_jobs.meet, lambda: None, devices=2)


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("TWINLENS_DEVICE")
    with pytest.raises(InputError, match="--devices 4 needs 4 GPUs"):
        distributed.run(rank_jobs.meet, None, devices=4)


def test_gpus_are_linked_by_gloo_where_torch_has_no_nccl(monkeypatch):
    monkeypatch.delenv("TWINLENS_DEVICE")
    for name, answer in {"device_count": 1, "current_device": 0, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    store = torch.distributed.HashStore()
    found = launching._take_part(torch.distributed.get_backend_config, store, 0, 1, None)
    assert found == "cpu:gloo,cuda:gloo"


NODE = """
import rank_jobs
from twinlens import InputError
from twinlens.core.system import distributed
from twinlens.core.system.distributed import launching
launching.BEAT_SECONDS, launching.MISSED_BEATS = 0.1, 20
print(len(distributed.run(rank_jobs.meet, None)), flush=True)
try:
    distributed.run(rank_jobs.meet, "bad input everywhere")
except InputError:
    print("speaks", flush=True)
except SystemExit as quiet:
    print(quiet.code, flush=True)
distributed.run(rank_jobs.meet, "SIGSTOP")
"""


def test_under_torchrun_one_process_speaks_and_a_silent_one_ends_the_job():
    """The test plays torchrun's part: it hosts the store and names the ranks."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    nodes = [
        subprocess.Popen([sys.executable, "-c", NODE], env=shared | {"RANK": rank}, **pipes)
        for rank in "01"
    ]
    try:
        said, errors = nodes[0].communicate(timeout=180)
    finally:
        for node in nodes:
            node.kill()
    lines = [said.split(), nodes[1].communicate()[0].split()]
    assert sorted(lines) == [["2", "2"], ["2", "speaks"]]
    assert nodes[0].returncode == 1
    assert "Process 1 has died or cannot be reached" in errors
