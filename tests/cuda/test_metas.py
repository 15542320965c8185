"""The metas on fake CUDA tensors: beside stock torch's, and against the kernels' source."""

import contextlib
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import fake_tensor

import metas
from decomps.core import registry
from decomps.verify.calls import Call
from metas.outputs import on_cpu
from metas.registry import records, validators
from tests.cuda import differences
from tests.cuda.calls import argument_names, distinct, form, host_places, outputs_on_cuda
from tests.cuda.fakes import fake_cuda
from tests.graphs import on_the_pinned_torch
from tests.helpers import HAS_FBGEMM, stock_torch
from tests.metas.calls import declared_calls
from tests.sampling import Maker, valid_calls
from tests.spoiling import raises, run

pytestmark = pytest.mark.slow

aten = torch.ops.aten
registry.entries()
SERVED = {op for op, kind in records if kind in ("meta", "amendment", "composite")}
OPS = sorted(SERVED | set(validators), key=str)
every_op = pytest.mark.parametrize("op", OPS, ids=str, scope="module")
VARIANTS = [{}, {"layout": "transposed"}, {"layout": "channels_last"}]
VARIANTS += [{"dtype": torch.float16, "layout": "strided"}, {"dtype": torch.int64}]
NO_ANSWER = (
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
)
FETCHED = {
    "_ctc_loss": {"input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"input_lengths", "target_lengths"},
    "_fused_adagrad": {"lr"},
    "_fused_adam": {"lr"},
    "_fused_adamw": {"lr"},
    "_fused_sgd": {"lr"},
    "_cudnn_ctc_loss": {"targets", "input_lengths", "target_lengths"},
    "permute_pooled_embs": {"inv_permute_list"},
    "permute_pooled_embs_auto_grad": {"inv_permute_list"},
    "int_nbit_split_embedding_codegen_lookup_function": {"uvm_weights"},
}
"""The arguments that the CUDA kernels take from any device."""


def samples_of(op, variants):
    """An op that writes in place takes the samples of its functional form."""
    space = getattr(torch.ops, op.namespace)
    plain = getattr(getattr(space, op._opname.removesuffix("_"), None), op._overloadname, op)
    found = [each for variant in variants for each in valid_calls(plain, Maker(**variant))]
    found = [Call(op, each.args, each.kwargs) for each in found]
    return distinct([*found, *(Call(op, *each) for each in declared_calls(op))])


def answer(call, left_on_cpu=()):
    outputs = outputs_on_cuda(call, left_on_cpu)
    return outputs if isinstance(outputs, Exception) else [form(t) for t in outputs]


def misplacements(op):
    """For each argument that can be: a sample, and the position of a tensor to leave on the CPU."""
    found = {}
    for each in samples_of(op, [{}]):
        places = [i for i, t in enumerate(each.tensors) if t.ndim and i not in host_places(each)]
        if len(places) > 1:
            for i in places:
                found.setdefault(argument_names(each)[i], (each, [i]))
    return found


@dataclasses.dataclass
class Survey:
    """What fake tensors say to the samples of one op, with our metas and then without."""

    calls: list
    misplaced: dict
    answers: list = dataclasses.field(default_factory=list)
    answers_if_misplaced: list = dataclasses.field(default_factory=list)

    def ask(self):
        self.answers.append([answer(each) for each in self.calls])
        self.answers_if_misplaced.append([answer(*each) for each in self.misplaced.values()])


@pytest.fixture(scope="module")
def survey(op):
    found = Survey(samples_of(op, VARIANTS), misplacements(op))
    found.ask()
    with stock_torch():
        found.ask()
    return found


def is_refusal(answer):
    return isinstance(answer, Exception)


def what_differs(call, ours, stock):
    """Two differences have one reason for all ops, and are not returned.

    Stock torch may have no answer at all. And a call that the CPU kernel refuses, CUDA's refuses
    too, unless it has 16-bit tensors or is among those that test_entries.py lowers.
    """
    if is_refusal(ours):
        is_narrow = any(t.dtype == torch.float16 for t in call.tensors)
        is_invalid = is_refusal(stock) or (
            not is_narrow and raises(run, call, contextlib.nullcontext())
        )
        return set() if is_invalid else {"refuses"}
    if is_refusal(stock):
        has_none = isinstance(stock, NO_ANSWER) or "kernel must not be None" in str(stock)
        return set() if has_none else {"accepts"}
    if len(ours) != len(stock):
        return {"count"}
    pairs = zip(ours, stock, strict=True)
    aspects = {key for a, b in pairs for key in a if a[key] != b[key]}
    return aspects - {"strides"} if "shape" in aspects else aspects


@on_the_pinned_torch
@every_op
def test_each_difference_from_stock_torch_has_a_reason(op, survey):
    if op.namespace == "fbgemm" and not HAS_FBGEMM:
        pytest.skip("without FBGEMM's wheel there is no stock meta")
    found, reasons = {}, differences.reasons_for(op)
    for each, ours, stock in zip(survey.calls, *survey.answers, strict=True):
        for aspect in what_differs(each, ours, stock):
            found.setdefault(aspect, f"{each}: ours {ours}, stock {stock}")
    assert not {aspect: example for aspect, example in found.items() if aspect not in reasons}
    assert not {aspect: reason for aspect, reason in reasons.items() if aspect not in found}


@on_the_pinned_torch
def test_each_reason_is_for_an_op_of_ours():
    assert not differences.named_ops() - set(OPS)


@every_op
def test_a_tensor_left_on_the_cpu_is_reported(op, survey):
    for name, ours, stock in zip(survey.misplaced, *survey.answers_if_misplaced, strict=True):
        fetched = FETCHED.get(op._opname, set())
        if name in fetched:
            assert ours == answer(survey.misplaced[name][0]), name
        elif fetched and set(survey.misplaced) <= {name, *fetched}:
            assert {each["device"] for each in ours} == {"cpu"}  # it alone decides the device
        elif (op, "meta") in records or (is_refusal(stock) and "device" in str(stock).lower()):
            assert is_refusal(ours), name


def cuda(*shape, dtype=torch.float32, channels_last=False):
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    layout = layouts[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device="cuda", memory_format=layout)


def image(*shape, **options):
    return cuda(*shape or (2, 4, 5, 6), channels_last=True, **options)


def batch_norm_gradient(input, training=True):
    vectors = [cuda(input.shape[1])] * 5
    return aten.native_batch_norm_backward(input, input, *vectors, training, 1e-5, [True] * 3)[0]


def slow_convolution(op, *options):
    return op(image(), image(4, 4, 3, 3), [3, 3], None, [1, 1], [0, 0], *options)


CONTIGUOUS = {
    "replication_pad2d": lambda: aten.replication_pad2d_backward(image(), image(), [0] * 4),
    "reflection_pad2d": lambda: aten.reflection_pad2d_backward(image(), image(), [0] * 4),
    "replication_pad3d": lambda: aten.replication_pad3d_backward(
        *[image(2, 3, 4, 5, 6)] * 2, [0] * 6
    ),
    "reflection_pad3d": lambda: aten.reflection_pad3d_backward(
        *[image(2, 3, 4, 5, 6)] * 2, [0] * 6
    ),
    "max_unpool2d": lambda: aten.max_unpool2d(image(), image(dtype=torch.int64), [10, 12]),
    "channel_shuffle": lambda: aten.channel_shuffle(image(), 2),
    "slow_conv2d": lambda: slow_convolution(aten._slow_conv2d_forward),
    "slow_conv_dilated2d": lambda: slow_convolution(aten.slow_conv_dilated2d),
    "slow_conv_transpose2d": lambda: slow_convolution(aten.slow_conv_transpose2d),
    "dropout": lambda: aten.native_dropout_backward(cuda(3, 2).T, cuda(3, 2).T > 0, 2.0),
    "batch_norm_transposed": lambda: batch_norm_gradient(cuda(2, 3, 4).mT),
    "batch_norm_with_gaps": lambda: batch_norm_gradient(image()[..., ::2]),
    "batch_norm_in_inference": lambda: batch_norm_gradient(image(), training=False),
}
CHANNELS_LAST = {
    "dropout": lambda: aten.native_dropout_backward(image(), cuda(2, 4, 5, 6) > 0, 2.0),
    "batch_norm": lambda: batch_norm_gradient(image()),
}


@pytest.mark.parametrize("name", CONTIGUOUS)
def test_the_cuda_kernel_makes_a_contiguous_result(name):
    with fake_cuda():
        assert CONTIGUOUS[name]().is_contiguous()


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_the_cuda_kernel_keeps_channels_last(name):
    with fake_cuda():
        assert CHANNELS_LAST[name]().stride() == image().stride()


def nearest_gradient(axes):
    op = getattr(aten, f"upsample_nearest{axes}d_backward")
    return op(cuda(1, 2, *[4] * axes, dtype=torch.uint8), [4] * axes, [1, 2, *[2] * axes])


def updated_mean(running):
    return aten.batch_norm_update_stats(cuda(2, 3, dtype=torch.half), running, running, 0.1)[0]


DTYPES = {
    "statistics": (torch.float32, lambda: updated_mean(None)),
    "running_statistics": (torch.float32, lambda: updated_mean(cuda(3, dtype=torch.half))),
    "randn": (torch.chalf, lambda: torch.randn(3, dtype=torch.chalf, device="cuda")),
    "randn_like": (torch.chalf, lambda: torch.randn_like(cuda(3), dtype=torch.chalf)),
    "normal": (torch.chalf, lambda: torch.normal(cuda(3, dtype=torch.chalf), 1.0)),
    "unpool": (torch.int32, lambda: aten.max_unpool2d(image().int(), image().long(), [10, 12])),
    "nearest1d": (torch.uint8, lambda: nearest_gradient(1)),
    "nearest2d": (torch.uint8, lambda: nearest_gradient(2)),
    "nearest3d": (torch.uint8, lambda: nearest_gradient(3)),
}


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", DTYPES)
def test_the_dtype_is_that_of_the_cuda_kernel(name):
    dtype, compute = DTYPES[name]
    with fake_cuda():
        assert compute().dtype == dtype


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.int16, torch.int32])
def test_ctc_fetches_and_casts_its_targets(dtype):
    with fake_cuda():
        lengths = torch.empty(2, dtype=torch.int64)
        loss = F.ctc_loss(cuda(6, 2, 4), torch.empty(2, 3, dtype=dtype), lengths, lengths)
        assert loss.device.type == "cuda"


def test_a_first_operand_on_the_cpu_does_not_take_the_result_there():
    with fake_cuda():
        assert aten.binomial(torch.empty(()), cuda(3)).device.type == "cuda"


def test_two_cuda_devices_do_not_mix():
    with fake_cuda(), pytest.raises(RuntimeError, match="device"):
        F.embedding(torch.empty(2, dtype=torch.int64, device="cuda:1"), cuda(3, 4))


def test_a_users_meta_may_mix_devices(own_registries):
    library = torch.library.Library("mixing", "FRAGMENT")
    library.define("lookup(Tensor table, Tensor indices) -> Tensor")
    metas.register("mixing::lookup")(lambda table, indices: table.new_empty(indices.shape))
    with fake_cuda():
        assert torch.ops.mixing.lookup(cuda(3), torch.empty(2)).device.type == "cuda"


def test_on_cpu_knows_the_device_within_a_meta_kernel():
    with fake_cuda() as mode:
        tensors = [cuda(3), torch.empty(3)]
        with fake_tensor.in_kernel_invocation_manager(mode):
            assert [on_cpu(t) for t in tensors] == [False, True]
