"""How many planted mistakes `check` catches, for the table in docs/setup.md.

python benchmarks/planted_mistakes.py [--real-files FOLDER]
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "test"))

from support import setups
from support.mistakes import count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-files", type=Path, help="the folder with the recorded episodes")
    folder = parser.parse_args().real_files
    for with_dataset in (False, True):
        count([setups.generated(seed) for seed in range(25)], with_dataset)
        if folder:
            count([*setups.droid(folder), *setups.g1(folder)], with_dataset, draws=4)


if __name__ == "__main__":
    main()
