import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.messages import SECOND, START, compressed, image, joint_state
from support.robots import policy_info
from vla_ros import VlaError
from vla_ros.robot.robot import Robot
from vla_ros.sensing import camera
from vla_ros.sensing.observer import Observer

MS = SECOND // 1000
PERIOD = 40 * MS


def frame(index, stamp):
    """A picture that says which frame it is."""
    return image(np.full((2, 2, 3), index % 256, np.uint8), stamp)


def indices(observation, name="a"):
    return [int(pixels[0, 0, 0]) for pixels in observation.images[name]]


class Rig:
    """Two cameras and two joint topics at 25 Hz, with a history gap of 15 frames."""

    def __init__(self, **changes):
        parameters = {
            "camera.a.topic": "/a",
            "camera.b.topic": "/b",
            "joints": ["j1", "j2", "grip"],
            "grippers": ["grip"],
            "joint_topics": ["/arm", "/hand"],
            "control_rate": 25,
            **changes,
        }
        robot, self.restarts = Robot.from_parameters(parameters), []
        info = policy_info(history=2, history_gap=15, state_width=len(robot.state))
        self.observer = Observer(robot, info, lambda reason, now: self.restarts.append(reason))
        self.index, self.now = -1, START

    def messages(self, stamp):
        return {
            "/a": frame(self.index, stamp),
            "/b": frame(self.index, stamp),
            "/arm": joint_state({"other": 9, "j2": 2, "j1": self.index / 1000}, stamp),
            "/hand": joint_state({"grip": 0.5}, stamp),
        }

    def run(self, frames=1, change=lambda messages, stamp: None):
        """Returns the observations made."""
        made = []
        for _ in range(frames):
            self.index += 1
            self.now = START + self.index * PERIOD
            messages = self.messages(self.now)
            change(messages, self.now)
            for topic, sent in messages.items():
                for message in sent if isinstance(sent, list) else [sent]:
                    self.observer.feed(topic, message, self.now)
            made.append(self.observer.observe(self.now))
        return [each.observation for each in made if each]

    @property
    def complaint(self):
        return " | ".join(map(str, self.observer.problems(self.now)))


def test_history_is_chosen_by_time_and_starts_with_the_oldest_there_is():
    made = Rig().run(40)
    assert [indices(each) for each in made] == [[max(0, n - 15), n] for n in range(40)]
    assert [each.stamp_ns for each in made] == [START + n * PERIOD for n in range(40)]
    assert indices(Rig(control_rate=75).run(20)[-1], "b") == [14, 19]


def test_history_does_not_count_frames():
    def drop_odd(messages, stamp):
        if (stamp - START) // PERIOD % 3:
            del messages["/a"], messages["/b"]

    assert indices(Rig().run(31, drop_odd)[-1]) == [15, 30]


def test_history_does_not_reach_across_a_dropout():
    rig = Rig()
    rig.run(20)
    rig.run(14, lambda messages, _: messages.pop("/a"))
    assert indices(rig.run(2)[-1]) == [34, 35]


def test_joints_merge_by_name_and_change_units():
    changes = {"units": "degrees", "joint.j2.offset": 1, "joint.grip.scale": 10}
    state = Rig(**changes).run(11)[-1].state
    assert state == pytest.approx([math.degrees(0.01), math.degrees(2) + 1, 5])
    assert Rig(units="degrees").run()[0].state[2] == 0.5


def test_joints_split_over_messages_of_one_topic():
    def split(messages, stamp):
        messages["/arm"] = [
            joint_state({"j2": 2}, stamp),
            joint_state({"j1": 1}, stamp),
            joint_state({"wheel": 3}, 0),
        ]

    assert Rig().run(3, split)[-1].state.tolist() == [1, 2, 0.5]


def test_an_observation_is_made_once_and_decodes_only_what_it_uses(monkeypatch):
    rig, decoded, decode = Rig(), [], camera.decode_image
    monkeypatch.setattr(camera, "decode_image", lambda *a: decoded.append(1) or decode(*a))
    with monkeypatch.context() as patch:
        patch.setattr(rig.observer, "observe", lambda now: None)
        rig.run(30)
    assert not rig.observer.observe(rig.now, not_before=rig.now + 1)
    assert indices(rig.observer.observe(rig.now).observation) == [14, 29]
    assert not rig.observer.observe(rig.now)
    assert len(decoded) == 4


def corrupt(stamp):
    message = compressed(np.zeros((8, 8, 3), np.uint8), stamp, "jpeg")
    message.data = message.data[:-20]
    return message


def mismatched(stamp):
    message = joint_state({"j1": 1, "j2": 2}, stamp)
    message.name = ["j1", "j2", "other"]
    return message


FAULTS = {
    "zero stamp": ("/a", lambda t: frame(0, 0), ["stamps are 0", "stamp_source: receive"]),
    "zero joint stamp": ("/hand", lambda t: joint_state({"grip": 0}, 0), ["stamps are 0"]),
    "late stamps": ("/b", lambda t: frame(0, t - 900 * MS), ["0.900 s behind", "Synchronize"]),
    "early stamps": ("/b", lambda t: frame(0, t + 2 * SECOND), ["2.000 s ahead", "max_age"]),
    "bag time": ("/a", lambda t: frame(0, t - 10**6 * SECOND), ["use_sim_time"]),
    "stale camera": ("/a", lambda t: [], ["0.80 s old", "Check the camera"]),
    "stale joint": ("/arm", lambda t: joint_state({"j1": 0}, t), ["j2 was last heard 0.80 s ago"]),
    "nan": ("/arm", lambda t: joint_state({"j1": 0, "j2": math.nan}, t), ["j2 is nan", "encoder"]),
    "malformed": ("/arm", mismatched, ["3 names for 2 positions"]),
    "depth": (
        "/b",
        lambda t: image(np.zeros((2, 2), np.uint16), t, "16UC1"),
        ["depth", "colour topic"],
    ),
    "short": ("/b", lambda t: image(np.zeros((2, 2), np.uint8), t), ["needs 12 bytes", "has 4"]),
    "corrupt": ("/a", corrupt, ["not a whole JPEG"]),
    "second publisher": (
        "/arm",
        lambda t: [joint_state({"j1": 0, "j2": 2 * (n % 2)}, t + (n - 3) * MS) for n in range(4)],
        ["j2 is both", "2 publishers"],
    ),
    "second topic": (
        "/hand",
        lambda t: joint_state({"grip": 0, "j2": 1}, t),
        ["/arm, /hand", "j2 is both"],
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_data_gives_a_reason_and_no_observation_until_it_mends(fault):
    topic, make, words = FAULTS[fault]
    rig = Rig()
    assert len(rig.run(20)) == 20
    assert not rig.complaint
    assert not rig.run(20, lambda messages, stamp: messages.update({topic: make(stamp)}))
    assert all(word in rig.complaint for word in [topic, *words]), rig.complaint
    assert rig.run(15)[-1].stamp_ns == rig.now
    assert not rig.complaint


def test_silent_topics_and_missing_joints_are_named():
    rig = Rig()
    assert all(
        words in rig.complaint
        for words in ("/a: 0 frames", "/b: 0 frames", "/arm, /hand: 0 messages")
    )
    rig.run(
        2, lambda messages, stamp: messages.update({"/hand": joint_state({"finger": 0}, stamp)})
    )
    assert "1 of 3 joints: grip. Other names there: finger, other." in rig.complaint
    assert "use_sim_time" in str(Rig().observer.problems(0)[0])


def test_cameras_that_are_too_far_apart():
    rig = Rig(camera_tolerance=0.01)
    assert not rig.run(
        5, lambda messages, stamp: messages.update({"/b": frame(0, stamp - 20 * MS)})
    )
    assert "/a, /b: their nearest frames are 0.020 s apart" in rig.complaint


def test_receive_time_serves_for_zero_stamps():
    rig = Rig(stamp_source="receive")
    made = rig.run(20, lambda messages, _: messages.update(rig.messages(0)))
    assert (indices(made[-1]), made[-1].stamp_ns) == ([4, 19], rig.now)


def test_a_jump_back_starts_afresh():
    rig = Rig()
    rig.run(40)
    rig.index = 4
    assert [indices(each) for each in rig.run(2)] == [[5, 5], [5, 6]]
    assert rig.restarts == ["clock jump"]


def test_a_looping_bag_is_noticed_by_receive_time_too():
    rig = Rig(stamp_source="receive")
    rig.run(40)
    made = rig.run(2, lambda messages, stamp: messages.update(rig.messages(stamp - 40 * PERIOD)))
    assert (indices(made[-1]), rig.restarts) == ([40, 41], ["clock jump"])


def test_buffers_are_bounded_in_time_and_in_count():
    rig = Rig()
    rig.run(300)
    frames = rig.observer._cameras["a"].frames
    assert len(frames) == 41
    for nanosecond in range(2000):
        rig.observer.feed("/a", frame(0, rig.now + nanosecond), rig.now)
    assert len(frames) == 512


def test_measurements():
    rig = Rig()
    rig.run(20, lambda messages, stamp: messages.update({"/b": frame(0, stamp - 10 * MS)}))
    values = rig.observer.measurements(rig.now + 5 * MS)
    expected = {
        "/b rate_hz": 25,
        "/b age_s": 0.005,
        "/b stamp_skew_s": 0.01,
        "camera_skew_s": 0.01,
        "history_gap_s": 0.6,
    }
    assert {key: values[key] for key in expected} == pytest.approx(expected)


def test_a_topic_named_twice():
    with pytest.raises(VlaError, match="/a is named twice"):
        Rig(**{"camera.b.topic": "/a"})


@given(
    st.integers(0, 32), st.integers(0, 200), st.integers(0, 200), st.randoms(use_true_random=False)
)
@settings(max_examples=20)
def test_late_unsynchronized_cameras_and_fast_joints_lose_few_sets(phase, delay_a, delay_b, rng):
    observer = Rig(joint_topics=["/arm"], joints=["j1"], grippers=[]).observer
    jitter = random.Random(rng.random())
    events = [
        (t + MS, "/arm", joint_state({"j1": (t - START) / SECOND}, t))
        for t in range(START, START + 1300 * MS, 4 * MS)
    ]
    for topic, offset, delay in (("/a", 0, delay_a), ("/b", phase, delay_b)):
        for n in range(30):
            stamp = START + (33 * n + offset) * MS
            events.append((stamp + (delay + jitter.randrange(5)) * MS, topic, frame(n, stamp)))
    made = []
    for now, topic, message in sorted(events, key=lambda event: event[0]):
        observer.feed(topic, message, now)
        if observed := observer.observe(now):
            made.append(observed.observation)
    assert len(made) >= 28
    for each in made[1:]:  # the very first frame may have no partner before it
        stamps = [
            START + 33 * indices(each)[1] * MS,
            START + (33 * indices(each, "b")[1] + phase) * MS,
        ]
        assert max(stamps) - min(stamps) <= 17 * MS
        assert each.stamp_ns == min(stamps)
        assert abs(each.state[0] - (each.stamp_ns - START) / SECOND) <= 0.0021


@pytest.mark.parametrize(
    ("corrections", "expected"),
    [
        ({"rotation": 90}, [[4, 1], [5, 2], [6, 3]]),
        ({"rotation": 180}, [[6, 5, 4], [3, 2, 1]]),
        ({"rotation": 270}, [[3, 6], [2, 5], [1, 4]]),
        ({"flip": "horizontal"}, [[3, 2, 1], [6, 5, 4]]),
        ({"flip": "vertical"}, [[4, 5, 6], [1, 2, 3]]),
        ({"crop": [1, 0, 2, 1], "rotation": 90, "flip": "vertical"}, [[3], [2]]),
        ({"swap_red_blue": True}, [[0, 0, 0], [0, 0, 0]]),
    ],
)
def test_a_camera_is_corrected_in_every_frame_of_its_history(corrections, expected):
    pixels = np.zeros((2, 3, 3), np.uint8)
    pixels[..., 0] = [[1, 2, 3], [4, 5, 6]]
    rig = Rig(**{f"camera.a.{key}": value for key, value in corrections.items()})
    sent = {"/a": pixels, "/b": pixels}
    made = rig.run(
        20, lambda all_, stamp: all_.update({t: image(p, stamp) for t, p in sent.items()})
    )
    assert [each[..., 0].tolist() for each in made[-1].images["a"]] == [expected] * 2
    assert np.array_equal(made[-1].images["b"][-1], pixels)


def test_corrections_that_cannot_be_applied_are_refused():
    for key, value in (("rotation", 45), ("crop", [0, 0, 2]), ("crop", [0, 0, 0, 2])):
        with pytest.raises(VlaError, match=key):
            Rig(**{f"camera.a.{key}": value})
    rig = Rig(**{"camera.a.crop": [1, 0, 2, 2]})
    assert not rig.run(3)
    assert "does not fit a frame of 2x2" in rig.complaint


@pytest.mark.parametrize(("mebibytes", "frames"), [(4, 20), (3, 15)])
def test_buffers_are_bounded_in_bytes_and_never_shorten_the_history_silently(mebibytes, frames):
    def large(messages, stamp):
        messages["/a"] = image(np.full((160, 210, 3), rig.index, np.uint8), stamp)

    rig = Rig(max_buffer_mib=mebibytes)
    made = rig.run(60, large)
    assert len(rig.observer._cameras["a"].frames) == frames
    assert all(indices(each) == [max(0, n - 15), n] for n, each in enumerate(made))
    assert len(made) == (60 if frames > 15 else 15)
    assert ("raise `max_buffer_mib`" in rig.complaint) == (frames <= 15)
