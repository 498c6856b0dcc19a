"""Match a data set's columns and cameras to a policy's, and complete the parameters from it."""

from collections.abc import Sequence
from dataclasses import replace

from vla_ros.checks.agreement import actions_follow_state, is_same_rate
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import PolicyInfo, matching_cameras, short_camera_name
from vla_ros.recordings.dataset_meta import DatasetMeta, Feature
from vla_ros.robot.column_builder import END_EFFECTOR_DELTA
from vla_ros.robot.columns import JOINT, Source, is_gripper_name
from vla_ros.settings.node import ActionSettings, PolicyNodeSettings


class DatasetFit:
    """Completes `settings` from a data set. Those that contradict it give `warnings`.

    `state_columns` and `action_columns` are the data set's column for each of `joints` and
    `action_names`. `cameras` has its key for each camera of the policy.
    """

    def __init__(self, meta: DatasetMeta, given: PolicyNodeSettings, info: PolicyInfo) -> None:
        self._meta, self._given, self._info = meta, given, info
        self.warnings: list[str] = []
        if given.control_rate and not is_same_rate(given.control_rate, meta.rate):
            self.warnings.append(
                f"`control_rate` is {given.control_rate:g}, but the data set has {meta.rate:g} "
                "frames per second. If the policy was trained on it, correct `control_rate`."
            )
        self.cameras = self._match_cameras()
        joints, self.state_columns = self._match_state()
        space = given.action_space or info.action_space
        space = space or ("joint_position" if _has_targets(meta) else "")
        names, self.action_columns = self._match_actions(joints, space)
        # A mobile base's wheels may have velocities beside an arm's positions.
        velocities = {
            name: ActionSettings(space="joint_velocity")
            for name in names
            if Source.named(name) == Source(JOINT, name.removesuffix(".vel"), "velocity")
        }
        self.settings = replace(
            given,
            control_rate=meta.rate,
            cameras=tuple(self.cameras),
            joints=joints,
            action_names=names,
            action_space=space,
            action={**velocities, **given.action},
            units=given.units or "radians",  # which converts nothing
        )

    def _match_state(self) -> tuple[tuple[str, ...], list[int]]:
        state, info = self._meta.state, self._info
        if self._given.joints and info.state_width:
            return self._given.joints, self._stated_columns("joints", self._given.joints, state)
        if len(info.action_names) == info.state_width and (
            found := _find(info.action_names, state)
        ):
            return tuple(state.names[column] for column in found), found
        return _all_columns(state, "state")

    def _match_actions(
        self, joints: tuple[str, ...], space: str
    ) -> tuple[tuple[str, ...], list[int]]:
        action, given, info = self._meta.action, self._given, self._info
        if names := given.action_names:
            return names, self._stated_columns("action_names", names, action)
        if space and space != END_EFFECTOR_DELTA and joints:
            if (found := _find(joints, action)) and len(joints) in (
                info.action_width,
                action.width,
            ):
                return joints, found
            shares_names = any(_find([name], action) for name in joints)
            if action.width == self._meta.state.width == len(joints) and not shares_names:
                return joints, self.state_columns
        if found := _find(info.action_names, action):
            return tuple(action.names[column] for column in found), found
        if not action.names and len(info.action_names) == action.width:
            return info.action_names, list(range(action.width))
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
        wanted, found = given.cameras or self._info.cameras, {}
        for name in wanted:
            topic = given.camera_settings(name).topic
            for word in (topic, name, short_camera_name(name), *topic.split("/")):
                if len(matches := matching_cameras(word, keys)) == 1:
                    found[name] = matches[0]
                    break
        unmatched = [name for name in wanted if name not in found]
        unused = [key for key in keys if key not in found.values()]
        fix = "Choose with `camera.NAME.topic:=KEY`."
        if not keys or (given.cameras and len(unmatched) > len(unused)):
            raise SettingsError(
                f"The data set has no camera for {listing(unmatched)}. Its cameras: "
                f"{listing(keys)}. Correct `cameras`. {fix}"
            )
        if unmatched and (given.cameras or not found):
            guessed = dict(zip(unmatched, unused, strict=False))
            pairs = listing(f"{key} as {name}" for name, key in guessed.items())
            self.warnings.append(f"Cameras have other names, so they go in order: {pairs}. {fix}")
            found |= guessed
        elif unmatched and unused:
            self.warnings.append(
                f"The policy's {listing(unmatched)} stays empty, and the data set's "
                f"{listing(unused)} is not used. {fix}"
            )
        return {name: found[name] for name in wanted if name in found}


def _find(names: Sequence[str], feature: Feature) -> list[int]:
    """Return the column of each name, with or without `.pos`, or [] unless all are there."""
    known = [name.removesuffix(".pos") for name in feature.names]
    bare = [name.removesuffix(".pos") for name in names]
    return [known.index(name) for name in bare] if {*bare} <= {*known} else []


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
    return bool(actions_follow_state(*known).all())
