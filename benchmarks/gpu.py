"""Check a family's parity on CUDA, and then time it at full size, from host images to actions.

    python benchmarks/gpu.py --families pi0

It needs only requirements-worker.txt: no ROS, make, network or installed vla_ros.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(2, str(Path(__file__).resolve().parents[1] / "test"))

import full_size

from support.packs import Case, Packs, case_names
from vla_ros import load_policy
from vla_ros.core.errors import VlaError
from vla_ros.core.units import GIB


def check_parity(family: str, placement: str) -> float:
    """Return the largest error of the miniature cases in float32, each after its own warm-up."""
    pack, errors = f"{family}/tiny", []
    cases = [Case.read(pack, name) for name in case_names(pack) if name != "rtc"]
    with tempfile.TemporaryDirectory() as folder:
        packs = Packs(Path(folder))
        for changes in {str(case.settings): case.settings for case in cases}.values():
            with load_policy(**packs.settings(pack, placement=placement, **changes)) as policy:
                for case in (case for case in cases if case.settings == changes):
                    policy.warm_up(list(case.observation.images), case.observation.task)
                    errors.append(case.check(policy.predict(case.observation, case.noise), pack))
                for warning in policy.warnings:
                    print(f"  warning: {warning}")
    return max(errors)


def time_chunks(keywords: dict[str, Any], runs: int) -> None:
    """Print the time to load and warm up, the peak memory, and each stage's median and range."""
    observations = full_size.observations(keywords)
    cameras = list(next(observations).images)
    start = time.monotonic()
    with load_policy(**keywords) as policy:
        loaded = time.monotonic()
        policy.warm_up(cameras, full_size.TASK)
        warm = time.monotonic()
        timings = [policy.predict(next(observations)).timings for _ in range(1 + runs)][1:]
        print(f"  {policy.device}, {policy.precision}, compile {keywords['compile']}")
        print(f"  load {loaded - start:.1f} s, warm-up {warm - loaded:.1f} s")
        memory = policy.worker_details().get("cuda", {}).get("peak_reserved", 0)
        print(f"  peak GiB: GPU {memory / GIB:.1f}, host {policy.peak_memory() / GIB:.1f}")
        for warning in policy.warnings:
            print(f"  warning: {warning}")
    for stage in timings[0]:
        ms = [1e3 * each[stage] for each in timings]
        print(f"    {stage}: {statistics.median(ms):.1f} ms ({min(ms):.1f} to {max(ms):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    full_size.add_arguments(parser)
    parser.add_argument("--placement", default="cuda")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--runs", type=full_size.positive, default=50)
    arguments = parser.parse_args()
    chosen = {name: getattr(arguments, name) for name in ("placement", "precision", "compile")}
    for family in arguments.families:
        error = check_parity(family, arguments.placement)
        print(f"{family}: parity within {error:.1e}", flush=True)
        with full_size.seeded_pack(arguments, family) as keywords:
            time_chunks(keywords | chosen, arguments.runs)


if __name__ == "__main__":
    try:
        main()
    except VlaError as error:
        raise SystemExit(str(error)) from None
