"""How much the executor's limits would slow the demonstrations, and limits that would not."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vla_ros.checks.dataset_fit import DatasetFit
from vla_ros.checks.demonstration import demonstrated_chunk
from vla_ros.core.chunk import Chunk, Space
from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.finding import Finding
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.core.units import to_seconds
from vla_ros.executor.admission import check_content
from vla_ros.executor.clock import Tick
from vla_ros.executor.output_group import OutputGroup
from vla_ros.executor.path import Path
from vla_ros.executor.playback import Playback
from vla_ros.executor.retiming import Demand
from vla_ros.executor.slowdown import Slowdown
from vla_ros.robot.chunk_layout import ChunkLayout
from vla_ros.robot.joints import ARM_ACCELERATION, Braking, Joint
from vla_ros.robot.robot import Robot
from vla_ros.robot.urdf import UrdfJoint
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.setup.draft_file import Entry, dotted
from vla_ros.setup.guess_home import POSITION_OUTPUTS
from vla_ros.setup.training_data import TrainingData

_TICK = Tick(now=0, offset=0, steady=0.0, step=0.0, simulated=False)
_MOST_ROWS = 1000  # of each episode
_ACCELERATIONS = (10.0, 15.0, 20.0, 30.0)  # rad/s² that are tried after the default
_LEAST_GAIN = 0.02  # of the time, for which a higher acceleration is worth drafting
_HEADROOM = 1.2


def sample_chunks(layout: ChunkLayout, info: PolicyInfo, data: TrainingData) -> list[Chunk]:
    """Return some episodes' actions in ROS units, if the parameters say how to convert them."""
    if layout.gaps or not data.path:
        return []
    try:
        fit = DatasetFit(data.meta, replace(layout.robot, action_names=layout.names), info)
    except SettingsError:  # other checks say what is wrong
        return []
    episodes = (actions[:_MOST_ROWS, fit.action_columns] for actions in data.actions())
    return [demonstrated_chunk(layout.robot, layout.actions, rows) for rows in episodes]


def slowdown_findings(chunks: Sequence[Chunk], outputs: OutputGroup) -> Iterator[Finding]:
    """Say how much longer these outputs would take, at a `speed_scale` of 1."""
    if not (chunks := [each for each in chunks if not check_content(each, outputs.outputs)]):
        return

    def demands(playback: Playback) -> list[Demand]:
        found = (each for output in outputs for each in output.demands(playback, _TICK))
        return [replace(each, command=None) for each in found]  # the robot is at the first row

    slowdown = _slowdown(chunks, demands)
    text = f"Within the limits, {len(chunks)} demonstrations take {_excess(slowdown):.0%} longer."
    if not (binding := slowdown.binding):
        yield Finding.ok("playback", text)
        return
    yield Finding.warning(
        "playback",
        f"{text} The {binding.kind} limit of {binding.name} costs most: it is "
        f"{binding.limit:.3g}, and they need up to {binding.needed:.2g}. Raise it if the robot "
        "allows that. Speeds also stay below the acceleration times `stop_time`.",
    )


def with_fitting_limits(
    entries: list[Entry], info: PolicyInfo, data: TrainingData, urdf: Mapping[str, UrdfJoint]
) -> list[Entry]:
    """Add the limits of commanded joint positions that neither the URDF nor the user has given."""
    parameters = dict(dotted(entries))
    if not data.path or any(each.name == "joint" and each.value is None for each in entries):
        return entries
    try:
        settings = build_settings(ExecutorSettings, parameters)
        braking = Braking(*(getattr(settings, name) for name in Braking._fields))
        robot = replace(Robot.from_parameters(parameters), urdf=urdf, braking=braking)
        layout = ChunkLayout(robot, info)
        commanded = {
            n for o in robot.outputs.values() if o.type in POSITION_OUTPUTS for n in o.joints
        }
        columns = [c for c in layout.actions if c.space in (Space.JOINT_POSITION, Space.GRIPPER)]
        joints = [robot.joint(column.name) for column in columns if column.name in commanded]
    except SettingsError:  # `check` says what is wrong
        return entries
    if not joints or not (chunks := sample_chunks(layout, info, data)):
        return entries
    names = tuple(joint.name for joint in joints)
    if speeds := _speeds(chunks, [joint for joint in joints if math.isinf(joint.velocity)]):
        entries = _with_speeds(entries, speeds)
        limited = {name: replace(robot.entry(name), max_velocity=x) for name, x in speeds.items()}
        robot = replace(robot, joint_entries={**robot.joint_entries, **limited})
    if "max_acceleration" in parameters:
        return entries
    return [*entries, *_acceleration(chunks, robot, names)]


def _speeds(chunks: Sequence[Chunk], joints: Sequence[Joint]) -> dict[str, float]:
    """Return a little more than each moving joint's top speed, without the rare glitch."""
    steps = np.vstack([np.diff(each.actions, axis=0) for each in chunks])
    tops = np.percentile(np.abs(steps), 99.9, axis=0) / to_seconds(chunks[0].step)
    speeds = {joint.name: _HEADROOM * tops[chunks[0].names.index(joint.name)] for joint in joints}
    return {name: float(f"{speed:.2g}") for name, speed in speeds.items() if speed > 1e-3}


def _with_speeds(entries: list[Entry], speeds: Mapping[str, float]) -> list[Entry]:
    before = next((each for each in entries if each.name == "joint"), Entry("joint", {}))
    limited = {n: {**before.value.get(n, {}), "max_velocity": x} for n, x in speeds.items()}
    note = (
        f"{before.note} No URDF limits the speed of {listing(speeds)}, so `max_velocity` is a "
        "fifth above the demonstrations'. See that the robot allows it."
    )
    joint = Entry("joint", before.value | limited, note.strip(), guessed=True)
    return [*(each for each in entries if each is not before), joint]


def _acceleration(chunks: Sequence[Chunk], robot: Robot, names: tuple[str, ...]) -> Iterator[Entry]:
    """Yield the lowest acceleration with which limits cost little, or no higher one helps."""

    def slowdown_at(acceleration: float | None) -> Slowdown:
        braking = robot.braking._replace(max_acceleration=acceleration)
        joints = [replace(robot, braking=braking).joint(name) for name in names]
        return _slowdown(chunks, functools.partial(_joint_demands, joints))

    usual = best = slowdown_at(None)
    chosen = ARM_ACCELERATION
    for acceleration in _ACCELERATIONS:
        if not best.binding:
            break
        if (tried := slowdown_at(acceleration)).played < (1 - _LEAST_GAIN) * best.played:
            chosen, best = acceleration, tried
    if best is not usual:
        note = (
            f"With it the demonstrations take {_excess(best):.0%} longer than recorded, and with "
            f"the default {_excess(usual):.0%}. A URDF has no such limit, so see that the robot "
            "allows it (rad/s²)."
        )
        yield Entry("max_acceleration", chosen, note, guessed=True)


def _joint_demands(joints: Sequence[Joint], playback: Playback) -> list[Demand]:
    """An output cannot be built yet, since a draft may lack position limits."""
    names = tuple(joint.name for joint in joints)
    limits = np.array([(joint.velocity, joint.acceleration, joint.unit) for joint in joints]).T
    return [Demand(Path(playback.columns(names), playback.step), names, *limits)]


def _slowdown(chunks: Sequence[Chunk], demands: Callable[[Playback], list[Demand]]) -> Slowdown:
    """Fit each chunk's clock as the executor does, and add up what each half of a row loses."""
    slowdown = Slowdown()
    for chunk in chunks:
        playback = Playback(chunk, _TICK, 1.0)
        playback.fit(demands(playback), 0, 0, blend_time=1.0)  # there is nothing to blend from
        times = playback.times_until(np.arange(2 * len(chunk.actions) - 1) / 2, 0)
        for start, duration in zip(times.tolist(), np.diff(times).tolist(), strict=False):
            share = chunk.step / 2 / duration
            binding = playback.binding(round(start + duration / 2)) if share < 0.999 else None
            slowdown.note(duration / 1e9, share, binding)
    return slowdown


def _excess(slowdown: Slowdown) -> float:
    """Return the lost time as a share of the recorded time."""
    return slowdown.lost / (slowdown.played - slowdown.lost)
