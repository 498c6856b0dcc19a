"""Validate a checkpoint that is to replace the running one."""

from collections.abc import Collection
from dataclasses import replace

from vla_ros.checks.training_monitor import TrainingMonitor
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.policy_info import REPLACED_STATISTICS, PolicyInfo, part_hashes
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.settings.policy import PolicySettings


def check_same_robot(
    running: ChunkLayout, settings: PolicySettings, ignored: Collection[str], info: PolicyInfo
) -> None:
    """Raise unless the new policy fits the robot's parameters as well as the running one does."""
    if settings.parsed_placement.is_remote:
        raise SettingsError(
            f"The server at {settings.placement} chooses its own checkpoint. Start it with the "
            "other one, or also set a local `placement`."
        )
    layout = ChunkLayout(running.robot, info)
    if running.control_ready and layout.gaps:
        raise SettingsError(f"Its chunks would not be control_ready: {'; '.join(layout.gaps)}.")
    contradictions = TrainingMonitor(layout, info, ignored).contradictions
    if running.control_ready and contradictions:
        raise SettingsError(f"Its chunks would not be control_ready. {contradictions[0]}")
    if layout.environment_width != running.environment_width:
        raise SettingsError(
            f"Its environment state has {layout.environment_width} values, and the running "
            f"policy's {running.environment_width}. Deactivate the node to load it."
        )
    for what, before, after in (
        ("state", running.state, layout.state),
        ("action", running.actions, layout.actions),
    ):
        old, new = (  # without the statistics, which are each checkpoint's own
            [replace(column, center=None, deviation=0.0) for column in columns]
            for columns in (before, after)
        )
        if old != new:
            changed = {each.name: None for each in (*old, *new) if (each in old) != (each in new)}
            raise SettingsError(
                f"Its {what} columns differ from the running policy's in "
                f"{listing(changed) if changed else 'their order'}. Deactivate the node to load it."
            )


def check_kept_statistics(running: PolicyInfo, stats: str, info: PolicyInfo) -> None:
    """Raise if `stats`, which was set for the running checkpoint, would replace a new one's own.

    That is right only if both bring the same, as the steps of one training run do.
    """
    old, new = (part_hashes(each).get(REPLACED_STATISTICS) for each in (running, info))
    if new and new != old:
        raise SettingsError(
            f"It has statistics of its own, but `stats` is still {stats}. Set `checkpoint` and "
            '`stats` in one request: to "" for its own, or to a file.'
        )
