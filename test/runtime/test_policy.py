"""The public Python API, through its worker."""

import dataclasses
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

from support.packs import Case, describe, distance
from support.waiting import wait_until_gone
from vla_ros import Guidance, Observation, VlaError, load_policy

PACK = "pi0/tiny"
CASE = Case.read(PACK, "all_cameras")
FRAME = np.zeros((8, 8, 3), np.uint8)


@pytest.fixture(scope="module")
def policy(packs):
    loaded = []
    # The worker must outlive the thread that asked for it.
    thread = threading.Thread(
        target=lambda: loaded.append(load_policy(**packs.settings(PACK, threads=1)))
    )
    thread.start()
    thread.join()
    with loaded[0] as policy:
        yield policy


def test_reference_case(policy):
    prediction = policy.predict(CASE.observation, noise=CASE.noise)
    CASE.check(prediction, PACK)
    assert (policy.placement, policy.precision, policy.info.horizon) == ("cpu", "float32", 50)
    assert "1 threads" in policy.device
    assert {"preprocess", "vision", "prefix", "denoise", "total"} == set(prediction.timings)


def test_noise_follows_the_stamp(policy):
    first, again, other = (
        policy.predict(dataclasses.replace(CASE.observation, stamp_ns=stamp)).actions
        for stamp in (0, 0, 2)
    )
    assert np.array_equal(first, again)
    assert distance(first, other) > 0.1


def test_without_a_stamp_each_call_gets_new_noise(policy):
    assert distance(*(policy.predict(CASE.observation).actions for _ in range(2))) > 0.1


def test_guidance_crosses_to_the_worker(policy):
    leftover = policy.predict(CASE.observation).actions[3:]
    free = policy.predict(CASE.observation, CASE.noise).actions
    guided = policy.predict(CASE.observation, CASE.noise, Guidance(leftover, delay=3)).actions
    assert distance(guided[:3], leftover[:3]) < 0.2 * distance(free[:3], leftover[:3])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"images": {"front": FRAME}}, "'front' is unknown.*observation.images.top"),
        ({"images": {}}, "No camera"),
        ({"images": [FRAME]}, "must map cameras"),
        ({"images": {"top": FRAME, "observation.images.top": FRAME}}, "given twice"),
        ({"images": {"top": [FRAME, FRAME]}}, "has 2 frames. Give 1 frame"),
        ({"images": {"top": FRAME / 255}}, "float64"),
        ({"images": {"top": FRAME.transpose(2, 0, 1)}}, r"\[3, 8, 8\]"),
        ({"images": {"top": FRAME[:0]}}, "Sides may be 1 to 8192"),
        ({"state": np.zeros(7)}, "has 7 values, but this checkpoint takes 14"),
        ({"state": None}, "has 0 values"),
        ({"state": [0.0] * 13 + [np.nan]}, "nan at index 13"),
        ({"task": None}, "must be text"),
        ({"stamp_ns": None}, "`stamp_ns` must be a whole number"),
        ({"stamp_ns": np.nan}, "`stamp_ns` must be a whole number"),
        ({"images": {"top": [[[1, 2], [3]]]}}, "top` must be RGB uint8"),
        ({"state": [10**400] * 14}, "`state` must be an array of numbers"),
        ({"task": "x" * 5000}, "the limit is 4096"),
    ],
)
def test_bad_observation_is_explained_and_does_no_harm(policy, fields, message):
    with pytest.raises(VlaError, match=message):
        policy.predict(dataclasses.replace(CASE.observation, **fields))
    assert policy.predict(Observation({"top": FRAME}, np.zeros(14))).actions.shape == (50, 14)


def test_bad_noise_or_guidance(policy):
    with pytest.raises(VlaError, match=r"`noise` must be \[50, 32\]"):
        policy.predict(CASE.observation, noise=np.zeros((50, 14)))
    with pytest.raises(VlaError, match=r"`leftover` must be \[rows, 14\]"):
        policy.predict(CASE.observation, guidance=Guidance(np.zeros((5, 32))))


ODD_VALUES = [
    *(None, "3", b"x", -1, 10**400, np.nan, 1j, object(), {}, {1: 2}, [None], [[1], [1, 2]]),
    *(np.zeros(2), np.array(["a", "b"]), FRAME),
]


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: type(value).__name__)
def test_no_argument_raises_anything_but_a_vla_error(policy, value):
    good, guidance = Observation({"top": FRAME}, np.zeros(14)), Guidance(np.zeros((5, 14)))
    calls = [
        {"observation": value},
        {"noise": value},
        {"guidance": value},
        {"observation": dataclasses.replace(good, images={"top": value})},
        *({"observation": dataclasses.replace(good, **{name: value})} for name in vars(good)),
        *({"guidance": dataclasses.replace(guidance, **{name: value})} for name in vars(guidance)),
    ]
    refused = 0
    for arguments in calls:
        try:
            policy.predict(**{"observation": good, **arguments})
        except VlaError:
            refused += 1
    assert refused >= 6
    assert policy.predict(good).actions.shape == (50, 14)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("predict", [{"images": {}}], "`observation` must be a vla_ros.Observation, not dict"),
        ("predict", [CASE.observation, None, np.zeros((5, 14))], "must be a vla_ros.Guidance"),
        ("predict", [CASE.observation, None, Guidance(np.zeros((5, 14)), "3")], "`delay` must"),
        ("warm_up", ["top"], "`cameras` must be a list of names"),
        ("warm_up", [[object()]], "is unknown"),
        ("warm_up", [["top"], b"fold"], "`task` must be text"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(policy, method, arguments, message):
    with pytest.raises(VlaError, match=message):
        getattr(policy, method)(*arguments)


def test_pinned_weights_fallback_and_closing(packs, caplog):
    with pytest.raises(VlaError, match="have the SHA-256"):
        load_policy(**packs.settings(PACK, checkpoint_sha256="0" * 64, fallback_placement="cuda"))
    with pytest.raises(VlaError, match=r"no CUDA device|no cuda:99"):
        load_policy(**packs.settings(PACK, placement="cuda:99"))
    assert "Falling back" not in caplog.text

    digest = describe(packs.settings(PACK)).tensors.sha256().upper()
    changes = {"placement": "cuda:99", "fallback_placement": "cpu", "checkpoint_sha256": digest}
    with load_policy(**packs.settings(PACK, **changes)) as policy:
        worker = psutil.Process(policy.pid)
        assert policy.placement == "cpu"
    assert "Falling back to cpu" in caplog.text
    wait_until_gone([worker])
    with pytest.raises(VlaError, match="has been closed"):
        policy.predict(CASE.observation)


def test_interpreter_errors_name_the_interpreter(packs, tmp_path):
    with pytest.raises(VlaError, match="no interpreter at /nowhere"):
        load_policy(**packs.settings(PACK, python="/nowhere"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(VlaError, match=r"bare/bin/python cannot import.*numpy.*`python`"):
        load_policy(**packs.settings(PACK, python=tmp_path / "bare"))


def test_the_caller_loads_neither_torch_nor_ros(packs):
    script = (
        "import sys, vla_ros\n"
        f"vla_ros.load_policy(**{packs.settings(PACK)!r}).warm_up()\n"
        "assert not {'torch', 'rclpy', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
