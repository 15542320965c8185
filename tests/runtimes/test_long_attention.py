"""Attention over long sequences, in blocks where the target has loops."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close

import decomps
from decomps.core import graphs
from tests.helpers import exported, needs, ops_in
from tests.runtimes.test_runtimes import assert_runs

pytestmark = pytest.mark.slow
aten = torch.ops.aten


def operands(queries=1100, keys=1030, key_heads=2):
    query, grad = torch.randn(2, 2, 4, queries, 8)
    return [query.clone(), *(torch.randn(2, key_heads, keys, 8) for _ in "kv"), grad.clone()]


def fused(q, k, v, grad, mask=None, is_causal=False):
    options = {"attn_mask": mask, "is_causal": is_causal, "dropout_p": 0.0}
    out, logsumexp = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, **options)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return out, logsumexp, *backward(grad, q, k, v, out, logsumexp, **options)


def causal(q, k, v, grad):
    return fused(q, k, v, grad, is_causal=True)


def largest(module):
    parts = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    values = [node.meta.get("val") for part in parts for node in part.graph.nodes]
    return max(value.numel() for value in values if isinstance(value, torch.Tensor))


def has_loop(program):
    return "while_loop" in program.graph_module.code


@pytest.mark.parametrize(
    "shape", [None, (1100, 1030), (2, 1, 1, 1030), (2, 4, 1100, 1030)], ids=str
)
@pytest.mark.parametrize("is_causal", [False, True])
def test_blocks_give_the_kernel_s_results(shape, is_causal):
    inputs = operands()
    if shape:
        mask = torch.randn(shape).masked_fill(torch.rand(shape) < 0.2, -torch.inf)
        if shape[-2] > 1:
            mask[..., -1, :] = -torch.inf  # the query that the last block repeats sees nothing
        inputs.append(mask)

    def step(*tensors):
        return fused(*tensors, is_causal=is_causal)

    lowered = decomps.lower(exported(step, *inputs), target="onnxruntime")
    assert has_loop(lowered)
    assert_close(lowered.module()(*inputs), step(*inputs), rtol=1e-4, atol=1e-4)


def test_memory_grows_with_the_length_and_not_its_square():
    programs = (exported(causal, *operands(n, n)) for n in (2048, 8192))
    short, long = (largest(decomps.lower(p, target="onnxruntime").graph_module) for p in programs)
    assert long == 4 * short == 2 * 4 * 128 * 8192


@pytest.mark.parametrize(
    ("length", "target"), [(1000, "onnxruntime"), (1100, "iree"), (1100, None)]
)
def test_there_is_no_loop_for_a_short_sequence_or_another_backend(length, target):
    assert not has_loop(decomps.lower(exported(causal, *operands(length, length)), target=target))


def test_a_forward_pass_alone_has_no_loop():
    program = exported(F.scaled_dot_product_attention, *operands(key_heads=4)[:3])
    assert not has_loop(decomps.lower(program, target="onnxruntime"))


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(8, 24)

    def forward(self, x):
        return F.scaled_dot_product_attention(*self.project(x).chunk(3, -1), is_causal=True).std()


def test_a_training_step_holds_no_square():
    model, x = Attending(), torch.randn(1, 2, 1100, 8)
    step = decomps.training_step(model, (x,))
    lowered = decomps.lower(step.program, target="onnxruntime")
    assert largest(lowered.graph_module) == 2 * 128 * 1100
    inputs = step.program.example_inputs[0]
    assert_close(lowered.module()(*inputs), step.program.module()(*inputs), rtol=1e-4, atol=1e-5)


@needs("onnxruntime")
def test_any_length_runs_on_onnx_runtime():
    length = {2: Dim("length", max=4096)}
    program = exported(causal, *operands(20, 20), dynamic=(length,) * 4)
    assert has_loop(decomps.lower(program, target="onnxruntime"))
    assert_runs("onnxruntime", program, causal, *(operands(n, n) for n in (3, 128, 129, 300)))


def test_cuda_s_flash_attention_puts_the_last_query_at_the_last_key():
    def flash(q, k, v, grad):
        out, logsumexp, *rest, _ = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
        backward = aten._scaled_dot_product_flash_attention_backward
        return out, *backward(grad, q, k, v, out, logsumexp, *rest[:4], 0.0, True, *rest[4:])

    *inputs, grad = (each.bfloat16() for each in operands(1030, 1100, key_heads=4))
    graph = graphs.trace(flash, [*inputs, grad], decomps.table(target="onnxruntime"))
    assert "while_loop" in graph.code
    assert aten._scaled_dot_product_flash_attention.default not in ops_in(graph)
    leaves = [each.double().requires_grad_() for each in inputs]
    out = F.scaled_dot_product_attention(*leaves, torch.ones(1030, 1100).tril(70).bool())
    want = out, *torch.autograd.grad(out, leaves, grad.double())
    assert_close(graph(*inputs, grad), want, rtol=2e-2, atol=2e-2, check_dtype=False)
