"""Compare the grippers' outputs with their actions in the training data."""

from collections.abc import Iterator, Mapping

from vla_ros.checks.training import Distribution, Training
from vla_ros.core.chunk import Space
from vla_ros.core.finding import Finding
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.settings.executor import OutputSettings


def gripper_findings(
    outputs: Mapping[str, OutputSettings], layout: ChunkLayout, training: Training
) -> Iterator[Finding]:
    if layout.gaps or not training.action:
        return
    action = training.action.in_ros_units(layout.actions)
    yield from _unreached_thresholds(outputs, layout, action)
    if training.state:
        yield from _other_units(outputs, layout, action, training.state.in_ros_units(layout.state))


def _unreached_thresholds(
    outputs: Mapping[str, OutputSettings], layout: ChunkLayout, action: Distribution
) -> Iterator[Finding]:
    """A gripper switches only if the policy's actions reach both sides of its band."""
    for name, output in outputs.items():
        if output.threshold is None or output.joints[0] not in layout.names:
            continue
        index, half = layout.names.index(output.joints[0]), (output.hysteresis or 0) / 2
        slack = 0 if action.has_extremes else action.deviation[index]
        low, high = action.low[index] - slack, action.high[index] + slack
        is_reached = low < output.threshold - half and output.threshold + half < high
        if not is_reached and action.deviation[index] > 1e-6 and not layout.is_delta[index]:
            yield Finding.error(
                "executor",
                f"{output.joints[0]} would never switch: in ROS units its actions ran from "
                f"{low:.3g} to {high:.3g} in training, and `output.{name}.threshold` is "
                f"{output.threshold:g} ± {half:g}. Correct that, or the column's `scale`.",
            )


def _other_units(
    outputs: Mapping[str, OutputSettings],
    layout: ChunkLayout,
    action: Distribution,
    state: Distribution,
) -> Iterator[Finding]:
    """Without a threshold, a gripper's actions are played as its positions."""
    measured = {column.source: index for index, column in enumerate(layout.state)}
    played = {name for each in outputs.values() if each.threshold is None for name in each.joints}
    for index, column in enumerate(layout.actions):
        is_played = column.name in played and not layout.is_delta[index]
        if column.space != Space.GRIPPER or not is_played or column.source not in measured:
            continue
        low, high = state.low[measured[column.source]], state.high[measured[column.source]]
        spans = high - low, action.high[index] - action.low[index]
        if 0 < 4 * min(spans) < max(spans):
            yield Finding.warning(
                "executor",
                f"In ROS units, the actions for {column.name} ran from {action.low[index]:.3g} "
                f"to {action.high[index]:.3g} in training, but its state from {low:.3g} to "
                f"{high:.3g}. Set `action.{column.name}.scale`, or use a `gripper` output.",
            )
