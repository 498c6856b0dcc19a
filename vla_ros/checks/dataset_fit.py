"""Match a data set's columns and cameras to a policy's, and complete the robot from it."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from vla_ros.checks.agreement import are_targets, is_same_rate
from vla_ros.core.chunk import Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.dataset import Dataset
from vla_ros.recordings.dataset_meta import DatasetMeta, Feature
from vla_ros.recordings.dataset_topics import DatasetTopics
from vla_ros.recordings.opening import open_recording
from vla_ros.robot.camera_names import find_key, in_order, match_cameras
from vla_ros.robot.cameras import find_camera
from vla_ros.robot.column_builder import END_EFFECTOR_DELTA
from vla_ros.robot.columns import Source, is_gripper_name
from vla_ros.robot.recorded_names import RecordedName
from vla_ros.robot.robot import Robot
from vla_ros.settings.robot import ActionSettings


class DatasetFit:
    """Completes a `robot` from a data set. Parameters that contradict it give `warnings`.

    `state_columns` and `action_columns` are the data set's column for each of `joints` and
    `action_names`. `cameras` has its key for each camera of the policy. Without a checkpoint's
    `info`, the policy is taken to use all that the data set has.
    """

    def __init__(self, meta: DatasetMeta, given: Robot, info: PolicyInfo | None = None) -> None:
        self._meta, self._given, self._info = meta, given, info
        self._trained_names = info.action_names if info else ()
        self.warnings: list[str] = []
        if given.control_rate and not is_same_rate(given.control_rate, meta.rate):
            self.warnings.append(
                f"`control_rate` is {given.control_rate:g}, but the data set has {meta.rate:g} "
                "frames per second. If the policy was trained on it, correct `control_rate`."
            )
        self.cameras = self._match_cameras()
        joints, self.state_columns = self._match_state()
        space = given.action_space or (info.action_space if info else "")
        space = space or ("joint_position" if _has_targets(meta) else "")
        names, self.action_columns = self._match_actions(joints, space)
        # A mobile base's wheels may have velocities beside an arm's positions.
        velocities = {
            name: ActionSettings(space="joint_velocity")
            for name in names
            if Source.named(name).space == Space.JOINT_VELOCITY
        }
        unnamed = "environment_state" if info and info.environment_width else ""
        self.robot = replace(
            given,
            control_rate=meta.rate,
            camera_names=tuple(self.cameras),
            environment_state_topic=given.environment_state_topic or unnamed,
            state_names=joints,
            action_names=names,
            action_space=space,
            action_entries={**velocities, **given.action_entries},
            units=given.units or "radians",  # which converts nothing
        )

    def _match_state(self) -> tuple[tuple[str, ...], list[int]]:
        state, given, trained = self._meta.state, self._given.state_names, self._trained_names
        width = self._info.state_width if self._info else state.width
        if given and width:
            return given, self._stated_columns("joints", given, state)
        if len(trained) == width and (found := _find(trained, state)):
            return tuple(state.names[column] for column in found), found
        return _all_columns(state, "state")

    def _match_actions(
        self, joints: tuple[str, ...], space: str
    ) -> tuple[tuple[str, ...], list[int]]:
        action, trained = self._meta.action, self._trained_names
        widths = (action.width, self._info.action_width if self._info else 0)
        if names := self._given.action_names:
            return names, self._stated_columns("action_names", names, action)
        if space and space != END_EFFECTOR_DELTA and joints:
            if (found := _find(joints, action)) and len(joints) in widths:
                return joints, found
            shares_names = any(_find([name], action) for name in joints)
            if action.width == self._meta.state.width == len(joints) and not shares_names:
                return joints, self.state_columns
        if found := _find(trained, action):
            return tuple(action.names[column] for column in found), found
        if not action.names and len(trained) == action.width:
            return trained, list(range(action.width))
        return _all_columns(action, "action")

    def _stated_columns(self, parameter: str, names: Sequence[str], feature: Feature) -> list[int]:
        """Match by name where the data set has the same names, and otherwise by position."""
        if (found := _find(names, feature)) and found != sorted(found):
            self.warnings.append(
                f"`{parameter}` is in another order than the data set's {listing(feature.names)}. "
                "If the policy was trained on it, use that order."
            )
        if not found and len(names) != feature.width:
            raise SettingsError(
                f"`{parameter}` has {len(names)} names, but the data set has {feature.width} such "
                f"columns (their names: {listing(feature.names)}). Correct it, or leave it unset."
            )
        return found or list(range(feature.width))

    def _match_cameras(self) -> dict[str, str]:
        given, keys = self._given, self._meta.cameras
        wanted, found = given.camera_names or (self._info.cameras if self._info else keys), {}
        for name in wanted:
            topic = find_camera(name, given.camera_entries).topic
            alike = (find_key(word, keys) for word in (topic, name, *topic.split("/")))
            if key := next(filter(None, alike), None):
                found[name] = key
        unmatched = [name for name in wanted if name not in found]
        unused = [key for key in keys if key not in found.values()]
        fix = "Choose with `camera.NAME.topic:=KEY`."
        if (wanted and not keys) or (given.camera_names and len(unmatched) > len(unused)):
            raise SettingsError(
                f"The data set has no camera for {listing(unmatched)}. Its cameras: "
                f"{listing(keys)}. Correct `cameras`. {fix}"
            )
        if unmatched and (given.camera_names or not found):
            guessed = match_cameras(unmatched, unused, in_order)
            pairs = listing(f"{key} as {name}" for name, key in guessed.items())
            self.warnings.append(f"Cameras have other names, so they go in order: {pairs}. {fix}")
            found |= guessed
        elif unmatched and unused:
            self.warnings.append(
                f"The policy's {listing(unmatched)} stays empty, and the data set's "
                f"{listing(unused)} is not used. {fix}"
            )
        return {name: found[name] for name in wanted if name in found}


def open_as_topics(
    path: str | Path, robot: Robot, episodes: Container[int] | None = None
) -> Bag | DatasetTopics:
    """Open a recording as messages. A data set gives its first episode, or `episodes`."""
    recording = open_recording(path)
    try:
        if isinstance(recording, Dataset):
            return DatasetTopics(recording, DatasetFit(recording.meta, robot), episodes)
        recording.clips(episodes, ())  # refuses --episodes
        return recording
    except BaseException:
        recording.close()
        raise


def _find(names: Sequence[str], feature: Feature) -> list[int]:
    """Return the column of each name, however it is spelt, or [] unless all are there."""
    if {*names} <= {*feature.names}:
        return [feature.names.index(name) for name in names]
    known = [RecordedName.parse(name).column for name in feature.names]
    wanted = [RecordedName.parse(name).column for name in names]
    return [known.index(name) for name in wanted] if {*wanted} <= {*known} else []


def _all_columns(feature: Feature, prefix: str) -> tuple[tuple[str, ...], list[int]]:
    columns = list(range(feature.width))
    return feature.names or tuple(f"{prefix}_{column}" for column in columns), columns


def _has_targets(meta: DatasetMeta) -> bool:
    """Tell whether actions are targets for the state. Deltas often share its names too."""
    state, action = meta.state, meta.action
    pairs = [
        (found[0], n) for n, name in enumerate(action.names) if (found := _find([name], state))
    ]
    if not all({"mean", "std"} <= each.statistics.keys() for each in (state, action)):
        return bool(pairs)
    if not pairs and state.width == action.width:
        pairs = [(column, column) for column in range(state.width)]
        pairs = pairs[:-1] or pairs  # the last is usually a gripper's
    # A gripper's command may have a unit of its own.
    arm = [(i, n) for i, n in pairs if not (action.names and is_gripper_name(action.names[n]))]
    if not (pairs := arm or pairs):
        return False
    known = (
        each.statistics[key][list(columns)]
        for each, columns in zip((state, action), zip(*pairs, strict=True), strict=True)
        for key in ("mean", "std")
    )
    return are_targets(*known)
