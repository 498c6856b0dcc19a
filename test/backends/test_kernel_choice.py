import pytest
import torch

from vla_ros.backends import kernel_choice

SHAPE = (1024, 512)


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """Chooses between two libraries whose products take the given times."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_choice, "_run", lambda layer, x: layer(x))

    def run(first, second, shape=SHAPE):
        runs = [
            kernel_choice._Run(*(each if isinstance(each, tuple) else (each, 0, False)))
            for each in (first, second)
        ]
        libraries = {"first": lambda _: lambda x: runs[0], "second": lambda _: lambda x: runs[1]}
        return kernel_choice.fastest(libraries, shape, torch.float32)

    return run


def test_the_faster_library_is_chosen_for_each_shape_and_kept(choose):
    assert (choose(2, 1), choose(1, 2), choose(1, 2, SHAPE[::-1])) == ("second", "second", "first")


def test_a_busy_machine_is_judged_by_cpu_time(choose):
    assert choose((1, 2, False), (9, 1, True)) == "second"
    assert choose((1, 2, False), (9, 1, False), SHAPE[::-1]) == "first"


def test_a_damaged_choice_is_made_again(choose, tmp_path):
    choose(1, 2)
    (file,) = tmp_path.glob("cache/vla_ros/kernels/*/*")
    file.write_bytes(b"\xff\0")
    assert (choose(2, 1), choose(1, 2)) == ("second", "second")


def test_nothing_is_measured_for_a_small_matrix(choose, tmp_path):
    assert choose(2, 1, (64, 64)) == "first"
    assert not (tmp_path / "cache").exists()


def test_a_choice_that_cannot_be_kept_is_always_the_same(choose, tmp_path):
    (tmp_path / "cache").touch()
    assert choose(2, 1) == "first"
