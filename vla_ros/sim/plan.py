"""The set-ups, seeds and latencies of one `vla-ros simulate`, and the jobs that they make."""

import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vla_ros import __version__
from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError
from vla_ros.core.policy_info import PolicyInfo
from vla_ros.evaluation.policies import every_checkpoint, overrides_per_policy, policy_names
from vla_ros.runtime.policy import describe_policy
from vla_ros.settings.simulator import SceneSettings

_MAX_EPISODES = 100_000
_MAX_LATENCY = 30.0  # s


class Loop(enum.Enum):
    """What drives the simulator. The values are those of `--json`."""

    OURS = "vla_ros"
    OWN = "own"
    """The policy's plain loop, with no latency."""
    WAITING = "waiting"
    """The plain loop, with a robot that stands still during each inference."""
    MEASURE = "measure"
    """Nothing does: this job times the policy."""


class Job(NamedTuple):
    """One episode. `policy` is the index of its set-up, and `latency` is in seconds."""

    policy: int
    loop: Loop
    latency: float = 0.0
    seed: int = 0

    def __str__(self) -> str:
        return "measuring the latency" if self.loop is Loop.MEASURE else f"seed {self.seed}"


@dataclass(frozen=True)
class Setup:
    """One choice of parameters, with its policy's description."""

    name: str
    settings: SceneSettings
    info: PolicyInfo
    record: RunRecord
    """All that an episode through vla_ros depends on, other than its seed and latency."""
    policy_record: RunRecord
    """The part of `record` that the policy's own loop and its latency depend on."""

    @classmethod
    def describe(cls, name: str, settings: SceneSettings) -> "Setup":
        node = settings.policy_node
        info = describe_policy(node.policy)
        inputs = {key: getattr(node, key) for key in ("task", "cameras", "control_rate")}
        policy = (
            RunRecord.of_model(info)
            | RunRecord.of_settings(node.policy)
            | RunRecord.of_settings(settings.simulator)
            | RunRecord({}, {**inputs, "vla_ros": __version__})
        )
        return cls(name, settings, info, _record_of(settings) | policy, policy)

    @property
    def is_guided(self) -> bool:
        """Whether its chunks use real-time chunking, which makes an inference longer."""
        return (
            bool(self.info.flow_steps) and self.settings.policy_node.real_time_chunking != "never"
        )


@dataclass(frozen=True)
class Plan:
    """Every set-up runs every seed at every latency. Without `latencies`, each has its measured."""

    setups: tuple[Setup, ...]
    seeds: range
    latencies: tuple[float, ...] = ()
    baseline: bool = False
    keeps_bags: bool = False

    def __post_init__(self) -> None:
        if len({*self.keys[Loop.OURS]}) < len(self.setups):
            raise SettingsError(
                "--compare changes nothing, or gives two set-ups the same weights and parameters. "
                "Give values that differ."
            )
        if not 0 <= self.seeds.start < 2**32:
            raise SettingsError(f"--seed must be from 0 to {2**32 - 1}, not {self.seeds.start}.")
        if self.seeds.stop - self.seeds.start > _MAX_EPISODES:
            raise SettingsError(f"--episodes may be at most {_MAX_EPISODES}. Give fewer.")
        if wrong := [each for each in self.latencies if not 0 <= each <= _MAX_LATENCY]:
            raise SettingsError(
                f"--latency is in seconds, from 0 to {_MAX_LATENCY:g}, so it cannot be "
                f"{wrong[0]:g}. For 100 ms, give 0.1."
            )

    def job(self, index: int, loop: Loop, latency: float = 0.0, seed: int = 0) -> Job:
        """Return a set-up's job. Set-ups with the same policy share all but those of `OURS`."""
        keys = self.keys[loop]
        return Job(keys.index(keys[index]), loop, latency, seed)

    @functools.cached_property
    def keys(self) -> Mapping[Loop, list[str]]:
        """For each loop and set-up, a digest of all that its results depend on."""
        policies = [each.policy_record.digest for each in self.setups]
        return {
            Loop.OURS: [each.record.digest for each in self.setups],
            Loop.OWN: policies,
            Loop.WAITING: policies,
            Loop.MEASURE: [
                (each.policy_record | RunRecord({}, {"guided": each.is_guided})).digest
                for each in self.setups
            ],
        }

    def episodes(self, latencies: Sequence[Sequence[float]]) -> list[Job]:
        """List the episodes, given each set-up's latencies.

        Each policy is loaded once, and whatever is finished at an interrupt can be paired.
        """
        jobs = []
        for index, own in enumerate(latencies):
            runs = [(Loop.OURS, each) for each in own]
            if self.baseline:
                runs += [(Loop.OWN, 0.0), *((Loop.WAITING, each) for each in own if each)]
            jobs += [self.job(index, *run, seed) for seed in self.seeds for run in runs]
        return list(dict.fromkeys(jobs))


def read_setups(
    file: str | None, overrides: Sequence[str], compare: Sequence[str], *, all_checkpoints: bool
) -> tuple[Setup, ...]:
    """Read the file's set-up, and those that --compare and --all-checkpoints add."""
    changes = [[], *overrides_per_policy(compare)]
    found = [SceneSettings.read(file, [*overrides, *each]) for each in changes]
    if all_checkpoints:
        found = [
            replace(each, policy_node=step)
            for each in found
            for step in every_checkpoint(each.policy_node)
        ]
    names = policy_names([*map(_values_of, found)], lone="vla_ros")
    return tuple(map(Setup.describe, names, found))


def _record_of(settings: SceneSettings) -> RunRecord:
    return RunRecord.of_settings(settings.executor) | RunRecord.of_settings(settings.policy_node)


def _values_of(settings: SceneSettings) -> dict[str, Any]:
    """Return the parameters by dotted name. Those in a group are there only if they are set."""
    values = vars(settings.executor) | vars(settings.simulator) | vars(settings.policy_node)
    plain = {name: value for name, value in values.items() if not isinstance(value, Mapping)}
    return {**_record_of(settings).parameters, **plain}
