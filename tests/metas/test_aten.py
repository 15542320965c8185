"""The metas of ops that have no entry, and the ops that have no meta."""

import re

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from decomps.core import registry
from decomps.testing.tracing import on_fake
from decomps.verify import layouts
from decomps.verify.calls import Call, tensors_in
from metas import registry as meta_registry
from metas import schemas
from metas.compat import dispatcher
from tests.sampling import Maker, call

m = Maker()
image, volume, scale = m(2, 4, 5, 6), m(2, 4, 5, 6, 7), m(4, low=0.5)
zeros = m.ints([0] * 4, torch.int32)
channels_last = image.contiguous(memory_format=torch.channels_last)
WITHOUT_ENTRIES = {
    "mm.default": [call(m(2, 3).half(), m(3, 2)), call(m(2, 3), m(3, 2))],
    "convolution": [
        call(m(1, 2, 4), m(2, 2, 3), None, [2], [0], [1], True, [n], 1) for n in (2, 1)
    ],
    "index_put": [call(m(3, 2), [m.ints([0, 1])], m(*shape)) for shape in [(5, 2), (1, 1, 2)]],
    "max_unpool2d": [call(channels_last, m.index(9, *image.shape), [10, 12])],
    "native_dropout_backward": [
        call(m(3, 2).T, m(3, 2).T > 0, 2.0),
        call(m(2, 3), m(3, 2).T > 0, 2.0),
    ],
    "floor_divide.default": [call(m(3, 2).T, m(2, 3))],
    "native_batch_norm": [call(m(2, 5, 4).mT, scale, scale, None, None, True, 0.1, 1e-5)],
    "_native_batch_norm_legit.default": [call(image, scale, None, m(4), m(4), True, 0.1, 1e-5)],
    "_dirichlet_grad": [call(scale / 3, scale, scale * 3)],
    "_logcumsumexp": [call(m(3, 2).T, 1)],
    "_masked_softmax": [call(image, image > 0, 3, 2)],
    "_masked_softmax_backward": [call(image, image, image > 0, 3)],
    "_sample_dirichlet": [call(scale)],
    "_standard_gamma_grad": [call(scale, scale)],
    "binomial": [call(scale.ceil(), scale / 3)],
    "glu_jvp": [call(m(2), scale, scale, 0)],
    "glu_backward_jvp": [call(scale, m(2), scale, m(2), scale, 0)],
    "_add_relu.Scalar": [call(channels_last, 1)],
    "_aminmax.default": [call(image)],
    "_aminmax.dim": [call(image, 1, True)],
    "_compute_linear_combination": [call(image, m(3, 2))],
    "batch_norm_update_stats": [call(image, None, None, 0.1)],
    "_transform_bias_rescale_qkv": [call(m(2, 3, 12), m(12), 2)],
    "fake_quantize_per_tensor_affine_cachemask": [
        call(channels_last, 0.1, 0, 0, n) for n in (9, -1)
    ],
    "fake_quantize_per_channel_affine_cachemask": [call(image, scale, zeros, 1, 0, 9)],
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": [
        call(image, scale[:1], zeros[:1], m.ints([1]), 0, 9)
    ],
    "_fake_quantize_learnable_per_tensor_affine": [call(image, scale[:1], scale[:1], 0, 9)],
    "_fake_quantize_learnable_per_tensor_affine_backward": [
        call(image, image, scale[:1], scale[:1], 0, 9)
    ],
    "_fake_quantize_learnable_per_channel_affine": [call(image, scale, scale, 1, 0, 9)],
    "_fake_quantize_learnable_per_channel_affine_backward": [
        call(image, image, scale, scale, 1, 0, 9)
    ],
    "_pack_padded_sequence": [
        call(m(3, 2, 4), m.ints([3, 1]), False),
        call(m(2, 3), m.ints([3, 1]), True),
    ],
    "_slow_conv2d_forward": [call(image, m(3, 4, 2, 2), [2, 2], None, [2, 1], [1, 0])],
    "_slow_conv2d_backward.output_mask": [
        call(m(2, 3, 4, 5), image, m(3, 4, 2, 2), [2, 2], [1, 1], [0, 0], [True] * 3)
    ],
    "slow_conv3d_forward": [call(volume, m(3, 4, 2, 2, 2), [2] * 3, m(3), [1, 2, 1], [1] * 3)],
    "slow_conv_dilated2d": [call(image[0], m(3, 4, 2, 2), [2, 2], None, [1, 1], [0, 0], [2, 1])],
    "slow_conv_dilated3d": [call(volume, m(3, 4, 2, 2, 2), [2] * 3)],
    "slow_conv_transpose3d": [
        call(volume, m(4, 3, 2, 2, 2), [2] * 3, None, [2] * 3, [0] * 3, [1, 0, 1])
    ],
}


@pytest.mark.parametrize("name", WITHOUT_ENTRIES)
def test_metas_of_ops_without_an_entry_describe_their_kernels(name):
    (op,) = schemas.functional_overloads(name)
    for arguments in WITHOUT_ENTRIES[name]:
        each = Call(op, *arguments)
        try:
            want = each(*each.tensors)
        except RuntimeError:
            with pytest.raises(RuntimeError, match=re.escape(f"{op}: ")):
                on_fake(each)
        else:
            pairs = zip(tensors_in(on_fake(each)), tensors_in(want), strict=True)
            assert not any(layouts.layout_difference(*pair) for pair in pairs), each


def test_every_meta_has_samples():
    tested = {op for name in WITHOUT_ENTRIES for op in schemas.functional_overloads(name)}
    ours = {op for op, kind in meta_registry.records if kind in ("meta", "amendment")}
    assert sorted(map(str, ours - tested - set(registry.entries()))) == []


NO_META = {
    "not dense": r"sparse|nested|mkldnn|_spdiags",
    "quantized, which fake tensors cannot be": r"quantize",
    "returns no tensor": r"^(equal|is_set_to)$",
    "exists only for torch's own tests": r"^_test_|^_foobar$",
    "its size is that of a file": r"^from_file$",
    "only fake tensors can tell the size": r"^(_unique2?|bincount)$",
}


def test_what_remains_without_a_meta():
    keys = [
        "Meta",
        *(
            f"Composite{k}"
            for k in ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
        ),
    ]
    names = (
        n if "." in n else f"{n}.default" for n in dispatcher.op_names() if n.startswith("aten::")
    )
    ops = [op for name in names for op in schemas.overloads(name) if not op._schema.is_mutable]
    bare = {
        op._opname
        for op in ops
        if dispatcher.has_kernel(op, "CPU") and not any(dispatcher.has_kernel(op, k) for k in keys)
    }
    assert sorted(n for n in bare if not any(re.search(p, n) for p in NO_META.values())) == []


def test_a_size_from_data_still_breaks_the_graph_unless_asked_for():
    shape_env = ShapeEnv(allow_dynamic_output_shape_ops=False)
    with (
        FakeTensorMode(shape_env=shape_env),
        pytest.raises(torch._subclasses.fake_tensor.DynamicOutputShapeException),
    ):
        torch.unique_consecutive(torch.ones(3))
