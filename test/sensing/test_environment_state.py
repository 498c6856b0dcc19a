"""A policy without cameras, which takes `observation.environment_state` in their place."""

import numpy as np
import pytest

from support.messages import SECOND, START, image, joint_state
from support.robots import picture, policy_info
from vla_ros import Observation, VlaError
from vla_ros.core.request import make_request
from vla_ros.recordings.message_types import empty_message
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.codecs.array import FLOAT_ARRAY, ArrayCommand
from vla_ros.robot.robot import Robot
from vla_ros.sensing.observer import Observer

MS = SECOND // 1000
PARAMETERS = {"joints": ["x"], "control_rate": 10, "environment_state_topic": "/objects"}
HISTORY = {"history": 2, "state_history": 2, "history_gap": 1}


def info(**changes):
    return policy_info(**{"cameras": (), "state_width": 1, "environment_width": 2, **changes})


def objects(*values):
    ArrayCommand(np.array(values, float)).fill(message := empty_message(FLOAT_ARRAY))
    return message


def observations(described, joint_period=100, **parameters):
    """The objects come every 100 ms, 3 ms late. Every value is its time in ms."""
    robot = Robot.from_parameters(PARAMETERS | parameters)
    observer, made = Observer(robot, described, lambda reason, now: None), []
    for ms in range(310):
        now = START + ms * MS
        if ms % joint_period == 0:
            observer.feed("joint_states", joint_state({"x": ms}, now), now)
        if ms % 100 == 3:
            observer.feed("/objects", objects(ms - 3, -1), now)
        if ms == 105 and described.cameras:
            observer.feed("wrist/image_raw", image(picture(0), now - 5 * MS), now)
        if observed := observer.observe(now):
            made.append(observed.observation)
    return made


@pytest.mark.parametrize("joint_period", [100, 10])
def test_without_cameras_each_new_state_is_observed_once(joint_period):
    made = observations(info(), joint_period)
    assert [each.stamp_ns for each in made] == [START + ms * MS for ms in (0, 100, 200, 300)]
    assert [each.environment_state.tolist() for each in made] == [
        [ms, -1] for ms in (0, 100, 200, 300)
    ]
    assert [each.state.tolist() for each in made] == [[0], [100], [200], [300]]
    assert not any(each.images for each in made)


def test_it_has_the_history_of_the_state():
    first, *_, last = observations(info(**HISTORY))
    assert first.environment_state[:, 0].tolist() == [0, 0]
    assert last.environment_state[:, 0].tolist() == last.state[:, 0].tolist() == [200, 300]


def test_it_may_be_the_only_input_or_go_with_a_camera():
    alone = observations(info(state_width=0, action_width=1))
    assert [(each.state, each.environment_state[0]) for each in alone[:2]] == [
        (None, 0),
        (None, 100),
    ]
    (seen,) = observations(info(cameras=("wrist",)), 10, cameras=["wrist"])
    assert (seen.stamp_ns, seen.environment_state[0]) == (START + 100 * MS, 100)


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (None, "correct `environment_state_topic`"),
        (objects(1, 2, 3), "3 values, but the checkpoint takes 2"),
        (objects(1, np.nan), "environment_state[1] is nan"),
    ],
)
def test_a_bad_topic_is_named(message, complaint):
    observer = Observer(Robot.from_parameters(PARAMETERS), info(), lambda reason, now: None)
    observer.feed("joint_states", joint_state({"x": 0}), START)
    if message:
        observer.feed("/objects", message, START)
    assert not observer.observe(START)
    (problem,) = observer.problems(START)
    assert problem.subject == "/objects"
    assert complaint in str(problem)


def test_the_parameters_must_fit():
    for changes, complaint in (
        ({"environment_state_topic": ""}, "Set `environment_state_topic`"),
        ({"cameras": ["top"]}, "takes no camera"),
    ):
        with pytest.raises(VlaError, match=complaint):
            ChunkLayout(Robot.from_parameters(PARAMETERS | changes), info())


def test_a_request_has_the_whole_history():
    request = make_request(info(**HISTORY), Observation({}, [0], environment_state=[1, 2]))
    assert request.environment_state.tolist() == [[1, 2], [1, 2]]
    for given in (None, [1, 2, 3], np.zeros((3, 2)), [1, np.inf], 3):
        with pytest.raises(VlaError, match="`environment_state`"):
            make_request(info(**HISTORY), Observation({}, [0], environment_state=given))
