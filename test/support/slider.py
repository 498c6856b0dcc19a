"""A Gymnasium environment of two joints that must reach a goal, and a scripted server for it."""

import contextlib

import gymnasium
import numpy as np
import yaml

from support.servers import OtherServer
from vla_ros.settings.simulator import SceneSettings
from vla_ros.sim.lock_step import start_policy
from vla_ros.sim.registry import open_simulator
from vla_ros.sim.scene import Scene

RATE = 20


class Slider(gymnasium.Env):
    """The joints go at once to their command. The picture's red and green are the goal."""

    metadata = {"render_fps": RATE, "render_modes": []}  # noqa: RUF012
    action_space = gymnasium.spaces.Box(-2, 2, (2,))
    observation_space = gymnasium.spaces.Dict()

    def __init__(self, tolerance=0.02):
        self.tolerance = tolerance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.position = self.np_random.integers(100, 150, 2), np.zeros(2)
        return self.observe(), {}

    def step(self, action):
        self.position = np.array(action, float)
        distance = np.abs(self.position - self.goal / 100).max()
        success = distance < self.tolerance
        return self.observe(), 1 - distance / 2, success, False, {"is_success": success}

    def observe(self):
        picture = np.full((224, 224, 3), (*self.goal, 0), np.uint8)
        picture[:100, :, 2] = 100 + 50 * self.position.sum()  # so that it is not blind
        return {"agent_pos": self.position, "pixels": {"top": picture}}


gymnasium.register("Slider-v0", Slider, max_episode_steps=10 * RATE)


def scripted(rows=20, pause=0, speed=0.5):
    """Goes straight to the goal at `speed`. At the start it first waits for `pause` rows."""

    def answer(request):
        position, goal = request["state"], request["images"]["top"][112, 112, :2] / 100
        steps = np.arange(1, rows + 1) - (pause if np.abs(position).max() < 0.01 else 0)
        way = np.maximum(steps, 0) * speed / RATE / max(np.abs(goal - position).max(), 1e-9)
        return {"actions": position + np.minimum(way, 1)[:, None] * (goal - position)}

    return answer


def write_parameters(folder, address, **changes):
    limits = {"min_position": -2.0, "max_position": 2.0, "max_velocity": 2.0}
    parameters = {
        "placement": address,
        "remote_keys": "plain",
        "cameras": ["top"],
        "remote_cameras": ["top"],
        "control_rate": float(RATE),
        "action_space": "joint_position",
        "units": "radians",
        "joints": ["a", "b"],
        "joint": {name: dict(limits) for name in "ab"},
        "output": {"arm": {"type": "trajectory", "topic": "/arm/commands", "joints": ["a", "b"]}},
        **changes,
    }
    simulator = {"environment": "support.slider:Slider-v0", "task": "Reach"}
    sections = {"/**": parameters, "vla_simulator": simulator}
    path = folder / "slider.yaml"
    path.write_text(yaml.safe_dump({k: {"ros__parameters": v} for k, v in sections.items()}))
    return str(path)


@contextlib.contextmanager
def slider(folder, answer, **changes):
    """The scene, its running policy, and the server."""
    with OtherServer(answer) as server:
        settings = SceneSettings.read(write_parameters(folder, server.address, **changes))
        scene = Scene(settings, open_simulator(settings.simulator))
        with contextlib.closing(start_policy(scene)) as supervisor:
            server.requests.clear()
            yield scene, supervisor, server
