"""Publish a bag or a LeRobot data set with /clock, but no commands. Needs no rosbag2."""

import argparse

from vla_ros.cli import options

EXAMPLE = "recordings/fold_towel --rate 0.1 --loop    # run the node with use_sim_time:=true"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    number = options.above_zero(float)
    parser.add_argument("bag", help="a ROS 2 bag's folder, a ROS 1 .bag file, or a data set")
    options.add_episodes(parser, "the first")
    options.add_parameters(parser)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="TOPIC",
        help="play this topic too, even if it commands a robot; may be repeated",
    )
    parser.add_argument("--rate", type=number, default=1.0, help="speed factor; default: 1")
    parser.add_argument("--loop", action="store_true", help="restart at the end of the bag")
    parser.add_argument(
        "--delay", type=number, default=1.0, help="wait for subscribers (s); default: 1"
    )
    options.add_ros_args(parser)


def run(arguments: argparse.Namespace) -> None:
    from vla_ros.checks.dataset_fit import open_as_topics
    from vla_ros.ros.clients.player import play

    robot = options.robot_from(arguments)
    with open_as_topics(arguments.bag, robot, arguments.episodes) as recording:
        count = play(
            recording,
            robot,
            arguments.also,
            arguments.rate,
            arguments.loop,
            arguments.delay,
            arguments.ros_args,
        )
    print(f"Published {count} messages.")
