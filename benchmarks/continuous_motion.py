"""How fast a full-size policy can drive the simulated arm without a pause or a watchdog's FAULT.

    python benchmarks/continuous_motion.py [--family smolvla --precision int8 --speed-scales 0.2]

Two cameras send 640x480 frames at 30 Hz. The nodes have their default threads, pacing and
watchdogs. The weights are seeded, and their statistics keep the arm near its home: the timing is
real, and the motion means nothing.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import cv2
import full_size
import numpy as np
import yaml
from diagnostic_msgs.msg import DiagnosticArray

from vla_ros.core.observation import Array
from vla_ros.demo import cameras, reach
from vla_ros.demo.ros import robot as simulated
from vla_ros.demo.ros.nodes import START_TIMEOUT, DemoNodes
from vla_ros.demo.seeded_weights import SUFFIX, materialize
from vla_ros.msg import ExecutorState
from vla_ros.ros.process import ros_context

_CONTROL_RATE = 30.0
_SPREAD_DEGREES = 3.0
_SETTLING_CHUNKS = 2  # the first is made for an arm at rest

Views = dict[str, Array]


def write_checkpoint(family: str, home: list[float], folder: Path) -> list[str]:
    """Write a checkpoint for the arm's two joints, and return the names of its first cameras."""
    template = folder / "template"
    shutil.copytree(full_size.ROOT / "benchmarks" / "packs" / family / "checkpoint", template)
    config = json.loads((template / "config.json").read_text())
    joints = config["output_features"]["action"]["shape"][0]
    config["input_features"]["observation.state"]["shape"] = [len(home)]
    config["output_features"]["action"]["shape"] = [len(home)]
    (template / "config.json").write_text(json.dumps(config))
    (manifest,) = template.glob(f"*{SUFFIX}")
    tensors = json.loads(manifest.read_text())
    for entry in tensors.values():
        entry[0] = [len(home) if side == joints else side for side in entry[0]]
    manifest.write_text(json.dumps(tensors))
    materialize(template, folder)

    of_joints = {"mean": home, "std": [_SPREAD_DEGREES] * len(home)}
    of_pixels = {"mean": [[[0.5]]] * 3, "std": [[[0.25]]] * 3}
    keys = [key for key in config["input_features"] if "images" in key]
    stats = {"observation.state": of_joints, "action": of_joints} | dict.fromkeys(keys, of_pixels)
    (folder / "stats.json").write_text(json.dumps(stats))
    return [key.rpartition(".")[2] for key in keys[:2]]


def write_robot(family: str, folder: Path, precision: str) -> Path:
    """Write the checkpoint and the parameter file, and return the latter."""
    document = yaml.safe_load(reach.PARAMETERS.read_text())
    parameters = document["/**"]["ros__parameters"]
    home = np.degrees(parameters["pose"]["home"]["position"]).tolist()
    names = write_checkpoint(family, home, folder)
    for name in ("threads", "joint_timeout", "heartbeat_timeout", "task_topic"):
        del parameters[name]
    topics = dict(zip(names, parameters["camera"].values(), strict=True))
    parameters |= {"checkpoint": str(folder), "stats": str(folder / "stats.json")}
    parameters |= {"task": full_size.TASK, "precision": precision}
    parameters |= {"cameras": names, "camera": topics, "control_rate": _CONTROL_RATE}
    if (folder / "tokenizer.json").exists():
        parameters["tokenizer"] = str(folder)
    (folder / "robot.yaml").write_text(yaml.safe_dump(document))
    return folder / "robot.yaml"


def render_large(*scene: Array, render: Callable[..., Views] = cameras.render) -> Views:
    views = render(*scene).items()
    return {name: cv2.resize(it, (640, 480), interpolation=cv2.INTER_NEAREST) for name, it in views}


def drive(parameters: Path, speed_scale: float, seconds: float) -> str:
    states: list[ExecutorState] = []
    latencies: list[float] = []

    def note(message: DiagnosticArray) -> None:
        values = (each for status in message.status for each in status.values)
        latencies.extend(float(each.value) / 1e3 for each in values if each.key == "total_ms")

    def has_settled() -> bool:
        return len({state.received_sequence for state in states}) > _SETTLING_CHUNKS

    with ros_context() as interrupted:
        robot, overrides = simulated.SimulatedRobot(0), [f"speed_scale:={speed_scale}"]
        robot.create_subscription(ExecutorState, "vla_executor/state", states.append, 100)
        robot.create_subscription(DiagnosticArray, "/diagnostics", note, 10)
        with DemoNodes(robot, interrupted, ["node", "executor"], parameters, overrides) as nodes:
            nodes.spin_until(has_settled, "the first chunks", START_TIMEOUT)
            first, end = len(states), time.monotonic() + seconds
            latencies.clear()
            nodes.spin_until(lambda: time.monotonic() > end, "the end")
    faults = {state.reason for state in states if state.mode == ExecutorState.FAULT}
    playing = np.array([state.mode == ExecutorState.PLAYING for state in states[first:]])
    return (
        f"playing {playing.mean():.1%} of the time, {np.sum(playing[:-1] & ~playing[1:])} pauses "
        f"in {states[-1].received_sequence - states[first].received_sequence} chunks of "
        f"{statistics.median(latencies):.2f} s ({min(latencies):.2f} to {max(latencies):.2f}), "
        f"faults: {'; '.join(faults) or 'none'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=["act", "smolvla"], default="act")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--speed-scales", nargs="+", type=float, default=[1.0])
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    os.environ.update(ROS_DOMAIN_ID="18", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = str(full_size.ROOT / "config" / "large_shm.xml")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(cameras, "render", render_large),
        mock.patch.object(simulated, "_CAMERA_RATE", _CONTROL_RATE),
    ):
        parameters = write_robot(arguments.family, Path(folder), arguments.precision)
        for scale in arguments.speed_scales:
            print(f"speed_scale {scale}: {drive(parameters, scale, arguments.seconds)}", flush=True)


if __name__ == "__main__":
    main()
