"""Parameter, statistics and URDF files as people save them give the clean file's result."""

import json
import re

import cv2
import numpy as np
import pytest

from support.packs import describe
from support.saving import SAVED_AS
from vla_ros import VlaError
from vla_ros.checkpoints.files import read_json
from vla_ros.robot.codecs import image as images
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint, read_urdf, read_urdf_file
from vla_ros.runtime.remote.api_key import read_api_key
from vla_ros.settings.parameter_file import read_settings

PARAMETERS = """\
/**:
  ros__parameters:
    control_rate: 30.0
    max_age: 0.1
    threads: 2
    autostart: true
    precision: float32
    task: Plie la serviette à thé
    cameras: [image0]
    camera:
      image0: {topic: /head}
    joint:
      Pan.pos: {scale: 2.0}
      lift: {offset: 1.0}
"""
URDF = """\
<?xml version="1.0"?>
<robot name="bras à café">
  <joint name="Épaule" type="revolute">
    <limit lower="-1.0" upper="2.0" velocity="3.0"/>
  </joint>
</robot>
"""


def swap(*pairs):
    def save(text):
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        return text.encode()

    return save


def ways(**more):
    return pytest.mark.parametrize("save", (SAVED_AS | more).values(), ids=SAVED_AS | more)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Also the home, and reached as `~/mes modèles`."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mes modèles").mkdir()
    return tmp_path / "mes modèles"


def read(folder, content, *overrides):
    (folder / "rôbot.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_settings("~/mes modèles/rôbot.yaml", overrides)


@ways(
    numbers=swap(("30.0", "30"), ("0.1", "1e-1"), ("threads: 2", "threads: 2.0")),
    quoted=swap(("30.0", '"30"'), ("true", "'True'")),
    values_case=swap(("true", "TRUE"), ("float32", "Float32"), ("[image0]", "[Image0]")),
    names_case=swap(("control_rate", "Control_Rate"), ("camera:", "CAMERA:"), ("topic", "Topic")),
    group_twice=swap(("      lift", "    joint:\n      lift")),
    section_twice=swap(("    task", "/**:\n  ros__parameters:\n    task")),
)
def test_parameters(folder, save):
    settings = read(folder, save(PARAMETERS))
    assert repr((settings.control_rate, settings.max_age, settings.threads)) == "(30.0, 0.1, 2)"
    assert (settings.autostart, settings.precision) == (True, "float32")
    assert settings.task == "Plie la serviette à thé"
    assert [each.topic for each in Robot.from_settings(settings).cameras.values()] == ["/head"]
    assert (settings.joint["Pan.pos"].scale, settings.joint["Pan.pos"].offset) == (2.0, 0.0)
    assert (settings.joint["lift"].scale, settings.joint["lift"].offset) == (0.0, 1.0)


def test_a_parameter_that_is_set_twice_is_named(folder, caplog):
    assert read(folder, PARAMETERS + "    max_age: 9").max_age == 9
    assert "sets `max_age` twice" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [("joints: [x, y]", "Put it in quotes"), ("seed: &a 1\n    threads: *a", r"aliases \(line 16")],
)
def test_what_a_node_would_refuse_is_refused(folder, line, message):
    with pytest.raises(VlaError, match=message):
        read(folder, f"{PARAMETERS}    {line}")


def test_a_relative_path_starts_here_or_else_beside_the_file(folder, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    content = PARAMETERS + "    checkpoint: lab/pi0"
    assert read(folder, content).checkpoint == "lab/pi0"  # a hub id
    (folder / "lab/pi0").mkdir(parents=True)
    assert read(folder, content).checkpoint == str(folder / "lab/pi0")
    assert read(folder, content, "checkpoint:=lab/pi0").checkpoint == "lab/pi0"
    assert not caplog.text
    (tmp_path / "lab/pi0").mkdir(parents=True)
    assert read(folder, content).checkpoint == "lab/pi0"
    assert f"and not the {folder / 'lab/pi0'}" in caplog.text


def test_a_tilde_that_names_no_user_is_a_missing_file():
    with pytest.raises(VlaError, match="No such file"):
        read_settings("~no-such-user/robot.yaml")


@ways(
    numbers=swap(("-1.0", "-1"), ("2.0", "2"), ("3.0", "3")),
    case=swap(("robot", "Robot"), ("limit", "Limit"), ("revolute", "REVOLUTE"), ("upper", "Upper")),
)
def test_urdf(folder, save):
    (folder / "bras.urdf").write_bytes(save(URDF))
    expected = {"Épaule": UrdfJoint("revolute", -1.0, 2.0, 3.0, mimic=False)}
    assert read_urdf_file("~/mes modèles/bras.urdf") == expected
    assert read_urdf("\ufeff\n" + URDF, "robot_description") == expected


@pytest.mark.parametrize(
    ("pack", "name"), [("internvla_a1/tiny", "stats.json"), ("openvla/tiny", "config.json")]
)
@ways(
    numbers=lambda text: re.sub(r"\.0\b", "", text).encode(),
    case=lambda text: re.sub(r'"[^"]*":', lambda key: key[0].upper(), text).encode(),
)
def test_statistics(packs, folder, pack, name, save):
    clean = describe(packs.settings(pack))
    content = json.loads((packs.folder(pack) / "checkpoint" / name).read_text())
    (folder / name).write_bytes(save(json.dumps(content.get("norm_stats", content), indent=1)))
    saved = describe(packs.settings(pack, stats=f"~/mes modèles/{name}"))
    assert saved.info.statistics.startswith(str(folder))
    assert saved.info.fingerprint == clean.info.fingerprint
    assert saved.info.delta_mask == clean.info.delta_mask


def test_a_whole_number_in_a_configuration_may_have_a_point(variant):
    changed = variant("pi0/tiny")
    changed.edit("config.json", lambda config: config.update(chunk_size=50.0))
    assert repr(describe(changed.settings()).info.horizon) == "50"


def test_an_api_key_from_notepad(tmp_path):
    (tmp_path / "key").write_bytes("secret\r\n".encode("utf-8-sig"))
    assert read_api_key(str(tmp_path / "key")) == "secret"


@pytest.mark.parametrize(
    ("reader", "mebibytes"), [(read_settings, 1), (read_urdf_file, 16), (read_json, 64)]
)
def test_a_file_that_is_far_too_large_is_not_read_to_its_end(tmp_path, reader, mebibytes):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**39)  # sparse, and more than any memory
    with pytest.raises(VlaError, match=f"over the limit of {mebibytes} MiB"):
        reader(tmp_path / "huge")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tiff", ".webp"])
def test_a_compressed_frame_that_is_too_large_is_never_unpacked(monkeypatch, suffix):
    class Message:
        format, data = suffix[1:], images.encode_image(np.zeros((8, 9000, 3), np.uint8), suffix)

    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(VlaError, match="9000x8, and sides may be 1 to 8192"):
        images.decode_image(Message)
