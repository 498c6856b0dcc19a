"""A Gymnasium environment with LeRobot's observation layout, seen as a robot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.observation import Array
from vla_ros.robot.joints import Joint

_ONLY_CAMERA = "image"  # as LeRobot names it


class Step(NamedTuple):
    """What one control step has achieved."""

    reward: float
    success: bool
    ended: bool


class Simulator:
    """Serves any environment that observes `agent_pos`, and `pixels` or `environment_state`.

    All values are in the environment's own units, which are those of its policies. An adapter is
    a subclass that knows more: the robot's joints, or how to render only on demand.
    """

    joints: tuple[Joint, ...] = ()
    """The joints of `agent_pos` and of an action, with their limits in ROS units, if known."""
    scale = 1.0
    """The environment's units per radian or metre."""

    def __init__(self, environment: Any) -> None:
        """`environment` is the result of `make`."""
        self.environment = environment
        self.rate = float(environment.metadata.get("render_fps", 0))
        """Control steps per second; 0 if the environment does not say."""
        self.max_steps: int = environment.spec.max_episode_steps or 0
        """The length of an episode; 0 if the environment ends it by itself."""
        self.action_width = int(np.prod(environment.action_space.shape))
        self._observation: Mapping[str, Any] = {}

    @classmethod
    def make(cls, name: str, options: Mapping[str, Any]) -> "Simulator":
        """Build the registered environment `name`, with these keyword arguments."""
        import gymnasium

        return cls(gymnasium.make(name, disable_env_checker=True, **options))

    @property
    def cameras(self) -> tuple[str, ...]:
        """The names of the cameras. Call `reset` first."""
        return tuple(self._pictures())

    def reset(self, seed: int) -> None:
        self._observation = self.environment.reset(seed=seed)[0]
        if not isinstance(self._observation, Mapping) or "agent_pos" not in self._observation:
            found = listing(self._observation) if isinstance(self._observation, Mapping) else ""
            raise SettingsError(
                f"{self.environment.spec.id} observes {found or 'a plain array'}, but not "
                "`agent_pos`. Choose an observation type with it in `options`, as in "
                "`options: [obs_type=pixels_agent_pos]`."
            )

    def step(self, action: Array) -> Step:
        """Apply one row of actions, float32 [action_width], for one control step."""
        self._observation, reward, terminated, truncated, info = self.environment.step(action)
        ended = terminated or (truncated and not self.max_steps)  # the caller counts the steps
        return Step(float(reward), bool(info.get("is_success")), bool(ended))

    def state(self) -> Array:
        """Return `agent_pos`, as [width]."""
        return np.asarray(self._observation["agent_pos"], np.float64)

    def environment_state(self) -> Array:
        """Return what is known of the objects, as [width]. It may be empty."""
        return np.asarray(self._observation.get("environment_state", ()), np.float64)

    def picture(self, camera: str) -> Array:
        """Return a camera's present frame, RGB uint8 [H, W, 3]."""
        return self._pictures()[camera]

    def appearance(self) -> bytes | None:
        """Return a key that stays equal while the pictures would, if rendering them is costly."""
        return None

    def view(self) -> Array | None:
        """Return a frame of the scene for a film, RGB uint8 [H, W, 3], if it can be drawn."""
        if self.environment.render_mode == "rgb_array":
            return self.environment.render()
        return next(iter(self._pictures().values()), None)

    def close(self) -> None:
        self.environment.close()

    def _pictures(self) -> Mapping[str, Array]:
        pixels = self._observation.get("pixels", {})
        return pixels if isinstance(pixels, Mapping) else {_ONLY_CAMERA: pixels}
