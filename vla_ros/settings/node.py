"""The policy node's parameters."""

from dataclasses import dataclass

from vla_ros.core.input_limits import check_task
from vla_ros.settings.declaration import declarations, parameter
from vla_ros.settings.policy import PolicySettings
from vla_ros.settings.robot import ObservedRobotSettings


@dataclass(frozen=True)
class PolicyNodeSettings(ObservedRobotSettings, PolicySettings):
    """All parameters of the policy node: the robot's, the policy's and its own."""

    task: str = parameter("", "The language instruction.", live=True, check=check_task)
    allow_empty_task: bool = parameter(False, "Run on an empty task, which otherwise pauses.")
    inference_period: float = parameter(
        0.0,
        "Time between observations (s), if the policy is fast enough. 0: as many rows are played "
        "as in the policy's own loop.",
        limits=(0.0, 3600.0),
    )
    pacing: str = parameter(
        "auto",
        "continuous infers while the arm moves; stop_and_go waits until it stands still. auto "
        "chooses by latency.",
        choices=("auto", "continuous", "stop_and_go"),
    )
    real_time_chunking: str = parameter(
        "auto",
        "Guide each chunk toward the unplayed rows of the one before. auto: when an executor "
        "reports what it plays. always: also without one, timed by the clock.",
        choices=("auto", "always", "never"),
    )
    executor_node: str = parameter(
        "vla_executor", "Name of the executor, whose state paces inference."
    )
    rows_to_play: int = parameter(
        0,
        "Maximum number of a chunk's rows to publish, for a policy whose later rows must not be "
        "played. 0: all, or with stop-and-go pacing as many as the checkpoint suggests.",
        limits=(0, 100000),
    )
    ignore_checks: tuple[str, ...] = parameter(
        (),
        "Comparisons with the training data whose errors you accept.",
        choices=("names", "actions", "units", "limits", "state", "cameras", "rate"),
    )

    @property
    def policy(self) -> PolicySettings:
        values = {key: getattr(self, key) for key in declarations(PolicySettings)}
        if self.remote_keys in ("", "plain") and any(each.is_remote for each in self.placements):
            # Such a server does not tell its state's width, and may refuse any other.
            values["remote_state_width"] = self.remote_state_width or len(self.joints)
        return PolicySettings(**values)
