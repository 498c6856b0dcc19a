"""Run a small pi0 policy on a simulated arm, over real ROS topics."""

import argparse
import os
import random
import socket
from contextlib import suppress

from vla_ros.cli import options
from vla_ros.core.errors import SettingsError

EXAMPLE = "--episodes 20 --seed 7 -p real_time_chunking:=never"

# The options that apply in each mode.
_OPTIONS = {
    "": ("episodes", "seed", "out", "param", "swap_red_blue", "json"),
    "serve": ("seed", "out", "param", "swap_red_blue"),
    "switching": ("param", "json"),
    "robot_only": ("seed", "ros_args"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--episodes", type=options.above_zero(int), default=5, metavar="N", help="default: 5"
    )
    parser.add_argument(
        "--seed", type=options.seed, default=0, metavar="N", help="seeds the disc layouts"
    )
    parser.add_argument(
        "--out", default="vla_demo", metavar="DIR", help="output folder; default: vla_demo"
    )
    options.add_overrides(parser)
    parser.add_argument(
        "--swap-red-blue", action="store_true", help="publish images with red and blue swapped"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--serve", action="store_true", help="keep running; read tasks from stdin")
    mode.add_argument(
        "--switching",
        action="store_true",
        help="run InternVLA-A1 with random weights, and change its placement while it runs",
    )
    mode.add_argument(
        "--robot-only",
        action="store_true",
        help="run only the simulated arm, in the current ROS domain",
    )
    options.add_json(parser)
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> None:
    _refuse_unused_options(arguments)
    from vla_ros.demo.ros import robot, switching

    if arguments.robot_only:
        robot.run_robot_alone(arguments.seed, arguments.ros_args)
        return
    from vla_ros.demo import reaching  # It records, which needs more than ROS has.

    domain = _enter_own_domain()
    if arguments.serve:
        reaching.serve(arguments, domain)
        return
    say = (lambda text: None) if arguments.json else lambda text: print(text, flush=True)
    report = (switching if arguments.switching else reaching).run(arguments, domain, say)
    if arguments.json:
        options.print_json(report)


def _refuse_unused_options(arguments: argparse.Namespace) -> None:
    add_arguments(parser := argparse.ArgumentParser())
    mode = next((name for name in _OPTIONS if name and getattr(arguments, name)), "")
    for name in sorted({*_OPTIONS[""], "ros_args"} - {*_OPTIONS[mode]}):
        if (value := getattr(arguments, name)) and value != parser.get_default(name):
            where = f"with --{mode}" if mode else "without --robot-only"
            raise SettingsError(f"--{name} has no effect {where}. Remove it.".replace("_", "-"))


def _enter_own_domain() -> str:
    """Switch to a private ROS domain, so that no real robot receives the demo's commands."""
    taken, claim = os.environ.get("ROS_DOMAIN_ID"), socket.socket(socket.AF_UNIX)
    domains = [str(number) for number in range(80, 101) if str(number) != taken]
    for domain in random.sample(domains, len(domains)):
        with suppress(OSError):  # another demo has it
            claim.bind(f"\0vla_ros_demo_{domain}")
            break
    claim.detach()  # the name stays ours until this process ends
    os.environ.update(ROS_DOMAIN_ID=domain, ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    return domain
