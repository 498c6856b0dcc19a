"""The shipped ALOHA policy behind an openpi server that does not say how many rows to play.

    python benchmarks/other_server.py [--pause ROWS] [arguments of vla-ros simulate]

With --pause, the policy first keeps still for that many rows whenever it sees the arms at their
start, as one does whose demonstrations begin with a pause. The server runs in this process.
"""

import argparse
import sys
import zlib
from pathlib import Path

import numpy as np

sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "test"))

from support.servers import OtherServer
from vla_ros import Observation, load_policy
from vla_ros.cli.main import main as command
from vla_ros.core.observation import Array
from vla_ros.settings.simulator import SceneSettings

FILE = str(Path(__file__).resolve().parents[1] / "config" / "sim_aloha.yaml")
AT_THE_START = 0.02  # rad


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pause", type=int, default=0, metavar="ROWS")
    arguments, others = parser.parse_known_args()
    settings = SceneSettings.read(FILE)
    node = settings.policy_node
    home = np.array(settings.executor.pose["home"].position)
    is_arm = [name not in node.grippers for name in node.joints]

    with load_policy(node.checkpoint, placement="cpu", threads=1) as policy:

        def answer(request: dict) -> dict[str, Array]:
            state = request["state"]
            # The stamp seeds the noise, and a request has none. This one makes episodes repeat.
            stamp = zlib.crc32(request["images"]["top"].tobytes(), zlib.crc32(state.tobytes()))
            observation = Observation(request["images"], state, request["prompt"], stamp)
            rows = policy.predict(observation).actions
            if np.abs(state - home)[is_arm].max() < AT_THE_START:
                rows = np.vstack([np.tile(state, (arguments.pause, 1)), rows])[: len(rows)]
            return {"actions": rows}

        with OtherServer(answer) as server:
            remote = {"placement": server.address, "remote_keys": "plain"}
            remote |= {"remote_cameras": "[top]", "shrink_images": "false"}
            overrides = [f"--param={name}:={value}" for name, value in remote.items()]
            return command(["simulate", "--params-file", FILE, *overrides, *others])


if __name__ == "__main__":
    sys.exit(main())
