"""`check` catches planted mistakes. benchmarks/planted_mistakes.py tries more of them."""

import pytest

from support import setups
from support.mistakes import count

CERTAIN = ["radians and degrees", "positions as velocities", "velocities as positions"]
CERTAIN_WITH_DATASET = ["two joints swapped", "two cameras swapped", "a camera upside down"]


@pytest.mark.slow
def test_generated_arms():
    sound = [setups.generated(seed) for seed in range(8)]
    for with_dataset, least in ((False, 0.6), (True, 0.8)):
        tried, caught, alarms = count(sound, with_dataset)
        assert not alarms
        assert caught.total() >= least * tried.total()
        for name in CERTAIN + CERTAIN_WITH_DATASET * with_dataset:
            assert caught[name] == tried[name], name


def test_further_sound_arms():
    alarms = [said for seed in range(1000, 1100) if (said := setups.generated(seed).check())]
    print(f"\n100 further set-ups. False alarms: {len(alarms)}")
    assert not alarms


@pytest.mark.parametrize(("with_dataset", "least"), [(False, 0.5), (True, 0.7)])
@pytest.mark.slow
def test_real_episodes(real_files, with_dataset, least):
    sound = [*setups.droid(real_files), *setups.g1(real_files)]
    tried, caught, alarms = count(sound, with_dataset)
    assert not alarms
    assert caught.total() >= least * tried.total()
