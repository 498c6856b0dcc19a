"""Compare the native engine with the `lerobot` library, for `vla-ros verify`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vla_ros.core.errors import SettingsError
from vla_ros.core.observation import Array, Observation
from vla_ros.core.policy_info import noise_shape, observed_cameras, training_record
from vla_ros.core.request import synthetic_observations
from vla_ros.families import lerobot_engine
from vla_ros.families.loading import without_foreign_settings
from vla_ros.families.registry import find_family
from vla_ros.runtime.benchmark import TASK, summarize
from vla_ros.runtime.policy import describe_policy, open_policy
from vla_ros.settings.policy import PolicySettings

_FLOAT32_TOLERANCE, _REDUCED_TOLERANCE = 1e-3, 0.1


def compare(
    settings: PolicySettings,
    cameras: Sequence[str],
    task: str,
    runs: int,
    lerobot_python: str,
    tolerance: float | None,
) -> dict[str, Any]:
    """Run both engines on `runs` seeded observations, and return the `--json` report."""
    native, reference = _engine_settings(settings, lerobot_python)
    info = describe_policy(reference)
    if not (family := find_family(info.family)):
        raise SettingsError(
            f"{info.family} runs only through LeRobot, so there is nothing to compare it with. "
            "Use `vla-ros bench` or `vla-ros eval` to try it."
        )
    # A variant that the native engine refuses should not wait for the other's run.
    if noise_shape(describe_policy(native)) != noise_shape(info):
        raise SettingsError(
            f"LeRobot draws {info.family}'s noise itself, so the engines cannot be given the same. "
            "Compare their scores with `vla-ros eval`."
        )
    if "lerobot_inputs" in family.settings:
        native = replace(native, lerobot_inputs="current")  # the library has no other
    cameras = observed_cameras(info, cameras or training_record(info).cameras or info.cameras)
    synthetic = synthetic_observations(info, cameras, task or TASK, size=(480, 640))
    observations = list(itertools.islice(synthetic, runs))
    # One after the other, so that one model's memory is enough.
    theirs, their_normalized, their_actions = _run(reference, observations)
    ours, normalized, actions = _run(native, observations)

    exact = ours["precision"] == "float32"
    tolerance = tolerance or (_FLOAT32_TOLERANCE if exact else _REDUCED_TOLERANCE)
    difference = float(np.abs(normalized - their_normalized).max())
    action_difference = float(np.abs(actions - their_actions).max())
    action_tolerance = tolerance * max(1.0, float(np.abs(their_actions).max()))
    return {
        "family": info.family,
        "runs": runs,
        "difference": difference,
        "tolerance": tolerance,
        "action_difference": action_difference,
        "action_tolerance": action_tolerance,
        "passed": difference <= tolerance and action_difference <= action_tolerance,
        "engines": {"native": ours, "lerobot": theirs},
    }


def _engine_settings(
    settings: PolicySettings, lerobot_python: str
) -> tuple[PolicySettings, PolicySettings]:
    """Return the settings of the native engine and of the library, which always uses float32."""
    if settings.parsed_placement.is_remote:
        raise SettingsError("`verify` runs both engines here. Set `placement` to cpu or cuda.")
    if settings.delta_mask:
        raise SettingsError("The library takes no `delta_mask`. Remove it to compare the engines.")
    common = replace(settings, fallback_placement="")
    precision = "float32" if settings.precision == "auto" else settings.precision
    reference = replace(
        without_foreign_settings(common, lerobot_engine.FAMILY),
        engine="lerobot",
        precision="float32",
        python=lerobot_python or settings.python,
    )
    return replace(common, engine="native", precision=precision, trust_remote_code=False), reference


def _run(
    settings: PolicySettings, observations: list[Observation]
) -> tuple[dict[str, Any], Array, Array]:
    """Return an engine's report, and its normalized and robot actions [runs, rows, joints]."""
    with open_policy(settings) as policy:
        policy.warm_up(list(observations[0].images), observations[0].task)
        predictions = [policy.predict(observation) for observation in observations]
        seconds = [prediction.timings["total"] for prediction in predictions]
        report = {
            "device": policy.device,
            "precision": policy.precision,
            "seconds": summarize(seconds),
            "peak_bytes": policy.peak_memory(),
        }
        normalized = [each.normalized[:, : policy.info.action_width] for each in predictions]
    return report, np.stack(normalized), np.stack([each.actions for each in predictions])
