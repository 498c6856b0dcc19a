"""How the time and memory of `vla-ros export` grow with the number of episodes.

python benchmarks/export_scaling.py vla_demo/demo.mcap --params-file vla_demo/demo.yaml

It exports one bag that holds the given one --laps times, and then one that is ten times as long.
The given bag must end its last task. Other options go to `export`. Times include its start.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from evaluation_scaling import repeat


def measure(bag: Path, out: Path, options: list[str]) -> str:
    command = [sys.executable, "-m", "vla_ros", "export", str(bag), "--out", str(out), "--json"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The bag was not exported.")
    report, seconds = json.loads(printed), usage.ru_utime + usage.ru_stime
    counts = f"{report['total_episodes']:8}{report['total_frames']:8}"
    return f"{counts}{seconds:13.1f}{usage.ru_maxrss >> 10:10}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("bag", type=Path)
    parser.add_argument("--laps", type=int, default=10)
    arguments, options = parser.parse_known_args()
    print("episodes  frames  processor s  peak MiB")
    for laps in (arguments.laps, 10 * arguments.laps):
        with tempfile.TemporaryDirectory() as folder:
            repeat(arguments.bag, bag := Path(folder, "bag"), laps)
            print(measure(bag, Path(folder, "dataset"), options), flush=True)


if __name__ == "__main__":
    main()
