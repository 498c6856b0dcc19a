"""Each trial repeats one thing `count` times, and returns its own figures."""

import random
import time
from typing import Any

import psutil
from rig import Rig

from support.waiting import wait_until, wait_until_gone
from vla_ros.msg import ExecutorState


def cameras(rig: Rig, count: int, chance: random.Random) -> dict[str, Any]:
    """`count` is seconds."""
    (worker,) = rig.policy.process.descendants()
    began, frames, stops, rates = time.monotonic(), rig.robot.frames, 0, []
    while time.monotonic() - began < count:
        time.sleep(5)
        rig.note_usage(worker=worker)
        values = rig.policy.diagnostic("sensors")[2]
        rates += [float(rate) for key, rate in values.items() if key.endswith("raw rate_hz")]
        if rig.executor.states[-1].mode == ExecutorState.FAULT:
            stops += 1
            rig.play()
    return {
        "frames sent": rig.robot.frames - frames,
        "received per camera, Hz": round(sum(rates) / len(rates), 1),
        "stops of the arm": stops,
    }


def activations(rig: Rig, count: int, chance: random.Random) -> dict[str, Any]:
    (worker,) = rig.policy.process.descendants()
    for _ in range(count):
        for transition in ("deactivate", "activate"):
            for node in chance.sample([rig.policy, rig.executor], 2):
                assert node.change(transition), f"{node.name} did not {transition}."
        # Mostly amid an inference, and now and then amid motion.
        if chance.random() < 0.1:
            rig.play()
        time.sleep(chance.uniform(0, 0.15))
        rig.note_usage(worker=worker)
    return {}


def configurations(rig: Rig, count: int, chance: random.Random) -> dict[str, Any]:
    for _ in range(count):
        workers = rig.policy.process.descendants()
        for node in chance.sample([rig.policy, rig.executor], 2):
            assert all(map(node.change, ("deactivate", "cleanup"))), f"{node.name} did not end."
        wait_until_gone(workers)
        for node in (rig.executor, rig.policy):
            assert all(map(node.change, ("configure", "activate"))), f"{node.name} did not start."
        rig.play()
        rig.note_usage()
    return {}


def switches(rig: Rig, count: int, chance: random.Random) -> dict[str, Any]:
    rig.start_server()
    workers = {"cpu": 1, "cpu+cpu": 2, rig.server.address: 0}
    server, placement = psutil.Process(rig.server.process.popen.pid), "cpu"
    for _ in range(count):
        placement = chance.choice([each for each in workers if each != placement])
        old = rig.policy.process.descendants()
        rig.switch(placement)
        wait_until_gone(old)
        wait_until(
            lambda wanted=workers[placement]: len(rig.policy.process.descendants()) == wanted,
            "the right number of workers",
        )
        rig.note_usage(server=server)
    if any(state.mode == ExecutorState.FAULT for state in list(rig.executor.states)):
        rig.witness.violations.append("A switch stopped the arm.")
    return {"streams": len({chunk.stream_id for chunk in list(rig.policy.chunks)})}
