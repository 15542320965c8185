from tests.ops.aten.inputs import finite_batch
from tests.sampling import call, opinfo, samples, table_of

opinfo("nn.functional.layer_norm", "aten.native_layer_norm")
opinfo("nn.functional.group_norm", "aten.native_group_norm")


def batch(m):
    channels = m.c + 1
    return m(m.a + 2, channels, m.b + 1, m.d + 1), *(m(channels, finite=True) for _ in "wb")


def running(m):
    return m(m.c + 1, finite=True), m(m.c + 1, low=0.5, finite=True)


def finite(m, *shape):
    return m(*shape, finite=True)


for name in ("_softmax", "_log_softmax"):
    samples(f"aten.{name}", reaches=f"aten.{name}_backward_data")(
        lambda m: [call(finite_batch(m), 1, False)]
    )


@samples("aten._batch_norm_with_update_functional")
@samples("aten._batch_norm_with_update", reaches="aten.batch_norm_backward")
def updates(m):
    yield call(*batch(m), *running(m), 0.1, 1e-5)


@samples("aten._weight_norm_interface", reaches="aten._weight_norm_interface_backward")
def weights(m):
    def dense(*shape):  # the kernel ignores strides
        return m(*shape, finite=True).contiguous()

    yield call(dense(m.a + 1, m.b + 1, 2), dense(m.a + 1, 1, 1), 0)
    yield call(dense(m.a + 2, m.b + 1), dense(1, m.b + 1), 1)
    yield call(dense(3, 3), dense(3), 0)
    yield call(dense(4), dense(4), 0)


@samples("aten.native_layer_norm", reaches="aten.native_layer_norm_backward")
def rows(m):
    yield call(finite(m, m.a + 1, m.b + 1, m.c + 3), [m.c + 3], *finite(m, 2, m.c + 3), 1e-5)


@samples("aten.native_batch_norm", reaches="aten.native_batch_norm_backward")
def channels(m):
    x = finite(m, m.a + 2, 3, m.b + 2, m.c + 1)
    yield call(x, finite(m, 3), finite(m, 3), None, None, True, 0.1, 1e-5)


@samples("aten.group_norm", reaches="aten.native_group_norm_backward")
def groups(m):
    x = finite(m, m.a + 1, 6, m.b + 2).contiguous()
    yield call(x, 3, finite(m, 6), finite(m, 6))


table_of(
    {
        "_softmax _log_softmax": lambda m: [call(m(m.a, m.b, m.c), 1, False), call(m(), 0, False)],
        "native_layer_norm": lambda m: [
            call(
                m(m.a, m.b + 1, m.c + 2, finite=True),
                [m.b + 1, m.c + 2],
                m(m.b + 1, m.c + 2),
                None,
                1e-5,
            ),
            call(m(m.a, m.d + 3, finite=True), [m.d + 3], None, m(m.d + 3), 0.1),
        ],
        "native_group_norm": lambda m: [
            call(
                m(m.a + 1, 6, m.b + 2, finite=True).contiguous(),
                m(6, finite=True),
                m(6, finite=True),
                m.a + 1,
                6,
                m.b + 2,
                2,
                1e-5,
            )
        ],
        "_native_batch_norm_legit.no_stats": lambda m: [call(*batch(m), True, 0.1, 1e-5)],
        "_native_batch_norm_legit_no_training": lambda m: [call(*batch(m), *running(m), 0.1, 1e-5)],
        "_native_batch_norm_legit_functional": lambda m: [
            call(*batch(m), *running(m), training, 0.1, 1e-5) for training in (True, False)
        ],
    }
)
