"""Run a miniature InternVLA-A1 with seeded weights over real ROS topics. Downloads nothing."""

import argparse
import json
import os
import random
from typing import Any

from vla_ros.cli import options

EXAMPLE = "--chunks 10"

_INTRODUCTION = """\
Three synthetic cameras and 14 joints go over ROS 2 (domain {domain}, this machine only) to the
vla_policy node. Midway, its `placement` parameter is changed while it runs.

The weights are SEEDED RANDOM NUMBERS in a miniature of InternVLA-A1's layout. The pipeline is
real; the actions mean nothing. Do not send them to a robot.
"""
_NEXT = """
Next, with a checkpoint of your own:
  vla-ros inspect CHECKPOINT
  vla-ros node --params-file config/aloha.yaml -p checkpoint:=CHECKPOINT"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chunks", type=options.above_zero(int), default=4, help="per placement; default: 4"
    )
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    # A domain of its own, so that no robot on this machine hears it.
    taken = os.environ.get("ROS_DOMAIN_ID")
    domain = random.choice([str(number) for number in range(80, 101) if str(number) != taken])
    os.environ.update(ROS_DOMAIN_ID=domain, ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    from vla_ros.ros.demo import run_demo

    if arguments.json:
        chunks: list[dict[str, Any]] = []
        run_demo(arguments.chunks, chunks.append)
        print(json.dumps({"weights": "seeded", "chunks": chunks}, indent=2))
    else:
        print(_INTRODUCTION.format(domain=domain), flush=True)
        run_demo(arguments.chunks, _print_chunk)
        print(_NEXT)
    return 0


def _print_chunk(chunk: dict[str, Any]) -> None:
    rows, columns = chunk["shape"]
    first = " ".join(f"{value:+.3f}" for value in chunk["first_row"][:4])
    print(
        f"chunk {chunk['sequence']:>2}  {rows} x {columns}  on {chunk['placement']:<7}  "
        f"{chunk['inference_ms']:5.0f} ms  first row: {first} ...",
        flush=True,
    )
