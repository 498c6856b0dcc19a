"""After a fault, bring the command of a blocked joint slowly back to it, so it stops pushing."""

import logging

import numpy as np

from vla_ros.core.errors import listing
from vla_ros.core.observation import Array
from vla_ros.executor.joint_group import JointGroup
from vla_ros.executor.joint_history import NOISE
from vla_ros.executor.motion import Reference
from vla_ros.settings.executor import ExecutorSettings

# In multiples of `max_following_error`.
_PUSHING, _FURTHEST = 0.2, 2.0

logger = logging.getLogger(__name__)


class Relief:
    """A reference that leads the `blocked` joints to `goal`. Arrays have one value per joint."""

    def __init__(self, group: JointGroup, blocked: Array, goal: Array, speed: Array) -> None:
        self.goal, self._speed = goal, speed
        self._group, self._blocked, self._measured = group, blocked, group.measured

    def moved_joints(self) -> list[str]:
        """The joints that have moved since, and so are not blocked where we thought."""
        moved = self._group.distances(self._group.measured, self._measured) > 2 * NOISE
        return _names(self._group, moved & self._blocked)

    def __call__(self, times: Array) -> Reference:
        positions = np.tile(self.goal, (len(times), 1))
        return Reference(positions, np.zeros_like(positions), self.goal, self.goal, self._speed)


def plan_relief(
    group: JointGroup,
    settings: ExecutorSettings,
    *,
    command: Array,
    commanded_range: tuple[Array, Array],
    since: float,
    speed_scale: float,
) -> Relief | None:
    """Return a relief if a joint is beyond `max_following_error`, and its readings are sound.

    They must have been continuous from the steady time `since`, and must now be still. The goal
    stays within the positions that have been commanded, so a wrong reading leads nowhere new.
    """
    errors = group.distances(command, group.measured) / settings.max_following_error
    if errors.max() <= 1:
        return None
    blocked = errors > _PUSHING
    names = listing(_names(group, blocked))
    believable = [each.jumped_at < since and each.is_still for each in group.histories]
    if not settings.relief_speed or not np.all(believable, where=blocked):
        cause = "its state has jumped or is moving" if settings.relief_speed else "relief is off"
        logger.warning(f"The command stays away from the state of {names}, because {cause}.")
        return None
    furthest = _FURTHEST * settings.max_following_error
    way = np.clip(group.differences(group.measured, command), -furthest, furthest)
    goal = command + way * group.units
    goal = np.where(blocked, np.clip(goal, *commanded_range), command)
    speed = np.minimum(group.limits.velocity, settings.relief_speed * group.units) * speed_scale
    logger.warning(
        f"{names} seems blocked. Its command slowly backs off, by up to "
        f"{np.abs(goal - command).max():.3f}. Disable the executor to stop that."
    )
    return Relief(group, blocked, goal, speed)


def _names(group: JointGroup, chosen: Array) -> list[str]:
    return [joint.name for joint, is_chosen in zip(group.joints, chosen, strict=True) if is_chosen]
