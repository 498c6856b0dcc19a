"""A few seeded episodes of the shipped policies, with their parameter files as they are."""

import json

import numpy as np
import pytest

from support.servers import Server
from vla_ros import Observation, load_policy

pytestmark = pytest.mark.slow

PUSHT = ("--params-file", "package://vla_ros/config/sim_pusht.yaml")


def test_pusht_covers_its_target_and_its_bag_can_be_checked_and_scored(cli):
    pytest.importorskip("gym_pusht")
    words = ("--episodes", 3, "--latency", 0, "--baseline", "--out", "out", "--json")
    outcome = cli("simulate", *PUSHT, *words)
    assert outcome.code == 0, outcome
    report = json.loads(outcome.out)
    # Contacts magnify a processor's rounding, so any one episode may go wrong.
    for loop in report["conditions"]:
        assert max(each["reward"] for each in loop["attempts"]) > 0.9

    bag = f"out/{report['conditions'][0]['attempts'][0]['bag']}"
    outcome = cli("check", *PUSHT, "--bag", bag)
    assert "ok  /keypoints: 10." in outcome.out, outcome
    outcome = cli("eval", bag, *PUSHT, "--out", "scores", "--stride", 20, "--json")
    assert outcome.code == 0, outcome
    assert json.loads(outcome.out)["scores"]["policies"][0]["ratio_to_hold_still"] < 1


def test_a_server_takes_the_environments_state_and_no_pictures(tmp_path):
    parameters = {"checkpoint": "package://vla_ros/sim/policies/pusht", "placement": "cpu"}
    corners = np.ravel(
        [[-60, 0], [60, 0], [60, 30], [-60, 30], [-15, 30], [15, 30], [15, 120], [-15, 120]]
    )
    near, far = (Observation({}, [100, 100], environment_state=corners + x) for x in (150, 350))
    with Server(tmp_path, parameters) as server, load_policy(placement=server.address) as remote:
        served = [remote.predict(each).actions for each in (near, far)]
    with load_policy(**parameters, threads=1) as local:
        assert served[0] == pytest.approx(local.predict(near).actions, abs=1e-3)
    assert np.abs(served[0] - served[1]).max() > 10
