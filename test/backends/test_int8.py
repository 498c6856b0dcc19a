import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from support.packs import Case, LocalPolicy, case_names, first_case
from vla_ros import Observation, VlaError
from vla_ros.backends import int8, int8_products, threads
from vla_ros.backends.cpu import CpuBackend
from vla_ros.demo import cameras, reach, table

LIMIT = 0.03


def relative_error(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    return np.sqrt(np.mean((got - expected) ** 2)) / expected.std()


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.fixture(params=["the processor's library", "ONNX Runtime"])
def kernels(request, monkeypatch):
    if request.param == "ONNX Runtime":
        monkeypatch.setattr(int8_products, "_has_onednn", lambda: False)
    return CpuBackend("int8").kernels


@pytest.mark.parametrize("inputs", [512, 272, 33])
@pytest.mark.parametrize("outliers", ["none", "with small weights", "with usual weights"])
def test_a_linear_layer_survives_outliers(kernels, monkeypatch, inputs, outliers):
    monkeypatch.setattr(threads, "_TILE_VALUES", 3000)
    weight, bias, x = randn(96, inputs), randn(96), randn(2, 25, inputs)
    x[:, 3] *= 1000  # one token must not cost the others their precision
    if outliers != "none":
        x[..., [5, 30]] *= 100
    if outliers == "with small weights":
        weight[:, [5, 30]] /= 100
    got, expected = kernels.linear(weight, bias)(x), x @ weight.T + bias
    for tokens in (slice(3, 4), slice(4, None)):
        assert relative_error(got[:, tokens], expected[:, tokens]) < LIMIT


def test_the_largest_products_do_not_saturate(kernels):
    # Rows that the mixing turns into nothing but extremes, times themselves.
    signs = int8._input_scales(torch.ones(16, 64))
    weight = int8._mixed(randn(256, 64).sign()) * signs
    assert relative_error(kernels.linear(weight, None)(weight), weight @ weight.T) < LIMIT


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 saturates")
def test_they_do_not_saturate_without_vnni_either():
    test = f"{__file__}::test_the_largest_products_do_not_saturate"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86")
def test_onednn_passes_its_own_check():
    assert list(int8_products.int8_libraries()) == ["oneDNN", "ONNX Runtime"]


@pytest.mark.parametrize("library", int8_products.int8_libraries().values())
def test_each_library_gives_the_exact_product(library):
    weight, x, scales = (10 * randn(40, 37)).char(), (10 * randn(3, 40)).round(), torch.arange(37.0)
    product = library(weight, scales, [slice(0, 16), slice(16, 37)])
    assert torch.equal(torch.cat(product((x + 128).byte()), dim=1), x @ weight.float() * scales)


def test_zeros_stay_zeros_and_nan_is_not_hidden(kernels):
    x = torch.zeros(2, 64)
    x[1, 7] = torch.nan
    for weight in (randn(8, 64), torch.zeros(8, 64)):
        got = kernels.linear(weight, None)(x)
        assert got[0].abs().max() < 1e-20
        assert got[1].isnan().all()


def plant_outliers(checkpoint):
    """As training leaves them: a few channels of each norm a hundredfold. The function is kept."""
    file = checkpoint / "model.safetensors"
    tensors, readers = load_file(file), {"input": "self_attn", "post_attention": "mlp"}
    gemma = int(any("paligemma" in name for name in tensors))
    planted = 0
    for name, gain in tensors.items():
        layer, _, norm = name.removesuffix("_layernorm.weight").rpartition(".")
        if norm in readers:
            gain[[3, 40]] = (gain[[3, 40]] + gemma) * 100 - gemma
            for projection in ("q", "k", "v") if norm == "input" else ("gate", "up"):
                tensors[f"{layer}.{readers[norm]}.{projection}_proj.weight"][:, [3, 40]] /= 100
            planted += 1
    assert planted
    save_file(tensors, file)


@pytest.mark.parametrize("planted", [False, True], ids=["plain", "outliers"])
@pytest.mark.parametrize(
    "pack", ["internvla_a1/tiny", "pi0/tiny", "pi05/tiny", "groot/tiny_lerobot"]
)
def test_flow_policies_stay_within_three_percent(packs, tmp_path, pack, planted):
    settings = packs.settings(pack, precision="int8")
    if planted:
        settings["checkpoint"] = shutil.copytree(settings["checkpoint"], tmp_path / "checkpoint")
        plant_outliers(settings["checkpoint"])
    policy, case = LocalPolicy(settings), first_case(pack)
    expected = case.tensors["actions_normalized"]
    got = policy.predict(case.observation, case.noise).normalized[:, : expected.shape[1]]
    assert 1e-4 < relative_error(got, expected) < LIMIT


def test_openvlas_first_logits_stay_near(packs):
    policy = LocalPolicy(packs.settings("openvla/tiny", precision="int8"))
    for name in case_names("openvla/tiny")[:2]:
        case = Case.read("openvla/tiny", name)
        error = relative_error(policy.logits(case.observation)[0], case.tensors["action_logits"][0])
        assert error < 0.1


def test_the_trained_policy_stays_within_three_percent():
    random, observations = np.random.default_rng(0), []
    for colour in [*table.COLOURS] * 5:
        joints = table.joints_reaching(table.random_point(random))
        views = cameras.render(table.Layout.random(random), joints)
        images = {camera: [view] for camera, view in views.items()}
        observations.append(Observation(images, np.degrees(joints), f"touch {colour}"))
    keywords = {"checkpoint": reach.CHECKPOINT, "threads": 1}
    exact, rounded = (
        [policy.predict(observation).normalized for observation in observations]
        for precision in ("float32", "int8")
        for policy in [LocalPolicy({**keywords, "precision": precision})]
    )
    assert 1e-4 < relative_error(rounded, exact) < LIMIT


def test_cuda_refuses_it(packs):
    with pytest.raises(VlaError, match="int8` is for the CPU"):
        LocalPolicy(packs.settings("pi0/tiny", placement="cuda", precision="int8"))
