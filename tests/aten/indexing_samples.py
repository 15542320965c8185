import torch

from tests.sampling import call, opinfo, refused, samples, table_of


def mask(m, *shape):
    return m(*shape, dtype=torch.bool)


def slices(m):
    return m(m.a, m.b + 1, m.c), 1, m.index(m.b + 1, m.d), m(m.a, m.d, m.c)


def scattered(m):
    return m(m.a + 1, m.b), 0, m.index(m.a + 1, m.d, m.b)


def cube(m):
    return m(m.a + 2, m.b + 2, m.c)


for name in ("index_add", "put", "masked_select", "diagonal_scatter", "select_scatter", "unfold"):
    opinfo(name, f"aten.{name}.default")
opinfo("nonzero_static", "aten.nonzero_static")
opinfo("as_strided_scatter", "aten.as_strided_scatter")
opinfo("index_reduce.prod index_reduce.mean index_reduce.amax", "aten.index_reduce")
table_of(
    {
        "index_add.default": lambda m: [call(*slices(m)), call(m(), 0, m.ints([0]), m(), alpha=2)],
        "index_reduce": lambda m: [
            call(*slices(m), how, include_self=own)
            for how, own in [("amax", False), ("mean", True), ("amin", True)]
        ],
        "scatter.reduce": lambda m: [
            call(*scattered(m), m(m.d, m.b), reduce=r) for r in ("add", "multiply")
        ],
        "scatter.value_reduce": lambda m: [
            call(*scattered(m), 2, reduce=r) for r in ("add", "multiply")
        ],
        "put": lambda m: [
            call(cube(m), m.ints([[0, -1]]), m(2)),
            call(m(3, 2), m.index(6, m.d), m(m.d), True),
        ],
        "take": lambda m: [call(cube(m), m.ints([[0, -1]])), call(m(3), m.ints(1))],
        "masked_select": lambda m: [call(m(m.a, m.b), mask(m, m.c, 1, m.b)), call(m(), mask(m))],
        "masked_scatter_backward": lambda m: [call(m(m.a, m.b), mask(m, m.b), [m.a + 1, m.b])],
        "repeat_interleave.Tensor": lambda m: [
            call(m.ints(m.lengths(m.b))),
            call(m.ints([2, 0, 1], torch.int32), output_size=3),
        ],
        "nonzero_static": lambda m: [
            call(m.tensor(mask(m, m.a, m.b)), size=n, fill_value=-2) for n in (20, 2)
        ],
        "diagonal_scatter": lambda m: [
            call(x := cube(m), m(*x.diagonal(offset, 2, 0).shape), offset, 2, 0)
            for offset in (1, 0, -2, 9)
        ],
        "select_scatter": lambda m: [
            call(cube(m), m(m.a + 2, m.c), 1, -1),
            call(m(3, 2, dtype=torch.float32), m(2, dtype=torch.float64), 0, 1),
        ],
        "tril_indices triu_indices": lambda m: [
            call(m.a, m.b, k, device=m.device) for k in (1, 0, -2, 9)
        ],
        "unfold": lambda m: [call(cube(m), 1, 2, 3), call(m(), 0, 1, 1)],
        "as_strided_copy": lambda m: [call(m(4, 5), [2, 3], [1, 2], 1)],
        "as_strided_scatter": lambda m: [call(m(4, 5), m(2, 3), [2, 3], [1, 2], 3)],
        "detach_copy": lambda m: [call(m.index(5, m.a, m.b))],
        "narrow_copy": lambda m: [call(cube(m), 1, -2, 2)],
        "permute_copy": lambda m: [call(cube(m), [2, 0, 1])],
        "select_copy.int": lambda m: [call(cube(m), 1, -1)],
        "slice_copy.Tensor": lambda m: [call(cube(m), 1, 1, None, 2)],
        "split_copy.Tensor": lambda m: [call(cube(m), 2, 1)],
        "unbind_copy.int": lambda m: [call(cube(m), 1)],
        "view_copy.default _reshape_copy": lambda m: [call(cube(m), [m.c, (m.a + 2) * (m.b + 2)])],
        "view_as_complex_copy": lambda m: [
            call(m(m.a + 1, 2, dtype=torch.float32).contiguous().clone())
        ],
        "view_as_real_copy": lambda m: [call(m(m.a, m.b, dtype=torch.complex64))],
        "new_empty_strided": lambda m: [call(m(2), [m.a, m.b], [1, m.a])],
        "_efficientzerotensor": lambda m: [call([m.a, m.b], dtype=m.dtype, device=m.device)],
        "linspace.default": lambda m: [
            call(1.9, 4.9, n, dtype=m.dtype, device=m.device) for n in (m.d, 1, 3)
        ],
        "addmm.default": lambda m: [
            call(m(m.c), m(m.a, m.b), m(m.b, m.c), beta=b, alpha=2) for b in (3, 0)
        ],
        "addmv": lambda m: [call(m(m.a), m(m.a, m.b), m(m.b), beta=b, alpha=2) for b in (3, 0)],
        "addbmm": lambda m: [
            call(m(m.c), m(m.d, m.a, m.b), m(m.d, m.b, m.c), beta=b) for b in (3, 0)
        ],
    }
)
for name in ("addmv", "addbmm"):
    opinfo(name, f"aten.{name}")


@samples("aten.bilinear", reaches="aten._trilinear")
def bilinear(m):
    yield call(*(m(*shape, finite=True) for shape in [(m.a, m.b), (m.a, m.c), (m.d, m.b, m.c)]))


for name in ("bartlett_window", "blackman_window", "hamming_window", "kaiser_window"):
    for overload, rest in {
        "default": (),
        "periodic": (False,),
        "beta": (True, 3.5),
        "periodic_alpha": (True, 0.6),
        "periodic_alpha_beta": (False, 0.6, 0.3),
    }.items():

        @samples(f"aten.{name}.{overload}")
        def windows(m, rest=rest):
            dtype = torch.float64 if m.dtype == torch.float64 else None
            return [call(n, *rest, dtype=dtype, device=m.device) for n in (m.d, 1)]


@samples("aten.fft_fftfreq", "aten.fft_rfftfreq")
def frequencies(m):
    return [call(n, 0.5, device=m.device) for n in (m.d + 1, 4)]


@refused("aten.index_add.default")
def bad_slices(m):
    yield "source", call(m(3, 2), 0, m.ints([0, 2]), m(2))
    yield "source", call(m(3, 2), 0, m.ints([0]), m(1, 2).double())
    yield "index", call(m(3, 2), 0, m.ints([-1]), m(1, 2))


@refused("aten.repeat_interleave.Tensor")
def bad_repeats(m):
    yield "repeats", call(m.ints([1, -1]))
    yield "output_size", call(m.ints([1, 2]), output_size=4)


for overload in ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):

    @samples(f"aten.linspace.{overload}")
    def tensor_ends(m, overload=overload):
        kinds = zip(overload.split("_"), (1.75, 4.5), strict=True)
        ends = (m.tensor(x, torch.float32) if kind == "Tensor" else x for kind, x in kinds)
        yield call(*ends, m.d, dtype=m.dtype, device=m.device)
