"""Hold one simulator and one loaded policy at a time, and run one job after another."""

import json
import math
import statistics
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from vla_ros.core.errors import CheckpointError, VlaError
from vla_ros.core.observation import Guidance
from vla_ros.core.request import synthetic_observations
from vla_ros.runtime.base_policy import Policy
from vla_ros.settings.simulator import SimulatorSettings
from vla_ros.sim.episode import Episode
from vla_ros.sim.episode_bag import open_bag
from vla_ros.sim.lock_step import ChargedSupervisor, run_lock_step, start_policy
from vla_ros.sim.own_loop import run_own_loop
from vla_ros.sim.plan import Job, Loop, Plan
from vla_ros.sim.registry import open_simulator
from vla_ros.sim.scene import Scene
from vla_ros.sim.simulator import Simulator

RESULT_FILE, ACTIONS_FILE, BAG_FILE = "result.json", "actions.npy", "episode.mcap"

_TIMED_RUNS, _ENOUGH_SECONDS = range(3, 21), 5.0


class Runner:
    """Does a plan's jobs in this process. It opens and loads on first use."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._simulator: tuple[SimulatorSettings, Simulator] | None = None
        self._policy: tuple[str, ChargedSupervisor] | None = None

    def scene(self, index: int) -> Scene:
        """Return a set-up's scene, which is valid until the next call."""
        settings = self._plan.setups[index].settings
        if not self._simulator or self._simulator[0] != settings.simulator:
            self._close_simulator()
            self._simulator = settings.simulator, open_simulator(settings.simulator)
        return Scene(settings, self._simulator[1])

    def load(self, index: int) -> ChargedSupervisor:
        setup, key = self._plan.setups[index], self._plan.keys[Loop.OWN][index]
        if not self._policy or self._policy[0] != key:
            self._close_policy()
            self._policy = key, start_policy(self.scene(index))
            if self._policy[1].info.fingerprint != setup.info.fingerprint:
                raise CheckpointError(
                    f"The weights of {setup.name} have changed since the simulation began. Name a "
                    "checkpoint that training does not replace."
                )
        return self._policy[1]

    def evaluate(self, job: Job, folder: Path) -> str:
        """Write the job's files into `folder`. Any failure is raised, so this returns ""."""
        supervisor, scene = self.load(job.policy), self.scene(job.policy)
        if not (policy := supervisor.policy):  # it was lost as the last episode ended
            raise VlaError(supervisor.fault)
        result: dict[str, Any]
        if job.loop is Loop.MEASURE:
            is_guided = self._plan.setups[job.policy].is_guided
            result = {"latency_s": _measure_latency(scene, policy, is_guided)}
        elif job.loop is Loop.OURS:
            keeps_bag = self._plan.keeps_bags
            with open_bag(folder / BAG_FILE, scene.robot) if keeps_bag else nullcontext() as bag:
                episode = run_lock_step(scene, supervisor, job.seed, job.latency, bag)
            result = _store(episode, folder)
        else:
            result = _store(run_own_loop(scene, policy, job.seed, job.latency), folder)
        result["ran_on"] = f"{policy.placement} in {policy.precision}"
        (folder / RESULT_FILE).write_text(json.dumps(result))
        return ""

    def close(self) -> None:
        self._close_policy()
        self._close_simulator()

    def _close_policy(self) -> None:
        loaded, self._policy = self._policy, None
        if loaded:
            loaded[1].close()

    def _close_simulator(self) -> None:
        opened, self._simulator = self._simulator, None
        if opened:
            opened[1].close()


def _store(episode: Episode, folder: Path) -> dict[str, Any]:
    """Save the episode's actions, and return the rest as JSON values."""
    if not math.isfinite(episode.best_reward):
        raise VlaError(f"The environment gave no finite reward for seed {episode.seed}. Fix it.")
    np.save(folder / ACTIONS_FILE, episode.actions)
    return {
        "seed": episode.seed,
        "success": episode.success,
        "reward": episode.best_reward,
        "seconds": round(episode.seconds, 6),
        "outcome": episode.outcome,
        "reason": episode.reason,
    }


def _measure_latency(scene: Scene, policy: Policy, is_guided: bool) -> float:
    """Return the median seconds of an inference, on frames of the simulator's size."""
    frames = [scene.simulator.picture(each) for each in scene.cameras.values()]
    size, task = frames[0].shape[:2] if frames else (), scene.settings.policy_node.task
    observations = synthetic_observations(policy.info, list(scene.cameras), task, size=size)
    prediction, seconds = policy.predict(next(observations)), []
    for run in range(1, _TIMED_RUNS.stop):
        guidance = Guidance(prediction.actions[1:], delay=1) if is_guided else None
        prediction = policy.predict(next(observations), guidance=guidance)
        seconds.append(prediction.timings["total"])
        if run in _TIMED_RUNS and sum(seconds) > _ENOUGH_SECONDS:
            break
    return round(statistics.median(seconds), 4)
