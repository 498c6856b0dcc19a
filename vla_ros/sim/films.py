"""Films of the best and the worst episode, made by playing their actions again on the same seed."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from vla_ros.core.observation import Array
from vla_ros.pages.gif import save_gif
from vla_ros.rollouts.attempts import Film
from vla_ros.sim.episode import Episode, Stepper
from vla_ros.sim.plan import Loop
from vla_ros.sim.results import Results
from vla_ros.sim.runner import ACTIONS_FILE, Runner
from vla_ros.sim.scene import Scene
from vla_ros.sim.summary import Summary

_FRAME_SECONDS, _LONGEST = 0.1, 12.0  # a longer episode is sped up
_SIDE, _COLOURS = 400, 96


def best_and_worst(
    summary: Summary, runner: Runner, results: Results, warn: Callable[[str], None]
) -> Iterator[Film]:
    """Film them among the episodes through vla_ros: by success, then reward, then speed."""
    ours = {job: each for job, each in summary.episodes.items() if job.loop is Loop.OURS}
    ranked = sorted(
        ours, key=lambda job: (ours[job]["success"], ours[job]["reward"], -ours[job]["seconds"])
    )
    for job, word in reversed({ranked[0]: "worst", ranked[-1]: "best"}.items()):
        scene, result, path = runner.scene(job.policy), ours[job], results.folder / f"{word}.gif"
        speed = math.ceil(result["seconds"] / _LONGEST)
        stride = max(1, round(speed * _FRAME_SECONDS / scene.robot.step))
        actions = np.load(results.folder_of(job) / ACTIONS_FILE)
        frames, again = _replay(scene, job.seed, actions, stride)
        if not math.isclose(again.best_reward, result["reward"], abs_tol=1e-6):
            warn(
                f"Seed {job.seed} went differently when its actions were played again, so it has "
                "no film. The environment's seed does not decide its episode: pairs mean little."
            )
        elif frames:
            save_gif(frames, path, stride * scene.robot.step / speed, _COLOURS)
            yield Film(
                f"The {word}: seed {job.seed} with {summary.name_of(job)} at "
                f"{1000 * job.latency:.4g} ms. {result['outcome'].capitalize()} after "
                f"{result['seconds']:.1f} s, with a reward of {result['reward']:.3g}."
                + (f" Shown {speed} times as fast." if speed > 1 else ""),
                path,
            )


def _replay(scene: Scene, seed: int, actions: Array, stride: int) -> tuple[list[Array], Episode]:
    """Return a frame every `stride` steps, up to the last, and the episode as it went this time."""
    stepper, frames = Stepper(scene, seed), []
    for step, action in enumerate(actions, 1):
        stepper.step(action, waiting=True)
        if (len(actions) - step) % stride == 0 and (view := scene.simulator.view()) is not None:
            (image := Image.fromarray(view)).thumbnail((_SIDE, _SIDE))
            frames.append(np.asarray(image))
    return frames, stepper.episode
