"""The topics that a trial's bag holds."""

from collections.abc import Sequence
from dataclasses import dataclass

from vla_ros.executor.validation import output_kind, watched_columns
from vla_ros.robot.robot import Robot
from vla_ros.robot.sensors import Sensors
from vla_ros.settings.executor import ExecutorSettings


@dataclass(frozen=True)
class RecordedTopics:
    """Their names are as the parameters give them, and not yet resolved."""

    sensors: Sequence[str]
    commands: Sequence[str]
    """Those of the outputs, on which a person may publish too, and any others that were named."""
    reports: Sequence[str]
    """What both nodes say, if they run."""
    standing: Sequence[str]
    """Their last message holds until the next, so each bag begins with it."""
    task: str
    executor_state: str


def recorded_topics(
    robot: Robot, settings: ExecutorSettings, executor_node: str, actions: Sequence[str] = ()
) -> RecordedTopics:
    """`actions` are more topics with commands, such as a leader arm's."""
    policy, state = settings.policy_node.rstrip("/"), f"{executor_node.rstrip('/')}/state"
    sensors = [camera.topic for camera in robot.cameras.values()]
    sensors += Sensors(robot, [*robot.state, *watched_columns(robot)]).topics
    sensors += filter(None, [robot.environment_state_topic])
    outputs = [
        output.topic
        for name, output in robot.outputs.items()
        if "/msg/" in (output_kind(name, robot).interface_for(output) or "")
    ]
    task = robot.task_topic
    return RecordedTopics(
        sensors=sensors,
        commands=[*outputs, *actions],
        reports=[f"{policy}/action_chunk", f"{policy}/heartbeat", "/diagnostics", state],
        standing=["robot_description", *filter(None, [settings.takeover_topic])],
        task=policy + task[1:] if task.startswith("~") else task,
        executor_state=state,
    )
