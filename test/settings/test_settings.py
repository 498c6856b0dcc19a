from pathlib import Path

import pytest

from vla_ros.core.errors import SettingsError
from vla_ros.core.placement import Placement
from vla_ros.settings import reference
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import read_settings
from vla_ros.settings.policy import policy_settings

ROOT = Path(__file__).parents[2]
FILE = """\
/**:
  ros__parameters:
    checkpoint: /models/a
    control_rate: 30
    max_age: 1e-1
    precision: Float32
    task: Plie la serviette à thé
    camera:
      image0: {topic: /head}
    joint:
      shoulder_pan.pos: {scale: 2}
"""


def read(tmp_path, content, *overrides):
    (tmp_path / "robot.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_settings(str(tmp_path / "robot.yaml"), overrides)


def test_overrides_win_and_text_stays_text(tmp_path):
    settings = read(tmp_path, FILE, "task:=yes: #1", "control_rate:=15", "joints:=[a, b]")
    assert (settings.task, settings.control_rate, settings.joints) == ("yes: #1", 15.0, ("a", "b"))


def test_only_our_sections_count(tmp_path):
    others = (
        "driver: {ros__parameters: {seed: 1}}\nleft: {vla_policy: {ros__parameters: {threads: 3}}}"
    )
    settings = read(tmp_path, FILE + others)
    assert (settings.seed, settings.threads, settings.checkpoint) == (0, 3, "/models/a")


@pytest.mark.parametrize(
    ("content", "message"),
    [("checkpoint: a", "ros__parameters"), ("", "ros__parameters"), ("a: [", "not valid YAML")],
)
def test_bad_file(tmp_path, content, message):
    with pytest.raises(SettingsError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("contol_rate", 30, "Did you mean `control_rate`"),
        ("unit", "degrees", "Did you mean `units`"),
        ("joint.a.scal", 2.0, "Did you mean `joint.a.scale`"),
        ("joint.a.gain", 2.0, "joint.NAME.scale"),
        ("joint.a.max_speed", 2.0, "joint.NAME.max_velocity"),
        ("joint.max_velocity", 2.0, "Did you mean `joint.NAME.max_velocity`"),
        ("jonit.a.max_velocty", 2.0, "Did you mean `joint.a.max_velocity`"),
        ("max_acelleration", 1.0, "Did you mean `max_acceleration`"),
        ("mxa_acceleratoin", 1.0, "Did you mean `max_acceleration`"),
        ("camera.a.topc", "/a", "Did you mean `camera.a.topic`"),
        ("camera", ["a"], "Did you mean `cameras`"),
        ("joints", ["a", ""], "empty or repeated"),
        ("use_simtime", True, "Did you mean `use_sim_time`"),
        ("max_age", "0,5", "must be a number, not '0,5'"),
        ("seed", 10**400, "whole number"),
        ("cameras.image0.topic", "/a", "Did you mean `camera.image0.topic`"),
        ("precision", "fp16", "auto, float32, bfloat16"),
        ("control_rate", -1, "from 0.0 to"),
        ("control_rate", float("nan"), "must be a number"),
        ("threads", 1.5, "whole number"),
        ("threads", True, "whole number"),
        ("joints", "a", "must be a list"),
        ("joints", ["a", "a"], "repeated entry: 'a'"),
        ("task", 5, "in quotes"),
        ("task", "x" * 5000, "5000 bytes; the limit is 4096"),
        ("placement", "gpu", "not a placement"),
        ("checkpoint_sha256", "abc", "64 hexadecimal"),
    ],
)
def test_bad_parameter(name, value, message):
    with pytest.raises(SettingsError, match=message):
        build_settings(PolicyNodeSettings, {name: value})


def test_foreign_parameter_is_named_but_allowed(tmp_path, caplog):
    assert read(tmp_path, FILE + "    wheel_radius: 1\n    use_sim_time: true").checkpoint
    assert "does not have: wheel_radius." in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        *("command_type", "controller_rate", "mask", "output", "filter.window", "max_range"),
        *("joints.elbow.gain", "stats.period", "outputs.type", "scale.linear", "max_log_level"),
    ],
)
def test_a_parameter_that_only_resembles_ours_is_a_warning(tmp_path, caplog, name):
    assert read(tmp_path, f"{FILE}    {name}: 1") == read(tmp_path, FILE)
    assert f"does not have: {name}" in caplog.text


def test_the_warning_names_a_similar_parameter(tmp_path, caplog):
    read(tmp_path, FILE, "camera_tolerance_sec:=1")
    assert "camera_tolerance_sec (did you mean `camera_tolerance`?)" in caplog.text


@pytest.mark.parametrize("node", [PolicyNodeSettings, ExecutorSettings])
@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("camera.dry_run", "Put `dry_run` directly under"),
        ("pose.speed_scale", "Put `speed_scale` directly under"),
        ("pose.home.speed_scale", "Put `speed_scale` directly under"),
        ("safety.stop_time", "Put `stop_time` directly under"),
        ("max_velocity", "joint.NAME.max_velocity"),
        ("maxVelocity", "joint.NAME.max_velocity"),
        ("joint_limits.elbow.max_velocity", "joint.NAME.max_velocity"),
        ("max_linear_speed", "output.NAME.max_linear_speed"),
        ("workspace_min", "output.NAME.workspace_min"),
        ("max_acceleration_limit", "max_acceleration"),
        ("velocity_scale", "speed_scale"),
        ("speed", "speed_scale"),
        ("deadman", "deadman_topic"),
        ("dry-run", "dry_run"),
        ("camera.front.fps", "camera.NAME.topic"),
        ("camera.width", "camera.NAME.topic"),
        ("pose.home", "pose.NAME.position"),
    ],
)
def test_both_nodes_refuse_a_setting_that_would_have_no_effect(node, name, fix):
    with pytest.raises(SettingsError, match=f"`{name}` is not a parameter.*{fix}"):
        build_settings(node, {name: 0.2})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("  dry_run: true", "dry_run` is outside `ros__parameters`"),
        ("speed_scale: 0.1", "`speed_scale` is outside `ros__parameters`"),
        ("joint: {a: {max_velocity: 1}}", "`joint.a.max_velocity` is outside"),
        ("vla_policy: {ros__parameters: {dry_run: true}}", "Move it under `/"),
    ],
)
def test_a_safety_setting_that_the_executor_would_not_see(tmp_path, lines, message):
    with pytest.raises(SettingsError, match=message):
        read(tmp_path, FILE + lines)


def test_another_node_may_have_limits_in_its_own_section(tmp_path):
    servo = "servo: {ros__parameters: {max_velocity: 1, camera: {dry_run: true}}}"
    assert read(tmp_path, FILE + servo) == read(tmp_path, FILE)


def test_a_list_of_one_empty_string_is_empty(tmp_path):
    settings = read(tmp_path, FILE + '    grippers: [""]\n    delta_mask: [""]', "joints:=['']")
    assert settings == read(tmp_path, FILE)


def test_unknown_keyword_lists_the_known():
    with pytest.raises(SettingsError, match=r"`device` is not a setting.*placement"):
        policy_settings({"device": "cpu"})
    with pytest.raises(SettingsError, match="Did you mean `precision`"):
        policy_settings({"percision": "int8"})


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("CUDA:1", "cuda:1"),
        (" cpu + cpu ", "cpu+cpu"),
        ("cuda+DirectML:Radeon 890M", "cuda+directml:Radeon 890M"),
        ("radeon-cosmos", "cpu+directml:Radeon"),
    ],
)
def test_placement(text, spelt):
    assert str(Placement.parse(text)) == spelt


@pytest.mark.parametrize("text", ["", "directml", "cpu+", "cuda:x", "cpu+auto", "cpu+cpu+cpu"])
def test_not_a_placement(text):
    with pytest.raises(SettingsError, match="not a placement"):
        Placement.parse(text)


def test_reference_page_is_current():
    assert (ROOT / "docs/parameters.md").read_text() == reference.render(), "run `make docs`"
