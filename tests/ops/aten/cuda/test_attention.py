"""The stand-ins against torch's own attention, and the entries on what the samples leave out."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._dispatch.python import enable_python_dispatcher
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close

import decomps
from decomps.core.cotangents import gradients
from decomps.core.diagnostics import recording
from decomps.testing import Harness
from decomps.testing.modes import Lowered
from tests.graphs import default_table
from tests.ops.aten.cuda.attention_samples import heads_first, packed, starts
from tests.sampling import Maker

aten = torch.ops.aten
FLASH = aten._scaled_dot_product_flash_attention.default
FLASH_BACKWARD = aten._scaled_dot_product_flash_attention_backward.default
KERNELS = {
    "flash": FLASH,
    "efficient": lambda q, k, v, *rest: aten._scaled_dot_product_efficient_attention(
        q, k, v, None, True, *rest
    ),
    "cudnn": lambda q, k, v, *rest: aten._scaled_dot_product_cudnn_attention(
        q, k, v, None, True, *rest
    ),
}
every_kernel = pytest.mark.parametrize("name", KERNELS)


def lowered(function, *args):
    with enable_python_dispatcher(), Lowered(default_table()):
        return function(*args)


def step(function, tensors):
    leaves = [t.detach().requires_grad_() for t in tensors]
    output = function(*leaves)
    return output, *gradients(output, leaves)


@every_kernel
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_stand_in_is_torchs_attention(name, is_causal):
    tensors = heads_first(Maker(), heads=(4, 4 if name == "efficient" else 2))
    mask = torch.ones(5, 7, dtype=torch.bool).tril(2 if name == "flash" else 0)
    assert torch.equal(mask, causal_lower_right(5, 7)._materialize()) == (name == "flash")
    mask = mask if is_causal else None
    want = step(lambda *t: F.scaled_dot_product_attention(*t, mask, enable_gqa=True), tensors)
    assert_close(step(lambda *t: KERNELS[name](*t, 0.0, is_causal)[0], tensors), want)


def test_packed_sequences_do_not_see_each_other():
    *tensors, query_starts, key_starts, queries, keys = packed(Maker())

    def one_by_one(q, k, v):
        lengths = [each.diff().tolist() for each in (query_starts, key_starts, key_starts)]
        parts = (t.transpose(0, 1).split(n, 1) for t, n in zip((q, k, v), lengths, strict=True))
        outputs = [F.scaled_dot_product_attention(*each) for each in zip(*parts, strict=True)]
        return torch.cat(outputs, 1).transpose(0, 1)

    def at_once(*t):
        options = (query_starts, key_starts, queries, keys, 0.0, False, False)
        return aten._flash_attention_forward(*t, *options)[0]

    assert_close(step(at_once, tensors), step(one_by_one, tensors))
    assert_close(lowered(step, at_once, tensors), step(one_by_one, tensors))


def inference_options(m):
    q, k, v, query_starts, key_starts, queries, keys = packed(m)
    plain = (q, k, v, query_starts, key_starts, queries, keys, 0.0)
    used = m.ints([2, 2, 0, 3], torch.int32)
    yield (*plain, True, False), {"seqused_k": used}
    yield (*plain, True, False), {"alibi_slopes": m(4, low=0, high=1)}
    yield (*plain, False, False), {"alibi_slopes": m(4, 4, low=0, high=1)}
    if any(
        a.name == "block_table" for a in aten._flash_attention_forward.default._schema.arguments
    ):
        cache = m(6, 2, 4, 8), m(6, 2, 4, 8)
        options = {"seqused_k": used, "block_table": m.index(6, 4, 2, dtype=torch.int32)}
        yield (q, *cache, query_starts, None, queries, 4, 0.0, True, False), options


def test_caches_pages_and_slopes():
    harness = Harness(default_table(), trace=False, gradients=False)
    for args, options in inference_options(Maker()):
        assert harness.check(aten._flash_attention_forward.default, *args, **options) == "matched"


def test_a_window_of_the_efficient_kernel():
    tensors = [t.transpose(1, 2) for t in heads_first(Maker())]
    args = (*tensors, *[None] * 5, 0.0, 1, True)
    harness = Harness(default_table(), trace=False, gradients=False)
    assert harness.check(aten._efficient_attention_forward, *args, window_size=2) == "matched"


def test_a_row_that_the_bias_hides_gives_zeros():
    tensors, bias = heads_first(Maker()), torch.zeros(3, 4, 5, 7)
    bias[:, :, 1], bias[..., 2] = -math.inf, -math.inf
    got = lowered(
        step, lambda *t: aten._scaled_dot_product_efficient_attention(*t, bias, True)[0], tensors
    )
    assert_close(got, step(lambda *t: F.scaled_dot_product_attention(*t, bias), tensors))


@every_kernel
def test_a_nan_in_a_query_spoils_its_row_alone(name):
    q, k, v = heads_first(Maker())
    q[1, 2, 3, 0] = math.nan
    spoiled = lowered(KERNELS[name], q, k, v)[0].isnan()
    assert spoiled[1, 2, 3].all()
    assert spoiled.sum() == 8


@every_kernel
@pytest.mark.parametrize("run", [lambda f, *args: f(*args), lowered], ids=["stand-in", "entry"])
def test_the_backward_drops_what_the_forward_dropped(name, run):
    """With the identity for values, the output shows the mask."""
    q, k, _ = heads_first(Maker(), queries=40, keys=8)
    tensors = [q, k, torch.eye(8).expand(3, 4, 8, 8)]
    got = run(step, lambda *t: KERNELS[name](*t, 0.25)[0], tensors)
    kept = got[0] != 0
    assert abs(kept.float().mean() - 0.75) < 4 * math.sqrt(0.25 * 0.75 / kept.numel())
    assert not torch.equal(kept, run(KERNELS[name], *tensors, 0.25)[0] != 0)

    def plain(q, k, v):
        return ((q @ k.mT / math.sqrt(8)).softmax(-1) * kept / 0.75) @ v

    assert_close(got, step(plain, tensors))


def test_dropout_is_not_lowered_if_the_backward_stays():
    with recording() as diagnostics, Lowered(decomps.table(keep=FLASH_BACKWARD)):
        FLASH(*heads_first(Maker()), 0.5)
    assert "another mask" in str(diagnostics.declined[FLASH])


def test_the_backward_refuses_the_seed_of_a_kernel():
    q, k, v = heads_first(Maker())
    results = FLASH(q, k, v, 0.5)
    with pytest.raises(RuntimeError, match="ran on its kernel"):
        lowered(FLASH_BACKWARD, q, q, k, v, *results[:6], 0.5, False, *results[6:8])


def test_a_sequence_above_the_longest_is_refused():
    m = Maker()
    q, k, v, _, key_starts, _, keys = packed(m)
    args = (q, k, v, starts(m, [1, 1, 1, 6]), key_starts, 5, keys, 0.0, False, False)
    with pytest.raises(RuntimeError, match="above the longest"):
        lowered(aten._flash_attention_forward, *args)


@every_kernel
@pytest.mark.parametrize("spoiled", range(3), ids=["query", "key", "value"])
def test_a_nan_reaches_the_gradients_of_its_own_head_alone(name, spoiled):
    def causal_step(*tensors):
        return lowered(step, lambda *t: KERNELS[name](*t, 0.0, True)[0], tensors)

    tensors = heads_first(Maker())
    clean = causal_step(*tensors)
    tensors[spoiled][1, 2, 0, 0] = math.nan
    got = causal_step(*tensors)
    assert all(each[1, 2].isnan().any() for each in got[:3])
    for each in (*got, *clean):
        each.detach()[1, 2] = 0
    assert_close(got, clean, rtol=0, atol=0)
