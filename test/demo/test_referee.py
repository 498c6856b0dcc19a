import numpy as np
import pytest

from vla_ros.core.chunk import Chunk
from vla_ros.core.units import to_ns
from vla_ros.demo import table
from vla_ros.demo.referee import Episode, summarize


def judged(*visits):
    episode = Episode("touch the red disc", began=0)
    for seconds, disc in visits:
        episode.note_tip(disc, to_ns(seconds))
    return episode


def test_passing_over_a_disc_is_no_choice():
    episode = judged((1, "blue"), (1.4, "blue"), (1.5, None), (2, "red"), (2.4, "red"))
    assert not episode.over
    episode.note_tip("red", to_ns(2.5))
    assert (episode.over, episode.success, episode.seconds) == (True, True, 2)


def test_the_wrong_disc_and_no_disc_both_fail():
    wrong = judged((1, "blue"), (1.5, "blue"), (2, "red"), (3, "red"))
    episodes = [wrong, judged((8, None)), judged((3, "red"), (4, "red")), judged((9, "red"))]
    assert all(episode.over for episode in episodes)
    summary = summarize(episodes)
    assert (summary["success_rate"], summary["time_to_finish_s"]["median"]) == (0.25, 3)


def test_a_seam_is_the_distance_between_chunks_when_the_second_comes():
    episode = Episode("touch the red disc", began=0)
    for start, rows, received in ((1.0, [0, 1, 2, 3], 1.1), (1.1, [1, 2.5, 4, 4], 1.25)):
        actions = np.array([rows, [0] * 4], float).T
        times = (to_ns(start), to_ns(start), 0, to_ns(0.1))
        chunk = Chunk(*times, table.JOINTS, (), actions, True, episode.task, "pi0", "cpu")
        episode.note_chunk(chunk, to_ns(received))
    assert episode.seams == pytest.approx([3.25 - 2.5])
    assert episode.latencies == pytest.approx([0.1, 0.15])


def test_every_disc_can_be_reached_and_none_starts_under_the_tip():
    random, joints = np.random.default_rng(0), np.array([0.5, 2.1])
    for _ in range(100):
        layout = table.Layout.random(random, clear_of=table.arm_points(joints)[-1])
        assert layout.disc_under(joints) is None
        for colour, point in layout.discs.items():
            assert layout.disc_under(table.joints_reaching(point)) == colour
