"""Bags of a small arm that a person or a policy drives. Writing them needs no ROS."""

import json

import numpy as np

from support.robots import JOINTS as SO101
from vla_ros.core.report import TAKEN_OVER, ExecutorReport, Mode
from vla_ros.recordings.mcap_writer import McapWriter
from vla_ros.recordings.message_types import STRING, empty_message, new_message, serialize
from vla_ros.robot.codecs.array import FLOAT_ARRAY, ArrayCommand
from vla_ros.robot.codecs.executor_state import EXECUTOR_STATE, fill_report
from vla_ros.robot.codecs.image import IMAGES, fill_image
from vla_ros.robot.codecs.joint_state import JOINT_STATE, JointValues

START = 1_700_000_000 * 10**9
JOINTS = ["pan", "lift", "gripper"]
CAMERA, STATE, COMMANDS = "/front/image_raw", "/joint_states", "/arm/commands"
TASK, REPORTS = "/vla_policy/task", "/vla_executor/state"
PARAMETERS = {
    "control_rate": 10.0,
    "action_space": "joint_position",
    "units": "degrees",
    "camera.front.topic": CAMERA,
    "joints": JOINTS,
    "grippers": ["gripper"],
    "joint.gripper.scale": 100.0,
    "output.arm.type": "position",
    "output.arm.topic": COMMANDS,
    "output.arm.joints": ["gripper", "pan", "lift"],
}
SCALES = np.array([180 / np.pi, 180 / np.pi, 100])


def write_parameters(path, **changes):
    given = {name: value for name, value in (PARAMETERS | changes).items() if value is not None}
    path.write_text(json.dumps({"/**": {"ros__parameters": given}}))
    return path


def swaying(time):
    """The commands in radians. The arm follows them a tenth of a second later."""
    return 0.4 + 0.3 * np.sin(2 * time + np.arange(3))


def picture(time, size=(48, 64)):
    """A smooth picture, in which a bar moves two pixels in each 30th of a second."""
    rows, columns = np.indices(size)
    frame = np.stack([60 + 2 * rows, 200 - 2 * columns, 90 + 0 * rows], axis=-1)
    frame[(columns - round(60 * time)) % size[1] < 12] += 50
    return frame.clip(0, 255).astype(np.uint8)


def stamp(time):
    return START + round(time * 1e9)


def times(start, end, rate):
    return (start + np.arange(round((end - start) * rate)) / rate).tolist()


def task(time, text):
    return [(TASK, time, new_message(STRING, text))]


def frames(moments, topic=CAMERA, draw=picture, delay=0.02):
    """Each record is a topic, the time of arrival in seconds, and a message."""
    records = []
    for time in moments:
        fill_image(message := empty_message(IMAGES[0]), stamp(time), draw(time))
        records.append((topic, time + delay, message))
    return records


def states(moments, motion=lambda time: swaying(time - 0.1), topic=STATE, names=JOINTS):
    records = []
    for time in moments:
        values = JointValues(stamp(time), names, {"position": motion(time)})
        values.fill(message := empty_message(JOINT_STATE))
        records.append((topic, time + 0.001, message))
    return records


def arrays(moments, values, topic):
    records = []
    for time in moments:
        ArrayCommand(np.asarray(values(time))).fill(message := empty_message(FLOAT_ARRAY))
        records.append((topic, time, message))
    return records


def commands(moments, motion=swaying):
    return arrays(moments, lambda time: np.roll(motion(time), 1), COMMANDS)


def reports(start, end, doing, **fields):
    """The executor `plays`, `waits`, `goes home` or is `taken over`."""

    def pair(**given):
        return new_message("diagnostic_msgs/msg/KeyValue", **given)

    records = []
    for time in times(start, end, 20):
        report = ExecutorReport(
            stamp(time),
            Mode.PLAYING if doing in ("plays", "goes home") else Mode.WAITING,
            "" if doing == "plays" else doing,
            stream_id=int(doing == "plays"),
            extras={TAKEN_OVER: doing == "taken over"},
            **fields,
        )
        fill_report(message := empty_message(EXECUTOR_STATE), report, pair)
        records.append((REPORTS, time, message))
    return records


def sensors(start, end, motion=swaying):
    lagging = states(times(start, end, 50), lambda time: motion(time - 0.1))
    return frames(times(start, end, 10)) + lagging


def demonstration(seconds=2.0, text="pick", start=0.0, motion=swaying):
    end = start + seconds
    return task(start, text) + sensors(start, end, motion) + commands(times(start, end, 50), motion)


def so101():
    """The SO-101 of the data set that LeRobot wrote, and of the tiny pi0.5."""

    def motion(time):
        return 0.4 + 0.3 * np.sin(time + np.arange(6))

    records = task(0, "new") + states(times(0, 1, 60), motion, names=SO101)
    records += arrays(times(0, 1, 60), motion, COMMANDS)
    for topic, size in ((CAMERA, (120, 160)), ("/wrist", (96, 128))):
        records += frames(times(0, 1, 30), topic, lambda t, size=size: picture(t, size))
    parameters = {"control_rate": 30.0, "joints": SO101, "output.arm.joints": SO101}
    return records, parameters | {"camera.wrist.topic": "/wrist"}


def without(records, topic, start=-np.inf, end=np.inf):
    return [each for each in records if each[0] != topic or not start <= each[1] < end]


def write_bag(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = McapWriter(file)
        for topic, time, message in sorted(records, key=lambda each: each[1]):
            writer.add(topic, message.__msgtype__, serialize(message), stamp(time))
        writer.finish()
    return path
