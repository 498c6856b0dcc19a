"""What a restart or a switch must get right, beside loading."""

import dataclasses
import json
import os
import subprocess
import sys
import weakref
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from support.commands import overrides
from support.interpreters import wrapper
from support.packs import describe
from support.robots import picture, robot_parameters
from support.waiting import wait_until
from vla_ros import VlaError
from vla_ros.core.errors import NotEnoughMemoryError
from vla_ros.ipc.child import Child
from vla_ros.ipc.service import _explain
from vla_ros.pipeline.pipeline import Pipeline
from vla_ros.robot.robot import Robot
from vla_ros.runtime import base_policy
from vla_ros.runtime.supervisor import Supervisor
from vla_ros.runtime.worker_policy import WorkerPolicy
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.worker.policy_service import extend_timeout_on_compile


@pytest.fixture
def weightless(monkeypatch):
    """Real workers, which read the checkpoint but neither load nor run it."""
    warm_ups, shortages = [], {}

    def load(self):
        if memory := shortages.get(self._settings.placement):
            raise _explain(RuntimeError(f"{memory} out of memory"))
        self.placement, self.precision = self._settings.placement, "float32"
        self.device = self.cosmos_device = ""

    monkeypatch.setattr(WorkerPolicy, "load", load)
    monkeypatch.setattr(WorkerPolicy, "warm_up", lambda self, *given: warm_ups.append(given))
    started = []

    def start(parameters):
        settings = build_settings(PolicyNodeSettings, parameters)
        started.append(supervisor := Supervisor(settings.policy, settings.cameras, settings.task))
        supervisor.start(lambda info: None, lambda: False)
        supervisor.warm_ups, supervisor.shortages = warm_ups, shortages
        return supervisor

    yield start
    for supervisor in started:
        supervisor.close()


def poll_until(supervisor, condition):
    wait_until(lambda: (supervisor.poll(), condition())[1], "the supervisor", 60)


def pipeline_of(parameters, supervisor):
    return Pipeline(
        build_settings(PolicyNodeSettings, parameters),
        Robot.from_parameters(parameters),
        supervisor,
    )


def switch(supervisor, placement):
    supervisor.switch(dataclasses.replace(supervisor.wanted, placement=placement))
    poll_until(supervisor, lambda: supervisor.policy and not supervisor.switching)


def test_they_warm_up_with_the_task_and_cameras_of_now(weightless, packs):
    parameters = robot_parameters(packs)
    supervisor = weightless(parameters)
    more = {**parameters, "camera.front.topic": "/front"}
    pipeline_of(more, supervisor).set_task("a newer task", 0)
    switch(supervisor, "cuda")
    assert supervisor.warm_ups == [
        (("wrist",), "lift the cup"),
        (("wrist", "front"), "a newer task"),
    ]


def test_the_states_of_a_switch_and_a_crash(weightless, packs):
    supervisor = weightless(packs.settings("pi05/tiny"))
    running = supervisor.wanted

    def state():
        return "policy" if supervisor.policy else "none", supervisor.switching

    assert state() == ("policy", False)
    supervisor.switch(dataclasses.replace(running, placement="cuda"))
    assert state() == ("policy", True)
    supervisor.switch(running)
    assert state() == ("policy", False)
    psutil.Process(supervisor.policy.pid).kill()
    poll_until(supervisor, lambda: not supervisor.policy)
    assert state() == ("none", False)
    supervisor.switch(dataclasses.replace(running, placement="cuda"))
    supervisor.switch(running)
    assert state() == ("none", False)
    poll_until(supervisor, lambda: supervisor.policy)
    assert (state(), supervisor.fault) == (("policy", False), "")
    supervisor.close()
    assert (supervisor.poll(), state()) == (None, ("none", False))


def test_they_refuse_weights_that_were_replaced(weightless, variant):
    settings = variant("pi05/tiny").settings()
    supervisor = weightless(settings)
    with Path(settings["checkpoint"], "model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"1234")
    switch(supervisor, "cuda")
    assert "stays. The checkpoint has changed on disk: it differs in weights" in supervisor.fault
    psutil.Process(supervisor.policy.pid).kill()
    poll_until(supervisor, lambda: not supervisor.policy)
    poll_until(supervisor, lambda: "has changed on disk" in supervisor.fault)


def test_reading_the_checkpoint_again_has_a_deadline(weightless, packs, tmp_path):
    python = wrapper(tmp_path / "python", sys.executable)
    supervisor = weightless(packs.settings("pi05/tiny", python=python, load_timeout=0.1))
    Path(python).write_text("#!/bin/sh\nexec sleep 100\n")
    switch(supervisor, "cuda")
    assert "hung: it gave no answer in 0.1 s" in supervisor.fault


@pytest.mark.parametrize(
    ("running", "wanted", "memory", "makes_room"),
    [
        ("cpu", "cuda", "CUDA", False),
        ("cuda", "cpu", "host", False),
        ("cuda:1", "cuda", "CUDA", False),
        ("cuda:0", "auto", "CUDA", True),
        ("cpu", "cuda", "host", True),
    ],
)
def test_room_is_made_only_where_it_ran_out(weightless, packs, running, wanted, memory, makes_room):
    supervisor = weightless(packs.settings("pi05/tiny", placement=running))
    first, supervisor.shortages[wanted] = supervisor.policy, memory
    switch(supervisor, wanted)
    assert (supervisor.policy is not first) == makes_room


def test_a_workers_error_says_which_memory_ran_out(tmp_path, monkeypatch):
    (tmp_path / "full.py").write_text(
        "class Service:\n    def load(self):\n        raise RuntimeError('CUDA out of memory.')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    with closing(Child("full", "worker")) as child, pytest.raises(NotEnoughMemoryError) as raised:
        child.call("load", 60)
    assert raised.value.memory == "cuda"


def test_with_compile_a_hang_is_noticed_as_soon_as_without(packs, monkeypatch):
    monkeypatch.setattr(base_policy, "_MIN_TIMEOUT", 0.2)
    settings = build_settings(
        PolicyNodeSettings, packs.settings("pi05/tiny", compile=True, load_timeout=20)
    )
    with WorkerPolicy(settings.policy) as policy:
        with monkeypatch.context() as patch:
            patch.setattr(policy, "_call", lambda *_, **__: {"warnings": [], "seconds": 0.01})
            policy.warm_up()
        psutil.Process(policy.pid).suspend()
        with pytest.raises(VlaError, match=r"no answer in 0.2 s"):
            policy.peak_memory()


def test_compiling_is_no_hang(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), os.pathsep)
    with closing(Child("support.compiling_service", "worker", extended_timeout=100)) as child:
        child.call("start", 100)
        assert child.call("run", 100, length=1) == 2
        assert child.call("run", 1.0, length=2) == 4
        with pytest.raises(VlaError, match="hung"):
            child.call("run", 0.2, length=2, delay=5)


def test_a_torch_without_the_private_hook_gives_a_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._dynamo.callback", None)
    (warning,) = extend_timeout_on_compile()
    assert "`inference_timeout`" in warning


def command(*words, before="", **environment):
    script = f"import sys; {before}\nfrom vla_ros.cli.main import main; sys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", script, *words],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )


def test_inspect_leaves_the_reading_to_the_interpreter_that_python_names(packs):
    settings = packs.settings("pi05/tiny", python=sys.executable)
    without = "sys.modules['safetensors'] = sys.modules['huggingface_hub'] = None"
    result = command("inspect", "--json", "--sha256", *overrides(settings), before=without)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["sha256"] == describe(settings).tensors.sha256()


def test_commands_print_what_an_ascii_terminal_cannot_show(packs):
    settings = packs.settings("pi05/tiny", tokenizer="/models/杯子")
    result = command("inspect", *overrides(settings), PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stderr) == (0, "")
    assert r"/models/\u676f\u5b50" in result.stdout


def test_a_closed_pipeline_keeps_no_frames(weightless, packs):
    pytest.importorskip("sensor_msgs")
    from support import messages

    parameters = robot_parameters(packs)
    pipeline = pipeline_of(parameters, weightless(parameters))
    frame = messages.image(picture(0))
    pixels = weakref.ref(frame.data)
    pipeline.feed("/wrist/image_raw", frame, messages.START)
    del frame
    assert pixels() is not None
    pipeline.close()
    assert pixels() is None


def test_another_model_needs_a_check_and_is_then_the_one_to_find(weightless, packs):
    parameters = robot_parameters(packs)
    supervisor = weightless(parameters)
    pipeline = pipeline_of(parameters, supervisor)
    other = dataclasses.replace(supervisor.wanted, **packs.settings("internvla_a1/tiny"))
    supervisor.switch(other)  # without a check, as a server would
    poll_until(supervisor, lambda: not supervisor.switching)
    assert "it differs in family" in supervisor.fault
    assert pipeline.policy_status().values["checkpoint"] == parameters["checkpoint"]

    supervisor.cameras, checked = ["image0"], []
    supervisor.switch(other, checked.append)
    poll_until(supervisor, lambda: not supervisor.switching)
    assert (checked, supervisor.info.history) == ([supervisor.info], 2)
    switch(supervisor, "cuda")
    assert (supervisor.fault, supervisor.policy.placement) == ("", "cuda")
