"""Show the inputs and outputs of a checkpoint or server, without loading its weights."""

import argparse
import dataclasses
from collections.abc import Iterator

from vla_ros.cli import options
from vla_ros.core.errors import UnsetParameterError, listing
from vla_ros.core.policy_info import Origin, PolicyInfo, describe_state_width, training_record
from vla_ros.core.units import GIB
from vla_ros.runtime.policy import describe_policy, weights_sha256
from vla_ros.settings.policy import PolicySettings, policy_settings

EXAMPLE = "~/models/pi0_fold_towel"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser)
    parser.add_argument("--sha256", action="store_true", help="also hash the weight files")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    info, settings, unset = _describe(options.settings_from(arguments).policy)
    digest = {"sha256": weights_sha256(settings)} if arguments.sha256 else {}
    if arguments.json:
        mode = "unknown" if "delta_mask" in unset else info.action_mode
        report = {**dataclasses.asdict(info), "action_mode": mode, "unset": unset, **digest}
        del report["_training"], report["_hashes"]
        options.print_json(report)
    else:
        options.print_table([*_rows(info, unset), *digest.items()])


def _describe(settings: PolicySettings) -> tuple[PolicyInfo, PolicySettings, dict[str, str]]:
    """Describe the policy, with example values for the parameters that it still needs.

    Also return the settings with those values, and why each of these parameters must be set.
    """
    try:
        return describe_policy(settings, in_worker=True), settings, {}
    except UnsetParameterError as error:
        completed = policy_settings({**dataclasses.asdict(settings), **error.example})
        if completed == settings:
            raise
        info, settings, unset = _describe(completed)
        return info, settings, {**dict.fromkeys(error.example, str(error)), **unset}


def _rows(info: PolicyInfo, unset: dict[str, str]) -> Iterator[tuple[str, object]]:
    yield "family", info.family + (", through LeRobot" if info.engine == "lerobot" else "")
    trained = training_record(info).cameras or info.cameras
    yield (
        "cameras",
        listing(trained) + (" (all needed)" if info.needs_all_cameras and trained else ""),
    )
    if unused := [key for key in info.cameras if key not in trained]:
        yield "not trained on", f"{listing(unused)} (inherited from the base model)"
    if info.history > 1:
        parts = "frames and states" if info.state_history > 1 else "frames"
        gap = "1 control step" if info.history_gap == 1 else f"{info.history_gap} control steps"
        yield "history", f"{info.history} {parts}, {gap} apart"
    yield "state", f"{describe_state_width(info)} values" if info.state_width else "none"
    if info.environment_width:
        yield "environment state", f"{info.environment_width} values"
    names = f" ({listing(info.action_names)})" if info.action_names else ""
    yield "actions", f"{info.horizon} x {info.action_width}{names}"
    deltas = listing(column for column, delta in enumerate(info.delta_mask) if delta)
    mode = f"the state is added to columns {deltas}" if any(info.delta_mask) else "absolute"
    yield "action mode", "unknown" if "delta_mask" in unset else info.action_space or mode
    yield "statistics", info.statistics + (", as an example" if "stats_key" in unset else "")
    if Origin.of(info) is not Origin.OTHER_SERVER:
        yield "tokenizer", info.tokenizer or "none"
        yield "fingerprint", info.fingerprint
        float32, bfloat16 = info.float32_bytes / GIB, info.bfloat16_bytes / GIB
        yield "memory", f"{float32:.1f} GiB of weights in float32, {bfloat16:.1f} GiB in bfloat16"
    for index, fact in enumerate(info.untold):
        yield "" if index else "not recorded", fact
    for warning in info.warnings:
        yield "warning", warning
    for reason in unset.values():
        yield "must be set", reason
