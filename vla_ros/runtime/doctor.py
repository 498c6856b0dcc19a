"""Examine this machine's Python, ROS and devices, for `vla-ros doctor`."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vla_ros.core.errors import VlaError, listing
from vla_ros.core.finding import Finding
from vla_ros.core.placement import Placement
from vla_ros.core.units import GIB
from vla_ros.core.user_files import installed_file
from vla_ros.ipc.child import Child
from vla_ros.runtime.policy import open_policy
from vla_ros.settings.policy import PolicySettings

_TIMEOUT = 120.0
_COSMOS_MODULES = ("torch", "numpy", "safetensors")
_POLICY_MODULES = (*_COSMOS_MODULES, "tokenizers", "huggingface_hub", "PIL", "psutil", "xxhash")
_INT8_MODULES = ("onnx", "onnxruntime")
_ROS_CHECK = "import rclpy, vla_ros.msg; print(rclpy.get_rmw_implementation_identifier())"


@dataclass
class Report:
    """All findings, and the placements that can run."""

    findings: list[Finding] = field(default_factory=list)
    placements: list[str] = field(default_factory=list)

    def ask(
        self,
        subject: str,
        child: Child,
        method: str,
        describe: Callable[[Any], str],
        **arguments: Any,
    ) -> Any:
        """Call `method` in the child and record a finding. Return None if the call fails."""
        try:
            answer = child.call(method, _TIMEOUT, **arguments)
        except VlaError as error:
            self.findings.append(Finding.error(subject, str(error)))
            return None
        self.findings.append(Finding.ok(subject, describe(answer)))
        return answer


def examine(settings: PolicySettings) -> Report:
    """Check ROS, both workers' interpreters, and any server that the settings name."""
    report = Report()
    report.findings += [
        Finding.ok("python", f"{sys.executable} {platform.python_version()}"),
        _ros(),
    ]
    needed = _POLICY_MODULES + (_INT8_MODULES if settings.precision == "int8" else ())
    devices = _examine_worker(report, "policy", settings.python, needed)
    cosmos_python = settings.cosmos_python or settings.python
    cosmos_devices = devices
    if settings.cosmos_python:
        cosmos_devices = _examine_worker(report, "cosmos", cosmos_python, _COSMOS_MODULES)
    if cosmos_devices:
        cosmos_devices = cosmos_devices + _directml_devices(report, cosmos_python)
    report.placements = devices + [f"{a}+{b}" for a in devices for b in cosmos_devices]
    for placement in filter(None, (settings.placement, settings.fallback_placement)):
        if Placement.parse(placement).is_remote:
            _examine_server(report, replace(settings, placement=placement, fallback_placement=""))
    return report


def _examine_server(report: Report, settings: PolicySettings) -> None:
    try:
        with open_policy(settings) as policy:
            detail = (
                f"{policy.placement}: {policy.info.family}, {policy.precision}, {policy.device}"
            )
    except VlaError as error:
        report.findings.append(Finding.error("server", str(error)))
    else:
        report.findings.append(Finding.ok("server", detail))
        report.placements.append(policy.placement)


def _ros() -> Finding:
    result = subprocess.run([sys.executable, "-c", _ROS_CHECK], capture_output=True, text=True)
    if not result.returncode:
        distribution = os.environ.get("ROS_DISTRO", "rclpy")
        return Finding.ok("ROS", f"{distribution} on {result.stdout.strip()}, with our messages")
    reason = result.stderr.strip().rpartition("\n")[2]
    fix = "For the nodes, build vla_ros with colcon and source the workspace."
    return Finding.error("ROS", f"{reason}. {fix}")


def _start_probe(python: str) -> Child:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the child imports ONNX Runtime, which reads this
    return Child("vla_ros.worker.probe_service", "probe", python)


def _examine_worker(report: Report, role: str, python: str, modules: tuple[str, ...]) -> list[str]:
    """Return the torch devices of this interpreter, or none if one of `modules` is missing."""
    try:
        child = _start_probe(python)
    except VlaError as error:
        report.findings.append(Finding.error(f"{role} python", str(error)))
        return []
    with closing(child):
        if not report.ask(f"{role} python", child, "interpreter", lambda it: " ".join(it.values())):
            return []
        versions = {
            name: report.ask(f"  {name}", child, "module_version", str, name=name)
            for name in dict.fromkeys(modules + (_INT8_MODULES if role == "policy" else ()))
        }
        if not all(versions[name] for name in modules):
            return []
        if not all(versions.values()):
            detail = f"`precision: int8` cannot run without {listing(_INT8_MODULES)}."
            report.findings.append(Finding.error("  int8", detail))
        if role == "policy" and not report.ask("  CPU", child, "cpu", _describe_cpu):
            return []
        names = report.ask("  CUDA", child, "cuda_devices", _numbered) or []
        devices = (f"cuda:{index}" for index in range(len(names)))
        ran = (it for it in devices if report.ask(f"  {it}", child, "run_kernel", str, device=it))
        return ["cpu", *ran]


def _directml_devices(report: Report, python: str) -> list[str]:
    with closing(_start_probe(python)) as child:
        names = report.ask("DirectML", child, "directml_adapters", _numbered) or []
    if not names and not Path("/dev/dxg").exists():
        page = installed_file("docs/placement.md")
        detail = f"There is no /dev/dxg. DirectML needs WSL2: see {page}."
        report.findings.append(Finding.error("WSL2", detail))
    return [f"directml:{index}" for index in range(len(names))]


def _describe_cpu(cpu: dict[str, Any]) -> str:
    arithmetic = "bfloat16 instructions" if cpu["bfloat16"] else "float32 only"
    return f"{cpu['cores']} cores, {arithmetic}, {cpu['free'] / GIB:.1f} GiB free"


def _numbered(names: list[str]) -> str:
    return listing(f"{index}: {name}" for index, name in enumerate(names))
