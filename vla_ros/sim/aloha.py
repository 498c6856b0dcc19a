"""gym-aloha's two ViperX arms in MuJoCo. It renders only the frames that are asked for."""

import math
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.observation import Array
from vla_ros.robot.joints import Joint
from vla_ros.sim.simulator import Simulator, Step

_SIDES = ("left", "right")
_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate")
JOINT_NAMES = tuple(f"{side}_{part}" for side in _SIDES for part in (*_ARM, "gripper"))
"""These are the names in LeRobot's ALOHA data sets."""

_MOTOR_SPEED = math.pi  # rad/s, in the ViperX 300's URDF
_GRIPPER_TURN = 2.11  # how far its motor turns from closed (0) to open (1), in radians
_HOLD_TIME = 0.5  # seconds
_DEFAULTS = {"obs_type": "pixels_agent_pos", "max_episode_steps": 400}  # as in LeRobot
_CAMERA, _FILM_CAMERA = "top", "angle"
_LARGEST_SIDE = 4096
_UNSEEN = 1e-4  # rad or m, which is far below a pixel
_NOT_RENDERED = {_CAMERA: np.zeros(0)}


class AlohaSimulator(Simulator):
    """Serves the cube transfer and the insertion. A gripper runs from 0 (closed) to 1 (open).

    Beside gym-aloha's own options it takes `shadows`. False turns shadows and anti-aliasing off,
    which makes rendering without a GPU ten times as fast.
    """

    def __init__(self, environment: Any, *, shadows: bool = True) -> None:
        super().__init__(environment)
        self._scene = environment.unwrapped
        self.physics = self._scene._env.physics
        """dm_control's handle on the MuJoCo model and its data."""
        task = self._scene._env.task
        # Its own observation renders three large views at every step.
        task.get_observation = lambda physics: {
            "qpos": task.get_qpos(physics),
            "images": _NOT_RENDERED,
        }
        scene, buffer = self._scene, self.physics.model.vis.global_
        buffer.offwidth = max(buffer.offwidth, scene.observation_width, scene.visualization_width)
        buffer.offheight = max(
            buffer.offheight, scene.observation_height, scene.visualization_height
        )
        if not shadows:
            self.physics.model.light_castshadow[:] = False
            self.physics.model.vis.quality.offsamples = 0
            self.physics.model.vis.quality.shadowsize = 0

        self.joints = tuple(map(self._joint, JOINT_NAMES))
        self._steps_held = 0

    @classmethod
    def make(cls, name: str, options: Mapping[str, Any]) -> "AlohaSimulator":
        import gym_aloha  # noqa: F401 (it registers the environments)
        import gymnasium

        options = _DEFAULTS | dict(options)
        if not isinstance(shadows := options.pop("shadows", True), bool):
            raise SettingsError(f"The option `shadows` must be true or false, not {shadows!r}.")
        if options["obs_type"] != _DEFAULTS["obs_type"]:
            raise SettingsError(f"{name} always observes pictures and joints. Remove `obs_type`.")
        for key, size in options.items():
            is_size = key.endswith(("_width", "_height"))
            if is_size and (type(size) is not int or not 0 < size <= _LARGEST_SIDE):
                raise SettingsError(f"The option `{key}` must be 1 to {_LARGEST_SIDE} pixels.")
        _require_opengl()
        environment = gymnasium.make(name, disable_env_checker=True, **options)
        return cls(environment, shadows=shadows)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._steps_held = 0

    def step(self, action: Array) -> Step:
        self._observation, reward, success, *_ = self.environment.step(action)
        if self._scene.task == "transfer_cube":  # its own test passes a cube that is falling
            self._steps_held = self._steps_held + 1 if self._left_hand_alone_holds() else 0
            success = self._steps_held >= _HOLD_TIME * self.rate
        return Step(float(reward), bool(success), bool(success))

    def picture(self, camera: str) -> Array:
        return self._render(camera, self._scene.observation_width, self._scene.observation_height)

    def appearance(self) -> bytes:
        return np.rint(self.physics.data.qpos / _UNSEEN).astype(np.int64).tobytes()

    def view(self) -> Array:
        scene = self._scene
        return self._render(_FILM_CAMERA, scene.visualization_width, scene.visualization_height)

    def close(self) -> None:
        self.physics.free()

    def _render(self, camera: str, width: int, height: int) -> Array:
        return np.ascontiguousarray(self.physics.render(height, width, camera))

    def _joint(self, name: str) -> Joint:
        side, part = name.split("_", 1)
        if is_gripper := part == "gripper":
            lower, upper, speed = 0.0, 1.0, _MOTOR_SPEED / _GRIPPER_TURN
        else:
            lower, upper = self.physics.named.model.jnt_range[f"vx300s_{side}/{part}"].tolist()
            speed = _MOTOR_SPEED
        return Joint(name, name, "revolute", is_gripper, lower, upper, speed, math.inf)

    def _left_hand_alone_holds(self) -> bool:
        model, pairs = self.physics.model.ptr, self.physics.data.contact.geom
        cube = model.geom("red_box").id
        touching = {model.geom(geom).name for geom in pairs[pairs[:, ::-1] == cube]}
        return bool(touching) and all(name.startswith("vx300s_left/") for name in touching)


def _require_opengl() -> None:
    """Choose a renderer that needs no display, unless the user has chosen, and try it."""
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    try:
        from dm_control import mujoco

        physics = mujoco.Physics.from_xml_string("<mujoco/>")
        physics.render(1, 1)
        physics.free()
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each missing library fails in a way of its own
        raise VlaError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')} ({error}). "
            "Install OpenGL: sudo apt install libegl1 libgl1 libgl1-mesa-dri"
        ) from error
