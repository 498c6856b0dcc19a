"""Write the first demonstrations that the shipped ALOHA policy learnt from as a LeRobot data set.

python training/aloha_dataset.py --out vla_ros/sim/datasets/aloha
"""

import argparse
from contextlib import closing
from pathlib import Path

from aloha.episodes import RATE, new_simulator, record
from aloha.script import Script

from vla_ros.export.dataset_writer import DatasetWriter, Row
from vla_ros.export.lerobot_layout import ACTION, STATE, camera_key
from vla_ros.export.video_writer import ENCODERS
from vla_ros.sim.aloha import JOINT_NAMES


def write(count: int, out: Path) -> None:
    """Play each episode again, since training renders only some of its frames."""
    ENCODERS["h264"][1].update(g="50", crf="26")  # it goes into the wheel, so it must be small
    out.mkdir(parents=True)
    episodes = list(record(count))
    writer = DatasetWriter(out, RATE, {ACTION: JOINT_NAMES, STATE: JOINT_NAMES})
    with closing(new_simulator()) as simulator:
        for episode in episodes:
            simulator.reset(episode.seed)
            for command in Script(episode.cube[0, :2]).commands(episode.times) + episode.tremor:
                values = {ACTION: command, STATE: simulator.state()}
                pictures = {camera_key("top"): simulator.picture("top")}
                writer.add(Row(values, pictures, by_person=False))
                success = simulator.step(command).success
            writer.keep("Transfer the cube", success, bag="", bag_hash="")
    writer.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--episodes", type=int, default=3)
    arguments = parser.parse_args()
    write(arguments.episodes, arguments.out)
