"""How the time and memory of `vla-ros eval` grow with a recording's length.

python benchmarks/evaluation_scaling.py RECORDING --params-file robot.yaml [other eval options]

It scores a bag, and the same messages ten times over; or a tenth of a data set's episodes, and then
ten times as many. Times are of the scoring alone, without starting, loading the policy and drawing
the report. Memory is of the whole run.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from rosbags.rosbag2 import StoragePlugin, Writer

from vla_ros.core.units import to_ns
from vla_ros.evaluation.predictor import CHUNKS_FILE
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.dataset_meta import is_dataset
from vla_ros.recordings.message_types import deserialize, typestore
from vla_ros.recordings.opening import open_dataset
from vla_ros.robot.codecs.image import IMAGES, decode_image, encode_image

FIRST_FILE = f"trials/*/*/{CHUNKS_FILE}"  # opened once the policy is loaded and warm
LAST_FILE = "summary.json"


def marked(frame: Any, lap: int) -> np.ndarray:
    """Each lap's pixels differ, or InternVLA-A1 would find them in its cache."""
    compressed = hasattr(frame, "format")
    values = np.array(decode_image(frame) if compressed else frame.data)
    values[:8] = 25 * lap % 256
    return np.frombuffer(encode_image(values, ".jpg"), np.uint8) if compressed else values


def repeat(source: Path, target: Path, times: int) -> None:
    types = typestore()
    with Bag(source) as bag, Writer(target, version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        kinds = {name: topic.message_type for name, topic in bag.topics.items()}
        kinds = {name: kind for name, kind in kinds.items() if kind in types.fielddefs}
        connections = {
            n: writer.add_connection(n, kind, typestore=types) for n, kind in kinds.items()
        }
        for lap in range(times):
            shift = lap * (int(bag.duration) + 1)
            for topic, received, data in bag.serialized(kinds):
                message = deserialize(data, kinds[topic])
                if hasattr(message, "header"):
                    message.header.stamp.sec += shift
                if kinds[topic] in IMAGES:
                    message.data = marked(message, lap)
                shifted = types.serialize_cdr(message, kinds[topic])
                writer.write(connections[topic], received + to_ns(shift), shifted)


def measure(bag: Path, out: Path, options: list[str]) -> str:
    """Processor time is of the command and its workers, and holds up on a busy machine."""
    command = [sys.executable, "-m", "vla_ros", "eval", str(bag), "--out", str(out), *options]
    marks: dict[str, np.ndarray] = {}
    used: dict[int, float] = {}
    own = workers = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                children = process.children(recursive=True)
                used.update({each.pid: sum(each.cpu_times()[:2]) for each in [process, *children]})
                own = max(own, process.memory_info().rss)
                workers = max(workers, sum(child.memory_info().rss for child in children))
            for name in {FIRST_FILE, LAST_FILE} - marks.keys():
                with suppress(FileNotFoundError):  # a finished folder is renamed
                    if any(out.glob(name)):
                        marks[name] = np.array([time.monotonic(), sum(used.values())])
            time.sleep(0.02)
    if process.returncode or len(marks) < 2:
        sys.exit("The recording was not scored, or too quickly to be timed.")
    seconds, processor = marks[LAST_FILE] - marks[FIRST_FILE]
    count = json.loads((out / "summary.json").read_text())["observations"]
    return f"{count:14}{seconds:9.1f}{processor:13.1f}{own >> 20:13}{workers >> 20:13}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    arguments, options = parser.parse_known_args()
    print("length  observations   wall s  processor s  command MiB  workers MiB")
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            path, chosen = arguments.recording, []
            if is_dataset(path):
                with open_dataset(path) as dataset:
                    chosen = ["--episodes", f"0:{times * (len(dataset.episodes) // 10)}"]
            else:
                repeat(arguments.recording, path := Path(folder, f"bag_{times}"), times)
            row = measure(path, Path(folder, f"out_{times}"), [*options, *chosen])
            print(f"{times:5}x{row}")


if __name__ == "__main__":
    main()
