import json
import math

import numpy as np
import pytest

from support.robots import PLANAR_URDF
from vla_ros import VlaError
from vla_ros.core.chunk import Space
from vla_ros.robot.kinematics import KinematicChain
from vla_ros.robot.rotations import to_matrix

POSITIONS = {"turn": math.pi / 2, "slide": 0.2}


def chain(tool="tip", base="", urdf=PLANAR_URDF):
    return KinematicChain(urdf, "arm.urdf", tool, base)


def test_pose_from_the_root():
    assert (chain().joints, chain().base_link) == (("turn", "slide"), "base")
    expected = [[0, -1, 0, 0], [1, 0, 0, 0.7], [0, 0, 1, 0.3], [0, 0, 0, 1]]
    np.testing.assert_allclose(chain().pose(POSITIONS), expected, atol=1e-12)


def test_a_base_link_leaves_out_the_joints_before_it():
    assert chain(base="arm").joints == ("slide",)
    assert chain(base="arm").pose({"slide": 0.2})[:3, 3] == pytest.approx([0.7, 0, 0])


def test_a_base_link_on_another_branch_and_a_mimic_joint():
    # The mast's frame is rolled a quarter turn, and it rises along its y by 2 * slide + 0.1.
    assert chain("mast").joints == ("slide",)
    assert chain("mast").pose(POSITIONS)[:3, 3] == pytest.approx([1, 0, 0.5])
    assert chain(base="mast").pose(POSITIONS)[:3, 3] == pytest.approx([-1, -0.2, -0.7])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tool": "hand"}, "`tool_link` is 'hand'.*Choose from: base, arm"),
        ({"base": "world"}, "`base_link` is 'world'"),
        ({"urdf": PLANAR_URDF.replace("continuous", "floating")}, "turn of arm.urdf is floating"),
        ({"urdf": PLANAR_URDF.replace('"0 0 0.3"', '"0 0"')}, "Write 3 numbers"),
        ({"urdf": PLANAR_URDF.replace('"0 0 2"', '"0 0 0"')}, "no valid origin or axis"),
        ({"urdf": PLANAR_URDF.replace('parent link="base"', 'parent link="tip"')}, "form a loop"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(VlaError, match=words):
        chain(**arguments)


def test_a_pandas_flange_is_where_droid_recorded_it(real_files):
    panda = chain("panda_link8", "panda_link0", (real_files / "urdf/panda.urdf").read_bytes())
    episode = json.loads((real_files / "episodes/droid_1/annotation.json").read_text())
    recorded = (episode[f"observation.state.{kind}_position"] for kind in ("joint", "cartesian"))
    for joints, pose in zip(*recorded, strict=True):
        computed = panda.pose(dict(zip(panda.joints, joints, strict=True)))
        np.testing.assert_allclose(computed[:3, 3], pose[:3], atol=1e-4)
        rotation = to_matrix(Space.TOOL_ROLL_PITCH_YAW, pose[3:])
        np.testing.assert_allclose(computed[:3, :3], rotation, atol=1e-4)
