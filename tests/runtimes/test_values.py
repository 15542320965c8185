"""Programs and values on which a converter's rewrite, or a kernel, gave a wrong result."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import inf, nan, randn, tensor
from torch.export import Dim

import decomps
from tests.helpers import exported, needs
from tests.runtimes.running import assert_runs, every_runtime, results_on

pytestmark = pytest.mark.slow
BOUNDS = tensor([[[0.5]]]), tensor(-0.25)
STATISTICS = [torch.linspace(1, each, 4) for each in (2, 3, 4, 5)]
FILTERS = [torch.linspace(1, 2, 4 * taps).view(4, 1, 1, taps) for taps in (1, 2, 5)]
HALF_FILTER = torch.full((3, 1, 1, 2), 0.5).half()
KERNEL = torch.linspace(-1, 1, 24).view(4, 3, 2, 1)


def merged_limits(x):
    return (
        x.clamp(max=-1).relu(),
        (x.clamp(2, 3) * 1).clamp(-1, 0),
        x.clamp(min=0).clamp(max=1) + x.clamp(min=-1).clamp(max=0),
        x.maximum(BOUNDS[1]).minimum(BOUNDS[0]),
        (x.clamp(BOUNDS[1], -BOUNDS[1]), x.clamp(2 * BOUNDS[1], BOUNDS[1])),
        (F.hardtanh(x * 3).relu(), F.hardtanh((x + x).relu().clone()), F.hardtanh(F.relu6(x - 1))),
    )


def added_to_all_rows(x):
    return [x.index_add(dim, torch.arange(x.shape[dim]), x.cos()) for dim in (0, 1)]


def small_activations(x):
    return (
        x.sigmoid().log(),
        (-F.silu(x)).log(),
        F.elu(x.reciprocal() / 1e6).sign(),
        F.softplus(x * 100).sign(),
    )


def saturated(x):
    return x.sigmoid(), F.silu(x), F.silu(x.bfloat16()), F.glu(x.repeat(2), 0), x.tanh()


def after_a_convolution(x):
    y = F.conv2d(x, KERNEL)
    padded = F.pad(-x.abs(), (1, 1, 1, 1))
    return y.softmax(-1), y.max(1).values, F.max_pool2d(padded, 2), F.gelu(y, approximate="tanh")


def not_finite(x):
    flipped, index = x.flip(1), tensor([[0, 0, 1, 1]]).expand(4, 4)
    return (
        (x.amax(1), x.amin(0), x.maximum(flipped), x.minimum(flipped), x.topk(2).values),
        (x[0, 0].minimum(x), x[:, :1].maximum(x[None]), x[:, :1].minimum(x.flatten())),
        (x.clamp(0, 2), x.clamp(min=0), x.clamp(max=5), F.hardtanh(x), x.sign()),
        (x.exp(), x.sqrt(), x.rsqrt(), F.softplus(x), x % 3, x.fmod(flipped), x.acosh()),
        (F.max_pool2d(x[None, None], 2), F.max_pool2d(x[None], 3, 1, 1, return_indices=True)),
        x.scatter_reduce(1, index, flipped, "amax"),
        F.interpolate(x[None, None], (7, 6), mode="bilinear"),
        F.interpolate(x[None], scale_factor=1.5, mode="linear"),
        x.nan_to_num().round() // x.sign(),
        F.conv2d(x[None, :3, None].half(), HALF_FILTER, groups=3),
        (x.addmm(x, x, alpha=0), x.addmm(x, x, alpha=0, beta=0)),
        (x.diagonal(), x**0.5, x**-1.5),
        F.interpolate(x[None, None], (4, 6), mode="bilinear"),
        F.interpolate(x[None, None], (6, 6), mode="bilinear", align_corners=True),
        [F.conv2d(x.repeat(1, 5)[None, :, None], each, groups=4) for each in FILTERS],
        F.avg_pool2d(x[None], 3, 1, 1, count_include_pad=False),
        F.batch_norm(x[:, :, None, None], *STATISTICS),
    )


def masked_out(x):
    index = tensor([[0, 0, 1, 1]]).expand(4, 4)
    return (
        F.max_pool2d(x[None], 2),
        F.max_pool2d(x[None], 2, return_indices=True),
        x.scatter_reduce(1, index, x, "amax", include_self=False),
    )


def signed_zeros(x):
    zeros = -x, x.trunc(), x + 0, torch.where(x < 1, x, 2), x.relu(), x.sin(), x.erf(), x.fmod(2)
    reduced = x[:, None].sum(1), x[:, None].amax(1), x.cumsum(0), x.maximum(x - 1), x // -2
    return [1 / each for each in (*zeros, *reduced)], F.elu(x.round()).atan2(x - 1)


def single_windows(x):
    pools = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1), F.avg_pool1d(x[0], 3, 2)
    return pools, F.conv2d(x, KERNEL, stride=4), x.narrow(3, 1, 1)[:, x[0, :, 0, 0].argsort()]


def on_masks(mask):
    index = tensor([0, 0, 2, 1])
    filled = mask.masked_fill(mask.flip(0), 2), torch.where(mask, 2, 2), mask.add(mask, alpha=-1)
    return filled, [mask.scatter_reduce(0, index, ~mask, each) for each in ("amax", "prod")]


def far_from_zero(x):
    return (
        F.layer_norm(x, x.shape[-1:]) / 10,
        F.group_norm(x, 2) / 10,
        F.batch_norm(x, None, None, training=True) / 10,
        (x * 10).sin(),
    )


def long_rows(x):
    half = x[:20_000].half()
    tenths = (x * 0 + 0.1).repeat(40)
    in_halves = half.sum(), half.cumsum(0)[-1], half.mean(), half.log_softmax(0)[0]
    return [(each.float() / 64).round() for each in in_halves], tenths.sum(), tenths.cumsum(0)[-1]


def exact_integers(n):
    windows = F.avg_pool2d((n % 100 - 50)[None, None], 2, 1, 1, count_include_pad=False)
    powers = n**1, n**13, 7 ** (n % 50), n ** (n % 5)
    return n.prod(1), windows, n.short() + 1, n[:1, :1] @ n[1:, 2:], F.linear(n % 9, n % 5), powers


def on_bytes(n):
    return (
        n + 100,
        n.clamp(3, -9),
        n > 130,
        n.maximum(n.flip(0)),
        n % 7,
        n.sort(0, True).values,
        n.char().abs(),
    )


def constant_after_all(n):
    return (n * 0 + 2).T.sum(1), (n >= n).float().mean(1), (n - n + 2).prod(1), (n == n).sum()


def with_a_vector(x, v):
    reshaped = (x.mT.reshape(-1, 4) @ v.view(4, 1)).view(3, 2)
    return x.mT @ v, x[0].T.mv(v), F.linear(x.mT, v), v @ x, v @ v, reshaped, x[1].T @ v * 2


def lone_halves(x):
    return x == 1e-8, x + 0.1 >= 0.1, x < 1e5, x.flip(0), x * 0.5, x / 3, 0**x, x.bfloat16() * 0.5


def lone_numbers(x):
    small = x.bfloat16(), x.half(), x.to(torch.uint8), x.to(torch.int8), x.int()
    return [(each - 1, each * 2, each + 3, each // 2, 5 - each, each % 2) for each in small]


def reflected(x):
    return F.pad(x, (1, 2), "reflect"), F.pad(x, (1, 2, 3, 0), "reflect")


def sliced(x, index):
    picked = x[:, ::2].gather(1, index % 3)
    return picked, x.slice_scatter(index[:, :1].int(), -1, 0, 1)


def branches(x):
    def pick(test):
        return torch.cond(test, lambda t: t.sum(0) * 2, lambda t: t.amax(0), (x,))

    return pick(x.sum() > 0), pick(x.sum() <= 0)


def filtered(x, gain):
    return torch.fft.irfft(torch.fft.rfft(x) * gain), torch.fft.fft2(x).real


def in_bfloat16(x):
    return (
        x.relu().expand(2, 3, 4),
        torch.full_like(x, 2) * x,
        x[:1, :2] @ x.view(2, 2, 3, 1).movedim(0, 2),
    )


CASES = {
    merged_limits: lambda: (3 * randn(3, 4),),
    added_to_all_rows: lambda: (randn(3, 2),),
    small_activations: lambda: (tensor([-12.0, -15, -20, -30, -80]),),
    saturated: lambda: (tensor([5e34, -5e34, 1e30, -1e30, inf, -inf, nan, 0]).repeat(4),),
    after_a_convolution: lambda: (randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last),),
    not_finite: lambda: (
        tensor([[1, nan, 3, 2], [nan, 1, -1, 0], [inf, 1.5, 2, nan], [4, -inf, inf, -1e5]]),
    ),
    masked_out: lambda: (tensor([[-inf, -inf, 1, 2], [-inf, -inf, -3e38, -inf]]).repeat(2, 1),),
    signed_zeros: lambda: (tensor([-0.0, 0.0, -0.3, 0.3, -2, 2]),),
    single_windows: lambda: (randn(1, 3, 2, 4),),
    on_masks: lambda: (tensor([True, False, False, True]),),
    far_from_zero: lambda: (randn(3, 4, 8) + 100,),
    long_rows: lambda: (torch.linspace(0.1, 0.9, 100_000),),
    exact_integers: lambda: (tensor([[3**19, 7**10, 3], [-5, 2**53 + 1, 1]]),),
    on_bytes: lambda: (tensor([0, 5, 127, 129, 200, 255], dtype=torch.uint8),),
    constant_after_all: lambda: (torch.arange(10).view(2, 5),),
    with_a_vector: lambda: (randn(3, 4, 2), randn(4)),
    lone_halves: lambda: (tensor(0.0).half(),),
    lone_numbers: lambda: (tensor(3.0),),
    reflected: lambda: (randn(6, 8, 6),),
    sliced: lambda: (randn(3, 6), torch.randint(9, (3, 6))),
    branches: lambda: (randn(3, 4),),
    filtered: lambda: (randn(4, 16), randn(9)),
    in_bfloat16: lambda: (randn(3, 4).bfloat16(),),
}


@every_runtime
@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_gives_eager_s_results(runtime, function):
    inputs = CASES[function]()
    assert_runs(runtime, exported(function, *inputs), function, inputs)


@pytest.mark.parametrize(
    "runtime", [pytest.param(n, marks=needs(n)) for n in ("onnxruntime", "executorch")]
)
def test_a_number_keeps_its_digits_in_float64(runtime):
    def function(x):
        filled = torch.full_like(x, 0.1), x.masked_fill(x > 1, 0.1), x.clamp(0.1, 0.3)
        layers = F.softplus(x, 0.7), F.layer_norm(x / 1000, (3,)), F.group_norm(x / 1000, 1)
        layers += (F.adaptive_avg_pool2d(x[None], 2), x @ x[0], x[1] @ x[0])
        return (
            x * 0.1,
            x >= 0.1,
            x * 1e50,
            x / 1e-60,
            x.erf(),
            F.gelu(x),
            x.clamp(0, 1),
            x.clamp(1, 2),
            x + 1e-9,
            x % 0.7,
            *filled,
            *layers,
        )

    x = tensor([[0.1, -0.6, 3.3], [1e-3, 2.5, 0.3]], dtype=torch.float64)
    (got,) = results_on(runtime, decomps.lower(exported(function, x), target=runtime), [x])
    torch.testing.assert_close(got, list(function(x)), rtol=1e-12, atol=0)


def on_sizes(x):
    n = x.shape[0]
    whole = -(-n // 3), -n % 4, n % -4, n // -2, abs(5 - n), torch.sym_max(n - 5, 1), n**2
    rounded = math.ceil(n / 3), math.floor(-n / 2)
    return [x * each for each in (*whole, *rounded, n / 4, n**-0.5)], x[-n // 2 :].clone()


@every_runtime
def test_arithmetic_on_sizes_is_python_s(runtime):
    program = exported(on_sizes, randn(7, 2), dynamic=({0: Dim.AUTO(max=16)},))
    assert_runs(runtime, program, on_sizes, *([randn(n, 2)] for n in (7, 4, 9)))


def with_a_dynamic_size(x, labels):
    n = x.shape[0]
    as_operand = (
        torch.ops.aten.sub.Tensor(n, labels),
        labels % n,
        x.clamp(max=n),
        x**n,
        x.scatter(1, labels[:, :1] % 4, n),
    )
    as_shape = x.T.repeat(2, 1).view(-1, 2, n), x[None].expand(2, n, 4).cummax(2).values
    return (
        as_operand,
        as_shape,
        x.chunk(2, 1)[1] * 2,
        x.topk(2, 0).values,
        labels.argsort(dim=0, stable=True),
    )


@every_runtime
def test_a_dynamic_size_may_be_an_operand(runtime):
    calls = [(randn(n, 4), torch.randint(-9, 9, (n, 3))) for n in (5, 3, 8)]
    dynamic = ({0: Dim("n", min=3, max=8)},) * 2
    program = exported(with_a_dynamic_size, *calls[0], dynamic=dynamic)
    assert_runs(runtime, program, with_a_dynamic_size, *calls)


@every_runtime
def test_integers_of_dynamic_size_are_divided(runtime):
    def function(a, b, short):
        return a // b, a % b, a.fmod(b), short.to(torch.int16)

    def inputs(n):
        return torch.randint(-5, 5, (n, 17, 1)), torch.randint(1, 5, (n, 17, 1)), randn(2).short()

    program = exported(function, *inputs(5), dynamic=(*[{0: Dim.AUTO(max=8)}] * 2, None))
    assert_runs(runtime, program, function, inputs(2), inputs(7))


@every_runtime
def test_an_image_of_dynamic_size_is_pooled(runtime):
    def function(x):
        return F.adaptive_avg_pool2d(x, 3), F.adaptive_avg_pool1d(x.mT, 2)

    program = exported(function, randn(2, 5, 4), dynamic=({1: Dim.AUTO(max=16)},))
    assert_runs(runtime, program, function, *([randn(2, n, 4)] for n in (5, 2, 11)))


@pytest.mark.parametrize(
    "runtime", [pytest.param(n, marks=needs(n)) for n in ("onnxruntime", "iree")]
)
def test_a_size_without_a_bound_may_be_long_or_give_an_empty_selection(runtime):
    def function(x):
        return x.sum(0), x.mean(), x.cumsum(0)[-1], x[x < 0].sum(), (x[x < 0] < -1).any()

    program = exported(function, randn(5, 2), dynamic=({0: Dim.DYNAMIC},))
    assert_runs(runtime, program, function, [randn(2, 2)], [torch.full((2_000_000, 2), 0.1)])


@needs("onnxruntime")
def test_an_ordinary_divisor_needs_no_sign_restored():
    def normalised(x, mask):
        return x / (x.square().mean(1, True) + 1e-6).sqrt(), x / mask.float().sum(), x / (x + x.T)

    lowered = decomps.lower(exported(normalised, randn(3, 3), randn(3) > 0), target="onnxruntime")
    assert torch.ops.aten.where.self not in {node.target for node in lowered.graph.nodes}


@needs("onnxruntime")
def test_a_gate_keeps_the_fast_sigmoid():
    def gated(x):
        return (x * x.sigmoid()) @ x.T, F.silu(x) @ x.T

    lowered = decomps.lower(exported(gated, randn(3, 4)), target="onnxruntime")
    assert torch.ops.aten.exp.default not in {node.target for node in lowered.graph.nodes}


@pytest.mark.filterwarnings("ignore::decomps.TargetWarning")
@every_runtime
def test_calls_that_a_converter_takes_and_then_fails_on(runtime):
    weight = randn(5, 5)

    def function(x, y):
        shared = torch.addmm(x, x, weight, beta=-2.5, alpha=-1)
        return shared, y.double().log_softmax(-1).float()

    inputs = randn(1, 5), randn(1, 1, 1, 2)
    assert_runs(runtime, exported(function, *inputs), function, inputs)


@every_runtime
def test_a_loop_or_a_branch_over_a_size_that_two_inputs_share(runtime):
    def function(x, y):
        def ramp(t):
            return t + torch.arange(t.shape[1])

        return x.cummin(-1).indices >= y, torch.cond(y.sum() > 0, ramp, torch.neg, (x,))

    calls = [(randn(3, n), sign * torch.rand(3, n)) for n, sign in ((6, 3), (4, -1))]
    program = exported(function, *calls[0], dynamic=({1: Dim("n", min=2, max=9)},) * 2)
    assert_runs(runtime, program, function, *calls)


@every_runtime
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_many_16_bit_terms_are_added_in_float32(runtime, dtype):
    def function(x):
        image, rows = x.view(2, 2, 15, 25), x.abs()[:, :, None]
        norms = F.layer_norm(x, [375]), F.batch_norm(image, None, None, training=True)
        pools = F.avg_pool2d(image.abs() * 9, (15, 25)), F.adaptive_avg_pool2d(image.abs() * 9, 2)
        return *norms, F.group_norm(image, 1), *pools, F.conv1d(rows, rows / 99)

    x = (30 * randn(4, 375)).to(dtype)
    (got,) = results_on(runtime, decomps.lower(exported(function, x), target=runtime), [x])
    for ours, exact in zip(got, function(x.double()), strict=True):
        assert (ours - exact).abs().max() <= 1.5 * torch.finfo(dtype).eps * exact.abs().max()


@every_runtime
def test_a_running_product_stays_in_range_where_a_stretch_of_it_does_not(runtime):
    def function(x):
        return x.cumprod(1)

    x = tensor(
        [[1e-30, 1e30, 1e30, 1e-30, 2], [0, 3e38, 3e38, 1, 1], [1e30, 1e-30, 1e-30, 1e30, 2]]
    )
    program = exported(function, x, dynamic=({1: Dim("n", min=2, max=9)},))
    assert_runs(runtime, program, function, [x], [randn(3, 7)])


@needs("onnxruntime")
def test_a_float64_beyond_the_range_of_float32_is_finite():
    def function(x):
        return x.isinf(), x.isfinite(), x.logsumexp(1), x.nan_to_num(posinf=1), x.bool()

    x = tensor([[1e302, 1e39], [-1e39, -inf], [inf, 1e-300]], dtype=torch.float64)
    assert_runs("onnxruntime", exported(function, x), function, [x])


@every_runtime
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_resize_that_samples_on_a_pixel_reads_eager_s_neighbours(runtime, mode):
    def function(x):
        return F.interpolate(x, (2, 2), mode=mode)

    x = torch.ones(14, 1, 4, 14).masked_fill(torch.eye(14, dtype=torch.bool)[:, None, None], nan)
    assert_runs(runtime, exported(function, x), function, [x])
    program = exported(function, randn(14, 1, 4, 8), dynamic=({3: Dim("n", min=4, max=16)},))
    assert_runs(runtime, program, function, [x])
