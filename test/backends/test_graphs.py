"""All of the CUDA path that can be shown without a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from support.packs import FAMILY_PACKS, Case, LocalPolicy, case_names, first_case
from support.recorders import TracingRecorder, verified_shapes
from vla_ros.backends import graphs
from vla_ros.backends.backend import Backend
from vla_ros.backends.cuda import GraphedBackend
from vla_ros.models.kernels import Kernels


class OnDeviceOnly(TorchDispatchMode):
    """Capture cannot record a copy from the host, nor work done there."""

    operators = 0

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        result = operator(*arguments, **(keywords or {}))
        tensors = [x for x in tree_leaves((arguments, keywords, result)) if torch.is_tensor(x)]
        assert all(x.is_meta for x in tensors), f"{operator} touches the host"
        self.operators += 1
        return result


class ValuelessBackend(Backend):
    """Runs stages on tensors that have shapes and no values, so nothing can depend on a value."""

    def __init__(self):
        super().__init__(Kernels(torch.device("meta"), torch.bfloat16), "bfloat16")
        self.operators = {}

    def prompt_length(self, tokens, limit):
        return limit

    def stage(self, name, function):
        def run(*inputs):
            inputs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), inputs)
            with OnDeviceOnly() as mode:
                outputs = function(*inputs)
            self.operators[name] = mode.operators
            return tree_map_only(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), outputs)

        return run


STAGES = {
    "internvla_a1/tiny": {"vision", "prefix", "cosmos", "middle", "denoise", "foresight"},
    "pi0/tiny": {"vision", "prefix", "denoise"},
    "pi05/tiny": {"vision", "prefix", "denoise"},
    "smolvla/tiny": {"vision", "prefix", "denoise"},
    "openvla/tiny": {"vision", "prefix", "decode"},
    "groot/tiny": {"vision", "prefix", "denoise"},
}


@pytest.mark.parametrize("pack", FAMILY_PACKS)
def test_stages_need_no_host_and_no_values(packs, pack):
    backend = ValuelessBackend()
    settings = packs.settings(pack, foresight="foresight" in STAGES[pack])
    LocalPolicy(settings, backend).predict(first_case(pack).observation)
    assert {name for name, count in backend.operators.items() if count} == STAGES[pack]


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.arange(3).to(x.device)],
    ids=["synchronizes", "shape from data", "copies from the host"],
)
def test_that_check_catches(function):
    with pytest.raises((RuntimeError, AssertionError)):
        ValuelessBackend().stage("bad", function)(torch.ones(3))


class UncapturedBackend(GraphedBackend):
    def stage(self, name, function):
        return function


@pytest.mark.parametrize("pack", FAMILY_PACKS)
def test_padded_prompts_match_the_references(packs, pack):
    for name in set(case_names(pack)) - {"rtc"}:
        case = Case.read(pack, name)
        backend = UncapturedBackend(TracingRecorder(), "float32")
        policy = LocalPolicy(packs.settings(pack, **case.settings), backend)
        case.check(policy.predict(case.observation, case.noise), pack)


def test_prompts_fall_into_few_shapes():
    backend = GraphedBackend(TracingRecorder(), "float32")
    assert {backend.prompt_length(n, 200) for n in range(201)} == {64, 128, 192, 200}
    assert {backend.prompt_length(n, 48) for n in range(49)} == {48}


def test_after_warm_up_a_prompt_takes_a_length_that_was_captured():
    backend = GraphedBackend(TracingRecorder(), "float32")
    assert [backend.prompt_length(70, 200) for _ in backend.warm_up_rounds()] == [128, 200]
    assert [backend.prompt_length(n, 200) for n in (1, 128, 129, 200)] == [128, 128, 200, 200]


def test_frames_of_a_new_size_are_captured_after_warm_up():
    backend = GraphedBackend(TracingRecorder(), "float32")
    stage = backend.stage("double", lambda x: 2 * x)
    list(backend.warm_up_rounds())
    for value in (1.0, 2.0):
        with backend.frames_of((480, 640)):
            stage(torch.full((3,), value))
    assert (verified_shapes(backend.stages["double"]), backend.warnings) == (1, [])
    with backend.frames_of((480, 640)):
        stage(torch.ones(4))
    assert "warm-up did not cover" in backend.warnings[0]


@pytest.mark.parametrize(
    "compiled", [lambda x: 3 * x, lambda x: x * x.sum().item()], ids=["differs", "fails"]
)
def test_a_fault_of_the_compiler_keeps_the_graphs(compiled):
    warnings = []
    stage = graphs.GraphedStage(
        "double", lambda x: 2 * x, compiled, TracingRecorder(), 1e-4, warnings.append
    )
    assert [stage(torch.tensor([x])).item() for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
    (warning,) = warnings
    assert "runs without `compile`" in warning
    assert verified_shapes(stage) == 1


@pytest.mark.parametrize(("first_wrong_step", "accepted"), [(2, True), (1, False)])
def test_steps_after_another_choice_are_not_compared(first_wrong_step, accepted):
    def eager(x):
        return x, torch.tensor([[5, 6, 7]])

    def compiled(x):
        return x + 9 * (torch.arange(3) >= first_wrong_step), torch.tensor([[5, 0, 0]])

    warnings = []
    stage = graphs.GraphedStage("decode", eager, compiled, TracingRecorder(), 0.05, warnings.append)
    for value in (1.0, 2.0):
        stage(torch.full((1, 3), value))
    assert (verified_shapes(stage) == 1, not warnings) == (accepted, accepted)


def test_a_graph_that_baked_in_a_value_is_caught_on_the_second_input():
    backend = GraphedBackend(TracingRecorder(), "float32")
    host = {"factor": 1.0}
    stage = backend.stage("scale", lambda x: x * host["factor"])
    for _ in range(2):
        stage(torch.ones(2))
    assert not verified_shapes(backend.stages["scale"])  # the same input proves nothing
    host["factor"] = 3.0
    assert [stage(torch.full((2,), x))[0].item() for x in (2.0, 3.0)] == [6, 9]
    (warning,) = backend.warnings
    assert "scale stage differs from eager" in warning


def test_a_failed_capture_runs_eagerly_and_says_so():
    backend = GraphedBackend(TracingRecorder(), "float32")
    stage = backend.stage("sync", lambda x: x + (1 if x.sum() > 0 else 0))
    assert [stage(torch.tensor([x])).item() for x in (1.0, -1.0, 2.0)] == [2, -1, 3]
    (warning,) = backend.warnings
    assert "sync stage could not be captured" in warning


def test_only_a_stages_eager_run_leaves_its_layers_uncompiled():
    compilations = []
    layer = torch.compile(lambda x: 2 * x, backend=lambda g, _: compilations.append(g) or g)
    backend = GraphedBackend(TracingRecorder(), "float32")
    backend._compile = True
    stage = backend.stage("double", lambda x: layer(x))
    backend.stages["double"].may_capture = False
    assert (stage(torch.ones(1)).item(), len(compilations)) == (2, 0)
    assert (layer(torch.ones(1)).item(), len(compilations)) == (2, 1)


def test_the_number_of_graphs_is_bounded():
    backend = GraphedBackend(TracingRecorder(), "float32")
    stage = backend.stage("double", lambda x: 2 * x)
    for size in range(1, graphs.MAX_SHAPES + 5):
        for value in (1.0, 2.0):
            stage(torch.full((size,), value))
    assert verified_shapes(backend.stages["double"]) == graphs.MAX_SHAPES


@pytest.mark.slow
def test_compiled_layers_match_the_reference_and_are_cached_on_disk(packs, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR")
    case = Case.read("pi05/tiny", "three_steps")
    backend = UncapturedBackend(TracingRecorder(), "float32", compile=True)
    policy = LocalPolicy(packs.settings("pi05/tiny", **case.settings), backend)
    case.check(policy.predict(case.observation, case.noise), "pi05/tiny")
    # Not one per layer or step: the tower's block, and two functions for each kind of layer.
    assert 1 <= len(list((tmp_path / "vla_ros/inductor/fxgraph").glob("*/*"))) <= 7
