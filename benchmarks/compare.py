"""Time vla_ros and its peers in turns, on the same full-size weights, inputs and threads.

    python benchmarks/compare.py [--families pi0 ...] [--json FILE]

Every other round reverses their order. No two copies of a large model fit in memory together, so
each is loaded and warmed up again for its turn. It needs python3.11, python3.12 and a C++ compiler
for the peers, and fails if the outputs do not agree.
"""

import argparse
import itertools
import json
import math
import os
import statistics
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import full_size
import numpy as np
from contenders import PEERS, WARM_UP, Record, Run, load_ours, load_peer, prepare_peers
from floor import count_operations, measure_peaks

from vla_ros.backends.cpu import has_bfloat16_instructions
from vla_ros.core.units import GIB


class Peer(NamedTuple):
    environment: str
    families: tuple[str, ...]
    options: tuple[str, ...] = ()
    is_reference: bool = True
    """A family's own framework is its reference, which ratios and outputs are compared with."""


OURS = "vla_ros"
_IN_LEROBOT = ("act", "diffusion", "smolvla", "groot", "pi0", "pi05")
_PEERS = {
    "openvino": Peer("physicalai", ("act", "smolvla"), is_reference=False),
    "lerobot_compiled": Peer("lerobot", _IN_LEROBOT, ("--compile",), is_reference=False),
    "lerobot": Peer("lerobot", _IN_LEROBOT),
    "vllm_omni": Peer("vllm_omni", ("internvla_a1",)),
}
_SMALL = ("act", "diffusion", "smolvla")  # all their runtimes stay loaded
_LEAST_ROUNDS = 3  # for a ratio
_FLOAT32_TOLERANCE, _INT8_TOLERANCE = 1e-4, 0.03

Records = dict[tuple[str, str], Record]


def peers_of(arguments: argparse.Namespace, family: str) -> dict[str, Peer]:
    chosen = (each for each in _PEERS.items() if each[0] in arguments.peers)
    return {name: peer for name, peer in chosen if family in peer.families}


def race(
    arguments: argparse.Namespace, family: str, keywords: dict[str, Any], pythons: dict[str, Path]
) -> Records:
    peers, runs = peers_of(arguments, family), arguments.runs
    contenders = [(OURS, precision) for precision in arguments.precisions]
    contenders += itertools.product(peers, arguments.peer_precisions)
    numbers = range(WARM_UP, arguments.rounds * runs)
    observations = dict(zip(numbers, full_size.observations(keywords), strict=False))
    turns = [
        (contender, range(round_ * runs, (round_ + 1) * runs))
        for round_ in range(arguments.rounds)
        for contender in (contenders[::-1] if round_ % 2 else contenders)
        if round_ < arguments.extra_rounds
        or contender[0] == OURS
        or peers[contender[0]].is_reference
    ]
    records: Records = defaultdict(Record)

    def load(name: str, precision: str) -> AbstractContextManager[Run]:
        record = records[name, precision]
        if name == OURS:
            return load_ours(record, keywords | {"precision": precision})
        peer = peers[name]
        command = [pythons[peer.environment], PEERS / f"{peer.environment}_runner.py"]
        command += [keywords["checkpoint"].parent, *peer.options, "--precision", precision]
        command += ["--threads", arguments.threads, "--cameras", *observations[WARM_UP].images]
        return load_peer(record, command)

    loaded: dict[tuple[str, str], Run] = {}
    with ExitStack() as stack:
        for contender, timed in turns:
            if contender not in loaded:
                if family not in _SMALL:
                    loaded.clear()
                    stack.close()
                loaded[contender] = stack.enter_context(load(*contender))
                # A compiled peer's second chunk can still be much slower than its later ones.
                for _ in range(2 if contender[0] == "lerobot_compiled" else 1):
                    loaded[contender](WARM_UP, observations[WARM_UP])
            for number in timed:
                loaded[contender](number, observations[number])
            seconds = (f"{each['total']:.2f}" for each in records[contender].timings[-runs:])
            print(f"{family}, {' '.join(contender)}: {' '.join(seconds)} s", flush=True)
    return records


def median(timings: list[dict[str, float]], stage: str = "total") -> float:
    return statistics.median(each[stage] for each in timings)


def ratio(record: Record, reference: Record, runs: int) -> str:
    """Describe how many times as fast as `reference` it was: a ratio per round, and their range."""
    ratios = [
        median(reference.timings[at : at + runs]) / median(record.timings[at : at + runs])
        for at in range(0, len(record.timings), runs)
    ]
    if len(ratios) < _LEAST_ROUNDS:
        return f"no ratio from fewer than {_LEAST_ROUNDS} rounds"
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def of_peak(record: Record, operations: dict[str, int], peak: float) -> float:
    return sum(operations.values()) / peak / median(record.timings)


def differences(record: Record, reference: Record) -> tuple[float, float]:
    """Return the largest difference of the outputs, and their RMS as a share of the spread."""
    pairs = [(got, reference.outputs[number]) for number, got in record.outputs.items()]
    rows, columns = np.min([each.shape for each in pairs[0]], axis=0)  # some pad, and some cut
    got, wanted = (np.array(each)[:, :rows, :columns] for each in zip(*pairs, strict=True))
    return np.abs(got - wanted).max(), np.sqrt(np.mean((got - wanted) ** 2)) / wanted.std()


def report(
    family: str, runs: int, records: Records, operations: dict[str, int], peaks: dict[str, float]
) -> bool:
    """Print a family's results, and return whether the outputs agree."""
    # The reference's float32, or if that has not run, whatever ran first.
    references = ((name, "float32") for name, peer in _PEERS.items() if peer.is_reference)
    peers = next((records[key] for key in references if key in records), None)
    reference, agree = peers or next(iter(records.values())), True
    print(f"\n{family}: {sum(operations.values()) / 1e12:.3f} tera-operations")
    for (name, precision), record in records.items():
        worst, share = differences(record, reference)
        if name == OURS and peers:
            agree &= worst <= _FLOAT32_TOLERANCE if precision == "float32" else True
            agree &= share <= _INT8_TOLERANCE if precision == "int8" else True
        totals, peak = [each["total"] for each in record.timings], peaks[precision]
        print(
            f"  {name} {precision}: {median(record.timings):.3f} s "
            f"({min(totals):.3f} to {max(totals):.3f}), {ratio(record, reference, runs)}, "
            f"{of_peak(record, operations, peak):.0%} of peak, "
            f"{record.peak_bytes / GIB:.1f} GiB, "
            f"load {' '.join(f'{each:.1f}' for each in record.loads)} s, "
            f"off by at most {worst:.1e}, RMS {share:.2%} of the spread"
        )
        if record.cached_timings:
            cached = median(record.cached_timings)
            print(f"    older frames cached: {cached:.2f} s")
        if name == OURS:
            stages = (
                f"{stage} {median(record.timings, stage):.2f} ({count / peak:.2f})"
                for stage, count in operations.items()
            )
            print(f"    seconds (floor): {', '.join(stages)}")
    print(flush=True)
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    full_size.add_arguments(parser)
    parser.add_argument("--threads", type=full_size.positive, default=2)
    parser.add_argument("--rounds", type=full_size.positive, default=_LEAST_ROUNDS)
    parser.add_argument("--runs", type=full_size.positive, default=2, help="timed runs per round")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every timed run there")
    floats = ["float32", "bfloat16"]
    native = floats if has_bfloat16_instructions() else floats[:1]
    parser.add_argument(
        "--precisions", nargs="+", choices=[*floats, "int8"], default=[*native, "int8"]
    )
    parser.add_argument("--peer-precisions", nargs="+", choices=floats, default=native)
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument(
        "--extra-rounds",
        type=full_size.positive,
        default=math.inf,
        help="run the compiled and exported peers, which load slowly, in only this many rounds",
    )
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")
    peers = (peer for each in arguments.families for peer in peers_of(arguments, each).values())
    pythons = prepare_peers({peer.environment for peer in peers}, arguments.work)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(arguments.work.absolute() / "inductor")

    peaks, agree, results = measure_peaks(arguments.threads), True, []
    print("peak:", ", ".join(f"{name} {rate / 1e9:.0f} GOP/s" for name, rate in peaks.items()))
    for family in arguments.families:
        with full_size.seeded_pack(arguments, family) as keywords:
            keywords |= {"placement": "cpu", "threads": arguments.threads}
            operations = count_operations(keywords, next(full_size.observations(keywords)))
            records = race(arguments, family, keywords, pythons)
        for (runtime, precision), record in records.items():
            seconds = [each["total"] for each in record.timings]
            row = {"family": family, "runtime": runtime, "precision": precision, "seconds": seconds}
            results.append(row | {"of_peak": of_peak(record, operations, peaks[precision])})
        if arguments.json:  # after each family, so that a later failure loses none
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
        agree &= report(family, arguments.runs, records, operations, peaks)
    if not agree:
        raise SystemExit("The outputs do not agree.")


if __name__ == "__main__":
    main()
