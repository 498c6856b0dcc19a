"""Sound set-ups with their training data, which `check` runs on in this process."""

import json
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import cv2
import numpy as np

from support.robots import policy_info
from vla_ros.core.policy_info import with_training
from vla_ros.recordings.dataset_meta import DatasetMeta, Feature
from vla_ros.recordings.message_types import STRING
from vla_ros.recordings.stream import Arrival, BagTopic
from vla_ros.robot.codecs.image import IMAGES
from vla_ros.robot.codecs.joint_state import JOINT_STATE
from vla_ros.robot.robot import Robot
from vla_ros.settings.building import build_settings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.setup.check import check_setup
from vla_ros.setup.training_data import TrainingData

RATE = 5.0


def statistics(rows):
    return {key: tuple(getattr(np, key)(rows, axis=0)) for key in ("mean", "std", "min", "max")}


def urdf_text(limits, kind="revolute"):
    joints = "".join(
        f'<joint name="{name}" type="{kind}"><limit lower="{low}" upper="{high}" velocity="2"/>'
        "</joint>"
        for name, (low, high) in limits.items()
    )
    return f"<robot>{joints}</robot>"


@dataclass
class KnownFrames(TrainingData):
    """A data set whose frames are in memory."""

    known: dict = field(default_factory=dict)

    def frames(self, training):
        return self.known


@dataclass
class Setup:
    """Statistics are in the policy's units. `poses` (ROS units) and `frames` are at RATE."""

    names: list
    parameters: dict
    state: dict
    action: dict
    velocities: dict
    """The statistics of the actions of a policy that gives velocities."""
    poses: np.ndarray
    frames: dict
    trained_frames: dict
    urdf: str = ""
    trained_names: tuple = ()
    description: dict = field(default_factory=dict)

    def changed(self, **parameters):
        return replace(self, parameters=self.parameters | parameters)

    def info(self):
        known = {"state_centre": self.state["mean"], "state_deviation": self.state["std"]}
        shapes = {"state_width": len(self.names), "cameras": tuple(self.frames)}
        info = policy_info(**shapes | known | self.description)
        return with_training(info, state=self.state, action=self.action)

    def check(self, with_dataset=True):
        """All that is not ok, by level and subject. The URDF comes with the data set."""
        names = self.trained_names or tuple(self.names)
        named = Feature("", len(names), names)
        meta = DatasetMeta(RATE, named, named, tuple(self.frames))
        dataset = KnownFrames("", meta, known=self.trained_frames)
        report = check_setup(
            Robot.from_settings(build_settings(PolicyNodeSettings, self.parameters)),
            self.info(),
            _Recording(self, self.urdf * with_dataset),
            np.inf,
            dataset if with_dataset else TrainingData(),
            self.parameters,
            ignored=self.parameters.get("ignore_checks", ()),
        )
        said = {}
        for each in report.as_json("")["findings"]:
            if each["level"] != "ok":
                key = each["level"], each["subject"]
                said[key] = f"{said.get(key, '')} {each['message']}".strip()
        return said


class _Recording:
    def __init__(self, setup, urdf):
        self._setup, self._urdf, self.warnings = setup, urdf, []
        self.topics = {f"/{name}": BagTopic(IMAGES[0]) for name in setup.frames}
        self.topics["/joint_states"] = BagTopic(JOINT_STATE)
        if urdf:
            self.topics["/robot_description"] = BagTopic(STRING)

    def messages(self, topics):
        if "/robot_description" in topics:
            yield Arrival("/robot_description", SimpleNamespace(data=self._urdf), 10**12, 0)
        for row, pose in enumerate(self._setup.poses):
            now = 10**12 + round(row / RATE * 1e9)
            stamp = SimpleNamespace(sec=now // 10**9, nanosec=now % 10**9)
            joints = {"name": self._setup.names, "position": pose, "velocity": (), "effort": ()}
            sent = {"/joint_states": joints}
            for name, frames in self._setup.frames.items():
                height, width, _ = frames[row].shape
                layout = {"height": height, "width": width, "step": 3 * width, "encoding": "rgb8"}
                sent[f"/{name}"] = {"data": frames[row].tobytes(), **layout}
            for topic in (each for each in sent if each in topics):
                message = SimpleNamespace(header=SimpleNamespace(stamp=stamp), **sent[topic])
                yield Arrival(topic, message, now, row / RATE)


def _parameters(names, grippers, cameras, **more):
    return {
        "task": "pick",
        "control_rate": RATE,
        "units": "radians",
        "action_space": "joint_position",
        "joints": list(names),
        "grippers": list(grippers),
        **{f"camera.{name}.topic": f"/{name}" for name in cameras},
        **more,
    }


def generated(seed):
    """An arm of 5 to 7 joints and a gripper, trained on 30 episodes and checked on another one.

    As on real arms, about half of the joints work around zero, and their spreads differ tenfold.
    """
    random = np.random.default_rng(seed)
    width, in_degrees = random.integers(5, 8), bool(seed % 2)
    centre = random.uniform(-2, 2, width) * np.where(random.random(width) < 0.5, 1, 0.1)
    spread = np.exp(random.uniform(np.log(0.05), np.log(0.5), width))

    def episode():
        times = np.arange(20)[:, None] / RATE
        phases = random.uniform(1, 2, width + 1) * times + random.uniform(0, 7, width + 1)
        arm = centre + spread * (random.normal(0, 0.6, width) + np.sin(phases[:, :-1]))
        return np.column_stack([arm, np.clip(0.4 + 0.6 * np.sin(phases[:, -1]), 0, 0.8)])

    def view(background):
        frame = background * random.uniform(0.8, 1.1) + random.normal(0, 2, background.shape)
        centre = tuple(map(int, random.integers(0, 32, 2)))
        return cv2.circle(frame, centre, 5, (200, 40, 40), -1).clip(0, 255).astype(np.uint8)

    names = [*(f"axis_{letter}" for letter in "abcdefg"[:width]), "gripper"]
    scale = np.array([180 / np.pi if in_degrees else 1.0] * width + [125.0])
    states = np.array([episode() for _ in range(30)])
    actions = states + random.normal(0, 0.01, states.shape)
    velocities = np.gradient(states, 1 / RATE, axis=1)
    velocities[..., -1] = actions[..., -1]
    scenes = {n: cv2.resize(random.uniform(0, 255, (3, 4, 3)), (32, 24)) for n in ("top", "wrist")}
    units = {"units": "degrees" if in_degrees else "radians", "joint.gripper.scale": 125.0}
    reach = np.maximum(abs(states).max(axis=(0, 1))[:-1] + 0.3, random.uniform(1.6, 3.1, width))
    limits = {name: (-end, end) for name, end in zip(names, reach, strict=False)}
    return Setup(
        names,
        _parameters(names, ["gripper"], scenes, **units),
        *(
            statistics(scale * each.reshape(-1, width + 1))
            for each in (states, actions, velocities)
        ),
        poses=episode(),
        frames={name: [view(scene) for _ in range(20)] for name, scene in scenes.items()},
        trained_frames={name: [view(scene) for _ in range(8)] for name, scene in scenes.items()},
        urdf=urdf_text(limits | {"gripper": (0, 0.8)}),
    )


def droid(folder):
    """Each of three DROID episodes, for a policy that was trained on all three."""
    from vla_ros.recordings.video import Video

    def columns(episode, arm, gripper):
        return np.column_stack([episode[arm], episode[gripper]])

    places = sorted((folder / "episodes").glob("droid_*"))
    episodes = [json.loads((place / "annotation.json").read_text()) for place in places]
    state, grip = "observation.state.{}_position", "action.gripper_position"
    states = [columns(each, state.format("joint"), state.format("gripper")) for each in episodes]
    actions = [
        statistics(np.vstack([columns(each, key, grip) for each in episodes]))
        for key in ("action.joint_position", "action.joint_velocity")
    ]
    films = []
    for place, episode in zip(places, episodes, strict=True):
        films.append({})
        for name, file in (("exterior", "0.mp4"), ("wrist", "2.mp4")):
            video = Video(place / file, 0.1)
            films[-1][name] = [video.frame_at(n / RATE) for n in range(episode["video_length"])]
            video.close()
    trained = {
        name: [frame for film in films for frame in film[name][:: len(film[name]) // 5]]
        for name in films[0]
    }
    names = [*(f"panda_joint{number}" for number in range(1, 8)), "gripper"]
    parameters = _parameters(names, ["gripper"], trained)
    urdf, whole = (folder / "urdf/panda.urdf").read_text(), statistics(np.vstack(states))
    return [
        Setup(names, parameters, whole, *actions, poses[::3], film, trained, urdf)
        for poses, film in zip(states, films, strict=True)
    ]


def g1(folder):
    """Two episodes of a Unitree G1, with the statistics of its data set's 100."""
    from vla_ros.recordings.opening import open_dataset

    with open_dataset(folder / "g1_lerobot_v21") as dataset:
        meta, episodes = dataset.meta, [dataset.episode(index) for index in (29, 30)]
        films = [
            [each.frame(*meta.cameras, row)[::4, ::4] for row in range(0, len(each), 6)]
            for each in episodes
        ]
    names = list(meta.state.names)
    hands = [name for name in names if "Hand" in name]
    whole = [
        {k: tuple(v) for k, v in each.statistics.items()} for each in (meta.state, meta.action)
    ]
    velocities = np.vstack([np.gradient(e.actions, 1 / meta.rate, axis=0) for e in episodes])
    trained = {"head": [frame for film in films for frame in film[:: len(film) // 5]]}
    parameters = _parameters(names, hands, trained)
    return [
        Setup(
            names, parameters, *whole, statistics(velocities), e.states[::6], {"head": f}, trained
        )
        for e, f in zip(episodes, films, strict=True)
    ]
