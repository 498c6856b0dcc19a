import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.commands import overrides, run_command
from support.dependencies import ROOT
from support.interpreters import with_directml, wrapper
from support.packs import LIGHT
from vla_ros.cli import commands
from vla_ros.cli.main import main
from vla_ros.demo import reach


@pytest.mark.parametrize("module", [*pkgutil.iter_modules(commands.__path__)], ids=lambda m: m.name)
def test_help_has_an_example(capsys, module):
    name = module.name.replace("_", "-")
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert f"example:\n  vla-ros {name} " in capsys.readouterr().out


def test_the_version_is_that_of_the_ros_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert capsys.readouterr().out == f"vla-ros {version}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspect", "/nowhere"], "/nowhere does not exist"),
        (["bench", "--params-file", "/nowhere.yaml"], "Cannot read the parameter file"),
        (["bench", "-p", "precision=float32"], "Write name:=value"),
        (["demo", "--switching", "--episodes", "9"], "--episodes has no effect with --switching"),
        (["setup-directml", Path(__file__).parent], "not a virtual environment"),
    ],
)
def test_a_mistake_is_one_line(arguments, words):
    result = run_command(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert words in result.stderr


def test_a_node_with_an_unreadable_parameter_file(graph):
    process = graph.vla_ros("node", "--params-file", "/nowhere.yaml")
    assert process.popen.wait(60) == 1
    assert "/nowhere.yaml" in process.log
    assert "Traceback" not in process.log


def test_inspect(packs, capsys):
    assert main(["inspect", packs.settings("pi0/tiny_relative")["checkpoint"]]) == 0
    report = capsys.readouterr().out
    for words in (
        "pi0",
        "images.top",
        "14 values",
        "50 x 14",
        "columns 0, 1, 2, 3, 4, 5, 7,",
        "MEAN_STD",
        "GiB",
        "control rate",
    ):
        assert words in report
    assert main(["inspect", "--json", "--sha256", *overrides(packs.settings("openvla/tiny"))]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (
        report["family"],
        report["state_width"],
        report["action_width"],
        len(report["sha256"]),
    ) == ("openvla", 0, 7, 64)


def test_inspect_lists_the_keys_to_choose_from_and_needs_no_torch(packs):
    script = "import sys; from vla_ros.cli.main import main; main(sys.argv[1:])"
    script += "; assert 'torch' not in sys.modules"
    command = [
        sys.executable,
        "-c",
        script,
        "inspect",
        packs.settings("openvla/tiny")["checkpoint"],
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "bridge_orig, libero_spatial" in result.stdout + result.stderr


def test_inspect_describes_a_checkpoint_that_still_needs_parameters(cli, variant):
    pack = variant("internvla_a1/tiny")
    pack.edit(
        "stats.json", lambda stats: stats.update(mine=stats["aloha"], other=stats.pop("aloha"))
    )
    checkpoint = pack.settings()["checkpoint"]
    report = json.loads(cli("inspect", checkpoint, "--json").out)
    assert (report["state_width"], report["action_mode"]) == (14, "unknown")
    assert list(report["unset"]) == ["stats_key", "delta_mask"]
    outcome = cli("inspect", checkpoint)
    assert (outcome.code, outcome.out.count("must be set")) == (0, 2)
    assert cli("inspect", checkpoint, "-p", "stats_key:=none").code == 1


def test_inspect_describes_what_needs_the_library_or_an_opt_in(cli, variant):
    pack = variant("smolvla/tiny")
    pack.edit("policy_preprocessor.json", lambda it: it["steps"].append({"class": "lab.Crop"}))
    report = json.loads(cli("inspect", pack.settings()["checkpoint"], "--json").out)
    assert (report["family"], report["state_width"]) == ("smolvla", 6)
    assert list(report["unset"]) == ["engine", "trust_remote_code"]


def test_verify_needs_two_engines(cli, packs, variant):
    pack = variant("act/tiny")
    pack.edit("config.json", lambda config: config.update(type="vqbet", action_chunk_size=5))
    assert "nothing to compare" in cli("verify", pack.settings()["checkpoint"]).err
    assert "cannot run openvla" in cli("verify", packs.settings("openvla/tiny")["checkpoint"]).err


def test_bench_encodes_fresh_frames_in_every_run(packs):
    result = run_command(
        "bench",
        "--runs",
        2,
        "--json",
        *overrides(packs.settings(LIGHT, placement="cpu+cpu")),
    )
    report = json.loads(result.stdout)
    stages = {"vision", "prefix", "cosmos", "cosmos_overlap", "middle", "denoise", "total"}
    assert all(report["stages"][stage]["min"] > 0 for stage in stages)
    assert (report["placement"], report["peak_bytes"] > 10**8, report["load_seconds"] > 0) == (
        "cpu+cpu",
        True,
        True,
    )


@pytest.mark.parametrize("fault", ["", "segfault"])
def test_doctor(tmp_path, fault):
    result = run_command(
        "doctor", "--json", "-p", f"cosmos_python:={with_directml(tmp_path, fault)}"
    )
    report = json.loads(result.stdout)
    findings = {finding["subject"]: finding for finding in report["findings"]}
    assert findings["ROS"]["ok"]
    assert {"cpu", "cpu+cpu"} <= set(report["placements"])
    assert ("cpu+directml:1" in report["placements"]) == findings["DirectML"]["ok"] == (not fault)
    assert ("signal 11" if fault else "1: AMD Radeon") in findings["DirectML"]["detail"]


@pytest.mark.parametrize(("precision", "status"), [("auto", 0), ("int8", 1)])
def test_doctor_finds_that_onnx_runtime_is_missing(tmp_path, precision, status):
    without = {"PYTHONPATH": ROOT / "test/support/absent_modules", "ABSENT_MODULES": "onnxruntime"}
    python = wrapper(tmp_path / "python", sys.executable, **without)
    result = run_command("doctor", "--json", *overrides({"python": python, "precision": precision}))
    found = {each["subject"].strip(): each["ok"] for each in json.loads(result.stdout)["findings"]}
    assert (found["onnx"], found["onnxruntime"], result.returncode) == (True, False, status)


@pytest.mark.parametrize(
    ("name", "requirement", "parameter"),
    [("directml", "torch-directml==", "cosmos_python"), ("lerobot", "lerobot[", "python")],
)
def test_a_setup_command_gives_pip_its_requirements(tmp_path, name, requirement, parameter):
    """The stand-in for Python copies itself into the venv, and prints the file that pip gets."""
    (python := tmp_path / "python").write_text(
        '#!/bin/sh\ncase "$2" in venv) mkdir -p "$3/bin"; cp "$0" "$3/bin";; pip) cat "$5";; esac'
    )
    python.chmod(0o755)
    result = run_command(f"setup-{name}", tmp_path / "é b", "--python", python)
    assert result.returncode == 0, result.stderr
    assert requirement in result.stdout
    assert f"`{parameter}: {tmp_path}/é b/bin/python" in result.stdout


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", reach.CHECKPOINT]])
def test_a_closed_pipe_ends_a_command_quietly(arguments, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        command = [sys.executable, "-m", "vla_ros", *arguments]
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_logged_error_is_not_called_a_warning():
    script = "import logging; from vla_ros.cli.main import main; main(['inspect', '/nowhere'])"
    script += "; logging.warning('slow'); logging.error('gone')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.splitlines()[1:] == ["warning: slow", "error: gone"]
