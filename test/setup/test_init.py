import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import rclpy
from hypothesis import given
from hypothesis import strategies as st
from std_msgs.msg import String

from support import messages, setups
from support.commands import overrides
from support.messages import SECOND, START
from support.recordings import STEP, as_in_training, episode, write_ros2
from support.robots import JOINTS, picture, policy_info
from vla_ros import VlaError
from vla_ros.checks.spread import Spread
from vla_ros.checks.training import Distribution, Training
from vla_ros.recordings.dataset_meta import read_meta
from vla_ros.robot.camera_names import in_order, match_cameras, shared_words
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.parameter_file import read_parameter_file, read_settings
from vla_ros.setup.calibration import read_calibration
from vla_ros.setup.draft import Draft
from vla_ros.setup.draft_file import Entry, render_draft, unconfirmed_guesses
from vla_ros.setup.guess_joints import match_names, order_joints
from vla_ros.setup.guess_units import JointRanges, unit_entries
from vla_ros.setup.survey import Survey

TASK = 'say "yes": # 杯子\nunits: radians'


def messy_recording():
    """Joints in alphabetical order beside a wheel, a leader arm, and depth and duplicate images."""
    records = [("/robot/task", START, String(data=TASK))]
    for step in range(20):
        stamp, frame = START + step * STEP, picture(step)
        state = dict(zip(JOINTS, as_in_training(step), strict=True)) | {"left_wheel": step}
        state["gripper"] *= 0.04
        sent = {
            "/a_leader/joint_states": messages.joint_state(dict.fromkeys(JOINTS, 0), stamp),
            "/joint_states": messages.joint_state(dict(sorted(state.items())), stamp),
            "/front/depth": messages.image(frame[..., :2].copy(), stamp, "16UC1"),
            "/front/image_raw": messages.image(frame, stamp),
            "/front/image_raw/compressed": messages.compressed(frame, stamp),
            "/hand_camera/compressed": messages.compressed(frame, stamp),
        }
        records += [(topic, stamp, message) for topic, message in sent.items()]
    return records


def write_urdf(path):
    """From the tip to the base, as CAD exporters write."""
    limits = {name: (0, 0.04) if name == "gripper" else (-1, 3) for name in reversed(JOINTS)}
    joints = "".join(
        f'<joint name="{name}" type="revolute"><limit lower="{low}" upper="{high}"/></joint>'
        for name, (low, high) in limits.items()
    )
    path.write_text(f"<robot>{joints}</robot>")
    return path


def write_dataset(folder, low=-100, names=None):
    (folder / "meta").mkdir(parents=True)
    state = {"dtype": "float32", "names": names or [f"{name}.pos" for name in JOINTS]}
    info = {"fps": 25, "features": {"observation.state": state, "action": state}}
    (folder / "meta" / "info.json").write_text(json.dumps(info))
    stats = {"action": {"min": [low, -50, -50, -50, -50, 0], "max": [50] * 5 + [100]}}
    (folder / "meta" / "stats.json").write_text(json.dumps(stats))
    return folder


@pytest.fixture
def init(cli, packs, tmp_path):
    def run(records, *words, pack="pi05/tiny"):
        bag, file = write_ros2(tmp_path / "bag", records), tmp_path / "robot.yaml"
        outcome = cli("init", *overrides(packs.settings(pack)), "--bag", bag, "--out", file, *words)
        assert outcome.code == 0
        return read_parameter_file(file), file

    return run


def test_a_draft_from_a_messy_bag_passes_check_and_marks_its_guesses(init, cli, tmp_path):
    drafted, file = init(messy_recording(), "--urdf", write_urdf(tmp_path / "arm.urdf"))
    expected = {
        "task_topic": "/robot/task",
        "control_rate": 10.0,
        "camera.wrist.topic": "/hand_camera/compressed",
        "camera.front.topic": "/front/image_raw",
        "joints": JOINTS,
        "joint_topics": ["/joint_states"],
        "grippers": ["gripper"],
        "units": "degrees",
        "joint.gripper.scale": 2500.0,
    }
    assert {name: drafted[name] for name in expected} == expected
    assert "task:" not in file.read_text()
    marked = [
        "control_rate",
        "camera",
        "action_space",
        "joint_topics",
        "grippers",
        "units",
        "joint",
    ]
    assert unconfirmed_guesses(file) == marked
    assert cli("check", "--params-file", file, "--bag", "bag").code == 0


def test_the_published_urdf_is_saved_but_replaces_no_edited_one(init, cli, packs, tmp_path):
    urdf = write_urdf(tmp_path / "arm.urdf").read_text()
    drafted, file = init([("/robot_description", START, String(data=urdf)), *messy_recording()])
    saved = tmp_path / "robot.urdf"
    assert (drafted["urdf"], saved.read_text()) == (str(saved), urdf)
    saved.write_text(edited := urdf.replace('upper="3"', 'upper="2"'))
    words = [*overrides(packs.settings("pi05/tiny")), "--bag", "bag", "--out", file, "--force"]
    assert cli("init", *words).code == 0
    assert saved.read_text() == edited != urdf
    assert read_settings(str(file), []).urdf == str(saved)


def test_ros_reads_a_draft_as_we_do(init, graph):
    drafted, file = init(messy_recording(), "-p", "max_age:=2", "-p", "seed:=3")
    node = rclpy.create_node(
        "vla_policy",
        context=graph.node.context,
        cli_args=["--ros-args", "--params-file", str(file)],
        automatically_declare_parameters_from_overrides=True,
    )
    read_by_ros = {name: node.get_parameter(name).value for name in drafted}
    node.destroy_node()
    assert read_by_ros == drafted
    assert isinstance(read_by_ros["max_age"], float)


def test_percent_of_range_is_told_from_degrees(init, tmp_path):
    sources = [
        "--urdf",
        write_urdf(tmp_path / "a.urdf"),
        "--dataset",
        write_dataset(tmp_path / "d"),
    ]
    drafted, file = init(episode(5), *sources, "-p", "joint.gripper.scale:=7")
    assert (drafted["joint.gripper.scale"], drafted.get("joint.gripper.offset")) == (7, None)
    assert "units" not in drafted
    # -1..3 radians becomes -100..100.
    assert (drafted["joint.elbow_flex.scale"], drafted["joint.elbow_flex.offset"]) == (50, -50)
    assert drafted["control_rate"] == 25.0
    assert "control_rate" not in unconfirmed_guesses(file)
    degrees = write_dataset(tmp_path / "degrees", low=-90, names={"motors": ["a", "b"]})
    dataset = read_meta(str(degrees / "meta"))
    assert (dataset.in_percent, dataset.state.names) == (False, ("a", "b"))


def test_what_cannot_be_guessed_is_left_to_do(init):
    drafted, file = init(episode(5), pack="internvla_a1/tiny")
    assert "joints" not in drafted
    assert "TO DO: List the 14 joints of the state" in file.read_text()
    assert (drafted["cameras"], drafted["units"]) == (["image1"], "radians")


def test_openvla_and_stamps_on_another_clock(init):
    records = [(topic, time + 99 * SECOND, message) for topic, time, message in episode(5)]
    drafted, file = init(records, "-p", "control_rate:=5", pack="openvla/tiny")
    assert (drafted["stamp_source"], drafted["control_rate"]) == ("receive", 5.0)
    assert not drafted.keys() & {"joints", "action_space"}
    assert "# action_frame:" in file.read_text()


def test_refusals(cli, packs, tmp_path):
    write_ros2(tmp_path / "bag", [("/chatter", START, String(data="hi"))])
    (tmp_path / "mine.yaml").write_text("mine")
    (tmp_path / "info.json").write_text("{}")
    for words, cause in [
        (["--out", "mine.yaml"], "mine.yaml exists"),
        (["--dataset", "bag"], "has no info.json"),
        (["--dataset", "."], "not laid out as LeRobot"),
        ([], "nothing can be drafted"),
    ]:
        outcome = cli("init", packs.settings("pi05/tiny")["checkpoint"], "--bag", "bag", *words)
        assert (outcome.code, outcome.out) == (1, "")
        assert cause in outcome.err
    assert (tmp_path / "mine.yaml").read_text() == "mine"


@given(
    st.text(min_size=1, max_size=40) | st.sampled_from(["no", "1e3", "~", "a: b", "Null", "0x1"])
)
def test_any_text_comes_back_as_it_was(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "draft.yaml"
    entries = [
        Entry("task", text, text, True),
        Entry("joints", [text]),
        Entry("max_age", math.ulp(1)),
    ]
    file.write_text(render_draft(entries), encoding="utf-8")
    assert read_parameter_file(file) == {entry.name: entry.value for entry in entries}


def test_order_of_joints_without_names_to_go_by():
    arm = ["waist", "shoulder", "elbow", "wrist", "finger_a"]
    both = [f"{side}_{name}" for side in ("left", "right") for name in arm]
    assert order_joints(sorted([*both, "left_finger_b", "right_finger_b"]), {}, 10) == both
    numbered = ["finger2", "joint10", "finger1", "joint2", "wheel1"]
    mimic = {"finger1": UrdfJoint("prismatic", 0, 1, None, mimic=True)}
    assert order_joints(numbered, mimic, 3) == ["joint2", "joint10", "finger2"]


def test_names_match_only_when_there_is_no_doubt():
    assert match_names(["b.pos", "a.pos"], ["arm_a_joint", "arm_b_joint"]) == [
        "arm_b_joint",
        "arm_a_joint",
    ]
    assert match_names(["a"], ["left_a", "right_a"]) is None
    topics = ["/cam_right_wrist/image", "/cam_left_wrist/image", "/cam_high/image"]
    assert (
        list(match_cameras(["image0", "image1", "image2"], topics, shared_words, in_order).values())
        == topics[::-1]
    )


ALOHA = ["waist", "shoulder", "elbow", "wrist_angle", "gripper", "left_finger", "right_finger"]


def drafted(topics, trained=(), rate=1.0, **info):
    """The values of a draft for a robot with these joints on each topic."""
    survey = Survey(SimpleNamespace(topics={}))
    for topic, names in topics.items():
        survey.topics[topic].joints = {name: Spread() for name in names}
        survey.topics[topic].gaps.add(1 / rate)
    draft = Draft(policy_info(**info), Training(state_names=tuple(trained)), survey, {}, {}, {}, [])
    return {entry.name: entry.value for entry in draft.entries()}


@pytest.mark.parametrize("named", [True, False])
def test_twin_arms_are_told_apart_by_their_topics(named):
    sides = ("right", "left")
    topics = {
        f"/{role}_{side}/joint_states": ALOHA for role in ("leader", "follower") for side in sides
    }
    names = [f"{side}_{name}" for side in reversed(sides) for name in ALOHA[:5]]
    draft = drafted(topics, names if named else (), state_width=10)
    assert (draft["joints"], draft["grippers"]) == (names, ["left_gripper", "right_gripper"])
    assert list(draft["joint"]) == names
    source = {"topic": "/follower_right/joint_states", "ros_name": "elbow"}
    assert draft["joint"]["right_elbow"] == source


def test_a_relayed_topic_is_no_twin():
    draft = drafted({"/joint_states": JOINTS, "/arm/joint_states": JOINTS}, state_width=12)
    assert (draft["joints"], "joint" in draft) == (None, False)


def test_velocities_and_efforts_are_drafted_from_the_data_sets_names():
    trained = [f"{name}.{kind}" for name in ("pan", "gripper") for kind in ("pos", "vel", "torque")]
    draft = drafted({"/joints": ["gripper", "pan_joint"]}, trained, state_width=6, action_width=2)
    assert draft["joints"][:4] == ["pan_joint", "pan_joint.vel", "pan_joint.torque", "gripper"]
    assert (draft["action_names"], draft["grippers"]) == (["pan_joint", "gripper"], ["gripper"])
    assert draft["joint_topics"] == ["/joints"]


def test_scales_from_a_calibration(init, cli, tmp_path):
    motors = {name: {"drive_mode": 0, "range_min": 1024, "range_max": 3072} for name in JOINTS}
    motors["wrist_roll"] = {"drive_mode": 1, "range_min": 0, "range_max": 4095}
    (file := tmp_path / "follower.json").write_text(json.dumps(motors))
    words = ["--dataset", write_dataset(tmp_path / "d"), "--calibration", file]
    drafted, draft = init(episode(5), *words)
    scales = [drafted[f"joint.{name}.scale"] for name in ("elbow_flex", "wrist_roll", "gripper")]
    assert scales == pytest.approx([200 / math.pi, -100 / math.pi, 100 / math.pi], rel=1e-3)
    assert drafted["joint.elbow_flex.offset"] == drafted["joint.gripper.offset"] == 0
    for content, cause in [
        ({"motor_names": JOINTS}, "former format"),
        ({"elbow_flex": {"range_min": 9, "range_max": 9}}, "elbow_flex needs the numbers"),
        ({"knee": motors["gripper"]}, "The calibration is for knee"),
    ]:
        file.write_text(json.dumps(content))
        assert cause in cli("init", "--params-file", draft, "--bag", "bag", *words).err


@pytest.mark.parametrize(
    ("reach", "units"),
    [(2.0, "radians"), (140.0, "degrees"), (70.3, None), (800 * 360 / 4095, "degrees")],
)
def test_degrees_are_not_guessed_where_they_may_be_percent(reach, units):
    training = trained_on([-reach] * 2, [reach] * 2)
    (entry,) = unit_entries(["a", "b"], [], training, JointRanges({}, {}, {}))
    assert (entry.value, entry.guessed) == (units, True)


def trained_on(low, high):
    known = setups.statistics(np.array([low, high]))
    return Training(Distribution.of(known, len(low)))


def test_a_gripper_that_was_recorded_as_its_width():
    robot = JointRanges({"finger": UrdfJoint("prismatic", 0, 0.04, 1, mimic=False)}, {}, {})
    _, entry = unit_entries(["a", "finger"], ["finger"], trained_on([-1, 0], [1, 0.08]), robot)
    assert entry.value == {"finger": {"scale": 2.0, "offset": 0.0}}


def test_named_joints_with_numbers_are_put_in_order():
    arm = ["shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3", "finger"]
    prefixed = [*(f"ur5e_{name}" for name in arm[:-1]), "finger"]
    with_a_tool = [*(f"joint_{number}" for number in range(1, 7)), "drive_joint"]
    for names in (arm, prefixed, with_a_tool):
        assert order_joints(names[::-1], {}, 7) == names


@pytest.mark.parametrize("key", ["drive_mode", "range_min"])
def test_a_calibration_with_text_for_a_number_is_refused(tmp_path, key):
    motor = {"drive_mode": 0, "range_min": 800, "range_max": 3000, key: "0"}
    (file := tmp_path / "arm.json").write_text(json.dumps({"elbow": motor}))
    with pytest.raises(VlaError, match=key):
        read_calibration(file)


@pytest.mark.parametrize(("measured", "expected"), [(29.2, 30.0), (14.5, 15.0), (38, None)])
def test_a_rate_is_a_usual_one_or_is_left_to_do(measured, expected):
    assert drafted({"/joint_states": JOINTS}, rate=measured)["control_rate"] == expected


def test_another_projects_action_space_is_not_guessed():
    assert drafted({"/joint_states": JOINTS}, family="remote")["action_space"] is None
    unknown = drafted({"/joint_states": JOINTS}, family="remote", robot_units=False)
    assert unknown["remote_robot_units"] is None
