"""Time from SIGKILL of the executor until a joint, a base and Servo have all received zeros."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "test"))
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"

from support.driving import Driving
from support.ros import Graph, private_domain


def seconds_to_zero() -> float:
    with private_domain() as domain, tempfile.TemporaryDirectory() as folder:
        graph = Graph(domain, Path(folder))
        try:
            robot = Driving(graph)
            killed_at = time.monotonic()
            robot.process.popen.kill()
            while any(robot.speeds) and time.monotonic() < killed_at + 10:
                time.sleep(0.001)
            return time.monotonic() - killed_at
        finally:
            graph.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    times = [1000 * seconds_to_zero() for _ in range(parser.parse_args().rounds)]
    print(f"median {statistics.median(times):.0f} ms, from {min(times):.0f} to {max(times):.0f}")
