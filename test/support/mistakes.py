"""Plant one mistake at a time in sound set-ups, and count those that `check` catches."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np


def mistakes(setup, random):
    """By name, the set-up with that one mistake, on joints that `random` chooses."""
    given = setup.parameters
    arm = [name for name in setup.names if name not in given["grippers"]]
    first, second = random.choice(arm, 2, replace=False).tolist()
    swapped = [{first: second, second: first}.get(name, name) for name in setup.names]
    in_degrees = given["units"] == "degrees"
    scale, gripper = 180 / math.pi if in_degrees else 1.0, f"joint.{given['grippers'][-1]}.scale"
    found = {
        "two joints swapped": {"joints": swapped},
        "a joint's sign": {f"joint.{first}.scale": -scale},
        "radians and degrees": {"units": "radians" if in_degrees else "degrees"},
        "the gripper's unit": {gripper: 1.0 if gripper in given else 100.0},
        "an offset of 90 degrees": {f"joint.{first}.offset": scale * math.pi / 2},
        "an offset of 10 degrees": {f"joint.{first}.offset": scale * math.pi / 18},
        "positions as velocities": {"action_space": "joint_velocity"},
    }
    if len(cameras := list(setup.frames)) > 1:
        pairs = zip(cameras, reversed(cameras), strict=True)
        found["two cameras swapped"] = {f"camera.{a}.topic": f"/{b}" for a, b in pairs}
    found["a camera upside down"] = {f"camera.{cameras[0]}.rotation": 180}
    changed = {name: setup.changed(**parameters) for name, parameters in found.items()}
    return changed | {"velocities as positions": replace(setup, action=setup.velocities)}


def count(sound, with_dataset, draws=1):
    """A mistake is caught if it brings an error or a warning that the sound set-up lacks."""
    random, tried, caught, failed = np.random.default_rng(0), Counter(), Counter(), Counter()
    alarms = Counter()
    for setup in sound:
        before = setup.check(with_dataset)
        alarms.update({level for level, _ in before})
        for _ in range(draws):
            for name, mistaken in mistakes(setup, random).items():
                new = mistaken.check(with_dataset).keys() - before.keys()
                tried[name] += 1
                caught[name] += bool(new)
                failed[name] += any(level == "error" for level, _ in new)
    print(f"\n{len(sound)} set-ups, data set and URDF: {with_dataset}. False alarms: {alarms}")
    for name in tried:
        print(f"{name}: {caught[name]} of {tried[name]} caught, {failed[name]} as errors")
    print(f"all: {caught.total()} of {tried.total()} caught, {failed.total()} as errors")
    return tried, caught, alarms
