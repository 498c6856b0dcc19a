import pytest
import torch

from support.packs import FAMILY_PACKS, LocalPolicy, first_case
from vla_ros.backends import cpu, cpu_kernels, float_products, host, kernel_choice, threads
from vla_ros.backends.cpu import CpuBackend
from vla_ros.models.kernels import Kernels, Linear, Mlp, tanh_gelu


def choose_onnx_runtime(monkeypatch):
    monkeypatch.setattr(kernel_choice, "_LEAST_VALUES", 1)
    monkeypatch.setattr(kernel_choice, "fastest", lambda *_: "ONNX Runtime")
    monkeypatch.setattr(threads, "_LEAST_PANEL_BYTES", 1)


@pytest.mark.parametrize(
    ("native", "asked", "precision", "arithmetic"),
    [
        (True, "auto", "bfloat16", torch.bfloat16),
        (False, "auto", "float32", torch.float32),
        (True, "float32", "float32", torch.float32),
        (False, "bfloat16", "bfloat16", torch.float32),
    ],
)
def test_arithmetic_follows_the_processor(monkeypatch, native, asked, precision, arithmetic):
    monkeypatch.setattr(cpu, "has_bfloat16_instructions", lambda: native)
    backend = CpuBackend(asked)
    layer = backend.kernels.linear(torch.ones(4, 4), None)
    assert (backend.precision, layer(torch.ones(1, 4)).dtype) == (precision, arithmetic)
    assert bool(backend.warnings) == (asked == "bfloat16")


@pytest.mark.parametrize("keep_bfloat16", [False, True])
@pytest.mark.parametrize("library", ["oneDNN", "plain torch", "ONNX Runtime"])
def test_every_linear_gives_the_product(small_slices, monkeypatch, keep_bfloat16, library):
    monkeypatch.setattr(float_products, "_WIDENED_BYTES", 1)
    if library == "plain torch":
        monkeypatch.setattr(float_products, "_can_pack", lambda dtype: False)
    if library == "ONNX Runtime":
        choose_onnx_runtime(monkeypatch)
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(150, 33, generator=generator).bfloat16()
    bias, x = torch.randn(150, generator=generator), torch.randn(33, 2, 5, generator=generator)
    x = x.permute(1, 2, 0)
    layer = CpuBackend("float32", keep_bfloat16=keep_bfloat16).kernels.linear(weight, bias)
    assert isinstance(layer, float_products.PanelLinear) == (library == "ONNX Runtime")
    torch.testing.assert_close(layer(x), x @ weight.float().T + bias)


@pytest.mark.parametrize("band", [2**18, 1])
def test_a_convolution_with_fewer_multiplications_gives_the_same(band, monkeypatch):
    monkeypatch.setattr("vla_ros.backends.winograd._BAND_VALUES", band)
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, generator=generator) for shape in ((2, 5, 19, 10), (7, 5, 3, 3), (7,))
    )
    layer = CpuBackend("float32").kernels.convolution(weight, bias, 1, 1)
    assert isinstance(layer, cpu_kernels.WinogradConvolution)
    torch.testing.assert_close(layer(x), torch.conv2d(x, weight, bias, 1, 1), atol=1e-4, rtol=0)


@pytest.fixture
def small_slices(monkeypatch):
    """Two threads, which share out even a miniature's work."""
    limits = {"_LEAST_ROWS": 2, "_MOST_ROWS": 16, "_LEAST_VALUES": 1, "_TILE_VALUES": 3000}
    for name, value in limits.items():
        monkeypatch.setattr(threads, name, value)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("shape", "shared", "kept"), [((3, 8), 0, 1), ((65, 8), 6, 0), ((3, 4, 8), 2, 1)]
)
def test_each_slice_has_one_thread(small_slices, shape, shared, kept):
    calls, x = [], torch.randn(shape)

    def double(part):
        calls.append(torch.get_num_threads())
        return 2 * part

    assert torch.equal(threads.in_slices(double, x), 2 * x)
    assert calls == [1] * shared + [2] * kept
    assert torch.equal(threads.in_slices(lambda part: threads.in_slices(double, part), x), 2 * x)


def test_an_error_in_another_thread_reaches_the_caller(small_slices):
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda n: 1 / n, [2, 1, 0, 3])
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("onnx", [False, True])
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-6), ("int8", 0.04)])
def test_a_sliced_mlp_gives_the_plain_ones_result(
    small_slices, monkeypatch, onnx, gated, precision, error
):
    if onnx:
        choose_onnx_runtime(monkeypatch)
    generator = torch.Generator().manual_seed(0)
    shapes = ((2, 35, 64), (512, 64), (512,), (64, 256 if gated else 512))
    x, up, bias, down = (torch.randn(shape, generator=generator) for shape in shapes)
    kernels = CpuBackend(precision).kernels
    mlp = kernels.mlp(Mlp(kernels.linear(up, bias), tanh_gelu, kernels.linear(down, None), gated))
    expected = Mlp(Linear(up, bias), tanh_gelu, Linear(down), gated)(x)
    assert (mlp(x) - expected).norm() < error * expected.norm()


@pytest.mark.parametrize("pack", FAMILY_PACKS)
def test_sliced_models_match_the_references(small_slices, monkeypatch, packs, pack):
    choose_onnx_runtime(monkeypatch)  # other tests give the miniatures to oneDNN
    case = first_case(pack)
    policy = LocalPolicy(packs.settings(pack, threads=2, **case.settings))
    case.check(policy.predict(case.observation, case.noise), pack)


def test_a_containers_limits_count(monkeypatch, tmp_path):
    monkeypatch.setattr(host, "_CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 2000\nfile 2900\n")
    assert (host.usable_cores(), host.free_memory()) == (1, 3000)


def test_a_torch_without_the_private_query_gets_float32(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.delattr("torch.cpu._is_avx512_bf16_supported")
    assert CpuBackend("auto").precision == "float32"


def test_gaps_in_the_heap_are_returned_now_and_then(monkeypatch):
    gaps, calls = host.HeapGaps(), []
    for block in range(1, 21):
        monkeypatch.setattr(host, "return_freed_memory", lambda block=block: calls.append(block))
        gaps.add(16 << 20)
    assert calls == [8, 16]


@pytest.mark.parametrize("native", [False, True])
def test_beside_int8_the_rest_is_bfloat16_only_where_that_is_native(monkeypatch, native):
    monkeypatch.setattr(cpu, "has_bfloat16_instructions", lambda: native)
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 8, 16, 16), torch.randn(8, 8, 3, 3), torch.randn(8)
    mask = torch.zeros(1, 1, 1, 16).index_fill_(3, torch.arange(8), -torch.inf)
    got, exact = (
        [each.attend(x, x.flip(2), x, mask), each.convolution(weight, bias, 1, 1)(x)]
        for each in (CpuBackend("int8").kernels, Kernels(x.device))
    )
    for result, wanted in zip(got, exact, strict=True):
        error = (result - wanted).norm() / wanted.norm()
        assert result.dtype == torch.float32
        assert 1e-4 < error < 1e-2 if native else error < 1e-5
