"""Statistics of absolute actions, given to a checkpoint that predicts deltas."""

import json

import numpy as np
import pytest

from support.packs import describe
from vla_ros import VlaError
from vla_ros.checkpoints.normalization import Normalizer, RobotScaling

DOUBLED = "would double the pose.*statistics of those deltas"


def test_internvla_refuses_them_and_says_which_it_needs(variant, tmp_path):
    pack = variant("internvla_a1/tiny")
    pack.edit("stats.json", lambda s: s["aloha"].update(action=s["aloha"]["observation.state"]))
    with pytest.raises(VlaError, match=DOUBLED):
        describe(pack.settings())
    assert describe(pack.settings(delta_mask=[False] * 14)).info.action_mode == "absolute"
    with pytest.raises(VlaError, match=r"is missing.*statistics of those deltas"):
        describe(pack.settings(stats=tmp_path / "none.json"))


def test_pi0_refuses_a_data_sets_own_and_a_wrong_mask(packs, tmp_path):
    state = describe(packs.settings("pi0/tiny_relative")).scaling.state
    values = {"mean": state.origin.tolist(), "std": state.spread.tolist()}
    (file := tmp_path / "stats.json").write_text(
        json.dumps({"observation.state": values, "action": values})
    )
    with pytest.raises(VlaError, match=DOUBLED):
        describe(packs.settings("pi0/tiny_relative", stats=file))
    assert describe(packs.settings("pi0/tiny", stats=file)).info.action_mode == "absolute"
    with pytest.raises(VlaError, match=DOUBLED):
        describe(packs.settings("pi0/tiny", stats=file, delta_mask=[True] * 14))


def test_ranges_go_by_their_middle_and_a_centered_arm_tells_nothing():
    def ranged(low, high):
        return Normalizer(np.array(low, float), (np.array(high) - low) / 2, -1.0)

    state, mask = ranged([0, 20, -90], [60, 80, -10]), (True,) * 3
    with pytest.raises(VlaError, match="columns 0, 1, 2 center"):
        RobotScaling(state, ranged([-3, 22, -95], [61, 85, -12]), mask)
    RobotScaling(state, ranged([-20, -25, -30], [25, 20, 30]), mask)
    centred = ranged([-50, -50, -50], [51, 51, 51])
    RobotScaling(centred, ranged([-5, -5, -5], [6, 6, 6]), mask)
