"""One module per kind of controller, and the table of them."""

from vla_ros.core.plugins import registered
from vla_ros.executor.outputs import (
    gripper,
    gripper_action,
    ignore,
    joint_state,
    mobile_base,
    pose,
    position,
    trajectory,
    twist,
    velocity,
)
from vla_ros.executor.outputs.output import OutputKind

BUILT_IN_KINDS = (
    trajectory.KIND,
    position.KIND,
    joint_state.KIND,
    velocity.KIND,
    twist.KIND,
    pose.KIND,
    mobile_base.KIND,
    gripper.KIND,
    gripper_action.KIND,
    ignore.KIND,
)


def output_kinds() -> dict[str, OutputKind]:
    """Ours and those in the entry point group `vla_ros.outputs`, by `output.NAME.type`."""
    kinds = (*registered("vla_ros.outputs").values(), *BUILT_IN_KINDS)
    return {kind.name: kind for kind in kinds}
