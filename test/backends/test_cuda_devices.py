"""Choosing a CUDA device and a precision, on an emulated GPU."""

import pytest
import torch

from support.packs import describe
from support.recorders import emulate_cuda
from vla_ros.backends import cuda, cuda_devices
from vla_ros.backends.selection import open_backend
from vla_ros.core.errors import NotEnoughMemoryError, PlacementError
from vla_ros.runtime import doctor
from vla_ros.settings.policy import policy_settings
from vla_ros.worker.probe_service import Service


@pytest.fixture
def gpu(monkeypatch):
    return emulate_cuda(monkeypatch)


@pytest.fixture
def no_kernels(gpu, monkeypatch):
    def fail(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(cuda_devices.torch, "ones", fail)


@pytest.fixture
def backend(packs):
    def open_with(**changes):
        keywords = packs.settings("pi0/tiny", **{"placement": "auto", **changes})
        return open_backend(policy_settings(keywords), describe(keywords).info)

    return open_with


def test_auto_takes_a_working_gpu(gpu, backend):
    opened = backend(precision="auto")
    assert (opened.description, opened.precision) == ("Emulated GPU", "bfloat16")
    assert not opened.warnings


def test_auto_says_why_it_passes_over_a_gpu(no_kernels, backend):
    (warning,) = backend().warnings
    assert "runs on the CPU" in warning
    assert "no kernel image" in warning
    assert not backend(placement="cpu").warnings
    with pytest.raises(PlacementError, match="cannot run a kernel"):
        backend(placement="cuda")


@pytest.mark.parametrize(("vendor", "warnings"), [("0x10de", 1), ("0x8086", 0)])
def test_auto_notices_a_gpu_without_a_driver(backend, monkeypatch, tmp_path, vendor, warnings):
    (tmp_path / "0000:01:00.0").mkdir()
    (tmp_path / "0000:01:00.0/vendor").write_text(vendor + "\n")
    monkeypatch.setattr(cuda_devices, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(cuda_devices, "_DRIVER_FILES", ())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert len(backend().warnings) == warnings


class LocalProbe(Service):
    def call(self, method, timeout, **arguments):
        return "1" if method == "module_version" else getattr(self, method)(**arguments)

    def close(self):
        pass


@pytest.mark.parametrize(
    ("fixture", "usable"), [("gpu", ["cpu", "cuda:0"]), ("no_kernels", ["cpu"])]
)
def test_doctor_lists_only_a_gpu_that_runs_a_kernel(request, monkeypatch, fixture, usable):
    request.getfixturevalue(fixture)
    monkeypatch.setattr(doctor, "_start_probe", lambda python: LocalProbe())
    report = doctor.Report()
    assert doctor._examine_worker(report, "policy", "", ()) == usable
    assert ("no kernel image" in report.findings[-1].message) == (fixture == "no_kernels")


def test_a_gpu_without_bfloat16_is_advised_float16(gpu, backend):
    gpu.bfloat16 = False
    assert backend(precision="auto").precision == "float32"
    assert "precision: float16" in backend(precision="bfloat16").warnings[0]
    gpu.free = 1
    with pytest.raises(NotEnoughMemoryError, match="precision: float16"):
        backend(precision="auto")


def test_the_cpu_refuses_float16(backend):
    with pytest.raises(PlacementError, match="is for CUDA"):
        backend(placement="cpu", precision="float16")


def test_room_is_left_for_the_graphs(gpu, backend, packs):
    gpu.free = 1.2 * describe(packs.settings("pi0/tiny")).info.bfloat16_bytes
    with pytest.raises(NotEnoughMemoryError):
        backend(precision="bfloat16")


def test_only_the_graphs_of_one_stage_share_memory(gpu, backend):
    opened = backend()
    double, negate = opened.stage("double", lambda x: 2 * x), opened.stage("negate", torch.neg)
    for stage, size in ((double, 1), (double, 2), (negate, 1)):
        stage(torch.ones(size))
    first, second, third = (graph.pool_used for graph in cuda._EVERY_GRAPH)
    assert first is second is not third
