"""A policy's own plain loop: observe, infer, and apply its rows as they are."""

import math
from collections import deque

import numpy as np

from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.pipeline.ensemble import Ensemble
from vla_ros.runtime.base_policy import Policy
from vla_ros.sim.episode import Episode, Stepper
from vla_ros.sim.lock_step import resting_action
from vla_ros.sim.scene import Scene


def run_own_loop(scene: Scene, policy: Policy, seed: int, latency: float = 0.0) -> Episode:
    """Play as many rows of each chunk as the checkpoint says, with no limits.

    The robot stands still for `latency` seconds at each inference, as it does in a synchronous
    client. That time is rounded to whole control steps, and the remainder is carried over.
    """
    stepper, info = Stepper(scene, seed), policy.info
    episode, history = stepper.episode, _History(scene, info)
    owed, coefficient = 0.0, info.ensemble_coefficient
    ensemble = None if coefficient is None else Ensemble(coefficient)
    while not episode.outcome:
        history.note(steps_to_go=0)
        rows = policy.predict(history.observation(stepper.stamp)).actions
        if ensemble:
            rows = ensemble.add(rows, info.rows_to_play if episode.actions else None)
        owed += latency / scene.robot.step
        owed -= (waits := math.floor(owed + 0.5))
        held = resting_action(scene, info, episode.actions[-1] if episode.actions else None)
        plan = [held] * waits + list(rows[: info.rows_to_play])
        for index, action in enumerate(plan):
            if index:
                history.note(steps_to_go=len(plan) - index)
            stepper.step(action, waiting=index < waits)
            if episode.outcome:
                break
    return episode


class _History:
    """Keeps what an observation needs of earlier steps. The first stands in for any before it."""

    def __init__(self, scene: Scene, info: PolicyInfo) -> None:
        self._scene, self._info = scene, info
        length = (max(info.history, info.state_history) - 1) * info.history_gap + 1
        self._pictures: deque[dict[str, Array]] = deque(maxlen=length)
        self._states: deque[Array] = deque(maxlen=length)
        self._objects: deque[Array] = deque(maxlen=length)

    def note(self, steps_to_go: int) -> None:
        """Take in the present step, which is this many before the next observation."""
        simulator, info = self._scene.simulator, self._info
        cameras = (
            self._scene.cameras if steps_to_go <= (info.history - 1) * info.history_gap else {}
        )
        self._pictures.append({name: simulator.picture(each) for name, each in cameras.items()})
        self._states.append(simulator.state())
        self._objects.append(simulator.environment_state())

    def observation(self, stamp: int) -> Observation:
        info = self._info
        frames = [self._pictures[index] for index in self._indices(info.history)]
        images = {name: [each[name] for each in frames] for name in self._scene.cameras}
        task = self._scene.settings.policy_node.task
        state = self._rows(self._states, info.state_width)
        objects = self._rows(self._objects, info.environment_width)
        return Observation(images, state, task, stamp, objects)

    def _rows(self, values: deque[Array], width: int) -> Array | None:
        """Return [width], or [history, width] with the oldest first."""
        if not width:
            return None
        rows = np.array([values[index] for index in self._indices(self._info.state_history)])
        return rows if len(rows) > 1 else rows[0]

    def _indices(self, count: int) -> list[int]:
        newest = len(self._states) - 1
        return [max(0, newest - n * self._info.history_gap) for n in reversed(range(count))]
