import numpy as np
import pytest

from support.chunks import make_chunk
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


def test_seams_are_the_executors_between_the_chunks_of_the_episode():
    episode = Episode("touch the red disc", began=0)
    chunk = make_chunk([[0, 0]], to_ns(1), task=episode.task, stream_id=5)
    episode.note_chunk(chunk, to_ns(1.1))
    home, earlier_task, first, not_yet_joined = (0, 0, 2.0), (4, 9, 1.0), (5, 0, 0.5), (5, 1, 0.5)
    for state in (home, earlier_task, first, not_yet_joined, (5, 1, 0.03), (5, 2, 0.02), home):
        episode.note_playing(*state)
    assert episode.seams == [0.03, 0.02]
    assert episode.latencies == pytest.approx([0.1])


def test_every_disc_can_be_reached_and_none_starts_under_the_tip():
    random, joints = np.random.default_rng(0), np.array([0.5, 2.1])
    for _ in range(100):
        layout = table.Layout.random(random, clear_of=table.arm_points(joints)[-1])
        assert layout.disc_under(joints) is None
        for colour, point in layout.discs.items():
            assert layout.disc_under(table.joints_reaching(point)) == colour
