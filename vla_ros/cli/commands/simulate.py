"""Run a policy in a simulator, through the nodes' own pipeline and executor."""

import argparse
from contextlib import closing, nullcontext

from vla_ros.cli import options
from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import user_path

EXAMPLE = "--params-file config/sim_aloha.yaml --episodes 50 --latency 0.1 --baseline --out results"
_ROBOT_OPTIONS = ("params_file", "param", "seed", "robot_only", "ros_args")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_parameters(parser)
    parser.add_argument("--episodes", type=options.above_zero(int), default=10)
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    parser.add_argument("--latency", type=float, default=0.0, help="time of an inference (s)")
    parser.add_argument("--baseline", action="store_true", help="also run the policy's own loop")
    parser.add_argument("--out", metavar="DIR", help="a folder for each episode's bag")
    options.add_json(parser)
    parser.add_argument(
        "--robot-only",
        action="store_true",
        help="run no policy, but be a ROS robot and the judge of `vla-ros trials`",
    )
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.robot_only:
        return _run_robot(arguments)
    if arguments.ros_args:
        raise SettingsError("--ros-args has no effect without --robot-only. Remove it.")
    return _run_episodes(arguments)


def _run_robot(arguments: argparse.Namespace) -> int:
    add_arguments(parser := argparse.ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in _ROBOT_OPTIONS and getattr(arguments, name) != default:
            option = name.replace("_", "-")
            raise SettingsError(f"--{option} has no effect with --robot-only. Remove it.")
    from vla_ros.ros.simulator import run_robot
    from vla_ros.settings.simulator import SceneSettings

    settings = SceneSettings.read(arguments.params_file, arguments.param)
    run_robot(settings, arguments.seed, arguments.ros_args, lambda text: print(text, flush=True))
    return 0


def _run_episodes(arguments: argparse.Namespace) -> int:
    from vla_ros.settings.simulator import SceneSettings
    from vla_ros.sim.episode import Episode
    from vla_ros.sim.episode_bag import open_bag
    from vla_ros.sim.lock_step import run_lock_step, start_policy
    from vla_ros.sim.own_loop import run_own_loop
    from vla_ros.sim.registry import open_simulator
    from vla_ros.sim.scene import Scene

    def rates(episodes: list[Episode]) -> dict[str, object]:
        return {
            "episodes": len(episodes),
            "success_rate": sum(each.success for each in episodes) / len(episodes),
            "mean_reward": sum(each.best_reward for each in episodes) / len(episodes),
        }

    settings = SceneSettings.read(arguments.params_file, arguments.param)
    if out := arguments.out and user_path(arguments.out):
        out.mkdir(parents=True, exist_ok=True)
    ours, own = [], []
    with options.signals_as_interrupt(), closing(open_simulator(settings.simulator)) as simulator:
        scene = Scene(settings, simulator)
        with closing(start_policy(scene)) as supervisor:
            assert supervisor.policy
            for seed in range(arguments.seed, arguments.seed + arguments.episodes):
                with open_bag(out / f"{seed}.mcap", scene.robot) if out else nullcontext() as bag:
                    ours.append(run_lock_step(scene, supervisor, seed, arguments.latency, bag))
                if arguments.baseline:
                    own.append(run_own_loop(scene, supervisor.policy, seed))
    summary = rates(ours) | ({"baseline": rates(own)} if own else {})
    if arguments.json:
        options.print_json(summary)
    else:
        options.print_table(summary.items())
    return 0
