"""The topics that a trial's bag holds."""

from vla_ros.executor.validation import output_kind, watched_columns
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors


def recorded_topics(robot: Robot, policy_node: str, executor_node: str) -> list[str]:
    """Return the sensors' topics, the commands' topics, and those on which both nodes report."""
    policy, executor = policy_node.rstrip("/"), executor_node.rstrip("/")
    topics = [camera.topic for camera in robot.cameras.values()]
    topics += Sensors(robot, [*robot.state, *watched_columns(robot)]).topics
    topics += filter(None, [robot.environment_state_topic])
    topics += [f"{policy}/action_chunk", f"{policy}/heartbeat", "/diagnostics", f"{executor}/state"]
    for name, output in robot.outputs.items():
        if "/msg/" in (output_kind(name, robot).interface_for(output) or ""):
            topics.append(output.topic)
    return topics
