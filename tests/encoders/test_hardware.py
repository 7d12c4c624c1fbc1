from contextlib import nullcontext

import pytest
import torch

from twinlens.core.system import hardware
from twinlens.core.system.hardware import choose_hardware, cpu_has_exact_int8
from twinlens.errors import InputError


class Allocated:
    """What torch.empty gives."""

    def __init__(self, _size, device):
        self.device = torch.device(device)

    def fill_(self, value):
        return torch.tensor([value])


class WithoutKernels(Allocated):
    def fill_(self, _value):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")


@pytest.fixture
def machine(monkeypatch):
    for name in ("TWINLENS_DEVICE", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)

    def pretend(vectors="AVX512", vnni=False, bf16=False, cap=None, cuda=False, mps=False):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
        monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: vnni)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        if cap:
            monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)

    return pretend


@pytest.mark.parametrize(
    ("cpu", "precision", "exact_int8"),
    [
        ({"vnni": True, "bf16": True}, "bf16", True),
        ({"vnni": True}, "int8", True),
        ({"vectors": "AVX2"}, "int8", False),
        ({"vectors": "DEFAULT"}, "fp32", False),
        ({"vnni": True, "bf16": True, "cap": "AVX2"}, "int8", False),
        ({"vnni": True, "bf16": True, "cap": "avx512_core"}, "int8", False),
        ({"vnni": True, "bf16": True, "cap": "AVX512_CORE_VNNI"}, "int8", True),
    ],
)
def test_a_cpu_gets_the_format_that_it_has_instructions_for(machine, cpu, precision, exact_int8):
    machine(**cpu)
    chosen = choose_hardware()
    assert (chosen.device.type, chosen.precision_flag) == ("cpu", precision)
    assert cpu_has_exact_int8() == exact_int8
    assert choose_hardware(chosen.precision_flag) == chosen
    assert choose_hardware("fp32") == hardware.Hardware(torch.device("cpu"))


@pytest.mark.parametrize(
    ("devices", "native_bf16", "environment", "expected"),
    [
        ({"cuda": True, "mps": True}, True, {}, ("cuda:0", "bf16")),
        ({"cuda": True}, False, {"LOCAL_RANK": "1"}, ("cuda:1", "fp16")),
        ({"cuda": True}, True, {"TWINLENS_DEVICE": "cpu"}, ("cpu", "fp32")),
        ({"mps": True}, False, {}, ("mps", "fp32")),
        ({"mps": True}, False, {"WORLD_SIZE": "2"}, ("cpu", "fp32")),
    ],
)
def test_accelerators_are_preferred(
    machine, monkeypatch, devices, native_bf16, environment, expected
):
    machine(**devices)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch, "empty", Allocated)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: native_bf16)
    chosen = choose_hardware()
    assert (str(chosen.device), chosen.precision) == expected


def test_what_the_machine_lacks_is_refused(machine):
    machine(vectors="DEFAULT")
    with pytest.raises(InputError, match="int8 needs"):
        choose_hardware("int8")
    for device in ("cuda:99", "abacus"):
        with pytest.raises(InputError, match=f"{device} cannot be used"):
            choose_hardware(device=device)


def test_a_card_that_allocates_but_cannot_compute_is_not_used(machine, monkeypatch, capsys):
    machine(cuda=True)
    monkeypatch.setattr(torch, "empty", WithoutKernels)
    assert [choose_hardware().device.type for _ in range(2)] == ["cpu", "cpu"]
    assert " ".join(capsys.readouterr().err.split()).count("no kernel image") == 1
    with pytest.raises(InputError, match=r"no kernel image.*CUDA 12\.6 build"):
        choose_hardware(device="cuda")
