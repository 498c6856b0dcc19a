"""Whether `vla-ros record` keeps up with three 640x480 cameras at 30 Hz, and what it costs.

    python benchmarks/recording.py [--seconds S] [--out FOLDER]

Joint states and commands come at 100 Hz. The frames have a sensor's noise, which compresses badly.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from rclpy.node import Node
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String

from vla_ros.recordings.bag import Bag
from vla_ros.ros.clients.spinner import spinning_node
from vla_ros.ros.clients.trial_robot import LATCHED
from vla_ros.ros.messages import image_message

CAMERAS, JOINTS = ["top", "left", "right"], [f"joint{index}" for index in range(14)]
COUNTER = slice(-8, None)  # a frame's last bytes hold its number


class Robot:
    def __init__(self, node: Node) -> None:
        self._node, self._number, random = node, 0, np.random.default_rng(0)
        scene = np.linspace(40, 200, 640)[None, :, None] + np.zeros((480, 1, 3))
        noisy = (scene + random.normal(0, 3, scene.shape) for _ in range(12))
        self._images = [image_message(frame.astype(np.uint8), 0) for frame in noisy]
        self._cameras = [node.create_publisher(Image, f"{x}/image_raw", 10) for x in CAMERAS]
        self._arms = [node.create_publisher(JointState, x, 10) for x in ("joint_states", "leader")]
        node.create_timer(1 / 30, self._publish_frames)
        node.create_timer(1 / 100, self._publish_joints)

    def _publish_frames(self) -> None:
        self._number += 1
        for index, camera in enumerate(self._cameras):
            image = self._images[(3 * self._number + index) % len(self._images)]
            image.header.stamp = self._node.get_clock().now().to_msg()
            memoryview(image.data)[COUNTER] = self._number.to_bytes(8, "little")
            camera.publish(image)

    def _publish_joints(self) -> None:
        for arm in self._arms:
            arm.publish(JointState(name=JOINTS, position=[0.1] * len(JOINTS)))


def record(folder: str, seconds: float) -> None:
    words = ["record", "--out", folder, "--task", "Fold.", "--count", "2", "--actions", "leader"]
    words += ["--control-topic", "control", "--duration", str(seconds + 600), "--timeout", "120"]
    words += ["-p", f"cameras:={json.dumps(CAMERAS)}", "-p", f"joints:={json.dumps(JOINTS)}"]
    with spinning_node("robot", ()) as spinner:
        Robot(node := spinner.node)
        control, said = node.create_publisher(String, "control", 10), list[String]()
        node.create_subscription(String, "vla_record/status", said.append, LATCHED)
        recorder = psutil.Popen(
            [sys.executable, "-m", "vla_ros", *words], stdout=subprocess.DEVNULL
        )
        try:
            spinner.wait(lambda: said and control.get_subscription_count(), 180, "No recorder.")
            control.publish(String(data="start"))
            began, before = time.monotonic(), sum(recorder.cpu_times()[:2])
            spinner.wait(lambda: time.monotonic() > began + seconds)
            control.publish(String(data="keep"))
            spinner.wait(lambda: len(said) == 3, 180, "The episode was not kept.")
            share = (sum(recorder.cpu_times()[:2]) - before) / seconds
            status = Path(f"/proc/{recorder.pid}/status").read_text().split()
            peak = int(status[status.index("VmHWM:") + 1]) / 1024
            print(f"The recorder took {share:.0%} of a core, and at most {peak:.0f} MiB.")
        finally:
            recorder.terminate()
            recorder.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30.0)
    parser.add_argument("--out", help="a folder on the disk to measure; default: a temporary one")
    arguments = parser.parse_args()
    os.environ.update(ROS_DOMAIN_ID="15", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    with tempfile.TemporaryDirectory(dir=arguments.out) as folder:
        record(folder, arguments.seconds)
        with Bag(path := Path(folder, "trial_0001.mcap")) as bag:
            print(f"The bag grows by {path.stat().st_size / 1e6 / bag.duration:.0f} MB/s.")
            for camera in CAMERAS:
                frames = (each.message.data for each in bag.messages([f"/{camera}/image_raw"]))
                numbers = [int.from_bytes(frame[COUNTER], "little") for frame in frames]
                sent = numbers[-1] - numbers[0] + 1
                print(f"{camera}: {len(numbers)} of {sent} frames, at {sent / bag.duration:.1f} Hz")


if __name__ == "__main__":
    main()
