"""The topics that a trial's bag holds."""

from collections.abc import Mapping
from typing import Any

from vla_ros.executor.validation import output_kind, watched_columns
from vla_ros.robot.columns import Column, Source
from vla_ros.robot.robot import Robot
from vla_ros.sensing.state import StateReader
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings


def recorded_topics(parameters: Mapping[str, Any], executor_node: str) -> list[str]:
    """Return the sensors' topics, the commands' topics, and those on which both nodes report."""
    policy = PolicyNodeSettings.from_parameters(parameters)
    executor = build_settings(ExecutorSettings, parameters)
    robot = Robot.from_settings(executor)
    node = executor.policy_node.rstrip("/")
    topics = [policy.camera_settings(name).topic for name in policy.cameras]
    state = [Column(name, (source := Source.named(name)).space, source) for name in policy.joints]
    topics += StateReader([*state, *watched_columns(robot)], policy).topics
    topics += [f"{node}/action_chunk", f"{node}/heartbeat", "/diagnostics"]
    topics += [f"{executor_node.rstrip('/')}/state"]
    for name, output in executor.output.items():
        if "/msg/" in (output_kind(name, robot).interface_for(output) or ""):
            topics.append(output.topic)
    return topics
